"""Who may preempt, and what the policies owe a victim."""

import pytest

from makeway.model.core import PauseSwitch
from makeway.model.preemption import Preemption
from makeway.model.units import format_time
from makeway.planning.preemption.backoff import circumstances, next_backoff
from makeway.planning.preemption.preemptor import preemptor_of
from tests.unit.builders import NOW, build, node, pod
from tests.unit.gang_builders import stopping
from tests.unit.planning.preemption.scene import (
    app,
    budget,
    codes,
    controlled_by,
    decision,
    policy,
    snapshot,
    urgent,
    victims,
)

WEB = pod("web", on="a", cpu=4, labels={"app": "web"}, age=600)
FULL = [node("a"), WEB]
NO_BUDGET = budget("web", allowed=0, desired=1)


def allow(threshold):
    return {"allowDisruptionByPriorityGreaterThanOrEqual": threshold}


@pytest.mark.parametrize(
    ("objects", "code"),
    [
        ([], "NoPolicy"),
        ([policy(preempt=False)], "NoPolicy"),
        ([policy(mode="DryRun")], "NoPolicy"),
        ([policy(**{"for": app("other")})], "NoPolicy"),
        ([policy(takeOver=[])], "NeverPreempts"),
        ([policy(**{"from": app("other")})], "NotSelected"),
        ([policy(delay="2h")], "Delay"),
        ([policy(), build(PauseSwitch, "makeway-pause")], "Paused"),
        ([policy(protect=[{"preemptible": False}, {"preemptible": True}])], "NotPreemptible"),
        ([policy(protect=[{"minRuntime": "1m"}, {"minRuntime": "11m"}])], "MinRuntime"),
        ([policy(), NO_BUDGET], "DisruptionBudget"),
        ([policy(protect=[allow(1001)]), NO_BUDGET], "DisruptionBudget"),
        ([policy(protect=[allow(0), allow(1001)]), NO_BUDGET], "DisruptionBudget"),
        ([policy(protect=[allow(0), {"strictBudget": True}]), NO_BUDGET], "DisruptionBudget"),
        ([policy(protect=[allow(0)]), budget("web", allowed=1, generation=2)], "StaleBudget"),
        (
            [policy(), policy("dry", mode="DryRun", protect=[allow(0)]), NO_BUDGET],
            "DisruptionBudget",
        ),
        (
            [policy(), budget("web", allowed=1), budget("all", allowed=1, spec={"selector": {}})],
            "SeveralBudgets",
        ),
        ([policy(), pod("web", on="a", cpu=4, priority=1000)], "Priority"),
        ([policy(), pod("web", on="a", cpu=4, metadata=controlled_by("DaemonSet"))], "NodePod"),
        ([policy(), pod("web", on="a", cpu=4, metadata=controlled_by("Node"))], "NodePod"),
        ([policy(), urgent(cpu=4, schedulerName="volcano")], "OtherScheduler"),
        ([policy(), urgent(cpu=4, schedulingGates=[{"name": "quota"}])], "Gated"),
        ([policy(), pod("urgent", cpu=4, priority=1000)], "SchedulerPreempts"),
    ],
)
def test_nobody_is_evicted(objects, code):
    assert codes(decision(FULL, urgent(cpu=4), objects))[0] == code


@pytest.mark.parametrize(
    "objects",
    [
        [policy(delay="30m")],
        [policy(**{"from": app("other")}), policy("second", **{"from": app("web")})],
        [policy(protect=[{"match": app("other"), "preemptible": False}])],
        [policy(), policy("dry", mode="DryRun", protect=[{"preemptible": False}])],
        [policy(protect=[{"minRuntime": "9m"}])],
        [policy(), budget("web", allowed=1)],
        [policy(protect=[allow(1000), {"notice": "1m"}]), NO_BUDGET],
        [policy(), pod("web", on="a", cpu=4, priority=999)],
    ],
)
def test_the_pod_in_the_way_is_evicted(objects):
    assert victims(decision(FULL, urgent(cpu=4), objects)) == ["web"]


def test_a_dry_run_counts_dry_run_policies():
    assert victims(decision(FULL, urgent(cpu=4), policy(mode="DryRun"), mode="DryRun")) == ["web"]


