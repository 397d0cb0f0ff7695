"""Kueue's Workloads, in both versions, on a CRD that comes after the operator has started."""

import time
from datetime import datetime

import pytest

from tests.e2e.gang_helpers import DRAIN, EVICT_AT, names, wait_reason
from tests.e2e.kueue_helpers import Kueue, condition
from tests.harness.explaining import explained, explained_victims
from tests.harness.waiting import stays

HOLD = "makeway.dev/hold"


@pytest.fixture(params=["v1beta2", "v1beta1"])
def kueue(request, world):
    return Kueue(world, request.param)


def running(kueue, name, *nodes, topology=False, **options):
    """An admitted Workload with a pod on each node. Returns it and the pods."""
    workload = kueue.workload(name, len(nodes), hosts=nodes if topology else None)
    pods = [kueue.pod(workload, node, node=node, **options) for node in nodes]
    kueue.world.wait_running(*pods)
    return workload, pods


def kueue_writes(world):
    return world.writes("workloads/status") + world.writes("workloads")


def test_a_half_alive_workload_is_evicted_once_and_then_backed_off_from(world, kueue):
    world.node("a", cpu=4)
    world.node("b", cpu=4)
    workload, pods = running(kueue, "train", "a", "b", cpu=4)
    policy = world.taint_policy()
    kueue.wait_seen()

    world.taint("a", effect="NoExecute")
    world.wait_gone(pods[0])
    wait_reason(world, policy, "Waiting")
    assert kueue_writes(world) == [], "admission is Kueue's, and a replacement may yet fit"
    before = world.get(workload).status
    kueue.pod(workload, "replacement", cpu=4)

    assert kueue.wait_evicted(workload) == "NodeFailures"
    after = world.get(workload).status
    assert {**after, "conditions": after["conditions"][:-1]} == before
    assert world.evicted() == []

    kueue.stop(workload)
    kueue.admit(workload)
    for name in ("again-0", "again-1"):
        kueue.pod(workload, name, cpu=4)
    assert wait_reason(world, policy, "Backoff")["evictions"] == 1
    assert len([call for call in kueue_writes(world) if call.ok]) == 1


def test_a_late_pod_is_not_blamed_on_a_node_that_no_member_ran_on(world):
    kueue = Kueue(world, "v1beta2")
    world.node("a", cpu=4)
    world.node("reserved", cpu=4, taints=[{"key": "example.com/reserved", "effect": "NoExecute"}])
    workload = kueue.workload("train", 2)
    first = world.wait_running(kueue.pod(workload, "first", cpu=4))
    started = datetime.fromisoformat(first.at("status.startTime")).timestamp()
    world.wait_for(lambda: time.time() > started + 1)
    world.wait_unschedulable(kueue.pod(workload, "late", cpu=4))
    kueue.wait_seen()

    policy = world.taint_policy()

    world.wait_for(lambda: world.get(policy).is_true("Ready"))
    stays(lambda: not kueue.evicted(workload) and not world.get(policy).at("status.workloads"))


def test_a_policy_that_comes_after_the_loss_still_evicts(world):
    kueue = Kueue(world, "v1beta2")
    world.node("a", cpu=4)
    world.node("b", cpu=4)
    workload, pods = running(kueue, "train", "a", "b", cpu=4)
    kueue.wait_seen()
    world.taint("a", effect="NoExecute")
    world.wait_gone(pods[0])
    world.wait_unschedulable(kueue.pod(workload, "replacement", cpu=4))

    world.taint_policy()

    assert kueue.wait_evicted(workload) == "NodeFailures"


def test_kueues_own_swap_is_not_raced(world, kueue):
    for name in "abc":
        world.node(name, cpu=4)
    workload, pods = running(kueue, "train", "a", "b", topology=True, cpu=4)
    policy = world.taint_policy(recovery="Evict")

    world.taint("a", effect="NoExecute")
    world.wait_gone(pods[0])
    assert "gets time" in wait_reason(world, policy, "KueueSwaps")["message"]
    kueue.set_status(workload, unhealthyNodes=[{"name": world.unique("a")}])
    world.wait_event(workload, "NodeLost", "Kueue is replacing a node")
    kueue.swap(workload, ["b", "c"])
    world.wait_running(kueue.pod(workload, "c", node="c", cpu=4))

    world.wait_for(lambda: not world.get(policy).at("status.workloads"))
    assert kueue_writes(world) == []


def test_a_topology_aware_workload_that_kueue_leaves_half_alive_is_evicted(world):
    """Kueue has swapped in a node that lacks the device."""
    kueue = Kueue(world, "v1beta2")
    world.node("a", gpus=1)
    world.node("b", gpus=1)
    world.node("c")
    workload, pods = running(kueue, "train", "a", "b", topology=True, gpus=1)
    policy = world.taint_policy()
    world.taint("a", effect="NoExecute")
    wait_reason(world, policy, "KueueSwaps")
    world.wait_gone(pods[0])

    kueue.swap(workload, ["b", "c"])
    kueue.pod(workload, "c", node="c", gpus=1)

    assert kueue.wait_evicted(workload) == "NodeFailures"


