"""Freeing each kind of DRA device, and the claims for which nobody may be evicted."""

import pytest

from tests.e2e.preemption_helpers import (
    HIGH,
    LOW,
    apply_policy,
    controllers_frozen,
    preempt,
    refusal,
    refused,
    running,
    waiter,
)
from tests.unit.device_builders import (
    claim_spec,
    device,
    intractable,
    mig_gpus,
    request,
    slice_spec,
)

DRA = "resource.k8s.io/v1"


def publish(world, name, pool, devices, **fields):
    spec = slice_spec(world.unique(pool), devices, driver=world.driver, **fields)
    metadata = {"name": world.unique(name)}
    return world.create(
        {"apiVersion": DRA, "kind": "ResourceSlice", "metadata": metadata, "spec": spec}
    )


def attribute(world, name):
    return f"device.attributes['{world.driver}'].{name}"


def devices_of(world, pod):
    (status,) = world.get(pod).at("status.resourceClaimStatuses")
    claim = world.get("ResourceClaim", status["resourceClaimName"])
    return [result["device"] for result in claim.at("status.allocation.devices.results")]


def test_a_mig_partition_is_freed_by_evicting_the_partitions_that_overlap_it(world):
    world.needs_alpha_dra()
    node = world.node("a")
    for gpu in range(8):
        devices, counters = mig_gpus(1, first=gpu)
        publish(world, f"gpu-{gpu}", "a", devices, on=node.name, counters=counters, slices=8)

    def mig(profile):
        return f"{attribute(world, '?profile')}.orValue('') == '{profile}'"

    def placed(name, profile, gpu, priority):
        on_gpu = f"{mig(profile)} && {attribute(world, 'parentUUID')} == 'GPU-{gpu:08x}'"
        running(world, name, selector=on_gpu, priority=priority)

    # Each takes the first free place: GPU 5 has 2g, 1g, 1g | 3g, and GPU 6 has 2g, 2g | 3g.
    placed("5-wide", "2g.10gb", 5, LOW)
    placed("5-small-a", "1g.5gb", 5, LOW)
    placed("5-small-b", "1g.5gb", 5, LOW)
    placed("6-wide-a", "2g.10gb", 6, LOW)
    placed("6-wide-b", "2g.10gb", 6, LOW)
    placed("5-rear", "3g.20gb", 5, 1)
    placed("6-rear", "3g.20gb", 6, 1)
    running(world, "whole", gpus=6, selector=f"{attribute(world, 'type')} == 'gpu'", priority=HIGH)
    apply_policy(world)

    assert preempt(world, selector=mig("4g.20gb")) == ["6-wide-a", "6-wide-b"]
    assert devices_of(world, world.get("Pod", "urgent")) == ["gpu-6-mig-4g-20gb-0"]


def test_a_share_is_freed_by_evicting_only_as_much_as_it_needs(world):
    world.needs_alpha_dra()
    world.node("a", devices=[device("gpu-0", capacity={"memory": "80Gi"}, shared=True)])

    def share(size):
        return claim_spec(request(of=world.device_class(), capacity={"memory": f"{size}Gi"}))

    for size in (10, 25, 40):
        running(world, f"share-{size}", claim=share(size), priority=size)
    apply_policy(world)

    assert preempt(world, claim=share(30)) == ["share-25"]


def test_a_shared_claim_is_freed_by_evicting_all_its_consumers(world):
    world.node("a", gpus=2)
    running(world, "pair-0", "pair-1", gpus=0, claims=[world.claim("pair")])
    mixed = world.claim("mixed")
    running(world, "cheapest", gpus=0, claims=[mixed], priority=1)
    running(world, "vital", gpus=0, claims=[mixed], priority=HIGH)
    apply_policy(world)

    assert preempt(world) == ["pair-0", "pair-1"]


def test_a_network_attached_device_is_freed_on_another_node(world):
    near, far = world.node("near"), world.node("far")
    both = {"key": "kubernetes.io/hostname", "operator": "In", "values": [near.name, far.name]}
    reach = {"nodeSelectorTerms": [{"matchExpressions": [both]}]}
    publish(world, "fabric", "fabric", 1, nodeSelector=reach)
    running(world, "holder", node="far")
    running(world, "bystander", node="near", gpus=0, priority=1)
    apply_policy(world)

    assert preempt(world, node="near") == ["holder"]
    assert world.get("Pod", "urgent").node == near.name


