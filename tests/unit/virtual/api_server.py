"""An API server in memory: lists, watches, patches, evictions and admission."""

import asyncio
import contextlib
import copy
import itertools
import json
import re
from collections import defaultdict
from dataclasses import dataclass
from types import SimpleNamespace

import msgspec

from makeway.kube.client.http import ApiClient, StatusError
from makeway.model.kinds import KINDS
from makeway.model.units import format_time

_PATH = re.compile(
    r"/(?:api|apis/(?P<group>[^/]+))/v\w+(?:/namespaces/(?P<namespace>[^/]+)(?=/))?"
    r"(?:/(?P<plural>[^/]+)(?:/(?P<name>[^/]+)(?:/(?P<subresource>\w+))?)?)?"
)
_LATENCY = 0.002
_ETCD_LIMIT = 1_572_864


@dataclass
class Write:
    time: float
    method: str
    resource: str
    """Such as `pods`, or `pods/eviction`."""
    name: str
    body: object
    dry_run: bool
    status: int = 0

    @property
    def ok(self):
        return self.status == 200


def denial(status=403):
    return StatusError(status, 'admission webhook "test.example.com" denied the request: not today')


def broken_webhook():
    return StatusError(500, 'failed calling webhook "test.example.com": connection refused')


class FakeApiServer:
    """Objects are plain JSON, by group and plural, and then by namespace and name."""

    def __init__(self, clock):
        self.clock = clock
        self.objects = defaultdict(dict)
        self.writes = []
        self.admission = []
        """Async functions of a Write, which may take their time or raise a StatusError."""
        self.listeners = []
        """Called with the plural and the object after each change."""
        self.watch_delay = {}
        """By plural, how many seconds its events take to reach a watch."""
        self.pruned = lambda plural, obj: obj
        self.version = 1
        self._history = defaultdict(list)
        self._watches = defaultdict(set)
        self._uids = itertools.count(1)

    def put(self, resource, obj, event="MODIFIED"):
        self.version += 1
        metadata = {
            "creationTimestamp": format_time(self.clock.now()),
            "generation": 1,
            "uid": f"{next(self._uids):036}",
            **obj["metadata"],
            "resourceVersion": str(self.version),
        }
        obj = {**obj, "metadata": metadata}
        key = metadata.get("namespace", ""), metadata["name"]
        self.objects[resource][key] = obj
        if event == "DELETED":
            del self.objects[resource][key]
        line = msgspec.json.encode({"type": event, "object": obj}) + b"\n"
        self._history[resource].append((self.version, line))
        for watch in self._watches[resource]:
            if delay := self.watch_delay.get(resource[1]):
                # Timers that are due at one moment run in any order.
                self.clock.loop.call_later(delay + self.version * 1e-6, watch.put_nowait, line)
            else:
                watch.put_nowait(line)
        for listener in self.listeners:
            listener(resource[1], obj, event)
        return obj

    def terminate(self, pod, disruption=None):
        if "deletionTimestamp" in pod["metadata"]:
            return pod
        grace = pod["spec"].get("terminationGracePeriodSeconds", 30)
        until = format_time(self.clock.now() + grace)
        conditions = [*pod["status"].get("conditions", ())]
        if disruption:
            conditions.append({"type": "DisruptionTarget", "status": "True", "reason": disruption})
        metadata = {"deletionTimestamp": until, "deletionGracePeriodSeconds": grace}
        change = {"metadata": metadata, "status": {"conditions": conditions}}
        return self.put(("", "pods"), merged(pod, change))

    async def answer(self, method, path, body, params, content_type):
        if path == "/version":
            return {"gitVersion": "v1.34.3"}
        group, namespace, plural, name, subresource = _PATH.fullmatch(path).groups("")
        resource, key = (group, plural), (namespace, name)
        if not plural:
            return {"resources": [{"name": k.plural} for k in KINDS if k.group == group]}
        if method == "GET":
            return self._find(resource, key) if name else self._list(resource, params)
        if plural == "events":
            old = self._find(resource, key) if method == "PATCH" else {}
            return self.put(resource, merged(old, body))
        full = f"{plural}/{subresource}".rstrip("/")
        name = name or body["metadata"]["name"]
        write = Write(self.clock.now(), method, full, name, body, "dryRun" in params)
        self.writes.append(write)
        try:
            for admit in self.admission:
                await admit(write)
            answer = self._write(write, resource, (namespace, name), content_type)
        except StatusError as error:
            write.status = error.status
            raise
        write.status = 200
        return answer

    @contextlib.contextmanager
    def watch(self, path, since):
        found = _PATH.fullmatch(path)
        resource, lines = (found["group"] or "", found["plural"]), asyncio.Queue()
        newer = itertools.takewhile(lambda each: each[0] > since, reversed(self._history[resource]))
        for _, line in reversed(list(newer)):
            lines.put_nowait(line)
        self._watches[resource].add(lines)
        try:
            yield lines
        finally:
            self._watches[resource].remove(lines)

    def _find(self, resource, key):
        if key not in self.objects[resource]:
            raise StatusError(404, f"{resource[1]} {key[1]} not found")
        return self.objects[resource][key]

    def _list(self, resource, params):
        items = list(self.objects[resource].values())
        if reason := params.get("fieldSelector", "").partition("reason=")[2]:
            items = [item for item in items if item["reason"] == reason]
        return {"metadata": {"resourceVersion": str(self.version)}, "items": items}

    def _write(self, write, resource, key, content_type):
        if write.method == "POST" and "/" not in write.resource:
            if key in self.objects[resource]:
                raise StatusError(409, f"{write.name} already exists")
            return self._store(resource, write.body)
        old = self._find(resource, key)
        if write.method == "PATCH":
            new = _patched(old, write.body, content_type)
            _require(old, new["metadata"])
            return old if write.dry_run or new == old else self._store(resource, new, old)
        _require(old, write.body.get("deleteOptions", write.body).get("preconditions", {}))
        if write.resource == "pods/eviction":
            return self._evict(old, write.dry_run)
        if write.dry_run:
            return old
        if resource[1] != "pods" and old["metadata"].get("finalizers"):
            since = old["metadata"].get("deletionTimestamp", format_time(self.clock.now()))
            marked = merged(old, {"metadata": {"deletionTimestamp": since}})
            return self._store(resource, marked, old)
        return self.terminate(old) if resource[1] == "pods" else self.put(resource, old, "DELETED")

    def _store(self, resource, new, old=None):
        new = self.pruned(resource[1], new)
        if len(msgspec.json.encode(new)) > _ETCD_LIMIT:
            raise StatusError(500, "etcdserver: request is too large")
        return old if new == old else self.put(resource, new)

    def _evict(self, pod, dry_run):
        budgets, labels = ("policy", "poddisruptionbudgets"), pod["metadata"]["labels"].items()
        for budget in list(self.objects[budgets].values()):
            selected = budget["spec"]["selector"]["matchLabels"].items() <= labels
            if selected and "deletionTimestamp" not in pod["metadata"]:
                if (left := budget["status"]["disruptionsAllowed"] - 1) < 0:
                    raise StatusError(429, "the budget is spent", causes=("DisruptionBudget",))
                if not dry_run:
                    self.put(budgets, merged(budget, {"status": {"disruptionsAllowed": left}}))
        return pod if dry_run else self.terminate(pod, "EvictionByEvictionAPI")


