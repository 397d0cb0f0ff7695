"""A device that must be attached before the scheduler binds the pod that it is allocated to."""

import time

import pytest

from makeway.fit.dra import BINDING_TIMEOUT
from tests.e2e.kueue_helpers import condition
from tests.e2e.preemption_helpers import apply_policy, seconds, served, submit
from tests.harness.cluster import sandbox_cluster
from tests.unit.device_builders import device


@pytest.fixture(scope="module")
def own_cluster():
    with sandbox_cluster(binding_conditions=True) as cluster:
        cluster.operators.start()
        yield cluster
        cluster.operators.stop_all()


def allocation_of(world, pod):
    """Wait until the pod has its device. Returns the step by which a driver attaches it."""

    def allocated():
        names = [
            s["resourceClaimName"] for s in world.get(pod).at("status.resourceClaimStatuses", [])
        ]
        claim = names and world.get("ResourceClaim", names[0])
        return claim if claim and claim.at("status.allocation") else None

    claim = world.wait_for(allocated)
    (result,) = claim.at("status.allocation.devices.results")
    identity = {key: result[key] for key in ("driver", "pool", "device")}
    status = {"devices": [{**identity, "conditions": [condition("Attached")]}]}
    return lambda: world.patch(claim, {"status": status}, subresource="status")


def test_the_node_is_held_while_the_scheduler_waits_for_the_device(own_cluster, make_world):
    world = make_world(own_cluster)
    conditions = {"bindingConditions": ["Attached"], "bindingFailureConditions": ["Failed"]}
    world.node("a", devices=[device("gpu-0", **conditions)])
    low = world.pod("low", priority=10, gpus=1)
    allocation_of(world, low)()
    world.wait_running(low)
    apply_policy(world)

    urgent, foretold = submit(world)
    finish_attaching = allocation_of(world, urgent)

    record = world.wait_preemption(urgent, "Waiting")
    assert seconds(record.at("status.nodes.0.deadline")) > time.time() + BINDING_TIMEOUT - 60
    assert world.holds()
    assert not world.get(urgent).at("spec.nodeName")
    finish_attaching()
    served(world, urgent)
    assert world.evicted() == foretold == ["low"]
