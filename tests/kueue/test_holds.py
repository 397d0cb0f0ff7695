"""Preemption on nodes to which topology-aware scheduling has assigned Workloads."""

import pytest

from tests.harness.explaining import explained
from tests.harness.waiting import stays
from tests.kueue.queues import HOLD, TOLERATES_HOLD


def taints_written(world):
    bodies = (call.body for call in world.writes("nodes") if call.ok)
    return [taint for body in bodies for taint in body["spec"]["taints"] or ()]


def codes(answer):
    return [reason["code"] for reason in answer["reasons"]]


def beside_a_bystander(world, kueue, **queue):
    """A Job of high priority with a pod on each of two nodes. Only node `a` has a GPU."""
    other = world.add_namespace("other")
    world.node("a", cpu=4, gpus=1)
    world.node("b", cpu=4)
    kueue.queue(topology=True, **queue)
    job = kueue.job("bystander", 2, cpu=3, priority=1000, backoff_limit=6)
    pod = next(pod for pod in world.wait_replicas(job) if pod.node == world.unique("a"))
    return job, pod, other


@pytest.mark.parametrize("end", ["succeeds", "is deleted"])
def test_a_bystander_is_untouched_when_its_pod_ends_during_a_preemption(world, kueue, end):
    job, pod, other = beside_a_bystander(world, kueue)
    victim = world.pod("victim", gpus=1, priority=10, stop="never", namespace=other)
    world.wait_running(victim)
    world.preemption_policy()
    urgent = world.pod("urgent", gpus=1, priority=500)
    world.wait_terminating(victim)

    (world.finish if end == "succeeds" else world.delete)(pod)

    stays(lambda: kueue.untouched(job), seconds=2)
    world.let_stop(victim)
    world.wait_running(urgent)
    assert kueue.untouched(job)
    assert taints_written(world) == []
    assert world.evicted() == ["victim"]


def test_a_victims_replacement_waits_at_the_gate_where_the_node_has_no_taint(world, kueue):
    job, _, _ = beside_a_bystander(world, kueue)
    (victim,) = world.wait_replicas(world.deployment("batch", gpus=1, priority=10, stop="never"))
    kueue.enforce()
    urgent = world.pod("urgent", gpus=1, priority=500)

    world.wait_for(lambda: any(HOLD in pod.gates for pod in world.pods("batch")))
    world.let_stop(victim)

    world.wait_running(urgent)
    world.wait_for(lambda: not any(pod.gates for pod in world.pods("batch")))
    assert world.evicted() == [victim.name]
    assert kueue.untouched(job)
    assert taints_written(world) == []


def test_a_new_pod_of_the_preemptors_priority_waits_at_the_gate_too(world, kueue):
    beside_a_bystander(world, kueue)
    victim = world.wait_running(world.pod("victim", gpus=1, priority=10, stop="never"))
    kueue.enforce()
    urgent = world.pod("urgent", gpus=1, priority=500)
    world.wait_terminating(victim)

    peer = world.pod("peer", gpus=1, priority=500)

    assert peer.gates == [HOLD]
    world.let_stop(victim)
    world.wait_running(urgent)
    world.wait_unschedulable(peer)


def test_a_nomination_alone_keeps_cpu_from_a_waiting_pod(world, kueue):
    job, _, _ = beside_a_bystander(world, kueue)
    batch = world.deployment("batch", 2, cpu=1, priority=10, node="a", stop=1)
    (victim,) = world.wait_replicas(batch, 1)
    world.preemption_policy(take_over=[world.priority_class(500, never=True)])

    world.wait_running(world.pod("urgent", cpu=1, node="a", priority=500, never=True))

    assert world.evicted() == [victim.name]
    assert kueue.untouched(job)
    assert taints_written(world) == []


def test_nobody_is_evicted_while_a_waiting_pod_could_take_the_devices(world, kueue):
    beside_a_bystander(world, kueue)
    world.wait_running(world.pod("victim", gpus=1, priority=10))
    rival = world.wait_unschedulable(world.pod("rival", gpus=1, priority=10))
    world.preemption_policy()

    urgent = world.pod("urgent", gpus=1, priority=500)
    elsewhere = world.pod("elsewhere", gpus=1, priority=500, node="b")

    world.wait_event(urgent, containing="rival could take the room")
    assert codes(explained(world, urgent))[0] == "KueueAssignedNode"
    assert "KueueAssignedNode" not in codes(explained(world, world.wait_unschedulable(elsewhere)))
    assert world.evicted() == []
    world.delete(rival)
    world.wait_running(urgent)


