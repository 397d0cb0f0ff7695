"""A member that is lost, by whatever cause, is replaced at the least cost, or its gang stops."""

import pytest

from makeway.sandbox import objects
from tests.e2e.gang_helpers import (
    EVICT_AT,
    gated,
    on,
    running_gang,
    uids,
    wait_condition,
    wait_on,
)

XID = "gpu.example.com/xid"


def taint_device(world, node, index, effect):
    name = world.unique(node)
    (found,) = [s for s in world.list("ResourceSlice", world.labels) if s.spec["nodeName"] == name]
    devices = found.spec["devices"]
    devices[index]["taints"] = [{"key": XID, "effect": effect}]
    world.patch(found, {"spec": {"devices": devices}})


def device_of(world, pod):
    claim = world.get("ResourceClaim", pod.status["resourceClaimStatuses"][0]["resourceClaimName"])
    return claim.at("status.allocation.devices.results")[0]["device"]


@pytest.mark.parametrize("lost", ["device", "node"])
def test_only_the_batch_pod_on_the_spare_gpu_goes(world, lost):
    if lost == "device":
        world.needs_alpha_dra()
    world.node("a", gpus=1)
    world.node("b", gpus=1)
    workload, pods = running_gang(world, "train", 2, gpus=1, priority=1000)
    world.node("c", gpus=1)
    world.wait_running(world.pod("batch", gpus=1, priority=10))
    world.preemption_policy()
    policy = world.taint_policy()
    world.wait_for(lambda: world.get(policy).is_true("Ready"))

    if lost == "device":
        taint_device(world, "a", 0, "NoExecute")
    else:
        world.taint("a", effect="NoExecute")

    after = wait_on(world, "train", "b", "c")
    assert on(world, after, "b").uid == on(world, pods, "b").uid
    assert set(world.evicted()) - {on(world, pods, "a").name} == {"batch"}
    world.wait_preemption(workload)
    admitted = world.get(workload).condition("Admitted")
    assert admitted["message"] == f"admitted on {world.unique('b')}, {world.unique('c')}"


def test_a_place_that_was_taken_is_stuck_then_taken_back_and_at_last_stops_the_gang(world):
    world.node("a", gpus=1)
    world.node("b", gpus=1)
    workload, pods = running_gang(world, "train", 2, gpus=1, priority=1000, owner="stateful_set")

    def lose_to(name, priority):
        """The scheduler has the GPU's next owner in its queue when the member goes."""
        thief = world.wait_unschedulable(world.pod(name, gpus=1, priority=priority))
        world.patch(world.get("StatefulSet", "train"), {"spec": {"replicas": 1}})
        world.wait_running(thief)
        world.patch(world.get("StatefulSet", "train"), {"spec": {"replicas": 2}})

    lose_to("queued", 10)
    stuck = wait_condition(world, workload, "Stuck", "NoRoom", "1 device idles")
    world.wait_event(workload, "Stuck", "no PreemptionPolicy")
    assert stuck["status"] == "True"

    world.preemption_policy()
    world.wait_preemption(workload)
    assert len(uids(wait_on(world, "train", "a", "b")) & uids(pods)) == 1
    assert world.evicted() == ["queued"]

    world.taint_policy()
    lose_to("equal", 1000)
    wait_condition(world, workload, "Evicted", "NodeFailures", "equal or higher priority")
    world.wait_for(lambda: len(gated(world, "train")) == 2)
    assert world.evicted() == ["queued", "train-0"]


def test_a_job_that_waits_for_a_dead_node_is_stopped_whole_and_the_pod_is_named(world, operators):
    operators.start("--release-margin", "1s", webhooks=False)
    world.node("a", cpu=4)
    world.node("b", cpu=4)
    ignore = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
    job = {"owner": "job", "owner_spec": {"podFailurePolicy": {"rules": [ignore]}}}
    workload, pods = running_gang(world, "train", 2, cpu=4, grace=1, **job)
    world.node("c", cpu=4)
    dead, healthy = on(world, pods, "a"), on(world, pods, "b")

    world.silence("a")
    world.taint("a", effect="NoExecute")

    wait_condition(world, workload, "Stuck", "MemberMissing", dead.name)
    world.taint_policy()
    wait_condition(world, workload, "Evicted", "NodeFailures", dead.name)
    world.wait_gone(healthy)
    assert (world.evicted(), world.deletes()) == ([healthy.name], [])

    world.silence("a", dead=False)
    wait_on(world, "train", "b", "c")


def test_a_drained_device_costs_its_member_alone_and_a_vanished_one_nobody(world):
    world.needs_alpha_dra()
    world.node("a", gpus=3)
    _, pods = running_gang(world, "train", 2, gpus=1, owner="stateful_set")
    other = world.node("other", gpus=1)
    _, (bystander,) = running_gang(world, "bystander", 1, gpus=1, node=other)
    policy = world.taint_policy(drainTaints=[XID], notice="1h")
    drained, healthy = pods
    bad = device_of(world, drained)
    (vanishing,) = [
        s for s in world.list("ResourceSlice", world.labels) if s.spec["nodeName"] == other.name
    ]

    world.delete(vanishing)
    taint_device(world, "a", [objects.gpu(i)["name"] for i in range(3)].index(bad), "NoSchedule")

    world.wait_for(lambda: EVICT_AT in world.get(drained).at("metadata.annotations"))
    world.wait_for(
        lambda: [d["podsRemaining"] for d in world.get(policy).at("status.drains", [])] == [1]
    )
    assert EVICT_AT not in world.get(healthy).at("metadata.annotations")
    world.annotate(drained, {"makeway.dev/ready-to-evict": "true"})
    world.wait_gone(drained)
    assert bad not in {device_of(world, pod) for pod in wait_on(world, "train", "a", "a")}
    assert world.evicted() == [drained.name]
    assert world.get(bystander).running
