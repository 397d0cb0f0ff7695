"""What the controllers that touch a gang share: its lock, its booking and its status."""

import asyncio
from weakref import WeakValueDictionary

from msgspec.structs import replace

from makeway.controllers.conditions import with_condition
from makeway.controllers.runtime import Runtime
from makeway.model.gangs import Gang, gang_from
from makeway.model.workloads import Workload, WorkloadStatus

_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


def gang_lock(uid: str) -> asyncio.Lock:
    """Held while a gang is admitted, pinned, swapped or stopped. Taken before the ledger's lock.

    Without it, two controllers could evict one member twice and spend its budget twice.
    """
    return _locks.setdefault(uid, asyncio.Lock())


def current(runtime: Runtime, gang: Gang) -> Gang | None:
    """The same gang as the cache has it now. None if its Workload has gone."""
    source = runtime.cluster.get(type(gang.source), gang.source.key)
    return gang_from(runtime.cluster, source) if source and source.uid == gang.source.uid else None


def set_condition(
    workload: Workload, status: WorkloadStatus, type_: str, holds: bool, reason: str, message: str
) -> WorkloadStatus:
    generation = workload.metadata.generation
    conditions = with_condition(status.conditions, type_, holds, reason, message, generation)
    return replace(status, conditions=conditions)


async def write_status(runtime: Runtime, workload: Workload, status: WorkloadStatus) -> Workload:
    """Write it if it differs. Raises ApiError 409 if the Workload has changed since it was read."""
    if status == workload.status:
        return workload
    admission = status.admission
    # A merge patch keeps what it does not name, so every field that may empty is spelled out.
    body = {
        "admission": admission
        and {
            "podSetAssignments": admission.pod_set_assignments,
            "moves": admission.moves or None,
        },
        "unhealthyNodes": status.unhealthy_nodes or None,
        "requeueState": status.requeue_state,
        "finishedRuns": status.finished_runs or None,
        "conditions": status.conditions,
    }
    return await runtime.api.patch(workload, {"status": body}, subresource="status", locked=True)
