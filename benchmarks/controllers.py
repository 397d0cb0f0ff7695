"""All controllers and their queue on a generated view, with no API server: waiters and events."""

import asyncio
import contextlib
import itertools
import logging
import random
import statistics
import time
from types import SimpleNamespace

from prometheus_client import REGISTRY

from benchmarks import report
from benchmarks.report import count, seconds
from benchmarks.stage import scaled
from benchmarks.view import (
    REPLICAS,
    TAKEN_OVER,
    View,
    in_fresh_process,
    metadata,
    pod_with_claim,
    preemptor,
    replica_of,
)
from makeway.controllers.eviction.rate_limit import RateLimit
from makeway.controllers.reservations import Reservations
from makeway.controllers.runtime import Runtime
from makeway.handlers import logs
from makeway.handlers.term import LeaderTerm
from makeway.handlers.wiring import CONTROLLERS
from makeway.kube.actions.events import Events
from makeway.kube.client.api import Api
from makeway.kube.client.http import ApiClient, NotLeader
from makeway.kube.clock import Clock
from makeway.kube.informer.cache import Cache
from makeway.kube.workqueue import WorkQueue
from makeway.model.pod import Pod
from makeway.model.policies.placement import PlacementPolicy
from makeway.model.policies.taint import TaintPolicy
from makeway.model.settings import Settings

NODES = 5000
HOPELESS = 5000
ROUNDS = 151  # long enough to span the rests of a crowd of waiters
REPLACED_A_SECOND = 20
BATCH = 64  # events between two turns of the event loop, as in the reflector


def waiters(scale):
    nodes, hopeless = max(scaled(NODES, scale), 200), scaled(HOPELESS, scale)
    got = in_fresh_process(_run, _waiters, nodes, hopeless)
    case = f"Pod to recorded plan on {nodes:,} nodes, beside {hopeless:,} that cannot be helped"
    return [
        report.against(
            f"{case}; alone {seconds(got.alone)}", got.alone, got.beside, seconds, at_most=1.5
        ),
        report.alone("  worst", got.worst, seconds),
        report.alone("  arriving together with them", got.together, seconds),
        report.alone(f"  until all are decided, by {got.first_plans} plans", got.decided, seconds),
        report.exactly("  their plans after 2,000 unrelated events", got.after_noise, 0),
        report.alone("  their plans while 200 running pods are replaced", got.after_churn, count),
    ]


def events(scale):
    nodes = max(scaled(NODES, scale), 20)
    rate = in_fresh_process(_run, _events, nodes, scaled(4000, scale))
    case = f"Pod events a second through the cache and all controllers, {nodes:,} nodes"
    return [report.alone(case, rate, count, at_least=2000)]


class FedCache(Cache):
    """Its stores are fed by the benchmark, not by watches."""

    def __init__(self, client):
        super().__init__(client, Settings().namespace)
        self.by_kind = {kind: reflector.store for kind, reflector in self._reflectors.items()}
        self.fresh = True


class NoServer(ApiClient):
    """Refuses every request, after noting which preemptor a new record is for."""

    def __init__(self):
        super().__init__(SimpleNamespace(versions={}))
        self.recorded = asyncio.Queue()

    async def request(self, method, path, *, body=None, **_):
        if method == "POST" and path.endswith("/preemptions"):
            self.recorded.put_nowait(body["metadata"]["name"])
        raise NotLeader("there is no API server")


def _run(scenario, nodes, size):
    async def lead():
        client, settings = NoServer(), Settings()
        cache = FedCache(client)
        view, api = View(nodes, cache=cache), Api(client, cache)
        view.add(_other_policies())
        standby = Runtime(
            settings=settings,
            api=api,
            cache=cache,
            queue=WorkQueue(lambda: False),
            reservations=Reservations(),
            events=Events(client),
            rate_limit=RateLimit(settings.max_evictions_per_minute, Clock()),
            leadership=SimpleNamespace(leading=True, leader_alive=True),
            webhook_api=api,
        )
        async with _beside(LeaderTerm(standby, CONTROLLERS).run(since=0)):
            await _idle()
            return await scenario(view, client, size)

    logs.configure(logging.WARNING)
    return asyncio.run(lead())


