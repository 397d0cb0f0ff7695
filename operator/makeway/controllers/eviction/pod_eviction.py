"""Asks the API server to remove one pod, and works out what its answer means."""

import asyncio
from collections import Counter
from typing import TYPE_CHECKING

from makeway.controllers.eviction.request import EvictionRequest, PodResult, Result
from makeway.kube.actions.eviction import request_deletion, request_eviction
from makeway.kube.client.http import StatusError, Unreachable
from makeway.model.backoff import backoff_after
from makeway.model.pod import Pod
from makeway.model.reasons import Code, Reason

if TYPE_CHECKING:
    from makeway.controllers.runtime import Runtime

HALTED = PodResult(Result.HALTED, "makeway is paused, in dry run, or its view is stale")
NOT_WANTED = PodResult(Result.NOT_WANTED, "the reason for it no longer holds")

_MOST_FAULTS = {429: 4, 500: 4}
"""An error that comes this often for one object, as from a broken webhook, is a refusal."""
_MOST_OTHER_FAULTS = 8
"""Others, such as 503 and 504, more often come from an API server that is about to recover."""
_LONGEST_RETRY = 4.0
_THROTTLED_TRIES = 4
_LONGEST_THROTTLE = 10.0
_FAULTS_KEPT = 10_000


def failure_of(error: StatusError | Unreachable, faults: Counter[str], uid: str) -> PodResult:
    """Whether a write to that object is worth another try. It is counted in `faults`."""
    if isinstance(error, Unreachable):
        return PodResult(Result.UNANSWERED, str(error), 0.5)
    if len(faults) > _FAULTS_KEPT:
        faults.clear()
    faults[uid] += 1
    lasting = faults[uid] >= _MOST_FAULTS.get(error.status, _MOST_OTHER_FAULTS)
    several_budgets = "more than one PodDisruptionBudget" in error.message
    if error.refused or several_budgets or lasting:
        del faults[uid]
        return PodResult(Result.REFUSED, str(error))
    retry_in = error.retry_after or backoff_after(faults[uid] + 1, 0.1, _LONGEST_RETRY)
    # Admission comes before the write, so a webhook that fails has stopped it.
    in_doubt = error.status >= 500 and "failed calling webhook" not in error.message
    return PodResult(Result.FAILED, str(error), retry_in, in_doubt)


class PodEviction:
    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime
        self.faults: Counter[str] = Counter()

    @property
    def halted(self) -> bool:
        runtime = self._runtime
        return runtime.settings.dry_run or runtime.cluster.paused or not runtime.cache.fresh

    async def attempt(
        self, pod: Pod, request: EvictionRequest, *, dry_run: bool = False, last_check: bool = False
    ) -> PodResult:
        """Evict that very pod. If its budget refuses and may be broken, delete it."""
        runtime, throttled, deleting = self._runtime, 0, False
        if pod.eviction_responders:
            reason = Reason(Code.EVICTION_RESPONDERS, pod.name, pod.namespace)
            return PodResult(Result.REFUSED, reason.message())
        while True:
            if last_check and not await request.wanted():
                return NOT_WANTED
            if self.halted:
                return HALTED
            # A stale UID is checked only after the budget has been debited, so do not send one.
            if runtime.cluster.pod(pod.key, pod.uid) is None:
                return PodResult(Result.GONE)
            if not dry_run:
                request.settle([pod], PodResult(Result.UNANSWERED))
            try:
                send = request_deletion if deleting else request_eviction
                await send(runtime.api, pod, dry_run=dry_run)
                return PodResult(Result.DELETED if deleting else Result.EVICTED)
            except StatusError as error:
                if _throttles(error) and (throttled := throttled + 1) < _THROTTLED_TRIES:
                    await asyncio.sleep(min(error.retry_after or 1, _LONGEST_THROTTLE))
                    continue
                result = await self._interpret(pod, error)
            except Unreachable as error:
                return failure_of(error, self.faults, pod.uid)
            if result.result != Result.BUDGET or deleting or pod.uid not in request.overrides:
                return result
            deleting = True

    async def _interpret(self, pod: Pod, error: StatusError) -> PodResult:
        if error.status == 404 and not error.denied:
            return PodResult(Result.GONE)
        by_budget = error.status == 429 and "DisruptionBudget" in error.causes and not error.denied
        if by_budget or error.outdated:
            # Either may be the answer for a newer pod of the same name.
            live = await self._runtime.api.get(Pod, pod.key)
            if live is None or live.uid != pod.uid:
                return PodResult(Result.GONE)
        if by_budget:
            return PodResult(Result.BUDGET, str(error))
        return failure_of(error, self.faults, pod.uid)


def _throttles(error: StatusError) -> bool:
    """The 429 of priority and fairness says nothing about the pod."""
    return error.status == 429 and not error.denied and "DisruptionBudget" not in error.causes
