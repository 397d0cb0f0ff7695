"""The simulated kubelets, on the real control plane."""

from makeway.sandbox import marks
from tests.harness.audit import ADMIN, KUBELETS
from tests.harness.cluster import named_cluster
from tests.harness.world import World


def test_pods_get_devices_run_and_give_them_back(bare_world):
    world = bare_world
    world.node(gpus=2)
    first, second = world.wait_replicas(world.deployment("train", 2, gpus=1, priority=10))
    waiter = world.wait_unschedulable(world.pod("waiter", gpus=2))

    world.delete("Deployment", "train")

    world.wait_gone(first, second)
    assert world.wait_running(waiter).is_true("Ready")


def test_annotations_steer_a_pod_and_may_change_later(bare_world):
    world = bare_world
    world.node()
    pod = world.pod("steered", start="never", stop="never", ready=False)
    world.wait_for(lambda: world.get(pod).node)
    world.wait_running(world.pod("bystander"))
    assert world.get(pod).phase == "Pending"

    world.let_start(pod)
    assert not world.wait_running(pod).is_true("Ready")
    world.set_ready(pod, True)

    assert world.evict(pod) == 201
    world.wait_running(world.pod("another-bystander"))
    assert world.get(pod).phase == "Running"
    world.let_stop(pod)
    world.wait_gone(pod)


def test_a_pod_takes_its_stop_time(bare_world):
    world = bare_world
    world.node()
    pod = world.wait_running(world.pod("slow", stop=0.5))

    world.evict(pod)
    world.wait_gone(pod)

    (eviction,), removals = world.evictions(user=ADMIN), world.deletes(user=KUBELETS)
    assert removals[0].time - eviction.time >= 0.5


def test_a_job_completes_when_its_pods_finish(bare_world):
    world = bare_world
    world.node()
    job = world.job("once", 2, indexed=True)

    world.finish(*world.wait_replicas(job))

    world.wait_for(lambda: world.get(job).is_true("Complete"))


def test_dead_and_unmarked_nodes_are_left_alone(bare_world):
    world = bare_world
    dead, real, _ = world.node("dead"), world.node("real"), world.node("live")
    world.patch(real, {"metadata": {"labels": {marks.SIMULATED: None}}})
    planned_victims = world.wait_running(world.pod("doomed", node=dead))
    world.silence(dead)
    world.wait_running(world.pod("bystander", node="live"))

    foreign = world.pod("foreign", node=real)
    world.taint(dead, effect="NoExecute")

    world.wait_terminating(planned_victims)
    world.stays(
        lambda: world.get(planned_victims) and world.get(foreign).phase == "Pending", seconds=0.5
    )
    world.silence(dead, False)
    world.wait_gone(planned_victims)


def test_on_a_named_cluster_nodes_send_heartbeats_and_evictions_are_still_seen(bare_world):
    with named_cluster(bare_world.cluster.kubeconfig) as cluster:
        world = World(cluster)
        node = world.node()
        victim, _ = world.wait_running(world.pod("victim"), world.pod("bystander"))

        bare_world.evict(victim)  # by someone else, as this world sees it

        assert world.evicted() == ["victim"]
        world.wait_for(lambda: cluster.api.get("Lease", node.name, "kube-node-lease"))
        world.close()