def test_a_drain_gives_every_member_notice_and_has_kueue_stop_them(world, kueue):
    world.nodes(2)
    workload, pods = running(kueue, "train", "node-0", "node-1")
    world.taint_policy(drainTaints=[DRAIN], notice="1h")

    world.taint("node-0", DRAIN)
    world.wait_for(lambda: all(EVICT_AT in world.get(pod).annotations for pod in pods))
    assert not kueue.evicted(workload)
    for pod in pods:
        world.annotate(pod, {"makeway.dev/ready-to-evict": "true"})

    assert kueue.wait_evicted(workload) == "NodeFailures"
    assert world.evicted() == []


def test_a_victim_has_its_budget_debited_and_is_then_stopped_by_kueue(world, kueue):
    world.nodes(2, gpus=1)
    job = world.job("train", 2, gpus=1, priority=10, backoff_limit=0)
    workload = kueue.workload("train", 2, owner=job)
    pods = world.wait_replicas(job)
    budget = world.wait_budget(world.pdb("train", min_available=1), 1)
    kueue.wait_seen()
    world.preemption_policy()
    urgent = world.pod("urgent", gpus=1, priority=1000)
    world.wait_event(urgent, containing="PodDisruptionBudget")
    assert not kueue.evicted(workload)

    world.patch(budget, {"spec": {"minAvailable": 0}})

    assert kueue.wait_evicted(workload) == "Preempted"
    debit = next(call for call in world.writes("poddisruptionbudgets/status") if call.ok)
    assert sorted(debit.body["status"]["disruptedPods"]) == names(pods)
    assert debit.time < kueue_writes(world)[0].time
    assert {call.name for call in world.evictions(dry_run=True)} == set(names(pods))
    world.patch(job, {"spec": {"suspend": True}})
    world.wait_running(urgent)
    assert world.evicted() == []
    assert not world.get(job).is_true("Failed")


def test_a_workload_preempts_only_if_all_its_pending_pods_then_fit(world, kueue):
    world.node("a", gpus=2)
    victims = [world.pod(f"victim-{index}", gpus=1, priority=10) for index in range(2)]
    world.wait_running(*victims)
    huge, fitting = kueue.workload("huge", 3), kueue.workload("fitting", 2)
    for index in range(3):
        world.wait_unschedulable(kueue.pod(huge, index, gpus=1, priority=1000))
    kueue.wait_seen()
    world.preemption_policy()
    assert explained(world, huge)["outcome"] == "Blocked"
    assert world.evicted() == []
    kueue.stop(huge)

    pods = [kueue.pod(fitting, index, gpus=1, priority=1000) for index in range(2)]

    world.wait_running(*pods)
    assert world.evicted() == names(victims)
    assert [record.at("spec.preemptor.name") for record in world.preemptions()] == ["fitting"]


def test_a_topology_aware_workload_preempts_only_if_it_tolerates_the_hold(world, kueue):
    world.node("a", gpus=1)
    victim = world.wait_running(world.pod("victim", gpus=1, priority=10))
    workload = kueue.workload("train", 1, hosts=["a"])
    kueue.wait_seen()
    world.preemption_policy()

    world.wait_unschedulable(kueue.pod(workload, "plain", node="a", gpus=1, priority=1000))
    world.wait_for(lambda: any(HOLD in event.get("message", "") for event in world.events()))
    assert explained_victims(world, workload) == set()
    assert world.evicted() == []
    kueue.stop(workload)

    tolerations = [{"key": HOLD, "operator": "Exists"}]
    pod = kueue.pod(workload, "tolerant", node="a", gpus=1, priority=1000, tolerations=tolerations)
    world.wait_running(pod)
    assert world.evicted() == [victim.name]


def test_beside_a_bystander_the_gate_keeps_the_devices_and_the_node_gets_no_taint(world):
    kueue = Kueue(world, "v1beta2")
    kueue.topology_aware_flavor()
    world.node("a", gpus=1)
    bystander, _ = running(kueue, "bystander", "a", topology=True, priority=1000)
    (victim,) = world.wait_replicas(world.deployment("batch", gpus=1, priority=10, stop="never"))
    kueue.wait_seen()
    world.preemption_policy()
    world.wait_webhook_sees_all_pods()
    urgent = world.pod("urgent", gpus=1, priority=500)

    world.wait_for(lambda: any(HOLD in pod.gates for pod in world.pods("batch")))
    world.let_stop(victim)

    world.wait_running(urgent)
    world.wait_for(lambda: not any(pod.gates for pod in world.pods("batch")))
    assert world.evicted() == [victim.name]
    assert not any(call.body["spec"]["taints"] for call in world.writes("nodes"))
    assert not kueue.evicted(bystander)


def test_cleanup_lets_a_workload_back_in_and_opens_the_gate(bare_world):
    world, kueue = bare_world, Kueue(bare_world, "v1beta2")
    workload = kueue.set_status(
        kueue.workload("train", 1),
        conditions=[condition("Evicted"), condition("makeway.dev/KeptOut")],
        requeueState={"count": 2, "requeueAt": "2099-01-01T00:00:00Z"},
    )
    pod = world.pod("rival", gates=[HOLD])

    assert world.makeway("cleanup").returncode == 0

    assert world.get(workload).status["requeueState"] == {"count": 2}
    assert not world.get(workload).is_true("makeway.dev/KeptOut")
    assert world.get(pod).gates == []
