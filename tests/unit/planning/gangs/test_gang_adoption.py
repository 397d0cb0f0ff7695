"""Which pods that started without the gate a Workload takes in, and with what assignment."""

import pytest

from makeway.model import keys
from makeway.model.cluster import Cluster
from makeway.model.gangs.registry import gang_from
from makeway.planning.gangs.adoption import plan_adoption
from makeway.planning.snapshot import Snapshot
from tests.unit.builders import NOW, node, pod
from tests.unit.gang_builders import member, owned_by, workload

NODES = [node(name, labels={"rack": rack}) for name, rack in zip("abc", "122", strict=True)]
WAITING, ADMITTED = workload("w", 2), workload("w", on=["a", "b"])
IN_ONE_RACK = workload("w", 2, topology={"required": "rack"})
OWNED = {"ownerReferences": [owned_by("ReplicaSet", "w")]}
GATED = member("w", "gated", cpu=4, metadata=OWNED)
RUNNING = member("w", "running", on="a", metadata=OWNED)
STRANGER = {"ownerReferences": [owned_by("ReplicaSet", "other")]}


def ungated(name, on, metadata=OWNED):
    return pod(name, on=on, cpu=4, labels={keys.WORKLOAD_LABEL: "w"}, metadata=metadata)


@pytest.mark.parametrize(
    ("source", "pods", "expected"),
    [
        (WAITING, [ungated("x", "a"), ungated("y", "b"), ungated("z", "c")], ("xy", "ab")),
        (WAITING, [ungated("x", "a")], None),
        (WAITING, [ungated("x", "a"), ungated("y", "")], None),
        (WAITING, [ungated("x", "a"), GATED, member("w", "second")], None),
        (workload("w", 1, active=False), [ungated("x", "a")], None),
        (IN_ONE_RACK, [ungated("x", "c"), GATED], ("x", "bc")),
        (IN_ONE_RACK, [ungated("x", "a"), GATED], None),
        (ADMITTED, [RUNNING, ungated("x", "c")], ("x", "ac")),
        (ADMITTED, [RUNNING, ungated("x", "c"), GATED], None),
        (ADMITTED, [RUNNING, ungated("x", "c", metadata=STRANGER)], None),
        (WAITING, [member("w", "bare", cpu=4), ungated("x", "c", metadata={})], ("x", "ac")),
        (ADMITTED, [member("w", "bare", on="a"), ungated("x", "c", metadata={})], ("x", "ac")),
        (WAITING, [GATED, ungated("x", "c", metadata={})], None),
        (WAITING, [member("w", "bare"), ungated("x", "c")], None),
    ],
    ids=[
        "up to the count",
        "still incomplete",
        "one has no node",
        "complete without it",
        "inactive",
        "the rest join its rack",
        "no room in its rack",
        "the empty place moves",
        "a gated pod comes first",
        "another owner's pod",
        "bare pods",
        "a bare replacement",
        "a bare pod among owned ones",
        "an owned pod among bare ones",
    ],
)
def test_adoption(source, pods, expected):
    cluster = Cluster([source, *NODES, *pods])

    found = plan_adoption(Snapshot(cluster, now=NOW), gang_from(cluster, source))

    assert expected == (
        found
        and (
            "".join(each.name for each in found.pods),
            "".join(each.name for each in found.assignment[0].nodes),
        )
    )


def test_a_pod_set_that_missed_the_gate_whole_may_have_an_owner_of_its_own():
    source = workload("w", sets=[{"name": "leader", "count": 1}, {"name": "workers", "count": 1}])
    labels = {keys.WORKLOAD_LABEL: "w", keys.POD_SET_LABEL: "leader"}
    leader = pod("leader", on="a", labels=labels, metadata=STRANGER)
    worker = member("w", "worker", pod_set="workers", metadata=OWNED)
    cluster = Cluster([source, *NODES, leader, worker])

    found = plan_adoption(Snapshot(cluster, now=NOW), gang_from(cluster, source))

    assert found and found.pods == (leader,)
