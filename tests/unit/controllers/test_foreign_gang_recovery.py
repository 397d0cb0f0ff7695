"""Gangs that makeway does not admit: a missing member, and members above the minimum."""

import pytest

from makeway.cli.doctor.gangs import check_gangs
from makeway.model import keys
from makeway.model.gangs.sources.native import NativePodGroup
from tests.unit.builders import build
from tests.unit.controllers.gang_owner import NEVER, Owner, break_node, taint_policy, take_place
from tests.unit.virtual.cluster import HIGH

LWS = "leaderworkerset.sigs.k8s.io"
KINDS = {
    "scheduling.k8s.io": {"schedulingGroup": {"podGroupName": "train"}},
    "scheduling.x-k8s.io": {"metadata": {"labels": {"scheduling.x-k8s.io/pod-group": "train"}}},
    "scheduling.volcano.sh": {
        "metadata": {"annotations": {"scheduling.k8s.io/group-name": "train"}}
    },
    "scheduling.run.ai": {"metadata": {"annotations": {"pod-group-name": "train"}}},
    LWS: {
        "metadata": {
            "labels": {f"{LWS}/name": "train", f"{LWS}/group-index": "0"},
            "annotations": {f"{LWS}/size": "3"},
        }
    },
}
each_kind = pytest.mark.parametrize("api", KINDS)


def start(virtual, api="scheduling.x-k8s.io", minimum=3):
    """Three members, on nodes a, b and c."""
    for name in "abc":
        virtual.node(name)
    spec = {"minMember": minimum}
    if api == "scheduling.k8s.io":
        spec = {"schedulingPolicy": {"gang": {"minCount": minimum}}, "disruptionMode": {"all": {}}}
        virtual._view.put(build(NativePodGroup, "train", spec=spec))  # for the scheduler
    if api != LWS:
        group = {"metadata": {"name": "train", "namespace": "default"}, "spec": spec}
        virtual.server.put((api, "podgroups"), group, "ADDED")
    virtual.start()
    gang = Owner(virtual, "train", 3, gated=False, **NEVER, **KINDS[api])
    virtual.until(lambda: len(gang.running()) == 3)
    virtual.run(5)
    return gang


def findings(virtual):
    return [finding.message for finding in check_gangs(virtual.view()) if finding.result != "ok"]


def stuck_events(virtual):
    events = virtual.server.objects["", "events"].values()
    return [event["message"] for event in events if event["reason"] == "Stuck"]


def drain(virtual, name):
    virtual.patch(
        virtual.get("Node", name), spec={"taints": [{"key": "k", "effect": "NoSchedule"}]}
    )


@each_kind
def test_a_missing_member_is_preempted_for(virtual, api):
    gang = start(virtual, api)
    virtual.policy()
    taint_policy(virtual)

    take_place(virtual, gang.on("b"))

    virtual.until(lambda: gang.nodes() == ["a", "b", "c"])
    virtual.run(60)
    assert (virtual.evicted(), stuck_events(virtual)) == (["thief"], [])


@each_kind
def test_a_member_that_is_never_recreated_is_reported_and_then_stops_the_gang(virtual, api):
    gang = start(virtual, api)
    assert findings(virtual) == []

    gang.scale(2)

    (message,) = virtual.until(lambda: stuck_events(virtual), within=45)
    assert "only 2 of the 3 pods that it needs exist" in message
    (finding,) = findings(virtual)
    assert finding.endswith(message)
    assert message in " ".join(virtual.explain(gang.on("a").name)["notes"])
    taint_policy(virtual)
    virtual.run(500)
    assert virtual.evicted() == []
    virtual.until(virtual.evicted)


def test_a_member_that_is_never_recreated_stops_the_gang_only_once(virtual):
    gang = start(virtual)
    virtual.start(max_hold=40)
    taint_policy(virtual)

    gang.scale(2)

    virtual.run(600)
    assert virtual.evicted() == ["train-0-0", "train-1-1"]
    assert "has not helped" in findings(virtual)[0]


def test_a_member_that_is_slow_to_stop_and_then_recreated_is_not_reported(virtual):
    gang = start(virtual)
    gang.waits_for_stop = True
    virtual.run(100)

    gang.stop(gang.on("a"), grace=120, takes=100)

    virtual.run(90)
    assert findings(virtual) == []
    virtual.run(60)
    assert (gang.nodes(), stuck_events(virtual)) == (["a", "b", "c"], [])


@pytest.mark.parametrize("recovery", ["HotSwap", "Evict"])
def test_one_that_keeps_its_minimum_runs_on_after_a_node_fails(virtual, recovery):
    gang = start(virtual, minimum=2)
    taint_policy(virtual, recovery=recovery)

    virtual.delete(virtual.get("Node", "c"))  # its pod is collected only later
    virtual.run(40)
    assert virtual.evicted() == []
    virtual.delete(gang.on("c"))

    virtual.run(100)
    assert (gang.nodes(), virtual.evicted()) == (["a", "b"], [])


def test_a_drain_takes_only_the_members_that_it_can_do_without(virtual):
    gang = start(virtual, minimum=2)
    taint_policy(virtual, drainTaints=["k"], notice="1m")
    drained = gang.on("c")

    drain(virtual, "c")

    virtual.run(50)
    noticed = [pod.name for pod in gang.pods() if keys.EVICT_AT in pod.annotations]
    assert (noticed, virtual.evicted()) == ([drained.name], [])
    virtual.run(200)
    assert (gang.nodes(), virtual.evicted()) == (["a", "b"], [drained.name])


