"""A dry run plans and records, changes no pod or node, and never affects an enforced plan."""

from tests.e2e.preemption_helpers import (
    HIGH,
    OVERRIDE,
    apply_policy,
    budget,
    notices,
    preempt,
    refused,
    running,
    served,
    submit,
    victim_states,
)


def changes(world):
    return [call for call in world.writes() if call.resource.startswith(("pods", "nodes"))]


def test_a_dry_run_policy_records_the_plan_that_enforcing_it_carries_out(world):
    world.node(gpus=2)
    running(world, "batch-0", "batch-1")
    policy = apply_policy(world, mode="DryRun", protect=[{"notice": "1s"}])

    urgent, foretold = submit(world)
    record = world.wait_preemption(urgent, "DryRun")

    assert list(victim_states(record)) == foretold
    assert len(foretold) == 1
    assert not changes(world)
    world.patch(policy, {"spec": {"mode": "Enforce"}})
    served(world, urgent)
    assert world.evicted() == foretold


def test_the_dry_run_flag_turns_an_enforced_policy_into_a_record(world, operators):
    world.node(gpus=1)
    running(world, "batch")
    world.preemption_policy()
    urgent, foretold = submit(world)
    operator = operators.start("--dry-run", webhooks=False)

    record = world.wait_preemption(urgent, "DryRun")
    operator.stop()

    assert list(victim_states(record)) == foretold == ["batch"]
    assert [record.phase for record in world.preemptions()] == ["DryRun"]
    assert not changes(world)


def test_a_dry_run_policy_protects_nobody_from_an_enforced_plan(world):
    world.node(gpus=1)
    running(world, "batch")
    terms = {"preemptible": False, "minRuntime": "1h", "notice": "1h"}
    apply_policy(world, "trial", mode="DryRun", preempt=False, protect=[terms])
    apply_policy(world)

    assert preempt(world) == ["batch"]


def test_a_dry_run_policy_offers_no_victim_and_breaks_no_budget_for_an_enforced_plan(world):
    world.node(gpus=3)
    running(world, "only-on-trial", priority=1)
    running(world, "web", labels={"app": "web"})
    running(world, "offered")
    budget(world, "web", min_available=1, allowed=0)
    apply_policy(world, "trial", mode="DryRun", protect=[{OVERRIDE: 1}])
    apply_policy(world, from_=10)

    assert preempt(world) == ["offered"]

    second, _ = submit(world, "second", gpus=2)
    world.wait_preemption(second, "DryRun")
    assert world.evicted() == ["offered"]


def test_a_dry_run_plan_books_neither_room_nor_budget(world):
    world.node(gpus=1)
    running(world, "web", labels={"app": "web"})
    budget(world, "web", min_available=0, allowed=1)
    apply_policy(world, "trial", mode="DryRun", for_=2 * HIGH)
    apply_policy(world, for_=HIGH, protect=[{"notice": "1h"}])
    on_trial, _ = submit(world, "on-trial", priority=2 * HIGH)
    world.wait_preemption(on_trial, "DryRun")

    urgent, foretold = submit(world)

    world.wait_preemption(urgent, "Notifying")
    assert list(world.wait_for(lambda: notices(world))) == foretold == ["web"]
    refused(world, "Promised", "second")
