"""A Workload with `minCount` starts at it, grows as room allows, and shrinks rather than stop."""

import pytest

from tests.unit.controllers.gang_owner import (
    Owner,
    break_node,
    start_gang,
    taint_policy,
    take_place,
)
from tests.unit.virtual.cluster import HIGH, LOW


@pytest.fixture(autouse=True)
def _nodes(virtual):
    for name in "abc":
        virtual.node(name)
    virtual.start(max_hold=30)


def resize(virtual, gang, count, min_count):
    pod_set = {"name": "main", "count": count, "minCount": min_count}
    virtual.patch(gang.workload, spec={"podSets": [pod_set]})


def test_it_starts_with_what_fits_and_grows_by_index(virtual):
    gang = start_gang(virtual, "train", 5, min_count=2)
    virtual.until(lambda: gang.indexes() == [0, 1, 2], within=2)

    virtual.node("d")

    virtual.until(lambda: gang.indexes() == [0, 1, 2, 3], within=2)
    virtual.run(60)
    workload = virtual.get(gang.workload)
    assert workload.condition("PodsReady")["message"].startswith("4 of 5 members are ready")
    assert not workload.is_true("Stuck")
    assert "above `minCount`" in virtual.explain("train-4-4")["summary"]


def test_it_preempts_for_its_minimum_and_no_more(virtual):
    for name in "abc":
        virtual.pod(f"on-{name}", on=name)
    virtual.policy()

    gang = start_gang(virtual, "train", 3, min_count=2)

    virtual.record("Succeeded")
    virtual.run(100)
    assert (gang.indexes(), len(virtual.evicted())) == ([0, 1], 2)


def test_it_starts_in_a_domain_that_it_can_grow_in(virtual):
    for name, rack in {"d": "1", "e": "2", "f": "2"}.items():
        virtual.node(name, labels={"rack": rack})

    gang = start_gang(virtual, "train", 2, min_count=1, topology={"required": "rack"})

    virtual.until(lambda: gang.nodes() == ["e", "f"])


@pytest.mark.parametrize("recovery", ["HotSwap", "Evict"])
def test_it_shrinks_to_its_minimum_and_below_that_it_stops(virtual, recovery):
    gang = start_gang(virtual, "train", 3, min_count=2)
    virtual.until(lambda: len(gang.running()) == 3)
    taint_policy(virtual, recovery=recovery)

    break_node(virtual, "a")
    virtual.run(60)
    assert (gang.nodes(), virtual.evicted()) == (["b", "c"], [])
    assert virtual.get(gang.workload).is_true("PodsReady")

    break_node(virtual, "b")
    virtual.until(lambda: not gang.running())


@pytest.mark.parametrize("preemptor", ["pod", "gang"])
def test_a_surplus_member_that_was_a_victim_comes_back(virtual, preemptor):
    gang = start_gang(virtual, "train", 3, min_count=2, priority=LOW)
    virtual.until(lambda: len(gang.running()) == 3)
    virtual.policy()
    taint_policy(virtual)

    if preemptor == "pod":
        virtual.urgent()
    else:
        virtual.gang("urgent", 1, priority=HIGH)
    virtual.record("Succeeded")
    virtual.run(30)
    assert (gang.indexes(), virtual.evicted()) == ([0, 1], ["train-2-2"])

    virtual.delete(virtual.get("Pod", "urgent") or virtual.get("Pod", "urgent-0"))
    virtual.until(lambda: gang.indexes() == [0, 1, 2], within=5)


def test_growth_leaves_room_to_a_waiting_gang_of_its_priority(virtual):
    blocker = virtual.pod("blocker", on="c")
    gang = start_gang(virtual, "train", 3, min_count=2)
    other = Owner(virtual, "other", 1)
    virtual.create("Workload", "other", spec={"podSets": [{"count": 1}]})
    virtual.run(5)

    virtual.delete(blocker)

    virtual.until(other.running)
    assert gang.indexes() == [0, 1]


