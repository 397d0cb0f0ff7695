"""The one place where running pods are removed: it owns the rate limit and the emergency stop."""

import asyncio
import time
from collections import deque
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any
from weakref import WeakValueDictionary

import structlog

from makeway.kube import metrics
from makeway.kube.client.api import Api
from makeway.kube.client.http import StatusError
from makeway.kube.informer.cache import Cache
from makeway.model.pod import Pod
from makeway.model.settings import Settings

log = structlog.get_logger()

_REMEMBERED = 512  # evictions: far more than the watch is ever behind
_THROTTLED_TRIES = 4
_LONGEST_THROTTLE = 10.0


class Result(Enum):
    EVICTED = auto()
    DELETED = auto()
    """Through its budget, after the budget's own refusal."""
    GONE = auto()
    """It was gone or replaced already."""
    BUDGET = auto()
    REFUSED = auto()
    """For a cause other than its budget, which a retry will not cure."""
    HALTED = auto()
    """makeway is paused, in dry run, or its view is stale."""


@dataclass(frozen=True)
class Answer:
    result: Result
    message: str = ""

    @property
    def ok(self) -> bool:
        return self.result in (Result.EVICTED, Result.DELETED, Result.GONE)


class Evictor:
    def __init__(self, api: Api, cache: Cache, settings: Settings) -> None:
        self._api = api
        self._cache = cache
        self._settings = settings
        self._granted: deque[float] = deque()
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._removed: deque[str] = deque(maxlen=_REMEMBERED)

    @property
    def halted(self) -> bool:
        return self._settings.dry_run or self._cache.cluster.paused or not self._cache.fresh

    def wait_for(self, count: int) -> float:
        """Seconds until the rate limit has room for that many. More than the limit go alone."""
        now = time.monotonic()
        while self._granted and self._granted[0] <= now - 60:
            self._granted.popleft()
        excess = len(self._granted) + count - self._settings.max_evictions_per_minute
        if excess <= 0 or not self._granted or not count:
            return 0
        return self._granted[min(excess, len(self._granted)) - 1] + 60 - now

    def reserve(self, count: int) -> float:
        """Take that many evictions from the rate limit and return 0, or say how long to wait."""
        wait = self.wait_for(count)
        if not wait:
            self._granted.extend([time.monotonic()] * count)
        return wait

    def refund(self, count: int) -> None:
        """Give back evictions that were reserved and did not happen."""
        for _ in range(min(count, len(self._granted))):
            self._granted.pop()

    async def evict(
        self, pod: Pod, cause: str, *, dry_run: bool = False, override_budget: bool = False
    ) -> Answer:
        """Remove that very pod, with its own grace period. Raises on a passing fault."""
        # Two plans may name one victim, and two requests at once would each cost budget.
        turn = self._turns.setdefault(pod.uid, asyncio.Lock())
        async with turn:
            if pod.uid in self._removed:
                return Answer(Result.GONE)
            answer = await self._ask(pod, dry_run, delete=False)
            if answer.result == Result.BUDGET and override_budget:
                answer = await self._ask(pod, dry_run, delete=True)
            if not dry_run and answer.result in (Result.EVICTED, Result.DELETED):
                self._removed.append(pod.uid)
                metrics.EVICTIONS.labels(cause).inc()
                log.info("evicted", pod=pod.key, cause=cause, how=answer.result.name.lower())
            return answer

    async def _ask(self, pod: Pod, dry_run: bool, *, delete: bool) -> Answer:
        tries = 0
        while not self.halted:
            # A stale UID is checked only after the budget has been debited, so do not send one.
            if self._cache.cluster.pod(pod.key, pod.uid) is None:
                return Answer(Result.GONE)
            try:
                await self._send(pod, dry_run, delete)
            except StatusError as error:
                if error.status != 429 or "DisruptionBudget" in error.causes:
                    return await self._interpret(pod, error)
                # A rate limiter's 429 says nothing about the pod.
                tries += 1
                if tries == _THROTTLED_TRIES:
                    raise
                await asyncio.sleep(min(error.retry_after or 1, _LONGEST_THROTTLE))
            else:
                return Answer(Result.DELETED if delete else Result.EVICTED)
        return Answer(Result.HALTED, "makeway is paused, or its view of the cluster is stale")

    async def _send(self, pod: Pod, dry_run: bool, delete: bool) -> None:
        options: dict[str, Any] = {"preconditions": {"uid": pod.uid}}
        params = None
        if dry_run:
            options["dryRun"], params = ["All"], {"dryRun": "All"}
        request = self._api.client.request
        if delete:
            await request("DELETE", self._api.path(Pod, pod.key), body=options, params=params)
            return
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": pod.namespace, "name": pod.name},
            "deleteOptions": options,
        }
        path = self._api.path(Pod, pod.key, "eviction")
        await request("POST", path, body=eviction, params=params)

    async def _interpret(self, pod: Pod, error: StatusError) -> Answer:
        if error.status == 404:
            return Answer(Result.GONE)
        if error.status in (409, 429):
            # Either may be the answer for a newer pod of the same name.
            live = await self._api.get(Pod, pod.key)
            if live is None or live.uid != pod.uid:
                return Answer(Result.GONE)
            if error.status == 429:
                return Answer(Result.BUDGET, str(error))
        several_budgets = "more than one PodDisruptionBudget" in str(error)
        if error.status in (400, 403, 422) or several_budgets:
            return Answer(Result.REFUSED, str(error))
        raise error
