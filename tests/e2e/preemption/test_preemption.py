"""The main job: devices are freed for a pod of higher priority, at the cost of the fewest pods."""

import pytest

from tests.e2e.preemption_helpers import (
    HIGH,
    LOW,
    apply_policy,
    budget,
    controllers_frozen,
    deleted_by_scheduler,
    names,
    preempt,
    refusal,
    refused,
    running,
    seconds,
    serve_a_control,
    served,
    submit,
    victim_states,
    waiter,
)
from tests.harness.audit import SCHEDULER
from tests.harness.explaining import explained
from tests.harness.world import HOLD


def test_two_replicas_that_stop_three_seconds_apart_cost_two_evictions(world):
    node = world.node(gpus=2)
    quick = world.wait_replicas(world.deployment("quick", priority=LOW, gpus=1))
    slow = world.wait_replicas(world.deployment("slow", priority=LOW, gpus=1, stop=3))
    apply_policy(world)

    assert preempt(world, gpus=2) == names(quick + slow)

    bindings = world.writes("pods/binding", user=None)
    assert [(call.name, call.user) for call in bindings[2:]] == [("urgent", SCHEDULER)]
    (record,) = world.preemptions()
    assert victim_states(record) == dict.fromkeys(names(quick + slow), "Evicted")
    assert record.at("status.nodes.0.name") == node.name
    assert (record.status["evictions"], record.status["wastedEvictions"]) == (2, 0)
    assert not world.forbidden()


def test_the_record_comes_first_then_the_hold_then_dry_runs_then_evictions(world):
    world.node(gpus=2)
    free = running(world, "free")
    budgeted = running(world, "under-a-budget", labels={"app": "web"})
    budget(world, "web", min_available=0, allowed=1)
    apply_policy(world)

    preempt(world, gpus=2)

    steps = [
        (call.resource, call.dry_run)
        for call in world.writes(dry_run=None)
        if call.resource in ("pods", "nodes", "pods/eviction")
        or (call.resource, call.verb) == ("preemptions", "create")
        if call.ok
    ]
    assert steps == [
        ("preemptions", False),
        ("pods", False),
        ("nodes", False),
        *[("pods/eviction", True)] * 2,
        *[("pods/eviction", False)] * 2,
        ("nodes", False),
    ]
    preconditions = [call.body["deleteOptions"]["preconditions"] for call in world.evictions()]
    assert preconditions == [{"uid": budgeted.uid}, {"uid": free.uid}]
    assert not [call for call in world.writes() if call.resource.startswith("resourceclaims")]


def test_one_gpu_out_of_eight_costs_one_replica(world):
    world.node(gpus=8)
    world.wait_replicas(world.deployment("batch", 8, priority=LOW, gpus=1))
    apply_policy(world)

    assert len(preempt(world)) == 1


def test_lower_priority_counts_before_fewer_victims_and_fewer_before_their_sum(world):
    for name in ("one-dear", "two-cheap", "three-cheaper"):
        world.node(name, gpus=3)
    running(world, "dear", priority=30, gpus=3, node="one-dear")
    running(world, "pair-0", priority=20, gpus=2, node="two-cheap")
    running(world, "pair-1", priority=20, node="two-cheap")
    running(world, "trio-0", priority=20, node="three-cheaper")
    running(world, "trio-1", "trio-2", priority=1, node="three-cheaper")
    apply_policy(world)

    assert preempt(world, gpus=3) == ["pair-0", "pair-1"]


def test_only_the_holder_of_the_device_that_the_selector_wants_goes(world):
    world.node(gpus=2)
    index = f'device.attributes["{world.driver}"].index'
    running(world, "cheap", priority=1, selector=f"{index} == 0")
    running(world, "wanted", priority=20, selector=f"{index} == 1")
    apply_policy(world)

    assert preempt(world, selector=f"{index} == 1") == ["wanted"]


def test_a_named_claim_is_freed_by_evicting_all_who_share_it(world):
    world.node(gpus=1)
    shared = world.claim("shared")
    running(world, "reader", "writer", gpus=0, claims=[shared])
    running(world, "bystander", gpus=0)
    apply_policy(world)

    assert preempt(world, gpus=0, claims=[world.claim("own")]) == ["reader", "writer"]
    assert not world.get(shared).at("status.allocation")


def test_nobody_goes_for_a_gpu_while_a_higher_pod_has_the_cpu(world):
    world.node(gpus=1, cpu=8)
    running(world, "batch")
    running(world, "critical", priority=2 * HIGH, gpus=0, cpu=7)
    apply_policy(world)

    urgent = world.pod("urgent", priority=HIGH, gpus=1, cpu=4)

    assert "not enough cpu" in world.wait_event(urgent, "PreemptionBlocked")["message"]
    assert not world.evicted()
    assert not world.preemptions()


