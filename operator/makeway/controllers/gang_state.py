"""What the controllers that touch a gang share: its lock, reservation, triggers and status."""

import asyncio
from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from makeway.controllers.eviction.request import PodResult, Result
from makeway.controllers.locks import gang_lock, named_lock
from makeway.controllers.runtime import Runtime
from makeway.model import keys
from makeway.model.conditions import stamped, with_condition
from makeway.model.devices import ResourceClaim
from makeway.model.gangs.gang import Gang
from makeway.model.gangs.registry import current_gang
from makeway.model.meta import Object, Stored
from makeway.model.node import Node
from makeway.model.pod import Pod
from makeway.model.reservations import Reservation
from makeway.model.units import to_datetime
from makeway.model.workloads import (
    ADMITTED,
    EVICTED,
    Admission,
    PodSetAssignment,
    Workload,
    WorkloadStatus,
)
from makeway.planning.gangs.reassignment import (
    PlaceChange,
    assignment_after,
    assignments_of,
    some_of,
)
from makeway.planning.gangs.unfilled_slots import reservation_for, reserve_moves, workload_owner
from makeway.planning.snapshot import Snapshot

Plan = TypeVar("Plan")

BLOCKED_REASONS = {
    Result.BUDGET: "DisruptionBudget",
    Result.REFUSED: "EvictionRefused",
    Result.FAILED: "EvictionRefused",
    Result.HALTED: "Paused",
    Result.LIMIT: "Limit",
    Result.NOTICE: "Notice",
}
"""The reasons of a false Evicted condition, while an eviction is wanted and cannot be had."""


def update_reservation(runtime: Runtime, workload: Object) -> None:
    """Bring a Workload's reservation into line with its assignment and members."""
    owner, latest = workload_owner(workload.uid), current_gang(runtime.cluster, workload)
    if latest and (reservation := reservation_for(latest, runtime.reservations.get(owner))):
        runtime.reservations.reserve(owner, reservation)
    else:
        runtime.reservations.release(owner)


async def plan_moves(
    runtime: Runtime,
    gang: Gang,
    plan: Callable[[Snapshot, Reservation | None], Plan],
    moves_of: Callable[[Plan], Sequence[PlaceChange]],
) -> tuple[Plan, float]:
    """Plan for an admitted gang, and reserve the room of its moves. Also returns the seconds taken.

    A namespace has one plan running at a time, and only a plan that takes room needs the
    reservations' lock. So a costly gang that fits nowhere holds up no other tenant.
    """
    owner, reservations = workload_owner(gang.source.uid), runtime.reservations

    async def attempt() -> Plan:
        snapshot = runtime.snapshot(without=(owner,))
        return await asyncio.to_thread(plan, snapshot, reservations.get(owner))

    async with named_lock(f"planning/{gang.source.namespace}"):
        began, seen = runtime.clock.monotonic(), reservations.all((owner,))
        result = await attempt()
        took = runtime.clock.monotonic() - began
    if assignments_of(moves_of(result)):
        async with reservations.lock:
            if reservations.all((owner,)) != seen:
                result = await attempt()
            if assignments := assignments_of(moves_of(result)):
                reservations.reserve(owner, reserve_moves(reservations.get(owner), assignments))
    return result, took


def member_changed(old: Pod | None, new: Pod | None) -> bool:
    """Whether a pod has changed in a way that its gang cares about."""
    return old is None or new is None or _standing(old) != _standing(new)


def may_free_room(old: Stored | None, new: Stored | None) -> bool:
    """Whether a pod that did not fit somewhere might, after this change."""
    if isinstance(old, Pod):
        if not isinstance(new, Pod) or new.uid != old.uid:
            return bool(old.occupies or old.nominated_node)
        if not old.occupies:
            return bool(old.nominated_node) and old.nominated_node != new.nominated_node
        return new.finished or new.needs.requests != old.needs.requests or new.labels != old.labels
    if isinstance(old, Node) and isinstance(new, Node):
        return replace(old, resource_version=new.resource_version) != new
    if isinstance(old, ResourceClaim) and old.status.allocation is not None:
        return not isinstance(new, ResourceClaim) or new.status.allocation is None
    return new is not None and not isinstance(new, Pod)


