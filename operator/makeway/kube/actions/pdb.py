"""Spending a PodDisruptionBudget for pods that something other than the Eviction API removes."""

from collections.abc import Sequence
from functools import partial

from makeway.kube.client.api import Api
from makeway.kube.client.http import StatusError
from makeway.kube.concurrency import retry_on_conflict
from makeway.model.core import PodDisruptionBudget
from makeway.model.pod import Pod
from makeway.model.units import format_time
from makeway.planning.pdb import is_stale


async def debit(api: Api, budget: PodDisruptionBudget, pods: Sequence[Pod], now: float) -> bool:
    """Charge all of the pods as the Eviction API would, or none if the budget is short.

    A pod that has been charged already costs nothing, so a retry is safe.
    """
    paid = True

    async def charge(latest: PodDisruptionBudget) -> None:
        nonlocal paid
        names = [pod.name for pod in pods if pod.name not in latest.status.disrupted_pods]
        left = latest.status.disruptions_allowed - len(names)
        paid = not names or (left >= 0 and not is_stale(latest))
        if names and paid:
            disrupted = dict.fromkeys(names, format_time(now))
            change = {"disruptionsAllowed": left, "disruptedPods": disrupted}
            await api.patch(latest, {"status": change}, subresource="status", locked=True)

    try:
        await retry_on_conflict(budget, charge, partial(api.get, PodDisruptionBudget, budget.key))
    except StatusError as error:
        if not error.outdated:
            raise
        return False
    return paid
