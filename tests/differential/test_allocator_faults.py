"""The scheduler really has the faults for which makeway withholds a "fits".

The random cases cannot show this: where makeway refuses, the scheduler may do anything.
"""

from tests.harness.explaining import explained
from tests.unit.device_builders import claim_spec, device, mig_gpus, request, slice_spec


def stays_pending(world, claim):
    pod = world.pod("subject", claim=claim)

    def message():
        return world.get(pod).condition("PodScheduled").get("message", "")

    world.wait_for(lambda: "cannot allocate" in message() or "timed out" in message())
    reasons = explained(world, pod)["reasons"]
    assert "Unmodelled" in [reason["code"] for reason in reasons]


def test_a_full_first_device_keeps_a_share_of_the_second_from_being_given(bare_world):
    world = bare_world
    cards = [device(f"gpu-{i}", capacity={"memory": "80Gi"}, shared=True) for i in range(2)]
    world.node("a", devices=cards)
    whole = claim_spec(request(of=world.device_class(), capacity={"memory": "80Gi"}))
    world.wait_running(world.pod("first", claim=whole))

    stays_pending(world, whole)


def test_a_partition_that_fails_a_constraint_keeps_its_counters(bare_world):
    world = bare_world
    node = world.node("a")
    devices, counters = mig_gpus(2)
    devices = [each for each in devices if "-3g-" in each["name"] or "-4g-" in each["name"]]
    spec = slice_spec(node.name, devices, on=node.name, driver=world.driver, counters=counters)
    world.slice(node, devices, spec=spec)

    def profile(size, name="gpu"):
        gpu = f"device.attributes['{world.driver}']"
        return request(1, f"{gpu}.profile == '{size}'", name=name, of=world.device_class())

    front = world.pod("front", claim=claim_spec(profile("4g.20gb")))
    world.wait_running(front)
    world.wait_running(world.pod("rear", claim=claim_spec(profile("3g.20gb"))))
    world.delete(front)
    world.wait_for(lambda: len(world.list("ResourceClaim")) == 1)
    pair = profile("4g.20gb"), profile("3g.20gb", name="other")

    stays_pending(world, claim_spec(*pair, match="parentUUID", driver=world.driver))
