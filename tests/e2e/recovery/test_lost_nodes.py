"""A Workload that loses nodes has them swapped, or is evicted whole, as its TaintPolicy says."""

from tests.e2e.gang_helpers import (
    RACK,
    assignment,
    gang,
    gated,
    names,
    on,
    pinned_to,
    running_gang,
    uids,
    wait_condition,
    wait_on,
    wait_ready,
    wait_reason,
)
from tests.harness.waiting import stays


def nodes(world, *names, **options):
    for name in names:
        world.node(name, cpu=4, **options)


def test_two_of_four_nodes_are_swapped_inside_the_rack_for_nodes_with_devices(world):
    nodes(world, "n1", "n2", "n3", "n4", gpus=1, labels={RACK: "one"})
    workload, pods = running_gang(world, "train", 4, gpus=1, topology={"required": RACK})
    nodes(world, "a-no-device", labels={RACK: "one"})
    nodes(world, "a-other-rack", gpus=2, labels={RACK: "two"})
    nodes(world, "s1", "s2", gpus=1, labels={RACK: "one"})
    world.taint_policy()

    world.taint("n1", effect="NoExecute")
    world.taint("n2", effect="NoExecute")

    after = wait_on(world, "train", "n3", "n4", "s1", "s2")
    assert uids(after) & uids(pods) == {on(world, pods, "n3").uid, on(world, pods, "n4").uid}
    assert assignment(world, workload) == {"n3": 1, "n4": 1, "s1": 1, "s2": 1}
    world.wait_event(workload, "Swapped", "is tainted example.com/broken:NoExecute")


def test_with_no_spare_the_gang_goes_whole_and_waits_behind_a_higher_one(world):
    nodes(world, "a", "b", "c")
    first, pods = running_gang(world, "first", 3, cpu=4, priority=10)
    urgent = gang(world, "urgent", 2, cpu=4, priority=100)
    wait_condition(world, urgent, "Admitted", "Pending")
    world.taint_policy()

    world.taint("a", effect="NoExecute")

    wait_on(world, "urgent", "b", "c")
    world.wait_gone(*pods)
    wait_condition(world, first, "Evicted", "NodeFailures", "no replacement exists")
    assert world.get(first).at("status.requeueState.count") == 1
    world.wait_for(lambda: len(gated(world, "first")) == 3)
    world.wait_event(on(world, pods, "b"), "Evicted", "TaintPolicy")

    world.untaint("a")
    world.delete("Deployment", "urgent")
    wait_ready(world, first, 3)


def test_of_two_gangs_on_a_lost_node_the_lower_goes_and_the_higher_takes_its_room(world):
    nodes(world, "b")
    world.node("a", cpu=8)
    world.taint_policy()
    apart = {
        "topologyKey": "kubernetes.io/hostname",
        "labelSelector": {},
        "matchLabelKeys": ["app"],
    }
    repel = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    _, high = running_gang(world, "high", 2, cpu=4, priority=100, spec={"affinity": repel})
    nodes(world, "c")
    _, low = running_gang(world, "low", 2, cpu=4, priority=10)

    world.taint("a", effect="NoExecute")

    after = wait_on(world, "high", "b", "c")
    assert on(world, after, "b").uid == on(world, high, "b").uid
    world.wait_gone(*low)


def test_a_taint_removed_while_the_eviction_is_dry_run_cancels_it(world, operators, proxy):
    operators.start(proxy=proxy, webhooks=False)
    nodes(world, "a", "b")
    _, pods = running_gang(world, "train", 2, cpu=4)
    dry_run = proxy.on("POST", "/eviction$", dry_run=True, hold=True)
    policy = world.taint_policy(drainTaints=["example.com/broken"])
    world.taint("a")
    dry_run.wait()
    world.wait_for(lambda: world.get(policy).at("status.drains"))

    world.untaint("a")
    world.wait_for(lambda: not world.get(policy).at("status.drains"))
    dry_run.release()

    world.wait_for(lambda: not world.get(policy).at("status.workloads"))
    assert (world.evicted(), uids(world.pods("train"))) == ([], uids(pods))


