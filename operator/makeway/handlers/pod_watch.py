"""Drops the events of Kopf's pod watch that no handler has a use for, before Kopf decodes them.

Kopf spends over a millisecond on an event, and a pod that is scheduled at once makes up to five.
"""

import re
import time
from collections.abc import AsyncIterator
from typing import Any, cast

import aiohttp

_SAMPLE_SECONDS = 0.25
"""One other event passes this often. Its resource version shows if the cache's watch is silent."""
_UID = re.compile(rb'"uid":"([^"]*)"')
"""The first match is the pod's own, since the API server writes it before any other."""
_POD_EVENTS = (b'{"type":"ADDED"', b'{"type":"MODIFIED"', b'{"type":"DELETED"')


async def filter_pod_watch(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """A middleware for Kopf's session."""
    response = await send(request)
    if response.ok and request.url.name == "pods" and "watch" in request.url.query:
        response.content = cast(aiohttp.StreamReader, UnschedulableOnly(response.content))
    return response


class UnschedulableOnly:
    """Stands in for a response's stream, which Kopf reads through `iter_chunked`."""

    def __init__(self, stream: aiohttp.StreamReader) -> None:
        self._stream = stream
        self._next_sample = 0.0
        self._announced: set[bytes] = set()
        """Once is enough for a pod. A watch is renewed every 30 s, and this with it."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    async def iter_chunked(self, size: int) -> AsyncIterator[bytes]:
        unfinished = b""
        async for chunk in self._stream.iter_chunked(size):
            *lines, unfinished = (unfinished + chunk).split(b"\n")
            for line in filter(self._passes, lines):
                yield line + b"\n"
        yield unfinished

    def _passes(self, line: bytes) -> bool:
        if not line.startswith(_POD_EVENTS):
            return True
        if b'"Unschedulable"' in line:
            uid = _UID.search(line)
            if uid is None or uid[1] not in self._announced:
                self._announced.update(uid.groups() if uid else ())
                return True
        now = time.monotonic()
        if now < self._next_sample:
            return False
        self._next_sample = now + _SAMPLE_SECONDS
        return True
