"""Keeps stopped Workloads out of their queues for as long as that is of use, and no longer."""

import asyncio
from functools import partial

import structlog

from makeway.controllers.runtime import Controller, Runtime
from makeway.kube.client.api import Api
from makeway.kube.concurrency import retry_on_conflict
from makeway.model.core import PauseSwitch
from makeway.model.gangs.kueue_keep_out import LAPSES_AFTER, let_back_in, passed_on, renewal
from makeway.model.kueue import KueueWorkload
from makeway.model.meta import Stored
from makeway.model.policies.taint import TaintPolicy
from makeway.model.preemption import Preemption
from makeway.planning.kueue.readmission import (
    awaits_preemptor,
    is_on_its_way,
    needless_keep_out,
    requeue_time,
    room_for,
    successor_to_stop,
)

log = structlog.get_logger()

_LOOK_AGAIN = 2.0
_REST = 20
"""The looks at all Workloads that wait for room take one part in this many of the time."""
_HEAD_START = 60.0
"""How long room is left to a Workload that has been let in for it. It may get no quota."""
_WAITS = "Kept out of its queue until all its pods would fit. Its quota is free for others."


async def release(api: Api, workload: KueueWorkload, why: str, now: float) -> None:
    async def write(latest: KueueWorkload) -> None:
        if latest.kept_out and latest.uid == workload.uid:
            patch = {"status": let_back_in(latest, why, now)}
            await api.patch(latest, patch, subresource="status", locked=True)

    await retry_on_conflict(workload, write, partial(api.get, KueueWorkload, workload.key))


class KeepOutController(Controller):
    """Keyed by Workload. All that a restart needs is in the Workload's status."""

    name = "keep-out"
    runs_in_dry_run = False
    watches = (KueueWorkload, Preemption, TaintPolicy, PauseSwitch)

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._next_look: dict[str, float] = {}
        """By key, for those that have been found not to fit."""
        self._let_in: dict[str, tuple[KueueWorkload, float]] = {}
        """By key, those that have just been found to fit, and when."""

    def changed(self, old: Stored | None, new: Stored | None) -> None:
        obj = new or old
        if isinstance(obj, KueueWorkload):
            if obj.kept_out:
                self.enqueue(obj.key)
        elif not (isinstance(new, Preemption) and new.open):
            self.resync()

    def resync(self) -> None:
        for key in self.runtime.cluster.indexed(KueueWorkload, "kept-out"):
            self.enqueue(key)

    async def reconcile(self, key: str) -> float | None:
        runtime, now = self.runtime, self.runtime.clock.now()
        workload = runtime.cluster.get(KueueWorkload, key)
        if workload is None or not workload.kept_out:
            self._next_look.pop(key, None)
            return None
        if successor := successor_to_stop(runtime.cluster, workload, now):
            patch = {"status": passed_on(workload, successor, now)}
            await runtime.api.patch(successor, patch, subresource="status", locked=True)
            log.info("stopped", workload=successor.key, why=f"it has replaced {key}")
        if why := needless_keep_out(runtime.cluster, workload, now) or await self._room(workload):
            await release(runtime.api, workload, why, now)
            self._next_look.pop(key, None)
            if workload.active:
                log.info("requeued", workload=key, why=why)
                runtime.events.emit(workload, "Requeued", f"Back in its queue: {why}.")
            return None
        renew_at = requeue_time(workload) - LAPSES_AFTER / 2
        if now >= renew_at:
            await runtime.api.patch(
                workload, {"status": renewal(now)}, subresource="status", locked=True
            )
            return 0
        return max(min(renew_at, self._next_look.get(key, renew_at)) - runtime.clock.now(), 0)

    async def _room(self, workload: KueueWorkload) -> str:
        runtime, began = self.runtime, self.runtime.clock.now()
        if awaits_preemptor(workload) or began < self._next_look.get(workload.key, 0):
            return ""
        if why := await self._take_room(workload):
            return why
        if workload.key not in self._next_look:
            runtime.events.emit(workload, "KeptOut", _WAITS, warning=True)
        now = runtime.clock.now()
        rest = _REST * (now - began) * max(len(self._next_look), 1)
        self._next_look[workload.key] = now + min(max(_LOOK_AGAIN, rest), LAPSES_AFTER / 2)
        return ""

    async def _take_room(self, workload: KueueWorkload) -> str:
        """Two that were let in for the same room could each get half of it."""
        runtime = self.runtime
        self._let_in = {
            key: (other, at)
            for key, (other, at) in self._let_in.items()
            if key != workload.key and runtime.clock.now() < at + _HEAD_START
            if is_on_its_way(runtime.cluster, other)
        }
        known = set(self._let_in)
        ahead = [other for other, _ in self._let_in.values()]
        if why := await asyncio.to_thread(room_for, runtime.snapshot(), workload, ahead):
            if self._let_in.keys() - known:
                return await self._take_room(workload)
            self._let_in[workload.key] = workload, runtime.clock.now()
        return why
