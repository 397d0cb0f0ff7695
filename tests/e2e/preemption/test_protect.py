"""`takeOver` and each field of `protect`, on both sides of its boundary."""

import pytest

from tests.e2e.preemption_helpers import (
    EVICT_AT,
    HIGH,
    OVERRIDE,
    READY_TO_EVICT,
    applied,
    apply_policy,
    budget,
    deleted_by_scheduler,
    notices,
    preempt,
    refusal,
    refused,
    running,
    seconds,
    serve_a_control,
    served,
    submit,
    victim_states,
)


def web_without_budget(world, **options):
    pod = running(world, "web", labels={"app": "web"}, **options)
    budget(world, "web", min_available=1, allowed=0)
    return pod


def under_notice(world, notice="1h", **options):
    """A policy, a victim that has been given notice, and its preemptor."""
    world.node(gpus=1)
    victim = running(world, "victim", **options)
    policy = apply_policy(world, protect=[{"notice": notice}])
    urgent, foretold = submit(world)
    world.wait_for(lambda: [r for r in world.preemptions() if r.at("status.victims.0.evictAt")])
    assert foretold == ["victim"]
    return policy, victim, urgent


def test_a_never_class_preempts_for_a_device_only_once_it_is_taken_over(world):
    world.node(gpus=1)
    running(world, "batch")
    apply_policy(world, take_over=[world.priority_class(HIGH + 1, never=True)])

    refused(world, "NeverPreempts", "not-listed", never=True)

    assert preempt(world, priority=HIGH + 1, never=True) == ["batch"]


@pytest.mark.parametrize(
    ("capacity", "asks"),
    [
        ({"cpu": 2}, {"cpu": 1}),
        ({"memory": "2Gi"}, {"memory": "1Gi"}),
        ({"pods": 2}, {}),
        ({"resources": {"example.com/fpga": 2}}, {"resources": {"example.com/fpga": 1}}),
    ],
    ids=["cpu", "memory", "pods", "extended"],
)
def test_take_over_frees_any_resource_and_keeps_the_budget(world, capacity, asks):
    world.node(**capacity)
    web_without_budget(world, priority=1, gpus=0, **asks)
    running(world, "batch", gpus=0, **asks)
    apply_policy(world, take_over=[world.priority_class(HIGH, never=True)])

    assert preempt(world, never=True, gpus=0, **asks) == ["batch"]

    refused(world, "DisruptionBudget", "second", never=True, gpus=0, **asks)
    assert not deleted_by_scheduler(world)


def test_an_ordinary_pod_that_lacks_cpu_is_left_to_the_scheduler(world, make_world, cluster):
    world.node(cpu=2)
    victim = running(world, "victim", priority=1, gpus=0, cpu=1, stop="never")
    running(world, "bystander", gpus=0, cpu=1)
    apply_policy(world)

    urgent = world.pod("urgent", priority=HIGH, cpu=1)
    world.wait_terminating(victim)
    serve_a_control(make_world, cluster)
    world.let_stop(victim)

    world.wait_running(urgent)
    assert deleted_by_scheduler(world) == ["victim"]
    assert not world.evicted()
    assert not world.preemptions()


def test_a_budget_is_broken_from_the_threshold_on_and_only_after_its_own_refusal(world):
    world.node(gpus=1)
    web = web_without_budget(world, grace=120)
    apply_policy(world, protect=[{OVERRIDE: HIGH}])

    refused(world, "DisruptionBudget", "just-below", priority=HIGH - 1)

    assert preempt(world, priority=HIGH) == ["web"]
    (asked,), (deleted,) = world.evictions(), world.deletes()
    assert asked.code == 429
    assert asked.time < deleted.time
    assert deleted.body["preconditions"] == {"uid": web.uid}
    assert "gracePeriodSeconds" not in deleted.body
    assert victim_states(world.preemptions("urgent")[0]) == {"web": "Deleted"}


def test_more_and_dearer_victims_go_before_a_budget_is_broken(world):
    world.node("a", gpus=2)
    world.node("b", gpus=2)
    web_without_budget(world, priority=1, gpus=2, node="a")
    running(world, "dear-0", "dear-1", priority=500, node="b")
    apply_policy(world, protect=[{OVERRIDE: 1}])

    assert preempt(world, gpus=2) == ["dear-0", "dear-1"]


def test_an_override_deletes_only_those_that_the_budget_does_not_cover(world):
    world.node(gpus=2)
    running(world, "web-0", "web-1", labels={"app": "web"})
    budget(world, "web", min_available=1, allowed=1)
    apply_policy(world, protect=[{OVERRIDE: HIGH}])

    assert preempt(world, gpus=2) == ["web-0", "web-1"]
    assert [call.code for call in world.evictions()] == [201, 429]
    assert len(world.deletes()) == 1


