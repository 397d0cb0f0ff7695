"""Moving some places of an admitted Workload to other nodes, while the rest stay."""

from collections import Counter
from collections.abc import Iterable, Sequence

import msgspec

from makeway.fit.obstacle import Exhausted, Refused
from makeway.model.cluster import Cluster
from makeway.model.gangs.gang import Gang, GangSet, Place
from makeway.model.pod import Pod
from makeway.model.reasons import Code, Reason
from makeway.model.reservations import PodAssignment, Reservation
from makeway.model.workloads import AssignedNode, PodSetAssignment
from makeway.planning.gangs.admission import step_limit_for
from makeway.planning.gangs.assignment import PodSetRequest, assign_all, why_not
from makeway.planning.gangs.unfilled_slots import reservation_for, successor
from makeway.planning.snapshot import Snapshot, world_with


class Move(msgspec.Struct, frozen=True):
    place: Place
    assignment: PodAssignment


class Swap(msgspec.Struct, frozen=True):
    moves: tuple[Move, ...] = ()
    """One for each place, or none."""
    reasons: tuple[Reason, ...] = ()
    unknown: bool = False
    """Whether it could not be worked out. That does not show that no replacement exists."""


def plan_swap(
    snapshot: Snapshot, gang: Gang, places: Sequence[Place], earlier: Reservation | None
) -> Swap:
    """New nodes for all of these places, each of which has its member or the pod that is to come.

    `snapshot` leaves out the gang's own reservation, which is `earlier`.
    """
    members = {place.pod.key for place in gang.places if place.pod}
    coming: dict[str, tuple[Place, Pod]] = {}
    going = list(gang.strays)
    for index, place in enumerate(places):
        assert place.pod is not None
        pod = place.pod
        if pod.key in members:
            going.append(pod)
            pod = successor(gang, place, f"moved:{index}")
        coming[pod.key] = place, pod
    going += [p for s in gang.sets for p in s.former if not snapshot.overdue(p)]

    moving = {place.pod.key for place in places if place.pod}
    own = reservation_for(gang, earlier)
    assignments = snapshot.assignments(mine=gang.members)
    assignments += [
        assignment
        for assignment in (own.assignments if own else ())
        if assignment.pod.key not in moving
    ]
    demands = [_demand(snapshot.cluster, pod_set, coming.values()) for pod_set in gang.sets]
    steps = step_limit_for(gang)
    try:
        world = world_with(snapshot.cluster, going, assignments)
        found = assign_all(world, demands, steps)
        if found is None and (leaving := snapshot.leaving()):
            # Waiting for a stopping pod's room costs less than evicting the gang.
            world = world_with(snapshot.cluster, (*going, *leaving), assignments)
            found = assign_all(world, demands, steps)
        if found is None:
            return Swap(reasons=why_not(world, [d for d in demands if d.pods], steps))
    except Refused as refusal:
        return Swap(reasons=(refusal.reason,), unknown=True)
    except Exhausted:
        return Swap(reasons=(Reason(Code.TOO_COMPLEX, "a replacement"),), unknown=True)
    return Swap(tuple(Move(coming[assignment.pod.key][0], assignment) for assignment in found))


def assignment_of(gang: Gang, assignments: Iterable[PodAssignment]) -> tuple[PodSetAssignment, ...]:
    """The assignment that puts each member on its assignment."""
    node = {assignment.pod.key: assignment.node for assignment in assignments}
    return tuple(_entry(s.name, Counter(node[pod.key] for pod in s.members)) for s in gang.sets)


def assignment_after(gang: Gang, moves: Iterable[Move]) -> tuple[PodSetAssignment, ...]:
    counts = {name: Counter(nodes) for name, nodes in gang.assignment.items()}
    for move in moves:
        counts[move.place.pod_set][move.place.node] -= 1
        counts[move.place.pod_set][move.assignment.node] += 1
    return tuple(_entry(name, nodes) for name, nodes in counts.items())


def describe_moves(moves: Sequence[Move]) -> str:
    old, new = {move.place.node for move in moves}, {move.assignment.node for move in moves}
    return f"{len(moves)} member{'s' * (len(moves) > 1)} from {some_of(old)} to {some_of(new)}"


def some_of(names: Iterable[str], most: int = 5) -> str:
    names = sorted(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def _entry(name: str, counts: Counter[str]) -> PodSetAssignment:
    nodes = tuple(AssignedNode(name=node, count=n) for node, n in sorted(counts.items()) if n > 0)
    return PodSetAssignment(name=name, count=sum(node.count for node in nodes), nodes=nodes)


def _demand(
    cluster: Cluster, pod_set: GangSet, coming: Iterable[tuple[Place, Pod]]
) -> PodSetRequest:
    coming = [(place, pod) for place, pod in coming if place.pod_set == pod_set.name]
    avoid = {place.node for place, _ in coming}
    key = pod_set.required or pod_set.preferred
    nodes = [node for place in pod_set.places if (node := cluster.nodes.get(place.node))]
    staying = [node for node in nodes if node.name not in avoid]
    domains = Counter(node.labels[key] for node in staying or nodes if key in node.labels)
    return PodSetRequest(
        pods=tuple(pod for _, pod in coming),
        required=pod_set.required,
        preferred=pod_set.preferred,
        home=max(sorted(domains), key=domains.__getitem__, default=None),
        avoid=avoid,
    )
