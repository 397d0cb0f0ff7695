"""An event loop whose clock jumps to the next timer, and which runs threads' work inline."""

import asyncio
import selectors

from makeway.kube.clock import Clock
from tests.unit.builders import NOW

_MOST_ITERATIONS = 200_000


class _JumpingSelector(selectors.DefaultSelector):
    now = 0.0
    iterations = 0

    def select(self, timeout=None):
        assert timeout is not None, "everything is waiting for ever"
        self.iterations = 0 if timeout else self.iterations + 1
        assert self.iterations < _MOST_ITERATIONS, "something spins without ever waiting"
        self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._jumping = _JumpingSelector()
        self._thread_seconds = 0
        super().__init__(self._jumping)

    def time(self):
        return self._jumping.now

    def spend(self, seconds):
        """Called by work that is meant for a thread: its result comes that much later."""
        self._thread_seconds += seconds

    def run_in_executor(self, executor, function, *arguments):
        self._thread_seconds = 0.001
        result = function(*arguments)
        return self.create_task(asyncio.sleep(self._thread_seconds, result))


class VirtualClock(Clock):
    """It starts at the `NOW` of the builders."""

    def __init__(self, loop):
        self.loop = loop

    def now(self):
        return NOW + self.loop.time()

    def monotonic(self):
        return self.loop.time()
