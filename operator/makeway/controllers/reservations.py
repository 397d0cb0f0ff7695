"""The room that controllers have reserved, and that the cluster does not show as taken yet."""

import asyncio
from collections.abc import Callable, Collection

from msgspec.structs import replace

from makeway.model.reservations import Reservation


class Reservations:
    """Reservations by owner. They live in memory: each owner rebuilds its own from API objects."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        """Held from reading the reservations until `reserve`, so that no room is promised twice."""
        self._by_owner: dict[str, Reservation] = {}
        self._hold_values: dict[str, dict[str, str]] = {}
        """By node and owner."""
        self._release_callbacks: list[Callable[[Reservation], None]] = []

    def reserve(self, owner: str, reservation: Reservation) -> None:
        """Whatever the owner had reserved before, and no longer does, counts as released."""
        old = self._by_owner.get(owner)
        self._by_owner[owner] = reservation
        self._index_holds(owner, old.holds if old else {}, reservation.holds)
        if old is not None:
            places = {
                (assignment.pod.key, assignment.node) for assignment in reservation.assignments
            }
            uids = {pod.uid for pod in reservation.victims}
            assignments = tuple(
                assignment
                for assignment in old.assignments
                if (assignment.pod.key, assignment.node) not in places
            )
            victims = tuple(pod for pod in old.victims if pod.uid not in uids)
            if assignments or victims:
                self._announce(replace(old, assignments=assignments, victims=victims))

    def move_last(self, owner: str) -> None:
        """For a plan that has been made anew, around all that were made meanwhile."""
        self._by_owner[owner] = self._by_owner.pop(owner)

    def release(self, owner: str) -> None:
        reservation = self._by_owner.pop(owner, None)
        if reservation is not None:
            self._index_holds(owner, reservation.holds, {})
            self._announce(reservation)

    def get(self, owner: str) -> Reservation | None:
        return self._by_owner.get(owner)

    def hold_value(self, node: str) -> str | None:
        """The value that those who hold the node agree on."""
        return next(reversed(self._hold_values.get(node, {}).values()), None)

    def assigns(self, pod_key: str) -> bool:
        """Whether room is reserved for that pod."""
        return any(
            a.pod.key == pod_key for each in self._by_owner.values() for a in each.assignments
        )

    def all(self, without: Collection[str] = ()) -> tuple[Reservation, ...]:
        return tuple(each for owner, each in self._by_owner.items() if owner not in without)

    def items(self) -> list[tuple[str, Reservation]]:
        """Owners and their reservations, in the order in which they first reserved."""
        return list(self._by_owner.items())

    def behind(self, owner: str) -> dict[str, Reservation]:
        """The reservations that yield to this one: made later, and of no higher priority."""
        priority = self._by_owner[owner].priority
        later = self.items()[list(self._by_owner).index(owner) + 1 :]
        return {
            other: reservation for other, reservation in later if reservation.priority <= priority
        }

    def on_release(self, callback: Callable[[Reservation], None]) -> None:
        self._release_callbacks.append(callback)

    def _index_holds(self, owner: str, old: dict[str, str], new: dict[str, str]) -> None:
        for node in old.keys() - new.keys():
            del self._hold_values[node][owner]
            if not self._hold_values[node]:
                del self._hold_values[node]
        for node, value in new.items():
            self._hold_values.setdefault(node, {})[owner] = value

    def _announce(self, released: Reservation) -> None:
        for callback in self._release_callbacks:
            callback(released)
