"""/healthz, /readyz and /metrics."""

from collections.abc import Awaitable, Callable

import prometheus_client
from aiohttp import web

Check = Callable[[], str | None]
"""Says what is wrong, if anything."""


def application(*, unhealthy: Check, unready: Check) -> web.Application:
    app = web.Application()
    app.router.add_get("/healthz", _probe(unhealthy))
    app.router.add_get("/readyz", _probe(unready))
    app.router.add_get("/metrics", _metrics)
    return app


def _probe(check: Check) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def answer(_: web.Request) -> web.Response:
        problem = check()
        return web.Response(status=503 if problem else 200, text=f"{problem or 'ok'}\n")

    return answer


async def _metrics(_: web.Request) -> web.Response:
    headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
    return web.Response(body=prometheus_client.generate_latest(), headers=headers)
