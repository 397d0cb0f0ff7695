"""Which waiting Workloads start now: whole or not at all, and in order of priority."""

from collections.abc import Hashable, Iterable, Sequence

import msgspec

from makeway.fit.fitter import Fitter
from makeway.fit.obstacle import Effort, Exhausted, Refused
from makeway.fit.whatif import take_seat
from makeway.model import keys
from makeway.model.cluster import Cluster
from makeway.model.gangs import Gang, gang_from
from makeway.model.pod import Pod
from makeway.model.reasons import Code, Reason
from makeway.model.reservations import Booking, Seat
from makeway.model.units import format_time
from makeway.model.workloads import Workload
from makeway.planning.gangs.assignment import Demand, seat_all, seat_on, why_not
from makeway.planning.gangs.unfilled_slots import booking_for, workload_owner
from makeway.planning.snapshot import Situation, present_world, world_with

_BASE_STEPS = 300_000
_STEPS_PER_MEMBER = 1_000


class Verdict(msgspec.Struct, frozen=True):
    gang: Gang
    seats: tuple[Seat, ...] | None = None
    reasons: tuple[Reason, ...] = ()


def place_gang(world: Cluster, gang: Gang, effort: Effort) -> tuple[Seat, ...] | None:
    """Seats for all the members that have no node. May raise Refused or Exhausted.

    `world` is left as it was.
    """
    return seat_all(world, _demands(gang), effort)


def admitted_bookings(cluster: Cluster) -> dict[str, Booking]:
    """The room that admitted Workloads are yet to take, by owner."""
    return {
        workload_owner(workload.uid): booking
        for workload in cluster.indexed(Workload, "admitted").values()
        if (booking := booking_for(gang_from(cluster, workload)))
    }


def effort_for(gang: Gang) -> Effort:
    return Effort(_BASE_STEPS + _STEPS_PER_MEMBER * sum(pod_set.count for pod_set in gang.sets))


def other_gate(pod: Pod) -> str:
    """A gate that someone else has to remove. A pod that has one could sit on a seat for good."""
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


def plan_admissions(situation: Situation) -> list[Verdict]:
    """A verdict for each Workload that is ready to start, highest priority first, then oldest.

    One that will fit once stopping pods have gone keeps that room from those behind it. One that
    will not holds nobody up.
    """
    cluster = situation.cluster
    waiting = (gang_from(cluster, w) for w in cluster.indexed(Workload, "waiting").values())
    gangs = [gang for gang in waiting if hindrance(gang, situation.now) is None]
    if not gangs:
        return []
    queue = _Queue(situation)
    return [queue.consider(gang) for gang in sorted(gangs, key=_turn)]


def confirm(situation: Situation, gang: Gang, seats: Iterable[Seat]) -> tuple[Seat, ...] | None:
    """The same members on the same nodes, if they fit there in this situation."""
    world = world_with(situation.cluster, seats=situation.seats(mine=gang.members))
    try:
        return _reseat(world, gang, list(seats), effort_for(gang))
    except (Refused, Exhausted):
        return None


class _Queue:
    """The room that is left as the waiting gangs take their turns."""

    def __init__(self, situation: Situation) -> None:
        self._situation = situation
        self._booked = {s.pod.key: s for booking in situation.bookings for s in booking.seats}
        self._leaving = _leaving(situation)
        self._present = present_world(situation)
        self._soon: Cluster | None = None
        self._taken: list[Seat] = []
        self._hopeless: dict[Hashable, tuple[Reason, ...]] = {}

    def consider(self, gang: Gang) -> Verdict:
        effort = effort_for(gang)
        promised = [self._booked[pod.key] for pod in gang.members if pod.key in self._booked]
        try:
            if promised:
                return self._consider_preemptor(gang, promised, effort)
            return self._consider(gang, effort)
        except Refused as refusal:
            return Verdict(gang, reasons=(refusal.reason,))
        except Exhausted:
            return Verdict(gang, reasons=(Reason(Code.TOO_COMPLEX, "the members' places"),))

    def _consider(self, gang: Gang, effort: Effort) -> Verdict:
        likeness = _likeness(self._present, gang, effort)
        if likeness in self._hopeless:
            return Verdict(gang, reasons=self._hopeless[likeness])
        if seats := place_gang(self._present, gang, effort):
            self._take(seats, effort)
            return Verdict(gang, seats)
        if self._leaving and (seats := place_gang(self._soon_world(), gang, effort)):
            self._take(seats, effort)
            return Verdict(gang, reasons=(Reason(Code.ROOM_COMING),))
        reasons = self._hopeless[likeness] = why_not(self._present, _demands(gang), effort)
        return Verdict(gang, reasons=reasons)

    def _consider_preemptor(self, gang: Gang, promised: Sequence[Seat], effort: Effort) -> Verdict:
        others = (*self._situation.seats(mine=gang.members), *self._taken)
        world = world_with(self._situation.cluster, seats=others)
        seats = _reseat(world.fork(), gang, promised, effort) or place_gang(world, gang, effort)
        if seats is None:
            return Verdict(gang, reasons=(Reason(Code.ROOM_COMING),))
        # The next gang must see these seats in place of the promised ones.
        self._taken += seats
        self._present, self._soon = world_with(world, seats=seats), None
        return Verdict(gang, seats)

    def _soon_world(self) -> Cluster:
        if self._soon is None:
            seats = {seat.pod.key: seat for seat in (*self._situation.seats(), *self._taken)}
            self._soon = world_with(self._situation.cluster, self._leaving, seats.values())
        return self._soon

    def _take(self, seats: Sequence[Seat], effort: Effort) -> None:
        self._taken += seats
        for seat in seats:
            take_seat(self._present, seat, effort)
            if self._soon is not None:
                take_seat(self._soon, seat, effort)


def _demands(gang: Gang) -> list[Demand]:
    # Kueue has chosen its members' domain already, and written it into their node selectors.
    return [
        Demand(
            pods=pods,
            required="" if gang.kueue else pod_set.required,
            preferred="" if gang.kueue else pod_set.preferred,
        )
        for pod_set in gang.sets
        if (pods := tuple(pod for pod in pod_set.members if not pod.node))
    ]


def _reseat(
    world: Cluster, gang: Gang, seats: Sequence[Seat], effort: Effort
) -> tuple[Seat, ...] | None:
    members = {pod.key: pod for pod in gang.members}
    if members.keys() != {seat.pod.key for seat in seats}:
        return None
    found = []
    for seat in seats:
        if (again := seat_on(world, members[seat.pod.key], [seat.node], effort)) is None:
            return None
        found.append(again)
    return tuple(found)


def _leaving(situation: Situation) -> list[Pod]:
    """The pods that are stopping, and the rest of the gangs that have begun to."""
    cluster = situation.cluster
    stopping = cluster.indexed(Workload, "evicting").values()
    return [*situation.leaving(), *(p for w in stopping for p in gang_from(cluster, w).released)]


def _likeness(world: Cluster, gang: Gang, effort: Effort) -> Hashable:
    """Equal for gangs of which none fits where one does not."""
    parts: list[Hashable] = [gang.source.namespace]
    for demand in _demands(gang):
        first = demand.pods[0]
        fitter = Fitter(world, first, effort)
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
