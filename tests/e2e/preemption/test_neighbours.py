"""Preemption beside quotas, budgets that cannot sync, autoscalers and DaemonSets."""

import time

from makeway.model.units import format_time
from tests.e2e.gang_helpers import gang, wait_ready
from tests.e2e.preemption_helpers import (
    HIGH,
    LOW,
    OVERRIDE,
    READY_TO_EVICT,
    apply_policy,
    doctor,
    refused,
    running,
    served,
    victim_states,
)
from tests.harness.explaining import explained
from tests.harness.world import HOLD

KARPENTER = "karpenter.sh/do-not-disrupt"
AUTOSCALER = "cluster-autoscaler.kubernetes.io/scale-down-disabled"


def test_nobody_goes_for_a_gang_until_a_quota_lets_every_member_have_its_claim(world):
    world.node("a", gpus=2)
    running(world, "low-0", "low-1")
    claims = "count/resourceclaims.resource.k8s.io"
    spec = {"hard": {claims: "3"}}
    head = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "claims"}}
    quota = world.create({**head, "spec": spec})
    world.patch(quota, {"status": {**spec, "used": {claims: "2"}}}, subresource="status")
    apply_policy(world)

    workload = gang(world, "train", 2, gpus=1, priority=HIGH)

    def without_claim():
        pods = world.pods("train")
        lacking = [pod for pod in pods if not pod.at("status.resourceClaimStatuses")]
        return (len(pods), len(lacking)) == (2, 1) and lacking

    (member,) = world.wait_for(without_claim)
    world.stays(lambda: not world.preemptions())
    (reason,) = explained(world, workload)["reasons"]
    assert reason["code"] == "ClaimUnavailable"
    assert member.name in reason["message"]
    assert member.name in world.get(workload).condition("Admitted")["message"]

    world.delete(quota)
    wait_ready(world, workload, 2)
    assert world.evicted() == ["low-0", "low-1"]


def test_a_budget_that_cannot_sync_is_named_and_can_be_overridden(world):
    world.node("a", gpus=1)
    (victim,) = world.wait_replicas(world.job("batch", priority=LOW, gpus=1))
    budget = world.pdb("batch", max_unavailable=1)
    world.wait_for(
        lambda: world.get(budget).condition("DisruptionAllowed").get("reason") == "SyncFailed"
    )
    apply_policy(world)
    urgent = refused(world, "BudgetSyncFailed")

    apply_policy(world, "override", preempt=False, protect=[{OVERRIDE: HIGH}])

    assert victim_states(served(world, urgent)) == {victim.name: "Deleted"}


def test_a_node_is_held_while_its_victims_come_of_age_one_by_one(world):
    world.node("a", gpus=2)
    ends_by_itself, young = running(world, "ends-by-itself", "young")
    # Two minutes apart, and neither has reached minRuntime.
    for pod, age in ((ends_by_itself, 480), (young, 360)):
        started = {"startTime": format_time(time.time() - age)}
        world.patch(pod, {"status": started}, subresource="status")
    apply_policy(world, protect=[{"minRuntime": "10m"}])
    urgent = world.pod("urgent", priority=HIGH, gpus=2)
    world.wait_for(world.holds)

    world.finish(ends_by_itself)
    queued = world.wait_unschedulable(world.pod("queued", priority=LOW, gpus=1))
    world.stays(lambda: world.holds() and not world.evicted())
    world.finish(young)
    served(world, urgent)

    assert not world.get(queued).node
    assert len(world.preemptions()) == 1


def test_a_preemptor_whose_node_is_deleted_does_not_back_off(world):
    running(world, "cheap", node=(doomed := world.node("a", gpus=1)), stop="never", grace=600)
    running(world, "dear", priority=20, node=world.node("b", gpus=1))
    apply_policy(world)
    urgent = world.pod("urgent", priority=HIGH, gpus=1)
    first = world.wait_preemption(urgent, "Waiting")

    world.delete(doomed)

    assert victim_states(served(world, urgent)) == {"dear": "Evicted"}
    assert world.get(first).at("status.reason") == "NodeLost"
    assert not world.get(first).at("status.retryAt")


def test_a_held_node_is_kept_from_autoscalers_and_gets_its_own_annotations_back(world):
    node = world.annotate(world.node("a", gpus=1), {KARPENTER: "false"})
    victim = running(world, "victim", stop="never", grace=600)
    apply_policy(world)
    urgent = world.pod("urgent", priority=HIGH, gpus=1)
    world.wait_terminating(victim)

    held = world.get(node).annotations
    world.let_stop(victim)
    served(world, urgent)

    assert (held[KARPENTER], held[AUTOSCALER]) == ("true", "true")
    after = world.get(node).annotations
    assert after[KARPENTER] == "false"
    assert not [key for key in after if key == AUTOSCALER or key.startswith("makeway.dev/")]


def test_doctor_names_a_daemon_set_that_the_hold_keeps_out_until_it_ends(world):
    world.node("a", gpus=1)
    victim = running(world, "victim")
    tolerant = [{"key": HOLD, "operator": "Exists", "effect": "NoSchedule"}]
    for name, tolerations in (("agent", ()), ("tolerant", tolerant)):
        world.daemon_set(name, tolerations=tolerations)
        world.wait_replicas(name, 1)
    apply_policy(world, protect=[{"notice": "1h"}])
    urgent = world.pod("urgent", priority=HIGH, gpus=1)
    world.wait_for(world.holds)

    for pod in (*world.pods("agent"), *world.pods("tolerant")):
        world.delete(pod, grace=0)
    world.wait_replicas("tolerant", 1)

    (warning,) = doctor(world, "daemonsets", "warn")
    assert f"{world.namespace}/agent" in warning["message"]
    assert "tolerant" not in warning["message"]
    assert f"{{key: {HOLD}, operator: Exists, effect: NoSchedule}}" in warning["remedy"]
    world.annotate(victim, {READY_TO_EVICT: "true"})
    served(world, urgent)
    world.wait_replicas("agent", 1)
