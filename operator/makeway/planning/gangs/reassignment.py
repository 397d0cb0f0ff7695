"""Moving some places of an admitted Workload to other nodes, while the rest stay."""

from collections import Counter
from collections.abc import Iterable, Sequence

import msgspec

from makeway.fit.obstacle import Exhausted, Refused
from makeway.model.cluster import Cluster
from makeway.model.gangs import Gang, GangSet, Place
from makeway.model.pod import Pod
from makeway.model.reasons import Code, Reason
from makeway.model.reservations import Booking, Seat
from makeway.model.workloads import AssignedNode, PodSetAssignment
from makeway.planning.gangs.admission import effort_for
from makeway.planning.gangs.assignment import Demand, seat_all, why_not
from makeway.planning.gangs.unfilled_slots import booking_for, successor
from makeway.planning.snapshot import Situation, world_with


class Move(msgspec.Struct, frozen=True):
    place: Place
    seat: Seat


class Swap(msgspec.Struct, frozen=True):
    moves: tuple[Move, ...] = ()
    """One for each place, or none."""
    reasons: tuple[Reason, ...] = ()
    unknown: bool = False
    """Whether it could not be worked out. That does not show that no replacement exists."""


def plan_swap(
    situation: Situation, gang: Gang, places: Sequence[Place], earlier: Booking | None
) -> Swap:
    """New nodes for all of these places, each of which has its member or the pod that is to come.

    `situation` leaves out the gang's own booking, which is `earlier`.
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
    going += [p for s in gang.sets for p in s.former if not situation.overdue(p)]

    moving = {place.pod.key for place in places if place.pod}
    own = booking_for(gang, earlier)
    seats = situation.seats(mine=gang.members)
    seats += [seat for seat in (own.seats if own else ()) if seat.pod.key not in moving]
    demands = [_demand(situation.cluster, pod_set, coming.values()) for pod_set in gang.sets]
    effort = effort_for(gang)
    try:
        world = world_with(situation.cluster, going, seats)
        found = seat_all(world, demands, effort)
        if found is None and (leaving := situation.leaving()):
            # Waiting for a stopping pod's room costs less than evicting the gang.
            world = world_with(situation.cluster, (*going, *leaving), seats)
            found = seat_all(world, demands, effort)
        if found is None:
            return Swap(reasons=why_not(world, [d for d in demands if d.pods], effort))
    except Refused as refusal:
        return Swap(reasons=(refusal.reason,), unknown=True)
    except Exhausted:
        return Swap(reasons=(Reason(Code.TOO_COMPLEX, "a replacement"),), unknown=True)
    return Swap(tuple(Move(coming[seat.pod.key][0], seat) for seat in found))


def assignment_of(gang: Gang, seats: Iterable[Seat]) -> tuple[PodSetAssignment, ...]:
    """The assignment that puts each member on its seat."""
    node = {seat.pod.key: seat.node for seat in seats}
    return tuple(_entry(s.name, Counter(node[pod.key] for pod in s.members)) for s in gang.sets)


def assignment_after(gang: Gang, moves: Iterable[Move]) -> tuple[PodSetAssignment, ...]:
    counts = {name: Counter(nodes) for name, nodes in gang.assignment.items()}
    for move in moves:
        counts[move.place.pod_set][move.place.node] -= 1
        counts[move.place.pod_set][move.seat.node] += 1
    return tuple(_entry(name, nodes) for name, nodes in counts.items())


def describe_moves(moves: Sequence[Move]) -> str:
    old, new = {move.place.node for move in moves}, {move.seat.node for move in moves}
    return f"{len(moves)} member{'s' * (len(moves) > 1)} from {some_of(old)} to {some_of(new)}"


def some_of(names: Iterable[str], most: int = 5) -> str:
    names = sorted(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def _entry(name: str, counts: Counter[str]) -> PodSetAssignment:
    nodes = tuple(AssignedNode(name=node, count=n) for node, n in sorted(counts.items()) if n > 0)
    return PodSetAssignment(name=name, count=sum(node.count for node in nodes), nodes=nodes)


def _demand(cluster: Cluster, pod_set: GangSet, coming: Iterable[tuple[Place, Pod]]) -> Demand:
    coming = [(place, pod) for place, pod in coming if place.pod_set == pod_set.name]
    avoid = {place.node for place, _ in coming}
    key = pod_set.required or pod_set.preferred
    nodes = [node for place in pod_set.places if (node := cluster.nodes.get(place.node))]
    staying = [node for node in nodes if node.name not in avoid]
    domains = Counter(node.labels[key] for node in staying or nodes if key in node.labels)
    return Demand(
        pods=tuple(pod for _, pod in coming),
        required=pod_set.required,
        preferred=pod_set.preferred,
        home=max(sorted(domains), key=domains.__getitem__, default=None),
        avoid=avoid,
    )
