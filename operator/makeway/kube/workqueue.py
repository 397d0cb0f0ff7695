"""The work queue: which key each controller looks at next, and when it tries again."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import structlog

from makeway.kube import metrics
from makeway.kube.client.http import NotLeader, StatusError
from makeway.kube.fair_queue import SLICE, FairQueue
from makeway.model.backoff import backoff_after
from makeway.model.errors import MakewayError

log = structlog.get_logger()

Reconcile = Callable[[str], Awaitable[float | None]]

_FIRST_RETRY = 0.1
_LAST_RETRY = 30
_COOL_OFF = 2.0
"""After a refusal, a key's backoff holds for this long at most against new requests for it."""
_DEBOUNCE = 1.0
"""A delay up to this only lets changes gather: the key counts as about to be reconciled."""


@dataclass
class _Lane:
    """One controller's keys. A key is either due or timed, and may be running as well."""

    name: str
    reconcile: Reconcile
    workers: int
    order: FairQueue
    timed: dict[str, tuple[asyncio.TimerHandle, int]] = field(default_factory=dict)
    running: dict[str, asyncio.Task[None]] = field(default_factory=dict)
    failures: dict[str, int] = field(default_factory=dict)
    not_before: dict[str, float] = field(default_factory=dict)
    debounced: set[str] = field(default_factory=set)
    uncharged: set[str] = field(default_factory=set)

    @property
    def due(self) -> dict[str, tuple[int, int]]:
        return self.order.due

    def unfinished(self) -> int:
        return len({*self.due, *self.running, *self.debounced})


