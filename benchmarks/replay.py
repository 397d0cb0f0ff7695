"""Replays a stretch of the openb trace on one control plane, under one set-up.

The trace gives each pod's order and spacing of arrival, lifetime, QoS class, CPU, memory and GPUs,
and the size of a node. All else is made up, and is a constant of this module.
"""

import statistics
import time
from collections import deque
from dataclasses import dataclass, replace

from benchmarks import openb, stage
from benchmarks.observer import GPUS, Observer, removals
from benchmarks.usage import metered
from makeway.model import keys
from makeway.sandbox import marks, objects
from tests.harness.audit import OPERATOR, SCHEDULER, AuditLog
from tests.harness.cluster import sandbox_cluster
from tests.harness.waiting import wait_for

STOCK, PREEMPTION, ALL_FEATURES = SETUPS = (
    "stock scheduler",
    "makeway, preemption only",
    "makeway, WorkLost + pack + relocate",
)
DRA, PLUGIN = "DRA", "device plugin"

PODS = 300
ARRIVAL_SECONDS = 240
AFTERMATH_SECONDS = 15
SPEEDUP = 25
"""Lifetimes pass this many times as fast. Arrivals are squeezed further, into ARRIVAL_SECONDS."""
LONGEST_LIFE = 3600
SERVICE_LIFE = 1800
"""A pod of one GPU that lives this long is a service: a Deployment of one, with a budget."""
PRIORITIES = {"LS": 1000, "Guaranteed": 500, "Burstable": 500, "BE": 100}
URGENT_QOS = "LS"
NODE_MODEL = "G3"
START_AND_STOP = {marks.START_SECONDS: "0.5", marks.STOP_SECONDS: "0.5"}

_NAMESPACE = "trace"
_RESOURCE = "example.com/gpu"
_TICK = 0.05


@dataclass(frozen=True)
class Arrival:
    """Times are seconds of the replay."""

    pod: openb.TracePod
    at: float
    life: float

    @property
    def is_service(self):
        return self.pod.gpus == 1 and self.life * SPEEDUP >= SERVICE_LIFE


@dataclass(frozen=True)
class Scenario:
    arrivals: list[Arrival]
    node: openb.TraceNode
    nodes: int

    @property
    def seconds(self):
        return self.arrivals[-1].at


@dataclass(frozen=True)
class Outcome:
    allocated: float
    """The percentage of GPUs that run a pod, as a mean over the second half of the arrivals."""
    urgent_wait: float
    multi_gpu_wait: float
    """Both are means, in minutes of the trace. A pod that never started counts until the end."""
    never_started: int
    hours_lost: float
    """GPUs times run time, over all pods that were stopped with no replacement running."""
    job_hours_lost: float
    evictions: int
    moves: int
    budgets_broken: int
    cpus: float = 0
    """What all processes used. If the set-ups fill the machine, the waits are not their own."""


def scenario_from(folder, scale):
    """The stretch with the most pods of several GPUs, on the nodes that its mean demand fills."""
    pods = sorted((p for p in openb.read_pods(folder) if p.gpus), key=lambda pod: pod.created)
    if unknown := {pod.qos for pod in pods} - PRIORITIES.keys():
        raise openb.TraceError(f"the trace has a QoS class that is not known: {min(unknown)}")
    node = next((n for n in openb.read_nodes(folder) if n.model == NODE_MODEL), None)
    size = max(stage.scaled(PODS, scale), 2)
    if node is None or len(pods) < size:
        raise openb.TraceError(f"the trace needs a {NODE_MODEL} node and {size} pods with GPUs")
    stretches = (pods[first : first + size] for first in range(len(pods) - size + 1))
    stretch = max(stretches, key=lambda each: sum(pod.gpus > 1 for pod in each))
    began, span = stretch[0].created, max(stretch[-1].created - stretch[0].created, 1)
    seconds = ARRIVAL_SECONDS * scale
    arrivals = [
        Arrival(
            pod,
            at=seconds * (pod.created - began) / span,
            life=min(pod.deleted - pod.created, LONGEST_LIFE) / SPEEDUP,
        )
        for pod in stretch
    ]
    demand = sum(each.pod.gpus * min(each.life, seconds - each.at) for each in arrivals) / seconds
    return Scenario(arrivals, node, max(round(demand / node.gpus), 1))


def replay(scenario, devices, setup):
    with sandbox_cluster(alpha_dra=False) as cluster:
        _prepare(cluster, scenario, devices, setup)
        audit = AuditLog(cluster.plane)
        with metered(cluster) as usage, Observer(cluster.plane) as seen:
            began = time.time()
            finished = _play(cluster.plane.client, scenario, devices, seen, began)
            ended = time.time()
        cluster.plane.check()
        for operator in cluster.operators.all:
            operator.check()
            if faults := operator.tracebacks():
                raise RuntimeError(f"the operator logged a traceback:\n{faults[0]}")
        removed = [
            pod
            for pod, call in removals(audit.calls(), seen, OPERATOR, SCHEDULER)
            if call.time < finished.get(pod.app, ended)  # later, its work was done already
        ]
        outcome = _judge(scenario, seen, removed, began, ended)
        return replace(outcome, cpus=usage.cpu.total() / (ended - began))


