"""Which waiting Workloads start now: each with at least its minimum, in order of priority.

A pass spends little on each gang, and little on each namespace's gangs that do not fit. What needs
more is left to a thorough pass of its own, so that it holds nobody else up.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence, Set

import msgspec

from makeway.fit.fitter import Fitter
from makeway.fit.obstacle import Exhausted, Refused, StepLimit
from makeway.fit.whatif import assume
from makeway.model.cluster import Cluster
from makeway.model.gangs.gang import Gang
from makeway.model.gangs.registry import gang_from
from makeway.model.pod import Pod
from makeway.model.reasons import Code, Reason
from makeway.model.reservations import PodAssignment
from makeway.model.workloads import Workload
from makeway.planning.gangs.admission import (
    assign_again,
    hindrance,
    keep_to_freed_nodes,
    missing_claim,
    other_gate,
    place_gang,
    step_limit_for,
)
from makeway.planning.gangs.assignment import assign_all, why_not
from makeway.planning.gangs.minimum import at_minimum
from makeway.planning.gangs.search import requests_of
from makeway.planning.snapshot import Snapshot, present_world, world_with

_QUICK_STEPS = 10_000
"""About a tenth of a second. A large gang or cluster adds what its size alone costs."""
_REDUCED_STEPS = 2_000
_QUICK_PER_MEMBER = 200
_QUICK_PER_NODE = 10
_TERMS_PER_STEP = 4


class AdmissionDecision(msgspec.Struct, frozen=True):
    gang: Gang
    assignments: tuple[PodAssignment, ...] | None = None
    reasons: tuple[Reason, ...] = ()
    """With neither assignments nor reasons, it is not decided yet."""
    steps: int = 0
    """What the decision cost."""
    costly: bool = False
    """Whether it was not admitted, and cost more than a quick pass gives it or its namespace."""

    @property
    def keeps_room(self) -> bool:
        return any(reason.code == Code.ROOM_COMING for reason in self.reasons)


def plan_admissions(
    snapshot: Snapshot, workloads: Iterable[Workload] | None = None
) -> list[AdmissionDecision]:
    """A decision for each Workload that is ready to start, highest priority first, then oldest.

    One that will fit once stopping pods have gone keeps that room from those behind it. One that
    will not holds nobody up.
    """
    if not (gangs := _in_order(snapshot, workloads)):
        return []
    queue = _Queue(snapshot)
    return [queue.consider(gang, step_limit_for(gang)) for gang in gangs]


def plan_quickly(
    snapshot: Snapshot, workloads: Iterable[Workload], reduced: Set[str] = frozenset()
) -> list[AdmissionDecision]:
    """Like `plan_admissions`, with a bound on what each namespace may spend in vain.

    The namespaces in `reduced` get less, since they have many costly Workloads already.
    """
    gangs = _in_order(snapshot, workloads)
    return _Queue(snapshot).consider_quickly(gangs, reduced) if gangs else []


def room_for_waiting(snapshot: Snapshot, priority: int) -> list[PodAssignment]:
    """The room that waiting Workloads of at least that priority are about to be given."""
    if not (gangs := [gang for gang in _in_order(snapshot, None) if gang.priority >= priority]):
        return []
    queue = _Queue(snapshot)
    queue.consider_quickly(gangs, frozenset())
    return queue.taken


def quick_steps(cluster: Cluster, members: int = 0, *, reduced: bool = False) -> int:
    base = _REDUCED_STEPS if reduced else _QUICK_STEPS
    return base + _QUICK_PER_NODE * len(cluster.nodes) + _QUICK_PER_MEMBER * members


class _Queue:
    """The room that is left as the waiting gangs are considered one after another."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._reserved = {
            s.pod.key: s for reservation in snapshot.reservations for s in reservation.assignments
        }
        self._leaving = _leaving(snapshot)
        self._present = present_world(snapshot)
        self._soon: Cluster | None = None
        self._hopeless: dict[Hashable, tuple[Reason, ...]] = {}
        self.taken: list[PodAssignment] = []

    def consider_quickly(self, gangs: Sequence[Gang], reduced: Set[str]) -> list[AdmissionDecision]:
        cluster, replace = self._snapshot.cluster, msgspec.structs.replace
        wasted, decisions = Counter[str](), []
        for gang in gangs:
            less = gang.source.namespace in reduced
            if wasted[gang.source.namespace] >= quick_steps(cluster, reduced=less):
                decisions.append(AdmissionDecision(gang))
                continue
            steps = StepLimit(quick_steps(cluster, len(gang.members), reduced=less))
            decision = self.consider(gang, steps)
            if any(reason.code == Code.TOO_COMPLEX for reason in decision.reasons):
                decision = replace(decision, reasons=(), costly=True)
            if not (decision.assignments or decision.keeps_room):
                wasted[gang.source.namespace] += decision.steps
            decisions.append(decision)
        # Or else the same ones would use up the share in every pass, and the rest never get any.
        passed_over = {d.gang.source.namespace for d in decisions if not d.steps}
        return [
            replace(d, costly=True)
            if d.reasons and not d.keeps_room and d.gang.source.namespace in passed_over
            else d
            for d in decisions
        ]

    def consider(self, gang: Gang, steps: StepLimit) -> AdmissionDecision:
        allowance = steps.left
        decision = self._decide(gang, steps)
        spent = allowance - steps.left + _node_affinity_steps(self._snapshot.cluster, gang)
        return msgspec.structs.replace(decision, gang=gang, steps=max(spent, 1))

    def _decide(self, gang: Gang, steps: StepLimit) -> AdmissionDecision:
        least = at_minimum(gang)
        if reason := missing_claim(self._snapshot.cluster, least.members):
            return AdmissionDecision(gang, reasons=(reason,))
        promised = [self._reserved[pod.key] for pod in least.members if pod.key in self._reserved]
        try:
            if promised:
                return self._consider_preemptor(least, promised, steps)
            return self._consider(least, gang, steps)
        except Refused as refusal:
            return AdmissionDecision(gang, reasons=(refusal.reason,))
        except Exhausted:
            reason = Reason(Code.TOO_COMPLEX, "the members' places")
            return AdmissionDecision(gang, reasons=(reason,))

    def _consider(self, gang: Gang, whole: Gang, steps: StepLimit) -> AdmissionDecision:
        likeness = _likeness(self._present, gang, steps)
        if likeness in self._hopeless:
            return AdmissionDecision(gang, reasons=self._hopeless[likeness])
        if assignments := place_gang(self._present, gang, steps):
            assignments = self._with_room_to_grow(gang, whole, steps) or assignments
            self._take(assignments, steps)
            return AdmissionDecision(gang, assignments)
        if self._leaving and (assignments := place_gang(self._soon_world(), gang, steps)):
            self._take(assignments, steps)
            return AdmissionDecision(gang, reasons=(Reason(Code.ROOM_COMING),))
        reasons = why_not(self._present, requests_of(self._present, gang), steps)
        reasons = self._hopeless[likeness] = reasons or (Reason(Code.NO_NODES),)
        return AdmissionDecision(gang, reasons=reasons)

    def _with_room_to_grow(
        self, least: Gang, whole: Gang, steps: StepLimit
    ) -> tuple[PodAssignment, ...] | None:
        """Its minimum's places in a domain that has room for all of it, if it asks for one."""
        needed = {pod.key for pod in least.members}
        if len(needed) == len(whole.members) or any(map(other_gate, whole.members)):
            return None
        if not any(pod_set.required or pod_set.preferred for pod_set in whole.sets):
            return None
        found = place_gang(self._present, whole, steps) or ()
        return tuple(assignment for assignment in found if assignment.pod.key in needed)

    def _consider_preemptor(
        self, gang: Gang, promised: Sequence[PodAssignment], steps: StepLimit
    ) -> AdmissionDecision:
        others = (*self._snapshot.assignments(mine=gang.members), *self.taken)
        world = world_with(self._snapshot.cluster, assignments=others)
        requests = keep_to_freed_nodes(world, gang, requests_of(world, gang))
        assignments = assign_again(world.fork(), gang, promised, steps) or assign_all(
            world, requests, steps
        )
        if assignments is None:
            return AdmissionDecision(gang, reasons=(Reason(Code.ROOM_COMING),))
        # The next gang must see these assignments in place of the promised ones.
        self.taken += assignments
        self._present, self._soon = world_with(world, assignments=assignments), None
        return AdmissionDecision(gang, assignments)

    def _soon_world(self) -> Cluster:
        if self._soon is None:
            assignments = {
                assignment.pod.key: assignment
                for assignment in (*self._snapshot.assignments(), *self.taken)
            }
            self._soon = world_with(self._snapshot.cluster, self._leaving, assignments.values())
        return self._soon

    def _take(self, assignments: Sequence[PodAssignment], steps: StepLimit) -> None:
        self.taken += assignments
        for assignment in assignments:
            assume(self._present, assignment, steps)
            if self._soon is not None:
                assume(self._soon, assignment, steps)


