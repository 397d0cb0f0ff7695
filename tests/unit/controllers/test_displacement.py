"""A higher priority takes a lower plan's room, unless going elsewhere saves evictions."""

import pytest
from prometheus_client import REGISTRY

from makeway.controllers.preemption import planning
from makeway.planning.preemption.planner import decide


def arrive(virtual, *, cpu=1, other_priority=10, tolerations=(), **protection):
    """`large` has evicted the four pods of node a, which are still leaving, when `higher` comes."""
    for node, priority in (("a", 10), ("b", other_priority)):
        virtual.node(node, cpu=4)
        for index in range(4):
            options = {"age": 60 if node == "a" else 3600, "labels": {"app": node}}
            virtual.pod(f"{node}{index}", on=node, priority=priority, stop=5, **options)
    on_b = {"podSelector": {"matchLabels": {"app": "b"}}}
    virtual.policy(**({"match": on_b, **protection} if protection else {}))
    virtual.start()
    virtual.urgent("large", cpu=4, priority=500)
    virtual.until(lambda: len(virtual.evicted()) == 4)
    virtual.urgent("higher", cpu=cpu, tolerations=list(tolerations))
    return virtual.until(lambda: virtual.get("Pod", "higher").spec["nodeName"])


@pytest.mark.parametrize("cpu", [1, 3])
def test_a_small_pod_evicts_elsewhere_and_wastes_nothing(virtual, cpu):
    assert arrive(virtual, cpu=cpu) == "b"
    virtual.run(5)
    assert len(virtual.evicted()) == 4 + cpu
    assert [(r["reason"], r["wastedEvictions"]) for r in virtual.records()] == [("Bound", 0)] * 2


def test_it_is_not_let_past_the_hold_while_its_own_plan_is_being_made(virtual, monkeypatch):
    def slowly(*arguments, **options):
        virtual.loop.spend(0.4)
        return decide(*arguments, **options)

    monkeypatch.setattr(planning, "decide", slowly)
    assert arrive(virtual) == "b"


def test_a_pod_that_no_hold_keeps_out_evicts_nobody(virtual):
    assert arrive(virtual, tolerations=[{"operator": "Exists"}]) == "a"
    assert [record["evictions"] for record in virtual.records()[:2]] == [4, 0]


@pytest.mark.parametrize(
    "scene",
    [{"cpu": 4}, {"other_priority": 20}, {"notice": "30s"}, {"preemptible": False}],
    ids=["no fewer victims", "victims of higher priority", "a notice", "no other victim"],
)
def test_it_takes_the_room_if_the_other_way_is_worse(virtual, scene):
    assert arrive(virtual, **scene) == "a"


@pytest.mark.parametrize(
    ("then", "wasted"),
    [
        ("nothing", 2),
        ("another higher pod comes", 1),
        ("a lower pod comes", 2),
        ("the higher pod goes", 0),
        ("both preemptors go", 3),
        ("a replacement is evicted too", 1),
    ],
)
def test_waste_is_judged_by_who_gets_the_room_in_the_end(virtual, then, wasted):
    def counted():
        return REGISTRY.get_sample_value("makeway_wasted_evictions_total")

    virtual.node("a", cpu=3)
    for index in range(3):
        virtual.pod(f"batch-{index}", on="a", stop=10)
    virtual.policy()
    virtual.start()
    before, large = counted(), virtual.urgent("large", cpu=3)
    virtual.record("Waiting")
    higher = virtual.urgent("higher", priority=2000)
    assert virtual.record("Abandoned")["reason"] == "Displaced"

    if then == "another higher pod comes":
        virtual.urgent("another", priority=2000)
    elif then == "a lower pod comes":
        virtual.pod("lower")
    elif then == "both preemptors go":
        virtual.delete(large)
        virtual.delete(higher)
    elif then == "the higher pod goes":
        virtual.delete(higher)
    elif then == "a replacement is evicted too":
        virtual.scheduling = False
        virtual.delete(higher)
        virtual.until(lambda: not virtual.get("Pod", "batch-0"))
        virtual.pod("replacement", on="a", age=0, stop=3)
        virtual.scheduling = True
        virtual.until(lambda: virtual.get(large).running)
    virtual.run(30)

    assert virtual.records()[0]["wastedEvictions"] == counted() - before == wasted