def test_a_drain_goes_on_although_a_spare_member_was_lost_earlier(virtual):
    gang = start(virtual, minimum=2)
    taint_policy(virtual, drainTaints=["k"])
    break_node(virtual, "c")
    virtual.run(30)
    running = sorted(pod.name for pod in gang.running())

    drain(virtual, "b")

    virtual.until(lambda: virtual.evicted() == running, within=10)


@pytest.mark.parametrize("node", "ac")
@pytest.mark.parametrize("lose", [drain, break_node])
def test_with_no_spare_node_it_is_stopped_once_and_then_stuck(virtual, lose, node):
    gang = start(virtual)
    taint_policy(virtual, drainTaints=["k"])
    first = {pod.name for pod in gang.pods()}

    lose(virtual, node)

    virtual.run(200)
    assert set() < set(virtual.evicted()) <= first
    assert "has not helped" in findings(virtual)[0]


@each_kind
def test_a_gang_that_was_preempted_whole_is_not_stopped_for_coming_back_short(virtual, api):
    gang = start(virtual, api)
    first = sorted(pod.name for pod in gang.pods())
    taint_policy(virtual)
    virtual.policy()

    virtual.urgent(priority=HIGH + 1)

    virtual.run(60)
    assert (len(gang.running()), virtual.evicted()) == (2, first)
    assert "would not help" in findings(virtual)[0]


def lose_a_spare_member_and_then_one_that_never_stops(virtual):
    gang = start(virtual, minimum=2)
    taint_policy(virtual)
    take_place(virtual, gang.on("c"))
    virtual.run(5)
    gang.waits_for_stop = True
    virtual.patch(virtual.get("Node", "b"), spec={"taints": [{"key": "k", "effect": "NoExecute"}]})
    gang.stop(gang.on("b"), grace=10, takes=1e9)
    return gang


def test_a_spare_member_with_no_room_does_not_make_up_for_one_that_never_stops(virtual):
    last = lose_a_spare_member_and_then_one_that_never_stops(virtual).on("a")

    virtual.run(35)
    assert virtual.evicted() == []

    virtual.run(100)
    assert virtual.evicted() == [last.name]


def test_a_spare_member_that_room_is_being_made_for_does_make_up_for_it(virtual):
    gang = lose_a_spare_member_and_then_one_that_never_stops(virtual)

    virtual.policy(notice="90s")

    virtual.until(lambda: gang.nodes() == ["a", "c"])
    assert virtual.evicted() == ["thief"]


def test_a_gang_that_came_back_half_alive_is_still_drained(virtual):
    gang = start(virtual)
    taint_policy(virtual, drainTaints=["k"])
    take_place(virtual, gang.on("c"), priority=HIGH)
    virtual.run(60)
    assert "has not helped" in findings(virtual)[0]

    drain(virtual, "a")

    virtual.until(lambda: gang.nodes() == ["b"], within=10)


def test_the_eviction_of_a_spare_member_does_not_count_as_a_stop(virtual):
    gang = start(virtual, minimum=2)
    taint_policy(virtual, drainTaints=["k"])
    virtual.run(10)
    drain(virtual, "c")
    virtual.run(60)
    last = gang.on("a")

    break_node(virtual, "b")

    virtual.until(lambda: last.name in virtual.evicted())


def test_a_spare_member_that_keeps_returning_to_a_drained_node_is_given_up_on(virtual):
    start(virtual, minimum=2)
    taint_policy(virtual, drainConditions=["Sick"])

    sick = [{"type": "Sick", "status": "True"}, {"type": "Ready", "status": "True"}]
    virtual.patch(virtual.get("Node", "c"), status={"conditions": sick})

    virtual.run(1200)
    assert [name.rpartition("-")[0] for name in virtual.evicted()] == ["train-2"] * 5


def test_another_scheduler_gets_time_to_make_room_after_a_node_fails(virtual):
    gang = start(virtual, "scheduling.volcano.sh")
    gang.options["schedulerName"] = "volcano"
    virtual.node("d")
    its_victim = virtual.pod("batch", on="d", priority=HIGH - 1)
    taint_policy(virtual)

    break_node(virtual, "a")
    virtual.run(3)
    virtual.delete(its_victim)

    virtual.run(60)
    assert (gang.nodes(), virtual.evicted()) == (["b", "c", "d"], [])


def test_it_preempts_for_its_minimum_and_grows_only_into_free_room(virtual):
    gang = start(virtual, minimum=2)
    gang.scale(0)
    for name in "abc":
        virtual.pod(f"on-{name}", on=name)
    virtual.policy()

    gang.scale(5)

    virtual.record("Succeeded")
    virtual.run(100)
    assert (gang.indexes(), len(virtual.evicted())) == ([0, 1], 2)
    waiting = next(pod for pod in gang.pods() if not pod.node)
    (reason,) = virtual.explain(waiting.name)["reasons"]
    assert "grows only into free room" in reason["message"]


def test_members_above_the_minimum_that_wait_do_not_keep_it_from_being_repaired(virtual):
    gang = start(virtual)
    gang.scale(5)
    virtual.policy()
    taint_policy(virtual)
    virtual.run(5)

    take_place(virtual, gang.on("b"))

    virtual.run(60)
    assert (gang.nodes(), virtual.evicted()) == (["a", "b", "c"], ["thief"])
