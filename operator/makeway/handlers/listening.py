"""Listening sockets, opened before anything else so that a busy port is reported at once."""

import contextlib
import os
import socket
import ssl
from collections.abc import AsyncIterator
from typing import NamedTuple

from aiohttp import web

from makeway.model.errors import MakewayError


class Address(NamedTuple):
    host: str
    """Empty for every interface."""
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def listen(address: Address, flag: str) -> socket.socket:
    dual = not address.host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if dual or ":" in address.host else socket.AF_INET
    try:
        return socket.create_server(address, family=family, dualstack_ipv6=dual)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise MakewayError(
            f"cannot listen on {address}: {cause.lower()}; choose another with {flag}"
        ) from error


@contextlib.asynccontextmanager
async def serving(
    app: web.Application, listener: socket.socket, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener, ssl_context=tls, backlog=1024).start()
        yield
    finally:
        await runner.cleanup()
