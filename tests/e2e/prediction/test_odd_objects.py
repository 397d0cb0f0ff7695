"""Objects that are valid but nearly empty, and objects that cannot be read."""

import contextlib

import pytest

from tests.e2e.preemption_helpers import HIGH, apply_policy, preempt, refusal, running, served
from tests.harness.api import ApiError

DELAY = (
    "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/preempt/properties/delay"
)


def test_an_empty_slice_and_a_budget_that_cannot_sync_keep_nobody_from_its_gpus(world):
    world.node("a", gpus=2)
    empty = world.slice(world.node("b"), [])
    assert not empty.spec.get("devices")
    world.job("batch", 2, node="b")
    world.wait_replicas("batch", 2)
    budget = world.pdb("batch", max_unavailable=1)
    world.wait_for(
        lambda: world.get(budget).condition("DisruptionAllowed").get("reason") == "SyncFailed"
    )
    running(world, "low-0", "low-1")
    apply_policy(world)

    assert preempt(world, gpus=2) == ["low-0", "low-1"]


@contextlib.contextmanager
def any_delay_accepted(world):
    """As if the CRD were of another release."""
    definition = world.get("CustomResourceDefinition", "preemptionpolicies.makeway.dev")
    path = f"{DELAY}/x-kubernetes-validations"
    rules = definition.at(path[1:].replace("/", "."))
    world.patch(definition, [{"op": "remove", "path": path}], how="json")
    try:
        yield
    finally:
        world.patch(definition, [{"op": "add", "path": path, "value": rules}], how="json")


def test_a_waiter_is_planned_again_when_an_unreadable_object_is_deleted(world):
    if not world.cluster.sandbox:
        pytest.skip("would change a CRD that is not the test's")
    world.node("a", gpus=1)
    running(world, "low")
    apply_policy(world)

    def odd_policy():
        with contextlib.suppress(ApiError):  # until the API server has the changed CRD
            return world.preemption_policy("odd", delay="soon")

    with any_delay_accepted(world):
        odd = world.wait_for(odd_policy)
        world.wait_for(lambda: world.operator.metric("makeway_unreadable_objects"))
        urgent = world.pod("urgent", priority=HIGH, gpus=1)
        refusal(world, urgent, "Unreadable")

        world.delete(odd)

        served(world, urgent)
    assert world.evicted() == ["low"]
