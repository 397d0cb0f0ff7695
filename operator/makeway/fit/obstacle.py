"""What the filters answer with, and the bound on what a prediction may cost."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import msgspec

from makeway.model.reasons import Reason


class Obstacle(msgspec.Struct, frozen=True):
    """One thing that keeps a pod off a node, and which evictions could lift it.

    It is a necessary condition: the pod cannot fit unless further pods go whose `freeable` adds up
    to `need`. That may turn out too little, so check again. A freeable that is too high only slows
    the victim search; one that is too low, or missing, hides a plan.
    """

    reason: Reason
    need: int = 1
    freeable: Mapping[str, int] = {}
    """By the key of a pod that is still there, on any node. Empty if no eviction helps."""

    @property
    def removable(self) -> bool:
        return sum(self.freeable.values()) >= self.need


class Refused(Exception):
    """The pod can be placed nowhere, or nothing can be predicted for it."""

    def __init__(self, reason: Reason) -> None:
        super().__init__(reason.message())
        self.reason = reason


class Exhausted(Exception):
    """A search has used up its steps."""


class StepLimit:
    """A bound on work that needs no clock. One step is roughly ten microseconds."""

    def __init__(self, steps: int) -> None:
        self.left = steps

    def spend(self, steps: int = 1) -> None:
        self.left -= steps
        if self.left < 0:
            raise Exhausted

    @contextmanager
    def share(self, steps: int) -> Iterator[None]:
        """Within this, at most that many steps are left: one hard part cannot starve the rest."""
        kept_back = max(self.left - steps, 0)
        self.left = max(self.left, 0) - kept_back
        try:
            yield
        finally:
            self.left += kept_back
