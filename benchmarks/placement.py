"""What PlacementPolicy costs: the webhook's latency, and scheduling throughput beside stock.

Throughput is pods a second, from the first creation until the last pod is bound. The stock cases
run first, with no operator, and each case starts with no pods. Latency is that of a
server-side dry-run creation, one at a time.
"""

import statistics
import time
from dataclasses import dataclass

from benchmarks import report
from benchmarks.report import count, seconds
from benchmarks.stage import scaled, seconds_to_bind
from benchmarks.usage import Usage, metered, print_usage, settle
from makeway.model import keys
from makeway.sandbox import objects
from tests.harness.builders import in_parallel
from tests.harness.cluster import sandbox_cluster
from tests.harness.waiting import wait_for

ZONE = "topology.kubernetes.io/zone"
POOL = "example.com/pool"
APP = {"app": "bench"}
SPREAD = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "ScheduleAnyway"}
BY_HAND = {"topologySpreadConstraints": [{**SPREAD, "labelSelector": {"matchLabels": APP}}]}
FAST_POOL = {"matchExpressions": [{"key": POOL, "operator": "In", "values": ["fast"]}]}
PREFERENCE = {
    "affinity": {
        "nodeAffinity": {
            "preferredDuringSchedulingIgnoredDuringExecution": [
                {"weight": 100, "preference": FAST_POOL}
            ]
        }
    }
}
GPU = "example.com/gpu"
CONTAINER = {"name": "main", "image": "example.com/pause", "resources": {"requests": {"cpu": "1"}}}
ONE_GPU = {"containers": [{**CONTAINER, "resources": {"limits": {"cpu": "1", GPU: "1"}}}]}
LATENCY_SAMPLES = 300


@dataclass
class Feature:
    name: str
    title: str
    stock_spec: dict
    spec: dict
    """Like `stock_spec`, what is added to each pod's spec."""
    policy: dict
    at_least: float


@dataclass
class Result:
    per_second: float
    latencies: list[float]
    on_preferred: int
    nodes_used: int
    missed: int
    usage: Usage

    @property
    def median(self):
        return statistics.median(self.latencies)

    @property
    def p99(self):
        return statistics.quantiles(self.latencies, n=100)[-1]


def add_nodes(client, nodes):
    """One node in ten is in the preferred pool. Returns the names of those."""

    def node(index):
        labels = {ZONE: f"zone-{index % 3}", POOL: "slow" if index % 10 else "fast"}
        return client.create(objects.node(f"node-{index}", labels=labels, resources={GPU: 8}))

    in_parallel(node, range(nodes))
    return {f"node-{index}" for index in range(0, nodes, 10)}


def pod(name, spec):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": APP},
        "spec": {"containers": [CONTAINER], **spec},
    }


def prepare(client, namespace, policy):
    client.create_namespace(namespace)
    service = {"clusterIP": "None", "selector": APP}
    metadata = {"name": "bench", "namespace": namespace}
    client.create({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service})
    if policy:
        match = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}}
        head = {"apiVersion": keys.API_VERSION, "kind": "PlacementPolicy"}
        spec = {"mode": "Enforce", "match": match, **policy}
        client.create({**head, "metadata": {"name": namespace}, "spec": spec})


def measure(cluster, namespace, size, preferred, spec, policy=None):
    client = cluster.plane.client
    prepare(client, namespace, policy)
    path = f"/api/v1/namespaces/{namespace}/pods"

    def probe():
        return client.request("POST", f"{path}?dryRun=All", pod("probe", spec))

    def is_marked(manifest):
        return keys.PLACEMENT_POLICY in manifest["metadata"].get("annotations", {})

    def latency():
        began = time.perf_counter()
        probe()
        return time.perf_counter() - began

    wait_for(lambda: is_marked(probe()) == bool(policy), "the webhook to apply the policy")
    settle(cluster)
    latencies = [latency() for _ in range(LATENCY_SAMPLES)]

    def create():
        in_parallel(lambda index: client.request("POST", path, pod(f"p{index}", spec)), range(size))

    with metered(cluster) as usage:
        took = seconds_to_bind(cluster, namespace, size, create)

    pods = client.items(path)
    # A webhook that fails open would flatter the figure.
    missed = sum(is_marked(each) != bool(policy) for each in pods)
    on_preferred = sum(each["spec"]["nodeName"] in preferred for each in pods)
    nodes_used = len({each["spec"]["nodeName"] for each in pods})
    # The scheduler's spread scoring walks every pod, so leftovers would slow the next side.
    in_parallel(
        lambda index: client.request("DELETE", f"{path}/p{index}?gracePeriodSeconds=0"), range(size)
    )
    return Result(size / took, latencies, on_preferred, nodes_used, missed, usage)


def placement(scale):
    spread = {"defaultSpread": [SPREAD]}
    return _compare(
        scale,
        Feature("spread", "`defaultSpread` against constraints by hand", BY_HAND, {}, spread, 0.8),
        Feature("pack", "`pack` against stock placement", ONE_GPU, ONE_GPU, {"pack": True}, 0.8),
    )


def preferred_first(scale):
    title, policy = "`preferredFirst` against scoring", {"preferredFirst": ["NodeAffinity"]}
    return _compare(scale, Feature("first", title, PREFERENCE, PREFERENCE, policy, 0.6))


def _compare(scale, *features):
    nodes, pods = scaled(5000, scale), scaled(2000, scale)
    rows, usages = [], {}
    with sandbox_cluster(audit=False, alpha_dra=False, kubelets=False) as cluster:
        preferred = add_nodes(cluster.plane.client, nodes)
        measure(cluster, "warm-up", scaled(pods, 0.25), preferred, {})
        stock = [
            measure(cluster, f"{each.name}-stock", pods, preferred, each.stock_spec)
            for each in features
        ]
        cluster.operators.start()
        for each, theirs in zip(features, stock, strict=True):
            ours = measure(cluster, each.name, pods, preferred, each.spec, each.policy)
            usages |= {f"{each.name}, stock": theirs.usage, each.name: ours.usage}
            rows += _rows(each, nodes, theirs, ours)
    print_usage(f"{pods:,} pods on {nodes:,} nodes", **usages)
    return rows


def _rows(feature, nodes, stock, ours):
    case = f"Pods bound a second on {nodes:,} nodes, {feature.title}"
    yield report.beside(case, stock.per_second, ours.per_second, count, at_least=feature.at_least)
    yield report.exactly("  pods that got past the webhook", ours.missed, 0)
    yield report.beside("  one creation, median", stock.median, ours.median, seconds)
    yield report.beside("  one creation, 99th percentile", stock.p99, ours.p99, seconds)
    if "pack" in feature.policy:
        yield report.Row("  nodes used", count(ours.nodes_used), count(stock.nodes_used))
    if "preferredFirst" in feature.policy:
        on_preferred = count(ours.on_preferred), count(stock.on_preferred)
        yield report.Row("  pods on a preferred node", *on_preferred)