class FakeApiClient(ApiClient):
    def __init__(self, server):
        super().__init__(SimpleNamespace(versions={}, server="fake", namespace="default"))
        self._server = server

    async def request(self, method, path, *, body=None, params=None, content_type=""):
        body = json.loads(msgspec.json.encode(body))
        await asyncio.sleep(_LATENCY)
        answer = await self._server.answer(method, path, body, params or {}, content_type)
        await asyncio.sleep(_LATENCY)
        return msgspec.json.encode(answer)

    @contextlib.asynccontextmanager
    async def stream(self, path, params):
        loop = asyncio.get_running_loop()
        with self._server.watch(path, int(params["resourceVersion"])) as lines:
            end = loop.call_later(int(params["timeoutSeconds"]), lines.put_nowait, b"")
            try:
                yield SimpleNamespace(readany=lines.get)
            finally:
                end.cancel()


def merged(base, patch, *, strategic=False):
    if strategic and isinstance(patch, list) and patch and "$patch" in patch[0]:
        deleted = {entry["name"] for entry in patch}
        return [entry for entry in base or () if entry["name"] not in deleted]
    if not isinstance(patch, dict):
        return patch
    result = dict(base or {})
    for key, value in patch.items():
        result[key] = merged(result.get(key), value, strategic=strategic)
    return {key: value for key, value in result.items() if value is not None}


def _patched(old, patch, content_type):
    if isinstance(patch, dict):
        return merged(old, patch, strategic="strategic" in content_type)
    new = {**copy.deepcopy({**old, "status": None}), "status": old.get("status", {})}
    for operation in patch:
        *parents, last = operation["path"].split("/")[1:]
        parent = new
        for part in parents:
            parent = parent[part]
        if last == "-":
            parent.append(operation["value"])
        elif operation["op"] != "test":
            parent[last] = operation["value"]
        elif parent[last] != operation["value"]:
            raise StatusError(422, "the patch's test failed")
    return new


def _require(obj, preconditions):
    for field in ("uid", "resourceVersion"):
        if preconditions.get(field, obj["metadata"][field]) != obj["metadata"][field]:
            raise StatusError(409, f"the {field} has changed: UID or version is out of date")
