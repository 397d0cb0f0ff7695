"""What a Preemption says at each step. These functions write nothing: `save` does."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from makeway.controllers.conditions import with_condition
from makeway.kube.client.api import Api
from makeway.model.meta import Metadata
from makeway.model.preemption import (
    OPEN_PHASES,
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
from makeway.planning.preemption.preemptor import Subject
from makeway.planning.snapshot import Situation


def draft(
    situation: Situation, subject: Subject, plan: Plan, holds: Mapping[str, str]
) -> Preemption:
    """The record of a new try. Two writers arrive at the same name, so only one can create it."""
    uid = subject.source.uid
    earlier = situation.cluster.indexed(Preemption, ("preemptor", uid)).values()
    attempt = 1 + max((record.spec.attempt for record in earlier), default=0)
    status = PreemptionStatus(started_at=to_datetime(situation.now))
    return Preemption(
        metadata=Metadata(name=f"{uid}-{attempt}"),
        spec=PreemptionSpec(preemptor=subject.reference(), policy=plan.policy, attempt=attempt),
        status=with_plan(status, plan, holds, situation.settings),
    )


def dry_run_name(subject: Subject) -> str:
    return f"{subject.source.uid}-dry-run"


def dry_run_draft(situation: Situation, subject: Subject, plan: Plan) -> Preemption:
    record = draft(situation, subject, plan, {})
    status = replace(
        record.status,
        phase=Phase.DRY_RUN,
        message=f"Would evict {count(len(plan.victims), 'pod')} {where(record.status)}.",
        nodes=tuple(replace(node, deadline=None) for node in record.status.nodes),
        finished_at=record.status.started_at,
    )
    name = dry_run_name(subject)
    return Preemption(
        metadata=Metadata(name=name), spec=replace(record.spec, attempt=0), status=status
    )


def with_plan(
    status: PreemptionStatus, plan: Plan, holds: Mapping[str, str], settings: Settings
) -> PreemptionStatus:
    """The status with this plan in place of the last. What was done under that one stays."""
    pods: dict[str, list[str]] = {}
    for seat in plan.seats:
        pods.setdefault(seat.node, []).append(seat.pod.name)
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


async def create(api: Api, record: Preemption) -> Preemption:
    status = _totalled(record.status, 1)
    body = {"metadata": {"name": record.name}, "spec": record.spec, "status": status}
    return await api.create(Preemption, body)


async def save(api: Api, record: Preemption, status: PreemptionStatus) -> Preemption:
    """Write the status if it has changed, provided that nobody else has written meanwhile."""
    if status == record.status:
        return record
    # With no status subresource, this very write raises the generation.
    status = _totalled(status, record.metadata.generation + 1)
    patch: list[Any] = [{"op": "add", "path": "/status", "value": status}]
    return await api.patch(record, patch, style="json", locked=True)


def _totalled(status: PreemptionStatus, generation: int) -> PreemptionStatus:
    complete = status.phase not in OPEN_PHASES
    return replace(
        status,
        reason=str(status.reason),
        evictions=sum(victim.removed for victim in status.victims),
        wasted_evictions=sum(victim.wasted for victim in status.victims),
        conditions=with_condition(
            status.conditions, "Complete", complete, status.reason, status.message, generation
        ),
    )