def _standing(pod: Pod) -> object:
    progress = pod.node, pod.phase, pod.ready, pod.terminating, pod.unschedulable_since
    return (
        pod.uid,
        progress,
        pod.gates,
        pod.nominated_node,
        pod.label_key,
        pod.annotations,
        pod.claim_statuses,
    )


def set_condition(
    workload: Workload, status: WorkloadStatus, type_: str, holds: bool, reason: str, message: str
) -> WorkloadStatus:
    generation = workload.metadata.generation
    conditions = with_condition(status.conditions, type_, holds, reason, message, generation)
    return replace(status, conditions=conditions)


async def write_status(runtime: Runtime, workload: Workload, status: WorkloadStatus) -> Workload:
    """Write it if it differs. Raises StatusError 409 if the Workload has changed meanwhile."""
    if status == workload.status:
        return workload
    conditions = stamped(status.conditions, runtime.clock.now())
    return await runtime.api.replace_status(workload, replace(status, conditions=conditions))


async def write_moves(
    runtime: Runtime, gang: Gang, moves: Sequence[PlaceChange], why: str, *, count: bool
) -> None:
    """Change the assignment, which is all the journal that a swap needs.

    A pod that is left without a place is evicted afterwards, so its replacement can only ever be
    pinned to the new node. With `count`, the next member that cannot bind waits longer to move.
    """
    workload = gang.source
    assert isinstance(workload, Workload) and workload.status.admission
    moved = (move.place.pod for move in moves)
    through = [pod for pod in moved if pod and pod.uid and keys.WORKLOAD_GATE not in pod.gates]
    admission = replace(
        workload.status.admission,
        moves=workload.status.admission.moves + count,
        last_move=why if through or not gang.strays else workload.status.admission.last_move,
        leaving=tuple(sorted(pod.uid for pod in (*gang.strays, *through))),
    )
    left = {move.place.node for move in moves}
    unhealthy = tuple(node for node in workload.status.unhealthy_nodes if node.name not in left)
    status = replace(workload.status, admission=admission, unhealthy_nodes=unhealthy)
    status = reassigned(workload, status, assignment_after(gang, moves), runtime.clock.now())
    await write_status(runtime, workload, status)


def reassigned(
    workload: Workload, status: WorkloadStatus, assignment: tuple[PodSetAssignment, ...], now: float
) -> WorkloadStatus:
    """With another assignment, and an Admitted condition that names its nodes."""
    before: Admission | None = status.admission
    assert before is not None
    since = before.released_at or to_datetime(int(now))
    released = any(entry.released for entry in assignment)
    admission = replace(
        before, pod_set_assignments=assignment, released_at=since if released else None
    )
    nodes = {node.name for entry in assignment for node in entry.nodes}
    message = f"admitted on {some_of(nodes) or 'no node'}"
    status = replace(status, admission=admission)
    return set_condition(workload, status, ADMITTED, True, "Admitted", message)


async def report_not_stopped(runtime: Runtime, gang: Gang, obstacle: PodResult) -> None:
    """Say on a gang why it could not be stopped."""
    message = f"the Workload cannot be evicted: {obstacle.message}"
    runtime.events.emit(gang.source, "EvictionBlocked", message, warning=True)
    async with gang_lock(gang.source.uid):
        latest = current_gang(runtime.cluster, gang.source)
        if latest and not latest.evicting and isinstance(workload := latest.source, Workload):
            reason = BLOCKED_REASONS[obstacle.result]
            status = set_condition(workload, workload.status, EVICTED, False, reason, message)
            await write_status(runtime, workload, status)