def test_no_schedule_alone_disturbs_nothing_and_takes_no_replacement(world):
    world.node("a", cpu=8)
    workload, pods = running_gang(world, "train", 2, cpu=4)
    nodes(world, "b")
    world.taint_policy()
    world.taint("a")
    world.cordon("a")
    stays(lambda: assignment(world, workload) == {"a": 2})

    assert world.evict(pods[0]) == 201

    after = wait_on(world, "train", "a", "b")
    assert on(world, after, "a").uid == pods[1].uid
    assert len(pinned_to(world, "a")) == 2
    assert world.evicted() == []


def test_a_node_tainted_just_before_the_pin_costs_the_job_one_pod(world, operators, proxy):
    nodes(world, "a", "b", "c")
    world.taint_policy()
    node = world.unique("b")
    proxy.on(
        "PATCH",
        "/pods/train-",
        where=lambda r: f'{node}"' in r.text,
        before=lambda _: world.taint("b"),
    )
    operators.start(proxy=proxy, webhooks=False)

    gang(world, "train", 2, cpu=4, owner="job", backoff_limit=1)

    wait_on(world, "train", "a", "c")
    (eviction,) = world.evictions()
    swap = next(c for c in world.writes("workloads/status") if world.unique("c") in str(c.body))
    assert swap.time < eviction.time
    assert len(pinned_to(world, "b")) == 1


def test_a_taint_on_a_node_that_the_gang_has_left_changes_nothing(world):
    nodes(world, "a", "b")
    workload, pods = running_gang(world, "train", 2, cpu=4, stop="never")
    nodes(world, "c")
    world.taint_policy()
    world.cordon("a")
    world.evict(on(world, pods, "a"))
    after = wait_on(world, "train", "b", "c")

    world.taint("a", effect="NoExecute")

    stays(lambda: assignment(world, workload) == {"b": 1, "c": 1})
    assert uids(wait_on(world, "train", "b", "c")) == uids(after)
    assert world.evicted() == []
    world.let_stop(*world.pods("train"))


def test_a_restart_in_the_middle_of_a_swap_completes_it(world, operators, proxy):
    operator = operators.start(proxy=proxy, webhooks=False)
    nodes(world, "a", "b")
    workload, pods = running_gang(world, "train", 2, cpu=4)
    nodes(world, "c", "d")
    world.taint_policy(drainTaints=["example.com/broken"])
    spare = world.unique("c")
    crash = proxy.on(
        "PATCH", "/workloads/train/status", where=lambda r: spare in r.text, after=operator.kill
    )

    world.taint("a")
    crash.wait()
    world.wait_for(lambda: not operator.alive)
    operator.restart()

    wait_on(world, "train", "b", "c")
    assert world.evicted() == [on(world, pods, "a").name]
    assert assignment(world, workload) == {"b": 1, "c": 1}


def test_a_toleration_is_waited_out_and_a_taint_removed_in_time_cancels_it(world):
    nodes(world, "a", "b")
    tolerations = [
        {"key": "brief", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 1},
        {"key": "long", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 600},
    ]
    workload, pods = running_gang(world, "train", 2, cpu=4, tolerations=tolerations)
    nodes(world, "c")
    world.taint_policy()

    world.taint("a", "long", "NoExecute")
    stays(lambda: assignment(world, workload) == {"a": 1, "b": 1})
    world.untaint("a", "long")
    world.taint("b", "brief", "NoExecute")

    after = wait_on(world, "train", "a", "c")
    assert on(world, after, "a").uid == on(world, pods, "a").uid


