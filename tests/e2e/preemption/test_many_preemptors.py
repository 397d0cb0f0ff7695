"""Preemptors that compete: priority order, shared holds, nothing promised twice, and the limits."""

from tests.e2e.preemption_helpers import (
    HIGH,
    LOW,
    READY_TO_EVICT,
    apply_policy,
    budget,
    names,
    notices,
    refusal,
    refused,
    running,
    seconds,
    served,
    submit,
    waiter,
)
from tests.harness.world import HOLD


def waiting(world, name, priority, **options):
    return world.wait_unschedulable(world.pod(name, priority=priority, gpus=1, **options))


def waiting_for_victims(world, name, **options):
    pod, foretold = submit(world, name, **options)
    world.wait_preemption(pod, "Waiting")
    return pod, foretold


def test_the_highest_of_those_that_wait_gets_the_only_device(world):
    world.node(gpus=1)
    running(world, "batch")
    low, high, middle = (waiting(world, f"p{priority}", priority) for priority in (100, 300, 200))

    apply_policy(world)

    served(world, high)
    refusal(world, low, "Priority")
    refusal(world, middle, "Priority")
    assert world.evicted() == ["batch"]
    assert [record.at("spec.preemptor.name") for record in world.preemptions()] == [high.name]


def test_two_preemptors_share_a_hold_and_the_last_one_out_removes_it(world):
    world.node(gpus=3)
    batch = world.deployment("batch", 3, priority=LOW, gpus=1, stop="never")
    world.wait_replicas(batch)
    apply_policy(world)
    first, its_victim = waiting_for_victims(world, "first", priority=HIGH + 1)
    hold = world.holds()
    second, another = waiting_for_victims(world, "second")

    assert world.holds() == hold
    world.let_stop(*its_victim)
    world.wait_for(lambda: any(record.phase == "Succeeded" for record in world.preemptions()))
    assert world.holds()
    world.let_stop(*another)

    served(world, first)
    served(world, second)
    assert world.evicted() == sorted(its_victim + another)
    assert len(set(world.evicted())) == 2


def test_replicas_that_preempt_at_once_cost_one_victim_each(world):
    world.nodes(2, gpus=4)
    world.wait_replicas(world.deployment("batch", 8, priority=LOW, gpus=1, stop=0.3))
    apply_policy(world)

    world.wait_replicas(world.deployment("inference", 6, priority=HIGH, gpus=1))

    world.wait_for(lambda: all(record.is_true("Complete") for record in world.preemptions()))
    assert len(world.evicted()) == 6
    assert not world.holds()


def test_room_that_one_preemptor_leaves_over_costs_the_next_nobody(world):
    world.node(gpus=3)
    big = running(world, "big", priority=1, gpus=2, stop="never")
    running(world, "bystander")
    apply_policy(world)
    first, _ = waiting_for_victims(world, "first")

    second, foretold = waiting_for_victims(world, "second")

    world.let_stop(big)
    served(world, first)
    served(world, second)
    assert (foretold, world.evicted()) == ([], ["big"])


def test_a_higher_pod_takes_over_a_victim_under_notice(world):
    world.node(gpus=1)
    victim = running(world, "web", labels={"app": "web"})
    budget(world, "web", min_available=0, allowed=1)
    apply_policy(world, protect=[{"notice": "1h"}])
    urgent, _ = submit(world)
    world.wait_for(lambda: notices(world))

    higher, foretold = submit(world, "higher", priority=2 * HIGH)
    world.wait_preemption(urgent, "Abandoned")
    world.wait_for(lambda: notices(world))
    world.annotate(victim, {READY_TO_EVICT: "true"})

    served(world, higher)
    assert world.evicted() == foretold == ["web"]


def test_a_device_is_not_promised_twice(world):
    world.node(gpus=1)
    victim = running(world, "batch", stop="never")
    apply_policy(world)
    first, _ = waiting_for_victims(world, "first")

    refused(world, "Promised", "second")

    world.let_stop(victim)
    served(world, first)
    assert world.evicted() == ["batch"]


def test_a_budget_is_not_promised_twice_and_passes_on_when_a_plan_is_dropped(world):
    for name in "ab":
        world.node(name, gpus=1)
        running(world, f"web-{name}", labels={"app": "web"}, node=name)
    budget(world, "web", min_available=1, allowed=1)
    apply_policy(world, protect=[{"notice": "1h"}])
    first, _ = submit(world, "first", node="a")
    world.wait_for(lambda: notices(world))

    second = refused(world, "DisruptionBudget", "second", node="b")

    world.delete(first)
    world.wait_for(lambda: list(notices(world)) == ["web-b"])
    world.annotate(world.get("Pod", "web-b"), {READY_TO_EVICT: "true"})
    served(world, second)
    assert world.evicted() == ["web-b"]


