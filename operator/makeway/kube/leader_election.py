"""Leader election on a Lease.

No clock is compared with another's. The leader counts its time from before it sent a renewal, a
standby from after it saw one, and the leader stops short of the full duration: so the leader has
always stopped writing by the time a standby takes over.
"""

import asyncio
import math
import secrets
import socket
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

import structlog

from makeway.kube.client.http import ApiClient, StatusError
from makeway.kube.informer.single_object import WatchedObject
from makeway.kube.waiting import uptime
from makeway.model import keys
from makeway.model.errors import MakewayError
from makeway.model.meta import Object, Shape, epoch

log = structlog.get_logger()

_TRUSTED = 0.8  # the part of the duration for which a renewal lets the leader write
_RENEW_EVERY = 0.2
_RETRY_EVERY = 0.03


class LeaseSpec(Shape, frozen=True):
    holder_identity: str | None = None
    lease_duration_seconds: int = 0
    renew_time: datetime | None = None
    lease_transitions: int = 0


class Lease(Object, frozen=True):
    spec: LeaseSpec = LeaseSpec()


def watch_lease(client: ApiClient, namespace: str) -> WatchedObject[Lease]:
    return WatchedObject(client, Lease, "leases.coordination.k8s.io", keys.LEASE, namespace)


class Leadership:
    """`annotations` are published on the Lease while this replica holds it."""

    def __init__(
        self, lease: WatchedObject[Lease], duration: float, annotations: Mapping[str, str]
    ) -> None:
        self.identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self.rival_until = 0.0
        """The `uptime` after which no other replica that we have seen can have written."""
        self._lease = lease
        self._duration = duration
        self._annotations = dict(annotations)
        self._held_until = 0.0
        self._rival_alive_until = 0.0
        self._seen: LeaseSpec | None = None
        lease.on_change = self._observe

    @property
    def leading(self) -> bool:
        return uptime() < self._held_until

    @property
    def leader_alive(self) -> bool:
        """Whether some replica, this one or another, is renewing the Lease."""
        return self.leading or uptime() < self._rival_alive_until

    @property
    def holder(self) -> str:
        lease = self._lease.current
        return (lease and lease.spec.holder_identity) or ""

    async def acquire(self, eligible: Callable[[], bool]) -> None:
        """Return as the leader."""
        while not self.leading:
            wait = self.rival_until - uptime()
            if wait <= 0:
                wait = _RETRY_EVERY * self._duration
                if eligible() and (until := await self._claim(self._duration)):
                    self._held_until = until
                    continue
            await self._lease.changed.wait(wait)

    async def keep(self) -> None:
        """Renew the Lease, and return once it is no longer certainly held."""
        renew_at = self._held_until - (_TRUSTED - _RENEW_EVERY) * self._duration
        while self.leading:
            if uptime() < renew_at:
                await self._lease.changed.wait(min(renew_at, self._held_until) - uptime())
                continue
            # Short of the time left, so that one dead connection does not cost the Lease.
            until = await self._claim(min(self._held_until - uptime(), self._duration / 3))
            if until and self.leading:  # a lapse ends the term, even if nobody took over
                self._held_until = until
                renew_at = until - (_TRUSTED - _RENEW_EVERY) * self._duration
            else:
                renew_at = uptime() + _RETRY_EVERY * self._duration

    def step_down(self) -> None:
        """Stop writing, at once."""
        self._held_until = 0

    async def release(self) -> None:
        """Step down, and let a standby take over without waiting."""
        self.step_down()
        for _ in range(3):  # a renewal that was cut off may have landed
            if self.holder != self.identity:
                return
            try:
                await self._lease.write({"spec": {"holderIdentity": None}})
            except MakewayError as error:
                log.debug("cannot release the Lease", cause=str(error))

    async def _claim(self, timeout: float) -> float | None:
        """Take or renew the Lease. Returns until when that lets us write."""
        began = uptime()
        try:
            async with asyncio.timeout(timeout):
                await self._lease.write(self._record())
        except (MakewayError, TimeoutError) as error:
            if not (isinstance(error, StatusError) and error.status == 409):
                log.warning("cannot write the Lease", cause=str(error) or "no answer in time")
            return None
        return began + _TRUSTED * self._duration if self.holder == self.identity else None

    def _record(self) -> dict[str, Any]:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec: dict[str, Any] = {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": math.ceil(self._duration),
            "renewTime": now,
        }
        if self.holder != self.identity:
            lease = self._lease.current
            spec["acquireTime"] = now
            spec["leaseTransitions"] = lease.spec.lease_transitions + 1 if lease else 0
        return {"metadata": {"annotations": self._annotations}, "spec": spec}

    def _observe(self) -> None:
        lease, now = self._lease.current, uptime()
        if self.holder != self.identity:
            self.step_down()
        # Deleting the Lease does not stop its holder, so that changes nothing for a standby.
        if lease is None or lease.spec == self._seen:
            return
        spec = self._seen = lease.spec
        first_sight = not self._lease.reflector.synced
        if not spec.holder_identity:
            # Released before we came, or else just now, with the last writes still on their way.
            self.rival_until = 0 if first_sight else now
            self._rival_alive_until = 0
        elif spec.holder_identity != self.identity:
            self.rival_until = self._rival_alive_until = now + spec.lease_duration_seconds
            if first_sight:  # its holder may be long dead; only the webhook relies on this guess
                self._rival_alive_until -= max(0, time.time() - (epoch(spec.renew_time) or 0))
