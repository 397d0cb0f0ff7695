"""The policy CRDs. An unreadable duration fails the decoding, so readers need not check."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Literal, TypeVar

import msgspec

from makeway.model.meta import Condition, Object, Shape
from makeway.model.pod import Pod
from makeway.model.podspec import SpreadConstraint
from makeway.model.selectors import LabelSelector
from makeway.model.units import parse_duration

Mode = Literal["Enforce", "DryRun"]


def _check_durations(*durations: str | None) -> None:
    for duration in durations:
        if duration is not None:
            parse_duration(duration)


class Match(Shape, frozen=True):
    namespace_selector: LabelSelector | None = None
    pod_selector: LabelSelector | None = None
    priority_class_names: tuple[str, ...] = ()

    def matches(self, pod: Pod, namespace_labels: Mapping[str, str]) -> bool:
        return (
            (not self.priority_class_names or pod.priority_class in self.priority_class_names)
            and (self.pod_selector is None or self.pod_selector.matches(pod.labels))
            and (
                self.namespace_selector is None or self.namespace_selector.matches(namespace_labels)
            )
        )


class PolicyStatus(Shape, frozen=True):
    conditions: tuple[Condition, ...] = ()


class Preempt(Shape, frozen=True):
    for_: Match = msgspec.field(name="for")
    from_: Match = msgspec.field(name="from")
    take_over: tuple[str, ...] = ()
    delay: str = "0s"

    def __post_init__(self) -> None:
        _check_durations(self.delay)


class ProtectRule(Shape, frozen=True):
    match: Match = Match()
    allow_disruption_by_priority_greater_than_or_equal: int | None = None
    strict_budget: bool | None = None
    preemptible: bool | None = None
    min_runtime: str | None = None
    notice: str | None = None
    guard: bool | None = None

    def __post_init__(self) -> None:
        _check_durations(self.min_runtime, self.notice)


class PreemptionPolicySpec(Shape, frozen=True):
    mode: Mode
    preempt: Preempt | None = None
    protect: tuple[ProtectRule, ...] = ()


class Waiter(Shape, frozen=True):
    """A preemptor that cannot be helped now."""

    kind: str
    namespace: str
    name: str
    reason: str
    message: str


class PreemptionPolicyStatus(PolicyStatus, frozen=True):
    waiting: int | None = None
    waiters: tuple[Waiter, ...] = ()


class PreemptionPolicy(Object, frozen=True):
    spec: PreemptionPolicySpec
    status: PreemptionPolicyStatus = PreemptionPolicyStatus()


class TaintPolicySpec(Shape, frozen=True):
    mode: Mode
    precedence: int = 0
    match: Match = Match()
    delay: str = "0s"
    recovery: Literal["HotSwap", "Evict"] = "HotSwap"
    drain_taints: tuple[str, ...] = ()
    notice: str = "0s"
    ignore_taints: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _check_durations(self.delay, self.notice)


class Drain(Shape, frozen=True):
    """How far the nodes with one of a policy's `drainTaints` have been emptied."""

    taint: str
    nodes: int
    workloads_remaining: int
    pods_remaining: int
    message: str = ""


class LostNode(Shape, frozen=True):
    name: str
    cause: str
    since: datetime


class Recovery(Shape, frozen=True):
    """The journal of a Workload that has lost a node. It is kept where no tenant can write."""

    namespace: str
    name: str
    uid: str
    kueue: bool = False
    dry_run: bool = False
    nodes: tuple[LostNode, ...] = ()
    reason: str = ""
    message: str = ""
    evict_at: datetime | None = None
    noticed: tuple[str, ...] = ()
    """The UIDs of the pods that were told of `evict_at`."""
    evictions: int = 0
    evicted_at: datetime | None = None


class TaintPolicyStatus(PolicyStatus, frozen=True):
    drains: tuple[Drain, ...] = ()
    workloads: tuple[Recovery, ...] = ()


class TaintPolicy(Object, frozen=True):
    spec: TaintPolicySpec
    status: TaintPolicyStatus = TaintPolicyStatus()


class PlacementPolicySpec(Shape, frozen=True):
    mode: Mode
    precedence: int = 0
    match: Match = Match()
    preferred_first: tuple[str, ...] = ()
    default_spread: tuple[SpreadConstraint, ...] = ()
    keep_built_in_spread: bool = False


class PlacementPolicy(Object, frozen=True):
    spec: PlacementPolicySpec
    status: PolicyStatus = PolicyStatus()


Ranked = TypeVar("Ranked", TaintPolicy, PlacementPolicy)


def winning_policy(
    policies: Iterable[Ranked], pod: Pod, namespace_labels: Mapping[str, str], mode: Mode | None
) -> Ranked | None:
    """The matching policy of that mode, or of any: highest precedence, then first name.

    Whatever acts asks for `Enforce`, so that a DryRun policy never hides an enforced one.
    """
    matching = (
        policy
        for policy in policies
        if mode in (None, policy.spec.mode) and policy.spec.match.matches(pod, namespace_labels)
    )
    return min(matching, key=lambda policy: (-policy.spec.precedence, policy.name), default=None)
