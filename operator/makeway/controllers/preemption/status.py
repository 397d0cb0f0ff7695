"""Writes Preemption records."""

from typing import Any

from msgspec.structs import replace

from makeway.controllers.conditions import with_condition
from makeway.kube.client.api import Api
from makeway.model.preemption import (
    OPEN_PHASES,
    Preemption,
    PreemptionStatus,
)


async def create_record(api: Api, record: Preemption) -> Preemption:
    status = _totalled(record.status, 1)
    body = {"metadata": {"name": record.name}, "spec": record.spec, "status": status}
    return await api.create(Preemption, body)


async def save_record(api: Api, record: Preemption, status: PreemptionStatus) -> Preemption:
    """Write the status if it has changed, provided that nobody else has written meanwhile."""
    if status == record.status:
        return record
    # With no status subresource, this very write raises the generation.
    status = _totalled(status, record.metadata.generation + 1)
    patch: list[Any] = [{"op": "add", "path": "/status", "value": status}]
    return await api.patch(record, patch, style="json", locked=True)


def _totalled(status: PreemptionStatus, generation: int) -> PreemptionStatus:
    complete = status.phase not in OPEN_PHASES
    return replace(
        status,
        reason=str(status.reason),
        evictions=sum(victim.removed for victim in status.victims),
        wasted_evictions=sum(victim.wasted for victim in status.victims),
        conditions=with_condition(
            status.conditions, "Complete", complete, status.reason, status.message, generation
        ),
    )
