"""Moves off and onto nodes with topology-aware Workloads, and of pods that Kueue admits."""

from tests.e2e.relocation.scene import allow_moves
from tests.kueue.queues import HOLD, TOLERATES_HOLD
from tests.kueue.test_holds import taints_written


def test_a_node_with_a_bystander_is_cleared_without_a_taint(world, kueue):
    world.node("a", gpus=2)
    kueue.queue(topology=True)
    job = kueue.job("bystander", priority=1000)
    world.wait_replicas(job)
    (moved,) = world.wait_replicas(world.deployment("web", gpus=1, priority=100))
    world.node("b", gpus=1)
    allow_moves(world, world.operator)

    world.wait_running(world.pod("large", gpus=2, priority=10))

    assert world.evicted() == [moved.name]
    assert kueue.untouched(job)
    assert taints_written(world) == []


def test_a_new_pod_does_not_get_the_cpu_once_the_scheduler_has_cleared_the_nomination(world, kueue):
    world.node("a", cpu=5)
    kueue.queue(topology=True)
    world.wait_replicas(kueue.job("bystander", priority=1000))
    (moved,) = world.wait_replicas(world.deployment("web", cpu=2, priority=100, stop="never"))
    world.node("b", cpu=2)
    allow_moves(world, world.operator)
    large = world.pod("large", cpu=4, priority=100)
    world.wait_terminating(moved)
    # A pod that leaves makes the scheduler try again.
    world.delete(world.wait_running(world.pod("passing", node="a", priority=1000)))
    world.wait_for(lambda: not world.get(large).at("status.nominatedNodeName"))

    assert world.pod("small", cpu=1, priority=100).gates == [HOLD]

    world.let_stop(moved)
    world.wait_running(large)


def test_a_pod_is_moved_beside_one_workload_to_make_room_for_another(world, kueue):
    world.node("a", gpus=2)
    kueue.queue(topology=True, tolerations=TOLERATES_HOLD)
    (moved,) = world.wait_replicas(world.deployment("web", gpus=1, priority=100))
    world.node("b", gpus=1)
    job = kueue.job("bystander", priority=1000, node="b")
    world.wait_replicas(job)
    allow_moves(world, world.operator)

    world.wait_replicas(kueue.job("large", gpus=2, node="a", priority=10))

    assert world.evicted() == [moved.name]
    assert kueue.untouched(job)


def test_no_pod_is_moved_into_the_room_of_a_workload_that_awaits_its_check(world, kueue):
    world.node("a", cpu=4)
    kueue.queue(topology=True, checked=True)
    world.wait_replicas(world.deployment("web", cpu=2, priority=100))
    world.node("b", cpu=2)
    job = kueue.job("checked", cpu=2, priority=10, node="b")
    world.wait_for(lambda: kueue.workload(job).is_true("QuotaReserved"))
    allow_moves(world, world.operator)

    world.wait_event(world.pod("large", cpu=4, priority=10), "PreemptionBlocked")

    kueue.pass_check(job)
    world.wait_replicas(job)
    assert world.evicted() == []


def test_a_pod_of_a_deployment_under_kueue_is_not_moved(world, kueue):
    world.node("a", gpus=2)
    kueue.queue()
    world.wait_replicas(kueue.deployment("web", 1, gpus=1, priority=100))
    world.node("b", gpus=1)
    allow_moves(world, world.operator)

    large = world.pod("large", gpus=2, priority=10)

    world.wait_event(large, containing="Kueue would have to admit its replacement")
