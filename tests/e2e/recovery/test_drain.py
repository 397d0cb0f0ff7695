"""`drainTaints` moves running Workloads off a node, after notice and within their budgets."""

from tests.e2e.gang_helpers import (
    DRAIN,
    EVICT_AT,
    assignment,
    names,
    on,
    running_gang,
    uids,
    wait_condition,
    wait_on,
)
from tests.harness.waiting import stays

READY_TO_EVICT = "makeway.dev/ready-to-evict"


def noticed(world):
    return {pod.name: at for pod in world.pods("train") if (at := pod.annotations.get(EVICT_AT))}


def wait_drain(world, policy, pods, containing=""):
    def progress():
        drain = world.get(policy).at("status.drains.0", {})
        return drain.get("podsRemaining") == pods and containing in drain["message"] and drain

    return world.wait_for(progress, f"{pods} pods to remain, and the words {containing!r}")


def test_a_drain_gives_notice_and_moves_one_member_at_a_time(world):
    for name in "abc":
        world.node(name, cpu=4)
    workload = running_gang(world, "train", 3, cpu=4)[0]
    pods = world.pods("train")
    world.silence(world.node("d", cpu=4))
    world.silence(world.node("e", cpu=4))
    world.wait_budget(world.pdb("train", min_available=2), 1)
    policy = world.taint_policy(drainTaints=[DRAIN], notice="1h")
    leaving = [on(world, pods, "a"), on(world, pods, "b")]

    world.taint("a", DRAIN)
    world.taint("b", DRAIN)
    world.wait_for(lambda: sorted(noticed(world)) == names(leaving))
    assert wait_drain(world, policy, 2, "the notice ends at")["nodes"] == 2
    assert world.evicted() == []

    for pod in leaving:
        world.annotate(pod, {READY_TO_EVICT: "true"})
    wait_drain(world, policy, 1, "PodDisruptionBudget")
    assert len(world.evicted()) == 1

    world.silence("d", False)
    world.silence("e", False)
    after = wait_on(world, "train", "c", "d", "e")
    assert on(world, after, "c").uid == on(world, pods, "c").uid
    assert wait_drain(world, policy, 0)["workloadsRemaining"] == 0
    assert world.evicted() == names(leaving)
    assert assignment(world, workload) == {"c": 1, "d": 1, "e": 1}


def test_a_drain_with_no_spare_evicts_the_gang_and_leaves_the_urgent_job(world):
    world.node("a", cpu=5)
    world.node("b", cpu=4)
    workload, pods = running_gang(world, "train", 2, cpu=4)
    tolerant = [{"key": DRAIN, "operator": "Exists"}]
    running_gang(world, "urgent", 1, cpu=1, node="a", tolerations=tolerant)
    world.taint_policy(drainTaints=[DRAIN], notice="1s")

    world.taint("a", DRAIN)

    wait_condition(world, workload, "Evicted", "NodeFailures", DRAIN)
    world.wait_gone(*pods)
    assert world.evicted() == names(pods)
    notices = [call for call in world.writes("pods", "patch") if EVICT_AT in str(call.body)]
    assert {call.name for call in notices} == set(names(pods))


def test_a_notice_survives_a_restart_ignores_edits_and_ends_with_the_taint(world, operators):
    operator = operators.start(webhooks=False)
    world.node("a", cpu=4)
    _, (pod,) = running_gang(world, "train", 1, cpu=4)
    world.node("b", cpu=4)
    policy = world.taint_policy(drainTaints=[DRAIN], notice="1h")
    world.taint("a", DRAIN)
    deadline = world.wait_for(lambda: world.get(policy).at("status.workloads.0.evictAt"))
    assert noticed(world) == {pod.name: deadline}

    operator.kill()
    world.annotate(pod, {EVICT_AT: "2000-01-01T00:00:00Z"})
    operator.restart()
    stays(lambda: noticed(world) and world.get(policy).at("status.workloads.0.evictAt") == deadline)

    world.untaint("a", DRAIN)
    world.wait_for(lambda: not noticed(world))
    assert uids(wait_on(world, "train", "a")) == {pod.uid}
    assert world.evicted() == []
