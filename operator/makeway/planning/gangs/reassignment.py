"""Moving some places of an admitted Workload to other nodes, while the rest stay."""

from collections import Counter
from collections.abc import Iterable, Sequence, Set

import msgspec
from msgspec.structs import replace

from makeway.fit.obstacle import Exhausted, Refused
from makeway.model.cluster import Cluster
from makeway.model.gangs.gang import Gang, GangSet, Place
from makeway.model.pod import Pod
from makeway.model.reasons import Code, Reason
from makeway.model.reservations import PodAssignment, Reservation
from makeway.model.workloads import AssignedNode, PodSetAssignment, Workload
from makeway.planning.gangs.admission import step_limit_for
from makeway.planning.gangs.assignment import PodSetRequest, assign_all, why_not
from makeway.planning.gangs.unfilled_slots import reservation_for, successor
from makeway.planning.recovery.node_failures import draining_nodes
from makeway.planning.snapshot import Snapshot, world_with


class PlaceChange(msgspec.Struct, frozen=True):
    place: Place
    assignment: PodAssignment | None = None
    """None if the place is given up, and its member waits at the gate for another."""


class Swap(msgspec.Struct, frozen=True):
    moves: tuple[PlaceChange, ...] = ()
    """One for each place, or none."""
    reasons: tuple[Reason, ...] = ()
    unknown: bool = False
    """Whether it could not be worked out. That does not show that no replacement exists."""


class Vacating(msgspec.Struct, frozen=True):
    """What becomes of the cluster when a gang leaves some of its places."""

    coming: dict[str, tuple[Place, Pod]]
    """By its key, the pod that needs a new place for each."""
    going: list[Pod]
    kept: list[PodAssignment]
    """The room that stays reserved for its other members."""


def vacating(
    snapshot: Snapshot, gang: Gang, places: Sequence[Place], earlier: Reservation | None
) -> Vacating:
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
    kept = [each for each in (own.assignments if own else ()) if each.pod.key not in moving]
    return Vacating(coming, going, kept)


def plan_swap(
    snapshot: Snapshot,
    gang: Gang,
    places: Sequence[Place],
    earlier: Reservation | None,
    usable: Set[str] = frozenset(),
) -> Swap:
    """New nodes for all of these places, each of which has its member or the pod that is to come.

    `snapshot` leaves out the gang's own reservation, which is `earlier`. `usable` has those of
    their nodes on which only a device has failed: they are tried first.
    """
    cluster, change = snapshot.cluster, vacating(snapshot, gang, places, earlier)
    coming, going = change.coming, change.going
    assignments = [*snapshot.assignments(mine=gang.members), *change.kept]
    draining = draining_nodes(cluster, gang)
    requests = []
    for pod_set in gang.sets:
        own = [(place, pod) for place, pod in coming.values() if place.pod_set == pod_set.name]
        avoid = {place.node for place, _ in own}.difference(usable) | draining
        requests.append(request_beside(cluster, pod_set, [pod for _, pod in own], avoid))
    steps = step_limit_for(gang)
    try:
        world, found = world_with(cluster, going, assignments), None
        if within := {name for name in usable if name in cluster.nodes}:
            found = assign_all(world, [replace(d, within=within) for d in requests], steps)
        found = found or assign_all(world, requests, steps)
        if found is None and (leaving := snapshot.leaving()):
            # Waiting for a stopping pod's room costs less than evicting the gang.
            world = world_with(cluster, (*going, *leaving), assignments)
            found = assign_all(world, requests, steps)
        if found is None:
            return Swap(reasons=why_not(world, [d for d in requests if d.pods], steps))
    except Refused as refusal:
        return Swap(reasons=(refusal.reason,), unknown=True)
    except Exhausted:
        return Swap(reasons=(Reason(Code.TOO_COMPLEX, "a replacement"),), unknown=True)
    return Swap(
        tuple(PlaceChange(coming[assignment.pod.key][0], assignment) for assignment in found)
    )


def spare_places(gang: Gang, places: Iterable[Place]) -> tuple[PlaceChange, ...]:
    """Gives up as many of these places as leaves each pod set its minimum."""
    spare = {s.name: len(s.places) - s.minimum for s in gang.sets if s.min_count is not None}
    moves = []
    for place in places:
        if spare.get(place.pod_set, 0) > 0:
            spare[place.pod_set] -= 1
            moves.append(PlaceChange(place))
    return tuple(moves)


def assignments_of(moves: Iterable[PlaceChange]) -> list[PodAssignment]:
    return [move.assignment for move in moves if move.assignment]


def assignment_of(gang: Gang, assignments: Iterable[PodAssignment]) -> tuple[PodSetAssignment, ...]:
    """The assignment that has a place for each member that is assigned."""
    node = {assignment.pod.key: assignment.node for assignment in assignments}
    return tuple(
        _entry(s.name, Counter(node[pod.key] for pod in s.members if pod.key in node))
        for s in gang.sets
    )


def assignment_after(gang: Gang, moves: Iterable[PlaceChange]) -> tuple[PodSetAssignment, ...]:
    """A move from a place with no node adds a place."""
    assert isinstance(gang.source, Workload) and gang.source.status.admission
    counts = {name: Counter(nodes) for name, nodes in gang.assignment.items()}
    released = {e.name: e.released for e in gang.source.status.admission.pod_set_assignments}
    for move in moves:
        name = move.place.pod_set
        if move.place.node:
            counts[name][move.place.node] -= 1
            released[name] += 1
        if move.assignment:
            counts[name][move.assignment.node] += 1
            released[name] -= 1
    for pod_set in gang.sets:
        if pod_set.min_count is not None and (name := pod_set.name) in counts:
            released[name] = min(released[name], pod_set.minimum - counts[name].total())
    return tuple(
        replace(_entry(name, nodes), released=max(released[name], 0))
        for name, nodes in counts.items()
    )


def describe_moves(moves: Sequence[PlaceChange]) -> str:
    old = {move.place.node for move in moves} - {""}
    new = {assignment.node for assignment in assignments_of(moves)}
    where = f" from {some_of(old)}" * bool(old) + f" to {some_of(new)}" * bool(new)
    return f"{len(moves)} member{'s' * (len(moves) > 1)}{where}"


def some_of(names: Iterable[str], most: int = 5) -> str:
    names = sorted(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def _entry(name: str, counts: Counter[str]) -> PodSetAssignment:
    nodes = tuple(AssignedNode(name=node, count=n) for node, n in sorted(counts.items()) if n > 0)
    return PodSetAssignment(name=name, count=sum(node.count for node in nodes), nodes=nodes)


def request_beside(
    cluster: Cluster, pod_set: GangSet, pods: Iterable[Pod], avoid: Set[str]
) -> PodSetRequest:
    """For pods that are to join the set in its domain."""
    key = pod_set.required or pod_set.preferred
    nodes = [node for place in pod_set.places if (node := cluster.nodes.get(place.node))]
    staying = [node for node in nodes if node.name not in avoid]
    domains = Counter(node.labels[key] for node in staying or nodes if key in node.labels)
    return PodSetRequest(
        pods=tuple(pods),
        required=pod_set.required,
        preferred=pod_set.preferred,
        home=max(sorted(domains), key=domains.__getitem__, default=None),
        avoid=avoid,
    )
