"""Pods and claims come over separate watches, so a pod may show as bound before its claim does."""

import pytest

from tests.unit.controllers.gang_owner import Owner, start_gang
from tests.unit.controllers.gpus import ONE_GPU, Gpus


@pytest.fixture
def gpus(virtual):
    gpus = Gpus(virtual)
    for name in "ab":
        gpus.node(name)
    virtual.start()
    virtual.server.watch_delay["resourceclaims"] = 1
    return gpus


def test_an_elastic_gang_does_not_grow_onto_the_devices_of_its_own_members(virtual, gpus):
    gang = start_gang(virtual, "train", 3, min_count=2, **ONE_GPU)

    virtual.run(60)

    assert (gang.nodes(), virtual.evicted()) == (["a", "b"], [])
    assert not virtual.events("train", "Placed")


def test_a_second_gang_is_not_admitted_on_the_devices_that_the_first_has_just_got(virtual, gpus):
    gangs = {name: Owner(virtual, name, 2, **ONE_GPU) for name in ("first", "second")}
    for name in gangs:
        virtual.create("Workload", name, spec={"podSets": [{"name": "main", "count": 2}]})

    virtual.run(60)

    assert (gangs["first"].nodes(), virtual.evicted()) == (["a", "b"], [])
    assert not virtual.events("second", "Admitted")

    virtual.delete(virtual.get("Workload", "first"))
    gangs["first"].scale(0)
    virtual.until(lambda: gangs["second"].nodes() == ["a", "b"], within=5)
