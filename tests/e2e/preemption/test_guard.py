"""`guard` keeps the stock scheduler's preemption to the terms that makeway's own keeps."""

import pytest

from tests.e2e.preemption_helpers import (
    HIGH,
    OVERRIDE,
    READY_TO_EVICT,
    apply_policy,
    budget,
    deleted_by_scheduler,
    doctor,
    notices,
    refusal,
    running,
    served,
    submit,
)
from tests.harness.audit import SCHEDULER

WEB = {"podSelector": {"matchLabels": {"app": "web"}}}
REVIEWS = "makeway_webhook_seconds_count"


def two_replicas(world, allowed=0):
    """They fill a node's CPU."""
    world.node("a", cpu=2)
    web = running(world, "web-0", "web-1", gpus=0, cpu=1, labels={"app": "web"})
    budget(world, "web", min_available=2 - allowed, allowed=allowed)
    return web


def guard(world, operator=None, *, preempt=True, **terms):
    """Guard app=web, and wait until the API server has begun to consult the webhook."""
    operator = operator or world.operator
    policy = apply_policy(world, preempt=preempt, protect=[{"match": WEB, "guard": True, **terms}])
    path, before = world.api.path(world.pods("web")[0]), operator.metric(REVIEWS, webhook="guard")

    def is_consulted():
        world.api.request("DELETE", path, headers={"Impersonate-User": SCHEDULER}, dryRun="All")
        return operator.metric(REVIEWS, webhook="guard") > before

    world.wait_for(is_consulted)
    return policy


def wait_scheduler_refused(world):
    def refusals():
        return [call for call in world.writes("pods/status", user=SCHEDULER) if call.code == 403]

    world.wait_for(refusals)


def test_without_the_guard_the_scheduler_breaks_the_budget(world):
    two_replicas(world)
    apply_policy(world, protect=[{"match": WEB, "strictBudget": True}])

    world.wait_running(world.pod("urgent", priority=HIGH, cpu=2))

    assert deleted_by_scheduler(world) == ["web-0", "web-1"]


@pytest.mark.parametrize("allowed", [0, 1])
def test_a_guarded_budget_survives_and_the_preemptor_is_told_why(world, allowed):
    web = two_replicas(world, allowed)
    guard(world)

    urgent = world.pod("urgent", priority=HIGH, cpu=2)
    wait_scheduler_refused(world)
    refusal(world, urgent, "DisruptionBudget")

    assert not deleted_by_scheduler(world)
    assert not world.evicted()
    assert all(pod.running and not pod.is_true("DisruptionTarget") for pod in map(world.get, web))


def test_doctor_names_the_pod_for_which_the_scheduler_keeps_asking(world, monkeypatch):
    monkeypatch.setattr("makeway.cli.doctor.guard._LASTING", -1)
    two_replicas(world)
    guard(world)
    urgent = world.pod("urgent", priority=HIGH, cpu=2)

    (warning,) = world.wait_for(lambda: doctor(world, "guard", "warn"))

    assert f"for {world.namespace}/urgent, and is refused" in warning["message"]
    assert world.operator.metric("makeway_guard_refusals_total")
    world.delete(urgent)
    assert doctor(world, "guard", "ok")


def test_makeway_makes_the_room_safely_where_the_scheduler_was_refused(world):
    world.node(cpu=2)
    running(world, "web", priority=1, gpus=0, cpu=1, labels={"app": "web"})
    running(world, "dearer", priority=20, gpus=0, cpu=1)
    guard(world, preemptible=False)

    urgent, foretold = submit(world, gpus=0, cpu=1)
    served(world, urgent)

    assert world.evicted() == foretold == ["dearer"]
    assert not deleted_by_scheduler(world)


def test_a_guarded_pod_gets_its_notice_though_the_scheduler_gives_none(world):
    two_replicas(world, allowed=2)
    guard(world, notice="1h")

    urgent, foretold = submit(world, gpus=0, cpu=1)
    (told,) = world.wait_for(lambda: notices(world))
    world.annotate(world.get("Pod", told), {READY_TO_EVICT: "true"})
    served(world, urgent)

    assert world.evicted() == foretold == [told]
    assert not deleted_by_scheduler(world)


def test_a_guarded_pod_gets_its_min_runtime(world):
    two_replicas(world, allowed=2)
    guard(world, minRuntime="1h")

    urgent = world.pod("urgent", priority=HIGH, cpu=1)
    wait_scheduler_refused(world)
    refusal(world, urgent, "MinRuntime")

    assert not deleted_by_scheduler(world)


def test_the_scheduler_is_let_through_within_the_budget_and_no_further(world):
    two_replicas(world, allowed=1)
    guard(world, preempt=False)

    world.wait_running(world.pod("first", priority=HIGH, cpu=1))
    gone = deleted_by_scheduler(world)
    refusals = len([call for call in world.writes(user=SCHEDULER) if call.code == 403])
    world.pod("second", priority=HIGH, cpu=1)
    world.wait_for(lambda: sum(c.code == 403 for c in world.writes(user=SCHEDULER)) > refusals)

    assert len(gone) == 1
    assert deleted_by_scheduler(world) == gone
    assert not world.evicted()


def test_the_scheduler_may_take_several_pods_that_the_budget_covers(world):
    world.node(cpu=3)
    running(world, "web-0", "web-1", "web-2", gpus=0, cpu=1, labels={"app": "web"})
    budget(world, "web", min_available=0, allowed=3)
    guard(world, preempt=False)

    world.wait_running(world.pod("urgent", priority=HIGH, cpu=3))

    assert deleted_by_scheduler(world) == ["web-0", "web-1", "web-2"]


def test_the_scheduler_may_break_a_guarded_budget_from_the_threshold_on(world):
    two_replicas(world)
    guard(world, preempt=False, **{OVERRIDE: HIGH})

    below = world.pod("just-below", priority=HIGH - 1, cpu=1)
    wait_scheduler_refused(world)
    assert not deleted_by_scheduler(world)
    world.delete(below)

    world.wait_running(world.pod("urgent", priority=HIGH, cpu=1))
    assert len(deleted_by_scheduler(world)) == 1


def test_only_the_scheduler_is_refused(world):
    deleted, evicted = two_replicas(world, allowed=2)
    guard(world, preemptible=False)
    path = world.api.path(deleted)
    condition = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}

    as_scheduler = world.api.request("DELETE", path, headers={"Impersonate-User": SCHEDULER})

    assert as_scheduler.status_code == 403
    assert "makeway" in as_scheduler.json()["message"]
    marked = {"status": {"conditions": [condition]}}
    assert world.patch(deleted, marked, subresource="status", how="strategic")
    assert world.evict(evicted) == 201
    assert world.api.request("DELETE", path).ok


def test_a_policy_on_trial_guards_nobody(world):
    two_replicas(world)
    guard(world, preempt=False, **{OVERRIDE: 1})
    apply_policy(world, "trial", mode="DryRun", protect=[{"guard": True, "preemptible": False}])

    world.wait_running(world.pod("urgent", priority=HIGH, cpu=2))

    assert deleted_by_scheduler(world) == ["web-0", "web-1"]


def test_the_guard_fails_open(world, operators):
    operator = operators.start()
    two_replicas(world)
    guard(world, operator)
    urgent = world.pod("urgent", priority=HIGH, cpu=2)
    wait_scheduler_refused(world)

    operator.kill()

    world.wait_running(urgent)
    assert deleted_by_scheduler(world) == ["web-0", "web-1"]
    assert world.get("ValidatingWebhookConfiguration", "makeway")
