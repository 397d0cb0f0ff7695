"""How fast gangs move: from a NoExecute taint to the new assignment, and placing a large gang.

The swap runs on a real control plane, with a Job of two pods and one spare node. The placement
runs on a generated view of eight-GPU nodes, of which the gang needs half.
"""

import argparse
import statistics
import time

from rich.console import Console
from rich.table import Table

from makeway.model.cluster import Cluster
from makeway.model.gangs import gang_from
from makeway.planning.admission import effort_for, place_gang
from tests.e2e.gang_helpers import assignment, running_gang
from tests.harness.cluster import sandbox_cluster
from tests.harness.waiting import wait_for
from tests.harness.world import World
from tests.unit import device_builders as devices
from tests.unit.builders import node
from tests.unit.gang_builders import waiting_gang

SWAP_TARGET = 0.6
PLACEMENT_TARGET = 1.0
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
    assert len(place_gang(cluster, gang, effort_for(gang))) == len(members)
    return time.perf_counter() - started


def main(rounds=10, nodes=1000):
    cases = [
        (f"place {nodes // 2} members on {nodes} nodes, by {what}", PLACEMENT_TARGET, samples)
        for what, gpus in (("CPU", False), ("eight GPUs each", True))
        for samples in [[placement_seconds(nodes, gpus=gpus) for _ in range(rounds)]]
    ]
    with sandbox_cluster() as cluster:
        cluster.operators.start(webhooks=False)
        samples = [swap_seconds(cluster) for _ in range(rounds)]
    table = Table("case", "median", "worst", "target", title=f"Gangs, {rounds} rounds")
    for case, target, seconds in [
        ("NoExecute taint to new assignment", SWAP_TARGET, samples),
        *cases,
    ]:
        figures = statistics.median(seconds), max(seconds), target
        table.add_row(case, *(f"{figure:.3f} s" for figure in figures))
    Console().print(table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--nodes", type=int, default=1000)
    main(**vars(parser.parse_args()))