class WorkQueue:
    """Starts work only while `may_run` holds. Call `wake` when it may have come true."""

    def __init__(self, may_run: Callable[[], bool]) -> None:
        self._may_run = may_run
        self._lanes: dict[str, _Lane] = {}
        self._arrivals = itertools.count()
        self._waking = False
        self._slice_end: asyncio.TimerHandle | None = None

    def register(self, controller: str, reconcile: Reconcile, workers: int) -> None:
        """Namespaces share the workers fairly, if the keys end in `namespace/name`."""
        lane = _Lane(controller, reconcile, workers, FairQueue(workers))
        self._lanes[controller] = lane
        metrics.QUEUE_DEPTH.labels(controller).set_function(lambda: len(lane.due))
        metrics.QUEUE_UNFINISHED.labels(controller).set_function(lane.unfinished)

    def add(self, controller: str, key: str, *, priority: int = 0, delay: float = 0) -> None:
        """Of several requests for one key, the earliest time and the highest priority win."""
        lane = self._lanes.get(controller)
        if lane is None:  # a standby runs no controllers
            return
        if 0 < delay <= _DEBOUNCE and key not in lane.due:
            lane.debounced.add(key)
        self._schedule(lane, key, priority, delay)

    def has(self, controller: str, key: str) -> bool:
        """Whether the key is running, or only waits for a worker."""
        lane = self._lanes.get(controller)
        return lane is not None and (key in lane.running or key in lane.due)

    def waive(self, controller: str, key: str) -> None:
        """Do not count this run of the key against its namespace's share."""
        if (lane := self._lanes.get(controller)) and key in lane.running:
            lane.uncharged.add(key)

    def _schedule(self, lane: _Lane, key: str, priority: int, delay: float) -> None:
        if key in lane.due:
            rank, arrival = lane.due[key]
            if -priority < rank:
                self._make_due(lane, key, priority, arrival)
            return
        loop = asyncio.get_running_loop()
        delay = max(delay, lane.not_before.get(key, 0) - loop.time())
        when = loop.time() + delay
        if key in lane.timed:
            timer, earlier_priority = lane.timed.pop(key)
            priority = max(priority, earlier_priority)
            if delay > 0 and timer.when() <= when:
                lane.timed[key] = timer, priority
                return
            timer.cancel()
        if delay > 0:
            lane.timed[key] = loop.call_at(when, self._ring, lane, key), priority
        else:
            self._make_due(lane, key, priority, next(self._arrivals))

    def wake(self) -> None:
        # Deferred, so that keys added in one go start in priority order.
        if not self._waking:
            self._waking = True
            asyncio.get_running_loop().call_soon(self._dispatch)

    async def close(self) -> None:
        """Drop all keys, and cancel what is running."""
        lanes, self._lanes = list(self._lanes.values()), {}
        tasks = [task for lane in lanes for task in lane.running.values()]
        for lane in lanes:
            lane.due.clear()
            lane.debounced.clear()
            for timer, _ in lane.timed.values():
                timer.cancel()
        if self._slice_end:
            self._slice_end.cancel()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _cool_off(self, lane: _Lane, key: str, seconds: float) -> None:
        """Undoing a failed attempt may itself ask for the key, which would be a write loop."""
        lane.not_before[key] = asyncio.get_running_loop().time() + seconds
        if key in lane.due:
            self._schedule(lane, key, lane.order.withdraw(key), 0)
        elif key in lane.timed and lane.timed[key][0].when() < lane.not_before[key]:
            timer, priority = lane.timed.pop(key)
            timer.cancel()
            self._schedule(lane, key, priority, 0)

    def _ring(self, lane: _Lane, key: str) -> None:
        self._make_due(lane, key, lane.timed.pop(key)[1], next(self._arrivals))

    def _make_due(self, lane: _Lane, key: str, priority: int, arrival: int) -> None:
        lane.debounced.discard(key)
        lane.order.push(key, priority, arrival)
        if key not in lane.running:
            self.wake()

    def _dispatch(self) -> None:
        self._waking = False
        if not self._may_run():
            return
        loop = asyncio.get_running_loop()
        for lane in self._lanes.values():
            while lane.due and len(lane.running) < lane.workers:
                if (first := lane.order.start(loop.time())) is None:
                    # A namespace may use up its slice before any of its keys has finished.
                    self._slice_end = self._slice_end or loop.call_later(SLICE, self._slice_ended)
                    break
                lane.running[first[0]] = asyncio.create_task(self._work(lane, *first))

    def _slice_ended(self) -> None:
        self._slice_end = None
        self.wake()

    async def _work(self, lane: _Lane, key: str, priority: int) -> None:
        structlog.contextvars.bind_contextvars(controller=lane.name, key=key)
        lane.not_before.pop(key, None)
        try:
            delay = await lane.reconcile(key)
            lane.failures.pop(key, None)
        except Exception as error:
            lane.failures[key] = failures = lane.failures.get(key, 0) + 1
            delay = _retry_delay(lane.name, error, failures)
            if isinstance(error, StatusError) and not error.outdated:
                self._cool_off(lane, key, min(delay, _COOL_OFF))
        finally:
            del lane.running[key]
            now = asyncio.get_running_loop().time()
            lane.order.finish(key, now, charged=key not in lane.uncharged)
            lane.uncharged.discard(key)
            self.wake()
        if delay is not None and self._lanes.get(lane.name) is lane:
            self._schedule(lane, key, priority, delay)


def _retry_delay(controller: str, error: Exception, failures: int) -> float:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    delay = backoff_after(failures, _FIRST_RETRY, _LAST_RETRY)
    if isinstance(error, NotLeader):
        return delay
    if isinstance(error, StatusError) and error.outdated:
        log.debug("the object changed meanwhile", cause=str(error))
        if failures == 1:
            return 0
        if delay < _LAST_RETRY:  # one that never clears is reported like any other failure
            return delay / 10
    metrics.RECONCILE_ERRORS.labels(controller).inc()
    if isinstance(error, StatusError):
        delay = max(delay, min(error.retry_after or 0, _LAST_RETRY))
    if isinstance(error, MakewayError):
        log.warning("reconciling failed", cause=str(error), retry_in=delay)
    else:
        log.error("reconciling failed", exc_info=error, retry_in=delay)
    return delay
