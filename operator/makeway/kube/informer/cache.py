"""The read cache: one live view of every kind that decisions depend on."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import replace
from functools import partial
from typing import Any

import structlog

from makeway.kube.client.http import ApiClient
from makeway.kube.informer.reflector import Reflector
from makeway.kube.informer.store import Listener, Store, version_of
from makeway.kube.waiting import Signal, uptime
from makeway.model import keys
from makeway.model.cluster import Cluster
from makeway.model.core import PauseSwitch
from makeway.model.errors import MakewayError
from makeway.model.kinds import KIND_OF, KINDS, Kind
from makeway.model.meta import Object, Stored
from makeway.model.versions import version_warning

log = structlog.get_logger()

_VERSION_PERIOD = 300
_VERSION_RETRY = 10
_VERSION_PATIENCE = 5


class CustomResourceDefinition(Object, frozen=True):
    pass


class Cache:
    def __init__(self, client: ApiClient, namespace: str) -> None:
        self.cluster = Cluster()
        """Live, so for the event loop only: fork it for a thread, or to keep across an await."""
        self.fresh = False
        """Whether every kind is listed, and no watch is dead or behind."""
        self.synced = False
        """Whether it has ever been fresh."""
        self.on_fresh: Callable[[], None] = lambda: None
        self.on_readable: Callable[[], None] = lambda: None
        """Called when an object that could not be read has been corrected or deleted."""
        self.on_version: Callable[[], None] = lambda: None
        """Called when `cluster.server_version` has changed."""
        self._client = client
        self._version_asked = False
        self._state = Signal()
        self._listeners: dict[type[Stored], list[Listener]] = {kind.stored: [] for kind in KINDS}
        self._reflectors: dict[type[Stored], Reflector] = {}
        for kind in KINDS:
            store = Store(kind, self.cluster, partial(_announce, self._listeners[kind.stored]))
            store.on_readable = lambda: self.on_readable()
            is_pause = kind.stored is PauseSwitch
            self._reflectors[kind.stored] = Reflector(
                client,
                store,
                namespace=namespace if is_pause else "",
                name=keys.PAUSE_CONFIG_MAP if is_pause else "",
                on_state=self._restate,
            )
        self._definitions = [self._definition_of(kind) for kind in KINDS if kind.custom]

    def _definition_of(self, kind: Kind) -> Reflector:
        """Only a hint: without leave to watch the CRD, discovery finds the kind a little later."""
        stored = CustomResourceDefinition
        definitions = replace(
            kind,
            stored=stored,
            manifest=stored,
            name=stored.__name__,
            group="apiextensions.k8s.io",
            versions=("v1",),
            plural="customresourcedefinitions",
            namespaced=False,
            optional=False,
            dispensable=True,
        )
        look_again = self._reflectors[kind.stored].look_again
        store = Store(definitions, Cluster(), lambda _old, _new: look_again())
        return Reflector(self._client, store, name=f"{kind.plural}.{kind.group}")

    def jobs(self) -> list[Coroutine[Any, Any, None]]:
        """What must run for as long as the cache is in use."""
        reflectors = (*self._reflectors.values(), *self._definitions)
        return [self._follow_version(), *(reflector.run() for reflector in reflectors)]

    def subscribe(self, kind: type[Stored], listener: Listener) -> None:
        self._listeners[kind].append(listener)

    def unsubscribe_all(self) -> None:
        for listeners in self._listeners.values():
            listeners.clear()

    async def wait_fresh(self) -> None:
        await self._state.until(lambda: self.fresh)

    async def echoed(self) -> bool:
        """Wait until our own writes so far have come back down their watches.

        That proves that the view of those kinds is no older than the writes. It takes a few
        milliseconds as a rule. False if a watch turns out to be dead.
        """
        for reflector in self._reflectors.values():
            if not await reflector.echoed():
                return False
        return self.fresh

    async def catch_up(self, since: float) -> None:
        """Wait until the view holds all that anyone wrote before that `uptime`."""
        await asyncio.gather(*(each.catch_up(since) for each in self._reflectors.values()))

    def expect(self, kind: type[Stored], resource_version: str) -> None:
        """Note a version seen elsewhere. A watch that does not deliver it soon is dead."""
        self._reflectors[kind].expect(int(resource_version))

    def write_through(self, obj: Stored) -> None:
        """Take an object from the answer to a request, if it is news."""
        reflector = self._reflectors[type(obj)]
        reflector.store.answered(obj)
        reflector.expect(version_of(obj))

    def forget(self, obj: Stored) -> None:
        """Drop an object that the API server says is gone."""
        self._reflectors[KIND_OF[type(obj)].stored].store.gone(obj)

    @property
    def stores(self) -> list[Store]:
        return [each.store for each in self._reflectors.values()]

    @property
    def age(self) -> float:
        """Seconds since the quietest watch last gave a sign of life."""
        return max(0, uptime() - min(each.heard_at for each in self._reflectors.values()))

    def failing(self, longer_than: float) -> list[str]:
        """The resources whose watch has been down for that many seconds."""
        limit = uptime() - longer_than
        return [
            each.store.kind.plural
            for each in self._reflectors.values()
            if each.failing_since is not None and each.failing_since <= limit
        ]

    async def _follow_version(self) -> None:
        """An upgrade breaks the watches, so it also reads the version when they are back."""
        while True:
            delay = _VERSION_PERIOD
            try:
                async with asyncio.timeout(_VERSION_PATIENCE):
                    await self._read_version()
            except (MakewayError, TimeoutError) as error:
                delay = _VERSION_RETRY
                if not self._version_asked:
                    log.warning("cannot read the server's version", cause=str(error))
            self._version_asked = True
            self._restate()
            await self._state.wait(delay)

    async def _read_version(self) -> None:
        version = await self._client.server_version()
        if version != self.cluster.server_version:
            self.cluster.set_server_version(version)
            log.debug("server version", version=version.git_version)
            if warning := version_warning(version):
                log.warning(warning)
            self.on_version()

    def _restate(self) -> None:
        live = self._version_asked and all(each.live for each in self._reflectors.values())
        was_fresh, self.fresh = self.fresh, live
        if self.fresh and not was_fresh:
            self.synced = True
            self._state.notify()
            self.on_fresh()


def _announce(listeners: list[Listener], old: Stored | None, new: Stored | None) -> None:
    for listener in listeners:
        try:
            listener(old, new)
        except Exception:  # one controller's fault must not cost the others their watch
            subject = new or old
            log.exception("a controller failed on a change", key=subject and subject.key)
