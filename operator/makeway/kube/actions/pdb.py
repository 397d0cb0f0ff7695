"""Spending a PodDisruptionBudget for pods that something other than the Eviction API removes."""

import time
from collections.abc import Sequence

from makeway.kube.client.api import Api
from makeway.kube.client.http import StatusError
from makeway.model.core import PodDisruptionBudget
from makeway.model.pod import Pod
from makeway.model.units import format_time

_TRIES = 5


async def debit(api: Api, budget: PodDisruptionBudget, pods: Sequence[Pod]) -> bool:
    """Charge all of the pods as the Eviction API would, or none if the budget is short.

    A pod that has been charged already costs nothing, so a retry is safe.
    """
    for _ in range(_TRIES):
        status = budget.status
        names = [pod.name for pod in pods if pod.name not in status.disrupted_pods]
        if not names:
            return True
        stale = status.observed_generation < budget.metadata.generation
        if stale or status.disruptions_allowed < len(names):
            return False
        change = {
            "disruptionsAllowed": status.disruptions_allowed - len(names),
            "disruptedPods": dict.fromkeys(names, format_time(time.time())),
        }
        try:
            await api.patch(budget, {"status": change}, subresource="status", locked=True)
        except StatusError as error:
            if error.status not in (404, 409):
                raise
        else:
            return True
        live = await api.get(PodDisruptionBudget, budget.key)
        if live is None:
            return True
        budget = live
    return False
