"""What happens between the plan and the last eviction: rivals, namesakes, refusals and edits."""

import pytest

from tests.e2e.preemption_helpers import (
    LOW,
    OVERRIDE,
    apply_policy,
    budget,
    preempt,
    proxied_operator,
    rival_after_first_eviction,
    rules_for_one_test,
    running,
    served,
    submit,
    victim_states,
)

WASTED = "makeway_wasted_evictions_total"

pytestmark = pytest.mark.usefixtures("proxy")


@pytest.fixture(scope="module")
def operators(cluster):
    with proxied_operator(cluster) as shared:
        yield shared


@pytest.fixture
def proxy(operators):
    with rules_for_one_test(*operators) as proxy:
        yield proxy


def answers(world):
    return [call.code for call in world.evictions()]


def test_a_refusal_midway_turns_to_another_victim_under_the_same_hold(world, proxy):
    world.node("a", gpus=3)
    rival_after_first_eviction(world, proxy)
    running(world, "dearer", priority=20)
    apply_policy(world)

    urgent, foretold = submit(world, gpus=2)
    record = served(world, urgent)

    first, refused, other = (call.name for call in world.evictions())
    assert answers(world) == [201, 429, 201]
    assert sorted([first, refused]) == foretold == ["web-0", "web-1"]
    assert victim_states(record) == {first: "Evicted", refused: "Spared", "dearer": "Evicted"}
    assert other == "dearer"
    assert record.status["wastedEvictions"] == 0
    assert len([call for call in world.writes("nodes") if call.ok]) == 2
    assert len(world.preemptions()) == 1
    assert not world.deletes()


def test_a_refusal_midway_that_moves_the_plan_counts_the_wasted_eviction(world, proxy, operators):
    operator, _ = operators
    wasted_before = operator.metric(WASTED)
    world.node("a", gpus=2)
    other_node = world.node("b", gpus=2)
    rival_after_first_eviction(world, proxy)
    running(world, "dearer", priority=20, gpus=2, node="b")
    apply_policy(world)

    urgent, _ = submit(world, gpus=2)
    record = served(world, urgent)

    assert answers(world) == [201, 429, 201]
    assert world.get(urgent).node == other_node.name
    wasted = [victim["name"] for victim in record.status["victims"] if victim.get("wasted")]
    assert wasted == [world.evictions()[0].name]
    assert record.status["wastedEvictions"] == 1
    world.wait_for(lambda: operator.metric(WASTED) == wasted_before + 1)
    assert not world.deletes()


def test_a_refusal_midway_keeps_the_freed_room_until_the_budget_opens_again(world, proxy):
    world.node("a", gpus=2)
    world.node("b")
    rival_after_first_eviction(world, proxy)
    apply_policy(world)

    urgent, foretold = submit(world, gpus=2)
    world.wait_for(lambda: [r for r in world.preemptions() if r.status.get("stalledAt")])
    thief = world.wait_unschedulable(world.pod("thief", priority=LOW, gpus=1))
    running(world, "web-new", gpus=0, labels={"app": "web"}, node="b")
    record = served(world, urgent)

    assert answers(world) == [201, 429, 201]
    assert world.evicted() == foretold
    assert (len(world.preemptions()), record.status["wastedEvictions"]) == (1, 0)
    assert not world.get(thief).node


def test_a_namesake_of_the_victim_survives(world, proxy):
    world.node("a", gpus=1)
    (old,) = world.wait_replicas(world.stateful_set("db", priority=LOW, gpus=1))
    apply_policy(world)
    eviction = proxy.on("POST", "/db-0/eviction$", hold=True)
    urgent, foretold = submit(world, node="a")
    eviction.wait()

    world.node("b", gpus=1)
    world.delete(old)
    world.wait_gone(old)
    new = world.wait_running("db-0")
    eviction.release()

    world.wait_running(urgent)
    world.wait_preemption(urgent, "Succeeded")
    assert foretold == ["db-0"]
    assert world.wait_for(lambda: answers(world)) == [409]
    assert not world.evicted()
    assert (world.get(new).uid, world.get(new).running) == (new.uid, True)


