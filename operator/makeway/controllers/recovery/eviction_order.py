"""Gangs are evicted one at a time, the least first: one's room may be another's replacement."""

from makeway.kube.clock import Clock
from makeway.model.gangs.gang import Gang

_GATHER = 0.2
"""How long a gang whose notice has ended waits for others that leave the same node."""
_CONFIRM = 5.0
"""How long every plan has to call for a gang's eviction, before it is evicted.

A watch or another controller that is a little behind can make a place look lost, or taken.
"""


class EvictionOrder:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._waiting: dict[str, tuple[int, float, float]] = {}
        """By the gang's key: its priority, its negated time of admission, and when it may go."""
        self._holder = ""

    def ask(self, key: str, gang: Gang, *, had_notice: bool = False) -> None:
        wait = _GATHER if had_notice else _CONFIRM
        due = self._waiting[key][-1] if key in self._waiting else self._clock.monotonic() + wait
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
        """A gang waits for lesser ones that asked during its own wait, but for no later ones."""
        earliest = min(due for *_, due in self._waiting.values())
        latest = max(earliest + _CONFIRM, self._clock.monotonic())
        in_time = (key for key, (*_, due) in self._waiting.items() if due <= latest)
        return min(in_time, key=self._waiting.__getitem__)
