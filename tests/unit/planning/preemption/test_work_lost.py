"""Work lost in the ranking: devices, checkpoints, `weight`, `minimize`, and Jobs that fail."""

import pytest
from msgspec.structs import replace

from makeway.model import keys
from makeway.model.owners import Job
from makeway.model.units import format_time
from makeway.planning.preemption.planner import decide
from makeway.planning.preemption.victims import ranking
from tests.unit.builders import NOW, build, node, pod
from tests.unit.device_builders import (
    allocated_claim,
    device_class,
    device_pod,
    holder,
    resource_slice,
    template,
)
from tests.unit.gang_builders import owned_by
from tests.unit.planning.preemption.scene import (
    app,
    budget,
    decision,
    policy,
    snapshot,
    urgent,
    victims,
)

NODES = [node("a"), node("b")]
GPU = "example.com/gpu"


def checkpointed(text):
    return {"annotations": {keys.CHECKPOINTED_AT: text}}


def weight(name, value):
    return {"match": app(name), "weight": value}


@pytest.mark.parametrize(
    ("age_of_large", "going"), [(7990, "small"), (1001, "small"), (999, "large")]
)
def test_a_pod_with_eight_devices_goes_only_if_it_loses_less_than_a_pod_with_one(
    age_of_large, going
):
    decided = decision(
        [*NODES, policy(), device_class(), template()],
        [resource_slice("a", 8), resource_slice("b", 1)],
        holder("large", range(8), on="a", age=age_of_large),
        holder("small", [0], on="b", age=8000),
        device_pod("urgent", "gpu", priority=1000),
    )
    assert victims(decided) == [going]


def test_the_devices_of_a_device_plugin_count_too():
    decided = decision(
        [node("a", allocatable={GPU: 9}), policy()],
        pod("large", on="a", requests={GPU: 8}, age=7990),
        pod("small", on="a", requests={GPU: 1}, age=8000),
        urgent(requests={GPU: 1}),
    )
    (victim,) = decided.plan.victims
    assert (victim.pod.name, victim.devices, victim.work_lost) == ("small", 1, 8000)


def test_a_pod_with_no_device_counts_by_its_share_of_the_cpu():
    pods = pod("low", on="a", cpu=1, age=100), pod("high", on="a", cpu=3, priority=2000)
    (victim,) = decision(node("a"), policy(), pods, urgent(cpu=1)).plan.victims
    assert (victim.devices, victim.work_lost) == (0, 25)


def test_pods_that_share_a_claim_divide_its_devices():
    claims = [{"name": "gpu", "resourceClaimName": "shared"}]
    pods = [pod(name, on="a", age=100, resourceClaims=claims) for name in "xy"]
    decided = decision(
        [node("a"), policy(), device_class(), template(), resource_slice("a", 1)],
        [*pods, allocated_claim("shared", [0], on="a", by=pods)],
        device_pod("urgent", "gpu", priority=1000),
    )
    assert [(v.devices, v.work_lost) for v in decided.plan.victims] == [(0.5, 50)] * 2


@pytest.mark.parametrize(
    ("text", "lost"),
    [
        (format_time(NOW - 30), 30),
        ("2027-01-15T08:59:30+01:00", 30),
        (format_time(NOW - 599), 599),
        (format_time(NOW - 601), 600),
        ("0001-01-01T00:00:00Z", 600),
        (format_time(NOW + 1), 0),
        ("9999-12-31T23:59:59-23:59", 0),
        ("2027-01-15T07:59:30", 600),
        ("yesterday", 600),
        ("", 600),
    ],
)
def test_a_checkpoint_can_only_lower_the_work_lost(text, lost):
    saved = pod("saved", on="a", cpu=4, age=600, metadata=checkpointed(text))
    (victim,) = decision(node("a"), policy(), saved, urgent(cpu=4)).plan.victims
    assert victim.work_lost == lost


@pytest.mark.parametrize(("ago", "going"), [(99, "saved"), (101, "young")])
def test_an_old_pod_goes_first_if_its_checkpoint_is_the_more_recent(ago, going):
    saved = pod("saved", on="a", cpu=4, age=9000, metadata=checkpointed(format_time(NOW - ago)))
    young = pod("young", on="b", cpu=4, age=100)
    assert victims(decision(NODES, policy(), saved, young, urgent(cpu=4))) == [going]


@pytest.mark.parametrize(
    ("rules", "going"),
    [
        ([], "young"),
        ([weight("young", 9)], "young"),
        ([weight("young", 11)], "old"),
        ([weight("old", 0)], "old"),
        ([weight("old", 0), {"notice": "0s"}], "old"),
        ([weight("old", 0), {"weight": 1}], "young"),
        ([weight("young", 1000), weight("old", 99)], "old"),
    ],
)
def test_the_highest_weight_multiplies_the_work_lost(rules, going):
    old = pod("old", on="a", cpu=4, age=1000, labels={"app": "old"})
    young = pod("young", on="b", cpu=4, age=100, labels={"app": "young"})
    assert victims(decision(NODES, policy(protect=rules), old, young, urgent(cpu=4))) == [going]


