"""What a Preemption says at each step."""

import math
from collections.abc import Callable, Iterator, Mapping, Set

from msgspec.structs import replace

from makeway.fit.dra import BINDING_TIMEOUT
from makeway.model.cluster import Cluster
from makeway.model.gangs.registry import adapter_of, gang_from, workload_of
from makeway.model.meta import Metadata, epoch
from makeway.model.preemption import (
    Action,
    HeldNode,
    Phase,
    Preemption,
    PreemptionSpec,
    PreemptionStatus,
    PreemptorRef,
    RecordedJobFailure,
    RecordedVictim,
    Refusal,
    VictimState,
    Why,
)
from makeway.model.settings import Settings
from makeway.model.units import to_datetime
from makeway.planning.preemption.backoff import finished_tries
from makeway.planning.preemption.plan import Plan, Victim
from makeway.planning.preemption.preemptor import Preemptor
from makeway.planning.preemption.victims.work_lost import DEVICE, Work
from makeway.planning.snapshot import Snapshot

ANSWER_KEPT = 512
_REFUSALS_KEPT = 16
_SPARED_KEPT = 50
_BEFORE_EVICTING = (Why.LIMIT, Why.OTHERS_FIRST, Why.MOVING, Why.WRITE_REFUSED)
"""Each of these is replaced in the record before an eviction is asked for, except for a move."""
_DRY_RUN_ENDINGS = {
    Why.BOUND: "The preemptor has found room since.",
    Why.PREEMPTOR_GONE: "The preemptor has gone since.",
    Why.NO_PLAN: "There is no plan any more.",
}


def draft(
    snapshot: Snapshot, preemptor: Preemptor, plan: Plan, holds: Mapping[str, str]
) -> Preemption:
    """The record of a new try. Two writers arrive at the same name, so only one can create it."""
    uid = preemptor.source.uid
    earlier = finished_tries(snapshot.cluster, preemptor.reference())
    attempt = 1 + max((each.attempt for each in earlier if each.name.startswith(uid)), default=0)
    status = PreemptionStatus(
        waiting_since=to_datetime(min(preemptor.waiting_since, snapshot.now)),
        started_at=to_datetime(snapshot.now),
    )
    return Preemption(
        metadata=Metadata(name=f"{uid}-{attempt}"),
        spec=PreemptionSpec(preemptor=preemptor.reference(), policy=plan.policy, attempt=attempt),
        status=with_plan(status, plan, holds, snapshot.settings),
    )


def dry_run_name(preemptor_uid: str) -> str:
    return f"{preemptor_uid}-dry-run"


def dry_run_draft(snapshot: Snapshot, preemptor: Preemptor, plan: Plan) -> Preemption:
    record = draft(snapshot, preemptor, plan, {})
    status = replace(
        record.status,
        phase=Phase.DRY_RUN,
        message=f"Would {_describe(record.status, 'evict', 'move')}",
        nodes=tuple(replace(node, deadline=None) for node in record.status.nodes),
    )
    name = dry_run_name(preemptor.source.uid)
    return Preemption(
        metadata=Metadata(name=name), spec=replace(record.spec, attempt=0), status=status
    )


def dry_run_replanned(old: PreemptionStatus, new: PreemptionStatus) -> PreemptionStatus:
    """The new plan, with what the record said before: whom it named, and as of when."""
    before = {victim.uid: victim for victim in old.victims}

    def as_first_named(victim: RecordedVictim) -> RecordedVictim:
        earlier = before.pop(victim.uid, None)
        if earlier is None or earlier.work_lost_seconds is None:
            return victim
        return replace(victim, work_lost_seconds=earlier.work_lost_seconds)

    victims = list(map(as_first_named, new.victims))
    return replace(
        new,
        victims=(*map(spared, list(before.values())[-_SPARED_KEPT:]), *victims),
        waiting_since=old.waiting_since or new.waiting_since,
        started_at=old.started_at,
        conditions=old.conditions,
    )


def dry_run_closed(status: PreemptionStatus, why: Why, now: float) -> PreemptionStatus:
    message = f"Would have {_describe(status, 'evicted', 'moved')} {_DRY_RUN_ENDINGS[why]}"
    # An older release gave each dry run its end at once. When the wait ended is not known.
    ended = status.finished_at or to_datetime(now)
    return replace(status, reason=why, message=message, finished_at=ended)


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
    # A pod that joins a gang under notice gets the gang's time, or the gang could put it off.
    of_gang = {(v.namespace, v.workload): v for v in status.victims if v.planned and v.workload}
    new = [
        recorded(v, before.pop(v.pod.uid, None) or of_gang.get((v.pod.namespace, v.workload)))
        for v in plan.victims
    ]
    old = [
        replace(victim, wasted=True)
        if victim.removed and (moved or victim.node in dropped)
        else spared(victim)
        for victim in before.values()
    ]
    if any(victim.notice_seconds or victim.not_before for victim in new):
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
        awaits_binding=plan.awaits_binding,
        stalled_at=None,
    )
    nodes = (
        HeldNode(name=name, hold=holds.get(name, ""), pods=tuple(names))
        for name, names in pods.items()
    )
    status = with_deadline(replace(status, nodes=tuple(nodes)), last_moment(status, settings))
    return replace(status, message=intent(status))


