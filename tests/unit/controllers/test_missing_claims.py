"""Nobody is evicted for a pod whose claim is yet to be made, and the reason says why not."""

import pytest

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
