"""One term as the leader: its controllers, and the queue and reservations that end with it."""

import asyncio
import dataclasses
from collections.abc import Callable, Iterable

import structlog

from makeway.controllers.reservations import Reservations
from makeway.controllers.runtime import Controller, Runtime
from makeway.kube.workqueue import WorkQueue
from makeway.model.meta import Stored
from makeway.model.pod import Pod

log = structlog.get_logger()

_RESYNC_SECONDS = 60


class LeaderTerm:
    def __init__(
        self, standby: Runtime, factories: Iterable[Callable[[Runtime], Controller]]
    ) -> None:
        queue = WorkQueue(lambda: standby.leadership.leading and standby.cache.fresh)
        self.runtime = dataclasses.replace(standby, queue=queue, reservations=Reservations())
        self._factories = factories
        self._controllers: list[Controller] = []

    async def run(self, since: float) -> None:
        """Reconcile until cancelled. `since` is when the last term ended, whoever's it was."""
        cache, queue = self.runtime.cache, self.runtime.queue
        # Planning without the last leader's records would pick a second set of victims.
        await cache.catch_up(since)
        await cache.wait_fresh()
        try:
            self._start()
            log.info("reconciling")
            while True:
                self._resync()
                await asyncio.sleep(_RESYNC_SECONDS)
                await cache.wait_fresh()
        finally:
            self._controllers = []
            cache.unsubscribe_all()
            await queue.close()

    def look_at(self, kind: type[Stored], key: str) -> None:
        for controller in self._controllers:
            try:
                controller.look_at(kind, key)
            except Exception:
                log.exception("a controller failed on a change", controller=controller.name)

    def _start(self) -> None:
        cache, queue = self.runtime.cache, self.runtime.queue
        dry_run = self.runtime.settings.dry_run
        controllers = (factory(self.runtime) for factory in self._factories)
        self._controllers = [each for each in controllers if each.runs_in_dry_run or not dry_run]
        cache.subscribe(Pod, self._pod_changed)
        for controller in self._controllers:
            queue.register(controller.name, controller.reconcile, controller.workers)
            for kind in controller.watches:
                cache.subscribe(kind, controller.changed)
        cache.on_fresh = queue.wake
        cache.on_readable = cache.on_version = self._reconsider

    def _pod_changed(self, old: Stored | None, new: Stored | None) -> None:
        runtime = self.runtime
        runtime.unseen_allocations.pod_changed(runtime.cluster, runtime.clock.now(), old, new)

    def _reconsider(self) -> None:
        for controller in self._controllers:
            controller.reconsider()

    def _resync(self) -> None:
        self.runtime.events.forget_deleted(self.runtime.cluster)
        for controller in self._controllers:
            try:
                controller.resync()
            except Exception:
                log.exception("a controller failed to resync", controller=controller.name)
