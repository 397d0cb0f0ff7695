"""The PreemptionPolicy CRD."""

from typing import Annotated, Literal

import msgspec

from makeway.model.meta import Object, Shape
from makeway.model.policies.common import Match, Mode, PolicyStatus, check_durations
from makeway.model.units import parse_duration

Minimize = Literal["Pods", "WorkLost"]


def _check_positive(field: str, duration: str) -> None:
    if not parse_duration(duration):
        raise ValueError(f"{field} must be longer than 0s")


class Preempt(Shape, frozen=True):
    for_: Match = msgspec.field(name="for")
    from_: Match = msgspec.field(name="from")
    take_over: tuple[str, ...] = ()
    delay: str = "0s"
    minimize: Minimize = "Pods"

    def __post_init__(self) -> None:
        check_durations(self.delay)


class Relocate(Shape, frozen=True):
    for_: Match = msgspec.field(name="for")
    from_: Match = msgspec.field(name="from")
    evict_first: bool = False
    max_moves: Annotated[int, msgspec.Meta(ge=1)] = 8
    ready_timeout: str = "10m"

    def __post_init__(self) -> None:
        _check_positive("readyTimeout", self.ready_timeout)


class MaxPreemptions(Shape, frozen=True):
    count: Annotated[int, msgspec.Meta(ge=1)]
    per: str

    def __post_init__(self) -> None:
        _check_positive("maxPreemptions.per", self.per)


class ProtectRule(Shape, frozen=True):
    match: Match = Match()
    allow_disruption_by_priority_greater_than_or_equal: int | None = None
    strict_budget: bool | None = None
    preemptible: bool | None = None
    min_runtime: str | None = None
    notice: str | None = None
    guard: bool | None = None
    weight: Annotated[int, msgspec.Meta(ge=0, le=1000)] | None = None
    max_preemptions: MaxPreemptions | None = None
    group_by: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_durations(self.min_runtime, self.notice)


class PreemptionPolicySpec(Shape, frozen=True):
    mode: Mode
    preempt: Preempt | None = None
    relocate: Relocate | None = None
    protect: tuple[ProtectRule, ...] = ()


class Waiter(Shape, frozen=True):
    """A preemptor that cannot be helped now."""

    kind: str
    namespace: str
    name: str
    reason: str
    message: str


class BlockedCount(Shape, frozen=True):
    """How many preemptors were first blocked for a reason on a day."""

    day: str
    reason: str
    count: int


class PreemptionPolicyStatus(PolicyStatus, frozen=True):
    waiting: int | None = None
    waiters: tuple[Waiter, ...] = ()
    blocked: tuple[BlockedCount, ...] = ()


class PreemptionPolicy(Object, frozen=True):
    spec: PreemptionPolicySpec
    status: PreemptionPolicyStatus = PreemptionPolicyStatus()
