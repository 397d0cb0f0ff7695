"""Keeping an admitted Workload's places filled: whom to pin where, and who has to move."""

import math
from collections import Counter

import msgspec

from makeway.fit.obstacle import Exhausted, Refused, StepLimit
from makeway.model.backoff import backoff_after
from makeway.model.cluster import Cluster
from makeway.model.gangs.gang import Gang, Place
from makeway.model.pod import Pod
from makeway.model.reasons import Reason
from makeway.model.reservations import PodAssignment, Reservation
from makeway.model.workloads import Workload
from makeway.planning.gangs.admission import other_gate, step_limit_for
from makeway.planning.gangs.assignment import assign_first_fit
from makeway.planning.gangs.reassignment import Move, plan_swap
from makeway.planning.gangs.unfilled_slots import vacancies
from makeway.planning.recovery.node_failures import policy_for, taint_rules, trouble
from makeway.planning.snapshot import Snapshot, world_with

_FIRST_WAIT = 2.0
_LONGEST_WAIT = 600.0
_BENEFIT_OF_DOUBT = 30.0
"""How long the scheduler gets to bind a pod that, as far as can be predicted, fits."""


class Upkeep(msgspec.Struct, frozen=True, kw_only=True):
    pins: tuple[PodAssignment, ...] = ()
    moves: tuple[Move, ...] = ()
    stuck: bool = False
    """Whether a member has no room in its place, and none is coming."""
    reasons: tuple[Reason, ...] = ()
    """Why it cannot be moved."""
    withdraw: bool = False
    """No member is past the gate, and not all can follow: the gang should wait its turn again."""


def backoff(times: int) -> float:
    """The wait after something has happened that many times in a row."""
    return backoff_after(times, _FIRST_WAIT, _LONGEST_WAIT)


def needs_upkeep(gang: Gang) -> bool:
    vacant = {place.pod_set for place in gang.places if place.pod is None}
    gated = (pod for pod_set in gang.sets if pod_set.name in vacant for pod in pod_set.gated)
    return not all(map(other_gate, gated)) or bool(_turned_away(gang))


def plan_upkeep(snapshot: Snapshot, gang: Gang, earlier: Reservation | None) -> Upkeep:
    """`snapshot` leaves out the gang's own reservation, which is `earlier`."""
    steps = step_limit_for(gang)
    turned_away = _turned_away(gang)
    unhindered = {place.pod.key: place for place in gang.places if place.pod and not place.pod.node}
    for place in turned_away:
        del unhindered[_pod(place).key]
    assignments = snapshot.assignments(gang.priority, mine=gang.members)
    assignments += [PodAssignment(_pod(place), place.node) for place in unhindered.values()]
    world = world_with(snapshot.cluster, assignments=assignments)
    for place in turned_away:
        _try_assign(world, _pod(place), [place.node], steps)
    pins, unassigned = _fill_vacancies(world, gang, earlier, steps)

    stuck: list[Place] = []
    if unassigned or turned_away:
        soon = world_with(snapshot.cluster, snapshot.leaving(), (*assignments, *pins))
        stuck += [place for place in turned_away if _hopeless(snapshot, gang, soon, place, steps)]
        stuck += [p for p in unassigned if not _try_assign(soon, _pod(p), [p.node], steps)]
    if unassigned and not any(place.pod for place in gang.places):
        return Upkeep(withdraw=bool(stuck))
    if pins:
        return Upkeep(pins=tuple(pins))  # The rest is planned around them, once they are pinned.
    movable = _not_for_a_policy(snapshot, gang, stuck)
    if not movable:
        return Upkeep(stuck=bool(stuck))
    swap = plan_swap(snapshot, gang, movable, earlier)
    return Upkeep(moves=swap.moves, stuck=True, reasons=swap.reasons)


def _fill_vacancies(
    world: Cluster, gang: Gang, earlier: Reservation | None, steps: StepLimit
) -> tuple[list[PodAssignment], list[Place]]:
    """Assignments for the gated members that fit an empty place now, and places for the rest."""
    empty = {s.name: Counter(p.node for p in s.places if p.pod is None) for s in gang.sets}
    order = {
        assignment.pod.key: n for n, assignment in enumerate(earlier.assignments if earlier else ())
    }
    gated = [p for p in vacancies(gang, earlier) if p.pod and p.pod.uid and not other_gate(p.pod)]
    pins, misfits = [], []
    # In the order in which they were placed: one may need affinity to another.
    for place in sorted(gated, key=lambda place: order.get(_pod(place).key, math.inf)):
        if assignment := _try_assign(world, _pod(place), [place.node], steps):
            empty[place.pod_set][assignment.node] -= 1
            pins.append(assignment)
        else:
            misfits.append(place)
    unassigned = []
    for place in misfits:
        if assignment := _try_assign(world, _pod(place), list(+empty[place.pod_set]), steps):
            empty[place.pod_set][assignment.node] -= 1
            pins.append(assignment)
        else:
            unassigned.append(place)
    for index, place in enumerate(unassigned):
        left = empty[place.pod_set]
        node = place.node if left[place.node] > 0 else next(left.elements())
        left[node] -= 1
        unassigned[index] = Place(place.pod_set, node, place.pod)
    return pins, unassigned


def _turned_away(gang: Gang) -> list[Place]:
    """The members that the scheduler has refused, and is not making room for."""
    return [
        place
        for place in gang.places
        if place.pod and place.pod.unschedulable_since is not None and not place.pod.nominated_node
    ]


def _hopeless(
    snapshot: Snapshot, gang: Gang, soon: Cluster, place: Place, steps: StepLimit
) -> bool:
    """Whether to give up on a pinned member. That costs a pod, so each move waits longer."""
    pod, workload = _pod(place), gang.source
    assert isinstance(workload, Workload) and workload.status.admission
    waited = snapshot.now - (pod.unschedulable_since or 0)
    patience = backoff(workload.status.admission.moves + 1)
    if _try_assign(soon, pod, [place.node], steps):
        stopping = any(other.node == place.node for other in snapshot.leaving())
        return not stopping and waited >= patience + _BENEFIT_OF_DOUBT
    preempting = any(
        assignment.pod.key == pod.key for b in snapshot.reservations for assignment in b.assignments
    )
    return not preempting and waited >= patience


def _not_for_a_policy(snapshot: Snapshot, gang: Gang, stuck: list[Place]) -> list[Place]:
    """Lost nodes are left to the enforced TaintPolicy, which may want a delay, or no swap."""
    cluster = snapshot.cluster
    if cluster.paused:
        stuck = [place for place in stuck if _pod(place).gates]
    policy = policy_for(cluster, gang, "Enforce") if stuck else None
    if policy is None:
        return stuck
    rules = taint_rules(policy, snapshot.settings)
    return [p for p in stuck if not trouble(cluster.nodes.get(p.node), p.pod, rules)]


def _try_assign(
    world: Cluster, pod: Pod, nodes: list[str], steps: StepLimit
) -> PodAssignment | None:
    try:
        return assign_first_fit(world, pod, nodes, steps)
    except (Refused, Exhausted):
        return None


def _pod(place: Place) -> Pod:
    assert place.pod is not None
    return place.pod
