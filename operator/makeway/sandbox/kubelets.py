"""One process that plays the kubelet of every simulated node: it reports, and runs nothing."""

import argparse
import asyncio
import datetime
import logging
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import aiohttp
import msgspec

from makeway.sandbox import marks
from makeway.sandbox.access import Access
from makeway.sandbox.pod_lifecycle import Resource, SimulatedMetadata, Step, next_step, status_patch

log = logging.getLogger("kubelets")

WRITERS = 16
RETRY_SECONDS = 0.3
HEARTBEAT_SECONDS = 10
# A ValueError is a watch's ERROR event or a line cut short; each is cured by listing again.
FAILURES = (aiohttp.ClientError, TimeoutError, ValueError, msgspec.DecodeError)


class Page(msgspec.Struct):
    metadata: SimulatedMetadata
    items: list[Resource]


class PodWatchEvent(msgspec.Struct):
    type: str
    object: Resource


class Kubelets:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session
        self._nodes: dict[str, Resource] = {}  # both by UID
        self._pods: dict[str, Resource] = {}
        self._live_nodes: dict[str, str] = {}  # name to UID
        self._pods_on: dict[str, set[str]] = {}
        self._since: dict[str, float] = {}  # when a pod was seen bound, or seen terminating
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._queue: asyncio.Queue[str] = asyncio.Queue()
        self._queued: set[str] = set()
        self._writing: set[str] = set()

    async def run(self, heartbeats: bool) -> None:
        nodes, pods = {"labelSelector": marks.SIMULATED}, {"fieldSelector": "spec.nodeName!="}
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow("/api/v1/nodes", nodes, self._nodes, self._on_node))
            tasks.create_task(self._follow("/api/v1/pods", pods, self._pods, self._on_pod))
            for _ in range(WRITERS):
                tasks.create_task(self._write_forever())
            if heartbeats:
                tasks.create_task(self._beat_forever())

    async def _follow(
        self,
        path: str,
        selector: dict[str, str],
        known: dict[str, Resource],
        handle: Callable[[Resource, bool], None],
    ) -> None:
        decode = msgspec.json.Decoder(PodWatchEvent).decode
        while True:
            try:
                items, version = await self._list(path, selector)
                for uid in known.keys() - {item.metadata.uid for item in items}:
                    handle(known[uid], True)
                for item in items:
                    handle(item, False)
                query = {**selector, "watch": "true", "resourceVersion": version}
                async with self._session.get(path, params=query, raise_for_status=True) as stream:
                    async for line in stream.content:
                        event = decode(line)
                        handle(event.object, event.type == "DELETED")
            except FAILURES as error:
                log.warning("watching %s: %r", path, error)
                await asyncio.sleep(RETRY_SECONDS)

    async def _list(self, path: str, selector: dict[str, str]) -> tuple[list[Resource], str]:
        items: list[Resource] = []
        query = {**selector, "limit": "2000"}
        while True:
            async with self._session.get(path, params=query, raise_for_status=True) as response:
                page = msgspec.json.decode(await response.read(), type=Page)
            items += page.items
            if not page.metadata.continue_token:
                return items, page.metadata.resource_version
            query["continue"] = page.metadata.continue_token

    def _on_node(self, node: Resource, gone: bool) -> None:
        meta = node.metadata
        if gone:
            self._nodes.pop(meta.uid, None)
        else:
            self._nodes[meta.uid] = node
        if gone or meta.annotations.get(marks.DEAD) == "true":
            self._live_nodes.pop(meta.name, None)
        elif self._live_nodes.get(meta.name) != meta.uid:
            self._live_nodes[meta.name] = meta.uid
            for uid in self._pods_on.get(meta.name, ()):
                self._consider(uid)

    def _on_pod(self, pod: Resource, gone: bool) -> None:
        uid = pod.metadata.uid
        neighbours = self._pods_on.setdefault(pod.spec.node_name, set())
        before = self._pods.pop(uid, None)
        if gone:
            neighbours.discard(uid)
            self._since.pop(uid, None)
        else:
            neighbours.add(uid)
            self._pods[uid] = pod
            terminating = bool(pod.metadata.deletion_timestamp)
            if before is None or terminating != bool(before.metadata.deletion_timestamp):
                self._since[uid] = time.monotonic()
        self._consider(uid)

    def _consider(self, uid: str) -> None:
        if uid not in self._queued and uid not in self._writing and self._due_step(uid):
            self._queued.add(uid)
            self._queue.put_nowait(uid)

    def _due_step(self, uid: str) -> Step | None:
        """The pod's next step if it is due; if it is due later, set a timer."""
        if timer := self._timers.pop(uid, None):
            timer.cancel()
        pod = self._pods.get(uid)
        if not pod or pod.spec.node_name not in self._live_nodes or not (step := next_step(pod)):
            return None
        remaining = self._since[uid] + step.delay - time.monotonic()
        if remaining <= 0:
            return step
        if remaining < math.inf:
            self._consider_later(uid, remaining)
        return None

    def _consider_later(self, uid: str, delay: float) -> None:
        self._timers[uid] = asyncio.get_running_loop().call_later(delay, self._consider, uid)

    async def _write_forever(self) -> None:
        while True:
            uid = await self._queue.get()
            self._queued.remove(uid)
            if not (step := self._due_step(uid)):
                continue
            pod = self._pods[uid]
            self._writing.add(uid)
            written = await self._take(pod, step)
            self._writing.remove(uid)
            if not written:
                self._consider_later(uid, RETRY_SECONDS)
            elif (latest := self._pods.get(uid)) and next_step(latest) != step:
                # A change that arrived during the write was skipped. If the step is still the
                # same, the write's own event is yet to come, and brings the next look.
                self._consider(uid)

    async def _take(self, pod: Resource, step: Step) -> bool:
        meta = pod.metadata
        path = f"/api/v1/namespaces/{meta.namespace}/pods/{meta.name}"
        if step.action == "remove":
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": meta.uid}}
            return await self._send("DELETE", path, options, "application/json")
        patch = status_patch(pod, step)
        return await self._send(
            "PATCH", f"{path}/status", patch, "application/strategic-merge-patch+json"
        )

    async def _beat_forever(self) -> None:
        beaten: dict[str, float] = {}
        while True:
            beaten = {uid: beaten.get(uid, -math.inf) for uid in self._live_nodes.values()}
            for name, uid in list(self._live_nodes.items()):
                if time.monotonic() - beaten[uid] > HEARTBEAT_SECONDS:
                    beaten[uid] = time.monotonic()
                    await self._renew_lease(name, uid)
            await asyncio.sleep(1)

    async def _renew_lease(self, node: str, uid: str) -> None:
        owner = {"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid}
        now = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        lease = {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": node, "ownerReferences": [owner]},
            "spec": {"holderIdentity": node, "leaseDurationSeconds": 40, "renewTime": now},
        }
        path = f"/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{node}"
        await self._send(
            "PATCH", f"{path}?fieldManager=kubelet", lease, "application/apply-patch+yaml"
        )

    async def _send(self, method: str, path: str, body: Any, content_type: str) -> bool:
        try:
            async with self._session.request(
                method,
                path,
                data=msgspec.json.encode(body),
                headers={"Content-Type": content_type},
                timeout=aiohttp.ClientTimeout(total=60),
            ) as response:
                answer = await response.read()
        except FAILURES as error:
            log.warning("%s %s: %r", method, path, error)
            return False
        if not response.ok and response.status != 404:
            log.warning("%s %s: %s", method, path, answer.decode(errors="replace"))
        return response.ok


async def run(access: Access, heartbeats: bool) -> None:
    async with aiohttp.ClientSession(
        access.server,
        headers={**access.headers(), "User-Agent": "simulated-kubelets"},
        connector=aiohttp.TCPConnector(ssl=access.ssl_context()),
        timeout=aiohttp.ClientTimeout(total=None),
        read_bufsize=2**21,  # also bounds a watch event, and so must hold the largest object
    ) as session:
        await Kubelets(session).run(heartbeats)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kubeconfig", type=Path)
    parser.add_argument("--heartbeats", action="store_true", help="renew each node's Lease")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    asyncio.run(run(Access.from_kubeconfig(arguments.kubeconfig), arguments.heartbeats))
