"""The one path by which makeway stops pods, whoever asks and for whatever cause."""

import asyncio
from collections import deque
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

import structlog

from makeway.controllers.eviction.notices import Notices
from makeway.controllers.eviction.pod_eviction import HALTED, NOT_WANTED, PodEviction, failure_of
from makeway.controllers.eviction.request import (
    Cause,
    EvictionGroup,
    EvictionRequest,
    PodResult,
    Result,
)
from makeway.controllers.locks import gang_lock, named_lock
from makeway.kube import metrics
from makeway.kube.actions.pdb import debit
from makeway.kube.client.http import StatusError, Unreachable
from makeway.kube.concurrency import gather_bounded, retry_on_conflict
from makeway.model.core import PodDisruptionBudget
from makeway.model.gangs.gang import Gang
from makeway.model.gangs.registry import current_gang
from makeway.model.meta import Object
from makeway.model.pod import Pod
from makeway.model.reasons import Code, Reason
from makeway.model.units import format_time
from makeway.planning.pdb import budgets_for, budgets_selecting, owing

if TYPE_CHECKING:
    from makeway.controllers.runtime import Runtime

log = structlog.get_logger()

_REMEMBERED = 512  # evictions: far more than the watch is ever behind
_AFTER_REFUSAL = 5.0
_GONE = PodResult(Result.GONE)
_TO_FOLLOW = PodResult(Result.UNANSWERED, "its gang is marked as stopped")
RATE_LIMITED = Reason(Code.LIMIT, "--max-evictions-per-minute")


class _Stopped(Exception):
    """Ends the attempt at a gang before any member is touched."""

    def __init__(self, result: PodResult) -> None:
        self.result = result


