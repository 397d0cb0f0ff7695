"""Lists and then watches one kind into a store, and knows whether the store is current.

A watch that has died without a word looks like a quiet one. Two things tell them apart: the
server is asked to end each watch after a few seconds, and must do so; and a resource version
that we have learned of elsewhere, as from our own write, must soon come down the watch.
"""

import asyncio
import contextlib
import random
from collections.abc import Callable

import msgspec
import structlog

from makeway.kube.client.http import ApiClient, ListPage, StatusError, Unreachable, api_error
from makeway.kube.informer.store import Store
from makeway.kube.waiting import Signal, uptime
from makeway.model.backoff import backoff_after
from makeway.model.errors import MakewayError

log = structlog.get_logger()

_WATCH_SECONDS = (12, 16)  # spread, so that the kinds do not all reconnect together
_PATIENCE = 4  # seconds of silence, when something is due, that make a watch dead
_MAX_RETRY_DELAY = 3
_MAX_DISCOVERY_DELAY = 30
_QUICK_TO_LIST = 2000
_BATCH = 64  # objects decoded between two turns of the event loop


class _WatchEvent(msgspec.Struct):
    type: str
    object: msgspec.Raw


_decode_event = msgspec.json.Decoder(_WatchEvent).decode


class Reflector:
    """With `name`, it follows that one object. `on_state` is called when `live` changes."""

    def __init__(
        self,
        client: ApiClient,
        store: Store,
        *,
        namespace: str = "",
        name: str = "",
        on_state: Callable[[], None] = lambda: None,
    ) -> None:
        self.store = store
        self.live = False
        """Whether the store is current, as far as anyone can tell."""
        self.synced = False
        """Whether it has ever been."""
        self.heard_at = uptime()
        self.failing_since: float | None = None
        self.progress = Signal()
        self._client = client
        self._kind = store.kind
        self._namespace = namespace
        self._selector = {"fieldSelector": f"metadata.name={name}"} if name else {}
        self._on_state = on_state
        self._must_list = True
        self._must_prove = False
        self._complete_at = 0.0
        """Everything written before this time is in the store."""
        self._expected = 0
        self._deadline: asyncio.Timeout | None = None
        self._interrupted = False
        self._hint = Signal()
        self._discovery_delay: float = _MAX_DISCOVERY_DELAY
        self._failures = 0
        self._did_without = False

    async def run(self) -> None:
        """Never returns. Raises only if it is refused before it has ever been live."""
        while True:
            try:
                await self._step()
            except (MakewayError, msgspec.DecodeError) as error:
                await self._recover(error)

    def expect(self, version: int) -> None:
        """Note that an object of this kind has reached that resource version."""
        if version > max(self._expected, self.store.position):
            self._expected = version
            self._hasten(_PATIENCE)

    async def echoed(self) -> bool:
        """Wait until the watch has delivered all that is expected now. False if it is dead."""
        expected = self._expected
        await self.progress.until(lambda: not self.live or self.store.position >= expected)
        return self.live

    async def catch_up(self, since: float) -> None:
        """Wait until the store holds everything that was written before that `uptime`."""
        while self._complete_at < since:
            if len(self.store) <= _QUICK_TO_LIST:
                self._must_list = True
            else:
                self._must_prove = True
            self._interrupted = self._hasten(0)
            self._hint.notify()
            before = self._complete_at
            await self.progress.until(lambda: self._complete_at > before)  # noqa: B023

    def look_again(self) -> None:
        """Its API may have come just now. Discovery lags the CRD, so look several times."""
        self._discovery_delay = 0.05
        self._hint.notify()

    async def _step(self) -> None:
        if self._must_list:
            began = uptime()
            if self._kind.optional and not await self._client.discover(self._kind):
                await self._be_absent(began)
                return
            await self._list()
            self._must_list = False
            self._complete(began)
        if self._must_prove:
            await self._prove()
        if not (self._must_list or self._must_prove):
            await self._watch(random.randint(*_WATCH_SECONDS), trusted=True)

    async def _be_absent(self, began: float) -> None:
        self.store.clear()
        self._must_prove = False
        self._complete(began)
        self._set_live(True)
        self._discovery_delay = min(2 * self._discovery_delay, _MAX_DISCOVERY_DELAY)
        self.heard_at = uptime() + self._discovery_delay  # nothing can age meanwhile
        await self._hint.wait(self._discovery_delay)

    async def _list(self) -> None:
        first = True
        async with contextlib.aclosing(self._client.pages(self._path(), self._selector)) as pages:
            async for page in pages:
                if first:
                    self.store.begin_list(int(page.metadata.resource_version))
                elif self.failing_since is not None:
                    self.failing_since = uptime()  # a long list is progress, not failure
                first = False
                for count, item in enumerate(page.items or (), 1):
                    self.store.listed(item)
                    if count % _BATCH == 0:
                        await asyncio.sleep(0)
        self.store.end_list()

    async def _prove(self) -> None:
        """Watch in short rounds, until one passes the server's present or ends with no news."""
        began = uptime()
        query = {**self._selector, "limit": "1"}
        answer = await self._client.request("GET", self._path(), params=query)
        present = int(self._client.decode(answer, ListPage).metadata.resource_version)
        if present < self.store.position:
            raise StatusError(410, "the cluster's history was rewound")
        while True:
            before = self.store.position
            if not await self._watch(1, trusted=False):
                return
            if self.store.position >= present or self.store.position == before:
                break
        self._must_prove = False
        self._complete(began)

    async def _watch(self, seconds: int, *, trusted: bool) -> bool:
        """Whether it ran to its end, rather than being interrupted by `catch_up`."""
        query = {
            **self._selector,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": str(self.store.position),
            "timeoutSeconds": str(seconds),
        }
        now = asyncio.get_running_loop().time
        began, rest = now(), b""
        self._interrupted = False
        try:
            async with (
                asyncio.timeout(_PATIENCE) as self._deadline,
                self._client.stream(self._path(), query) as body,
            ):
                if trusted:
                    self._set_live(True)
                while not self._interrupted:
                    behind = self.store.position < self._expected
                    due = now() if behind else max(now(), began + seconds)
                    self._deadline.reschedule(due + _PATIENCE)
                    if not (chunk := await body.readany()):
                        break
                    self._deadline.reschedule(None)
                    *lines, rest = (rest + chunk).split(b"\n")
                    await self._apply(lines)
        except TimeoutError:
            if not self._interrupted:
                raise Unreachable("the watch is silent") from None
        finally:
            self._deadline = None
        if self._interrupted:
            return False
        if now() - began < seconds - 0.5:
            # The server also ends a watch that has fallen behind, or when it shuts down.
            raise Unreachable("the watch ended early")
        self.heard_at = uptime()
        self._failures = 0
        return True

    async def _apply(self, lines: list[bytes]) -> None:
        for count, line in enumerate(filter(None, lines), 1):
            event = _decode_event(line)
            if event.type == "ERROR":
                raise api_error(event.object)
            self.store.watched(event.type, event.object)
            if count % _BATCH == 0:
                self.progress.notify()
                await asyncio.sleep(0)
        self.heard_at = uptime()
        self.progress.notify()

    async def _recover(self, error: Exception) -> None:
        status = error.status if isinstance(error, StatusError) else 0
        if self._kind.dispensable and status in (403, 500):
            # A new image alone brings no new rights, and a conversion webhook may be down.
            if not self._did_without:
                log.warning("doing without an API", resource=self._path(), cause=str(error))
            self._did_without = self._must_list = True
            await self._be_absent(uptime())
            return
        absent = status == 404 and self._kind.optional
        if not self.synced and status in (401, 403, 404) and not absent:
            raise error
        if self.failing_since is None:
            self.failing_since = uptime()
            report = log.info if status == 410 or absent else log.warning
            report("watch interrupted", resource=self._kind.plural, cause=str(error))
        self._set_live(False)
        # 504 is the answer to a resource version from the future, as after a restore of etcd.
        if status in (404, 410, 504):
            self._must_list = True
        elif not self._must_list:
            self._must_prove = True
        self._failures += 1
        delay = backoff_after(self._failures, 0.05, _MAX_RETRY_DELAY) * random.uniform(0.5, 1)
        asked = error.retry_after if isinstance(error, StatusError) else None
        await asyncio.sleep(max(delay, min(asked or 0, _MAX_DISCOVERY_DELAY)))

    def _complete(self, began: float) -> None:
        self._complete_at = began
        self.heard_at = uptime()
        if not self.live:
            self._expected = 0
        self.progress.notify()

    def _hasten(self, seconds: float) -> bool:
        """Bring the open watch's deadline forward, if there is one."""
        deadline = self._deadline
        if deadline is None:
            return False
        when, due = deadline.when(), asyncio.get_running_loop().time() + seconds
        if when is not None and due < when and not deadline.expired():
            deadline.reschedule(due)
        return True

    def _set_live(self, live: bool) -> None:
        if live:
            if self.failing_since is not None:
                log.info("watch restored", resource=self._kind.plural)
            self.synced, self.failing_since = True, None
        if live != self.live:
            self.live = live
            self.progress.notify()
            self._on_state()

    def _path(self) -> str:
        return self._client.path(self._kind, self._namespace)