def test_a_flavor_that_tolerates_the_hold_lets_the_node_be_tainted(world, kueue):
    job, pod, _ = beside_a_bystander(world, kueue, tolerations=TOLERATES_HOLD)
    victim = world.wait_running(world.pod("victim", gpus=1, priority=10, stop="never"))
    world.wait_unschedulable(world.pod("rival", gpus=1, priority=10))
    world.preemption_policy()
    urgent = world.pod("urgent", gpus=1, priority=500)
    world.wait_terminating(victim)
    assert list(world.holds()) == [world.unique("a")]

    world.finish(pod)

    stays(lambda: kueue.untouched(job), seconds=2)
    world.let_stop(victim)
    world.wait_running(urgent)
    assert world.evicted() == ["victim"]


@pytest.mark.parametrize("tolerations", [TOLERATES_HOLD, ()], ids=["tolerant", "plain"])
def test_a_victim_is_stopped_once_and_requeued_when_the_preemptor_is_bound(
    world, kueue, tolerations
):
    world.node("a", gpus=2)
    kueue.queue(topology=True)
    job = kueue.job("train", 2, gpus=1, priority=10, stop="never", tolerations=tolerations)
    first, second = world.wait_replicas(job)
    world.preemption_policy()
    urgent = world.pod("urgent", gpus=2, priority=1000)
    world.wait_terminating(first)

    world.let_stop(first)

    world.wait_for(lambda: kueue.kept_out(job) and world.holds())
    stays(lambda: kueue.kept_out(job), seconds=4)
    world.let_stop(second)
    world.wait_running(urgent)
    kueue.wait_readmitted(job)
    assert kueue.stops(job) == ["Preempted"]
    assert world.evicted() == []
    assert not world.get(job).is_true("Failed")


def test_the_next_tolerant_job_gets_the_quota_and_not_the_room(world, kueue):
    world.node("a", gpus=1)
    kueue.queue(topology=True, gpus=1, tolerations=TOLERATES_HOLD)
    job = kueue.job("train", gpus=1, priority=10, stop="never")
    (victim,) = world.wait_replicas(job)
    queued = kueue.job("queued", gpus=1, priority=10)
    kueue.enforce()
    urgent = world.pod("urgent", gpus=1, priority=1000)

    world.wait_for(lambda: any(pod.gates == [HOLD] for pod in world.pods(queued)))
    world.let_stop(victim)

    world.wait_running(urgent)
    assert kueue.untouched(queued)


def test_a_lower_workload_that_cannot_start_gives_way(world, kueue):
    world.node("a", gpus=1)
    kueue.queue(topology=True)
    world.wait_running(world.pod("victim", gpus=1, priority=20, stop=2))
    stuck = kueue.job("stuck", gpus=1, priority=10)
    world.wait_unschedulable(world.wait_for(lambda: world.pods(stuck))[0])
    world.preemption_policy()

    world.wait_running(world.pod("urgent", gpus=1, priority=1000))

    kueue.wait_readmitted(stuck)
    assert kueue.stops(stuck) == ["Preempted"]
    assert world.evicted() == ["victim"]
    assert world.wait_preemption().at("status.wastedEvictions", 0) == 0
    assert not world.get(stuck).status.get("failed"), "Kueue fails a pod that waits under a taint"


def test_a_topology_aware_workload_preempts_only_if_it_tolerates_the_hold(world, kueue):
    world.node("a", gpus=1)
    kueue.queue(topology=True)
    world.wait_running(world.pod("victim", gpus=1, priority=10))
    world.preemption_policy()

    plain = kueue.job("plain", gpus=1, priority=1000)
    world.wait_event(kueue.workload(plain), containing=f"does not tolerate taint {HOLD}")
    assert world.evicted() == []
    kueue.delete(plain)

    job = kueue.job("tolerant", gpus=1, priority=1000, tolerations=TOLERATES_HOLD)
    world.wait_replicas(job)
    assert world.evicted() == ["victim"]
    assert kueue.untouched(job)


def test_without_the_webhook_rivals_are_refused_or_give_way(operators, world, kueue):
    operators.start(webhooks=False)
    job, _, _ = beside_a_bystander(world, kueue)
    batch = world.deployment("batch", gpus=1, priority=10)
    world.wait_replicas(batch)
    world.preemption_policy()
    urgent = world.pod("urgent", gpus=1, priority=500)
    world.wait_event(urgent, containing="the replacement of pod")
    assert codes(explained(world, urgent))[0] == "KueueAssignedNode"
    world.delete(urgent)
    kueue.delete(batch)

    victim = world.wait_running(world.pod("victim", gpus=1, priority=10, stop="never"))
    urgent = world.pod("again", gpus=1, priority=500)
    world.wait_terminating(victim)
    late = kueue.job("late", gpus=1, priority=10, node="a")

    kueue.wait_kept_out(late)
    world.let_stop(victim)
    world.wait_running(urgent)
    assert kueue.untouched(job)
