"""Why, and when, a Preemption ends."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from makeway.fit.dra import BINDING_TIMEOUT
from makeway.fit.pod_affinity import RETRY_PERIOD
from makeway.model.cluster import Cluster
from makeway.model.pod import Pod
from makeway.model.preemption import Phase, Preemption, PreemptionStatus, Why, Write
from makeway.model.reasons import Code, Reason, summarize
from makeway.model.units import format_duration, to_datetime
from makeway.planning.gangs.minimum import has_minimum
from makeway.planning.preemption import records
from makeway.planning.preemption.backoff import circumstances, next_backoff
from makeway.planning.preemption.preemptor import Preemptor, find_preemptor
from makeway.planning.preemption.waste import wasted_evictions
from makeway.planning.snapshot import Snapshot

_SUCCESSES = (Why.BOUND, Why.BOUND_ELSEWHERE)
_NOBODYS_FAULT = (*_SUCCESSES, Why.PAUSED, Why.DISPLACED, Why.NODE_LOST, Why.CLEANUP)


class Ending(msgspec.Struct, frozen=True):
    why: Why
    sentence: str
    reasons: Sequence[Reason] = ()
    failed: bool = False
    """Back off even if nobody was evicted: planning again at once would end the same way."""

    def message(self, audience: str | None = None) -> str:
        link = ", although" if self.why in _SUCCESSES else ":"
        causes = f"{link} {summarize(self.reasons, audience)}" if self.reasons else ""
        return f"{self.sentence}{causes}."


def with_refusals(reasons: Sequence[Reason], status: PreemptionStatus) -> tuple[Reason, ...]:
    """The record's refusals first, with the API server's words, in place of the planner's."""
    refusals = [refusal.reason for refusal in reversed(status.refusals)]
    codes = {reason.code for reason in refusals} | ({Code.EVICTION_REFUSED} if refusals else set())
    return (*refusals, *(reason for reason in reasons if reason.code not in codes))


def why_no_plan(status: PreemptionStatus, *, was_refused: bool) -> Why:
    """By the last write that failed, unless that was an error which passed and changed no plan."""
    writes = [each.write for each in status.refusals if each.write != Write.NOMINATION]
    if not writes:
        return Why.NO_PLAN
    named = {Write.EVICTION: Why.EVICTION_REFUSED, Write.HOLD_REMOVED: Why.HOLD_REMOVED}
    why = named.get(writes[-1], Why.WRITE_REFUSED)
    return why if was_refused or why in (status.reason, Why.HOLD_REMOVED) else Why.NO_PLAN


def natural_ending(
    snapshot: Snapshot, record: Preemption, preemptor: Preemptor | None
) -> Ending | None:
    """The ending that the state of the cluster dictates, whatever the plan."""
    cluster, status = snapshot.cluster, record.status
    planned = {node.name for node in status.nodes}
    if preemptor and (nodes := preemptor.bound_to) and not _only_shrank(preemptor, status):
        if nodes & planned:
            return Ending(Why.BOUND, "The preemptor is bound")
        return Ending(Why.BOUND_ELSEWHERE, "The preemptor found room elsewhere")
    if preemptor is None or not preemptor.pods or (preemptor.gang and not preemptor.gang.active):
        return Ending(Why.PREEMPTOR_GONE, "The preemptor is gone, or no longer wants room")
    if cluster.paused:
        return Ending(Why.PAUSED, "makeway was paused")
    for name in sorted(planned):
        if name not in cluster.nodes or not cluster.nodes[name].ready:
            return Ending(Why.NODE_LOST, f"Node {name} was lost")
    if snapshot.now >= records.last_moment(status, snapshot.settings):
        limit = format_duration(snapshot.settings.max_hold)
        # One that only waited out another plan's notice has failed at nothing.
        its_own = not any(snapshot.planned_victims(on=planned))
        return Ending(Why.MAX_HOLD, f"The hold has lasted --max-hold, {limit}", failed=its_own)
    return None


def _only_shrank(preemptor: Preemptor, status: PreemptionStatus) -> bool:
    """A gang of unknown size also has all its pods bound once the waiting ones are deleted."""
    if preemptor.gang is None or status.started_at is None:
        return False
    planned = {name for node in status.nodes for name in node.pods}
    started = int(status.started_at.timestamp())
    return not any(p.name in planned or p.created >= started for p in preemptor.gang.members)


