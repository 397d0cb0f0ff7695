"""What a Workload that has no room asks the autoscaler for."""

import pytest

from makeway.model import keys
from tests.unit.controllers.gang_owner import Owner, start_gang

GROUP = "autoscaling.x-k8s.io"
REQUESTS, TEMPLATES = (GROUP, "provisioningrequests"), ("", "podtemplates")


@pytest.fixture(autouse=True)
def _served(virtual, monkeypatch):
    answer = virtual.server.answer

    async def with_requests(method, path, body, *rest):
        if path == f"/apis/{GROUP}/v1":
            return {"resources": [{"name": REQUESTS[1]}]}
        if method == "POST" and path.endswith((REQUESTS[1], TEMPLATES[1])):
            body["metadata"]["namespace"] = "default"
        return await answer(method, path, body or {}, *rest)

    monkeypatch.setattr(virtual.server, "answer", with_requests)
    virtual.start()


def asked(virtual):
    """The CPUs of each pod that the request stands for."""
    objects, cpus = virtual.server.objects, []
    for request in objects[REQUESTS].values():
        for pod_set in request["spec"]["podSets"]:
            template = objects[TEMPLATES]["default", pod_set["podTemplateRef"]["name"]]["template"]
            requests = template["spec"]["containers"][0]["resources"]["requests"]
            cpus += [int(requests["cpu"])] * pod_set["count"]
    return sorted(cpus)


def waiting_gang(virtual, cpus):
    for index, cpu in enumerate(cpus):
        gates = [{"name": keys.WORKLOAD_GATE}]
        labels = {keys.WORKLOAD_LABEL: "train"}
        virtual.pod(f"train-{index}", cpu=cpu, labels=labels, schedulingGates=gates)
    return virtual.create("Workload", "train", spec={"podSets": [{"count": len(cpus)}]})


def test_a_head_and_its_workers_in_one_pod_set_each_count_at_their_own_size(virtual):
    workload = waiting_gang(virtual, [1, 8, 8])
    assert virtual.until(lambda: asked(virtual)) == [1, 8, 8]

    virtual.start()
    virtual.node("a", cpu=17)

    virtual.until(lambda: not virtual.get(workload).is_true("ProvisioningRequested"))
    assert not virtual.server.objects[REQUESTS] and not virtual.server.objects[TEMPLATES]


def test_a_request_has_no_more_pod_sets_than_its_api_allows(virtual):
    waiting_gang(virtual, range(1, 41))
    assert len(virtual.until(lambda: asked(virtual))) == 40
    assert len(virtual.server.objects[TEMPLATES]) <= 32


def test_an_elastic_workload_asks_for_its_minimum(virtual):
    Owner(virtual, "train", 5)
    virtual.create("Workload", "train", spec={"podSets": [{"count": 5, "minCount": 2}]})
    assert virtual.until(lambda: asked(virtual)) == [1, 1]


def test_a_running_gang_asks_for_the_member_whose_node_has_gone(virtual):
    nodes = [virtual.node(name) for name in "ab"]
    gang = start_gang(virtual, "train", 2)

    virtual.delete(nodes[1])
    virtual.delete(gang.on("b"))
    assert virtual.until(lambda: asked(virtual)) == [1]

    virtual.node("c")
    virtual.until(lambda: gang.nodes() == ["a", "c"] and not asked(virtual))
    assert virtual.get(gang.workload).condition("Admitted")["message"] == "admitted on a, c"


def test_a_member_that_was_pinned_to_a_node_just_gone_is_asked_for_without_its_pin(virtual):
    nodes = [virtual.node(name) for name in "ab"]
    gang = start_gang(virtual, "train", 2)
    virtual.server.watch_delay["nodes"] = 1

    virtual.delete(nodes[1])
    virtual.delete(gang.on("b"))

    assert virtual.until(lambda: asked(virtual)) == [1]
    assert "metadata.name" in str([pod.spec for pod in gang.pods() if not pod.node])
    assert "metadata.name" not in str(virtual.server.objects[TEMPLATES])
    virtual.node("c")
    virtual.until(lambda: gang.nodes() == ["a", "c"] and not asked(virtual))


def test_a_pinned_members_own_choice_of_nodes_stays_in_its_template(virtual):
    nodes = [virtual.node(name) for name in "ab"]
    names = ({"key": "metadata.name", "operator": "In", "values": [name]} for name in "ab")
    required = {"nodeSelectorTerms": [{"matchFields": [name]} for name in names]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    gang = start_gang(virtual, "train", 2, affinity=affinity)
    virtual.server.watch_delay["nodes"] = 1

    virtual.delete(nodes[1])
    virtual.delete(gang.on("b"))

    virtual.until(lambda: asked(virtual))
    (template,) = virtual.server.objects[TEMPLATES].values()
    assert template["template"]["spec"]["affinity"] == affinity
