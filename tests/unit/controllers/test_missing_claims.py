"""Nobody is evicted for a pod whose claim is yet to be made, and the reason says why not."""

import pytest

from tests.unit.controllers.gang_owner import NEVER, Owner, start_gang, taint_policy
from tests.unit.controllers.gpus import ONE_GPU, Gpus


@pytest.fixture
def create_claim(virtual):
    """One GPU, which is taken. From here on a claim is made only by the function returned."""
    gpus = Gpus(virtual)
    gpus.node("a")
    virtual.pod("victim", on="a", **ONE_GPU)
    virtual.policy()
    virtual.start()
    create, gpus._create_claim = gpus._create_claim, lambda _: None
    return create


def test_a_lone_pod_preempts_only_once_it_has_its_claim(virtual, create_claim):
    urgent = virtual.urgent(**ONE_GPU)
    virtual.run(20)

    (reason,) = virtual.explain("urgent")["reasons"]
    assert "gpu of pod urgent has not been created" in reason["message"]
    assert virtual.evicted() == []

    create_claim(urgent)
    virtual.until(lambda: virtual.evicted() == ["victim"], within=2)


def test_a_missing_template_is_not_blamed_on_a_quota(virtual, create_claim):
    virtual.delete(virtual.get("ResourceClaimTemplate", "gpu"))
    virtual.gang("train", 1, make=virtual.urgent, **ONE_GPU)
    virtual.run(5)

    for event in ("Pending", "PreemptionBlocked"):
        assert "template gpu does not exist" in virtual.events("train", event)
    assert "quota" not in virtual.events("train")


def lose_members_to_batch_pods(virtual, gang, gpus, nodes):
    """Returns the function that creates a claim. The replacements have none until it is called."""
    virtual.policy()
    taint_policy(virtual)
    virtual.run(1)
    for node in nodes:
        virtual.delete(gang.on(node))
        virtual.pod(f"batch-{node}", on=node, **ONE_GPU)
    virtual.run(0.1)
    create, gpus._create_claim = gpus._create_claim, lambda _: None
    return create


@pytest.mark.parametrize("claim_comes", [True, False])
def test_a_gang_is_not_stopped_while_its_replacement_awaits_a_claim(virtual, claim_comes):
    gpus = Gpus(virtual)
    for name in "ab":
        gpus.node(name)
    virtual.start()
    gang = start_gang(virtual, "train", 2, **ONE_GPU)
    healthy = gang.on("a")
    create_claim = lose_members_to_batch_pods(virtual, gang, gpus, "b")

    virtual.run(20)
    assert virtual.evicted() == []

    if claim_comes:
        create_claim(gang.pods()[-1])
        virtual.until(lambda: gang.nodes() == ["a", "b"], within=10)
    virtual.run(100)
    assert virtual.evicted() == ["batch-b" if claim_comes else healthy.name]


def test_nor_is_a_gang_that_makeway_does_not_admit(virtual):
    gpus = Gpus(virtual)
    for name in "abc":
        gpus.node(name)
    group = {"metadata": {"name": "train", "namespace": "default"}, "spec": {"minMember": 3}}
    virtual.server.put(("scheduling.x-k8s.io", "podgroups"), group, "ADDED")
    virtual.start()
    metadata = {"labels": {"scheduling.x-k8s.io/pod-group": "train"}}
    gang = Owner(virtual, "train", 3, gated=False, metadata=metadata, **NEVER, **ONE_GPU)
    virtual.until(lambda: len(gang.running()) == 3)
    virtual.run(5)
    create_claim = lose_members_to_batch_pods(virtual, gang, gpus, "bc")
    virtual.run(1)
    first, second = (pod for pod in gang.pods() if not pod.node)

    create_claim(first)
    virtual.run(20)
    create_claim(second)

    virtual.until(lambda: gang.nodes() == ["a", "b", "c"], within=10)
    assert virtual.evicted() == ["batch-b", "batch-c"]