@pytest.mark.parametrize(
    ("stricter", "relaxed"),
    [({"strictBudget": True}, {"strictBudget": False}), ({OVERRIDE: HIGH + 1}, {OVERRIDE: HIGH})],
    ids=["strictBudget", "higher-threshold"],
)
def test_the_more_protective_policy_keeps_the_budget(world, stricter, relaxed):
    world.node(gpus=1)
    web_without_budget(world)
    careful = apply_policy(world, "careful", preempt=False, protect=[stricter])
    apply_policy(world, protect=[{OVERRIDE: 1, "strictBudget": False}])

    urgent = refused(world, "DisruptionBudget")

    world.patch(careful, {"spec": {"protect": [{"match": world.match(), **relaxed}]}})
    served(world, urgent)
    assert [call.name for call in world.deletes()] == ["web"]


def test_a_pod_that_is_not_preemptible_stays_whatever_another_rule_says(world):
    world.node(gpus=2)
    running(world, "kept", priority=1)
    running(world, "batch")
    apply_policy(world, protect=[{"match": 1, "preemptible": False}, {"preemptible": True}])

    assert preempt(world) == ["batch"]

    refused(world, "NotPreemptible", "second")


def test_a_pod_within_its_min_runtime_stays_and_the_waiter_wakes_when_it_ends(world):
    world.node(gpus=1)
    young = running(world, "young")
    policy = apply_policy(world, protect=[{"minRuntime": "1h"}, {"minRuntime": "1s"}])

    urgent = refused(world, "MinRuntime")

    # An end that is three seconds away, however long the steps above have taken.
    started = seconds(young.status["startTime"])
    runtime = int(world.writes(user=None)[-1].time - started) + 3
    rule = {"match": world.match(), "minRuntime": f"{runtime}s"}
    world.patch(policy, {"spec": {"protect": [rule]}})
    served(world, urgent)
    (eviction,) = world.evictions()
    assert eviction.time >= started + runtime


def test_a_victim_is_told_when_it_will_go_and_does_not_go_sooner(world):
    _, victim, urgent = under_notice(world, "2s", stop="never")
    told = seconds(notices(world)["victim"])

    world.wait_terminating(victim)
    world.let_stop(victim)
    served(world, urgent)

    annotated = next(call for call in world.writes("pods") if call.name == "victim")
    (eviction,) = world.evictions()
    assert eviction.time >= told
    assert eviction.time - annotated.time > 1.5
    world.wait_event(victim, "PreemptionNotice")


def test_a_victim_that_is_ready_goes_before_its_notice_ends(world):
    _, victim, urgent = under_notice(world)
    assert world.holds()
    assert not world.evicted()

    world.annotate(victim, {READY_TO_EVICT: "true"})

    served(world, urgent)
    assert world.evicted() == ["victim"]


def test_a_victim_cannot_put_off_its_eviction(world):
    _, victim, urgent = under_notice(world, "2s", finalizers=["example.com/keep"])

    world.annotate(victim, {EVICT_AT: "2999-01-01T00:00:00Z", READY_TO_EVICT: "false"})

    served(world, urgent)
    assert world.evicted() == ["victim"]


@pytest.mark.parametrize(
    "change", ["policy deleted", "policy on trial", "preemptor deleted", "room elsewhere"]
)
def test_a_plan_that_is_dropped_during_notice_leaves_no_trace(world, change):
    policy, victim, urgent = under_notice(world)

    {
        "policy deleted": lambda: world.delete(policy),
        "policy on trial": lambda: world.patch(policy, {"spec": {"mode": "DryRun"}}),
        "preemptor deleted": lambda: world.delete(urgent),
        "room elsewhere": lambda: world.node("new", gpus=1),
    }[change]()

    world.wait_for(lambda: victim_states(world.preemptions()[0]) == {"victim": "Spared"})
    world.wait_no_holds()
    world.wait_for(lambda: not notices(world))
    assert not world.evicted()
    assert world.get(victim).running


@pytest.mark.parametrize("protection", ["DisruptionBudget", "NotPreemptible"])
def test_protection_that_begins_during_notice_is_honoured(world, protection):
    policy, victim, urgent = under_notice(world, labels={"app": "web"})

    if protection == "DisruptionBudget":
        budget(world, "web", min_available=1, allowed=0)
    else:
        rules = [{"match": world.match(), "notice": "1h", "preemptible": False}]
        applied(world, world.patch(policy, {"spec": {"protect": rules}}))
    world.annotate(victim, {READY_TO_EVICT: "true"})

    world.wait_preemption(urgent, "Abandoned")
    refusal(world, urgent, protection)
    assert not world.evicted()
    assert not notices(world)
    assert not world.holds()