def test_a_hold_keeps_out_equal_priority_but_not_higher(world):
    world.node(gpus=1)
    victim = running(world, "batch", stop="never")
    apply_policy(world, for_={"podSelector": {"matchLabels": {"may": "preempt"}}})
    urgent, _ = waiting_for_victims(world, "urgent", labels={"may": "preempt"})

    equal = world.wait_unschedulable(world.pod("equal", priority=HIGH, cpu=1))
    world.wait_running(world.pod("higher", priority=HIGH + 1, cpu=1))

    assert world.holds()
    assert not world.get(equal).node
    world.let_stop(victim)
    served(world, urgent)
    world.wait_running(equal)
    assert world.evicted() == ["batch"]


def test_a_higher_pod_takes_the_freed_room_and_the_displaced_plan_starts_again(world):
    world.node("a", gpus=1)
    world.node("b", gpus=1)
    victim = running(world, "cheap", priority=1, node="a", stop="never")
    running(world, "dearer", node="b")
    apply_policy(world)
    urgent, _ = waiting_for_victims(world, "urgent")

    higher, foretold = waiting_for_victims(world, "higher", priority=2 * HIGH, node="a")
    displaced = world.wait_preemption(urgent, "Abandoned")
    world.let_stop(victim)

    served(world, higher)
    served(world, urgent)
    assert foretold == []
    assert world.evicted() == ["cheap", "dearer"]
    assert (displaced.status["reason"], displaced.status["wastedEvictions"]) == ("Displaced", 0)


def test_each_limit_on_open_preemptions_holds_a_pod_back_and_says_so(world, operators):
    key = "status-taint.cluster-autoscaler.kubernetes.io/makeway"
    limits = "--max-open-preemptions=2", "--max-open-per-namespace=1"
    operators.start(*limits, f"--hold-taint-key={key}", webhooks=False)
    second_tenant, third_tenant = world.add_namespace("two"), world.add_namespace("three")
    victims = {}
    for name in "abcde":
        world.node(name, gpus=1)
        victims[name] = running(world, f"on-{name}", node=name, stop="never")
    policy = apply_policy(world)

    waiting_for_victims(world, "a", node="a")
    same_namespace = waiting(world, "b", HIGH, node="b")
    world.wait_event(same_namespace, "PreemptionBlocked", containing="--max-open-per-namespace")
    waiting_for_victims(world, "c", node="c", namespace=second_tenant)
    earlier = waiting(world, "d", HIGH + 1, node="d", namespace=third_tenant)
    higher = waiting(world, "e", HIGH + 2, node="e", namespace=third_tenant)
    for pod in (earlier, higher):
        assert "--max-open-preemptions" in waiter(world, policy, pod, "Limit")["message"]
    refusal(world, higher, "Limit")
    assert world.evicted() == ["on-a", "on-c"]
    assert (len(world.holds(key)), world.holds(HOLD)) == (2, {})

    world.let_stop(victims["c"])
    world.wait_preemption(higher, "Waiting")
    assert world.evicted() == ["on-a", "on-c", "on-e"]
    world.let_stop(*(victims[name] for name in "abde"))
    world.wait_running(same_namespace, earlier, higher)
    world.wait_no_holds(key)
    assert world.evicted() == names(victims.values())


def test_the_rate_limit_holds_a_whole_plan_back_and_says_so(world, operators):
    operators.start("--max-evictions-per-minute=3", webhooks=False)
    world.node(gpus=4)
    running(world, "batch-0", "batch-1", "batch-2", "batch-3")
    apply_policy(world)
    first, foretold = submit(world, "first", gpus=2)
    served(world, first)

    second = world.pod("second", priority=HIGH, gpus=2)

    world.wait_event(second, "PreemptionBlocked", containing="--max-evictions-per-minute")
    assert world.evicted() == foretold


def test_a_hold_ends_at_max_hold_and_a_record_at_its_ttl_after_that(world, operators):
    operators.start("--max-hold=3s", "--record-ttl=1s", "--backoff=1s", webhooks=False)
    world.node(gpus=1)
    running(world, "slow", grace=3600, stop="never")
    apply_policy(world)

    urgent, foretold = submit(world)
    record = world.wait_preemption(urgent, "Abandoned")
    world.delete(urgent)

    lasted = seconds(record.status["finishedAt"]) - seconds(record.status["startedAt"])
    assert record.status["reason"] == "MaxHold"
    assert lasted >= 3
    world.wait_for(lambda: not world.preemptions() and not world.holds())
    deleted = next(
        call for call in world.writes("preemptions", "delete") if call.name == record.name
    )
    assert deleted.time >= seconds(record.status["finishedAt"]) + 1
    assert world.evicted() == foretold