def _prepare(cluster, scenario, devices, setup):
    client, node = cluster.plane.client, scenario.node
    client.create_namespace(_NAMESPACE)
    classes = {qos.lower(): value for qos, value in PRIORITIES.items()}
    manifests = [objects.priority_class(*each, never=setup != STOCK) for each in classes.items()]
    sizes = {"cpu": f"{node.cpu_milli}m", "memory": f"{node.memory_mib}Mi"}
    resources = {_RESOURCE: node.gpus} if devices == PLUGIN else {}
    names = [f"node-{index}" for index in range(scenario.nodes)]
    manifests += [objects.node(name, resources=resources, **sizes) for name in names]
    if devices == DRA:
        gpus = [objects.gpu(index) for index in range(node.gpus)]
        counts = {each.pod.gpus for each in scenario.arrivals}
        manifests += [objects.device_class(), *(objects.resource_slice(n, gpus) for n in names)]
        manifests += [stage.gpu_template(_NAMESPACE, count) for count in counts]
    stage.create_all(cluster, [*manifests, *_policies(setup, list(classes))])
    if setup != STOCK:
        cluster.operators.start()
    probe = _pod(scenario.arrivals[0], devices)

    def is_packed():
        made = client.request("POST", f"{stage.pods_path(_NAMESPACE)}?dryRun=All", probe)
        return keys.PLACEMENT_POLICY in made["metadata"]["annotations"]

    wait_for(lambda: is_packed() == (setup == ALL_FEATURES), "the webhook to apply the policy")


def _policies(setup, classes):
    anyone = {"for": {}, "from": {}}
    spec = {"mode": "Enforce", "preempt": {**anyone, "takeOver": classes}}
    if setup == ALL_FEATURES:
        spec["preempt"]["minimize"] = "WorkLost"
        spec["relocate"] = anyone
        yield stage.custom("PlacementPolicy", "trace", {"mode": "Enforce", "pack": True})
    if setup != STOCK:
        yield stage.custom("PreemptionPolicy", "trace", spec)


def _pod(arrival, devices):
    pod = arrival.pod
    manifest = stage.pod(
        pod.name,
        _NAMESPACE,
        cpu=f"{pod.cpu_milli}m",
        gpus=pod.gpus if devices == DRA else 0,
        meta={"labels": {"app": pod.name, GPUS: str(pod.gpus)}, "annotations": START_AND_STOP},
        priorityClassName=pod.qos.lower(),
        restartPolicy="Always" if arrival.is_service else "Never",
    )
    resources = manifest["spec"]["containers"][0]["resources"]
    resources["requests"]["memory"] = f"{pod.memory_mib}Mi"
    if devices == PLUGIN:
        resources["limits"] = {_RESOURCE: str(pod.gpus)}
    return manifest


def _manifests(arrival, devices):
    """The owner comes last."""
    pod, name = _pod(arrival, devices), arrival.pod.name
    metadata = {key: pod["metadata"][key] for key in ("labels", "annotations")}
    template = {"template": {"metadata": metadata, "spec": pod["spec"]}}
    selector = {"selector": {"matchLabels": {"app": name}}}

    def manifest(version, kind, spec):
        head = {"apiVersion": version, "kind": kind}
        return {**head, "metadata": {"name": name, "namespace": _NAMESPACE}, "spec": spec}

    if not arrival.is_service:
        return [manifest("batch/v1", "Job", {**template, "backoffLimit": 1000})]
    return [
        manifest("policy/v1", "PodDisruptionBudget", {**selector, "minAvailable": 1}),
        manifest("apps/v1", "Deployment", {**selector, **template}),
    ]


def _play(client, scenario, devices, seen, began):
    """A service ends a lifetime after its first start. A job must run that long in one go.

    Returns when each has ended, by name. Budgets stay, so that no pod outlives its budget.
    """
    coming, live, finished = deque(scenario.arrivals), {}, {}
    while (now := time.time()) < began + scenario.seconds + AFTERMATH_SECONDS:
        while coming and began + coming[0].at <= now:
            arrival = coming.popleft()
            live[arrival] = [client.create(each) for each in _manifests(arrival, devices)][-1]
        for arrival, owner in list(live.items()):
            started = [pod for pod in seen.pods(arrival.pod.name) if pod.started]
            counted = started if arrival.is_service else [p for p in started if not p.stopped]
            if counted and now >= counted[0].started + arrival.life:
                finished[arrival.pod.name] = now
                client.request("DELETE", f"{client.path(owner)}?propagationPolicy=Background")
                del live[arrival]
        time.sleep(_TICK)
    return finished


def _judge(scenario, seen, removed, began, ended):
    services = {each.pod.name for each in scenario.arrivals if each.is_service}
    victims = [pod for pod in removed if not pod.ready_peers_left]
    starts = {
        each: min((pod.started for pod in seen.pods(each.pod.name) if pod.started), default=None)
        for each in scenario.arrivals
    }

    def hours(pods):
        ran = (pod for pod in pods if pod.started)
        return sum(p.gpus * ((p.stopped or ended) - p.started) for p in ran) * SPEEDUP / 3600

    def mean_wait(chosen):
        waits = [(at or ended) - began - each.at for each, at in starts.items() if chosen(each.pod)]
        return statistics.fmean(waits or [0]) * SPEEDUP / 60

    def in_use(moment):
        """A pod and its replacement count once."""
        return sum({pod.app: pod.gpus for pod in seen.pods() if pod.runs_at(moment)}.values())

    moments = (began + scenario.seconds * step / 200 for step in range(100, 200))
    capacity = scenario.nodes * scenario.node.gpus
    return Outcome(
        allocated=100 * statistics.fmean(map(in_use, moments)) / capacity,
        urgent_wait=mean_wait(lambda pod: pod.qos == URGENT_QOS),
        multi_gpu_wait=mean_wait(lambda pod: pod.gpus > 1),
        never_started=list(starts.values()).count(None),
        hours_lost=hours(victims),
        job_hours_lost=hours(pod for pod in victims if pod.app not in services),
        evictions=len(victims),
        moves=len(removed) - len(victims),
        budgets_broken=sum(pod.app in services and pod.ready_peers_left == 0 for pod in victims),
    )
