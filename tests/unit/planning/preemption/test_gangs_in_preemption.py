"""Gangs as victims and as preemptors."""

from makeway.model.gangs.sources.coscheduling import CoschedulingPodGroup
from tests.unit.builders import build, node, pod
from tests.unit.gang_builders import (
    kueue_pod,
    kueue_workload,
    on_hosts,
    running_gang,
    waiting_gang,
)
from tests.unit.planning.preemption.scene import budget, codes, decision, policy, urgent, victims

NODES = [node(name, labels={"rack": rack}) for name, rack in zip("abcd", "1122", strict=True)]


def loose(*nodes, **fields):
    return [pod(f"on-{name}", on=name, cpu=4, **fields) for name in nodes]


def for_gang(*objects, count=2, topology=None, cpu=4):
    gang = waiting_gang("big", count, topology=topology, cpu=cpu, priority=1000)
    return decision(NODES, policy(), gang, *objects, name="big-0")


def test_a_victim_gang_goes_whole():
    decided = decision(NODES[:2], policy(), running_gang("g", *"ab", cpu=4), urgent(cpu=1))
    assert victims(decided) == ["g-0", "g-1"]
    assert {victim.workload for victim in decided.plan.victims} == {"g"}


def test_two_loose_pods_go_before_a_gang_of_three():
    two = [pod(name, on="d", cpu=2) for name in "xy"]
    objects = NODES, policy(), running_gang("g", *"abc", cpu=4), two
    assert victims(decision(*objects, urgent(cpu=4))) == ["x", "y"]


def test_a_gang_needs_budget_for_every_member():
    gang = running_gang("g", *"ab", cpu=4, labels={"app": "web"})
    objects = NODES[:2], policy(), gang, urgent(cpu=1)
    assert codes(decision(*objects, budget("web", allowed=1)))[0] == "DisruptionBudget"
    assert victims(decision(*objects, budget("web", allowed=2))) == ["g-0", "g-1"]


def test_the_run_time_of_a_gang_counts_from_its_admission():
    restarted = running_gang("g", "a", cpu=4, age=1)
    objects = NODES[:1], restarted, urgent(cpu=1)
    assert victims(decision(*objects, policy(protect=[{"minRuntime": "30m"}]))) == ["g-0"]
    assert codes(decision(*objects, policy(protect=[{"minRuntime": "2h"}])))[0] == "MinRuntime"


def test_a_gang_that_cannot_all_fit_evicts_nobody():
    assert codes(for_gang(loose(*"abc", priority=2000), loose("d")))[0] == "Priority"


def test_a_gang_uses_free_room_first():
    assert victims(for_gang(loose(*"ab", priority=5), loose("c"))) == ["on-c"]


def test_a_gang_takes_the_cheapest_domain_whole():
    decided = for_gang(
        loose("a"), loose("b", priority=50), loose(*"cd", priority=5), topology={"required": "rack"}
    )
    assert victims(decided) == ["on-c", "on-d"]
    assert {assignment.node for assignment in decided.plan.assignments} == {"c", "d"}


def test_a_gang_shares_one_budget_between_its_members():
    web = loose(*"abcd", labels={"app": "web"})
    assert codes(for_gang(web, budget("web", allowed=1)))[0] == "DisruptionBudget"
    assert len(victims(for_gang(web, budget("web", allowed=2)))) == 2


def test_a_loose_pod_is_spared_when_a_victim_gang_makes_room_for_all():
    decided = for_gang(loose("a"), running_gang("g", *"bc", cpu=4), loose("d", priority=2000))
    assert victims(decided) == ["g-0", "g-1"]


def test_a_node_that_kueue_has_assigned_and_left_empty_is_never_held():
    assigned = kueue_workload("k", 1, topology=on_hosts("a"))
    objects = NODES[:1], policy(), loose("a"), assigned, urgent(cpu=1)
    assert codes(decision(*objects)) == ["KueueAssignedNode"]


def test_a_kueue_gang_with_a_topology_must_tolerate_the_hold():
    def decided(**fields):
        never = {"priorityClassName": "urgent", "preemptionPolicy": "Never"}
        waiting = kueue_pod("k", "urgent", cpu=4, priority=1000, **never, **fields)
        assigned = kueue_workload("k", 1, topology=on_hosts("a"))
        return decision(NODES[:1], policy(), loose("a"), assigned, waiting)

    assert codes(decided()) == ["HoldNotTolerated"]
    tolerant = [{"key": "makeway.dev/hold", "operator": "Exists"}]
    assert victims(decided(tolerations=tolerant)) == ["on-a"]


def test_a_gang_evicts_nobody_from_a_node_that_would_soon_evict_the_gang():
    failing = node("a", taints=[{"key": "failing", "effect": "NoExecute"}])
    briefly = [{"key": "failing", "operator": "Exists", "tolerationSeconds": 60}]
    gang = waiting_gang("big", 1, cpu=4, priority=1000, tolerations=briefly)
    assert codes(decision(failing, policy(), loose("a"), gang, name="big-0")) == ["Taint"]


def test_a_node_that_one_member_fills_takes_no_other_when_a_victim_gang_leaves_it_later():
    running = pod("x", on="a", cpu=2), *running_gang("g", *"abc", cpu=1, priority=5)
    others = pod("y", on="b", cpu=1, priority=2000), *loose("d", priority=2000)
    decided = for_gang(running, pod("z", on="c", cpu=2, priority=6), others, count=3, cpu=3)
    assert sorted(assignment.node for assignment in decided.plan.assignments) == ["a", "b", "c"]


def test_members_that_need_more_than_a_group_can_spare_evict_it_whole_and_list_each_pod_once():
    group = build(CoschedulingPodGroup, "g", spec={"minMember": 3})
    running = loose(*"abcd", labels={"scheduling.x-k8s.io/pod-group": "g"})
    assert victims(for_gang(group, running, count=1)) == ["on-d"]
    assert victims(for_gang(group, running, count=2)) == ["on-a", "on-b", "on-c", "on-d"]
