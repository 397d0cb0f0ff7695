"""A planner's whole input, and the what-if worlds that follow from it."""

from collections.abc import Iterable, Iterator

import msgspec

from makeway.fit.obstacle import Effort
from makeway.fit.whatif import take_seat, vacate
from makeway.model.cluster import Cluster
from makeway.model.meta import key_of
from makeway.model.pod import Pod
from makeway.model.preemption import Phase, Preemption
from makeway.model.reservations import Booking, Seat
from makeway.model.settings import Settings

_SEAT_EFFORT = 20_000


class Situation(msgspec.Struct, frozen=True):
    cluster: Cluster
    bookings: tuple[Booking, ...] = ()
    now: float = 0.0
    settings: Settings = Settings()

    def overdue(self, pod: Pod) -> bool:
        """Whether a terminating pod has outstayed its grace period, and is not to be counted on."""
        return pod.gone_by is not None and self.now >= pod.gone_by + self.settings.release_margin

    def doomed(self, priority: int | None = None) -> Iterator[Pod]:
        """The victims that still run of other plans, of at least that priority."""
        for booking in self.bookings:
            if priority is not None and booking.priority < priority:
                continue
            for victim in booking.victims:
                pod = self.cluster.pod(victim.key, victim.uid)
                if pod is not None and pod.occupies and not pod.terminating:
                    yield pod

    def yielding_to(self, priority: int) -> "Situation":
        """Without the plans of lower priority that have only given notice so far."""
        firm = (b for b in self.bookings if b.priority >= priority or not b.under_notice)
        return msgspec.structs.replace(self, bookings=tuple(firm))

    def leaving(self) -> list[Pod]:
        """The pods whose room is being freed already."""
        terminating = self.cluster.indexed(Pod, "terminating").values()
        return [pod for pod in terminating if not self.overdue(pod)]

    def seats(self, priority: int | None = None, mine: Iterable[Pod] = ()) -> list[Seat]:
        """The room promised to at least that priority, by makeway or by the scheduler."""
        # A nomination that makeway made is only the shadow of a booking.
        planned = {
            key_of(record.spec.preemptor.namespace, name)
            for record in self.cluster.indexed(Preemption, "open").values()
            for node in record.status.nodes
            for name in node.pods
        }
        seats = {
            pod.key: Seat(pod, pod.nominated_node, claims=())  # a nomination holds no device
            for pod in self.cluster.indexed(Pod, "nominated").values()
            if (priority is None or pod.priority >= priority)
            and not pod.gates
            and pod.key not in planned
        }
        for booking in sorted(self.bookings, key=lambda booking: -booking.priority):
            if priority is None or booking.priority >= priority:
                seats.update((seat.pod.key, seat) for seat in booking.seats)
        for pod in mine:
            seats.pop(pod.key, None)
        return list(seats.values())


def world_with(cluster: Cluster, gone: Iterable[Pod] = (), seats: Iterable[Seat] = ()) -> Cluster:
    """A fork in which those pods have gone, and then those seats have been taken."""
    world = cluster.fork()
    for pod in gone:
        vacate(world, pod)
    # Predicted devices first, so that a seat without a prediction cannot pick the same ones.
    for seat in sorted(seats, key=lambda seat: seat.claims is None):
        take_seat(world, seat, Effort(_SEAT_EFFORT))
    return world


def present_world(situation: Situation, priority: int | None = None) -> Cluster:
    """The cluster as it is, with the room promised to at least that priority taken."""
    return world_with(situation.cluster, seats=situation.seats(priority))


def preemption_owner(preemptor_uid: str) -> str:
    """The name under which a preemptor's room is booked."""
    return f"preemption/{preemptor_uid}"


def booking_of(cluster: Cluster, record: Preemption) -> Booking:
    """What an open Preemption has been promised, and whom it has yet to evict."""
    preemptor, status = record.spec.preemptor, record.status
    seats = (
        Seat(pod, node.name)
        for node in status.nodes
        for name in node.pods
        if (pod := cluster.pods.get(key_of(preemptor.namespace, name))) and pod.waiting
    )
    # An evicted pod stays booked, since the cache may not show it as terminating yet.
    planned = (v for v in status.victims if v.planned or v.removed)
    return Booking(
        priority=preemptor.priority or 0,
        seats=tuple(seats),
        victims=tuple(pod for v in planned if (pod := cluster.pod(v.key, v.uid))),
        under_notice=status.phase == Phase.NOTIFYING,
        holds={node.name: node.hold for node in status.nodes if node.hold},
    )


def recorded_bookings(cluster: Cluster) -> dict[str, Booking]:
    """The bookings of all open Preemptions, by owner."""
    return {
        preemption_owner(record.spec.preemptor.uid): booking_of(cluster, record)
        for record in cluster.indexed(Preemption, "open").values()
    }