def test_the_stock_scheduler_adds_no_victim_when_the_gpu_comes_free_before_the_cpu(
    world, make_world, cluster
):
    world.node(gpus=1, cpu=8)
    holder = running(world, "gpu-holder")
    # The scheduler gives back the more important pod first, so it would choose the small ones.
    big = running(world, "big", priority=5, gpus=0, cpu=4, stop="never")
    running(world, "small-0", "small-1", priority=1, gpus=0, cpu=2)
    apply_policy(world)

    urgent, foretold = submit(world, cpu=4)
    world.wait_terminating(big)
    world.wait_gone(holder)
    world.wait_for(lambda: not any(c.at("status.allocation") for c in world.list("ResourceClaim")))
    serve_a_control(make_world, cluster)
    world.let_stop(big)
    served(world, urgent)

    assert world.evicted() == foretold == ["big", "gpu-holder"]
    assert not deleted_by_scheduler(world)


def test_makeway_stands_back_while_the_scheduler_makes_room_beside_a_free_gpu(
    world, make_world, cluster
):
    world.node("gpu-busy", gpus=1, cpu=4)
    world.node("cpu-busy", gpus=1, cpu=4)
    running(world, "gpu-holder", priority=1, node="gpu-busy")
    hog = running(world, "cpu-holder", gpus=0, cpu=4, node="cpu-busy", stop="never")
    apply_policy(world)

    urgent = world.pod("urgent", priority=HIGH, gpus=1, cpu=4)
    world.wait_terminating(hog)
    serve_a_control(make_world, cluster)
    world.let_stop(hog)

    world.wait_running(urgent)
    assert deleted_by_scheduler(world) == ["cpu-holder"]
    assert not world.evicted()


def test_a_long_grace_period_is_kept_and_success_is_the_claim_clearing(world):
    world.node(gpus=1)
    victim = running(world, "victim", grace=120, stop="never", finalizers=["example.com/keep"])
    apply_policy(world)

    urgent, foretold = submit(world)
    record = world.wait_preemption(urgent, "Waiting")

    assert world.get(victim).at("metadata.deletionGracePeriodSeconds") == 120
    (eviction,) = world.evictions()
    assert "gracePeriodSeconds" not in eviction.body["deleteOptions"]
    assert seconds(record.at("status.nodes.0.deadline")) >= eviction.time + 120
    world.let_stop(victim)
    served(world, urgent)
    assert world.get(victim), "the finalizer keeps the pod, but not its device"
    assert world.evicted() == foretold == ["victim"]


def test_the_hold_outlasts_a_victim_whose_claim_is_still_allocated(world, make_world, cluster):
    world.node(gpus=2)
    victim = running(world, "victim", priority=1, stop="never")
    running(world, "next-in-line")
    apply_policy(world)
    urgent, foretold = submit(world)
    world.wait_preemption(urgent, "Waiting")

    with controllers_frozen(cluster):
        world.let_stop(victim)
        world.wait_gone(victim)
        serve_a_control(make_world, cluster)
        assert world.holds()
        assert [record.phase for record in world.preemptions()] == ["Waiting"]

    served(world, urgent)
    assert world.evicted() == foretold == ["victim"]


def test_a_budget_of_one_never_starts_a_plan_of_two_and_wakes_the_waiter_when_it_opens(world):
    world.node(gpus=2)
    web = running(world, "web-0", "web-1", labels={"app": "web"})
    budget(world, "web", min_available=1, allowed=1)
    policy = apply_policy(world)

    urgent = refused(world, "DisruptionBudget", gpus=2)

    assert "/web" in waiter(world, policy, urgent, "DisruptionBudget")["message"]
    assert not world.evictions(dry_run=None)
    running(world, "web-without-gpu", gpus=0, labels={"app": "web"})
    served(world, urgent)
    assert world.evicted() == names(web)
    world.wait_for(lambda: not world.get(policy).at("status.waiters"))


def test_equal_priority_evicts_nobody_and_one_more_does(world):
    world.node(gpus=1)
    running(world, "holder", priority=HIGH)
    apply_policy(world)

    refused(world, "Priority", "equal", priority=HIGH)

    assert preempt(world, priority=HIGH + 1) == ["holder"]


def test_a_daemon_set_pod_is_never_a_victim(world):
    world.node(gpus=1)
    template = world.pod_template(priority=1, gpus=1, labels={"app": "agent"})
    spec = {"selector": {"matchLabels": {"app": "agent"}}, "template": template}
    world.create(
        {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "agent"}, "spec": spec}
    )
    world.wait_replicas("agent", count=1)
    apply_policy(world)

    refused(world, "NodePod")


