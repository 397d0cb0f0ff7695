"""Plans that meet: notices, shared holds and budgets, each in the way of another preemptor."""

from tests.e2e.preemption_helpers import (
    HIGH,
    OVERRIDE,
    READY_TO_EVICT,
    apply_policy,
    budget,
    notices,
    refusal,
    running,
    served,
)

OWED = {"terms": "notice"}
NOTICE = {"match": {"podSelector": {"matchLabels": OWED}}, "notice": "1h"}


def under_notice(world, name, victim, **options):
    """A preemptor whose plan waits for that victim's notice."""
    pod = world.pod(name, **{"priority": HIGH, "gpus": 1, **options})
    world.wait_for(lambda: victim in notices(world))
    return pod


def test_replicas_that_outnumber_a_held_nodes_spare_devices_are_all_served(world):
    world.node(gpus=2, cpu=1)
    running(world, "batch")
    running(world, "noticed", gpus=0, cpu=1, labels=OWED)
    never = world.priority_class(HIGH + 1, never=True)
    apply_policy(world, protect=[NOTICE], take_over=[never])
    under_notice(world, "first", "noticed", priority=never, gpus=0, cpu=1)

    replicas = world.deployment("inference", 2, priority=HIGH, gpus=1)

    world.wait_replicas(replicas)
    assert world.evicted() == ["batch"]


def test_a_sharer_under_notice_does_not_waste_the_evictions_of_a_higher_plan(world):
    world.node(gpus=3)
    quick, slow = running(world, "quick", "slow", priority=1, stop="never")
    noticed = running(world, "noticed", labels=OWED)
    apply_policy(world, protect=[NOTICE])
    higher = world.pod("higher", priority=2 * HIGH, gpus=2)
    world.wait_preemption(higher, "Waiting")
    lower = under_notice(world, "lower", "noticed")

    world.let_stop(quick)
    world.wait_gone(quick)
    world.stays(lambda: not world.get(lower).node, seconds=2)
    world.let_stop(slow)
    world.wait_running(higher)
    world.annotate(noticed, {READY_TO_EVICT: "true"})

    served(world, lower)
    assert world.evicted() == ["noticed", "quick", "slow"]
    assert not any(record.status["wastedEvictions"] for record in world.preemptions())


def test_a_waiter_wakes_when_the_plan_in_its_way_moves_to_another_node(world):
    world.node("a", gpus=2)
    world.node("b", gpus=2)
    running(world, "web", priority=1, node="a", labels={"app": "web", **OWED})
    running(world, "plain", priority=1, node="a")
    running(world, "dearer", gpus=2, node="b", labels=OWED)
    pdb = budget(world, "web", min_available=0, allowed=1)
    apply_policy(world, protect=[NOTICE])
    under_notice(world, "first", "web", gpus=2)
    second = world.pod("second", priority=HIGH, gpus=1, node="a")
    refusal(world, second, "Promised")

    world.patch(pdb, {"spec": {"minAvailable": 1}})

    world.wait_running(second)
    assert world.evicted() == ["plain"]


def test_a_budget_that_is_promised_to_a_lower_plan_goes_to_a_higher(world):
    for name in "ab":
        world.node(name, gpus=1)
        running(world, f"web-{name}", labels={"app": "web", **OWED}, node=name)
    budget(world, "web", min_available=1, allowed=1)
    apply_policy(world, protect=[NOTICE])
    under_notice(world, "lower", "web-a", node="a")

    higher = under_notice(world, "higher", "web-b", priority=2 * HIGH, node="b")

    world.annotate(world.get("Pod", "web-b"), {READY_TO_EVICT: "true"})
    served(world, higher)
    assert world.evicted() == ["web-b"]


def test_a_budget_is_not_broken_if_another_victim_has_appeared_during_the_notice(world):
    world.node("a", gpus=1)
    web = running(world, "web", labels={"app": "web", **OWED})
    budget(world, "web", min_available=1, allowed=0)
    world.node("b", gpus=1)
    running(world, "batch", node="b", labels={"app": "batch"})
    pdb = budget(world, "batch", min_available=1, allowed=0)
    apply_policy(world, protect=[{**NOTICE, OVERRIDE: HIGH}])
    urgent = under_notice(world, "urgent", "web")
    world.wait_budget(world.patch(pdb, {"spec": {"minAvailable": 0}}), 1)

    world.annotate(web, {READY_TO_EVICT: "true"})

    served(world, urgent)
    assert world.evicted() == ["batch"]


def test_a_plan_under_notice_cannot_take_the_room_that_a_later_sharer_frees(world):
    world.node(gpus=3)
    running(world, "big", priority=5, gpus=2, labels=OWED)
    small = running(world, "small", priority=1, stop="never")
    apply_policy(world, "all", for_={"podSelector": {"matchLabels": {"app": "higher"}}})
    apply_policy(world, "owed", from_=NOTICE["match"], protect=[NOTICE])
    lower = under_notice(world, "lower", "big")

    higher = world.pod("higher", priority=2 * HIGH, gpus=1, labels={"app": "higher"})

    hold = world.wait_preemption(higher, "Waiting").at("status.nodes.0.hold")
    assert hold not in [each.get("value") for each in world.get(lower).spec["tolerations"]]
    world.let_stop(small)
    world.wait_running(higher)
    assert world.evicted() == ["small"]
