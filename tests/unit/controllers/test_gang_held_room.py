"""A gang that has evicted goes to the room that is held for it: other room is anybody's."""

import pytest

from tests.unit.controllers.gang_owner import Owner, start_gang, take_place


@pytest.fixture(autouse=True)
def _nodes(virtual):
    for name in "ab":
        virtual.node(name)
    virtual.start()


def waiting_gang(virtual):
    virtual.pod("quick", on="a")
    virtual.pod("slow", on="b", stop=20)
    virtual.create("Workload", "train", spec={"podSets": [{"count": 2}]})
    return Owner(virtual, "train", 2)


@pytest.mark.parametrize("member_is_recreated", [False, True])
def test_admission_waits_for_the_room_of_its_victims(virtual, member_is_recreated):
    virtual.policy()
    gang = waiting_gang(virtual)
    virtual.until(lambda: len(virtual.evicted()) == 2)
    virtual.run(5)
    if member_is_recreated:
        virtual.delete(gang.pods()[0])
        virtual.run(1)

    virtual.node("c")

    virtual.until(lambda: len(gang.running()) == 2, within=25)
    assert gang.nodes() == ["a", "b"]
    assert not virtual.record("Succeeded").get("wastedEvictions")
    assert virtual.evicted() == ["quick", "slow"]


def test_a_repair_waits_for_the_room_of_its_victim(virtual):
    gang = start_gang(virtual, "train", 2)
    virtual.policy()
    take_place(virtual, gang.on("a"), stop=20)
    virtual.until(virtual.evicted)

    virtual.node("c")

    virtual.until(lambda: len(gang.running()) == 2, within=25)
    assert gang.nodes() == ["a", "b"]


def test_free_room_spares_victims_that_only_have_notice(virtual):
    virtual.policy(notice="1m")
    gang = waiting_gang(virtual)
    virtual.record("Notifying")

    virtual.node("c", cpu=2)

    virtual.until(lambda: gang.nodes() == ["c", "c"], within=5)
    virtual.run(100)
    assert virtual.evicted() == []


def test_a_victim_that_never_stops_does_not_keep_the_gang_from_free_room(virtual):
    virtual.policy()
    virtual.pod("stays", on="a", stop=1e9)
    virtual.pod("quick", on="b")
    virtual.create("Workload", "train", spec={"podSets": [{"count": 2}]})
    gang = Owner(virtual, "train", 2)
    virtual.until(lambda: len(virtual.evicted()) == 2)

    virtual.node("c")

    virtual.until(lambda: gang.nodes() == ["b", "c"], within=70)
