"""The status patches that stop a Kueue Workload, keep it out of its queue, and let it back in.

Kueue frees a stopped Workload's quota, and does not admit it again before its `requeueAt`. Of the
other ways, it overlooks `Requeued=False` on a Workload with DRA claims, and `spec.active` is the
user's, may get the Job deleted by a retention policy, and would never lapse by itself.
"""

from typing import Any

import msgspec

from makeway.model.conditions import stamped, with_condition
from makeway.model.gangs.gang import Gang
from makeway.model.gangs.kueue_last_run import LastRun, last_runs
from makeway.model.gangs.members import evicted_condition
from makeway.model.kueue import KEPT_OUT, KueueWorkload
from makeway.model.meta import find_condition
from makeway.model.units import format_time
from makeway.model.workloads import EVICTED

PREEMPTED = "Preempted"
LAPSES_AFTER = 600
"""The operator renews the time, so that one that is gone for good keeps nothing out."""

_UNTIL_BOUND = "makeway keeps it out of its queue until the preemptor is bound."
_UNTIL_IT_FITS = "makeway keeps it out of its queue until all its pods would fit. Last run: "
_CHECK_AGAIN = "makeway has stopped the Workload."
_LONGEST_MESSAGE = 32_768  # that the API server takes in a condition


def outlives_its_pods(workload: KueueWorkload) -> bool:
    """The Workload of a single pod ends with it, and the pod's replacement gets another."""
    owner = workload.metadata.controller
    return owner is None or owner.kind != "Pod"


def stop_and_keep_out(gang: Gang, reason: str, message: str, now: float) -> dict[str, Any]:
    workload = gang.source
    assert isinstance(workload, KueueWorkload)
    patch = evicted_condition(workload, reason, message, now) | _reset_on_eviction(workload, now)
    if not outlives_its_pods(workload) or not (reason == PREEMPTED or _blind_to_fit(workload)):
        return patch
    until = _UNTIL_BOUND
    if reason != PREEMPTED:
        until = _UNTIL_IT_FITS + msgspec.json.encode(last_runs(gang)).decode()
    if len(until) > _LONGEST_MESSAGE:
        return patch
    generation = workload.metadata.generation
    conditions = with_condition(patch["conditions"], KEPT_OUT, True, reason, until, generation)
    return {**patch, "conditions": stamped(conditions, now), **renewal(now)}


def passed_on(stopped: KueueWorkload, successor: KueueWorkload, now: float) -> dict[str, Any]:
    """Stops the successor, and keeps it out, for the same cause."""
    conditions, generation = successor.status.conditions, successor.metadata.generation
    for each in stopped.status.conditions:
        if each.type in (EVICTED, KEPT_OUT):
            reason, message = each.reason or "", each.message or ""
            conditions = with_condition(conditions, each.type, True, reason, message, generation)
    stop = {"conditions": stamped(conditions, now), **_reset_on_eviction(successor, now)}
    return stop | renewal(now)


def renewal(now: float) -> dict[str, Any]:
    return {"requeueState": {"requeueAt": format_time(now + LAPSES_AFTER)}}


def let_back_in(workload: KueueWorkload, why: str, now: float) -> dict[str, Any]:
    status, generation = workload.status, workload.metadata.generation
    conditions = with_condition(status.conditions, KEPT_OUT, False, "Released", why, generation)
    evicted = find_condition(conditions, EVICTED)
    if workload.active and evicted and evicted.status == "True":
        # Kueue looks at a Workload that it has set aside only if this condition changes too.
        message = f"{evicted.message} (requeued: {why})"
        conditions = with_condition(
            conditions, EVICTED, True, evicted.reason or "", message, generation
        )
    counted = status.requeue_state and status.requeue_state.count
    return {
        "conditions": stamped(conditions, now),
        "requeueState": {"requeueAt": None} if counted else None,
    }


def recorded_runs(workload: KueueWorkload) -> dict[str, LastRun]:
    """By pod set, for a Workload that is kept out until it fits."""
    condition = find_condition(workload.status.conditions, KEPT_OUT)
    text = (condition and condition.message) or ""
    try:
        return msgspec.json.decode(text.removeprefix(_UNTIL_IT_FITS), type=dict[str, LastRun])
    except msgspec.DecodeError:
        return {}


def _reset_on_eviction(workload: KueueWorkload, now: float) -> dict[str, Any]:
    """Kueue does this only in evictions of its own. Left as they are, the checks of this
    admission would pass for the next, and its lost nodes would count against it."""
    status = workload.status
    pending = {"state": "Pending", "message": _CHECK_AGAIN, "lastTransitionTime": format_time(now)}
    checks = [{"name": check.name, **pending} for check in status.admission_checks]
    patch: dict[str, Any] = {"admissionChecks": checks} if checks else {}
    return patch | ({"unhealthyNodes": None} if status.unhealthy_nodes else {})


def _blind_to_fit(workload: KueueWorkload) -> bool:
    """Whether Kueue would admit it with no room for it, and makeway can tell when there is room.

    An admission check is there to provide capacity. Topology-aware scheduling counts all but DRA
    devices.
    """
    templates = [pod_set.template for pod_set in workload.spec.pod_sets]
    if workload.status.admission_checks or not all(templates):
        return False
    return not workload.topology_aware or any(t and t.spec.resource_claims for t in templates)