def release_time(snapshot: Snapshot, status: PreemptionStatus) -> float:
    """When all that the plan waits for should have gone, with the margin."""
    assert status.started_at is not None
    cluster, settings = snapshot.cluster, snapshot.settings
    nodes = {node.name for node in status.nodes}
    times = [status.started_at.timestamp()]
    times += [v.evicted_at.timestamp() + v.grace_seconds for v in status.victims if v.evicted_at]
    times += [pod.gone_by or 0 for node in nodes for pod in cluster.pods_on(node).values()]
    if any(snapshot.planned_victims(on=nodes)):
        times.append(snapshot.now)  # the room is shared with a plan that is not that far yet
    patience = settings.release_margin + (RETRY_PERIOD if status.retried_late else 0)
    patience += BINDING_TIMEOUT * status.awaits_binding
    last = records.last_moment(status, settings)
    # A pod that was waited for, and has gone, still leaves the scheduler its margin.
    recorded = [node.deadline.timestamp() for node in status.nodes if node.deadline]
    kept = [deadline for deadline in recorded if deadline < last - 1]
    return min(max([max(times) + patience, *kept]), last)


def overdue_ending(snapshot: Snapshot, status: PreemptionStatus) -> Ending:
    stayers = (snapshot.cluster.pod(v.key, v.uid) for v in status.victims if v.removed)
    reasons = [Reason(Code.OVERDUE, p.name, p.namespace) for p in stayers if p and p.occupies]
    if reasons:
        return Ending(Why.VICTIM_OVERDUE, "The room did not come free in time", reasons, True)
    return Ending(Why.NOT_BOUND, "The victims have gone, but the preemptor was not bound", (), True)


def loss_ending(preemptor: Preemptor, broken: Reason, newcomers: Sequence[Pod]) -> Ending:
    """For a plan whose room has gone to someone else, or is closed to the preemptor."""
    if broken.code in (Code.CORDONED, Code.TAINT):
        # A taint often passes within the backoff, and then nobody else has to go.
        may_pass = broken.code == Code.TAINT
        return Ending(Why.NODE_LOST, "The planned node was lost", [broken], failed=may_pass)
    reasons = [Reason(Code.TAKEN, pod.name, pod.namespace) for pod in newcomers]
    if displaces(preemptor, newcomers):
        return Ending(Why.DISPLACED, "Work of higher priority needs the room", reasons)
    return Ending(Why.ROOM_TAKEN, "The freed room was lost", [*reasons, broken], failed=True)


def displaces(preemptor: Preemptor, newcomers: Sequence[Pod]) -> bool:
    return bool(newcomers) and all(pod.priority > preemptor.priority for pod in newcomers)


def ended(snapshot: Snapshot, record: Preemption, ending: Ending) -> PreemptionStatus:
    """The final status."""
    status = records.with_victims(record.status, records.spared)
    wasted = wasted_evictions(snapshot, record, bound_as_planned=ending.why == Why.BOUND)
    status = records.with_wasted(status, wasted)
    evicted = any(victim.removed for victim in status.victims)
    if ending.failed or (evicted and ending.why not in _NOBODYS_FAULT):
        at_once = not ending.failed and _room_awaits_a_member(snapshot.cluster, record)
        retry_at = snapshot.now + (0 if at_once else next_backoff(snapshot, record.spec.preemptor))
        digest = circumstances(snapshot.cluster)
        status = replace(status, retry_at=to_datetime(retry_at), circumstances=digest)
    return replace(
        status,
        phase=Phase.SUCCEEDED if ending.why in _SUCCESSES else Phase.ABANDONED,
        reason=ending.why,
        message=ending.message(),
        finished_at=to_datetime(snapshot.now),
    )


def _room_awaits_a_member(cluster: Cluster, record: Preemption) -> bool:
    """Whether the gang has lost a pod while victims are still stopping.

    The pod's replacement has to hold their room at once, or theirs take it and are evicted too.
    """
    preemptor = find_preemptor(cluster, record.spec.preemptor)
    gang = preemptor.gang if preemptor else None
    if gang is None or not gang.active or has_minimum(gang):
        return False
    victims = (cluster.pod(v.key, v.uid) for v in record.status.victims if v.removed)
    return any(pod and pod.occupies for pod in victims)