class EvictionExecutor:
    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime
        self._pod_eviction = PodEviction(runtime)
        self._removed: deque[str] = deque(maxlen=_REMEMBERED)
        self._recent_failures: dict[str, tuple[PodResult, float]] = {}
        """By the UID of a gang's first member: its last answer, and until when that stands."""
        self.notices = Notices(runtime.api, runtime.reservations)

    async def evict(self, request: EvictionRequest) -> None:
        """Evict groups that are of use only if all go. `request.results` says what happened."""
        if not self._may_begin(request, limited=True):
            return
        with self._runtime.rate_limit.keeping_room(lambda: _uncharged(request)):
            # A notice may be given during the dry runs.
            if not (await self._dry_run(request) and self._may_begin(request, limited=False)):
                return
            # Those under a budget go one by one, and first, since those are the ones refused.
            others = []
            for group in request.groups:
                if not self._budgeted(group.pods):
                    others.append(group)
                    continue
                await self._evict_group(request, group)
                if not all(each.removed for each in request.results.values()):
                    return
            await gather_bounded(self._evict_group(request, group) for group in others)

    async def evict_rest(self, request: EvictionRequest, *, limited: bool) -> None:
        """Evict pods that are of no use any more, each whatever becomes of the others."""
        if self._may_begin(request, limited=limited):
            with self._runtime.rate_limit.keeping_room(lambda: _uncharged(request)):
                for group in request.groups:
                    await self._evict_each(request, group.pods, group.message)

    def confirm(self, cause: Cause, pod: Pod, message: str, how: Result = Result.EVICTED) -> None:
        """Account for a real eviction, once. Also for one whose answer was lost."""
        if pod.uid in self._removed:
            return
        runtime = self._runtime
        self._removed.append(pod.uid)
        runtime.rate_limit.charge()
        metrics.EVICTIONS.labels(cause.label).inc()
        log.info("evicted", pod=pod.key, cause=cause.label, how=how.name.lower())
        if how == Result.DELETED:
            names = ", ".join(budget.name for budget in budgets_selecting(runtime.cluster, pod))
            message = (
                f"Deleted through PodDisruptionBudget {names} {message.removeprefix('Evicted ')}"
            )
        runtime.events.emit(pod, cause.event_reason, message, warning=True)

    def _may_begin(self, request: EvictionRequest, *, limited: bool) -> bool:
        pods = request.pods
        result = self._must_wait(pods)
        if not result and limited and (wait := self._runtime.rate_limit.wait_for(len(pods))):
            result = PodResult(Result.LIMIT, RATE_LIMITED.message(), wait)
        if result:
            request.settle(pods, result)
        return result is None

    def _must_wait(self, pods: Sequence[Pod]) -> PodResult | None:
        if self._pod_eviction.halted:
            return HALTED
        if (left := (end := self.notices.end_of(pods)) - self._runtime.clock.now()) > 0:
            return PodResult(Result.NOTICE, f"a notice runs until {format_time(end)}", left)
        return None

    async def _dry_run(self, request: EvictionRequest) -> bool:
        """A webhook or a missing permission refuses here, before any eviction is real."""
        pods: list[Pod] = []
        for group in request.groups:
            if gang := group.gang:
                pods += owing(budgets_for(self._runtime.snapshot(), group.pods), gang)
            else:
                pods += group.pods
        calls = (self._pod_eviction.attempt(p, request, dry_run=True) for p in pods)
        for pod, result in zip(pods, await gather_bounded(calls), strict=True):
            if result.may_have_landed:  # a dry run that lands changes nothing
                request.settle([pod], PodResult(Result.FAILED, result.message, result.retry_in))
            elif not result.removed:
                request.settle([pod], result)
        # If one has left by itself, the others may not be needed.
        return not request.results

    async def _evict_group(self, request: EvictionRequest, group: EvictionGroup) -> None:
        if group.gang is None:
            await self._evict_pod(request, group.pods[0], group.message, last_check=True)
            return
        source = group.gang.source
        # Two gangs that shared out one budget between them would both be left half alive.
        budgets = named_lock(f"budgets/{source.namespace}")
        async with gang_lock(source.uid), budgets if self._budgeted(group.pods) else nullcontext():
            try:
                await self._stop_gang(request, group, group.gang)
            except _Stopped as stopped:
                request.settle(group.pods, stopped.result)

    async def _stop_gang(self, request: EvictionRequest, group: EvictionGroup, seen: Gang) -> None:
        runtime, message = self._runtime, group.message
        gang = self._unchanged(seen)
        if gang.evicting:  # as after a crash: its mark is there, and the rest has to follow
            await self._evict_each(request, gang.pods_to_evict, message)
            return
        try:
            pods = await self._in_budget_order(request, gang)
            if self._failed_just_now(request, pods[:1]):
                return
            marked = await self._mark_stopped(request, gang, message)
        except (StatusError, Unreachable) as error:
            faults = self._pod_eviction.faults
            raise _Stopped(failure_of(error, faults, gang.source.uid)) from error
        if gang.adapter.stops_its_own_pods:
            request.settle(pods, PodResult(Result.EVICTED))
            for pod in pods:
                self.confirm(request.cause, pod, message)
        else:
            # One goes ahead alone: if a rival has just spent the budget, the gang is still whole.
            for pod in pods[:1]:
                first = await self._evict_pod(request, pod, message, last_check=True)
                if not first.ok and first.result != Result.UNANSWERED:
                    if first.result in (Result.REFUSED, Result.FAILED):
                        until = runtime.clock.now() + (first.retry_in or _AFTER_REFUSAL)
                        self._recent_failures[pod.uid] = first, until
                    # Whatever has changed since: a mark that stays has the gang evicted.
                    if patch := gang.adapter.resume_patch(gang):
                        await runtime.api.patch(marked, {"status": patch}, subresource="status")
                    return
            request.settle(pods[1:], _TO_FOLLOW)
            await self._evict_each(request, pods[1:], message)
        log.info("stopped", workload=gang.source.key, reason=request.cause.gang_reason, why=message)
        runtime.events.emit(gang.source, "Evicted", message, warning=True)

    def _failed_just_now(self, request: EvictionRequest, pods: Sequence[Pod]) -> bool:
        """Marking a gang and taking that back wakes its controller, which would be a write loop."""
        now = self._runtime.clock.now()
        recent = {uid: each for uid, each in self._recent_failures.items() if each[1] > now}
        self._recent_failures = recent
        failed = [pod for pod in pods if pod.uid in recent]
        for pod in failed:
            result, until = recent[pod.uid]
            request.settle([pod], replace(result, retry_in=until - now))
        return bool(failed)

    def _unchanged(self, seen: Gang) -> Gang:
        """The gang as it is now, provided that the decision to stop it was about this very run."""
        gang = current_gang(self._runtime.cluster, seen.source)
        if gang and gang.evicting and gang.adapter.stops_its_own_pods:
            raise _Stopped(_GONE)
        if gang is None or not (gang.evicting or _run_of(gang) == _run_of(seen)):
            raise _Stopped(NOT_WANTED)
        return gang

    async def _in_budget_order(self, request: EvictionRequest, gang: Gang) -> list[Pod]:
        """Its pods, if the budgets let all of them go. A dry run judges each pod on its own."""
        runtime, pods, overrides = self._runtime, gang.pods_to_evict, request.overrides
        # Read afresh: the cache may not show yet what the gang before this one has spent.
        keys = {budget.key for pod in pods for budget in budgets_selecting(runtime.cluster, pod)}
        await gather_bounded(runtime.api.get(PodDisruptionBudget, key) for key in keys)
        budgets = budgets_for(runtime.snapshot(), pods)
        if refusal := budgets.refusal(p for p in owing(budgets, gang) if p.uid not in overrides):
            result = Result.REFUSED if refusal.code == Code.SEVERAL_BUDGETS else Result.BUDGET
            raise _Stopped(PodResult(result, refusal.message()))
        return sorted(pods, key=lambda p: (p.uid in overrides, not budgets.charged(p), p.key))

    async def _mark_stopped(self, request: EvictionRequest, gang: Gang, message: str) -> Object:
        """Recorded first: a crash between two evictions must not leave half a gang running."""
        runtime, marked = self._runtime, gang.source

        async def mark(latest: Gang) -> None:
            nonlocal marked
            if not await request.wanted():
                raise _Stopped(NOT_WANTED)
            if wait := self._must_wait(latest.pods_to_evict):
                raise _Stopped(wait)
            if latest.adapter.stops_its_own_pods:
                await self._debit_budgets(request, latest)
            reason, now = request.cause.gang_reason, runtime.clock.now()
            if patch := latest.adapter.stop_patch(latest, reason, message, now):
                marked = await runtime.api.patch(
                    latest.source, {"status": patch}, subresource="status", locked=True
                )

        async def reread() -> Gang:
            await runtime.api.get(type(gang.source), gang.source.key)
            return self._unchanged(gang)

        await retry_on_conflict(gang, mark, reread)
        return marked

    async def _debit_budgets(self, request: EvictionRequest, gang: Gang) -> None:
        """A controller that stops its own pods does not ask their budgets."""
        runtime = self._runtime
        snapshot = runtime.snapshot()
        budgets = budgets_for(snapshot, gang.pods_to_evict)
        unpaid = (pod for pod in gang.pods_to_evict if pod.uid not in request.overrides)
        for key, pods in sorted(budgets.charges(unpaid).items()):
            budget = snapshot.cluster.all(PodDisruptionBudget)[key]
            if not await debit(runtime.api, budget, pods, runtime.clock.now()):
                raise _Stopped(PodResult(Result.BUDGET, budgets.shortage(key).message()))

    async def _evict_each(self, request: EvictionRequest, pods: Sequence[Pod], why: str) -> None:
        # Evictions under one budget all write its status: sent together, they only conflict.
        one_by_one = asyncio.Lock()

        async def evict(pod: Pod) -> None:
            async with one_by_one if self._budgeted([pod]) else nullcontext():
                await self._evict_pod(request, pod, why, last_check=False)

        await gather_bounded(map(evict, pods))

    async def _evict_pod(
        self, request: EvictionRequest, pod: Pod, message: str, *, last_check: bool
    ) -> PodResult:
        # Two plans may name one victim, and two requests at once would each cost budget.
        async with named_lock(f"pod/{pod.uid}"):
            result = _GONE
            if pod.uid not in self._removed:
                result = await self._pod_eviction.attempt(pod, request, last_check=last_check)
            request.settle([pod], result)
            if result.removed:
                self.confirm(request.cause, pod, message, result.result)
            return result

    def _budgeted(self, pods: Sequence[Pod]) -> bool:
        return any(budgets_selecting(self._runtime.cluster, pod) for pod in pods)


def _uncharged(request: EvictionRequest) -> int:
    return len(request.pods) - sum(each.removed for each in request.results.values())


def _run_of(gang: Gang) -> object:
    return gang.admitted_at, gang.active, gang.assignment, gang.replacing_nodes