def with_announced(
    status: PreemptionStatus, announced: Mapping[str, float], now: float
) -> PreemptionStatus:
    """A new plan takes over the times that its victims have been told, unless it owes them more.

    The plan that announced them may end, as when it is displaced, before this one takes a step.
    """

    def told(victim: RecordedVictim) -> RecordedVictim:
        at = announced.get(victim.uid, 0)
        owed = max(now + victim.notice_seconds, epoch(victim.not_before) or 0)
        keeps = victim.planned and victim.evict_at is None and at > owed
        return replace(victim, evict_at=to_datetime(at)) if keeps else victim

    kept = with_victims(status, told)
    return status if kept == status else replace(kept, phase=Phase.NOTIFYING)


def only_members_changed(old: PreemptionStatus, new: PreemptionStatus) -> bool:
    """Whether a plan under notice has the same nodes and gangs as before, with other pods."""

    def outline(status: PreemptionStatus) -> tuple[object, set[str]]:
        planned = [victim for victim in status.victims if victim.planned]
        groups = {(v.namespace, v.workload or v.uid) for v in planned}
        return (status.phase, {n.name for n in status.nodes}, groups), {v.uid for v in planned}

    (before, pods_before), (after, pods_after) = outline(old), outline(new)
    return old.phase == Phase.NOTIFYING and before == after and pods_before != pods_after


def intent(status: PreemptionStatus) -> str:
    if not any(victim.planned for victim in status.victims):
        return f"Waiting, with no eviction, {where(status)}."
    words = _describe(status, "evicting", "moving")
    return words[0].upper() + words[1:]


def _describe(status: PreemptionStatus, evict: str, move: str) -> str:
    """It reaches the preemptor's namespace in an Event, so it names no victim."""
    planned = [victim for victim in status.victims if victim.planned]
    evicted = [victim for victim in planned if not victim.is_move]
    counts = ((move, len(planned) - len(evicted)), (evict, len(evicted)))
    actions = " and ".join(f"{verb} {count(number, 'pod')}" for verb, number in counts if number)
    words = f"{actions} {where(status)}."
    if (nodes := len({victim.node for victim in evicted if victim.node})) > len(status.nodes):
        words += f" The victims run on {nodes} nodes."
    if jobs := {(v.namespace, v.fails_job.name) for v in evicted if v.fails_job}:
        words += f" That fails {count(len(jobs), 'Job')} for good."
    return words


def cause_for_victim(preemptor: PreemptorRef, record_name: str, victim: RecordedVictim) -> str:
    """For the victim's namespace, so it names nothing from another."""
    same = preemptor.namespace == victim.namespace
    who = f"{preemptor.kind} {preemptor.name}" if same else "work in another namespace"
    job = victim.fails_job
    return (
        f"to make room for {who}, of priority {preemptor.priority}, under policy"
        f" {victim.policy} (Preemption {record_name})"
    ) + (f", which is expected to fail its Job {job.name} for good" if job else "")


def with_work_lost(victim: RecordedVictim, work: Work | None) -> RecordedVictim:
    """As measured at the eviction: during a notice a pod works on, and may save its work."""
    return replace(victim, work_lost_seconds=round(work.lost / DEVICE, 3)) if work else victim


def recorded(victim: Victim, earlier: RecordedVictim | None = None) -> RecordedVictim:
    pod, notice = victim.pod, math.ceil(victim.notice)
    still_noticed = earlier and earlier.planned and earlier.notice_seconds == notice
    failure = None
    if job := victim.fails_job:
        failure = RecordedJobFailure(job.name, job.other_pods, round(job.other_work_lost, 3))
    return RecordedVictim(
        namespace=pod.namespace,
        name=pod.name,
        uid=pod.uid,
        node=pod.node,
        priority=pod.priority,
        action=victim.action,
        to=victim.to,
        move=victim.move,
        frees=victim.frees,
        claims=victim.claims,
        workload=victim.workload,
        owner=victim.owner and replace(victim.owner, controller=False),
        started_at=None if victim.started is None else to_datetime(victim.started),
        devices=victim.devices,
        work_lost_seconds=round(victim.work_lost, 3),
        fails_job=failure,
        policy=victim.policy,
        policies=victim.policies,
        budget=victim.budget,
        overrides_budget=victim.overrides_budget,
        notice_seconds=notice,
        evict_at=earlier.evict_at if earlier and still_noticed else None,
        not_before=to_datetime(victim.not_before) if victim.not_before else None,
        grace_seconds=pod.grace,
        state=VictimState.PLANNED,
    )


