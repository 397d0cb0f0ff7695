"""The guard's answer when the stock scheduler sets out to preempt a pod."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from makeway.controllers.runtime import Runtime
from makeway.kube import metrics
from makeway.kube.actions.pdb import debit
from makeway.model.cluster import Cluster
from makeway.planning.policy import Policies
from makeway.planning.preemption.guard import Guard

GUARDED = "Guarded"
_THREADS = ThreadPoolExecutor(2, "guard")
"""Not the planners' threads: a review that waited for one would time out, and fail open."""
_PATIENCE = 1.5
"""Seconds for a verdict. Waiting pods with costly selectors must not make the guard fail open."""


def wanted(cluster: Cluster) -> bool:
    """Whether any enforced policy asks for the guard."""
    return Policies(cluster).guarding


async def refusal(runtime: Runtime, pod_key: str, uid: str, *, dry_run: bool) -> str | None:
    """Why the scheduler may not have this pod, in words that name nothing of its namespace.

    The scheduler copies them into the preemptor's status, which another tenant may read.
    """
    snapshot = runtime.snapshot()
    pod = snapshot.cluster.pod(pod_key, uid)
    guard = Guard(snapshot, Policies(snapshot.cluster))
    if pod is None or not guard.guards(pod) or guard.paid_for(pod):
        return None
    budget = guard.budgets.charged(pod)
    try:
        verdict = asyncio.get_running_loop().run_in_executor(_THREADS, guard.verdict, pod)
        reason, past_budget = await asyncio.wait_for(verdict, _PATIENCE)
    except TimeoutError:
        guard = Guard(snapshot, Policies(snapshot.cluster))  # the thread still uses the other
        reason, past_budget = guard.worst_case(pod), False
    # Spending the budget on the API server settles races with other preemptions and replicas.
    pays = not (reason or past_budget or dry_run)
    if pays and budget and not await debit(runtime.webhook_api, budget, [pod], snapshot.now):
        reason = guard.budgets.shortage(budget.key)
    if reason is None:
        return None
    metrics.GUARD_REFUSALS.inc()
    message = f"makeway guards this pod from the scheduler's preemption ({reason.code})"
    runtime.events.emit(pod, GUARDED, f"{message}: {reason.message(pod.namespace)}")
    return message
