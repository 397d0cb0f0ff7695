"""One operator process: a standby from the start, and the leader while it holds the Lease."""

import asyncio
import contextlib
import signal
import socket
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
import structlog

from makeway.controllers.eviction.rate_limit import RateLimit
from makeway.controllers.reservations import Reservations
from makeway.controllers.runtime import Controller, Runtime
from makeway.controllers.webhooks.registration import (
    Endpoint,
    WebhookRegistrar,
    watch_configurations,
)
from makeway.handlers import admission, health
from makeway.handlers.framework import Framework
from makeway.handlers.interpreter import freeze_heap, return_free_memory, tune_interpreter
from makeway.handlers.listening import Address, listen, serving
from makeway.handlers.term import LeaderTerm
from makeway.handlers.wiring import CONTROLLERS
from makeway.kube import metrics
from makeway.kube.actions.events import Events
from makeway.kube.actions.owner_events import owner_to_tell
from makeway.kube.client import preflight
from makeway.kube.client.api import Api
from makeway.kube.client.http import ApiClient, StatusError
from makeway.kube.client.login import Connection
from makeway.kube.clock import Clock
from makeway.kube.informer.cache import Cache
from makeway.kube.leader_election import Leadership, watch_lease
from makeway.kube.tls.certificates import Certificates
from makeway.kube.waiting import uptime
from makeway.kube.workqueue import WorkQueue
from makeway.model import keys
from makeway.model.errors import MakewayError
from makeway.model.meta import Stored
from makeway.model.settings import Settings

log = structlog.get_logger()

Job = Coroutine[Any, Any, None]


@dataclass(frozen=True, kw_only=True)
class ReplicaOptions:
    settings: Settings
    http_address: Address
    webhook_address: Address | None
    webhook_url: str | None
    scheduler_users: tuple[str, ...]
    lease_duration: float


def run(connection: Connection, options: ReplicaOptions) -> None:
    """Until SIGTERM or SIGINT. Raises MakewayError if it cannot start."""
    tune_interpreter()
    with contextlib.ExitStack() as stack:
        http = stack.enter_context(listen(options.http_address, "--http-address"))
        webhooks = None
        if options.webhook_address:
            webhooks = stack.enter_context(listen(options.webhook_address, "--webhook-address"))
        asyncio.run(Replica(connection, options).run(http, webhooks))