def spared(victim: RecordedVictim) -> RecordedVictim:
    return replace(victim, state=VictimState.SPARED) if victim.planned else victim


def possibly_asked(status: PreemptionStatus) -> set[str]:
    """The UIDs of the planned victims whose eviction the record has come as far as."""

    def due(victim: RecordedVictim) -> bool:
        if (move := victim.move) is None:
            return status.reason not in _BEFORE_EVICTING
        return (move.ready_at if victim.action == Action.REPLACE else move.started_at) is not None

    evicting = status.phase == Phase.EVICTING
    return {victim.uid for victim in status.victims if evicting and victim.planned and due(victim)}


def observed_state(
    cluster: Cluster, victim: RecordedVictim, *, may_have_asked: bool
) -> VictimState:
    """What has become of a planned victim, for when no answer to a request says so."""
    pod = cluster.pod(victim.key, victim.uid)
    if pod is None:
        return VictimState.EVICTED if may_have_asked else VictimState.GONE
    source = workload_of(cluster, pod) if may_have_asked and victim.workload else None
    if source and adapter_of(source).stops_its_own_pods and gang_from(cluster, source).evicting:
        return VictimState.EVICTED
    if not (pod.terminating or pod.finished):
        return VictimState.PLANNED
    if may_have_asked and pod.disruption == "EvictionByEvictionAPI":
        return VictimState.EVICTED
    deleted = may_have_asked and pod.terminating and victim.overrides_budget and not pod.disruption
    return VictimState.DELETED if deleted else VictimState.GONE


def with_observed_states(cluster: Cluster, record: Preemption) -> Preemption:
    """For a record whose operator may have died between an eviction and its note of it."""
    asked = possibly_asked(record.status)

    def observed(victim: RecordedVictim) -> RecordedVictim:
        state = observed_state(cluster, victim, may_have_asked=victim.uid in asked)
        return replace(victim, state=state) if victim.planned else victim

    return replace(record, status=with_victims(record.status, observed))


def with_refusal(status: PreemptionStatus, refusal: Refusal) -> PreemptionStatus:
    """With this refusal last, counted together with earlier ones of the same write."""
    same = refusal.write, refusal.namespace, refusal.name
    earlier = {(each.write, each.namespace, each.name): each for each in status.refusals}
    count = earlier.pop(same).count if same in earlier else 0
    refusal = replace(refusal, message=refusal.message[:ANSWER_KEPT], count=count + 1)
    return replace(status, refusals=(*earlier.values(), refusal)[-_REFUSALS_KEPT:])


def with_victims(
    status: PreemptionStatus, change: Callable[[RecordedVictim], RecordedVictim]
) -> PreemptionStatus:
    return replace(status, victims=tuple(map(change, status.victims)))


def with_wasted(status: PreemptionStatus, uids: Set[str]) -> PreemptionStatus:
    return with_victims(status, lambda victim: replace(victim, wasted=victim.uid in uids))


def with_deadline(status: PreemptionStatus, deadline: float) -> PreemptionStatus:
    nodes = tuple(replace(node, deadline=to_datetime(deadline)) for node in status.nodes)
    return replace(status, nodes=nodes)


def last_moment(status: PreemptionStatus, settings: Settings) -> float:
    """When the hold ends whatever happens: `--max-hold` beyond notices, minRuntime and moves."""
    assert status.started_at is not None
    started = status.started_at.timestamp()
    notices = (
        victim.evict_at.timestamp() if victim.evict_at else started + victim.notice_seconds
        for victim in status.victims
    )
    ages = (victim.not_before.timestamp() for victim in status.victims if victim.not_before)
    return (
        max((started, *notices, *ages, *_move_times(status)))
        + settings.max_hold
        + BINDING_TIMEOUT * status.awaits_binding
    )


def _move_times(status: PreemptionStatus) -> Iterator[float]:
    """When each move last made progress, or by when its replacement must be Ready."""
    for victim in status.victims:
        if (move := victim.move) and move.started_at and (victim.planned or victim.removed):
            times = filter(None, (move.started_at, move.ready_at, victim.evicted_at))
            allowed = 0 if move.ready_at else victim.grace_seconds + move.ready_timeout_seconds
            yield max(times).timestamp() + allowed + move.min_ready_seconds * victim.planned


def where(status: PreemptionStatus) -> str:
    nodes = status.nodes
    return (
        f"for room on node {nodes[0].name}"
        if len(nodes) == 1
        else f"for room on {len(nodes)} nodes"
    )


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
