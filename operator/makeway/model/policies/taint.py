"""The TaintPolicy CRD."""

from datetime import datetime
from typing import Literal

from makeway.model.meta import Object, Shape
from makeway.model.policies.common import Match, Mode, PolicyStatus, check_durations


class TaintPolicySpec(Shape, frozen=True):
    mode: Mode
    precedence: int = 0
    match: Match = Match()
    delay: str = "0s"
    recovery: Literal["HotSwap", "Evict"] = "HotSwap"
    drain_taints: tuple[str, ...] = ()
    drain_conditions: tuple[str, ...] = ()
    notice: str = "0s"
    ignore_taints: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_durations(self.delay, self.notice)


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
    source: str = ""
    """The name of the gang's adapter. Without it, `kueue` tells."""

    @property
    def adapter_name(self) -> str:
        return self.source or ("kueue" if self.kueue else "workload")

    @classmethod
    def begin(cls, adapter_name: str, gang: Object, *, dry_run: bool) -> "Recovery":
        return cls(
            namespace=gang.namespace,
            name=gang.name,
            uid=gang.uid,
            source=adapter_name,
            kueue=adapter_name == "kueue",
            dry_run=dry_run,
        )


class TaintPolicyStatus(PolicyStatus, frozen=True):
    drains: tuple[Drain, ...] = ()
    workloads: tuple[Recovery, ...] = ()


class TaintPolicy(Object, frozen=True):
    spec: TaintPolicySpec
    status: TaintPolicyStatus = TaintPolicyStatus()
