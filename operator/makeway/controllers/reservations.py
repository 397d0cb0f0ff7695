"""The one ledger in which all controllers book room that the cluster does not show as taken."""

import asyncio
from collections.abc import Callable, Collection

from msgspec.structs import replace

from makeway.model.reservations import Booking


class Ledger:
    """Bookings by owner. They live in memory: each owner rebuilds its own from API objects."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        """Held from reading the bookings until `book`, so that no room is promised twice."""
        self._bookings: dict[str, Booking] = {}
        self._release_callbacks: list[Callable[[Booking], None]] = []

    def book(self, owner: str, booking: Booking) -> None:
        """Whatever the owner had booked before, and no longer does, counts as released."""
        old = self._bookings.get(owner)
        self._bookings[owner] = booking
        if old is not None:
            places = {(seat.pod.key, seat.node) for seat in booking.seats}
            uids = {pod.uid for pod in booking.victims}
            seats = tuple(seat for seat in old.seats if (seat.pod.key, seat.node) not in places)
            victims = tuple(pod for pod in old.victims if pod.uid not in uids)
            if seats or victims:
                self._announce(replace(old, seats=seats, victims=victims))

    def move_last(self, owner: str) -> None:
        """For a plan that has been made anew, around all that were made meanwhile."""
        self._bookings[owner] = self._bookings.pop(owner)

    def release(self, owner: str) -> None:
        booking = self._bookings.pop(owner, None)
        if booking is not None:
            self._announce(booking)

    def get(self, owner: str) -> Booking | None:
        return self._bookings.get(owner)

    def bookings(self, without: Collection[str] = ()) -> tuple[Booking, ...]:
        return tuple(b for owner, b in self._bookings.items() if owner not in without)

    def items(self) -> list[tuple[str, Booking]]:
        """Owners and their bookings, in the order in which they first booked."""
        return list(self._bookings.items())

    def behind(self, owner: str) -> dict[str, Booking]:
        """The bookings that yield to this one: made later, and of no higher priority."""
        priority = self._bookings[owner].priority
        later = self.items()[list(self._bookings).index(owner) + 1 :]
        return {other: booking for other, booking in later if booking.priority <= priority}

    def on_release(self, callback: Callable[[Booking], None]) -> None:
        self._release_callbacks.append(callback)

    def _announce(self, released: Booking) -> None:
        for callback in self._release_callbacks:
            callback(released)
