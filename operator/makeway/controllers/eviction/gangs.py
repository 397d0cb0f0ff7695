"""Stopping a gang whole, makeway's or Kueue's, within its PodDisruptionBudgets."""

import asyncio
from collections.abc import Callable, Sequence, Set
from contextlib import nullcontext
from typing import Literal

import structlog

from makeway.controllers.gang_state import current, gang_lock, set_condition, write_status
from makeway.controllers.runtime import Runtime
from makeway.kube import metrics
from makeway.kube.actions.eviction import Answer, Result
from makeway.kube.actions.kueue import KueueReason, mark_evicted
from makeway.kube.actions.pdb import debit
from makeway.kube.client.http import StatusError
from makeway.model.core import PodDisruptionBudget
from makeway.model.gangs import Gang
from makeway.model.kueue import KueueWorkload
from makeway.model.pod import Pod
from makeway.model.reasons import Code
from makeway.model.workloads import EVICTED, Workload
from makeway.planning.pdb import budgets_selecting
from makeway.planning.recovery.planner import budgets_for, owing

log = structlog.get_logger()

StopReason = Literal["Preempted", "NodeFailures", "Deactivated"]

CAUSES = {"Preempted": "preemption", "NodeFailures": "node-lost", "Deactivated": "deactivated"}
"""The label under which evictions are counted, by the reason of the Evicted condition."""

BLOCKED_REASONS = {
    Result.BUDGET: "DisruptionBudget",
    Result.REFUSED: "EvictionRefused",
    Result.HALTED: "Paused",
}
"""The reasons of a false Evicted condition, while an eviction is wanted and cannot be had."""

_AT_ONCE = 32
_CONFLICT_TRIES = 4
_HALTED = Answer(
    Result.HALTED, "makeway is paused, in dry run, or its view of the cluster is stale"
)
_CHANGED = Answer(Result.REFUSED, "the Workload changed before it could be stopped")


async def stop_gang(
    runtime: Runtime,
    gang: Gang,
    reason: StopReason,
    message: str,
    *,
    overrides: Set[str] = frozenset(),
    wanted: Callable[[], bool] | None = None,
) -> Answer:
    """Begin to stop a gang; its own controller sees the rest out. Not ok: no pod was touched.

    `overrides` are the keys of members whose budget may be broken. The caller has given notice
    and reserved the evictions. Stopping a gang again changes nothing. `wanted` is asked last,
    since the locks and the dry runs give the cause time to pass.
    """
    # Two gangs that shared out one budget between them would both be left half alive.
    budgeted = any(budgets_selecting(runtime.cluster, pod) for pod in gang.pods_to_evict)
    turn = gang_lock(f"budgets/{gang.source.namespace}") if budgeted else nullcontext()
    async with gang_lock(gang.source.uid), turn:
        latest = current(runtime, gang.source)
        if latest is None or latest.evicting:
            return Answer(Result.GONE if latest is None else Result.EVICTED)
        if not latest.pods_to_evict and latest.admitted_at is None:
            return Answer(Result.GONE)
        if latest.admitted_at != gang.admitted_at:
            return _CHANGED
        if refusal := await _rehearse(runtime, latest, CAUSES[reason], overrides):
            return refusal
        if wanted and not wanted():
            return _CHANGED
        if isinstance(latest.source, Workload):
            answer = await _stop_own(runtime, latest, latest.source, reason, message, overrides)
        else:
            assert reason != "Deactivated", "Kueue deactivates its own Workloads"
            answer = await _stop_kueue(runtime, latest, reason, message, overrides)
        if answer.result == Result.EVICTED:
            log.info("stopped", workload=latest.source.key, reason=reason, why=message)
            runtime.events.emit(latest.source, "Evicted", message, warning=True)
        return answer


async def stop_refused(runtime: Runtime, gang: Gang, answer: Answer) -> None:
    """Say on the Workload why it could not be stopped."""
    if answer is _CHANGED:
        return
    message = f"the Workload cannot be evicted: {answer.message}"
    runtime.events.emit(gang.source, "EvictionBlocked", message, warning=True)
    async with gang_lock(gang.source.uid):
        latest = current(runtime, gang.source)
        if latest and not latest.evicting and isinstance(workload := latest.source, Workload):
            reason = BLOCKED_REASONS[answer.result]
            status = set_condition(workload, workload.status, EVICTED, False, reason, message)
            await write_status(runtime, workload, status)


