"""Which waiting Workloads start now: whole or not at all, and in order of priority."""

from collections.abc import Hashable, Iterable, Sequence

import msgspec

from makeway.fit.fitter import Fitter
from makeway.fit.obstacle import Exhausted, Refused, StepLimit
from makeway.fit.whatif import assume
from makeway.model import keys
from makeway.model.cluster import Cluster
from makeway.model.gangs.gang import Gang
from makeway.model.gangs.registry import gang_from
from makeway.model.pod import Pod
from makeway.model.reasons import Code, Reason
from makeway.model.reservations import PodAssignment, Reservation
from makeway.model.units import format_time
from makeway.model.workloads import Workload
from makeway.planning.gangs.assignment import PodSetRequest, assign_all, assign_first_fit, why_not
from makeway.planning.gangs.search import requests_of
from makeway.planning.gangs.unfilled_slots import reservation_for, workload_owner
from makeway.planning.snapshot import Snapshot, present_world, world_with

_BASE_STEPS = 300_000
_STEPS_PER_MEMBER = 1_000


class AdmissionDecision(msgspec.Struct, frozen=True):
    gang: Gang
    assignments: tuple[PodAssignment, ...] | None = None
    reasons: tuple[Reason, ...] = ()


def place_gang(world: Cluster, gang: Gang, steps: StepLimit) -> tuple[PodAssignment, ...] | None:
    """Assignments for all the members that have no node. May raise Refused or Exhausted.

    `world` is left as it was.
    """
    return assign_all(world, requests_of(world, gang), steps)


def admitted_reservations(cluster: Cluster) -> dict[str, Reservation]:
    """The room that admitted Workloads are yet to take, by owner."""
    return {
        workload_owner(workload.uid): reservation
        for workload in cluster.indexed(Workload, "admitted").values()
        if (reservation := reservation_for(gang_from(cluster, workload)))
    }


def step_limit_for(gang: Gang) -> StepLimit:
    return StepLimit(_BASE_STEPS + _STEPS_PER_MEMBER * sum(pod_set.count for pod_set in gang.sets))


def other_gate(pod: Pod) -> str:
    """A gate that someone else has to remove. Its pod could keep a node reserved for good."""
    return next((g for g in pod.gates if g not in (keys.WORKLOAD_GATE, keys.PLACEMENT_GATE)), "")


def hindrance(gang: Gang, now: float) -> tuple[str, str] | None:
    """The reason and message, if a waiting gang is not to be considered whatever room there is."""
    if not gang.active:
        return "Inactive", "spec.active is false"
    if gang.requeue_at is not None and now < gang.requeue_at:
        return "Backoff", f"it was evicted, and is requeued at {format_time(gang.requeue_at)}"
    if not gang.complete:
        wanted = sum(pod_set.count for pod_set in gang.sets)
        return "Incomplete", f"{len(gang.members)} of {wanted} members exist{_hint(gang)}"
    if gate := next(filter(None, map(other_gate, gang.members)), ""):
        return "Gated", f"scheduling gate {gate} holds a member back"
    return None


def missing_claim(pods: Iterable[Pod]) -> Reason | None:
    """A claim that is yet to be made from its template. A quota may keep it so for good."""
    for pod in pods:
        made = {status.name for status in pod.claim_statuses}
        # No claim is made for a pod that is only imagined, as by `explain -f`.
        for claim in pod.needs.claims if pod.resource_version else ():
            if claim.resource_claim_template_name and claim.name not in made:
                what = f"{claim.name} of pod {pod.name} has not been created; a quota may forbid it"
                return Reason(Code.CLAIM_UNAVAILABLE, what)
    return None


def plan_admissions(snapshot: Snapshot) -> list[AdmissionDecision]:
    """A verdict for each Workload that is ready to start, highest priority first, then oldest.

    One that will fit once stopping pods have gone keeps that room from those behind it. One that
    will not holds nobody up.
    """
    cluster = snapshot.cluster
    waiting = (gang_from(cluster, w) for w in cluster.indexed(Workload, "waiting").values())
    gangs = [gang for gang in waiting if hindrance(gang, snapshot.now) is None]
    if not gangs:
        return []
    queue = _Queue(snapshot)
    return [queue.consider(gang) for gang in sorted(gangs, key=_turn)]


def confirm(
    snapshot: Snapshot, gang: Gang, assignments: Iterable[PodAssignment]
) -> tuple[PodAssignment, ...] | None:
    """The same members on the same nodes, if they fit there in this snapshot."""
    world = world_with(snapshot.cluster, assignments=snapshot.assignments(mine=gang.members))
    try:
        return _reassign(world, gang, list(assignments), step_limit_for(gang))
    except (Refused, Exhausted):
        return None


