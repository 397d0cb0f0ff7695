"""HTTP to the API server: one try for each request, and errors that keep their details."""

import asyncio
import math
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Self, TypeVar
from urllib.parse import quote

import aiohttp
import msgspec

from makeway.kube.client.login import Connection
from makeway.kube.waiting import Signal
from makeway.model.decoding import decoder
from makeway.model.errors import MakewayError
from makeway.model.kinds import Kind
from makeway.model.meta import Shape
from makeway.model.versions import ServerVersion

T = TypeVar("T")

USER_AGENT = "makeway"
PAGE_SIZE = 1000
_CROWD = 16  # writes in flight
_CALM_AFTER = 1.0
_CONCURRENCY = 64
_DENIAL = re.compile(r"admission webhook .* denied|AdmissionPolicy .* denied")
_REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=36, sock_connect=10)
"""Past the 34 s after which the API server ends a write itself, and says why."""
_STREAM_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=10)


class StatusError(MakewayError):
    """The API server's refusal."""

    def __init__(
        self,
        status: int,
        message: str,
        *,
        reason: str = "",
        causes: tuple[str, ...] = (),
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.reason = reason
        self.causes = causes
        self.retry_after = retry_after

    @property
    def denied(self) -> bool:
        """Whether an admission webhook or policy said no. Those may choose any status code."""
        return bool(_DENIAL.search(self.message))

    @property
    def refused(self) -> bool:
        """Whether the same write would be refused again."""
        return self.denied or self.status in (400, 403, 405, 413, 422)

    @property
    def outdated(self) -> bool:
        """Whether the object has changed or gone since it was read."""
        return self.status in (404, 409) and not self.denied

    @property
    def transient(self) -> bool:
        return self.status == 429 or self.status >= 500


class Unreachable(MakewayError):
    """No answer came. A write may have landed all the same."""


class NotLeader(MakewayError):
    """A write was not sent, since the Lease is not certainly held."""


class _Cause(Shape, frozen=True):
    reason: str = ""


class _Details(Shape, frozen=True):
    causes: tuple[_Cause, ...] = ()
    retry_after_seconds: float | None = None


class _Status(Shape, frozen=True):
    code: int = 500
    message: str = ""
    reason: str = ""
    details: _Details | None = None


class _ListMetadata(Shape, frozen=True):
    resource_version: str = "0"
    next: str = msgspec.field(name="continue", default="")


class ListPage(Shape, frozen=True):
    """Part of a list. The items are left undecoded, so that a bad one spoils no other."""

    metadata: _ListMetadata = _ListMetadata()
    items: list[msgspec.Raw] | None = None


class _Resource(Shape, frozen=True):
    name: str


class _Discovery(Shape, frozen=True):
    resources: tuple[_Resource, ...] | None = None


def api_error(body: bytes | msgspec.Raw, status: int = 0, retry_after: str = "") -> StatusError:
    """The error for a Status object, or for whatever a proxy sent in its place."""
    try:
        answer = msgspec.json.decode(body, type=_Status)
    except msgspec.DecodeError:
        answer = _Status(message=bytes(body)[:200].decode(errors="replace"))
    details = answer.details or _Details()
    status = status or answer.code
    message = " ".join(answer.message.split()) or f"the API server answered {status}"
    if status == 401:
        message = f"the API server rejected the credentials: {message}"
    return StatusError(
        status,
        message,
        reason=answer.reason,
        causes=tuple(cause.reason for cause in details.causes),
        retry_after=float(retry_after) if retry_after.isdecimal() else details.retry_after_seconds,
    )


class ApiClient:
    """With `may_write`, a write is sent only if that holds at the moment of sending."""

    def __init__(self, connection: Connection, may_write: Callable[[], bool] | None = None) -> None:
        self.connection = connection
        self._may_write = may_write
        self._versions = connection.versions
        self._slots = asyncio.Semaphore(_CONCURRENCY)
        self._writes_in_flight = 0
        self._crowded_at = -math.inf
        self._answered = Signal()

    async def __aenter__(self) -> Self:
        traces = []
        if self._may_write:
            traces.append(aiohttp.TraceConfig())
            traces[0].on_request_headers_sent.append(self._before_sending)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers={"User-Agent": USER_AGENT, "Accept": "application/json"},
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=2**18,
            trace_configs=traces,
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def request(
        self,
        method: str,
        path: str,
        *,
        body: object = None,
        params: Mapping[str, str] | None = None,
        content_type: str = "application/json",
    ) -> bytes:
        """Raises StatusError, Unreachable or NotLeader. Only a 401 is tried again, once."""
        self._check_gate(method)
        data = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        headers = [] if data is None else [("Content-Type", content_type)]
        self._writes_in_flight += method != "GET"
        if self._writes_in_flight > _CROWD:
            self._crowded_at = time.monotonic()
        try:
            with self._reaching():
                async with self._slots:
                    options = {"data": data, "params": params, "timeout": _REQUEST_TIMEOUT}
                    async with await self._open(method, path, headers, options) as response:
                        return await response.read()
        finally:
            self._writes_in_flight -= method != "GET"
            self._answered.notify()

    @property
    def busy(self) -> bool:
        """Whether a burst of writes is under way, so that any write that can wait should."""
        return time.monotonic() < self._crowded_at + _CALM_AFTER

    async def settled(self) -> None:
        """Wait until no write is on its way."""
        await self._answered.until(lambda: not self._writes_in_flight)

    @asynccontextmanager
    async def stream(
        self, path: str, params: Mapping[str, str]
    ) -> AsyncIterator[aiohttp.StreamReader]:
        """The body of a watch, as it comes. The caller sets the deadlines."""
        with self._reaching():
            options = {"params": params, "timeout": _STREAM_TIMEOUT}
            async with await self._open("GET", path, [], options) as response:
                yield response.content

    async def pages(self, path: str, params: Mapping[str, str]) -> AsyncGenerator[ListPage, None]:
        """A consistent list. Each page is fetched while the caller works on the one before."""

        async def fetch(more: dict[str, str]) -> ListPage:
            query = {**params, "limit": str(PAGE_SIZE), **more}
            return self.decode(await self.request("GET", path, params=query), ListPage)

        page = await fetch({})
        while page.metadata.next:
            following = asyncio.create_task(fetch({"continue": page.metadata.next}))
            try:
                yield page
                page = await following
            finally:
                following.cancel()
        yield page

    async def list_manifests(
        self, kind: Kind, namespace: str = "", *, params: Mapping[str, str] | None = None
    ) -> AsyncIterator[Any]:
        """Every object as a `kind.manifest`; none of an optional API that is absent."""
        async for item in self.list_raw(kind, namespace, params=params):
            try:
                yield decoder(kind.manifest)(item)
            except msgspec.DecodeError as error:
                raise MakewayError(f"cannot read one of the {kind.plural}: {error}") from error

    async def list_raw(
        self, kind: Kind, namespace: str = "", *, params: Mapping[str, str] | None = None
    ) -> AsyncIterator[msgspec.Raw]:
        """The same as JSON, for a caller that skips what it cannot decode."""
        if kind.optional and not await self.discover(kind):
            return
        async for page in self.pages(self.path(kind, namespace), params or {}):
            for item in page.items or ():
                yield item

    async def discover(self, kind: Kind) -> str | None:
        """The best version of a kind that the server has now, which `path` then uses."""
        for version in kind.versions:
            try:
                answer = await self.request("GET", _root(kind.group, version))
            except StatusError as error:
                if error.status != 404:
                    raise
                continue
            if any(r.name == kind.plural for r in self.decode(answer, _Discovery).resources or ()):
                self._versions[kind.stored] = version
                return version
        return None

    async def server_version(self) -> ServerVersion:
        return self.decode(await self.request("GET", "/version"), ServerVersion)

    def api_version(self, kind: Kind) -> str:
        return f"{kind.group}/{self._versions.get(kind.stored, kind.versions[0])}".lstrip("/")

    def path(self, kind: Kind, namespace: str = "", name: str = "", subresource: str = "") -> str:
        root = _root(kind.group, self._versions.get(kind.stored, kind.versions[0]))
        scope = ("namespaces", namespace) if namespace and kind.namespaced else ()
        parts = (*scope, kind.plural, name, subresource)
        return "/".join([root, *(quote(part, safe=":") for part in parts if part)])

    def decode(self, answer: bytes, shape: type[T]) -> T:
        try:
            return decoder(shape)(answer)
        except msgspec.DecodeError as error:
            server = self.connection.server
            raise Unreachable(f"{server} does not answer like an API server: {error}") from error

    async def _open(
        self, method: str, path: str, headers: list[tuple[str, str]], options: Mapping[str, Any]
    ) -> aiohttp.ClientResponse:
        credentials = await self.connection.credentials()
        for last_try in (False, True):
            response = await self._session.request(
                method,
                self.connection.server + path,
                headers=[*headers, *credentials.headers],
                ssl=credentials.tls,
                server_hostname=credentials.tls_server_name,
                proxy=credentials.proxy,
                allow_redirects=False,
                **options,
            )
            if response.status < 300:
                return response
            async with response:
                answer = await response.read()
            if response.status != 401 or last_try:
                break
            credentials = await self.connection.refresh(credentials)
        raise api_error(answer, response.status, response.headers.get("Retry-After", ""))

    async def _before_sending(
        self, _session: object, _context: object, request: aiohttp.TraceRequestHeadersSentParams
    ) -> None:
        # The Lease may have run out during the wait for a slot or a connection.
        self._check_gate(request.method)

    def _check_gate(self, method: str) -> None:
        if method != "GET" and self._may_write and not self._may_write():
            raise NotLeader("this replica does not hold the Lease")

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientError, OSError) as error:
            message = f"cannot reach the API server at {self.connection.server}: {_cause(error)}"
            raise Unreachable(message) from error


def _root(group: str, version: str) -> str:
    return f"/apis/{group}/{version}" if group else f"/api/{version}"


def _cause(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, aiohttp.ClientPayloadError):
        return "the connection was cut"
    if isinstance(error, aiohttp.ClientHttpProxyError):  # its own text has the proxy's password
        return f"its proxy answered {error.status} {error.message}"
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return f"cannot connect to its proxy {error.host}:{error.port}"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return str(error.certificate_error)
    if isinstance(error, aiohttp.ClientConnectorError):
        refused = isinstance(error.os_error, ConnectionRefusedError)
        return "connection refused" if refused else str(error.os_error) or "connection closed"
    return " ".join(str(error).split()) or type(error).__name__
