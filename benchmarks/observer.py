"""What happened to every pod, as a watch of the benchmark's own saw it. makeway has no say."""

import json
import threading
import time
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPException, HTTPSConnection
from urllib.parse import urlsplit

from makeway.sandbox.client import ApiError

GPUS = "example.com/gpus"
"""A label by which a benchmark says how many GPUs a pod takes, however it asks for them."""
_PODS = "/api/v1/pods"
_REMOVING = {("create", "pods/eviction"), ("delete", "pods")}


@dataclass
class PodLife:
    """Times are epoch seconds, and None for what has not happened."""

    uid: str
    namespace: str
    name: str
    app: str
    priority: int
    gpus: int
    created: float
    node: str = ""
    bound: float | None = None
    started: float | None = None
    stopped: float | None = None
    """When it finished, began to terminate, or vanished."""
    ready: bool = False
    ready_peers_left: int | None = None
    """If it was ready when it was stopped: the other pods of its app that were."""

    def runs_at(self, moment):
        return self.started is not None and self.started <= moment < (self.stopped or moment + 1)


class Observer:
    """`with Observer(plane) as seen:` follows all pods, also across a restart of the API server."""

    def __init__(self, plane):
        self._plane = plane
        self._pods = {}
        self._by_app = defaultdict(list)
        self._closed = threading.Event()
        self._failure = None

    def __enter__(self):
        threading.Thread(target=self._follow, args=[self._list()], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        if self._failure:
            raise self._failure

    def pods(self, app=None):
        return list(self._pods.values() if app is None else self._by_app[app])

    def named_in(self, call):
        """The pod that a call in the audit log was about. No benchmark uses a name twice."""
        named = (p for p in self.pods() if (p.namespace, p.name) == (call.namespace, call.name))
        return next(named, None)

    def _follow(self, version):
        while not self._closed.is_set():
            try:
                self._watch(version or self._list())
            except (OSError, HTTPException, ApiError, json.JSONDecodeError):
                time.sleep(0.1)
            except Exception as error:
                self._failure = error
                return
            version = None

    def _list(self):
        listed = self._plane.client.get(_PODS)
        for uid in self._pods.keys() - {pod["metadata"]["uid"] for pod in listed["items"]}:
            self._stop(self._pods[uid])
        for pod in listed["items"]:
            self.note(pod, gone=False)
        return listed["metadata"]["resourceVersion"]

    def _watch(self, version):
        access = self._plane.access
        address, tls = urlsplit(access.server).netloc, access.ssl_context()
        with closing(HTTPSConnection(address, context=tls)) as connection:
            path = f"{_PODS}?watch=true&resourceVersion={version}"
            connection.request("GET", path, headers=access.headers())
            for event in map(json.loads, connection.getresponse()):
                if event.get("type", "ERROR") == "ERROR" or self._closed.is_set():
                    return
                self.note(event["object"], gone=event["type"] == "DELETED")

    def note(self, pod, *, gone):
        meta, spec, status, now = pod["metadata"], pod["spec"], pod["status"], time.time()
        if (life := self._pods.get(meta["uid"])) is None:
            labels = meta.get("labels", {})
            life = self._pods[meta["uid"]] = PodLife(
                *(meta[key] for key in ("uid", "namespace", "name")),
                app=labels.get("app", meta["name"]),
                priority=spec.get("priority", 0),
                gpus=int(labels.get(GPUS, 0)),
                created=now,
            )
            self._by_app[life.app].append(life)
        if spec.get("nodeName") and not life.node:
            life.node, life.bound = spec["nodeName"], now
        if gone or "deletionTimestamp" in meta or status["phase"] in ("Succeeded", "Failed"):
            self._stop(life)
        elif status["phase"] == "Running":
            life.started = life.started or now
            conditions = {each["type"]: each["status"] for each in status["conditions"]}
            life.ready = conditions.get("Ready") == "True"

    def _stop(self, life):
        if life.stopped is None:
            was_ready, life.ready, life.stopped = life.ready, False, time.time()
            if was_ready:
                life.ready_peers_left = sum(peer.ready for peer in self._by_app[life.app])


def removals(calls, seen, *users):
    """Each pod that one of these users evicted or deleted, with the first call that did it."""
    found = {}
    for call in calls:
        done = call.user in users and call.ok and not call.dry_run
        if done and (call.verb, call.resource) in _REMOVING and (pod := seen.named_in(call)):
            found.setdefault(pod.uid, (pod, call))
    return list(found.values())
