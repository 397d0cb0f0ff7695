"""The one member that a Preemption is for is deleted after the eviction, and created again."""

import pytest

from tests.unit.controllers.gang_owner import Owner, start_gang, take_place
from tests.unit.virtual.cluster import LOW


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