async def evict_each(
    runtime: Runtime,
    pods: Sequence[Pod],
    cause: str,
    overrides: Set[str] = frozenset(),
    *,
    dry_run: bool = False,
) -> Answer | None:
    """Ask for every pod to be evicted. Returns the first refusal, if there is one."""
    slots = asyncio.Semaphore(_AT_ONCE)
    # Evictions under one budget all write its status: sent together, they only conflict.
    one_by_one = asyncio.Lock()

    async def evict(pod: Pod) -> Answer:
        budgeted = not dry_run and budgets_selecting(runtime.cluster, pod)
        async with one_by_one if budgeted else slots:
            return await runtime.evictor.evict(
                pod, cause, dry_run=dry_run, override_budget=pod.key in overrides
            )

    answers = await asyncio.gather(*map(evict, pods), return_exceptions=True)
    for answer in answers:
        if isinstance(answer, BaseException):
            raise answer
    return next((a for a in answers if isinstance(a, Answer) and not a.ok), None)


async def _rehearse(runtime: Runtime, gang: Gang, cause: str, overrides: Set[str]) -> Answer | None:
    """Why the members could not all go."""
    if runtime.evictor.halted:
        return _HALTED
    # Read afresh: the cache may not show yet what the gang before this one has spent.
    keys = {b.key for pod in gang.pods_to_evict for b in budgets_selecting(runtime.cluster, pod)}
    await asyncio.gather(*(runtime.api.get(PodDisruptionBudget, key) for key in keys))
    budgets = budgets_for(runtime.snapshot(), gang.pods_to_evict)
    pods = owing(budgets, gang)
    if refusal := budgets.refusal(pod for pod in pods if pod.key not in overrides):
        result = Result.REFUSED if refusal.code == Code.SEVERAL_BUDGETS else Result.BUDGET
        return Answer(result, refusal.message())
    return await evict_each(runtime, pods, cause, overrides, dry_run=True)


async def _stop_own(
    runtime: Runtime,
    gang: Gang,
    workload: Workload,
    reason: StopReason,
    message: str,
    overrides: Set[str],
) -> Answer:
    # Recorded first: a crash between two evictions must not leave half a gang running.
    status = set_condition(workload, workload.status, EVICTED, True, reason, message)
    marked = await write_status(runtime, workload, status)
    budgets = budgets_for(runtime.snapshot(), gang.pods_to_evict)
    pods = sorted(
        gang.pods_to_evict, key=lambda p: (p.key in overrides, not budgets.charged(p), p.key)
    )
    # One goes ahead alone: if a rival has just spent the budget, the gang is still whole.
    if refusal := await evict_each(runtime, pods[:1], CAUSES[reason], overrides):
        await write_status(runtime, marked, workload.status)
        return refusal
    await evict_each(runtime, pods[1:], CAUSES[reason], overrides)
    return Answer(Result.EVICTED)


async def _stop_kueue(
    runtime: Runtime, gang: Gang, reason: KueueReason, message: str, overrides: Set[str]
) -> Answer:
    """Evictions would count as failures of the Job, and the condition alone ignores budgets."""
    snapshot = runtime.snapshot()
    budgets = budgets_for(snapshot, gang.pods_to_evict)
    unpaid = (pod for pod in gang.pods_to_evict if pod.key not in overrides)
    for key, pods in sorted(budgets.charges(unpaid).items()):
        if not await debit(runtime.api, snapshot.cluster.all(PodDisruptionBudget)[key], pods):
            return Answer(Result.BUDGET, budgets.shortage(key).message())
    workload = gang.source
    for _ in range(_CONFLICT_TRIES):
        assert isinstance(workload, KueueWorkload)
        if runtime.evictor.halted:
            return _HALTED
        try:
            await mark_evicted(runtime.api, workload, reason, message)
        except StatusError as error:
            if error.status not in (404, 409):
                raise
        else:
            metrics.EVICTIONS.labels(CAUSES[reason]).inc(len(gang.pods_to_evict))
            return Answer(Result.EVICTED)
        await runtime.api.get(KueueWorkload, workload.key)
        latest = current(runtime, gang.source)
        if latest is None or latest.evicting:
            return Answer(Result.GONE)
        # Kueue may have begun a swap of its own: decide afresh.
        if _kueue_state(latest) != _kueue_state(gang):
            break
        workload = latest.source
    return _CHANGED


def _kueue_state(gang: Gang) -> object:
    return gang.admitted_at, gang.active, gang.assignment, gang.source.status.unhealthy_nodes