def test_a_node_that_returns_within_the_delay_keeps_its_place(world):
    nodes(world, "a", "b")
    workload, _ = running_gang(world, "train", 2, cpu=4)
    nodes(world, "c")
    policy = world.taint_policy(delay="10m")

    world.taint("a", effect="NoExecute")
    wait_reason(world, policy, "Delay")
    world.wait_for(lambda: gated(world, "train"))
    assert world.get(workload).at("status.unhealthyNodes") == [{"name": world.unique("a")}]
    world.untaint("a")

    wait_on(world, "train", "a", "b")
    world.wait_for(lambda: not world.get(policy).at("status.workloads"))
    assert not world.get(workload).at("status.unhealthyNodes")


def test_deleted_and_dead_nodes_are_swapped_and_no_pod_is_forced(world):
    nodes(world, "a", "b", "c")
    _, pods = running_gang(world, "train", 3, cpu=4)
    nodes(world, "d", "e")
    world.taint_policy()
    dead = on(world, pods, "b")

    world.delete("Node", world.unique("a"))
    world.silence("b")
    world.set_node_ready("b", False)
    world.delete(dead)

    wait_on(world, "train", "c", "d", "e")
    assert world.get(dead).terminating
    assert world.deletes() == []
    assert world.evicted() == [on(world, pods, "a").name]


def test_recovery_evict_waits_for_the_budget_and_says_so(world):
    nodes(world, "a", "b", "c")
    workload, pods = running_gang(world, "train", 3, cpu=4)
    nodes(world, "d")
    budget = world.pdb("train", min_available=1)
    world.wait_budget(budget, 2)
    world.taint_policy(recovery="Evict")

    world.taint("a", effect="NoExecute")
    wait_condition(world, workload, "Evicted", "DisruptionBudget", f"{world.namespace}/train")
    world.wait_event(workload, "EvictionBlocked")
    assert world.evicted() == []

    world.delete(budget)
    world.wait_gone(*pods)
    wait_on(world, "train", "b", "c", "d")


def test_only_an_enforced_policy_evicts_and_not_while_paused(world):
    nodes(world, "a", "b")
    workload, pods = running_gang(world, "train", 2, cpu=4)
    survivor = on(world, pods, "b")

    world.taint("a", effect="NoExecute")
    world.wait_event(workload, "NodeLost", "no enforced TaintPolicy matches")
    world.wait_gone(on(world, pods, "a"))
    dry_run = world.taint_policy("dry-run", mode="DryRun", precedence=10)
    assert "evicted whole" in wait_reason(world, dry_run, "Evict")["message"]
    world.wait_event(workload, "DryRun", "evicted whole")

    world.create(
        {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "makeway-pause", "namespace": "makeway"},
        }
    )
    wait_reason(world, dry_run, "Paused")
    enforced = world.taint_policy("enforced")
    wait_reason(world, enforced, "Paused")
    assert world.evicted() == []

    assert world.makeway("resume").returncode == 0
    world.wait_gone(survivor)
    assert world.evicted() == names([survivor])


def test_an_eviction_survives_a_rival_for_the_budget_and_a_crash(world, operators, proxy):
    operator = operators.start(proxy=proxy, webhooks=False)
    nodes(world, "a", "b", "c")
    workload, pods = running_gang(world, "train", 3, cpu=4, owner="stateful_set")
    world.taint("a", effect="NoExecute")
    world.wait_gone(on(world, pods, "a"))
    spent = {"kind": "Status", "code": 429, "details": {"causes": [{"reason": "DisruptionBudget"}]}}
    proxy.on("POST", "/eviction$", status=429, body=spent)
    crash = proxy.on("POST", "/eviction$", after=operator.kill)

    world.taint_policy()
    world.wait_event(workload, "EvictionBlocked")
    crash.wait()
    world.wait_for(lambda: not operator.alive)
    assert len(world.evicted()) == 1
    operator.restart()

    world.wait_gone(*pods)
    wait_condition(world, workload, "Admitted", "Pending")
    assert world.evicted() == names([on(world, pods, "b"), on(world, pods, "c")])
