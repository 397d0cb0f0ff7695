"""Beside the stock scheduler's own preemption: its nominations, and its victims for devices."""

import json
from functools import partial

import pytest

from makeway.sandbox import objects
from tests.unit.virtual.cluster import HIGH, LOW

FLAG = "--scheduler-preempts-devices"


def gpu_node(virtual, name, cpu=2):
    virtual.node(name, cpu=cpu)
    virtual.create(
        "ResourceSlice", name, spec=objects.resource_slice(name, [objects.gpu(0)])["spec"]
    )
    if not virtual.all("DeviceClass"):
        virtual.create("DeviceClass", objects.GPU_DRIVER, spec=objects.device_class()["spec"])


def gpu_pod(virtual, name, *, on="", make=None, **options):
    claims = [{"name": "gpu", "resourceClaimName": name}]
    device = {"request": "gpu", "driver": objects.GPU_DRIVER, "pool": on, "device": "gpu-0"}
    claim = virtual.create("ResourceClaim", name, spec=objects.claim_spec(1))
    pod = (make or virtual.pod)(name, on=on, resourceClaims=claims, **options)
    if on:
        consumer = {"resource": "pods", "name": name, "uid": pod.uid}
        status = {"allocation": {"devices": {"results": [device]}}, "reservedFor": [consumer]}
        virtual.patch(claim, status=status)
    return pod


def nominate(virtual, pod, node):
    virtual.run(0.1)
    virtual.patch(pod, status={"nominatedNodeName": node})


def preempt_as_the_scheduler(virtual, victim, preemptor):
    virtual.server.terminate(virtual.get(victim), "PreemptionByScheduler")
    virtual.patch(preemptor, status={"nominatedNodeName": victim.node})


def ready(virtual):
    return virtual.get("PreemptionPolicy", "policy").condition("Ready")


def test_a_nomination_that_cannot_be_honoured_displaces_no_plan_and_is_withdrawn(virtual):
    gpu_node(virtual, "a")
    gpu_pod(virtual, "holder", on="a", priority=2 * HIGH)
    virtual.pod("batch", on="a", stop=20)
    virtual.policy()
    virtual.start()
    virtual.urgent("modest", priority=500)
    virtual.record("Waiting")

    hopeless = gpu_pod(virtual, "hopeless", priority=HIGH)
    nominate(virtual, hopeless, "a")

    assert virtual.record("Succeeded", within=25).states == {"batch": "Evicted"}
    assert len(virtual.records()) == 1
    assert not virtual.get(hopeless).at("status.nominatedNodeName")
    assert "node a" in virtual.events("hopeless", "NominationWithdrawn")


def test_a_policy_in_dry_run_withdraws_no_nomination(virtual):
    gpu_node(virtual, "a")
    gpu_pod(virtual, "holder", on="a", priority=2 * HIGH)
    spec = {"mode": "DryRun", "preempt": {"for": {}, "from": {}}}
    virtual.create("PreemptionPolicy", "trial", spec=spec)
    hopeless = gpu_pod(virtual, "hopeless", priority=HIGH)
    nominate(virtual, hopeless, "a")

    virtual.start()
    virtual.run(90)

    assert virtual.get(hopeless).at("status.nominatedNodeName") == "a"


def test_a_nominated_pod_that_lacks_a_device_is_helped(virtual):
    gpu_node(virtual, "a")
    gpu_pod(virtual, "holder", on="a", stop=20)
    virtual.policy()
    urgent = gpu_pod(virtual, "urgent", priority=HIGH)
    nominate(virtual, urgent, "a")

    virtual.start()
    virtual.run(15)

    assert virtual.evicted() == ["holder"]
    assert virtual.get(urgent).at("status.nominatedNodeName") == "a"


def test_a_nomination_that_waits_for_the_schedulers_victim_is_left_alone(virtual):
    gpu_node(virtual, "a", cpu=1)
    victim = virtual.pod("victim", on="a", stop=25)
    virtual.policy()
    virtual.start()
    urgent = gpu_pod(virtual, "urgent", priority=HIGH)
    virtual.run(0.1)

    preempt_as_the_scheduler(virtual, victim, urgent)
    virtual.run(20)

    assert virtual.get(urgent).at("status.nominatedNodeName") == "a"
    assert ready(virtual)["reason"] == "Enforce"
    assert not virtual.records()


def test_with_the_flag_the_scheduler_is_left_the_devices_that_it_can_free(virtual):
    gpu_node(virtual, "a")
    gpu_pod(virtual, "holder", on="a")
    virtual.policy()
    virtual.start(scheduler_preempts_devices=True)

    ordinary = gpu_pod(virtual, "ordinary", priority=HIGH)
    virtual.run(60)
    assert not virtual.records()
    assert "SchedulerPreempts" in json.dumps(virtual.explain("ordinary"))

    virtual.delete(ordinary)
    gpu_pod(virtual, "taken-over", make=virtual.urgent)
    virtual.until(lambda: virtual.evicted() == ["holder"], within=2)


@pytest.mark.parametrize("case", ["a gang", "a network-attached device"])
def test_with_the_flag_makeway_still_acts_for(virtual, case):
    gpu_node(virtual, "a")
    gpu_pod(virtual, "holder", on="a")
    virtual.policy()
    virtual.start(scheduler_preempts_devices=True)

    if case == "a gang":
        virtual.gang("train", 1, make=partial(gpu_pod, virtual), priority=HIGH)
    else:
        virtual.patch(virtual.get("ResourceSlice", "a"), spec={"nodeName": None, "allNodes": True})
        gpu_pod(virtual, "ordinary", priority=HIGH)

    virtual.until(lambda: virtual.evicted() == ["holder"], within=5)


def test_with_the_flag_makeway_still_acts_where_the_guard_refuses_the_scheduler(virtual):
    gpu_node(virtual, "a")
    gpu_pod(virtual, "holder", on="a")
    virtual.policy(guard=True, notice="5s")
    virtual.start(scheduler_preempts_devices=True)

    gpu_pod(virtual, "ordinary", priority=HIGH)

    virtual.until(lambda: virtual.evicted() == ["holder"], within=10)


@pytest.mark.parametrize("flag", [False, True])
@pytest.mark.parametrize("nominated_first", [False, True])
def test_a_victim_of_the_scheduler_for_devices_calls_for_the_flag(virtual, flag, nominated_first):
    gpu_node(virtual, "a")
    holder = gpu_pod(virtual, "holder", on="a", priority=LOW, stop=10)
    virtual.policy(preemptible=False)
    virtual.start(scheduler_preempts_devices=flag)
    urgent = gpu_pod(virtual, "urgent", priority=HIGH)
    nominate(virtual, urgent, "a" if nominated_first else None)
    virtual.run(0.5)

    preempt_as_the_scheduler(virtual, holder, urgent)
    virtual.run(2)

    logged = " ".join(record["event"] for record in virtual.logs)
    shown = ready(virtual)["message"], virtual.events("urgent", "SchedulerPreemptsDevices"), logged
    assert [FLAG in text for text in shown] == [not flag] * 3
