"""A `groupBy` gang declares no size, so its pods' controller tells when it is short of a member."""

import pytest

from makeway.cli.doctor.gangs import check_gangs
from tests.unit.controllers.gang_owner import GROUP, NEVER, Owner, taint_policy
from tests.unit.virtual.cluster import HIGH

SPECS = {
    "Job": {"parallelism": 3, "completions": 3},
    "ReplicaSet": {"replicas": 3},
    "StatefulSet": {"replicas": 3},
}


def start(virtual, kind, pods=3, **spec):
    """The controller's object, and the Owner that plays it, on nodes a, b and c."""
    for name in "abc":
        virtual.node(name)
    rule = {"match": {}, "groupBy": [GROUP]}
    virtual.create("PreemptionPolicy", "groups", spec={"mode": "Enforce", "protect": [rule]})
    taint_policy(virtual)
    controller = virtual.create(kind, "train", spec={**SPECS[kind], **spec})
    api = "batch/v1" if kind == "Job" else "apps/v1"
    owner = {"apiVersion": api, "kind": kind, "name": "train", "uid": controller.uid}
    metadata = {"ownerReferences": [{**owner, "controller": True}]}
    gang = Owner(virtual, "train", pods, gated=False, metadata=metadata, **NEVER)
    virtual.start(max_hold=80)
    virtual.run(5)
    return controller, gang


def stuck(virtual):
    return [finding.message for finding in check_gangs(virtual.view()) if finding.result != "ok"]


@pytest.mark.parametrize("kind", ["Job", "StatefulSet"])
def test_a_pod_that_a_dead_node_never_confirms_stops_the_gang(virtual, kind):
    _, gang = start(virtual, kind)
    gang.waits_for_stop = True
    dead, healthy = gang.on("c"), [gang.on(node).name for node in "ab"]
    unknown = [{"type": "Ready", "status": "Unknown"}]
    virtual.patch(virtual.get("Node", "c"), status={"conditions": unknown})

    gang.stop(dead, grace=30, takes=1e9)

    virtual.run(50)
    assert virtual.evicted() == []
    virtual.until(lambda: virtual.evicted() == healthy, within=30)
    assert dead.name in virtual.events(healthy[0])
    virtual.run(300)
    assert virtual.evicted() == healthy, "its new pods came back to the same state"
    assert dead.name in stuck(virtual)[0]


@pytest.mark.parametrize("kind", ["Job", "ReplicaSet"])
def test_a_pod_that_is_never_recreated_is_reported(virtual, kind):
    _, gang = start(virtual, kind)
    assert stuck(virtual) == []

    gang.scale(2)

    virtual.until(lambda: "only 2 of the 3" in virtual.events("train-0-0", "Stuck"), within=45)
    assert "only 2 of the 3" in stuck(virtual)[0]
    virtual.until(virtual.evicted)


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("Job", {"spec": {"parallelism": 2}}),
        ("Job", {"status": {"succeeded": 1}}),
        ("Job", {"spec": {"completions": None}, "status": {"succeeded": 1}}),
        ("ReplicaSet", {"spec": {"replicas": 2}}),
        ("StatefulSet", {"spec": {"replicas": 2}}),
    ],
)
def test_a_pod_that_its_controller_no_longer_wants_is_not_missed(virtual, kind, change):
    controller, gang = start(virtual, kind)
    virtual.patch(controller, **change)
    gang.replicas = 2

    gang.stop(gang.on("c"), grace=30, takes=200)

    virtual.run(250)
    assert (virtual.evicted(), virtual.events("train-0-0", "Stuck")) == ([], "")


def test_an_index_that_may_have_failed_for_good_is_not_missed(virtual):
    _, gang = start(virtual, "Job", backoffLimitPerIndex=0)

    gang.scale(2)

    virtual.run(250)
    assert (virtual.evicted(), stuck(virtual)) == ([], [])


def test_a_controller_with_pods_outside_the_gang_tells_nothing(virtual):
    _, gang = start(virtual, "ReplicaSet")

    virtual.patch(gang.on("c"), metadata={"labels": {GROUP: "other"}})

    virtual.run(250)
    assert (virtual.evicted(), stuck(virtual)) == ([], [])


@pytest.mark.parametrize(("kind", "waits"), [("Job", True), ("StatefulSet", False)])
def test_it_preempts_once_its_pods_exist_unless_they_come_one_by_one(virtual, kind, waits):
    _, gang = start(virtual, kind, pods=0)
    for name in "abc":
        virtual.pod(f"on-{name}", on=name, priority=HIGH - 1)
    virtual.policy()

    gang.scale(1)
    virtual.run(20)
    assert len(virtual.evicted()) == (not waits)

    gang.scale(3)
    virtual.until(lambda: len(gang.running()) == 3, within=20)
