"""The admission server, when the API server hangs up in the middle of a review."""

import asyncio
import logging

import pytest
from aiohttp import web

from makeway.handlers.admission import AdmissionServer
from makeway.handlers.listening import Address, listen, serving
from makeway.sandbox.processes import LOOPBACK


@pytest.mark.parametrize("hook", ["guard", "mutate"])
@pytest.mark.parametrize("missing_bytes", [0, 100])
async def test_a_caller_that_hangs_up_leaves_no_traceback(caplog, hook, missing_bytes):
    arrived, answered = asyncio.Event(), asyncio.Event()

    @web.middleware
    async def after_the_hang_up(request, handler):
        arrived.set()
        while request.transport is not None:  # noqa: ASYNC110 (aiohttp has no event for this)
            await asyncio.sleep(0)
        try:
            return await handler(request)
        finally:
            answered.set()

    application = AdmissionServer(lambda: True).application
    application.middlewares.append(after_the_hang_up)
    body = '{"request": {"uid": "1"}}'
    head = f"POST /{hook} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body) + missing_bytes}\r\n"
    with listen(Address(LOOPBACK, 0), "--webhook-address") as listener:
        async with serving(application, listener):
            _, writer = await asyncio.open_connection(*listener.getsockname())
            writer.write(f"{head}\r\n{body}".encode())
            await arrived.wait()
            writer.close()
            await answered.wait()

    assert [each for each in caplog.records if each.levelno >= logging.WARNING] == []
