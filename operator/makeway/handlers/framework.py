"""Runs Kopf inside the operator: its watches say when to look, and it serves the webhooks.

Kopf writes nothing. It has only `on.event` and admission handlers, no peering and no Events.
"""

import asyncio
import itertools
import time
from collections.abc import Callable, Collection
from typing import Any

import aiohttp
import kopf
import structlog
from kopf._core.engines.peering import Identity
from kopf._core.reactor.inventory import ResourceMemories, ResourceMemory
from yarl import URL

from makeway.handlers.pod_watch import filter_pod_watch
from makeway.kube.client.http import USER_AGENT
from makeway.kube.client.login import Connection, Credentials
from makeway.model.kinds import KIND_OF, Kind
from makeway.model.meta import Stored, key_of
from makeway.model.node import Node
from makeway.model.pod import Pod
from makeway.model.policies.placement import PlacementPolicy
from makeway.model.policies.preemption import PreemptionPolicy
from makeway.model.policies.taint import TaintPolicy
from makeway.model.workloads import Workload

log = structlog.get_logger()

LookAt = Callable[[type[Stored], str, str], None]
"""Called with an object's kind, key and resource version."""

_WATCHED = (Node, Pod, PreemptionPolicy, TaintPolicy, PlacementPolicy, Workload)
_RETRY_SECONDS = 1.0
_MAX_RESTART_SECONDS = 60.0


class NoMemories(ResourceMemories):
    """Kopf forgets an object only when it sees it deleted, so what it remembers leaks.

    It never sees the deletion of a pod that it has only reviewed, nor of anything deleted between
    two of its watches. Our handlers keep no state, so it need remember nothing.
    """

    async def recall(self, raw_body: kopf.RawBody, **options: Any) -> ResourceMemory:
        return await super().recall(raw_body, ephemeral=True)


class _NoDiffs(kopf.DiffBaseStorage):
    """Saves the deep copies that Kopf makes of each object, for handlers that we do not have."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        pass


class Framework:
    def __init__(self, connection: Connection, look_at: LookAt) -> None:
        self.registry = kopf.OperatorRegistry()
        self.settings = _settings()
        self._connection = connection
        self._used: Credentials | None = None
        self._session: aiohttp.ClientSession | None = None
        self._roots: Collection[asyncio.Task[Any]] = ()
        self._stop_flag = asyncio.Event()
        kopf.on.login(registry=self.registry, id="login")(self._login)
        for stored in _WATCHED:
            _on_event(self.registry, KIND_OF[stored], look_at)

    async def run(self, on_start: Callable[[], None]) -> None:
        """Start Kopf again whenever it gives up, as it does over an expired continue token.

        `kopf.operator` would cancel our tasks along with its own, hence `spawn_tasks`.
        """
        delay = _RETRY_SECONDS
        try:
            while True:
                self._used, began = None, time.monotonic()
                self._roots = await kopf.spawn_tasks(
                    registry=self.registry,
                    settings=self.settings,
                    memories=NoMemories(),
                    # Unused without peering. Kopf's own fails for a uid that has no passwd entry.
                    identity=Identity("makeway"),
                    standalone=True,
                    clusterwide=True,
                    stop_flag=self._stop_flag,
                )
                on_start()
                done, _ = await asyncio.wait(self._roots, return_when=asyncio.FIRST_COMPLETED)
                causes = [_cause(task.exception()) for task in done if not task.cancelled()]
                log.warning("restarting Kopf", cause="; ".join(causes))
                await self._wind_down()
                is_repeat = time.monotonic() - began < _MAX_RESTART_SECONDS
                delay = min(2 * delay, _MAX_RESTART_SECONDS) if is_repeat else _RETRY_SECONDS
                await asyncio.sleep(delay)
        finally:
            await self._wind_down()

    async def _wind_down(self) -> None:
        """Kopf abandons its other watchers when one fails, and may swallow a cancellation."""
        self._stop_flag.set()
        while running := [task for task in (*self._roots, *_watchers()) if not task.done()]:
            for task in running:
                task.cancel()
            await asyncio.wait(running, timeout=_RETRY_SECONDS)
        await asyncio.gather(*self._roots, return_exceptions=True)
        self._stop_flag.clear()
        if self._session:
            await self._session.close()

    async def _login(self, **_: Any) -> kopf.AiohttpSession:
        """Kopf asks at its start, and then after each 401."""
        credentials = await self._connection.credentials()
        if credentials == self._used:
            credentials = await self._connection.refresh(credentials)
        if credentials == self._used:
            await asyncio.sleep(_RETRY_SECONDS)
        self._used = credentials

        async def log_in(
            request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
        ) -> aiohttp.ClientResponse:
            # Not among the session's headers, which aiohttp also sends to a proxy, in the clear.
            if request.url.origin() == URL(credentials.server).origin():
                request.headers.extend(credentials.headers)
            request.server_hostname = credentials.tls_server_name
            return await send(request)

        # A session, since Kopf stops for good if it is given the same ConnectionInfo twice.
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=credentials.tls),
            headers={"User-Agent": f"{USER_AGENT} kopf"},
            proxy=credentials.proxy,
            middlewares=[log_in, filter_pod_watch],
        )
        return kopf.AiohttpSession(server=credentials.server, aiohttp_session=self._session)


def _cause(error: BaseException | None) -> str:
    if isinstance(error, aiohttp.ClientHttpProxyError):  # its own text has the proxy's password
        return f"the proxy answered {error.status}"
    return str(error)


def _watchers() -> list[asyncio.Task[Any]]:
    return [task for task in asyncio.all_tasks() if task.get_name().startswith("watcher for ")]


def _on_event(registry: kopf.OperatorRegistry, kind: Kind, look_at: LookAt) -> None:
    @kopf.on.event(kind.group, kind.versions[0], kind.plural, id=kind.plural, registry=registry)
    async def look(**cause: Any) -> None:
        metadata = cause["event"]["object"]["metadata"]
        key = key_of(metadata.get("namespace", ""), metadata["name"])
        look_at(kind.stored, key, metadata["resourceVersion"])


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True  # it would read every CRD in the cluster
    settings.process.ultimate_exiting_timeout = None
    settings.persistence.finalizer = "makeway.dev/never-set"  # Kopf strips its default one
    settings.persistence.diffbase_storage = _NoDiffs()
    settings.networking.error_backoffs = itertools.repeat(_RETRY_SECONDS)
    settings.networking.connect_timeout = 10
    settings.networking.request_timeout = 30
    settings.queueing.idle_timeout = 1
    settings.queueing.exit_timeout = 0.2
    settings.watching.field_selectors["", "v1", "pods"] = "spec.nodeName="
    settings.watching.chunk_size = 250
    settings.watching.reconnect_backoff = _RETRY_SECONDS
    settings.watching.server_timeout = 30
    settings.watching.client_timeout = 35
    return settings
