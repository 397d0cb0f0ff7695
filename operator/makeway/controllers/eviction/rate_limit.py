"""`--max-evictions-per-minute`. Only real evictions are charged."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from makeway.kube.clock import Clock

_WINDOW = 60.0
_WHILE_IN_FLIGHT = 1.0


class RateLimit:
    def __init__(self, per_minute: int, clock: Clock) -> None:
        self._per_minute = per_minute
        self._clock = clock
        self._charged: deque[float] = deque()
        self._in_flight: dict[object, Callable[[], int]] = {}

    def wait_for(self, count: int) -> float:
        """Seconds until there is room for that many evictions. More than the limit go alone."""
        now = self._clock.monotonic()
        while self._charged and self._charged[0] <= now - _WINDOW:
            self._charged.popleft()
        count = min(count, self._per_minute)
        excess = len(self._charged) + count - self._per_minute
        if not count:
            return 0
        if excess > 0:
            return self._charged[excess - 1] + _WINDOW - now
        return _WHILE_IN_FLIGHT if excess + sum(f() for f in self._in_flight.values()) > 0 else 0

    def charge(self) -> None:
        self._charged.append(self._clock.monotonic())

    @contextmanager
    def keeping_room(self, uncharged: Callable[[], int]) -> Iterator[None]:
        """Meanwhile, other callers cannot take the room of evictions that are on their way."""
        self._in_flight[token := object()] = uncharged
        try:
            yield
        finally:
            del self._in_flight[token]
