"""No gang is stopped for a state that ends as soon as another controller has caught up."""

import pytest

from tests.unit.controllers.gang_owner import NEVER, Owner, break_node, start_gang, taint_policy
from tests.unit.controllers.gpus import ONE_GPU, Gpus
from tests.unit.virtual.cluster import LOW

LAG = 3


@pytest.fixture
def gpus(virtual):
    gpus = Gpus(virtual)
    for name in "ab":
        gpus.node(name)
    taint_policy(virtual)
    virtual.start()
    return gpus


@pytest.fixture
def gang(virtual, gpus):
    return start_gang(virtual, "train", 2, **ONE_GPU)


def assert_repaired(virtual, gang, nodes, victims=()):
    virtual.run(60)
    assert (gang.nodes(), virtual.evicted()) == (list(nodes), list(victims))


@pytest.mark.parametrize("lag", [0.5, 20])
def test_a_restarted_members_old_claim_still_has_the_device(virtual, gang, lag):
    member, delete = gang.on("a"), virtual.delete
    virtual.delete = lambda claim: virtual.loop.call_later(lag, delete, claim)

    delete(member)

    assert_repaired(virtual, gang, "ab")


def test_a_driver_has_rewritten_only_one_slice_of_the_pool(virtual, gang):
    def pool(generation):
        return {"pool": {"resourceSliceCount": 2, "generation": generation}}

    first = virtual.patch(virtual.get("ResourceSlice", "a"), spec=pool(1))
    second = virtual.create("ResourceSlice", "a2", spec={**first.spec, "devices": []})

    virtual.patch(first, spec=pool(2))
    virtual.delete(gang.on("a"))
    virtual.run(LAG)
    virtual.patch(second, spec=pool(2))

    assert_repaired(virtual, gang, "ab")


def test_a_spare_that_is_ready_still_has_its_not_ready_taint(virtual, gpus, gang):
    not_ready = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}
    spare = virtual.patch(gpus.node("c"), spec={"taints": [not_ready]})

    break_node(virtual, "a")
    virtual.run(LAG)
    virtual.patch(spare, spec={"taints": None})

    assert_repaired(virtual, gang, "bc")


def test_a_budget_has_yet_to_count_a_ready_pod(virtual, gpus, gang):
    gpus.node("c")
    virtual.pod("batch", on="c", labels={"app": "batch"}, **ONE_GPU)
    virtual.pod("sibling", on="c", priority=LOW + 1, labels={"app": "batch"})
    budget = virtual.budget("batch", allowed=0, desired=1)
    virtual.policy()
    virtual.run(1)

    break_node(virtual, "a")
    virtual.run(LAG)
    virtual.patch(budget, status={"disruptionsAllowed": 1, "currentHealthy": 2})

    assert_repaired(virtual, gang, "bc", victims=["batch"])


def test_a_new_node_is_seen_after_the_pods_on_it(virtual):
    virtual.node("a")
    taint_policy(virtual, recovery="Evict")
    group = {"metadata": {"name": "train", "namespace": "default"}, "spec": {"minMember": 2}}
    virtual.server.put(("scheduling.x-k8s.io", "podgroups"), group, "ADDED")
    virtual.start()
    virtual.server.watch_delay["nodes"] = LAG

    virtual.node("b")
    metadata = {"labels": {"scheduling.x-k8s.io/pod-group": "train"}}
    gang = Owner(virtual, "train", 2, gated=False, metadata=metadata, **NEVER)

    assert_repaired(virtual, gang, "ab")