class _Queue:
    """The room that is left as the waiting gangs take their turns."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._reserved = {
            s.pod.key: s for reservation in snapshot.reservations for s in reservation.assignments
        }
        self._leaving = _leaving(snapshot)
        self._present = present_world(snapshot)
        self._soon: Cluster | None = None
        self._taken: list[PodAssignment] = []
        self._hopeless: dict[Hashable, tuple[Reason, ...]] = {}

    def consider(self, gang: Gang) -> AdmissionDecision:
        if reason := missing_claim(gang.members):
            return AdmissionDecision(gang, reasons=(reason,))
        steps = step_limit_for(gang)
        promised = [self._reserved[pod.key] for pod in gang.members if pod.key in self._reserved]
        try:
            if promised:
                return self._consider_preemptor(gang, promised, steps)
            return self._consider(gang, steps)
        except Refused as refusal:
            return AdmissionDecision(gang, reasons=(refusal.reason,))
        except Exhausted:
            return AdmissionDecision(
                gang, reasons=(Reason(Code.TOO_COMPLEX, "the members' places"),)
            )

    def _consider(self, gang: Gang, steps: StepLimit) -> AdmissionDecision:
        likeness = _likeness(self._present, gang, steps)
        if likeness in self._hopeless:
            return AdmissionDecision(gang, reasons=self._hopeless[likeness])
        if assignments := place_gang(self._present, gang, steps):
            self._take(assignments, steps)
            return AdmissionDecision(gang, assignments)
        if self._leaving and (assignments := place_gang(self._soon_world(), gang, steps)):
            self._take(assignments, steps)
            return AdmissionDecision(gang, reasons=(Reason(Code.ROOM_COMING),))
        reasons = self._hopeless[likeness] = why_not(self._present, _demands(gang), steps)
        return AdmissionDecision(gang, reasons=reasons)

    def _consider_preemptor(
        self, gang: Gang, promised: Sequence[PodAssignment], steps: StepLimit
    ) -> AdmissionDecision:
        others = (*self._snapshot.assignments(mine=gang.members), *self._taken)
        world = world_with(self._snapshot.cluster, assignments=others)
        assignments = _reassign(world.fork(), gang, promised, steps) or place_gang(
            world, gang, steps
        )
        if assignments is None:
            return AdmissionDecision(gang, reasons=(Reason(Code.ROOM_COMING),))
        # The next gang must see these assignments in place of the promised ones.
        self._taken += assignments
        self._present, self._soon = world_with(world, assignments=assignments), None
        return AdmissionDecision(gang, assignments)

    def _soon_world(self) -> Cluster:
        if self._soon is None:
            assignments = {
                assignment.pod.key: assignment
                for assignment in (*self._snapshot.assignments(), *self._taken)
            }
            self._soon = world_with(self._snapshot.cluster, self._leaving, assignments.values())
        return self._soon

    def _take(self, assignments: Sequence[PodAssignment], steps: StepLimit) -> None:
        self._taken += assignments
        for assignment in assignments:
            assume(self._present, assignment, steps)
            if self._soon is not None:
                assume(self._soon, assignment, steps)


def _demands(gang: Gang) -> list[PodSetRequest]:
    return [
        PodSetRequest(
            pods=pods,
            required=pod_set.required,
            preferred=pod_set.preferred,
        )
        for pod_set in gang.sets
        if (pods := tuple(pod for pod in pod_set.members if not pod.node))
    ]


def _reassign(
    world: Cluster, gang: Gang, assignments: Sequence[PodAssignment], steps: StepLimit
) -> tuple[PodAssignment, ...] | None:
    members = {pod.key: pod for pod in gang.members}
    if members.keys() != {assignment.pod.key for assignment in assignments}:
        return None
    found = []
    for assignment in assignments:
        if (
            again := assign_first_fit(world, members[assignment.pod.key], [assignment.node], steps)
        ) is None:
            return None
        found.append(again)
    return tuple(found)


def _leaving(snapshot: Snapshot) -> list[Pod]:
    """The pods that are stopping, and the rest of the gangs that have begun to."""
    cluster = snapshot.cluster
    stopping = cluster.indexed(Workload, "evicting").values()
    return [
        *snapshot.leaving(),
        *(p for w in stopping for p in gang_from(cluster, w).pods_to_evict),
    ]


def _likeness(world: Cluster, gang: Gang, steps: StepLimit) -> Hashable:
    """Equal for gangs of which none fits where one does not."""
    parts: list[Hashable] = [gang.source.namespace]
    for demand in _demands(gang):
        first = demand.pods[0]
        fitter = Fitter(world, first, steps)
        if fitter.context is None or any(pod.needs is not first.needs for pod in demand.pods):
            return gang.source.uid
        parts.append((fitter.shape, len(demand.pods), demand.required))
    return tuple(parts)


def _turn(gang: Gang) -> tuple[int, float, str]:
    created = gang.source.metadata.creation_timestamp
    return -gang.priority, created.timestamp() if created else 0, gang.source.key


def _hint(gang: Gang) -> str:
    if ungated := sum(keys.WORKLOAD_GATE not in pod.gates for pod in gang.outsiders):
        return (
            f"; {ungated} more with the label lack the gate {keys.WORKLOAD_GATE}, and count only "
            "once they have nodes, are owned like their set's gated members, and all the rest fit"
        )
    names = {pod_set.name for pod_set in gang.sets}
    if len(names) > 1 and any(
        p.labels.get(keys.POD_SET_LABEL) not in names for p in gang.outsiders
    ):
        return f"; some pods name no pod set of this Workload in the label {keys.POD_SET_LABEL}"
    return ""
