"""Who is to fill the empty places of an admitted Workload, and the room reserved for them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from makeway.model.gangs.gang import Gang, GangSet, Place
from makeway.model.meta import find_condition
from makeway.model.pins import node_of, stand_in
from makeway.model.pod import Pod
from makeway.model.reservations import PodAssignment, Reservation
from makeway.model.workloads import MEMBERS_MISSING, PODS_READY, Workload


def workload_owner(uid: str) -> str:
    """The name under which an admitted Workload's room is reserved."""
    return f"workload/{uid}"


def vacancies(gang: Gang, earlier: Reservation | None = None) -> list[Place]:
    """The empty places that are still needed, each with a gated member or a stand-in for one.

    A place has neither if no pod of its set is left to go by. The gang's `earlier` reservation
    remembers such pods, and which member was meant for which node.
    """
    assignments = {
        assignment.pod.key: assignment for assignment in (earlier.assignments if earlier else ())
    }
    return [place for pod_set in gang.sets for place in _set_vacancies(gang, pod_set, assignments)]


def reservation_for(gang: Gang, earlier: Reservation | None = None) -> Reservation | None:
    """Assignments for the members of an admitted gang that are not bound, or not even created."""
    if gang.evicting or not gang.active or not isinstance(gang.source, Workload):
        return None
    ready = find_condition(gang.source.status.conditions, PODS_READY)
    given_up = ready is not None and ready.reason == MEMBERS_MISSING
    # A member above the minimum may have been a victim: its room is kept only once it is back.
    missing = {s.name: 0 if given_up else s.minimum - len(s.members) for s in gang.sets}
    found = []
    for place in (*gang.places, *vacancies(gang, earlier)):
        if place.pod and not place.pod.node and (place.pod.uid or missing[place.pod_set] > 0):
            missing[place.pod_set] -= not place.pod.uid
            found.append(PodAssignment(place.pod, place.node))
    assignments = tuple(found)
    if not assignments:
        return None
    return Reservation(
        priority=min(assignment.pod.priority for assignment in assignments), assignments=assignments
    )


def reserve_moves(earlier: Reservation | None, assignments: Sequence[PodAssignment]) -> Reservation:
    """The reservation with the assignments of a swap added, until the swap is written."""
    joined = {
        assignment.pod.key: assignment
        for assignment in (*(earlier.assignments if earlier else ()), *assignments)
    }
    priority = min(assignment.pod.priority for assignment in joined.values())
    return Reservation(priority=priority, assignments=tuple(joined.values()))


def successor(gang: Gang, place: Place, tag: object) -> Pod:
    """A stand-in for the pod that will replace the member in this place."""
    assert place.pod is not None
    return stand_in(place.pod, f"{_prefix(gang, place.pod_set)}{tag}", same_volumes=True)


def _set_vacancies(
    gang: Gang, pod_set: GangSet, assignments: Mapping[str, PodAssignment]
) -> Iterator[Place]:
    empty = Counter(place.node for place in pod_set.places if place.pod is None)
    needed = pod_set.count - (len(pod_set.places) - empty.total())
    if not empty or needed <= 0:
        return

    unplaced = []
    for pod in pod_set.gated:
        assignment = assignments.get(pod.key)
        if assignment and empty[assignment.node] > 0:
            empty[assignment.node] -= 1
            needed -= 1
            yield Place(pod_set.name, assignment.node, pod)
        else:
            unplaced.append(pod)

    done = {pod.node for pod in pod_set.former if pod.phase == "Succeeded" and not pod.terminating}
    prefix = _prefix(gang, pod_set.name)
    reserved = {s.node: s.pod for s in assignments.values() if s.pod.name.startswith(prefix)}
    left = {node_of(pod): pod for pod in pod_set.former}
    known = {*reserved, *left}
    wanted = sorted(empty.elements(), key=lambda node: (node in done, node not in known))[:needed]
    sibling = next(iter((*pod_set.members, *pod_set.former, *reserved.values())), None)
    for index, node in enumerate(wanted):
        name = f"{prefix}{node}:{index}"
        if index < len(unplaced):
            yield Place(pod_set.name, node, unplaced[index])
        elif model := reserved.get(node) or left.get(node):
            yield Place(pod_set.name, node, stand_in(model, name, same_volumes=True))
        elif sibling:
            shared = sibling.controller is not None and sibling.controller.kind != "StatefulSet"
            yield Place(pod_set.name, node, stand_in(sibling, name, same_volumes=shared))
        else:
            yield Place(pod_set.name, node)


def _prefix(gang: Gang, pod_set: str) -> str:
    """No real pod has a colon in its name."""
    return f"{gang.source.name}:{pod_set}:"
