"""How the mutating webhook answers while the same process plans for a large gang.

The gang needs half of the nodes, each of which has eight victims. Its policy is a dry run, so the
time from the Workload's creation to its Preemption is all planning. A sample is one server-side
dry-run creation of a pod, which passes through the webhook.
"""

import statistics
import time

from benchmarks import report, stage
from benchmarks.report import seconds
from benchmarks.stage import BATCH, URGENT, create_all, custom, pod, scaled
from benchmarks.usage import settle
from makeway.model import keys
from makeway.sandbox import objects
from tests.harness.waiting import wait_for

NODES = 1000
PAUSE = 0.02
SPREAD = {"maxSkew": 1, "topologyKey": keys.HOSTNAME, "whenUnsatisfiable": "ScheduleAnyway"}
RECORDS = f"/apis/{keys.API_VERSION}/preemptions?limit=1"


def webhook(scale):
    nodes = max(scaled(NODES, scale), 2)
    with stage.stage(kubelets=False) as cluster:
        client = cluster.plane.client
        _fill(cluster, nodes)
        stage.start_operator(cluster)
        wait_for(lambda: _probe(client)[1], "the webhook to apply the policy")
        settle(cluster)
        at_rest = [_probe(client) for _ in range(100)]

        pod_sets = [{"name": "main", "count": nodes // 2}]
        client.create(custom("Workload", "train", {"podSets": pod_sets}, namespace=URGENT))
        began, busy = time.perf_counter(), [_probe(client)]
        while not client.items(RECORDS):
            busy.append(_probe(client))
            if time.perf_counter() - began > stage.PATIENCE:
                raise TimeoutError("the gang was never planned for")
        took = time.perf_counter() - began
    print(f"{len(busy)} reviews during a plan of {seconds(took)}")
    rest, times = ([latency for latency, _ in samples] for samples in (at_rest, busy))
    return [
        report.alone("Pod creation through the webhook, median", statistics.median(rest), seconds),
        report.alone(
            f"  while a gang of {nodes // 2} is planned for, median",
            statistics.median(times),
            seconds,
        ),
        report.alone("  worst; the API server waits 3 s", max(times), seconds, at_most=3),
        report.exactly("  reviews left unanswered", sum(not marked for _, marked in busy), 0),
    ]


def _probe(client):
    """The seconds that it took, and whether the webhook answered: it fails open."""
    time.sleep(PAUSE)
    probe = pod("probe", "default", cpu=1, priorityClassName=BATCH, meta={"labels": {"app": "web"}})
    began = time.perf_counter()
    created = client.request("POST", f"{stage.pods_path('default')}?dryRun=All", probe)
    marked = keys.PLACEMENT_POLICY in created["metadata"].get("annotations", {})
    return time.perf_counter() - began, marked


def _fill(cluster, nodes):
    create_all(cluster, [objects.node(f"node-{index}", cpu=8) for index in range(nodes)])
    residents = [
        pod(f"batch-{index}", BATCH, cpu=1, nodeName=f"node-{index // 8}")
        for index in range(8 * nodes)
    ]
    member = {
        "meta": {"labels": {keys.WORKLOAD_LABEL: "train"}},
        "schedulingGates": [{"name": keys.WORKLOAD_GATE}],
    }
    members = [pod(f"train-{index}", URGENT, cpu=8, **member) for index in range(nodes // 2)]
    service = {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": "web"},
        "spec": {"clusterIP": "None", "selector": {"app": "web"}},
    }
    spread = custom("PlacementPolicy", "bench", {"mode": "Enforce", "defaultSpread": [SPREAD]})
    create_all(cluster, [*residents, *members, service, spread, stage.preemption_policy("DryRun")])