def test_the_longest_notice_wins():
    rules = [{"notice": "1m"}, {"notice": "5m"}, {"minRuntime": "1s"}]
    assert decision(FULL, urgent(cpu=4), policy(protect=rules)).plan.victims[0].notice == 300


def test_a_waiter_is_told_when_the_time_runs_out():
    by_runtime = decision(FULL, urgent(cpu=4), policy(protect=[{"minRuntime": "15m"}]))
    by_delay = decision(FULL, urgent(cpu=4, age=10), policy(delay="1m"))
    assert (by_runtime.wake_at, by_delay.wake_at) == (NOW + 301, NOW + 51)


def test_the_budget_goes_to_the_pod_that_may_not_break_it():
    firm = pod("z-firm", on="a", cpu=2, labels={"app": "web"})
    soft = pod("a-soft", on="a", cpu=2, labels={"app": "web", "soft": "yes"})
    rule = {"match": {"podSelector": {"matchLabels": {"soft": "yes"}}}, **allow(0)}
    objects = node("a"), firm, soft, budget("web", allowed=1, desired=1), policy(protect=[rule])
    listed = decision(*objects, urgent(cpu=4)).plan.victims
    assert [(v.pod.name, v.overrides_budget) for v in listed] == [
        ("z-firm", False),
        ("a-soft", True),
    ]


def test_makeway_steps_in_only_where_the_guard_stops_the_scheduler():
    ordinary = pod("urgent", cpu=4, priority=1000)
    noticed = policy(protect=[{"notice": "1m", "guard": True}])
    assert victims(decision(FULL, ordinary, noticed)) == ["web"]
    unguarded = policy(protect=[{"notice": "1m"}])
    assert codes(decision(FULL, ordinary, unguarded)) == ["SchedulerPreempts"]
    guarded = policy(protect=[{"guard": True}])
    assert codes(decision(FULL, ordinary, guarded, NO_BUDGET))[0] == "DisruptionBudget"
    assert codes(decision(FULL, ordinary, guarded, budget("web", allowed=1))) == [
        "SchedulerPreempts"
    ]


def test_makeway_waits_while_the_schedulers_victims_leave():
    target = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    going = pod("going", on="b", cpu=4, metadata=stopping(10), status={"conditions": [target]})
    ordinary = pod("urgent", cpu=4, priority=1000, status={"nominatedNodeName": "b"})
    noticed = policy(protect=[{"notice": "1m", "guard": True}])
    assert codes(decision(FULL, node("b"), going, ordinary, noticed)) == ["RoomComing"]


def past_try(number, *, retry_in=-1, evictions=1, digest="", phase="Abandoned"):
    status = {
        "phase": phase,
        "finishedAt": format_time(NOW - 1000 + number),
        "evictions": evictions,
    }
    if phase == "Abandoned":
        status |= {"retryAt": format_time(NOW + retry_in), "circumstances": digest}
    spec = {"preemptor": {"uid": f"earlier-pod-{number}", "controllerUid": "uid-owner"}}
    return build(Preemption, f"try-{number}", spec=spec, status=status)


REPLICA = urgent(cpu=4, metadata=controlled_by("ReplicaSet"))


def test_a_recreated_pod_inherits_the_backoff_of_its_controller():
    decided = decision(FULL, policy(), REPLICA, past_try(1, retry_in=20))
    assert (codes(decided), decided.wake_at) == (["Backoff"], NOW + 20)


@pytest.mark.parametrize(("failed", "seconds"), [(0, 30), (1, 60), (4, 480), (5, 600), (90, 600)])
def test_the_backoff_doubles_up_to_ten_minutes(failed, seconds):
    view = snapshot([past_try(number) for number in range(failed)])
    assert next_backoff(view, preemptor_of(REPLICA).reference()) == seconds


def test_five_tries_are_the_most_until_something_changes():
    objects = [*FULL, policy(), REPLICA]
    digest = circumstances(snapshot(objects).cluster)
    tries = [past_try(number, digest=digest) for number in range(5)]
    assert victims(decision(objects, tries[:4])) == ["web"]
    assert codes(decision(objects, tries)) == ["TriesExhausted"]
    assert victims(decision(objects, tries, policy("edited"))) == ["web"]
    assert victims(decision(objects, tries, past_try(9, phase="Succeeded"))) == ["web"]
