"""Pods that ask for devices fill few nodes, so that whole ones stay free."""

import pytest

from tests.e2e.placement_helpers import (
    POLICY,
    RACK,
    by_node,
    enforce,
    hard_spread,
    nominations,
    wait_nodes_known,
)
from tests.unit.device_builders import claim_spec, device, request


def from_dra(world, count):
    return {"gpus": count}


def from_plugin(world, count):
    return {"resources": {f"{world.id}.example.com/gpu": count}}


@pytest.mark.parametrize("gpus", [from_dra, from_plugin])
def test_small_pods_leave_whole_nodes_for_large_ones(world, gpus):
    world.nodes(4, **gpus(world, 8))
    enforce(world, pack=True)

    small = world.wait_replicas(world.deployment("small", 8, cpu=1, **gpus(world, 1)))
    medium = world.wait_replicas(world.deployment("medium", 3, cpu=1, **gpus(world, 2)))
    large = world.wait_replicas(world.deployment("large", 2, cpu=1, **gpus(world, 8)))

    assert [len(by_node(world, pods)) for pods in (small, medium, large)] == [1, 1, 2]
    assert POLICY not in world.pod("no-device", cpu=1).annotations
    surplus = world.pod("surplus", **gpus(world, 4))
    world.wait_event(surplus, "NoRoom")
    world.wait_unschedulable(surplus)


def test_shares_fill_one_device_before_the_next(world):
    world.needs_alpha_dra()
    world.nodes(4, devices=[device("gpu-0", capacity={"memory": "80Gi"}, shared=True)])
    enforce(world, pack=True)
    quarter = claim_spec(request(of=world.device_class(), capacity={"memory": "20Gi"}))

    pods = world.wait_replicas(world.deployment("infer", 6, cpu=1, claim=quarter))

    assert sorted(by_node(world, pods).values()) == [2, 4]


def test_a_pods_own_spread_comes_first_and_cpu_is_kept_for_free_devices(world):
    for rack in "ab":
        world.nodes(2, rack, gpus=2, labels={RACK: rack})
    enforce(world, pack=True, packAllPods=True)
    siblings = {"matchLabels": {"app": "web"}}
    spread = [hard_spread(whenUnsatisfiable="ScheduleAnyway", labelSelector=siblings)]
    web = world.deployment("web", 4, cpu=1, gpus=1, spec={"topologySpreadConstraints": spread})

    used = by_node(world, world.wait_replicas(web))
    hungry = world.wait_running(world.pod("hungry", cpu=30))

    assert sorted((name[0], pods) for name, pods in used.items()) == [("a", 2), ("b", 2)]
    assert by_node(world, [hungry]).keys() <= used.keys()


def test_a_dry_run_names_the_node_and_changes_nothing(world):
    for name in "ab":
        world.node(name, **from_plugin(world, 4))
    world.wait_running(world.pod("old", node="b", **from_plugin(world, 2)))
    wait_nodes_known(world)
    policy = world.placement_policy(mode="DryRun", pack=True)
    world.wait_for(lambda: world.get(policy).is_true("Ready"))

    pod = world.wait_running(world.pod("new", **from_plugin(world, 1)))

    assert world.wait_event(pod, "PlacementDryRun")["message"] == (
        f"PlacementPolicy {policy.name} would nominate node {world.unique('b')}, "
        "where it strands the fewest devices"
    )
    assert POLICY not in pod.annotations
    assert nominations(world) == {}
