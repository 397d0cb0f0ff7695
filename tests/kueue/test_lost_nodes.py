"""Workloads under a TaintPolicy, and how long those that it stops are kept out."""

import time

import pytest

from makeway.model.units import format_time
from tests.e2e.gang_helpers import DRAIN, EVICT_AT
from tests.e2e.kueue_helpers import HOSTNAME
from tests.harness.waiting import stays


def stopped_for_a_lost_node(world, kueue, *, topology=False, **size):
    """A Job on both of two nodes, of which one is lost. The quota is just enough for it."""
    world.nodes(2, cpu=4, gpus=1)
    kueue.queue(topology=topology, gpus=2)
    job = kueue.job("train", 2, backoff_limit=6, **size or {"gpus": 1})
    world.wait_replicas(job)
    world.taint_policy()
    world.taint("node-0", effect="NoExecute")
    kueue.wait_kept_out(job)
    return job


def test_a_half_alive_job_stays_out_until_it_fits_and_a_queued_job_runs(world, kueue):
    # Outside the flavor, which alone says where these pods may run.
    world.node("foreign", gpus=2, labels={kueue.POOL: "other"})
    job = stopped_for_a_lost_node(world, kueue)

    small = kueue.job("small", gpus=1)
    (pod,) = world.wait_replicas(small)
    world.wait_event(kueue.workload(job), "KeptOut")
    world.finish(pod)
    stays(lambda: kueue.kept_out(job), seconds=4)

    world.node("spare", gpus=1)
    world.wait_replicas(job)
    assert kueue.stops(job) == ["NodeFailures"]
    assert world.evicted() == []


@pytest.mark.parametrize(
    ("undo", "size"), [("pause", {"cpu": 3}), ("cleanup", {"gpus": 1})], ids=["pause", "cleanup"]
)
def test_a_restart_keeps_it_out_and_a_command_lets_it_in(operators, world, kueue, undo, size):
    operator = operators.start()
    job = stopped_for_a_lost_node(world, kueue, **size)
    operator.restart()
    stays(lambda: kueue.kept_out(job), seconds=2)
    if undo == "cleanup":
        operator.stop()

    try:
        assert world.makeway(undo).returncode == 0
        kueue.wait_readmitted(job)
        assert not kueue.workload(job).is_true("makeway.dev/KeptOut")
    finally:
        world.api.delete("ConfigMap", "makeway-pause", "makeway")


def test_with_the_operator_gone_the_delay_lapses(operators, world, kueue):
    operator = operators.start()
    job = stopped_for_a_lost_node(world, kueue, cpu=3)
    operator.kill()

    until = int(time.time()) + 2
    soon = {"requeueState": {"requeueAt": format_time(until)}}
    world.patch(kueue.workload(job), {"status": soon}, subresource="status")

    world.wait_for(lambda: time.time() > until)
    world.finish(*world.wait_replicas(kueue.job("another")))
    kueue.wait_readmitted(job)


def test_one_that_is_deactivated_meanwhile_runs_once_it_is_activated(world, kueue):
    job = stopped_for_a_lost_node(world, kueue)
    world.patch(kueue.workload(job), {"spec": {"active": False}})
    world.wait_for(lambda: not kueue.kept_out(job))
    world.node("spare", gpus=1)

    world.patch(kueue.workload(job), {"spec": {"active": True}})

    world.wait_replicas(job)
    assert world.events(kueue.workload(job), "Requeued") == []


def test_of_two_jobs_that_lost_one_node_only_one_is_let_in_for_the_room_that_is_left(world, kueue):
    world.nodes(2, cpu=4)
    kueue.queue()
    jobs = [kueue.job(name, 2, cpu=2, backoff_limit=6, gates=["example.com/node"]) for name in "xy"]
    for job in jobs:
        pods = world.wait_for(lambda job=job: len(found := world.pods(job)) == 2 and found)
        for index, pod in enumerate(pods):
            node = {HOSTNAME: world.unique(f"node-{index}")}
            world.patch(pod, {"spec": {"nodeSelector": node, "schedulingGates": None}})
        world.wait_replicas(job)
    world.taint_policy(recovery="Evict")

    world.taint("node-0", effect="NoExecute")

    world.wait_for(lambda: all(map(kueue.stops, jobs)) and sum(map(kueue.kept_out, jobs)) == 1)
    stays(lambda: any(map(kueue.kept_out, jobs)), seconds=5)


def test_a_user_lets_it_in_by_removing_the_time(world, kueue):
    job = stopped_for_a_lost_node(world, kueue)

    world.patch(kueue.workload(job), {"status": {"requeueState": None}}, subresource="status")

    kueue.wait_readmitted(job)


def test_with_recovery_evict_it_is_stopped_at_once_and_runs_on_a_spare_node(world, kueue):
    world.nodes(3, gpus=1)
    kueue.queue()
    job = kueue.job("train", 2, gpus=1, backoff_limit=6)
    lost, healthy = world.wait_replicas(job)
    world.taint_policy(recovery="Evict")

    world.taint(lost.node, effect="NoExecute")

    world.wait_gone(lost, healthy)
    kueue.wait_readmitted(job)
    assert kueue.stops(job) == ["NodeFailures"]


def test_a_topology_aware_job_without_claims_waits_in_kueues_own_queue(world, kueue):
    world.node("a", cpu=1)
    kueue.queue(topology=True)
    job = kueue.job("train")
    (pod,) = world.wait_replicas(job)
    world.taint_policy(drainTaints=[DRAIN])

    world.taint("a", DRAIN)

    world.wait_gone(pod)
    assert not kueue.workload(job).condition("makeway.dev/KeptOut")
    world.node("b", cpu=1)
    world.wait_replicas(job)


def test_kueue_swaps_a_node_by_itself(world, kueue):
    world.nodes(3, cpu=4)
    kueue.queue(topology=True)
    job = kueue.job("train", 2, cpu=3, backoff_limit=6)
    lost, healthy = world.wait_replicas(job)
    world.taint_policy(recovery="Evict")

    world.taint(lost.node, effect="NoExecute")

    world.wait_gone(lost)
    assert healthy.uid in {pod.uid for pod in world.wait_replicas(job)}
    assert kueue.stops(job) == []


def test_a_swap_onto_a_node_without_the_device_stops_the_workload(world, kueue):
    world.nodes(2, cpu=4, gpus=1)
    kueue.queue(topology=True)
    job = kueue.job("train", 2, cpu=3, gpus=1, backoff_limit=6)
    world.wait_replicas(job)
    world.node("no-gpu", cpu=4)
    world.taint_policy()

    world.taint("node-0", effect="NoExecute")

    kueue.wait_kept_out(job)
    stays(lambda: kueue.kept_out(job), seconds=3)
    assert kueue.stops(job) == ["NodeFailures"]


def test_six_drains_in_a_row_all_work(world, kueue):
    world.nodes(2, gpus=1)
    kueue.queue()
    job = kueue.job("train", gpus=1)
    world.taint_policy(drainTaints=[DRAIN], notice="1h")

    for _ in range(6):
        (pod,) = world.wait_replicas(job)
        world.taint(pod.node, DRAIN)
        world.wait_for(lambda pod=pod: EVICT_AT in world.get(pod).annotations)
        world.annotate(pod, {"makeway.dev/ready-to-evict": "true"})
        world.wait_gone(pod)
        world.wait_replicas(job)
        world.untaint(pod.node, DRAIN)

    assert kueue.stops(job) == ["NodeFailures"] * 6
