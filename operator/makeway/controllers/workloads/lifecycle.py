"""The conditions of a Workload at each stage of its life."""

import math
from collections import Counter

from msgspec.structs import replace

from makeway.controllers.gang_state import set_condition
from makeway.model.gangs.gang import Gang
from makeway.model.meta import epoch, find_condition, is_true
from makeway.model.reasons import summarize
from makeway.model.units import to_datetime
from makeway.model.workloads import (
    ADMITTED,
    CANNOT_BIND,
    EVICTED,
    EXTRA_PODS,
    FINISHED,
    MEMBERS_MISSING,
    PODS_READY,
    STUCK,
    Admission,
    PodSetAssignment,
    RequeueState,
    Workload,
    WorkloadStatus,
)
from makeway.planning.gangs.extra_pods import extra_pods
from makeway.planning.gangs.minimum import has_minimum, members_short, places_short
from makeway.planning.gangs.reassignment import some_of
from makeway.planning.gangs.replacement import ReplacementPlan, backoff
from makeway.planning.snapshot import Snapshot

_LONG_RUN = 600
"""After running this long, a gang's earlier evictions no longer lengthen its backoff."""


def admitted(
    workload: Workload, assignment: tuple[PodSetAssignment, ...], message: str
) -> WorkloadStatus:
    status = replace(workload.status, admission=Admission(pod_set_assignments=assignment))
    status = set_condition(workload, status, ADMITTED, True, "Admitted", message)
    if evicted := find_condition(status.conditions, EVICTED):
        before = f"previously: {(evicted.message or '').removeprefix('previously: ')}"
        status = set_condition(workload, status, EVICTED, False, "Readmitted", before)
    return status


def unadmitted(workload: Workload, reason: str, message: str) -> WorkloadStatus:
    status = replace(workload.status, admission=None, unhealthy_nodes=())
    status = set_condition(workload, status, ADMITTED, False, reason, message)
    for type_ in (STUCK, EXTRA_PODS):
        if is_true(status.conditions, type_):
            status = set_condition(workload, status, type_, False, "NotAdmitted", message)
    return set_condition(workload, status, PODS_READY, False, "NotAdmitted", "it is not admitted")


def requeued(workload: Workload, gang: Gang, now: float, why: str) -> WorkloadStatus:
    earlier = workload.status.requeue_state
    recent = earlier is not None and now - (gang.admitted_at or 0) < _LONG_RUN
    count = earlier.count + 1 if earlier and recent else 1
    state = RequeueState(count=count, requeue_at=to_datetime(math.ceil(now + backoff(count))))
    return replace(unadmitted(workload, "Backoff", why), requeue_state=state)


def finished(workload: Workload, gang: Gang) -> WorkloadStatus:
    # A Job may well have had failures before its members all succeeded.
    phases = [Counter(pod.phase for pod in pod_set.former) for pod_set in gang.sets]
    failed = any(
        ended["Failed"] and ended["Succeeded"] < (spec.min_count or spec.count)
        for ended, spec in zip(phases, workload.spec.pod_sets, strict=True)
    )
    reason, message = (
        ("Failed", "the members have ended, and not all succeeded")
        if failed
        else ("Succeeded", "the members have done their work")
    )
    status = unadmitted(workload, "Finished", message)
    status = replace(status, requeue_state=None, finished_runs=status.finished_runs + 1)
    return set_condition(workload, status, FINISHED, True, reason, message)


def with_extra_pods(workload: Workload, gang: Gang) -> WorkloadStatus:
    status = workload.status
    if extra := extra_pods(gang):
        return set_condition(workload, status, EXTRA_PODS, True, *extra)
    if is_true(status.conditions, EXTRA_PODS):
        message = "no pod waits beyond the count"
        return set_condition(workload, status, EXTRA_PODS, False, "WithinCount", message)
    return status


def with_readiness(
    snapshot: Snapshot, workload: Workload, gang: Gang, plan: ReplacementPlan, refusal: str
) -> WorkloadStatus:
    """An admitted Workload's status with PodsReady up to date."""
    status = with_extra_pods(workload, gang)
    placed = [place.pod for place in gang.places if place.pod]
    if placed and not (members_short(gang) or gang.strays) and all(pod.ready for pod in placed):
        assert status.admission
        status = replace(status, admission=replace(status.admission, moves=0))
        count = sum(pod_set.count for pod_set in gang.sets)
        some = f"{len(placed)} of {count} members are ready, and it grows as room allows"
        message = some if len(placed) < count else "all members are ready"
        return set_condition(workload, status, PODS_READY, True, "Ready", message)
    reason, message = _why_not_ready(snapshot, workload, gang, plan, refusal)
    return set_condition(workload, status, PODS_READY, False, reason, message)


def _why_not_ready(
    snapshot: Snapshot, workload: Workload, gang: Gang, plan: ReplacementPlan, refusal: str
) -> tuple[str, str]:
    if refusal:
        return "EvictionBlocked", f"a member that was moved cannot be evicted: {refusal}"
    if plan.preempting:
        return "Preempting", "a member has no free place, and gets one by preemption"
    if plan.stuck:
        why = summarize(plan.reasons, workload.namespace)
        if not why:
            return CANNOT_BIND, "a member cannot start on its node"
        if any(map(places_short, gang.sets)):
            return CANNOT_BIND, f"a member fits no node: {why}"
        return CANNOT_BIND, f"a member cannot start on its node, and fits no other: {why}"
    if has_minimum(gang):
        return "Starting", "not all members are ready yet"
    message = "a member is missing"
    if stuck := [pod.name for s in gang.sets for pod in s.former if snapshot.overdue(pod)]:
        message += f"; the stop of {some_of(stuck)} is unconfirmed, and makeway never forces it"
    ready = find_condition(workload.status.conditions, PODS_READY)
    since = epoch(ready.last_transition_time) if ready and ready.status == "False" else None
    if (
        snapshot.now - max(since or snapshot.now, gang.admitted_at or 0)
        > snapshot.settings.max_hold
    ):
        return MEMBERS_MISSING, f"{message}; its room is no longer kept"
    return "WaitingForReplacement", message
