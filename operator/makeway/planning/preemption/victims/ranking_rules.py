"""What a rule of the ranking is, and the built-in ones. Their order is in `ranking.RULES`."""

from collections.abc import Callable

import msgspec

from makeway.model.pod import Pod


class LostPod(msgspec.Struct, frozen=True):
    """A pod that would stop: a victim, or a pod of a Job that the victims fail."""

    pod: Pod
    priority: int
    """Its own or, if its gang goes whole, that of the highest member."""
    work: int
    """The work lost, times `weight`."""


Rule = Callable[[LostPod], int]
"""Summed over the pods; less is better. Nodes cache the results, so a rule may depend only on its
argument, and must not fall as `work` grows. One that ranks before `pods` must not be negative."""


def pods(_: LostPod) -> int:
    return 1


def priority_sum(lost: LostPod) -> int:
    return lost.priority


def work_lost(lost: LostPod) -> int:
    return lost.work
