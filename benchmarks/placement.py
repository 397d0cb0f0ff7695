"""What PlacementPolicy costs: the webhook's latency, and scheduling throughput beside stock.

Throughput is pods a second, from the first creation until the last pod is bound. The stock cases
run first, with no operator. Latency is that of a server-side dry-run creation, one at a time.
"""

import argparse
import statistics
import time
from dataclasses import dataclass

from rich.console import Console
from rich.table import Table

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
LATENCY_SAMPLES = 300


@dataclass
class Result:
    per_second: float
    latencies: list[float]
    """Milliseconds."""
    on_preferred: int

    @property
    def median(self):
        return statistics.median(self.latencies)

    @property
    def p99(self):
        return statistics.quantiles(self.latencies, n=100)[-1]


def add_nodes(client, count):
    """One node in ten is in the preferred pool. Returns the names of those."""

    def node(index):
        labels = {ZONE: f"zone-{index % 3}", POOL: "slow" if index % 10 else "fast"}
        return client.create(objects.node(f"node-{index}", labels=labels))

    in_parallel(node, range(count))
    return {f"node-{index}" for index in range(0, count, 10)}


def pod(name, spec):
    container = {"name": "main", "image": "example.com/pause"}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": APP},
        "spec": {"containers": [{**container, "resources": {"requests": {"cpu": "1"}}}], **spec},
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


def measure(client, namespace, count, preferred, spec, policy=None):
    prepare(client, namespace, policy)
    path = f"/api/v1/namespaces/{namespace}/pods"

    def probe():
        return client.request("POST", f"{path}?dryRun=All", pod("probe", spec))

    def is_marked(manifest):
        return keys.PLACEMENT_POLICY in manifest["metadata"].get("annotations", {})

    def latency():
        began = time.perf_counter()
        probe()
        return (time.perf_counter() - began) * 1000

    wait_for(lambda: is_marked(probe()) == bool(policy), "the webhook to apply the policy")
    latencies = [latency() for _ in range(LATENCY_SAMPLES)]

    began = time.perf_counter()
    in_parallel(lambda index: client.request("POST", path, pod(f"p{index}", spec)), range(count))
    unbound = f"{path}?fieldSelector=spec.nodeName%3D&limit=1"
    wait_for(lambda: not client.items(unbound), "every pod to be bound", timeout=600)
    seconds = time.perf_counter() - began

    pods = client.items(path)
    # A webhook that fails open would flatter the figure.
    missed = sum(is_marked(each) != bool(policy) for each in pods)
    if missed:
        raise RuntimeError(f"{missed} of {count} pods got past the webhook in case {namespace}")
    on_preferred = sum(each["spec"]["nodeName"] in preferred for each in pods)
    return Result(count / seconds, latencies, on_preferred)


def report(nodes, pods, rows):
    table = Table(title=f"PlacementPolicy on {nodes} nodes, {pods} pods a case")
    for column in ("Case", "Pods/s", "Of stock", "Target", "Create, ms", "Added, ms", "Preferred"):
        table.add_column(column)
    for name, result, stock, target in rows:
        table.add_row(
            name,
            f"{result.per_second:.0f}",
            f"{result.per_second / stock.per_second:.2f}" if stock else "",
            target,
            f"{result.median:.1f} (p99 {result.p99:.1f})",
            f"{result.median - stock.median:.1f}" if stock else "",
            str(result.on_preferred) if "prefer" in name else "",
        )
    Console(width=120).print(table)


def main(nodes=5000, pods=2000):
    with sandbox_cluster(audit=False, kubelets=False) as cluster:
        client = cluster.plane.client
        preferred = add_nodes(client, nodes)

        def case(namespace, spec, policy=None, count=pods):
            return measure(client, namespace, count, preferred, spec, policy)

        case("warm-up", {}, count=pods // 4)
        by_hand = case("by-hand", BY_HAND)
        scored = case("scored", PREFERENCE)
        cluster.operators.start()
        spread = case("spread", {}, {"defaultSpread": [SPREAD]})
        first = case("first", PREFERENCE, {"preferredFirst": ["NodeAffinity"]})
    rows = [
        ("stock, spread by hand", by_hand, None, ""),
        ("defaultSpread", spread, by_hand, "0.9"),
        ("stock, preferred affinity", scored, None, ""),
        ("preferredFirst", first, scored, "0.6"),
    ]
    report(nodes, pods, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, default=2000)
    main(**vars(parser.parse_args()))
