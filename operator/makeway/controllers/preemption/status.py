"""Writes Preemption records."""

from msgspec.structs import replace

from makeway.kube.client.api import Api
from makeway.model.conditions import stamped, with_condition
from makeway.model.preemption import (
    OPEN_PHASES,
    Preemption,
    PreemptionStatus,
)
from makeway.model.preemption_storage import packed


async def create_record(api: Api, record: Preemption, now: float) -> Preemption:
    status = packed(_totalled(record.status, 1, now))
    body = {"metadata": {"name": record.name}, "spec": record.spec, "status": status}
    return await api.create(Preemption, body)


async def save_record(
    api: Api, record: Preemption, status: PreemptionStatus, now: float, *, compress: bool = True
) -> Preemption:
    """Write the status if it has changed, provided that nobody else has written meanwhile."""
    if status == record.status:
        return record
    # With no status subresource, this very write raises the generation.
    status = _totalled(status, record.metadata.generation + 1, now)
    status = packed(status) if compress else status
    return await api.replace_status(record, status, subresource="")


def _totalled(status: PreemptionStatus, generation: int, now: float) -> PreemptionStatus:
    complete = status.phase not in OPEN_PHASES
    victims = [victim for victim in status.victims if not victim.is_move]
    return replace(
        status,
        reason=str(status.reason),
        evictions=sum(victim.removed for victim in victims),
        moves=sum(victim.removed and victim.is_move for victim in status.victims),
        wasted_evictions=sum(victim.wasted for victim in victims),
        conditions=stamped(
            with_condition(
                status.conditions, "Complete", complete, status.reason, status.message, generation
            ),
            now,
        ),
    )
