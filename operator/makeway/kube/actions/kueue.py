"""The one write that makeway makes to a Kueue Workload: the condition that has Kueue stop it."""

import time
from typing import Literal

from makeway.kube.client.api import Api
from makeway.model.kueue import KueueWorkload
from makeway.model.meta import Condition
from makeway.model.units import to_datetime
from makeway.model.workloads import EVICTED

KueueReason = Literal["Preempted", "NodeFailures"]
"""Kueue requeues a Workload that was evicted for these reasons, and for no other of ours."""


async def mark_evicted(
    api: Api, workload: KueueWorkload, reason: KueueReason, message: str
) -> None:
    """Raises StatusError 409 if the Workload has changed since it was read."""
    evicted = Condition(
        type=EVICTED,
        status="True",
        reason=reason,
        message=message,
        last_transition_time=to_datetime(int(time.time())),
        observed_generation=workload.metadata.generation,
    )
    others = [condition for condition in workload.status.conditions if condition.type != EVICTED]
    body = {"status": {"conditions": [*others, evicted]}}
    await api.patch(workload, body, subresource="status", locked=True)
