"""New places for the gated members of an admitted Workload, and fewer when `count` falls."""

from collections.abc import Sequence
from contextlib import suppress

from makeway.fit.obstacle import Exhausted, Refused, StepLimit
from makeway.model.cluster import Cluster
from makeway.model.gangs.gang import Gang, Place
from makeway.model.pod import Pod
from makeway.model.reasons import Code, Reason
from makeway.model.reservations import PodAssignment, Reservation
from makeway.model.workloads import Workload
from makeway.planning.gangs.admission import (
    keep_to_freed_nodes,
    missing_claim,
    other_gate,
    step_limit_for,
)
from makeway.planning.gangs.admission_queue import room_for_waiting
from makeway.planning.gangs.assignment import PodSetRequest, assign_all, why_not
from makeway.planning.gangs.minimum import places_short, unplaced
from makeway.planning.gangs.reassignment import PlaceChange, Swap, request_beside, vacating
from makeway.planning.recovery.node_failures import draining_nodes
from makeway.planning.snapshot import Snapshot, world_with


def plan_growth(snapshot: Snapshot, gang: Gang, earlier: Reservation | None) -> Swap:
    """Places for all the members that it needs, or else for as many others as there is room for.

    `snapshot` leaves out the gang's own reservation, which is `earlier`.
    """
    kept = vacating(snapshot, gang, (), earlier).kept
    world = world_with(
        snapshot.cluster, assignments=(*snapshot.assignments(mine=gang.members), *kept)
    )
    steps = step_limit_for(gang)
    try:
        if any(map(places_short, gang.sets)):
            return _up_to_minimum(snapshot, world, gang, steps)
        moves = _beyond_minimum(world, gang, steps)
        if moves and (wanted := room_for_waiting(snapshot, gang.priority)):
            moves = _beyond_minimum(world_with(world, assignments=wanted), gang, steps)
        return Swap(moves)
    except Refused as refusal:
        return Swap(reasons=(refusal.reason,), unknown=True)
    except Exhausted:
        return Swap(reasons=(Reason(Code.TOO_COMPLEX, "a place"),), unknown=True)


def places_beyond_count(gang: Gang) -> tuple[PlaceChange, ...]:
    """The empty places to give up since `count` was lowered. Which pods go is up to their owner."""
    assert isinstance(gang.source, Workload)
    changes: list[PlaceChange] = []
    for pod_set, spec in zip(gang.sets, gang.source.spec.pod_sets, strict=True):
        empty = [place for place in pod_set.places if place.pod is None]
        changes += map(PlaceChange, empty[: max(len(pod_set.places) - spec.count, 0)])
    return tuple(changes)


def released_beyond_minimum(gang: Gang) -> bool:
    """Whether it still seeks places that it has lost, and that a lower `minCount` does without."""
    assert isinstance(gang.source, Workload) and gang.source.status.admission
    short = {s.name: places_short(s) for s in gang.sets if s.min_count is not None}
    entries = gang.source.status.admission.pod_set_assignments
    return any(entry.released > short.get(entry.name, entry.released) for entry in entries)


def _up_to_minimum(snapshot: Snapshot, world: Cluster, gang: Gang, steps: StepLimit) -> Swap:
    needed = {s.name: unplaced(s)[: places_short(s)] for s in gang.sets}
    pods = [pod for each in needed.values() for pod in each]
    if len(pods) < sum(map(places_short, gang.sets)) or any(map(other_gate, pods)):
        return Swap()
    if reason := missing_claim(world, pods):
        return Swap(reasons=(reason,), unknown=True)
    avoid = draining_nodes(world, gang)
    requests = [request_beside(world, s, needed[s.name], avoid) for s in gang.sets]
    found = _as_promised(snapshot, world, requests, steps) or assign_all(
        world, keep_to_freed_nodes(world, gang, requests), steps
    )
    if found:
        return Swap(_new_places(gang, found))
    return Swap(reasons=why_not(world, [each for each in requests if each.pods], steps))


def _as_promised(
    snapshot: Snapshot, world: Cluster, requests: Sequence[PodSetRequest], steps: StepLimit
) -> list[PodAssignment]:
    """Where the gang's Preemption has made room, which a greedy search might not find again."""
    promised = {a.pod.key: a.node for each in snapshot.reservations for a in each.assignments}
    pods = {pod.key: pod for request in requests for pod in request.pods}
    found: list[PodAssignment] = []
    for key in (key for key in promised if key in pods and promised[key] in world.nodes):
        there = PodSetRequest(pods=(pods[key],), within={promised[key]})
        if not (one := assign_all(world, [there], steps)):
            break
        found += one
        world = world_with(world, assignments=one)
    return found if len(found) == len(pods) else []


def _beyond_minimum(world: Cluster, gang: Gang, steps: StepLimit) -> tuple[PlaceChange, ...]:
    avoid, found = draining_nodes(world, gang), list[PodAssignment]()
    for pod_set in gang.sets:
        pods = [
            pod for pod in unplaced(pod_set) if not (other_gate(pod) or missing_claim(world, [pod]))
        ]
        batch = len(pods)
        with suppress(Exhausted):  # those that have a place by then keep it
            while pods and batch:
                request = request_beside(world, pod_set, pods[:batch], avoid)
                if more := assign_all(world, [request], steps):
                    found += more
                    world, pods = world_with(world, assignments=more), pods[batch:]
                else:
                    batch //= 2
    return _new_places(gang, found)


def _new_places(gang: Gang, assignments: Sequence[PodAssignment]) -> tuple[PlaceChange, ...]:
    sets = {pod.key: pod_set.name for pod_set in gang.sets for pod in pod_set.members}
    return tuple(PlaceChange(Place(sets[each.pod.key], "", each.pod), each) for each in assignments)


def waits_for_place(gang: Gang) -> list[Pod]:
    return [pod for pod_set in gang.sets for pod in unplaced(pod_set) if not other_gate(pod)]