def test_an_extended_resource_that_dra_backs_is_freed(world):
    world.needs_alpha_dra()
    world.node("a", gpus=2)
    resource = f"{world.driver}/gpu"
    device_class = world.get("DeviceClass", world.device_class())
    world.patch(device_class, {"spec": {"extendedResourceName": resource}})
    running(world, "by-resource", gpus=0, resources={resource: 1})
    running(world, "by-claim", priority=20)
    apply_policy(world)

    assert preempt(world, gpus=0, resources={resource: 1}) == ["by-resource"]


def test_a_claim_that_something_else_reserves_too_is_not_freed(world):
    world.node("a", gpus=1)
    claim = world.claim("held")
    running(world, "batch", gpus=0, claims=[claim])
    machine = {"apiGroup": "example.com", "resource": "machines", "name": "vm", "uid": "vm-1"}
    consumers = world.get(claim).at("status.reservedFor")
    world.patch(claim, {"status": {"reservedFor": [*consumers, machine]}}, subresource="status")
    apply_policy(world)

    refused(world, "DevicesBusy")

    world.patch(claim, {"status": {"reservedFor": consumers}}, subresource="status")
    world.wait_running(world.get("Pod", "urgent"))
    assert world.evicted() == ["batch"]


@pytest.fixture
def frozen_controllers(world, cluster):
    """While they are frozen, a finished pod stays among the consumers of its claim."""
    world.needs_alpha_dra()  # only the sandbox has them, and lets a test stop its controllers
    return lambda: controllers_frozen(cluster)


def test_a_finished_consumer_neither_protects_a_claim_nor_is_a_victim(world, frozen_controllers):
    world.node("a", gpus=1)
    claim = world.claim("held")
    running(world, "batch", gpus=0, claims=[claim])
    done = running(world, "done", gpus=0, claims=[claim], priority=2 * HIGH)
    apply_policy(world)
    urgent = world.pod_manifest("urgent", priority=HIGH, claims=[world.claim("wanted")])

    with frozen_controllers():
        world.finish(done)
        world.wait_for(lambda: world.get(done).phase == "Succeeded")
        urgent = world.create(urgent)
        world.wait_for(world.evicted)
        assert len(world.get(claim).at("status.reservedFor")) == 2

    world.wait_running(urgent)
    assert world.evicted() == ["batch"]


def test_nobody_is_evicted_for_a_device_that_is_about_to_come_free(world, frozen_controllers):
    world.node("a", gpus=2)
    running(world, "batch")
    done = running(world, "done")
    policy = apply_policy(world)
    urgent = world.pod_manifest("urgent", priority=HIGH, claims=[world.claim("wanted")])

    with frozen_controllers():
        world.finish(done)
        world.wait_for(lambda: world.get(done).phase == "Succeeded")
        urgent = world.create(urgent)
        waiter(world, policy, urgent, "RoomComing")

    world.wait_running(urgent)
    assert world.evicted() == []


@pytest.mark.parametrize("change", ["removed", "changed"])
def test_a_slice_that_goes_or_changes_under_a_claim_evicts_nobody(world, change):
    world.node("a")
    published = world.slice("a", [device("gpu-0", attributes={"model": "a100"})])
    selector = f"{attribute(world, 'model')} == 'a100'"
    holder = running(world, "batch", selector=selector)
    if change == "removed":
        world.delete(published)
    else:
        renamed = [device("gpu-0", attributes={"model": "A100"})]
        world.patch(published, {"spec": {"pool": {"generation": 2}, "devices": renamed}})
    apply_policy(world)

    refused(world, "NoMatchingDevice", selector=selector)

    assert world.get(holder).running


def test_a_selector_error_on_a_busy_device_evicts_nobody_and_says_why(world):
    world.node("a", devices=[device("gpu-0"), device("gpu-1", attributes={"model": "a100"})])
    running(world, "batch-0", "batch-1")
    apply_policy(world)

    urgent = refused(world, "SelectorError", selector=f"{attribute(world, 'model')} == 'a100'")

    assert 'no such key: "model"' in refusal(world, urgent, "SelectorError")


def test_a_pathological_claim_does_not_stall_another_preemptor(world):
    cells, constraints = intractable(world.driver)
    world.node("maze", devices=cells)
    # With every device busy the scheduler gives up at once, and only makeway searches.
    running(world, *(f"cells-{i}" for i in range(4)), gpus=25, node="maze")
    world.node("plain", gpus=1)
    running(world, "batch", node="plain")
    apply_policy(world)
    claim = claim_spec(request(10, of=world.device_class()), constraints=constraints)

    hard = world.pod("hard", priority=2 * HIGH, claim=claim, node="maze")
    world.wait_unschedulable(hard)

    assert preempt(world, node="plain") == ["batch"]
    world.wait_event(hard, "PreemptionBlocked", containing="TooComplex:")
    assert world.evicted() == ["batch"]
