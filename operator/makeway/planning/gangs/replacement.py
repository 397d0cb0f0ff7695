"""Keeping an admitted Workload's places filled: whom to pin where, and who has to move.

A member gets its own place, or else a free one, or else one that is made by preempting. If none of
these can be had, the rest is up to the TaintPolicy.
"""

import math
from collections import Counter
from collections.abc import Set

import msgspec
from msgspec.structs import replace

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
from makeway.planning.gangs.growth import plan_growth, waits_for_place
from makeway.planning.gangs.minimum import places_short
from makeway.planning.gangs.reassignment import PlaceChange, Swap, plan_swap, spare_places
from makeway.planning.gangs.unfilled_slots import vacancies
from makeway.planning.recovery.node_failures import draining_nodes, policy_for, taint_rules, trouble
from makeway.planning.recovery.preempting import is_preempting, once_settled, own_prospect
from makeway.planning.snapshot import Snapshot, world_with

_FIRST_WAIT = 2.0
_LONGEST_WAIT = 600.0
_BENEFIT_OF_DOUBT = 30.0
"""How long the scheduler gets to bind a pod that, as far as can be predicted, fits."""


class ReplacementPlan(msgspec.Struct, frozen=True, kw_only=True):
    pins: tuple[PodAssignment, ...] = ()
    moves: tuple[PlaceChange, ...] = ()
    stuck: bool = False
    """Whether a member has no room in its place, and none is coming."""
    reasons: tuple[Reason, ...] = ()
    """Why it can be neither moved nor preempted for."""
    preempting: bool = False
    """Whether a preemption is to make room for the members that it needs."""
    beyond_repair: bool = False
    """Whether a member that it has lost certainly gets no place, free or made."""
    withdraw: bool = False
    """No member is past the gate, and not all can follow: the gang should be queued again."""


def backoff(times: int) -> float:
    """The wait after something has happened that many times in a row."""
    return backoff_after(times, _FIRST_WAIT, _LONGEST_WAIT)


def needs_replacements(gang: Gang) -> bool:
    vacant = {place.pod_set for place in gang.places if place.pod is None}
    gated = (pod for pod_set in gang.sets if pod_set.name in vacant for pod in pod_set.gated)
    return not all(map(other_gate, gated)) or bool(_unschedulable(gang) or waits_for_place(gang))


def plan_replacements(
    snapshot: Snapshot, gang: Gang, earlier: Reservation | None
) -> ReplacementPlan:
    """`snapshot` leaves out the gang's own reservation, which is `earlier`."""
    plan, stuck = _in_own_places(snapshot, gang, earlier)
    if plan.pins or plan.withdraw:
        return plan  # The rest is planned around them, once they are pinned.
    movable = _not_for_a_policy(snapshot, gang, stuck)
    if stuck and not movable:
        return plan
    swap = _in_free_places(snapshot, gang, movable, earlier)
    if moves := swap.moves or spare_places(gang, movable):
        return replace(plan, moves=moves)
    if not (movable or (swap.reasons and any(map(places_short, gang.sets)))):
        return plan
    if not movable and is_preempting(snapshot.cluster, gang):
        return ReplacementPlan(preempting=True)
    if swap.unknown:
        return ReplacementPlan(stuck=True, reasons=swap.reasons)
    if _room_is_coming(snapshot, gang, movable, earlier):
        return ReplacementPlan()
    prospect = own_prospect(snapshot, gang, movable, earlier)
    if prospect.possible:
        return ReplacementPlan(moves=tuple(map(PlaceChange, movable)), preempting=True)
    if not (gang.places or gang.strays):
        return ReplacementPlan(withdraw=True)
    assert isinstance(gang.source, Workload) and gang.source.status.admission
    # One whose `minCount` was raised has lost nothing.
    lost = bool(movable) or gang.source.status.admission.released_at is not None
    return ReplacementPlan(
        stuck=True,
        reasons=(*swap.reasons, *prospect.reasons),
        beyond_repair=lost and not prospect.unknown,
    )


def _in_free_places(
    snapshot: Snapshot, gang: Gang, stuck: list[Place], earlier: Reservation | None
) -> Swap:
    if stuck:
        return plan_swap(snapshot, gang, stuck, earlier)
    return plan_growth(snapshot, gang, earlier) if waits_for_place(gang) else Swap()


def _room_is_coming(
    snapshot: Snapshot, gang: Gang, stuck: list[Place], earlier: Reservation | None
) -> bool:
    """Whether it only has to wait for a hold to end, or for pods to stop."""
    settled = once_settled(snapshot)
    if not stuck:
        soon = world_with((settled or snapshot).cluster, (*snapshot.leaving(), *gang.strays))
        return bool(plan_growth(replace(snapshot, cluster=soon), gang, earlier).moves)
    if settled is None:
        return False
    usable = {place.node for place in stuck}
    return bool(plan_swap(settled, gang, stuck, earlier, usable).moves)


def _in_own_places(
    snapshot: Snapshot, gang: Gang, earlier: Reservation | None
) -> tuple[ReplacementPlan, list[Place]]:
    """The members to pin now, and the places in which there will be no room."""
    steps, draining = step_limit_for(gang), draining_nodes(snapshot.cluster, gang)
    unschedulable = _unschedulable(gang)
    unhindered = {place.pod.key: place for place in gang.places if place.pod and not place.pod.node}
    for place in unschedulable:
        del unhindered[_pod(place).key]
    assignments = snapshot.assignments(gang.priority, mine=gang.members)
    assignments += [PodAssignment(_pod(place), place.node) for place in unhindered.values()]
    world = world_with(snapshot.cluster, assignments=assignments)
    for place in unschedulable:
        _try_assign(world, _pod(place), [place.node], steps)
    pins, unassigned = _fill_vacancies(world, gang, earlier, steps, draining)

    stuck: list[Place] = []
    if unassigned or unschedulable:
        soon = world_with(snapshot.cluster, snapshot.leaving(), (*assignments, *pins))
        stuck += [place for place in unschedulable if _hopeless(snapshot, gang, soon, place, steps)]
        stuck += [
            p
            for p in unassigned
            if p.node in draining or not _try_assign(soon, _pod(p), [p.node], steps)
        ]
    if unassigned and not any(place.pod for place in gang.places):
        return ReplacementPlan(withdraw=bool(stuck)), []
    return ReplacementPlan(pins=tuple(pins), stuck=bool(stuck) and not pins), stuck


def _fill_vacancies(
    world: Cluster, gang: Gang, earlier: Reservation | None, steps: StepLimit, avoid: Set[str]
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
        nodes = [] if place.node in avoid else [place.node]
        if assignment := _try_assign(world, _pod(place), nodes, steps):
            empty[place.pod_set][assignment.node] -= 1
            pins.append(assignment)
        else:
            misfits.append(place)
    unassigned = []
    for place in misfits:
        nodes = [node for node in +empty[place.pod_set] if node not in avoid]
        if assignment := _try_assign(world, _pod(place), nodes, steps):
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


def _unschedulable(gang: Gang) -> list[Place]:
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
    assert isinstance(gang.source, Workload)
    unhealthy = {node.name for node in gang.source.status.unhealthy_nodes}
    return [
        place
        for place in stuck
        if place.node not in unhealthy
        and not trouble(cluster.nodes.get(place.node), place.pod, rules)
    ]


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