def test_with_no_policy_nobody_is_evicted(world, make_world, cluster):
    world.node(gpus=1)
    running(world, "batch")
    urgent = world.wait_unschedulable(world.pod("urgent", priority=HIGH, gpus=1))

    serve_a_control(make_world, cluster)

    assert not world.evicted()
    assert not world.preemptions()
    assert explained(world, urgent)["reasons"][0]["code"] == "NoPolicy"
    world.preemption_policy()
    served(world, urgent)
    assert world.evicted() == ["batch"]


def test_only_pods_in_for_preempt_and_only_pods_in_from_go(world):
    world.node(gpus=2)
    running(world, "cheaper-but-not-offered", priority=1)
    running(world, "offered")
    apply_policy(world, for_={"podSelector": {"matchLabels": {"may": "preempt"}}}, from_=LOW)
    # It would come first, and needs both GPUs, so that it cannot use the one that is freed.
    outsider = world.wait_unschedulable(world.pod("outsider", priority=2 * HIGH, gpus=2))

    assert preempt(world, labels={"may": "preempt"}) == ["offered"]

    refused(world, "NotSelected", "second", labels={"may": "preempt"})
    assert explained(world, outsider)["reasons"][0]["code"] == "NoPolicy"


def test_a_delay_runs_out_by_itself(world):
    world.node(gpus=1)
    running(world, "batch")
    apply_policy(world, delay="2s")

    urgent, foretold = submit(world)
    served(world, urgent)

    failed = world.writes("pods/status", user=SCHEDULER)[0]
    assert world.evictions()[0].time >= failed.time + 2
    assert world.evicted() == foretold == ["batch"]


def test_a_node_that_arrives_within_the_delay_spares_everyone(world):
    world.node("full", gpus=1)
    running(world, "batch")
    apply_policy(world, delay="1h")

    urgent = refused(world, "Delay")
    world.node("new", gpus=1)

    world.wait_running(urgent)
    assert not world.evicted()


def test_events_tell_both_sides_why(world):
    node = world.node(gpus=1)
    victim = running(world, "victim")
    policy = apply_policy(world)

    preempt(world)

    told = world.wait_event(victim, "Preempted")["message"]
    assert "urgent" in told
    assert policy.name in told
    assert node.name in world.wait_event("urgent", "Preempting")["message"]


def test_events_name_nothing_from_another_namespace(world):
    world.node(gpus=1)
    theirs = world.add_namespace("tenant")
    victim = running(world, "secret-victim", namespace=theirs, labels={"app": "secret"})
    pdb = world.create(
        {
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"name": "secret-budget", "namespace": theirs},
            "spec": {"selector": {}, "minAvailable": 1},
        }
    )
    world.wait_budget(pdb, 0)
    apply_policy(world, protect=[{"notice": "1s"}])

    urgent = world.pod("urgent", priority=HIGH, gpus=1)
    refusal(world, urgent, "DisruptionBudget")
    world.delete(pdb)
    served(world, urgent)
    world.wait_event(victim, "Preempted")
    world.wait_event(urgent, "Preempting")

    to_victim = " ".join(event["message"] for event in world.events(victim))
    to_preemptor = " ".join(event["message"] for event in world.events(urgent))
    assert "urgent" not in to_victim
    assert "secret" not in to_preemptor
    assert theirs not in to_preemptor


@pytest.mark.parametrize(("lost", "reason"), [("preemptor", "PreemptorGone"), ("node", "NodeLost")])
def test_the_hold_ends_with_its_preemptor_or_its_node(world, lost, reason):
    node = world.node(gpus=1)
    running(world, "victim", stop="never")
    apply_policy(world)
    urgent, foretold = submit(world)
    world.wait_preemption(urgent, "Waiting")

    if lost == "preemptor":
        world.delete(urgent)
    else:
        world.set_node_ready(node, False)

    record = world.wait_preemption(urgent, "Abandoned")
    world.wait_no_holds()
    assert (record.status["reason"], record.status["wastedEvictions"]) == (reason, 1)
    assert world.evicted() == foretold


def test_a_hold_leaves_other_taints_alone_and_never_reuses_a_value(world):
    soft = {"key": "example.com/spot", "effect": "PreferNoSchedule"}
    node = world.node(gpus=2, taints=[soft])
    running(world, "batch-0", "batch-1")
    apply_policy(world)

    preempt(world, "first")
    preempt(world, "second")

    tolerations = [t for pod in world.pods() for t in pod.spec["tolerations"] if t["key"] == HOLD]
    assert len({toleration["value"] for toleration in tolerations}) == 2
    assert world.get(node).taints == node.taints
