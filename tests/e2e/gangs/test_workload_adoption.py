"""Pods that started without the gate become members, so that no gang stays short for good."""

import pytest

from tests.e2e.gang_helpers import (
    assignment,
    member,
    names,
    running_gang,
    uids,
    wait_condition,
    wait_on,
    wait_ready,
)


def sibling(world, owner, name, *, past_the_gate_on=None):
    """A pod of the Workload `train`, with a controller that creates no pods itself."""
    options = member("train", labels={"app": "train"}, cpu=4)
    if past_the_gate_on:
        options |= {"gates": [], "spec": {"nodeName": world.unique(past_the_gate_on)}}
    manifest = world.pod_manifest(name, **options)
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": owner.name, "uid": owner.uid}
    manifest["metadata"]["ownerReferences"] = [{**reference, "controller": True}]
    return world.create(manifest)


@pytest.fixture
def owner(world):
    return world.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "owner"}})


def test_a_gang_of_which_half_missed_the_webhook_starts_and_stops_whole(world, owner):
    world.node("a", cpu=4)
    world.node("b", cpu=4)
    early = sibling(world, owner, "early", past_the_gate_on="a")
    late = sibling(world, owner, "late")

    workload = world.workload("train", 2)

    wait_ready(world, workload, 2)
    assert assignment(world, workload) == {"a": 1, "b": 1}
    world.patch(workload, {"spec": {"active": False}})
    wait_condition(world, workload, "Admitted", "Inactive")
    assert world.evicted() == names([early, late])


def test_a_workload_that_is_created_again_takes_over_its_running_pods(world):
    world.node("a", cpu=4)
    world.node("b", cpu=4)
    first, pods = running_gang(world, "train", 2, cpu=4)
    world.node("spare", cpu=4)
    world.taint_policy()

    world.delete(first)
    again = world.workload("train", 2)

    assert uids(wait_ready(world, again, 2)) == uids(pods)
    assert world.evicted() == []
    world.taint(world.get("Node", world.unique("a")), "example.com/broken", "NoExecute")
    wait_on(world, "train", "b", "spare")


def test_a_replacement_that_missed_the_webhook_takes_the_empty_place(world, owner):
    world.node("a")
    workload = world.workload("train", 2)
    pods = [sibling(world, owner, name) for name in "xy"]
    wait_ready(world, workload, 2)
    world.node("b")

    world.delete(pods[0])
    sibling(world, owner, "z", past_the_gate_on="b")

    world.wait_event(workload, "Adopted")
    wait_ready(world, workload, 2)
    assert (assignment(world, workload), world.evicted()) == ({"a": 1, "b": 1}, [])
