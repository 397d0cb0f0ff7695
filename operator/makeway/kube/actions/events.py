"""Kubernetes Events, sent in the background and without repeats."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

import structlog

from makeway.kube.actions.owner_events import news_for_owner, on_owner
from makeway.kube.client.api import NO_ANSWER
from makeway.kube.client.http import ApiClient, NotLeader, StatusError, Unreachable
from makeway.kube.clock import Clock
from makeway.model.cluster import Cluster
from makeway.model.gangs.gang import event_subject
from makeway.model.kinds import KIND_OF
from makeway.model.meta import OwnerReference, Stored
from makeway.model.units import format_time

log = structlog.get_logger()

WRITE_REFUSED = "WriteRefused"

_REPEAT_AFTER = 45 * 60  # the API server keeps an Event for an hour
_BURST = 20
_REFILL_SECONDS = 60
_REMEMBERED = 20_000
_BACKLOG = 10_000
_SENDERS = 4
_PATIENCE = 20
_RETRY_DELAYS = (0.2, 1, 3, 10)
_MAX_MESSAGE = 1024


class _Last(NamedTuple):
    kind: type[Stored]
    key: str
    message: int
    at: float
    allowance: float


class Events:
    def __init__(self, client: ApiClient, instance: str = "", clock: Clock | None = None) -> None:
        self._clock = clock or Clock()
        self._client = client
        self._instance = instance
        self.owner_to_tell: Callable[[Stored, str], OwnerReference | None] = lambda *_: None
        self._last: OrderedDict[tuple[str, str], _Last] = OrderedDict()
        self._backlog: asyncio.Queue[tuple[float, dict[str, Any]]] = asyncio.Queue(_BACKLOG)

    def emit(self, obj: Stored, reason: str, message: str, *, warning: bool = False) -> None:
        """Returns at once. Dropped if it repeats the object's last Event of that reason."""
        obj = event_subject(obj)
        if not self._backlog.full() and self._is_news(obj, reason, message):
            self._backlog.put_nowait(
                (self._clock.monotonic(), self._event(obj, reason, message, warning))
            )
            self._emit_on_owner(obj, reason, message, warning)

    def _emit_on_owner(self, obj: Stored, reason: str, message: str, warning: bool) -> None:
        owner = None if self._backlog.full() else self.owner_to_tell(obj, reason)
        if owner and self._is_news(obj, reason, news_for_owner(obj, reason, message), owner.uid):
            message = f"{KIND_OF[type(obj)].name} {obj.name}: {message}"
            event = on_owner(self._event(obj, reason, message, warning), owner, [obj.name])
            self._backlog.put_nowait((self._clock.monotonic(), event))

    def write_refused(self, obj: Stored, error: StatusError) -> None:
        message = f"The API server refused makeway's write: {error}"
        if error.reason == NO_ANSWER:
            message = f"makeway's write failed: {error}"
        self.emit(obj, WRITE_REFUSED, message, warning=True)

    async def run(self) -> None:
        await asyncio.gather(*(self._send_forever() for _ in range(_SENDERS)))

    async def flush(self) -> None:
        await self._backlog.join()

    def forget_deleted(self, cluster: Cluster) -> None:
        """Keep what was said of an object only for as long as it could be said again."""
        settled = self._clock.monotonic() - _REFILL_SECONDS
        for (uid, reason), last in list(self._last.items()):
            obj = cluster.get(last.kind, last.key)
            if last.at < settled and not (obj and obj.uid == uid):
                del self._last[uid, reason]

    def _is_news(self, obj: Stored, reason: str, message: str, uid: str = "") -> bool:
        subject, now, allowance = (uid or obj.uid, reason), self._clock.monotonic(), float(_BURST)
        if last := self._last.get(subject):
            allowance = min(_BURST, last.allowance + (now - last.at) / _REFILL_SECONDS)
            if allowance < 1 or (last.message == hash(message) and now - last.at < _REPEAT_AFTER):
                return False
        self._last[subject] = _Last(type(obj), obj.key, hash(message), now, allowance - 1)
        self._last.move_to_end(subject)
        if len(self._last) > _REMEMBERED:
            self._last.popitem(last=False)
        return True

    def _event(self, obj: Stored, reason: str, message: str, warning: bool) -> dict[str, Any]:
        kind, now = KIND_OF[type(obj)], format_time(self._clock.now())
        if len(message) > _MAX_MESSAGE:
            message = message[: _MAX_MESSAGE - 3] + "..."
        return {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {
                "name": f"{obj.name[:200].rstrip('.-')}.{time.time_ns():x}",
                "namespace": obj.namespace or "default",
            },
            "involvedObject": {
                "apiVersion": self._client.api_version(kind),
                "kind": kind.name,
                "namespace": obj.namespace,
                "name": obj.name,
                "uid": obj.uid,
            },
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message,
            "count": 1,
            "firstTimestamp": now,
            "lastTimestamp": now,
            "source": {"component": "makeway"},
            "reportingComponent": "makeway",
            "reportingInstance": self._instance,
        }

    async def _send_forever(self) -> None:
        while True:
            since, event = await self._backlog.get()
            try:
                # Nothing waits for an Event, while a preemptor waits for each of the other writes.
                latest = since + _PATIENCE
                while self._client.busy and self._clock.monotonic() < latest:  # noqa: ASYNC110
                    await asyncio.sleep(0.1)
                await self._send(event)
            finally:
                self._backlog.task_done()

    async def _send(self, event: dict[str, Any]) -> None:
        path = f"/api/v1/namespaces/{event['metadata']['namespace']}/events"
        for delay in _RETRY_DELAYS:
            try:
                await self._client.request("POST", path, body=event)
                return
            except NotLeader:
                break
            except Unreachable:
                pass
            except StatusError as error:
                if not error.transient:  # it landed after all, or its namespace is going
                    log.debug("an Event was refused", cause=str(error))
                    return
            await asyncio.sleep(delay)
        # It was never said, so saying it later is no repeat.
        self._last.pop((event["involvedObject"]["uid"], event["reason"]), None)
