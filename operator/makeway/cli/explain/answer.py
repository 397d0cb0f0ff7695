"""What `makeway explain` answers, in the shape of its JSON."""

from datetime import datetime
from typing import Literal

import msgspec

from makeway.cli.output import Row
from makeway.model.pod import Pod
from makeway.model.preemption import Action, Preemption, RecordedVictim
from makeway.model.reasons import Reason
from makeway.model.units import format_duration
from makeway.planning.preemption.plan import Victim

Verdict = Literal["Fits", "Preempt", "Blocked", "Evicted"]


class SubjectRow(Row, frozen=True, kw_only=True):
    kind: str
    namespace: str
    name: str
    priority: int | None = None
    priority_class: str = ""

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


class VictimRow(Row, frozen=True, kw_only=True):
    namespace: str
    name: str
    uid: str
    node: str
    priority: int | None
    frees: tuple[str, ...]
    policy: str
    budget: str
    overrides_budget: bool
    workload: str
    action: Action = Action.EVICT
    to: str = ""
    """The node that it is moved to."""
    notice: str = ""
    state: str = ""
    """How far a Preemption has got with it. Empty in a plan that has not begun."""
    evict_at: datetime | None = None
    evicted_at: datetime | None = None


class ReasonRow(Row, frozen=True, kw_only=True):
    code: str
    message: str
    nodes: int
    remedy: str


class RecordRow(Row, frozen=True, kw_only=True):
    name: str
    phase: str
    reason: str
    message: str
    preemptor: SubjectRow


class Answer(Row, frozen=True, kw_only=True):
    subject: SubjectRow
    outcome: Verdict
    summary: str
    node: str = ""
    placements: dict[str, str] = {}
    """For a Workload, the node of each member that is to be placed."""
    policy: str = ""
    dry_run: bool = False
    """The plan is only recorded: its policy, or the operator, is in dry run."""
    victims: tuple[VictimRow, ...] = ()
    reasons: tuple[ReasonRow, ...] = ()
    preemption: RecordRow | None = None
    notes: tuple[str, ...] = ()

    def noting(self, *notes: str) -> "Answer":
        return msgspec.structs.replace(self, notes=(*self.notes, *notes))


def pod_subject(pod: Pod) -> SubjectRow:
    return SubjectRow(
        kind="Pod",
        namespace=pod.namespace,
        name=pod.name,
        priority=pod.priority,
        priority_class=pod.priority_class,
    )


def reason_row(reason: Reason) -> ReasonRow:
    return ReasonRow(
        code=reason.code.value,
        message=msgspec.structs.replace(reason, nodes=0).message(),
        nodes=reason.nodes,
        remedy=reason.code.remedy,
    )


def planned_row(victim: Victim) -> VictimRow:
    pod = victim.pod
    return VictimRow(
        namespace=pod.namespace,
        name=pod.name,
        uid=pod.uid,
        node=pod.node,
        priority=pod.priority,
        frees=victim.frees,
        policy=victim.policy,
        budget=victim.budget,
        overrides_budget=victim.overrides_budget,
        workload=victim.workload,
        notice=format_duration(victim.notice) if victim.notice else "",
    )


def recorded_row(victim: RecordedVictim) -> VictimRow:
    return VictimRow(
        namespace=victim.namespace,
        name=victim.name,
        uid=victim.uid,
        node=victim.node,
        priority=victim.priority,
        frees=victim.frees,
        policy=victim.policy,
        budget=victim.budget,
        overrides_budget=victim.overrides_budget,
        workload=victim.workload,
        action=victim.action or Action.EVICT,
        to=victim.to,
        state=victim.state or "",
        evict_at=victim.evict_at,
        evicted_at=victim.evicted_at,
    )


def record_row(record: Preemption) -> RecordRow:
    preemptor, status = record.spec.preemptor, record.status
    return RecordRow(
        name=record.name,
        phase=status.phase or "",
        reason=status.reason,
        message=status.message,
        preemptor=SubjectRow(
            kind=preemptor.kind,
            namespace=preemptor.namespace,
            name=preemptor.name,
            priority=preemptor.priority,
        ),
    )