class Replica:
    def __init__(self, connection: Connection, options: ReplicaOptions) -> None:
        settings = options.settings
        self._options = options
        self._stopping = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []
        self._failure: BaseException | None = None
        self._term: LeaderTerm | None = None
        self._factories: list[Callable[[Runtime], Controller]] = list(CONTROLLERS)

        # The Lease and the watches have a client of their own, where no burst of writes is ahead.
        self._client = ApiClient(connection)
        self._lease = watch_lease(self._client, settings.namespace)
        published = {keys.SETTINGS: msgspec.json.encode(settings).decode()}
        self._leadership = leadership = Leadership(self._lease, options.lease_duration, published)
        self._writer = ApiClient(connection, may_write=lambda: leadership.leading)
        self._cache = Cache(self._client, settings.namespace)
        clock, events = Clock(), Events(self._writer, socket.gethostname())
        events.owner_to_tell = lambda obj, reason: owner_to_tell(self._cache.cluster, obj, reason)
        api = Api(self._writer, self._cache, on_refusal=events.write_refused)
        self._standby = Runtime(
            settings=settings,
            api=api,
            cache=self._cache,
            queue=WorkQueue(lambda: False),
            reservations=Reservations(),
            events=events,
            rate_limit=RateLimit(settings.max_evictions_per_minute, clock),
            clock=clock,
            leadership=leadership,
            webhook_api=Api(self._client, self._cache, on_refusal=events.write_refused),
            serves_webhooks=options.webhook_address is not None,
        )
        self._framework = Framework(connection, self._look_at)
        self._endpoint = Endpoint(settings.namespace, options.webhook_url, options.scheduler_users)
        self._certificates = Certificates(self._client, settings.namespace, self._endpoint.hosts())
        self._admission = admission.AdmissionServer(lambda: self._cache.synced)

    async def run(self, http: socket.socket, webhooks: socket.socket | None) -> None:
        self._catch_signals()
        self._export_gauges()
        probes = health.application(unhealthy=self._unhealthy, unready=self._unready)
        async with self._client, self._writer, serving(probes, http):
            self._spawn(self._start(webhooks))
            await self._stopping.wait()
            await self._stop()
        if isinstance(self._failure, StatusError) and self._failure.status == 403:
            raise MakewayError(f"a permission is missing: {self._failure}")
        if self._failure:
            raise self._failure

    async def _start(self, webhooks: socket.socket | None) -> None:
        settings, began = self._options.settings, uptime()
        await preflight.check(
            self._client, settings.namespace, dry_run=settings.dry_run, webhooks=bool(webhooks)
        )
        # The Lease first: if it is free by then, the lists hold all that any leader wrote.
        self._spawn(self._lease.reflector.run())
        await self._lease.synced()
        self._spawn(*self._cache.jobs(), self._standby.events.run())
        if webhooks:
            self._add_webhooks(webhooks)
        await self._cache.wait_fresh()
        freeze_heap()
        cluster, seconds = self._cache.cluster, round(uptime() - began, 2)
        log.info(
            "cache synced",
            nodes=len(cluster.nodes),
            pods=len(cluster.pods),
            seconds=seconds,
            kubernetes=cluster.server_version.git_version,
        )
        self._spawn(self._framework.run(on_start=self._catch_signals), return_free_memory())
        await self._campaign()

    def _add_webhooks(self, listener: socket.socket) -> None:
        registry, users = self._framework.registry, self._options.scheduler_users
        admission.register(registry, lambda: self._runtime, users)
        self._framework.settings.admission.server = self._admission
        certificates = self._certificates
        self._spawn(certificates.secret.reflector.run(), certificates.run(), self._serve(listener))
        if not self._options.settings.dry_run:
            configurations = watch_configurations(self._client)
            self._spawn(*(watched.reflector.run() for watched in configurations.values()))
            self._factories.append(
                lambda runtime: WebhookRegistrar(
                    runtime, self._endpoint, certificates, configurations
                )
            )

    async def _serve(self, listener: socket.socket) -> None:
        async with serving(self._admission.application, listener, self._certificates.tls):
            await asyncio.Event().wait()

    async def _campaign(self) -> None:
        leadership, ended = self._leadership, 0.0
        while True:
            if leadership.holder not in ("", leadership.identity):
                log.info("standing by", leader=leadership.holder)
            await leadership.acquire(lambda: self._cache.fresh and not self._stopping.is_set())
            log.info("leading", identity=leadership.identity)
            self._term = LeaderTerm(self._standby, self._factories)
            (term,) = self._spawn(self._term.run(since=max(ended, leadership.rival_until)))
            await leadership.keep()
            if self._stopping.is_set():
                return
            log.warning("lost the Lease")
            self._term = None
            term.cancel()
            await asyncio.wait([term])
            self._tasks.remove(term)
            metrics.forget_leader_gauges()
            ended = uptime()

    async def _stop(self) -> None:
        """Stop writing, then hand the Lease over, then wind down everything else."""
        if not self._failure:
            log.info("stopping")
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.3):
                await self._standby.events.flush()
        self._leadership.step_down()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(5):
                # A write still on its way could land after the next leader has read the state.
                await self._writer.settled()
                await self._leadership.release()
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks, timeout=5)

    def _spawn(self, *jobs: Job) -> list[asyncio.Task[None]]:
        """Run these until the process stops. If one fails, the process stops."""
        tasks = [asyncio.create_task(job) for job in jobs]
        for task in tasks:
            task.add_done_callback(self._stop_on_failure)
        self._tasks += tasks
        return tasks

    def _stop_on_failure(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and task.exception() and not self._stopping.is_set():
            self._failure = task.exception()
            self._stopping.set()

    def _catch_signals(self) -> None:
        """Called again after each start of Kopf, which takes the signals for itself."""
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._stopping.set)

    @property
    def _runtime(self) -> Runtime:
        return self._term.runtime if self._term else self._standby

    def _look_at(self, kind: type[Stored], key: str, resource_version: str) -> None:
        self._cache.expect(kind, resource_version)  # a second witness against a silent watch
        if self._term:
            self._term.look_at(kind, key)

    def _unhealthy(self) -> str | None:
        failing = self._cache.failing(longer_than=2 * self._options.lease_duration)
        return f"cannot watch {', '.join(failing)}" if failing else None

    def _unready(self) -> str | None:
        if self._stopping.is_set():
            return "stopping"
        if not self._cache.fresh:
            return "the cache is not in sync"
        if self._options.webhook_address and not (
            self._admission.attached and self._certificates.ready
        ):
            return "the webhooks do not answer yet"
        return None if self._leadership.holder else "no leader has been elected yet"

    def _export_gauges(self) -> None:
        cache = self._cache
        metrics.LEADER.set_function(lambda: self._leadership.leading)
        metrics.CACHE_FRESH.set_function(lambda: cache.fresh)
        metrics.CACHE_AGE.set_function(lambda: cache.age)
        for store in cache.stores:
            labels = store.kind.group, store.kind.plural
            metrics.CACHE_VERSION.labels(*labels).set_function(partial(getattr, store, "position"))
            metrics.CACHE_OBJECTS.labels(*labels).set_function(partial(len, store))
        metrics.PAUSED.set_function(lambda: cache.cluster.paused)
        metrics.UNREADABLE.set_function(lambda: len(cache.cluster.unreadable))
        metrics.TASKS.set_function(lambda: len(asyncio.all_tasks()))
