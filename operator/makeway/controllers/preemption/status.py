"""Writes Preemption records, with the totals and labels that follow from their victims."""

from msgspec.structs import replace

from makeway.kube.client.api import Api
from makeway.model import keys
from makeway.model.conditions import stamped, with_condition
from makeway.model.preemption import (
    OPEN_PHASES,
    Preemption,
    PreemptionStatus,
)
from makeway.model.preemption_storage import packed

_VICTIM_NAMESPACE = f"victim-namespace.{keys.GROUP}/"
_POLICY = f"policy.{keys.GROUP}/"
_MOST_LABELS = 256
_LONGEST_LABEL_NAME = 63
_NAMED = 3


async def create_record(api: Api, record: Preemption, now: float) -> Preemption:
    status = packed(_totalled(record.status, 1, now))
    metadata = {"name": record.name, "labels": _labels(record, record.status)}
    body = {"metadata": metadata, "spec": record.spec, "status": status}
    return await api.create(Preemption, body)


async def save_record(
    api: Api, record: Preemption, status: PreemptionStatus, now: float, *, compress: bool = True
) -> Preemption:
    """Write the status if it has changed, provided that nobody else has written meanwhile."""
    if status == record.status:
        return record
    # With no status subresource, this very write raises the generation.
    written = _totalled(status, record.metadata.generation + 1, now)
    written = packed(written) if compress else written
    patch: list[object] = [{"op": "add", "path": "/status", "value": written}]
    if (labels := _labels(record, status)) != record.metadata.labels:
        patch.append({"op": "add", "path": "/metadata/labels", "value": labels})
    return await api.patch(record, patch, style="json", locked=True)


def _labels(record: Preemption, status: PreemptionStatus) -> dict[str, str]:
    """A field selector cannot look into a list, so each namespace and policy has a label."""
    victims = status.counted_victims
    policies = {record.spec.policy, *(name for victim in victims for name in victim.policies)}
    own = [_POLICY + name for name in sorted(policies) if 0 < len(name) <= _LONGEST_LABEL_NAME]
    own += sorted({_VICTIM_NAMESPACE + victim.namespace for victim in victims})
    labels = record.metadata.labels
    others = {k: v for k, v in labels.items() if not k.startswith((_POLICY, _VICTIM_NAMESPACE))}
    return others | dict.fromkeys(own[:_MOST_LABELS], "true")


def _victim_names(status: PreemptionStatus) -> str:
    names = [victim.key for victim in status.counted_victims]
    more = f",+{len(names) - _NAMED}" if len(names) > _NAMED else ""
    return ",".join(names[:_NAMED]) + more


def _totalled(status: PreemptionStatus, generation: int, now: float) -> PreemptionStatus:
    complete = status.phase not in OPEN_PHASES and not status.still_proposed
    victims = [victim for victim in status.victims if not victim.is_move]
    return replace(
        status,
        reason=str(status.reason),
        victim_names=_victim_names(status),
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
