"""A pod whose Workload cannot be read is no victim: the rest of its gang is not known."""

import pytest

from makeway.model import keys
from makeway.model.kueue import KueueWorkload
from makeway.model.workloads import Workload
from makeway.planning.preemption.planner import decide
from tests.unit.builders import node, pod
from tests.unit.planning.preemption.scene import codes, policy, snapshot, urgent

MEMBERSHIPS = [
    (Workload, {"labels": {keys.WORKLOAD_LABEL: "train"}}),
    (KueueWorkload, {"annotations": {keys.KUEUE_WORKLOAD: "train"}}),
    (KueueWorkload, {"labels": {keys.KUEUE_POD_SET: "main"}}),
]


def decision(kind, key, membership):
    member, waiting = pod("member", on="a", cpu=1, metadata=membership), urgent(cpu=1)
    view = snapshot(node("a", cpu=1), member, waiting, policy())
    view.cluster.mark_unreadable(kind, key, "odd", None)
    return decide(view, waiting)


@pytest.mark.parametrize(("kind", "membership"), MEMBERSHIPS)
def test_a_member_is_not_evicted_alone(kind, membership):
    assert "Unreadable" in codes(decision(kind, "default/train", membership))


@pytest.mark.parametrize(("kind", "membership"), MEMBERSHIPS)
def test_other_pods_are_victims_as_before(kind, membership):
    assert decision(kind, "other/train", membership).plan
    assert decision(kind, "default/train", {}).plan
