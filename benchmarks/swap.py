"""How fast gangs move: from a NoExecute taint to the new assignment, and placing a large gang.

The swap runs on a real control plane, with a Job of two pods and one spare node. The placement
runs on a generated view of eight-GPU nodes, of which the gang needs half.
"""

import statistics
import time

from benchmarks import report
from benchmarks.report import seconds
from benchmarks.stage import scaled
from makeway.model.cluster import Cluster
from makeway.model.gangs.registry import gang_from
from makeway.planning.gangs.admission import place_gang, step_limit_for
from tests.e2e.gang_helpers import assignment, running_gang
from tests.harness.cluster import sandbox_cluster
from tests.harness.waiting import wait_for
from tests.harness.world import World
from tests.unit import device_builders as devices
from tests.unit.builders import node
from tests.unit.gang_builders import waiting_gang

ROUNDS = 11
POLL = 0.005


def swap_seconds(cluster):
    """From sending the taint to reading an assignment that names the spare node."""
    world = World(cluster)
    try:
        world.nodes(2, cpu=4)
        workload, _ = running_gang(world, "train", 2, owner="job", cpu=4)
        world.node("spare", cpu=4)
        policy = world.taint_policy()
        wait_for(lambda: world.get(policy).is_true("Ready"))
        lost = world.get("Node", world.unique("node-0"))
        taints = [{"key": "example.com/broken", "effect": "NoExecute"}]
        started = time.perf_counter()
        world.patch(lost, {"spec": {"taints": taints}})
        while "spare" not in assignment(world, workload):
            assert time.perf_counter() - started < 60, "the node was not swapped"
            time.sleep(POLL)
        return time.perf_counter() - started
    finally:
        world.close()


def placement_seconds(nodes, *, gpus):
    names = [f"node-{index}" for index in range(nodes)]
    objects = [node(name, cpu=64) for name in names]
    needs = {"cpu": 48}
    if gpus:
        objects += [devices.device_class(), devices.template("gpu", devices.request(8))]
        objects += [devices.resource_slice(name, 8) for name in names]
        needs = {"cpu": 1, "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]}
    workload, *members = waiting_gang("train", nodes // 2, **needs)
    cluster = Cluster([*objects, workload, *members])
    started = time.perf_counter()
    gang = gang_from(cluster, workload)
    assert len(place_gang(cluster, gang, step_limit_for(gang))) == len(members)
    return time.perf_counter() - started


def swap(scale):
    rounds, nodes = max(scaled(ROUNDS, scale), 3), max(scaled(1000, scale), 2)
    with sandbox_cluster(audit=False, alpha_dra=False) as cluster:
        cluster.operators.start()
        swaps = [swap_seconds(cluster) for _ in range(rounds)]

    def admission(what, gpus):
        took = statistics.median(placement_seconds(nodes, gpus=gpus) for _ in range(3))
        case = f"Admitting a gang of {nodes // 2} to {nodes:,} empty nodes, by {what}"
        return report.alone(case, took, seconds)

    case = "NoExecute taint to a gang's new assignment, median"
    return [
        report.alone(case, statistics.median(swaps), seconds, at_most=0.6),
        report.alone("  worst", max(swaps), seconds),
        admission("CPU", gpus=False),
        admission("eight GPUs each", gpus=True),
    ]
