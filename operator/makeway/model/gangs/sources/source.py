"""What makeway must know of an API by which pods name their group."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import msgspec

from makeway.model.meta import Object
from makeway.model.podspec import PodManifest


class GroupTerms(msgspec.Struct, frozen=True, kw_only=True):
    """What a group says of itself. The defaults are for one of which nothing is known."""

    gang: bool = True
    """False if its pods do not depend on each other."""
    minimum: int | None = None
    """How many pods it needs in order to run."""
    shrinks: bool = False
    """Whether it survives the loss of the pods above the minimum."""
    set_minimums: Mapping[str, int] = {}
    """By the value of `GroupSource.set_of`."""
    first_pod_leads: bool = False
    """Whether the other pods may not be created until the first one runs."""
    topology: str = ""
    """The node label whose value all pods must share."""
    predictable: bool = False
    """Whether the stock scheduler, which reads this group, places it as makeway predicts."""
    priority: int | None = None
    """If set, the stock scheduler counts this and the next two in place of the pods' own."""
    priority_class: str = ""
    never_preempts: bool = False


UNKNOWN = GroupTerms()


class GroupSource(ABC):
    name: ClassVar[str]
    """Stored in queue keys and in a TaintPolicy's status, so it never changes."""
    scheduler: ClassVar[str] = "the scheduler"
    """Who places its groups, for messages."""
    kind: ClassVar[str] = "PodGroup"
    """What one group is called in a Preemption and in messages."""
    api_group: ClassVar[str]
    versions: ClassVar[tuple[str, ...]]
    """Those that can be read, best first."""
    shape: ClassVar[type[Object] | None] = None
    """The object that declares groups, if one has to be read."""
    object_kind: ClassVar[str] = "PodGroup"
    built_in: ClassVar[bool] = False
    """Whether it is part of Kubernetes: no CRD defines it, and the stock scheduler reads it."""

    @abstractmethod
    def group_of(self, pod: PodManifest) -> str:
        """The name of the pod's group within its namespace, if it has one."""

    def object_name(self, group: str) -> str:
        """The name of the object that declares the group."""
        return group

    @abstractmethod
    def terms(
        self, group: str, declared: Object | None, annotations: Mapping[str, str]
    ) -> GroupTerms:
        """`declared` is None if it is missing or unreadable. The annotations are a member's."""

    def set_of(self, labels: Mapping[str, str], annotations: Mapping[str, str]) -> str:
        """The name of a member's pod set."""
        return ""


def terms_of_minimum(
    minimum: int | None, set_minimums: Mapping[str, int], *, nested: bool = False
) -> GroupTerms:
    """For a scheduler's PodGroup. One with `nested` rules of its own is never shrunk.

    Such schedulers also make a group with a minimum of one for pods that are no gang.
    """
    if minimum is None and not set_minimums:
        return UNKNOWN
    minimum = max(minimum or 0, sum(set_minimums.values()))
    if minimum <= 1:
        return UNKNOWN if nested else GroupTerms(gang=False)
    return GroupTerms(minimum=minimum, set_minimums=set_minimums, shrinks=not nested)
