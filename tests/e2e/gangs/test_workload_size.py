"""Workloads that grow and shrink, pods beyond the count, and requests for more nodes."""

import pytest

from tests.e2e.gang_helpers import gang, member, running_gang, wait_condition, wait_ready
from tests.harness.api import ApiError

GROUP = "autoscaling.x-k8s.io"
PROVISIONING_REQUESTS = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": f"provisioningrequests.{GROUP}"},
    "spec": {
        "group": GROUP,
        "scope": "Namespaced",
        "names": {"kind": "ProvisioningRequest", "plural": "provisioningrequests"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {
                        "type": "object",
                        "x-kubernetes-preserve-unknown-fields": True,
                    }
                },
            }
        ],
    },
}


def wait_members(world, *indexes):
    def running():
        return sorted(pod.name for pod in world.pods("train") if pod.running)

    world.wait_for(lambda: running() == [f"train-{index}" for index in indexes])


def test_an_elastic_workload_grows_yields_its_surplus_and_is_resized(world):
    world.nodes(2, gpus=1)
    workload = world.workload("train", podSets=[{"count": 3, "minCount": 2}])
    world.stateful_set("train", 3, **member("train", gpus=1, priority=10))
    wait_members(world, 0, 1)
    world.node("third", gpus=1)
    wait_members(world, 0, 1, 2)

    world.preemption_policy()
    urgent = world.wait_running(world.pod("urgent", gpus=1, priority=1000))
    assert world.evicted() == ["train-2"]
    world.delete(urgent)
    wait_members(world, 0, 1, 2)

    world.patch(workload, {"spec": {"podSets": [{"count": 2, "minCount": 1}]}})
    wait_condition(world, workload, "ExtraPods", "BeyondCount", "scale their owner down")
    for message, pod_set in {
        "cannot be greater": {"count": 2, "minCount": 3},
        "only count and minCount": {
            "count": 2,
            "minCount": 1,
            "topologyRequest": {"required": "k"},
        },
        "set active to false": {"count": 2},
    }.items():
        with pytest.raises(ApiError, match=message):
            world.patch(workload, {"spec": {"podSets": [pod_set]}})


def test_pods_beyond_the_count_are_explained_on_the_workload(world):
    world.node("a")
    workload, _ = running_gang(world, "train", 2)
    deployment = world.get("Deployment", "train")

    world.patch(deployment, {"spec": {"replicas": 3}})
    wait_condition(world, workload, "ExtraPods", "BeyondCount", "raise `count`")
    world.patch(deployment, {"spec": {"replicas": 2}})
    wait_condition(world, workload, "ExtraPods", "WithinCount")

    world.patch(deployment, {"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}})
    wait_condition(world, workload, "ExtraPods", "Rollout", "strategy: Recreate")
    world.wait_event(workload, "ExtraPods", "maxUnavailable")


def test_a_gang_on_an_empty_pool_asks_for_nodes_until_it_is_admitted(world):
    crd = world.create(PROVISIONING_REQUESTS)
    world.wait_for(lambda: world.api.request("GET", f"/apis/{GROUP}/v1").status_code == 200)
    world.wait_for(lambda: world.get(crd).is_true("Established"))
    workload = gang(world, "train", 2, cpu=4)

    wait_condition(world, workload, "ProvisioningRequested", "Requested")
    (request,) = world.list("ProvisioningRequest")
    (pod_set,) = request.spec["podSets"]
    spec = world.get("PodTemplate", pod_set["podTemplateRef"]["name"]).at("template.spec")
    assert (pod_set["count"], spec["containers"][0]["resources"]["requests"]) == (2, {"cpu": "4"})
    assert "schedulingGates" not in spec
    assert request.at("metadata.ownerReferences")[0]["uid"] == workload.uid

    world.nodes(2, cpu=4)
    wait_ready(world, workload, 2)
    wait_condition(world, workload, "ProvisioningRequested", "Withdrawn")
    assert world.list("ProvisioningRequest") + world.list("PodTemplate") == []
