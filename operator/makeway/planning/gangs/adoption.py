"""Taking in pods that have a Workload's label, and started without passing its gate.

The webhook fails open, and a Workload may be created again over its running pods. Left outside,
such pods would keep the gang short for good, and be preempted one by one.
"""

from collections import Counter

import msgspec
from msgspec.structs import replace

from makeway.fit.obstacle import Exhausted, Refused
from makeway.model.cluster import Cluster
from makeway.model.gangs.gang import Gang, GangSet, Place
from makeway.model.gangs.workload import pod_set_of
from makeway.model.pod import Pod
from makeway.model.reservations import PodAssignment
from makeway.model.workloads import PodSetAssignment
from makeway.planning.gangs.admission import hindrance, step_limit_for
from makeway.planning.gangs.assignment import PodSetRequest, assign_all
from makeway.planning.gangs.reassignment import PlaceChange, assignment_after, assignment_of
from makeway.planning.snapshot import Snapshot, world_with


class Adoption(msgspec.Struct, frozen=True):
    pods: tuple[Pod, ...]
    assignment: tuple[PodSetAssignment, ...]
    assignments: tuple[PodAssignment, ...] = ()
    """For the gated members that are admitted along with them."""


def adoptable(gang: Gang) -> dict[str, list[Pod]]:
    """By pod set, the bound outsiders that it is short of, oldest first. Gated pods come first.

    A label alone must give a pod no say over those that came by the gate, so if its set has any,
    it has to have the same controller as one of them, or like one of them have none.
    """
    found, names = {}, {pod_set.name for pod_set in gang.sets}
    for pod_set in gang.sets if gang.active and not gang.evicting else ():
        owners = {_owner(pod) for pod in (*pod_set.members, *pod_set.former)}
        pods = [
            pod
            for pod in gang.outsiders
            if pod.node
            and pod_set_of(pod, names) == pod_set.name
            and (not owners or _owner(pod) in owners)
        ]
        if pods := pods[: pod_set.count - len(pod_set.members)]:
            found[pod_set.name] = pods
    return found


def plan_adoption(snapshot: Snapshot, gang: Gang) -> Adoption | None:
    """The pods stay where they run. A waiting gang takes them only if it can then start whole."""
    by_set = adoptable(gang)
    pods = tuple(pod for each in by_set.values() for pod in each)
    if not pods:
        return None
    if gang.admitted_at is not None:
        moves = [move for s in gang.sets for move in _moves(s, by_set.get(s.name, []))]
        return Adoption(pods, assignment_after(gang, moves))

    sets = tuple(replace(s, members=(*s.members, *by_set.get(s.name, ()))) for s in gang.sets)
    whole = replace(gang, sets=sets)
    if hindrance(whole, snapshot.now):
        return None
    world = world_with(snapshot.cluster, assignments=snapshot.assignments(mine=whole.members))
    try:
        assignments = assign_all(
            world, [_demand(world, pod_set) for pod_set in sets], step_limit_for(gang)
        )
    except (Refused, Exhausted):
        return None
    if assignments is None:
        return None
    staying = (PodAssignment(pod, pod.node) for pod in pods)
    return Adoption(pods, assignment_of(whole, (*assignments, *staying)), assignments)


def _owner(pod: Pod) -> str:
    return pod.controller.uid if pod.controller else ""


def _moves(pod_set: GangSet, pods: list[Pod]) -> list[PlaceChange]:
    """Empty places go to the nodes that the pods are on, and new ones once there are none."""
    empty = Counter(place.node for place in pod_set.places if place.pod is None)
    moves = []
    for pod in sorted(pods, key=lambda pod: pod.node not in empty):
        node = pod.node if empty[pod.node] > 0 else next(empty.elements(), "")
        empty[node] -= 1
        moves.append(PlaceChange(Place(pod_set.name, node), PodAssignment(pod, pod.node)))
    return moves


def _demand(cluster: Cluster, pod_set: GangSet) -> PodSetRequest:
    """The gated members, in the domain that most of the others are in."""
    key = pod_set.required or pod_set.preferred
    nodes = (node for pod in pod_set.members if (node := cluster.nodes.get(pod.node)))
    domains = Counter(node.labels[key] for node in nodes if key in node.labels)
    return PodSetRequest(
        pods=pod_set.gated[: max(pod_set.minimum - len(pod_set.members) + len(pod_set.gated), 0)],
        required=pod_set.required,
        preferred=pod_set.preferred,
        home=max(sorted(domains), key=domains.__getitem__, default=None),
    )
