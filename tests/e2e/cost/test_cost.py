"""The victims are those that lose least, and the record says what they lose."""

import time

import pytest

from makeway.model.units import format_time
from tests.e2e.preemption_helpers import (
    HIGH,
    LOW,
    OVERRIDE,
    applied,
    apply_policy,
    budget,
    preempt,
    refusal,
    running,
    served,
    submit,
)


def running_for(world, seconds, name, **options):
    pod = running(world, name, **options)
    started = {"startTime": format_time(time.time() - seconds)}
    return world.patch(pod, {"status": started}, subresource="status")


def recorded_victims(world, preemptor="urgent"):
    return world.preemptions(preemptor)[0].at("status.victims")


def test_one_gpu_is_freed_by_the_pod_with_one_and_not_by_a_younger_pod_with_eight(world):
    world.node(gpus=9)
    running_for(world, 7200, "small")
    running_for(world, 7190, "large", gpus=8)
    apply_policy(world)

    assert preempt(world) == ["small"]
    (victim,) = recorded_victims(world)
    assert victim["devices"] == 1
    assert victim["workLostSeconds"] == pytest.approx(7200, rel=0.1)


def test_work_lost_takes_a_checkpointed_and_an_idle_pod_before_one_that_would_lose_more(world):
    world.node("a", gpus=2)
    world.node("b", gpus=2)
    running_for(world, 3600, "busy", gpus=2, node="a")
    running_for(world, 90_000, "idle", node="b", labels={"state": "idle"})
    saved = running_for(world, 90_000, "saved", node="b")
    world.annotate(saved, {"makeway.dev/checkpointed-at": format_time(time.time())})
    idle = {"match": {"podSelector": {"matchLabels": {"state": "idle"}}}, "weight": 0}
    policy = world.preemption_policy(protect=[idle])
    applied(world, world.patch(policy, {"spec": {"preempt": {"minimize": "WorkLost"}}}))

    assert preempt(world, gpus=2) == ["idle", "saved"]


def test_a_job_is_failed_last_and_the_record_says_so(world):
    world.node(gpus=3)
    running_for(world, 7200, "old")
    job = world.job("train", 2, backoff_limit=0, gpus=1, priority=LOW)
    world.wait_replicas("train", 2)
    apply_policy(world)

    assert preempt(world, "first") == ["old"]

    urgent, _ = submit(world)
    world.wait_event(urgent, "Preempting", containing="That fails 1 Job for good")
    served(world, urgent)
    (victim,) = recorded_victims(world)
    assert (victim["failsJob"]["name"], victim["failsJob"]["otherPods"]) == ("train", 1)
    world.wait_for(lambda: world.get(job).condition("FailureTarget"), "the Job to fail")


def test_the_record_names_the_second_policy_that_let_a_budget_be_broken(world):
    world.node(gpus=1)
    running(world, "web", labels={"app": "web"})
    budget(world, "web", min_available=1, allowed=0)
    first = apply_policy(world)
    second = apply_policy(world, "override", preempt=False, protect=[{OVERRIDE: HIGH}])

    assert preempt(world) == ["web"]
    assert recorded_victims(world)[0]["policies"] == [first.name, second.name]


def test_max_preemptions_survives_a_restart(operators, world):
    operator = operators.start(webhooks=False)
    world.node(gpus=2)
    world.deployment("web", 2, gpus=1, priority=LOW)
    world.wait_replicas("web", 2)
    policy = apply_policy(world, protect=[{"maxPreemptions": {"count": 1, "per": "1h"}}])
    assert len(preempt(world, "first")) == 1

    operator.restart()

    second = world.pod("second", priority=HIGH, gpus=1)
    message = refusal(world, second, "MaxPreemptions")
    assert f"{world.namespace}/web" in message and "1 per 1h, so no more until 20" in message
    assert len(world.evicted()) == 1

    (rule,) = policy.spec["protect"]
    raised = {**rule, "maxPreemptions": {"count": 2, "per": "1h"}}
    world.patch(policy, {"spec": {"protect": [raised]}})
    served(world, second)
    assert len(world.evicted()) == 2
