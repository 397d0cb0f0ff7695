"""Keeps one Event about each preemption in its victims' namespaces for two days.

A tenant cannot read Preemptions, and the API server drops an Event an hour after its last write.
Writing one again needs no further permission, and puts no new kind of object in the namespace.
"""

import hashlib
import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import structlog

from makeway.controllers.runtime import Controller, Runtime
from makeway.kube.actions.owner_events import KEPT_REASON, on_owner
from makeway.kube.client.http import StatusError
from makeway.model import keys
from makeway.model.meta import OwnerReference, Stored
from makeway.model.preemption import Preemption, RecordedVictim
from makeway.model.preemption_storage import FinishedPreemption
from makeway.model.units import format_time
from makeway.planning.preemption.records import cause_for_victim, count

log = structlog.get_logger()

_KEPT = 48 * 3600
_PERIOD = 25 * 60  # one renewal can be missed within the hour
_MOST_RECORDS = 2000
_MOST_PODS = 500
_RENEWED_AT = f"{keys.GROUP}/renewed-at"


class EventRenewer(Controller):
    """Keyed by Preemption."""

    name = "kept-events"
    workers = 1
    watches = (Preemption,)

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._renewed: dict[str, float] = {}

    def changed(self, old: Stored | None, new: Stored | None) -> None:
        record = self.runtime.cluster.get(FinishedPreemption, new.key) if new else None
        if record and self._is_kept(record):
            self.enqueue(record.key)

    def resync(self) -> None:
        records = filter(self._is_kept, self.runtime.cluster.all(FinishedPreemption).values())
        newest = heapq.nlargest(_MOST_RECORDS, records, key=lambda record: record.finished_at)
        self._renewed = {record.key: self._renewed.get(record.key, 0) for record in newest}
        for key, renewed in self._renewed.items():
            if self.runtime.clock.now() >= renewed + _PERIOD:
                self.enqueue(key)

    def _is_kept(self, record: FinishedPreemption) -> bool:
        """At first, the Events of the evictions themselves are there."""
        age = self.runtime.clock.now() - record.finished_at
        return bool(record.evictions) and _PERIOD <= age < _KEPT

    async def reconcile(self, key: str) -> None:
        record, now = await self.runtime.api.get(Preemption, key), self.runtime.clock.now()
        for event in _events_of(record) if record else ():
            try:
                await self._write(event, now)
            except StatusError as error:
                if error.transient:
                    raise
                log.debug("an Event was refused", cause=str(error))  # as when its namespace is gone
        self._renewed[key] = now

    async def _write(self, event: dict[str, Any], now: float) -> None:
        client, metadata = self.runtime.api.client, event["metadata"]
        path = f"/api/v1/namespaces/{metadata['namespace']}/events"
        try:
            await client.request(
                "PATCH",
                f"{path}/{metadata['name']}",
                body={"metadata": {"annotations": {_RENEWED_AT: format_time(now)}}},
                content_type="application/merge-patch+json",
            )
        except StatusError as error:
            if error.status != 404:
                raise
            await client.request("POST", path, body=event)


def _events_of(record: Preemption) -> Iterator[dict[str, Any]]:
    by_owner: dict[tuple[str, OwnerReference], list[RecordedVictim]] = defaultdict(list)
    for victim in record.status.victims:
        if victim.removed:
            itself = OwnerReference(api_version="v1", kind="Pod", name=victim.name, uid=victim.uid)
            by_owner[victim.namespace, victim.owner or itself].append(victim)
    for (namespace, owner), victims in by_owner.items():
        digest = hashlib.sha256(f"{record.uid}/{owner.uid}/{owner.name}".encode()).hexdigest()
        at = victims[0].evicted_at or record.status.finished_at
        event = {
            "metadata": {"name": f"makeway.{digest[:24]}", "namespace": namespace},
            "involvedObject": {"namespace": namespace},
            "type": "Normal",  # whoever alerts on warnings has heard of it already
            "reason": KEPT_REASON,
            "message": _message(record, victims),
            "count": 1,
            **dict.fromkeys(
                ("firstTimestamp", "lastTimestamp"), at and format_time(at.timestamp())
            ),
            "source": {"component": "makeway"},
        }
        yield on_owner(event, owner, (victim.name for victim in victims[:_MOST_PODS]))


def _message(record: Preemption, victims: Sequence[RecordedVictim]) -> str:
    first = victims[0]
    who = f"pod {first.name}" if len(victims) == 1 else count(len(victims), "pod")
    cause = cause_for_victim(record.spec.preemptor, record.name, first)
    return f"{'Moved' if first.is_move else 'Evicted'} {who} {cause}"
