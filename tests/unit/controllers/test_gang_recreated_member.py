"""The one member that a Preemption is for is deleted after the eviction, and created again."""

import pytest

from tests.unit.controllers.gang_owner import GROUP, Owner, start_gang, take_place
from tests.unit.virtual.cluster import HIGH, LOW


def delete_waiting_member(virtual, gang):
    virtual.delete(next(pod for pod in gang.pods() if not pod.node))


@pytest.mark.parametrize("running", [False, True])
def test_the_new_member_gets_the_room_held_again(virtual, running):
    virtual.node("a")
    virtual.policy()
    virtual.start()
    if running:
        virtual.node("b")
        gang = start_gang(virtual, "train", 2)
        take_place(virtual, gang.on("a"), "batch", stop=20)
    else:
        virtual.pod("batch", on="a", stop=20)
        gang = Owner(virtual, "train", 1)
        virtual.create("Workload", "train", spec={"podSets": [{"count": 1}]})
    virtual.until(virtual.evicted)
    virtual.pod("batch-again")
    virtual.run(1)

    delete_waiting_member(virtual, gang)

    virtual.record("Abandoned")
    virtual.until(virtual.holds, within=10)
    virtual.until(lambda: "a" in gang.nodes(), within=30)
    assert virtual.evicted() == ["batch"]


def test_a_member_that_keeps_being_deleted_still_runs_out_of_tries(virtual):
    virtual.node("a")
    batch = Owner(virtual, "batch", 1, priority=LOW, gated=False, stop=5)
    virtual.policy()
    virtual.start()
    virtual.create("Workload", "train", spec={"podSets": [{"count": 1}]})
    gang = Owner(virtual, "train", 0)

    for tries in range(1, 6):
        gang.scale(1)
        virtual.until(lambda tries=tries: len(virtual.evicted()) == tries)
        gang.scale(0)
        virtual.until(batch.running)
    gang.scale(1)

    virtual.until(lambda: "TriesExhausted" in virtual.events("train"))
    assert len(virtual.evicted()) == 5


def test_a_gang_of_unknown_size_that_loses_its_waiting_pod_found_no_room(virtual):
    virtual.node("a")
    virtual.node("b")
    virtual.pod("batch", on="a", stop=20)
    virtual.pod("running", on="b", priority=HIGH, labels={GROUP: "train"})
    virtual.policy(groupBy=[GROUP])
    virtual.start()
    virtual.run(5)
    waiting = virtual.urgent(labels={GROUP: "train"})
    virtual.until(virtual.evicted)

    virtual.delete(waiting)

    virtual.until(lambda: virtual.records()[0].get("finishedAt"))
    assert virtual.records()[0]["reason"] == "PreemptorGone"
