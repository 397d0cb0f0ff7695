"""A Workload that costs too much for a quick pass is still admitted, or told why not."""

from makeway.model import keys
from makeway.planning.gangs import admission_queue
from tests.unit.controllers.gang_owner import Owner
from tests.unit.controllers.gpus import ONE_GPU, Gpus


def test_one_that_is_planned_apart_is_refused_and_then_admitted_when_room_comes(
    virtual, monkeypatch
):
    monkeypatch.setattr(admission_queue, "quick_steps", lambda *_, **__: 1)
    virtual.node("a")
    virtual.start()
    gang = Owner(virtual, "large", 2)
    workload = virtual.create("Workload", "large", spec={"podSets": [{"count": 2}]})

    virtual.until(lambda: "not enough cpu" in virtual.events("large", "Pending"), within=2)
    assert all(keys.WORKLOAD_GATE in pod.gates for pod in gang.pods())
    virtual.node("b")

    virtual.until(lambda: virtual.get(workload).is_true("PodsReady"), within=2)


def test_the_deletion_of_an_unreadable_object_ends_its_rest(virtual, monkeypatch):
    monkeypatch.setattr(admission_queue, "quick_steps", lambda *_, **__: 1)
    gpus = Gpus(virtual)
    gpus.node("a")
    gpus.node("full", cpu=0)
    odd = virtual.create("ResourceSlice", "odd", spec={"nodeName": "a", "devices": "?"})
    virtual.start()
    Owner(virtual, "small", 1, **ONE_GPU)
    workload = virtual.create("Workload", "small", spec={"podSets": [{"count": 1}]})
    virtual.until(lambda: "cannot be read" in virtual.events("small", "Pending"), within=2)

    virtual.delete(odd)

    virtual.until(lambda: virtual.get(workload).is_true("PodsReady"), within=5)