def _other_policies():
    yield TaintPolicy, {"metadata": metadata("all"), "spec": {"mode": "Enforce"}}
    spec = {"mode": "Enforce", "preferredFirst": ["NodeAffinity"]}
    yield PlacementPolicy, {"metadata": metadata("all"), "spec": spec}


async def _events(view, _, replacements):
    """The claims' events are applied too, but not counted."""
    took = pod_events = 0
    for _ in range(10):
        stream = [event for _ in range(replacements // 10 + 1) for event in view.replacement()]
        pod_events += sum(stored is Pod for stored, _, _ in stream)
        began = time.perf_counter()
        for start in range(0, len(stream), BATCH):
            view.apply(stream[start : start + BATCH])
            await asyncio.sleep(0)
        took += time.perf_counter() - began
    return pod_events / took


async def _waiters(view, client, hopeless):
    got, serials = SimpleNamespace(), itertools.count()

    async def waits(rounds):
        """The same stream of preemptors each time, while other pods come and go."""
        rng = random.Random(2)
        async with _beside(_churn(view)):
            stream = [preemptor(2 * next(serials) * ROUNDS + i, rng) for i in range(rounds)]
            return [await _until_recorded(view, client, objects) for objects in stream]

    await waits(
        ROUNDS // 5
    )  # fills the planner's caches, for both of the figures that are compared
    got.alone = statistics.median(await waits(ROUNDS // 5))
    await _idle()

    crowd = [each for index in range(hopeless) for each in _hopeless(index)]
    plans, began = _plans(), time.perf_counter()
    view.add(crowd)
    got.together = await _until_recorded(view, client, preemptor(10**6, random.Random(3)))
    got.decided, got.first_plans = await _idle() - began, _plans() - plans - 1

    plans = _plans()
    for _ in range(1000):
        view.apply(view.noise())
        await asyncio.sleep(0.001)
    await _idle()
    got.after_noise, plans = _plans() - plans, _plans()
    await _churn(view, 200)
    await _idle()
    got.after_churn = _plans() - plans
    beside = await waits(ROUNDS)
    got.beside, got.worst = statistics.median(beside), max(beside)
    return got


def _hopeless(index):
    """In Deployments of 50. Half outrank too few pods, and half are larger than any node."""
    app = index // REPLICAS
    if app % 2:
        needs = {"priority": 5, "gpus": 8, "memory": 1024}
    else:
        needs = {"priority": 1000, "memory": 2**20, **TAKEN_OVER}
    meta = replica_of(f"hopeless-{app}")
    return pod_with_claim(f"hopeless-{index}", "team-0", cpu=1000 + app, meta=meta, **needs)


async def _until_recorded(view, client, objects):
    uid = objects[-1][1]["metadata"]["uid"]
    began = time.perf_counter()
    view.add(objects)
    async with asyncio.timeout(300):
        while uid not in await client.recorded.get():
            pass
    took = time.perf_counter() - began
    view.delete(objects)
    await asyncio.sleep(0.2)
    return took


async def _churn(view, replacements=None):
    for _ in itertools.islice(itertools.count(), replacements):
        view.apply(view.replacement())
        await asyncio.sleep(1 / REPLACED_A_SECOND)


async def _idle():
    """Wait for half a second in which the process does next to nothing. Returns when it began."""
    while True:
        began, used = time.perf_counter(), time.process_time()
        await asyncio.sleep(0.5)
        if time.process_time() - used < 0.02:
            return began


def _plans():
    labels = {"planner": "preemption"}
    return int(REGISTRY.get_sample_value("makeway_planning_seconds_count", labels) or 0)


@contextlib.asynccontextmanager
async def _beside(job):
    task = asyncio.create_task(job)
    try:
        yield
    finally:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task
