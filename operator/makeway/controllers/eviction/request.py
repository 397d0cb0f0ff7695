"""What the eviction executor is asked, and what it answers for each pod."""

from collections.abc import Awaitable, Callable, Sequence, Set
from dataclasses import dataclass, field
from enum import Enum, auto

from makeway.model.gangs.gang import Gang
from makeway.model.pod import Pod


class Cause(Enum):
    """Why pods go: the metric's label, the reason on a stopped gang, and that of a pod's Event."""

    PREEMPTION = "preemption", "Preempted", "Preempted"
    NODE_LOST = "node-lost", "NodeFailures", "Evicted"
    DEACTIVATED = "deactivated", "Deactivated", "Evicted"
    SWAP = "swap", "", "Evicted"
    MOVE = "move", "", "Moved"

    def __init__(self, label: str, gang_reason: str, event_reason: str) -> None:
        self.label, self.gang_reason, self.event_reason = label, gang_reason, event_reason


class Result(Enum):
    EVICTED = auto()
    DELETED = auto()
    """Through its budget, after the budget's own refusal."""
    GONE = auto()
    """It was gone, replaced or stopped already."""
    NOT_WANTED = auto()
    """The last check found that the reason for it no longer holds."""
    HALTED = auto()
    """makeway is paused, in dry run, or its view is stale."""
    LIMIT = auto()
    NOTICE = auto()
    BUDGET = auto()
    REFUSED = auto()
    """For a cause other than its budget, which a retry will not cure."""
    FAILED = auto()
    """The API server answered with an error that may pass."""
    UNANSWERED = auto()
    """The request may have landed, or its gang is marked as stopped and it is to follow."""


@dataclass(frozen=True)
class PodResult:
    result: Result
    message: str = ""
    retry_in: float = 0
    """Seconds before it is worth asking again, if that is known."""
    in_doubt: bool = False
    """Whether a request that failed may have taken effect all the same."""

    @property
    def may_have_landed(self) -> bool:
        return self.in_doubt or self.result == Result.UNANSWERED

    @property
    def removed(self) -> bool:
        return self.result in (Result.EVICTED, Result.DELETED)

    @property
    def ok(self) -> bool:
        return self.removed or self.result == Result.GONE


@dataclass(frozen=True)
class EvictionGroup:
    """Pods that go together or not at all: one pod, or the members of a gang."""

    pods: Sequence[Pod]
    message: str
    """For the Events on the pods and the gang."""
    gang: Gang | None = None


async def _always() -> bool:
    return True


@dataclass
class EvictionRequest:
    cause: Cause
    groups: Sequence[EvictionGroup]
    wanted: Callable[[], Awaitable[bool]] = _always
    """Asked just before each group goes, since dry runs and locks give the reason time to pass."""
    overrides: Set[str] = frozenset()
    """The UIDs of the pods whose budget may be broken."""
    results: dict[str, PodResult] = field(default_factory=dict)
    """By UID, filled in as the executor goes. A pod that it did not come to has none."""

    @property
    def pods(self) -> list[Pod]:
        return [pod for group in self.groups for pod in group.pods]

    @property
    def obstacle(self) -> PodResult | None:
        """Why some pod has not gone, if one has not."""
        return next((each for each in self.results.values() if not each.ok), None)

    def settle(self, pods: Sequence[Pod], result: PodResult) -> None:
        self.results.update((pod.uid, result) for pod in pods)
