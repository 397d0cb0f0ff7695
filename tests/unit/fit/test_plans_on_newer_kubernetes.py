"""What the planner makes of the newer fields, from the pod to its victims."""

from makeway.model.node import Node
from tests.unit.builders import build, node, pod
from tests.unit.device_builders import (
    device,
    device_class,
    holder,
    request,
    resource_slice,
    template,
)
from tests.unit.planning.preemption.scene import codes, decision, policy, urgent, victims

GPU = [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]


def test_a_fractional_request_costs_one_share_and_not_all():
    status = {"allocatable": {"pods": 9}, "nodeInfo": {"kubeletVersion": "v1.37.0"}}
    quarters = {"default": "250m", "validRange": {"min": "250m", "step": "250m"}}
    shared = device("gpu-0", shared=True, capacity={"sm": {"value": 1, "requestPolicy": quarters}})
    decided = decision(
        build(Node, "a", status=status),
        resource_slice("a", [shared]),
        device_class(),
        template("gpu", request(capacity={"sm": "200m"})),
        *[holder(f"share-{i}", [0], on="a", share={"sm": "250m"}, priority=i) for i in range(4)],
        urgent(resourceClaims=GPU),
        policy(),
    )
    assert victims(decided) == ["share-0"]


def test_a_pod_with_eviction_responders_is_not_chosen():
    asks = pod("asks", on="a", cpu=2, evictionResponders=[{"name": "example.com/save"}])
    rest = node("a", cpu=4), asks, pod("plain", on="a", cpu=2, priority=5), policy()
    assert victims(decision(*rest, urgent(cpu=2))) == ["plain"]
    assert "EvictionResponders" in codes(decision(*rest, urgent(cpu=4)))