def test_a_changed_weight_counts_on_nodes_that_have_not_changed():
    old = pod("old", on="a", cpu=4, age=1000, labels={"app": "old"})
    view = snapshot(NODES, policy(), old, pod("young", on="b", cpu=4, age=9), urgent(cpu=4))
    assert victims(decide(view, urgent(cpu=4))) == ["young"]
    view.cluster.put(policy(protect=[weight("old", 0)]))
    assert victims(decide(view, urgent(cpu=4))) == ["old"]


def one_old_or_two_young(priority=0):
    young = [pod(name, on="b", cpu=2, age=10, priority=priority) for name in "xy"]
    return *NODES, pod("old", on="a", cpu=4), *young, urgent(cpu=4)


@pytest.mark.parametrize(
    ("policies", "going"),
    [
        ([policy()], ["old"]),
        ([policy(minimize="Pods")], ["old"]),
        ([policy(minimize="WorkLost")], ["x", "y"]),
        ([policy(), policy("second", minimize="WorkLost")], ["x", "y"]),
        ([policy(), policy("dry", mode="DryRun", minimize="WorkLost")], ["old"]),
        ([policy(), policy("other", minimize="WorkLost", **{"for": app("other")})], ["old"]),
    ],
)
def test_minimize_puts_work_lost_ahead_of_the_number_of_pods(policies, going):
    assert victims(decision(policies, one_old_or_two_young())) == going


def test_priority_stays_ahead_of_work_lost():
    assert victims(decision(policy(minimize="WorkLost"), one_old_or_two_young(1))) == ["old"]


def test_the_choice_follows_the_clock_on_nodes_that_have_not_changed():
    view = snapshot(
        [node("a", allocatable={GPU: 1}), node("b", allocatable={GPU: 8})],
        policy(minimize="WorkLost"),
        pod("small", on="a", requests={GPU: 1}, age=800),
        pod("large", on="b", requests={GPU: 8}, age=30),
    )
    wanting = urgent(requests={GPU: 1})
    chosen = [victims(decide(replace(view, now=NOW + later), wanting)) for later in (0, 79, 81)]
    assert chosen == [["large"], ["large"], ["small"]]


def test_a_rule_needs_only_to_be_registered(monkeypatch):
    def not_named_old(lost):
        return int(lost.pod.name == "old")

    monkeypatch.setitem(ranking.RULES, "Pods", (not_named_old, *ranking.RULES["Pods"]))
    assert victims(decision(policy(), one_old_or_two_young())) == ["x", "y"]


def job_or_others(job, *, others=9):
    """Node a has 8 of the Job's 16 pods, and node b some other pods. Either node will do."""
    mine = {"metadata": {"ownerReferences": [owned_by("Job", "train")]}, "cpu": 1, "age": 80}
    return decision(
        [node("a", cpu=8), node("b", cpu=8), node("c", cpu=8, unschedulable=True), policy(), job],
        [pod(f"train-{i}", on="a" if i < 8 else "c", **mine) for i in range(16)],
        [pod(f"other-{i}", on="b", cpu=f"{8000 // others}m") for i in range(others)],
        urgent(cpu=8),
    )


def on_disruption(action):
    rule = {"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]}
    return {"podFailurePolicy": {"rules": [rule]}}


@pytest.mark.parametrize(
    ("spec", "failed", "node_name"),
    [
        ({}, 0, "b"),
        ({"backoffLimit": 7}, 0, "b"),
        ({"backoffLimit": 8}, 0, "a"),
        ({"backoffLimit": 8}, 1, "b"),
        ({"backoffLimit": 0, **on_disruption("Ignore")}, 0, "a"),
        ({"backoffLimit": 99, **on_disruption("FailJob")}, 0, "b"),
        ({"backoffLimitPerIndex": 0}, 0, "b"),
        ({"backoffLimitPerIndex": 1}, 0, "a"),
    ],
)
def test_evictions_that_would_fail_a_job_are_priced_as_the_whole_job(spec, failed, node_name):
    decided = job_or_others(build(Job, "train", spec=spec, status={"failed": failed}))
    assert decided.node == node_name
    assert not any(victim.fails_job for victim in decided.plan.victims)


def test_a_job_is_failed_if_that_costs_least_and_the_plan_says_so():
    job = build(Job, "train", spec={"backoffLimit": 6})
    assert job_or_others(job, others=15).node == "b"
    chosen = job_or_others(job, others=17).plan.victims
    failures = {(v.fails_job.name, v.fails_job.other_pods) for v in chosen}
    assert (len(chosen), failures) == (8, {("train", 8)})
    assert chosen[0].fails_job.other_work_lost == 8 * 80 / 8


def test_a_victim_names_the_policy_that_lets_its_budget_be_broken():
    override = {"allowDisruptionByPriorityGreaterThanOrEqual": 0}
    decided = decision(
        [node("a"), policy("first"), policy("second", preempt=False, protect=[override])],
        policy("unrelated", preempt=False, protect=[weight("other", 2)]),
        [pod("web", on="a", cpu=4, labels={"app": "web"}), budget("web", allowed=0, desired=1)],
        urgent(cpu=4),
    )
    (victim,) = decided.plan.victims
    assert (victim.overrides_budget, victim.policies) == (True, ("first", "second"))