def _in_order(snapshot: Snapshot, workloads: Iterable[Workload] | None) -> list[Gang]:
    cluster = snapshot.cluster
    waiting = cluster.indexed(Workload, "waiting").values() if workloads is None else workloads
    gangs = (gang_from(cluster, workload) for workload in waiting)
    return sorted((gang for gang in gangs if hindrance(gang, snapshot.now) is None), key=_rank)


def _leaving(snapshot: Snapshot) -> list[Pod]:
    """The pods that are stopping, and the rest of the gangs that have begun to."""
    cluster = snapshot.cluster
    stopping = cluster.indexed(Workload, "evicting").values()
    return [
        *snapshot.leaving(),
        *(p for w in stopping for p in gang_from(cluster, w).pods_to_evict),
    ]


def _node_affinity_steps(cluster: Cluster, gang: Gang) -> int:
    """No filter charges for these terms, and a list of nodes by name has one for each."""
    affinities = (s.members[0].needs.node_affinity for s in gang.sets if s.members)
    terms = sum(len(affinity.node_selector_terms) for affinity in affinities if affinity)
    return terms * len(cluster.nodes) // _TERMS_PER_STEP


def _likeness(world: Cluster, gang: Gang, steps: StepLimit) -> Hashable:
    """Equal for gangs of which none fits where one does not."""
    parts: list[Hashable] = [gang.source.namespace]
    for request in requests_of(world, gang):
        first = request.pods[0]
        fitter = Fitter(world, first, steps)
        if fitter.context is None or any(pod.needs is not first.needs for pod in request.pods):
            return gang.source.uid
        parts.append((fitter.shape, len(request.pods), request.required, frozenset(request.avoid)))
    return tuple(parts)


def _rank(gang: Gang) -> tuple[int, float, str]:
    created = gang.source.metadata.creation_timestamp
    return -gang.priority, created.timestamp() if created else 0, gang.source.key
