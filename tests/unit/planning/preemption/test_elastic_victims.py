"""A gang gives up its members above the minimum one by one, and below that goes whole."""

import pytest

from makeway.model.reservations import PodAssignment, Reservation
from makeway.planning.preemption.planner import decide
from makeway.planning.preemption.preemptor import preemptor_of
from makeway.planning.preemption.records import draft
from makeway.planning.preemption.validation import recheck
from tests.unit.builders import node
from tests.unit.planning.preemption.scene import (
    app,
    codes,
    decision,
    elastic_member,
    pod_group,
    policy,
    snapshot,
    urgent,
    victims,
)

# The higher the index, the more work it loses.
MEMBERS = [elastic_member("g", i, on="a", cpu=1, age=100 * (i + 1)) for i in range(4)]
GANG = [node("a"), pod_group("g", minimum=2), *MEMBERS]


@pytest.mark.parametrize("minimize", ["Pods", "WorkLost"])
@pytest.mark.parametrize(
    ("cpu", "going", "whole"),
    [(1, ["g-3"], ""), (2, ["g-2", "g-3"], ""), (3, ["g-0", "g-1", "g-2", "g-3"], "g")],
)
def test_members_go_highest_index_first_down_to_the_minimum(minimize, cpu, going, whole):
    decided = decision(GANG, policy(minimize=minimize), urgent(cpu=cpu))
    assert victims(decided) == going
    assert {(v.workload, v.owner.name) for v in decided.plan.victims} == {(whole, "g")}


def test_a_higher_index_that_is_not_in_the_way_is_spared():
    elsewhere = node("b", unschedulable=True), elastic_member("g", 4, on="b")
    assert victims(decision(GANG, elsewhere, policy(), urgent(cpu=1))) == ["g-3"]


def test_a_protected_member_keeps_the_gang_from_stopping_but_not_from_shrinking():
    leader = elastic_member("g", 0, on="a", cpu=1, labels={"app": "leader"})
    objects = *GANG, leader, policy(protect=[{"match": app("leader"), "preemptible": False}])
    assert victims(decision(objects, urgent(cpu=2))) == ["g-2", "g-3"]
    assert codes(decision(objects, urgent(cpu=3)))[0] == "NotPreemptible"


@pytest.mark.parametrize(("taken", "going"), [(1, ["g-2"]), (2, ["g-0", "g-1", "g-2", "g-3"])])
def test_two_plans_together_do_not_take_it_below_the_minimum(taken, going):
    rival = urgent("rival", cpu=taken)
    first = Reservation(
        priority=1000, assignments=(PodAssignment(rival, "a"),), victims=tuple(MEMBERS[-taken:])
    )
    decided = decision(GANG, policy(), rival, urgent(cpu=1), reservations=[first])
    assert victims(decided) == going


def test_a_plan_to_shrink_it_lapses_when_the_minimum_is_raised():
    view = snapshot(GANG, policy(), urgent(cpu=1))
    preemptor = preemptor_of(urgent(cpu=1))
    record = draft(view, preemptor, decide(view, preemptor).plan, {})
    view.cluster.put(pod_group("g", minimum=3))
    assert recheck(view, preemptor, record).broken is None
    view.cluster.put(pod_group("g", minimum=4))
    assert recheck(view, preemptor, record).broken.code == "PlanChanged"
