"""A clock that jumps to the next timer, and an API server in memory for one resource."""

import asyncio
import contextlib
import functools
import inspect
import json
import selectors
from types import SimpleNamespace
from unittest import mock

from makeway.kube.client.http import ApiClient, StatusError, Unreachable


class _JumpingSelector(selectors.DefaultSelector):
    now = 1000.0

    def select(self, timeout=None):
        assert timeout is not None, "everything is waiting for ever"
        self.now += timeout
        return super().select(0)


def _virtual_loop():
    selector = _JumpingSelector()
    loop = asyncio.SelectorEventLoop(selector)
    loop.time = lambda: selector.now
    return loop


def now():
    return asyncio.get_running_loop().time()


def virtual_time(test):
    """Run an async test on a clock that never waits. Its leftover tasks are cancelled."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        with (
            mock.patch("makeway.kube.leader_election.uptime", now),
            mock.patch("makeway.kube.informer.reflector.uptime", now),
            asyncio.Runner(loop_factory=_virtual_loop) as runner,
        ):
            runner.run(asyncio.wait_for(test(*args, **kwargs), 3600))

    del run.__wrapped__  # or pytest-asyncio would take it for a coroutine function
    run.__signature__ = inspect.signature(test)
    return run


class FakeServer:
    def __init__(self):
        self.objects = {}
        self.history = []
        self.oldest = 0
        self.served = True

    @property
    def version(self):
        return len(self.history) + 1

    def put(self, name, **fields):
        old = self.objects.get(name, {"metadata": {"uid": f"uid-{self.version}"}})
        metadata = {**old["metadata"], **fields.pop("metadata", {}), "name": name}
        spec = {**old.get("spec", {}), **fields.pop("spec", {})}
        self.objects[name] = self._record(
            "MODIFIED", {**fields, "metadata": metadata, "spec": spec}
        )
        return self.objects[name]

    def delete(self, name):
        self._record("DELETED", self.objects.pop(name))

    def compact(self):
        self.oldest = self.version

    def _record(self, kind, obj):
        obj = {**obj, "metadata": {**obj["metadata"], "resourceVersion": str(self.version + 1)}}
        self.history.append({"type": kind, "object": obj})
        return obj


class FakeClient(ApiClient):
    """One replica's path to the server, which can be cut, or made to swallow watch events."""

    def __init__(self, server, plural):
        super().__init__(SimpleNamespace(versions={}, server="fake"))
        self.server = server
        self.plural = plural
        self.cut = False
        self.silent = False
        self.latency = 0.001
        self.lists = 0
        self.before_request = lambda method, params: None

    async def request(self, method, path, *, body=None, params=None, content_type=""):
        await asyncio.sleep(0.001)
        self.before_request(method, params or {})
        if self.cut:
            raise Unreachable("cut")
        answer = self._answer(method, path, body, params or {})
        await asyncio.sleep(self.latency)
        return json.dumps(answer).encode()

    def _answer(self, method, path, body, params):
        server, name = self.server, path.rpartition("/")[2]
        if not server.served:
            raise StatusError(404, "no such API")
        if self.plural not in path:
            return {"resources": [{"name": self.plural}]}
        if method == "POST":
            if body["metadata"]["name"] in server.objects:
                raise StatusError(409, "exists")
            namespace = path.split("/")[-2]
            body["metadata"]["namespace"] = namespace
            return server.put(body["metadata"]["name"], **body)
        if name == self.plural:
            return self._page(params)
        if name not in server.objects:
            raise StatusError(404, "not found")
        if method == "GET":
            return server.objects[name]
        if body["metadata"]["resourceVersion"] != _version(server.objects[name]):
            raise StatusError(409, "conflict")
        return server.put(name, **body)

    def _page(self, params):
        start, limit = int(params.get("continue", 0)), int(params["limit"])
        if not start and limit > 1:
            self.lists += 1
        items = list(self.server.objects.values())
        more = str(start + limit) if start + limit < len(items) else ""
        metadata = {"resourceVersion": str(self.server.version), "continue": more}
        return {"metadata": metadata, "items": items[start : start + limit]}

    @contextlib.asynccontextmanager
    async def stream(self, path, params):
        await asyncio.sleep(0.001)
        position, end = int(params["resourceVersion"]), now() + int(params["timeoutSeconds"])
        if self.cut:
            raise Unreachable("cut")
        if not self.server.served:
            raise StatusError(404, "no such API")
        if position < self.server.oldest:
            raise StatusError(410, "too old")

        async def readany():
            nonlocal position
            while self.silent or (position >= self.server.version and now() < end):
                if self.cut or not self.server.served:
                    raise Unreachable("cut")
                await asyncio.sleep(0.05)
            events, position = self.server.history[position - 1 :], self.server.version
            return "".join(json.dumps(event) + "\n" for event in events).encode()

        yield SimpleNamespace(readany=readany)


def _version(obj):
    return obj["metadata"]["resourceVersion"]
