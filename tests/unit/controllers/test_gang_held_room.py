"""A gang that has evicted goes to the room that is held for it: other room is anybody's."""

import asyncio

import pytest

from makeway.controllers.preemption.plan_check import PlanCheck
from tests.unit.controllers.gang_owner import Owner, start_gang, take_place
from tests.unit.virtual.cluster import HIGH, LOW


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


def is_pinned(gang):
    return len(gang.pods()) == 2 and not any(pod.gates for pod in gang.pods())


def resume_scheduling(virtual, gang):
    virtual.scheduling = True
    virtual.patch(virtual.get("Node", "a"), metadata={"labels": {"any": "change"}})
    virtual.until(lambda: len(gang.running()) == 2, within=5)


def test_its_members_follow_a_change_of_the_holds_value_after_admission(virtual):
    virtual.delete(virtual.get("Node", "b"))
    virtual.patch(virtual.get("Node", "a"), status={"allocatable": {"cpu": "3"}})
    virtual.pod("quick", on="a", cpu=2)
    virtual.pod("slow", on="a", stop=20)
    virtual.policy()
    virtual.scheduling = False
    virtual.create("Workload", "train", spec={"podSets": [{"count": 2}]})
    gang = Owner(virtual, "train", 2)
    virtual.until(lambda: virtual.evicted() == ["quick"])
    virtual.urgent(priority=LOW + 1)
    virtual.until(lambda: is_pinned(gang) and len(virtual.evicted()) == 2)
    taints = virtual.get("Node", "a").taints

    virtual.delete(virtual.all("Preemption")[-1])  # a sharer that leaves changes the value
    virtual.run(1)

    assert virtual.get("Node", "a").taints not in (taints, [])
    resume_scheduling(virtual, gang)


def test_a_member_that_is_recreated_after_admission_is_let_past_the_hold(virtual):
    virtual.policy()
    virtual.scheduling = False
    gang = waiting_gang(virtual)
    virtual.until(lambda: is_pinned(gang))

    virtual.delete(gang.pods()[0])
    virtual.run(2)

    resume_scheduling(virtual, gang)
    assert virtual.record("Succeeded").states == {"quick": "Evicted", "slow": "Evicted"}


def test_an_admission_during_the_check_of_the_plan_does_not_end_the_hold(virtual, monkeypatch):
    for name in "ab":
        virtual.patch(virtual.get("Node", name), status={"allocatable": {"cpu": "2"}})
    bystanders = [virtual.pod(f"on-{name}", on=name, priority=HIGH) for name in "ab"]
    virtual.policy(notice="1m")
    virtual.scheduling = False
    gang = waiting_gang(virtual)
    virtual.record("Notifying")
    check, go_on = PlanCheck.run, asyncio.Event()

    async def slow_check(self, preemptor):
        await go_on.wait()
        return await check(self, preemptor)

    monkeypatch.setattr(PlanCheck, "run", slow_check)
    virtual.run(10)
    for pod in bystanders:
        virtual.delete(pod)
    virtual.until(lambda: is_pinned(gang), within=5)

    go_on.set()
    virtual.run(1)

    assert virtual.holds() == ["a", "b"]
    resume_scheduling(virtual, gang)
    assert virtual.record("Succeeded").states == {"quick": "Spared", "slow": "Spared"}
