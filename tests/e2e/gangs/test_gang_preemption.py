"""In preemption a gang goes whole or not at all, and preempts only if all of it then fits."""

from tests.e2e.gang_helpers import (
    EVICT_AT,
    RACK,
    gang,
    gated,
    member,
    names,
    running_gang,
    uids,
    wait_condition,
    wait_on,
    wait_ready,
)
from tests.harness.explaining import explained, explained_victims
from tests.harness.waiting import stays


def loose(world, *nodes, priority=10):
    pods = [world.pod(f"loose-{i}", node=n, gpus=1, priority=priority) for i, n in enumerate(nodes)]
    world.wait_running(*pods)
    return pods


def test_two_loose_pods_go_before_a_gang_of_three(world):
    world.node("a", gpus=3)
    running_gang(world, "train", 3, gpus=1, priority=10)
    world.node("b", gpus=2)
    victims = loose(world, "b", "b")
    world.preemption_policy()

    urgent = world.pod_manifest("urgent", gpus=2, priority=1000)
    assert explained_victims(world, urgent) == set(names(victims))

    world.wait_running(world.create(urgent))

    assert world.evicted() == names(victims)


def test_a_victim_gang_is_noticed_evicted_whole_and_requeued(world):
    world.nodes(2, gpus=1)
    workload, pods = running_gang(world, "train", 2, gpus=1, priority=10)
    world.preemption_policy(protect=[{"notice": "1h"}])

    manifest = world.pod_manifest("urgent", gpus=1, priority=1000)
    assert explained_victims(world, manifest) == set(names(pods))

    urgent = world.create(manifest)
    world.wait_for(lambda: all(EVICT_AT in world.get(pod).annotations for pod in pods))
    assert world.evicted() == []
    for pod in pods:
        world.annotate(pod, {"makeway.dev/ready-to-evict": "true"})

    world.wait_running(urgent)
    wait_condition(world, workload, "Evicted", "Preempted")
    world.wait_for(lambda: len(gated(world, "train")) == 2)
    assert world.evicted() == names(pods)

    world.delete(urgent)
    wait_ready(world, workload, 2)


def test_a_budget_that_covers_half_a_gang_protects_all_of_it_unless_overridden(world):
    world.nodes(2, gpus=1)
    _, pods = running_gang(world, "train", 2, gpus=1, priority=10)
    world.wait_budget(world.pdb("train", min_available=1), 1)
    world.preemption_policy(protect=[{"allowDisruptionByPriorityGreaterThanOrEqual": 2000}])

    refused = world.pod("refused", gpus=1, priority=1000)
    world.wait_event(refused, containing="PodDisruptionBudget")
    assert world.evicted() == []
    world.delete(refused)

    world.wait_running(world.pod("allowed", gpus=1, priority=2000))
    world.wait_gone(*pods)
    assert world.evicted() == names(pods)


def test_a_gang_preempts_inside_one_rack_and_holds_every_node(world):
    for name, rack in {"a1": "a", "b1": "b", "b2": "b"}.items():
        world.node(name, gpus=1, labels={RACK: rack})
    spared = loose(world, "a1", priority=1)
    victims = [
        world.pod(f"victim-{n}", node=n, gpus=1, priority=10, stop="never") for n in ("b1", "b2")
    ]
    world.wait_running(*victims)
    workload = gang(world, "urgent", 2, gpus=1, priority=1000, topology={"required": RACK})
    wait_condition(world, workload, "Admitted", "Pending")
    world.preemption_policy("rehearsal", mode="DryRun")
    assert explained_victims(world, workload) == set(names(victims))

    world.preemption_policy()
    for victim in victims:
        world.wait_terminating(victim)
    assert set(world.holds()) == {world.unique("b1"), world.unique("b2")}
    world.let_stop(victims[0])
    world.wait_gone(victims[0])
    stays(lambda: len(gated(world, "urgent")) == 2, seconds=0.5)
    world.let_stop(victims[1])

    wait_on(world, "urgent", "b1", "b2")
    world.wait_preemption(workload, "Succeeded")
    world.wait_no_holds()
    assert world.evicted() == names(victims)
    assert uids([world.get(spared[0])]) == uids(spared)


def test_a_gang_that_can_never_fit_evicts_nobody(world):
    world.node("a", gpus=2)
    loose(world, "a", "a")
    world.preemption_policy()

    workload = gang(world, "huge", 3, gpus=1, priority=1000)

    wait_condition(world, workload, "Admitted", "Pending")
    assert explained(world, workload)["outcome"] == "Blocked"
    stays(lambda: not world.preemptions() and not world.holds())
    assert world.evicted() == []


def test_a_head_gets_the_only_node_that_it_fits_though_workers_would_find_it_cheapest(world):
    world.node("big", gpus=2)
    world.nodes(2, gpus=1)
    victims = loose(world, "node-0", "node-1")
    victims.append(world.wait_running(world.pod("on-big", node="big", gpus=2, priority=1)))
    sets = [{"name": "workers", "count": 2}, {"name": "head", "count": 1}]
    workload = world.workload("train", podSets=sets)
    world.deployment("workers", 2, **member("train", pod_set="workers", gpus=1, priority=1000))
    world.deployment("head", 1, **member("train", pod_set="head", gpus=2, priority=1000))
    world.preemption_policy()

    wait_on(world, "head", "big")
    wait_on(world, "workers", "node-0", "node-1")
    world.wait_preemption(workload, "Succeeded")
    assert world.evicted() == names(victims)


def test_members_that_keep_to_one_rack_by_affinity_cost_one_victim(world):
    for name in ("a1", "a2", "a3", "b1", "b2", "b3"):
        world.node(name, gpus=1, labels={RACK: name[0]})
    *_, victim = loose(world, "a2", "a3", "b3")
    term = {"topologyKey": RACK, "labelSelector": {"matchLabels": {"app": "leader"}}}
    near = {"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}
    sets = [{"name": "workers", "count": 2}, {"name": "leader", "count": 1}]
    workload = world.workload("serve", podSets=sets)
    urgent = {"gpus": 1, "priority": 1000}
    world.deployment("workers", 2, **member("serve", pod_set="workers", spec=near, **urgent))
    world.deployment("leader", 1, **member("serve", pod_set="leader", **urgent))
    world.preemption_policy()

    wait_condition(world, workload, "PodsReady", "Ready")
    assert world.evicted() == [victim.name]