def test_a_rate_limiters_429_is_no_leave_to_delete_and_no_cause_to_plan_again(world, proxy):
    world.node(gpus=2)
    running(world, "web", labels={"app": "web"})
    running(world, "dearer", priority=20)
    apply_policy(world, protect=[{OVERRIDE: 1}])
    budget(world, "web", min_available=0, allowed=1)
    text, wait = "Too many requests, please try again later.", {"Retry-After": "1"}
    limiter = proxy.on("POST", "/eviction$", times=2, status=429, body=text, headers=wait)

    assert preempt(world) == ["web"]

    assert len(limiter.hits) == 2
    assert not world.deletes()
    assert "refusal" not in world.preemptions()[0].at("status.victims.0")


def test_a_rate_limiters_429_does_not_stand_in_for_the_budgets_before_an_override(world, proxy):
    world.node(gpus=1)
    running(world, "web", labels={"app": "web"})
    budget(world, "web", min_available=1, allowed=0)
    apply_policy(world, protect=[{OVERRIDE: 1}])
    proxy.on("POST", "/eviction$", status=429, body="Too many requests")

    assert preempt(world) == ["web"]

    (asked,), (deleted,) = world.evictions(), world.deletes()
    assert asked.code == 429
    assert asked.time < deleted.time


@pytest.mark.parametrize("status", [403, 500], ids=["a webhook says no", "a webhook is broken"])
def test_a_victim_whose_dry_run_is_refused_costs_no_other_eviction(world, proxy, status):
    world.node("a", gpus=2)
    world.node("b", gpus=2)
    running(world, "locked", "its-neighbour", node="a")
    running(world, "dearer", priority=20, gpus=2, node="b")
    apply_policy(world)
    proxy.on("POST", "/locked/eviction$", dry_run=True, times=None, status=status)

    urgent, foretold = submit(world, gpus=2)
    record = served(world, urgent)

    assert foretold == ["its-neighbour", "locked"]
    assert [v["name"] for v in record.status["victims"] if v.get("refusal")] == ["locked"]
    assert world.evicted() == ["dearer"]


@pytest.mark.parametrize("change", ["policy deleted", "preemptor bound"])
def test_no_more_victims_go_once_the_cause_for_them_has_gone(world, proxy, make_world, change):
    world.node("a", gpus=2)
    running(world, "web-0", "web-1", labels={"app": "web"}, stop="never")
    budget(world, "web", min_available=0, allowed=2)
    policy = apply_policy(world)
    first = proxy.on("POST", "/eviction$", hold=True)
    urgent, _ = submit(world, gpus=2)
    first.wait()

    if change == "policy deleted":
        world.delete(policy)
    else:
        world.node("b", gpus=2)
        world.wait_running(urgent)
    # The operator has seen the change once it has answered a later policy and a later pod.
    later = make_world(world.cluster)
    apply_policy(later)
    later.wait_event(later.pod("no-node-suits", priority=LOW, gpus=1), "PreemptionBlocked")
    first.release()

    world.wait_for(lambda: world.preemptions()[0].phase != "Evicting")
    assert len(world.evicted()) == 1
    world.wait_for(lambda: world.preemptions()[0].is_true("Complete"))
    world.wait_no_holds()
    assert sorted(victim_states(world.preemptions()[0]).values()) == ["Evicted", "Spared"]


def test_a_policy_deleted_after_the_last_eviction_does_not_waste_it(world):
    world.node(gpus=1)
    (victim,) = world.wait_replicas(world.deployment("batch", priority=LOW, gpus=1, stop="never"))
    policy = apply_policy(world)
    urgent, foretold = submit(world)
    world.wait_preemption(urgent, "Waiting")

    world.delete(policy)
    world.let_stop(victim)

    assert served(world, urgent).status["wastedEvictions"] == 0
    assert world.evicted() == foretold == [victim.name]
