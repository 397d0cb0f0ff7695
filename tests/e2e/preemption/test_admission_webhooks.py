"""Beside a webhook that delays or refuses makeway's writes, and a controller that undoes them."""

import json
import threading

import pytest

from tests.e2e.gang_helpers import running_gang
from tests.e2e.preemption_helpers import (
    EVICT_AT,
    HIGH,
    LOW,
    apply_policy,
    doctor,
    running,
    served,
    victim_states,
)
from tests.harness.admission import DENIAL
from tests.harness.explaining import explained
from tests.harness.waiting import TIMEOUT
from tests.harness.world import HOLD

EVICTION = "pods/eviction"


def held(node):
    return any(taint["key"] == HOLD for taint in node.taints)


WRITES = {
    "Hold": lambda r: r.resource == "nodes" and held(r.new),
    "Toleration": lambda r: r.resource == "pods" and HOLD in str(r.new.spec),
    "Nomination": lambda r: r.resource == "pods/status",
    "Notice": lambda r: r.resource == "pods" and EVICT_AT in r.new.annotations,
    "Eviction": lambda r: r.resource == EVICTION,
    "Release": lambda r: r.resource == "nodes" and not held(r.new),
}


def during_dry_runs(world, admission, urgent_gpus, change):
    """Submit a preemptor, and make the change while the webhook delays its dry runs."""
    begun, changed = threading.Event(), threading.Event()

    def judge(review):
        if review.resource == EVICTION:
            begun.set()
            changed.wait(TIMEOUT)

    admission.judge = judge
    urgent = world.pod("urgent", priority=HIGH, gpus=urgent_gpus, cpu=2)
    world.wait_for(begun.is_set)
    change(urgent)
    world.wait_seen()
    changed.set()
    return world.wait_preemption(urgent, "Abandoned")


@pytest.mark.parametrize("deleted", ["preemptor", "policy"])
def test_a_gang_stays_whole_if_the_cause_goes_during_its_dry_runs(world, admission, deleted):
    world.node("a", gpus=2)
    workload, _ = running_gang(world, "train", 2, gpus=1, priority=LOW)
    policy = apply_policy(world)

    record = during_dry_runs(
        world, admission, 2, lambda urgent: world.delete(policy if deleted == "policy" else urgent)
    )

    assert set(victim_states(record).values()) == {"Spared"}
    assert not world.evictions()
    assert not world.get(workload).is_true("Evicted")
    assert not world.holds()


def test_nobody_goes_once_another_pod_has_taken_the_room(world, admission):
    node = world.node("a", gpus=1, cpu=2)
    running(world, "victim")
    apply_policy(world)

    def arrive(_):
        world.pod("intruder", priority=HIGH, cpu=1, spec={"nodeName": node.name})

    record = during_dry_runs(world, admission, 1, arrive)

    assert victim_states(record) == {"victim": "Spared"}
    assert not world.evictions()


def test_a_member_whose_real_eviction_is_refused_is_not_called_evicted(world, admission):
    world.node("a", gpus=2)
    _, members = running_gang(world, "train", 2, gpus=1, priority=LOW)
    first, second = sorted(pod.name for pod in members)
    world.node("b", gpus=2)
    running(world, "dear", priority=20, gpus=2)
    apply_policy(world)
    admission.judge = lambda r: (r.resource, r.name, r.dry_run) == (EVICTION, second, False) and 403

    record = served(world, world.pod("urgent", priority=HIGH, gpus=2))

    assert victim_states(record) == {first: "Evicted", second: "Spared", "dear": "Evicted"}
    assert world.evicted() == sorted([first, "dear"])
    world.wait_event("dear", "Preempted")
    assert not world.events(second, "Preempted")
    assert world.get("Pod", second).running


@pytest.mark.parametrize("write", WRITES)
def test_a_refused_write_is_in_the_status_an_event_explain_and_doctor(world, admission, write):
    world.node("a", gpus=1)
    running(world, "victim", stop="never" if write == "Nomination" else 0, grace=600)
    apply_policy(world, protect=[{"notice": "1h"}] if write == "Notice" else None)
    admission.judge = lambda r: WRITES[write](r) and (429 if write == "Eviction" else 403)
    counted = world.operator.metric("makeway_refused_writes_total")

    urgent = world.pod("urgent", priority=HIGH, gpus=1)

    world.wait_event(urgent, "PreemptionBlocked", containing=DENIAL)
    refusal = world.wait_for(lambda: world.preemptions(urgent)[0].at("status.refusals.0"))
    assert (refusal["write"], DENIAL in refusal["message"]) == (write, True)
    world.wait_for(lambda: DENIAL in json.dumps(explained(world, urgent)))
    assert world.operator.metric("makeway_refused_writes_total") > counted
    if write != "Nomination":  # the plan goes on without it
        failures = world.wait_for(lambda: doctor(world, "preemptions", "fail"))
        assert DENIAL in failures[0]["message"]
    if write in ("Nomination", "Release"):
        admission.judge = lambda _: None
        world.delete("Pod", "victim", grace=0)
        served(world, urgent)
    assert world.evicted() == ["victim"] * (write in ("Nomination", "Release"))


@pytest.mark.parametrize("write", ["Hold", "Eviction"])
def test_another_node_is_tried_after_a_refusal(world, admission, write):
    for name, priority in (("cheap", LOW), ("dear", 20)):
        running(world, name, priority=priority, node=world.node(name, gpus=1))
    apply_policy(world)
    admission.judge = lambda r: WRITES[write](r) and r.name.endswith("cheap") and 429

    record = served(world, world.pod("urgent", priority=HIGH, gpus=1))

    assert victim_states(record) == {"cheap": "Spared", "dear": "Evicted"}
    assert world.evicted() == ["dear"]


def test_a_node_that_keeps_losing_its_hold_is_named_and_left_alone(world, admission):
    node = world.node("a", gpus=1)
    batch = world.deployment("batch", priority=LOW, gpus=1)
    world.wait_replicas(batch)
    apply_policy(world)

    def remove_the_hold_before_each_eviction(review):
        if review.resource == EVICTION:
            world.untaint(node, HOLD)
            world.wait_seen()

    admission.judge = remove_the_hold_before_each_eviction
    urgent = world.pod("urgent", priority=HIGH, gpus=1)

    record = world.wait_preemption(urgent, "Abandoned")
    assert record.at("status.reason") == "HoldRemoved"
    assert node.name in world.wait_event(urgent, "PreemptionBlocked", "HoldRemoved")["message"]
    assert node.name in doctor(world, "preemptions", "fail")[0]["message"]
    assert f"removes the hold from node {node.name}" in json.dumps(explained(world, urgent))
    world.stays(lambda: not world.evicted())
