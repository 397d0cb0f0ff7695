"""Gangs are evicted one at a time, the least first: one's room may be another's replacement."""

from makeway.kube.clock import Clock
from makeway.model.gangs.gang import Gang

_GATHER = 0.2
"""How long a gang waits for others that have lost the same node."""


class EvictionOrder:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._waiting: dict[str, tuple[int, float, float]] = {}
        """By the gang's key: its priority, its negated time of admission, and when it may go."""
        self._holder = ""

    def ask(self, key: str, gang: Gang) -> None:
        due = self._waiting[key][-1] if key in self._waiting else self._clock.monotonic() + _GATHER
        self._waiting[key] = gang.priority, -(gang.admitted_at or 0), due

    def upcoming(self) -> tuple[str, float] | None:
        """Who is next, and in how many seconds. None while one is being evicted."""
        if self._holder or not self._waiting:
            return None
        key = self._first()
        return key, max(self._waiting[key][-1] - self._clock.monotonic(), 0)

    def take(self, key: str) -> None:
        """Let it go, if it is next. Only a plan made after this sees all freed room."""
        if self.upcoming() == (key, 0):
            self._holder = key

    def may_go(self, key: str) -> bool:
        return self._holder == key == self._first()

    def end(self, key: str, *, waits: bool) -> None:
        if self._holder == key:
            self._holder = ""
        if not waits:
            self._waiting.pop(key, None)

    def _first(self) -> str:
        return min(self._waiting, key=self._waiting.__getitem__)
