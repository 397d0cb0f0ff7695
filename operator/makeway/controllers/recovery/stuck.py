"""Says of a gang that it lacks a member, and is being neither repaired nor stopped."""

from collections.abc import Sequence

from makeway.controllers.gang_state import set_condition
from makeway.controllers.recovery.memory import Memory
from makeway.model.gangs.gang import Gang
from makeway.model.meta import find_condition, is_true
from makeway.model.policies.taint import Recovery
from makeway.model.workloads import PODS_READY, STUCK, Workload, WorkloadStatus
from makeway.planning.gangs.minimum import has_minimum
from makeway.planning.recovery.node_failures import Fault, Loss
from makeway.planning.recovery.planner import StepKind, describe_losses
from makeway.planning.recovery.preempting import is_preempting
from makeway.planning.recovery.shortfall import (
    Stuck,
    is_under_way,
    missing_pod,
    stuck_foreign,
    stuck_on,
)
from makeway.planning.snapshot import Snapshot


def find_stuck(
    snapshot: Snapshot, gang: Gang, memory: Memory, lost: Sequence[Loss], entry: Recovery | None
) -> Stuck | None:
    """`entry` is that of its enforced TaintPolicy, after this look."""
    if memory.short_since is None or not any(pod.node for pod in gang.members):
        return None
    if is_under_way(entry) or is_preempting(snapshot.cluster, gang):
        return None
    done = memory.history.done and not (memory.history.departures or has_minimum(gang))
    since = None if done else memory.no_pod_since
    if not gang.admitted_by_makeway and (stuck := stuck_foreign(snapshot, gang, entry, since)):
        return stuck
    reason = "NoRoom" if has_minimum(gang) else "MemberMissing"
    hopeless = any(loss.fault in (Fault.NO_ROOM, Fault.NO_POD) for loss in lost)
    if gang.admitted_by_makeway:
        if entry and entry.message and (hopeless or entry.reason != StepKind.WAIT):
            return stuck_on(snapshot, gang, reason, entry.message)
        if hopeless:
            cause = f"{describe_losses(lost)}; no enforced TaintPolicy matches, to stop it whole"
            return stuck_on(snapshot, gang, reason, cause)
        if cause := missing_pod(snapshot, gang, since):
            return stuck_on(snapshot, gang, "MemberMissing", cause)
    # Whatever else it waits for, it has now waited too long. A restart takes up where it was.
    conditions = gang.source.status.conditions if isinstance(gang.source, Workload) else ()
    overdue = snapshot.now >= memory.short_since + snapshot.settings.max_hold
    if done or not (overdue or (is_true(conditions, STUCK) and not has_minimum(gang))):
        return None
    ready = find_condition(conditions, PODS_READY)
    cause = (entry and entry.message) or (ready and ready.message) or "a member has not started"
    return stuck_on(snapshot, gang, reason, cause)


def with_stuck(workload: Workload, status: WorkloadStatus, stuck: Stuck | None) -> WorkloadStatus:
    if stuck:
        return set_condition(workload, status, STUCK, True, stuck.reason, stuck.message)
    if is_true(status.conditions, STUCK):
        message = "it is whole, or is being repaired or stopped"
        return set_condition(workload, status, STUCK, False, "NotStuck", message)
    return status
