"""What a Preemption says at each step."""

import math
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from makeway.model.meta import Metadata
from makeway.model.preemption import (
    HeldNode,
    Phase,
    Preemption,
    PreemptionSpec,
    PreemptionStatus,
    RecordedVictim,
    VictimState,
    Why,
)
from makeway.model.settings import Settings
from makeway.model.units import to_datetime
from makeway.planning.preemption.plan import Plan, Victim
from makeway.planning.preemption.preemptor import Preemptor
from makeway.planning.snapshot import Snapshot


def draft(
    snapshot: Snapshot, preemptor: Preemptor, plan: Plan, holds: Mapping[str, str]
) -> Preemption:
    """The record of a new try. Two writers arrive at the same name, so only one can create it."""
    uid = preemptor.source.uid
    earlier = snapshot.cluster.indexed(Preemption, ("preemptor", uid)).values()
    attempt = 1 + max((record.spec.attempt for record in earlier), default=0)
    status = PreemptionStatus(started_at=to_datetime(snapshot.now))
    return Preemption(
        metadata=Metadata(name=f"{uid}-{attempt}"),
        spec=PreemptionSpec(preemptor=preemptor.reference(), policy=plan.policy, attempt=attempt),
        status=with_plan(status, plan, holds, snapshot.settings),
    )


def dry_run_name(preemptor: Preemptor) -> str:
    return f"{preemptor.source.uid}-dry-run"


def dry_run_draft(snapshot: Snapshot, preemptor: Preemptor, plan: Plan) -> Preemption:
    record = draft(snapshot, preemptor, plan, {})
    status = replace(
        record.status,
        phase=Phase.DRY_RUN,
        message=f"Would evict {count(len(plan.victims), 'pod')} {where(record.status)}.",
        nodes=tuple(replace(node, deadline=None) for node in record.status.nodes),
        finished_at=record.status.started_at,
    )
    name = dry_run_name(preemptor)
    return Preemption(
        metadata=Metadata(name=name), spec=replace(record.spec, attempt=0), status=status
    )


def with_plan(
    status: PreemptionStatus, plan: Plan, holds: Mapping[str, str], settings: Settings
) -> PreemptionStatus:
    """The status with this plan in place of the last. What was done under that one stays."""
    pods: dict[str, list[str]] = {}
    for assignment in plan.assignments:
        pods.setdefault(assignment.node, []).append(assignment.pod.name)
    dropped = {node.name for node in status.nodes} - pods.keys()
    moved = len(dropped) == len(status.nodes)
    before = {victim.uid: victim for victim in status.victims}
    new = [_recorded(victim, before.pop(victim.pod.uid, None)) for victim in plan.victims]
    old = [
        replace(victim, wasted=True)
        if victim.removed and (moved or victim.node in dropped)
        else spared(victim)
        for victim in before.values()
    ]
    if any(victim.notice_seconds for victim in new):
        phase = Phase.NOTIFYING
    else:
        phase = Phase.EVICTING if new else Phase.WAITING
    status = replace(
        status,
        phase=phase,
        reason=Why.PLANNED if new else Why.VICTIMS_LEAVING,
        victims=(*old, *new),
        search_cut_short=plan.cut_short,
        tolerates_late=plan.tolerates_late,
        retried_late=plan.retried_late,
        stalled_at=None,
    )
    nodes = (
        HeldNode(name=name, hold=holds.get(name, ""), pods=tuple(names))
        for name, names in pods.items()
    )
    status = with_deadline(replace(status, nodes=tuple(nodes)), last_moment(status, settings))
    return replace(status, message=intent(status))


def intent(status: PreemptionStatus) -> str:
    planned = sum(victim.planned for victim in status.victims)
    action = f"Evicting {count(planned, 'pod')}" if planned else "Waiting, with no eviction,"
    return f"{action} {where(status)}."


def _recorded(victim: Victim, earlier: RecordedVictim | None) -> RecordedVictim:
    pod, notice = victim.pod, math.ceil(victim.notice)
    still_noticed = earlier and earlier.planned and earlier.notice_seconds == notice
    return RecordedVictim(
        namespace=pod.namespace,
        name=pod.name,
        uid=pod.uid,
        node=pod.node,
        priority=pod.priority,
        frees=victim.frees,
        claims=victim.claims,
        workload=victim.workload,
        policy=victim.policy,
        budget=victim.budget,
        overrides_budget=victim.overrides_budget,
        notice_seconds=notice,
        evict_at=earlier.evict_at if earlier and still_noticed else None,
        grace_seconds=pod.grace,
        state=VictimState.PLANNED,
    )


def spared(victim: RecordedVictim) -> RecordedVictim:
    return replace(victim, state=VictimState.SPARED) if victim.planned else victim


def with_victims(
    status: PreemptionStatus, change: Callable[[RecordedVictim], RecordedVictim]
) -> PreemptionStatus:
    return replace(status, victims=tuple(map(change, status.victims)))


def with_deadline(status: PreemptionStatus, deadline: float) -> PreemptionStatus:
    nodes = tuple(replace(node, deadline=to_datetime(deadline)) for node in status.nodes)
    return replace(status, nodes=nodes)


def last_moment(status: PreemptionStatus, settings: Settings) -> float:
    """When the hold ends whatever happens: `--max-hold` beyond the notice."""
    assert status.started_at is not None
    started = status.started_at.timestamp()
    notices = (
        victim.evict_at.timestamp() if victim.evict_at else started + victim.notice_seconds
        for victim in status.victims
    )
    return max(notices, default=started) + settings.max_hold


def where(status: PreemptionStatus) -> str:
    nodes = status.nodes
    return (
        f"for room on node {nodes[0].name}"
        if len(nodes) == 1
        else f"for room on {len(nodes)} nodes"
    )


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
