"""What `makeway explain` answers, in the shape of its JSON."""

from datetime import datetime
from typing import Literal

import msgspec

from makeway.cli.output import Row
from makeway.model.pod import Pod
from makeway.model.preemption import Action, Preemption, RecordedVictim
from makeway.model.reasons import Reason
from makeway.model.units import format_duration, format_time
from makeway.planning.preemption.plan import Victim
from makeway.planning.preemption.records import recorded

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
    owner: str = ""
    """Such as `Job/train`."""
    devices: float | None = None
    device_hours_lost: float = 0
    """To a tenth, so that the same question gets the same answer a moment later."""
    fails_job: str = ""
    """The name of its Job, if the plan fails that for good."""
    policies: tuple[str, ...] = ()


class EvictionRow(Row, frozen=True, kw_only=True):
    """A pod that an owner has lost."""

    pod: str
    time: datetime | None
    policy: str
    summary: str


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
    """For a gang, the node of each member that is to be placed."""
    policy: str = ""
    dry_run: bool = False
    """The plan is only recorded: its policy, or the operator, is in dry run."""
    victims: tuple[VictimRow, ...] = ()
    reasons: tuple[ReasonRow, ...] = ()
    preemption: RecordRow | None = None
    notes: tuple[str, ...] = ()
    to_be_evicted: bool = False
    """It has its node, so the outcome is Fits, but it is about to lose it."""
    scheduler_victims: tuple[VictimRow, ...] = ()
    """Whom the stock scheduler deletes for it."""
    helpful_moves: tuple[VictimRow, ...] = ()
    """What a `relocate` rule could move to make room."""
    evictions: tuple[EvictionRow, ...] = ()
    """For an owner or a gang: the pods that it has lost, the latest first."""

    def noting(self, *notes: str) -> "Answer":
        return msgspec.structs.replace(self, notes=(*self.notes, *notes))


def at_time(moment: datetime | None) -> str:
    return f" at {format_time(moment.timestamp())}" if moment else ""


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
    notice = format_duration(victim.notice) if victim.notice else ""
    return msgspec.structs.replace(recorded_row(recorded(victim)), state="", notice=notice)


def pod_row(pod: Pod) -> VictimRow:
    """For a victim that is not makeway's."""
    return msgspec.structs.replace(planned_row(Victim(pod=pod)), devices=None)


def recorded_row(victim: RecordedVictim) -> VictimRow:
    seconds = (victim.work_lost_seconds or 0) if victim.devices and not victim.is_move else 0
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
        owner=f"{victim.owner.kind}/{victim.owner.name}" if victim.owner else "",
        devices=victim.devices,
        device_hours_lost=round(seconds / 3600, 1),
        fails_job=victim.fails_job.name if victim.fails_job else "",
        policies=victim.policies,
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