def test_count_rises_and_falls_with_the_owner_and_nobody_is_evicted(virtual):
    gang = start_gang(virtual, "train", 2, min_count=1)
    gang.scale(3)
    virtual.until(lambda: "raise `count`" in virtual.events("train", "ExtraPods"))
    assert "raise `count`" in virtual.explain("train-2-2")["summary"]

    resize(virtual, gang, 3, 1)
    virtual.until(lambda: gang.indexes() == [0, 1, 2])
    resize(virtual, gang, 1, 1)
    virtual.run(2)
    gang.scale(1)

    virtual.run(30)
    workload = virtual.get(gang.workload)
    assert workload.at("status.admission.podSetAssignments")[0]["count"] == 1
    assert (virtual.evicted(), workload.is_true("ExtraPods")) == ([], False)


@pytest.mark.parametrize("removed", [0, 2])
def test_a_lower_count_leaves_it_to_the_owner_which_pod_goes_and_when(virtual, removed):
    gang = start_gang(virtual, "train", 3, min_count=3)
    virtual.policy()
    taint_policy(virtual)

    resize(virtual, gang, 2, 2)
    virtual.run(300)
    assert "scale their owner down" in virtual.get(gang.workload).condition("ExtraPods")["message"]
    gang.replicas = 0  # it recreates nothing
    virtual.delete(virtual.get("Pod", f"train-{removed}-{removed}"))

    virtual.run(300)
    workload = virtual.get(gang.workload)
    assert workload.at("status.admission.podSetAssignments")[0]["count"] == 2
    assert (len(gang.running()), virtual.evicted()) == (2, [])
    assert workload.is_true("PodsReady") and not workload.is_true("ExtraPods")


def test_a_member_beyond_a_lower_count_is_not_replaced(virtual):
    gang = start_gang(virtual, "train", 3, min_count=3)
    resize(virtual, gang, 2, 2)

    virtual.delete(gang.on("c"))

    virtual.run(60)
    assert (gang.nodes(), virtual.evicted()) == (["a", "b"], [])


def test_a_loss_that_a_lower_minimum_made_good_does_not_stop_the_gang_later(virtual):
    gang = start_gang(virtual, "train", 3, min_count=3)
    policy = virtual.policy(notice="1m")
    take_place(virtual, gang.on("c"))
    virtual.record("Notifying")
    resize(virtual, gang, 3, 2)
    virtual.run(100)
    virtual.delete(policy)
    taint_policy(virtual)

    resize(virtual, gang, 3, 3)

    virtual.run(100)
    assert (gang.nodes(), virtual.evicted()) == (["a", "b"], [])
    assert virtual.get(gang.workload).is_true("Stuck")


@pytest.mark.parametrize(("needed", "left"), [(1, [0, 1, 2]), (2, [0, 1]), (3, [])])
def test_a_gang_takes_the_highest_indexes_and_below_the_minimum_all(virtual, needed, left):
    virtual.node("d")
    gang = start_gang(virtual, "train", 4, min_count=2, priority=LOW)
    virtual.until(lambda: len(gang.running()) == 4)
    virtual.policy()
    taint_policy(virtual)

    virtual.running_gang("urgent", needed, priority=HIGH)

    virtual.run(60)
    assert (gang.indexes(), len(virtual.evicted())) == (left, 4 - len(left))
    for index in range(needed):
        virtual.delete(virtual.get("Pod", f"urgent-{index}"))
    virtual.until(lambda: gang.indexes() == [0, 1, 2, 3], within=5)


def test_a_higher_minimum_preempts_and_never_stops_the_gang(virtual):
    virtual.pod("batch", on="c")
    gang = start_gang(virtual, "train", 4, min_count=2)
    virtual.policy()
    taint_policy(virtual)

    resize(virtual, gang, 4, 3)
    virtual.until(lambda: gang.indexes() == [0, 1, 2])
    resize(virtual, gang, 4, 4)

    virtual.until(lambda: virtual.get(gang.workload).is_true("Stuck"))
    virtual.run(60)
    assert virtual.evicted() == ["batch"]
