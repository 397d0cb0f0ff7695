"""A write that is refused or undone shows its cause, and makeway goes around it where it can."""

import json

import pytest

from makeway.cli.doctor.refused_writes import check_refused_writes
from makeway.kube.client.http import StatusError
from makeway.model import keys
from tests.unit.controllers.test_eviction_path import drain, gang_on_a
from tests.unit.virtual.api_server import broken_webhook, denial
from tests.unit.virtual.cluster import HIGH

CAUSE = 'webhook "test.example.com"'


def holds_a(write):
    return write.resource == "nodes" and write.name == "a" and write.body["spec"]["taints"]


def evicts(name):
    return lambda write: write.resource == "pods/eviction" and write.name == name


WRITES = {
    "Hold": holds_a,
    "Toleration": lambda w: w.resource == "pods" and "tolerations" in str(w.body),
    "Nomination": lambda w: w.resource == "pods/status",
    "Notice": lambda w: w.name == "cheap" and keys.EVICT_AT in str(w.body),
    "Eviction": evicts("cheap"),
    "Release": lambda w: w.resource == "nodes" and not w.body["spec"]["taints"],
}
ERRORS = {"403": denial(), "429": denial(429), "409": denial(409), "broken": broken_webhook()}


def one_victim(virtual, **protection):
    virtual.node("a")
    virtual.pod("cheap", on="a")
    virtual.policy(**protection)
    virtual.start()


def another_victim(virtual):
    virtual.node("b")
    virtual.pod("dear", on="b", priority=20)


def keep_removing_holds(virtual, name, after):
    def remove(plural, obj, _):
        if plural == "nodes" and obj["metadata"]["name"] == name and obj["spec"].get("taints"):
            node = virtual.get("Node", name)
            virtual.loop.call_later(after, lambda: virtual.patch(node, spec={"taints": None}))

    virtual.server.listeners.append(remove)


@pytest.mark.parametrize("error", ERRORS)
@pytest.mark.parametrize("write", WRITES)
def test_the_cause_is_in_the_status_an_event_and_explain(virtual, write, error):
    one_victim(virtual, notice="2s")
    virtual.refuse(WRITES[write], ERRORS[error])

    virtual.urgent()
    virtual.run(20)

    (refusal,) = virtual.records()[0]["refusals"]
    assert refusal["write"] == write
    assert CAUSE in refusal["message"]
    assert CAUSE in virtual.events("urgent", "PreemptionBlocked")
    assert CAUSE in virtual.events(refusal["name"], "WriteRefused")
    assert CAUSE in json.dumps(virtual.explain("urgent")).replace("\\", "")
    assert virtual.evicted() == (["cheap"] if write in ("Nomination", "Release") else [])
    assert len(virtual.server.writes) < 60


@pytest.mark.parametrize("error", ERRORS)
@pytest.mark.parametrize("write", ["Hold", "Notice", "Eviction"])
def test_another_node_or_victim_is_tried(virtual, write, error):
    one_victim(virtual, notice="2s")
    another_victim(virtual)
    virtual.refuse(WRITES[write], ERRORS[error])

    urgent = virtual.urgent()
    record = virtual.record("Succeeded", within=20)

    assert record.states == {"cheap": "Spared", "dear": "Evicted"}
    assert virtual.evicted() == ["dear"]
    assert virtual.get(urgent).node == "b"
    assert keys.EVICT_AT not in virtual.get("Pod", "cheap").annotations
    assert not virtual.holds()


@pytest.mark.parametrize("write", ["Hold", "Toleration", "Notice", "Eviction"])
def test_with_no_way_around_it_backs_off_and_succeeds_once_the_refusal_ends(virtual, write):
    one_victim(virtual, notice="2s")
    relent = virtual.refuse(WRITES[write])
    virtual.urgent()

    virtual.run(100)
    assert [record["phase"] for record in virtual.records()] == ["Abandoned"] * 3
    assert all(CAUSE in record["message"] for record in virtual.records())
    assert not virtual.holds()

    relent()
    virtual.record("Succeeded", within=150)
    assert virtual.evicted() == ["cheap"]


def test_a_refused_release_is_tried_with_backoff_while_the_preemptor_still_waits(virtual):
    one_victim(virtual, notice="10m")
    relent = virtual.refuse(WRITES["Release"])
    virtual.urgent()
    virtual.record("Notifying")

    virtual.delete(virtual.get("PreemptionPolicy", "policy"))
    virtual.run(60)

    assert virtual.records()[0]["reason"] == "WriteRefused"
    assert len(virtual.writes("nodes")) < 30
    relent()
    virtual.record("Abandoned")
    assert not virtual.holds()
    assert not virtual.evicted()


def test_a_record_that_cannot_be_created_costs_no_eviction(virtual):
    one_victim(virtual)
    relent = virtual.refuse(lambda write: write.resource == "preemptions")

    virtual.urgent()
    virtual.run(20)

    assert CAUSE in virtual.get("PreemptionPolicy", "policy").at("status.waiters.0.message")
    assert CAUSE in virtual.events("urgent", "PreemptionBlocked")
    assert CAUSE in virtual.explain("urgent").at("reasons.0.message")
    assert (virtual.evicted(), virtual.holds()) == ([], [])
    relent()
    virtual.record("Succeeded")


def test_a_record_that_cannot_be_updated_is_closed_truly_later(virtual):
    one_victim(virtual)
    relent = virtual.refuse(lambda w: (w.method, w.resource) == ("PATCH", "preemptions"))

    urgent = virtual.urgent()
    virtual.run(20)

    assert virtual.get(urgent).running
    assert not virtual.holds()
    assert CAUSE in virtual.events("urgent", "PreemptionBlocked")
    assert CAUSE in " ".join(virtual.explain("urgent")["notes"])
    relent()
    assert virtual.record("Succeeded").states == {"cheap": "Evicted"}


def test_a_workloads_refused_pin_is_shown(virtual):
    virtual.node("a", cpu=2)
    virtual.start()
    relent = virtual.refuse(lambda write: write.resource == "pods")

    workload = virtual.gang("train", 2)
    virtual.run(10)

    assert CAUSE in virtual.events("train-0", "WriteRefused")
    assert CAUSE in " ".join(virtual.explain("workload/train")["notes"])
    assert CAUSE in " ".join(c["message"] for c in virtual.get(workload).status["conditions"])
    relent()
    virtual.until(lambda: virtual.get(workload).is_true("PodsReady"))


def test_a_workloads_refused_status_is_shown(virtual):
    virtual.node("a", cpu=2)
    virtual.start()
    relent = virtual.refuse(lambda write: write.resource == "workloads/status")

    workload = virtual.gang("train", 2)
    virtual.run(10)

    assert CAUSE in virtual.events("train", "WriteRefused")
    assert len(virtual.writes("workloads/status")) < 15
    for target in ("workload/train", "train-0"):
        assert CAUSE in " ".join(virtual.explain(target)["notes"])
    relent()
    virtual.until(lambda: virtual.get(workload).is_true("PodsReady"))


def test_a_policys_refused_status_is_shown_and_stops_no_preemption(virtual):
    virtual.refuse(lambda write: write.resource == "preemptionpolicies/status")
    one_victim(virtual)

    virtual.urgent()
    virtual.record("Succeeded", within=5)
    virtual.run(20)

    assert CAUSE in virtual.events("policy", "WriteRefused")
    assert len(virtual.writes("preemptionpolicies/status")) < 20
    (warning,) = check_refused_writes(virtual.view())
    assert "PreemptionPolicy policy" in warning.message
    assert CAUSE in warning.message
    virtual.delete(virtual.get("PreemptionPolicy", "policy"))
    assert not check_refused_writes(virtual.view())


DRAIN_WRITES = {
    "notice": lambda write: keys.EVICT_AT in str(write.body),
    "mark": lambda write: write.resource == "workloads/status",
    "eviction": lambda write: write.resource == "pods/eviction",
}


@pytest.mark.parametrize("write", DRAIN_WRITES)
def test_a_drains_refused_write_is_shown(virtual, write):
    virtual.node("a", cpu=2)
    virtual.start()
    virtual.running_gang("train", 2)
    relent = virtual.refuse(DRAIN_WRITES[write])

    drain(virtual, "a", "2s")
    virtual.run(30)

    assert CAUSE in virtual.get("TaintPolicy", "drains").at("status.workloads.0.message", "")
    assert CAUSE in virtual.events("train") + virtual.events("train-0")
    assert CAUSE in " ".join(virtual.explain("workload/train")["notes"])
    assert (virtual.evicted(), len(virtual.server.writes) < 80) == ([], True)
    relent()
    virtual.until(lambda: len(virtual.evicted()) == 2)


def test_a_placement_gate_that_cannot_be_removed_is_shown(virtual):
    virtual.node("a")
    spec = {"mode": "Enforce", "match": {}, "preferredFirst": ["NodeAffinity"]}
    virtual.create("PlacementPolicy", "placement", spec=spec)
    virtual.start()
    relent = virtual.refuse(lambda write: write.resource == "pods")

    pod = virtual.pod("gated", schedulingGates=[{"name": keys.PLACEMENT_GATE}])
    virtual.run(20)

    assert CAUSE in virtual.events("gated", "WriteRefused")
    assert CAUSE in " ".join(virtual.explain("gated")["notes"])
    assert len(virtual.server.writes) < 40
    relent()
    virtual.until(lambda: virtual.get(pod).running)


def test_a_member_whose_real_eviction_is_refused_is_not_recorded_as_evicted(virtual):
    virtual.node("a", cpu=2)
    virtual.policy()
    virtual.start()
    virtual.running_gang("train", 2)
    virtual.node("b", cpu=2)
    virtual.pod("dear", on="b", cpu=2, priority=20)
    virtual.refuse(lambda write: evicts("train-1")(write) and not write.dry_run)

    urgent = virtual.urgent(cpu=2)
    record = virtual.record("Succeeded", within=10)

    assert record.states == {"train-0": "Evicted", "train-1": "Spared", "dear": "Evicted"}
    assert record.refusals == [("Eviction", "train-1")]
    assert not virtual.events("train-1", "Preempted")
    assert virtual.get("Pod", "train-1").running
    assert virtual.get(urgent).node == "b"


def test_a_victim_that_leaves_by_itself_after_a_failed_request_is_not_called_evicted(virtual):
    one_victim(virtual)
    virtual.refuse(evicts("cheap"), broken_webhook())
    virtual.urgent()
    virtual.until(lambda: virtual.writes("pods/eviction", dry_run=True))
    virtual.run(0.05)

    virtual.delete(virtual.get("Pod", "cheap"))

    assert virtual.record("Succeeded").states == {"cheap": "Gone"}


@pytest.mark.parametrize("after", [0.001, 0.3, 3])
def test_a_node_that_keeps_losing_its_hold_is_named_and_left_alone(virtual, after):
    virtual.node("a")
    virtual.pod("batch-0", on="a", stop=10)
    virtual.policy()
    virtual.start()
    keep_removing_holds(virtual, "a", after)
    virtual.scheduling = False

    virtual.urgent()
    for index in range(1, 8):  # each time, a replacement is quicker than the preemptor
        virtual.run(11)
        if not any(pod.node for pod in virtual.all("Pod")):
            virtual.pod(f"batch-{index}", on="a", stop=10)
        virtual.run(30)

    assert len(virtual.evicted()) <= 1
    assert ("HoldRemoved", "a") in virtual.records()[0].refusals
    assert "HoldRemoved" in virtual.events("urgent", "PreemptionBlocked")
    assert "HoldRemoved" in [reason["code"] for reason in virtual.explain("urgent")["reasons"]]
    assert len(virtual.writes("nodes")) < 15


def test_a_hold_that_is_removed_once_is_put_back(virtual):
    one_victim(virtual, notice="10s")
    virtual.urgent()
    virtual.record("Notifying")
    virtual.until(virtual.holds)

    virtual.patch(virtual.get("Node", "a"), spec={"taints": None})
    virtual.run(0.1)

    assert virtual.holds() == ["a"]
    assert virtual.record("Succeeded").states == {"cheap": "Evicted"}


def test_a_gang_that_is_edited_while_its_first_eviction_is_refused_stays_whole(virtual):
    _, workload = gang_on_a(virtual)
    virtual.slow_down(lambda write: evicts("train-0")(write) and not write.dry_run, 1)
    virtual.refuse(lambda write: evicts("train-0")(write) and not write.dry_run)
    virtual.urgent(cpu=2)
    virtual.until(lambda: virtual.writes("pods/eviction"))

    virtual.patch(workload, metadata={"labels": {"team": "research"}})
    virtual.run(20)

    assert not virtual.evicted()
    assert not virtual.get(workload).is_true("Evicted")


@pytest.mark.parametrize(
    ("write", "part"),
    [("Toleration", "spec"), ("Notice", "metadata")],
    ids=["toleration", "notice"],
)
def test_a_write_that_a_mutating_webhook_undoes_costs_no_eviction(virtual, write, part):
    async def undo(request):
        if WRITES[write](request):
            request.body[part] = {}

    one_victim(virtual, notice="2s")
    virtual.server.admission.append(undo)

    virtual.urgent()
    record = virtual.record("Abandoned", within=5)

    assert (record["reason"], record.refusals[0][0]) == ("WriteRefused", write)
    assert "mutating admission webhook" in virtual.events("urgent", "PreemptionBlocked")
    assert not virtual.evicted()


@pytest.mark.parametrize("status", [409, 503, 504])
@pytest.mark.parametrize("seconds", [5, 60])
def test_any_error_of_an_eviction_is_backed_off_and_a_refusal_if_it_lasts(virtual, status, seconds):
    one_victim(virtual)
    another_victim(virtual)
    until = virtual.now + seconds
    virtual.refuse(lambda w: evicts("cheap")(w) and w.time < until, StatusError(status, "not now"))

    virtual.urgent()
    virtual.record("Succeeded", within=30)

    assert virtual.evicted() == ["cheap" if seconds == 5 else "dear"]
    assert len(virtual.server.writes) < 50


def test_another_node_is_tried_if_the_hold_keeps_timing_out(virtual):
    one_victim(virtual)
    another_victim(virtual)
    virtual.refuse(holds_a, StatusError(504, "Timeout: request did not complete"))

    virtual.urgent()

    assert virtual.record("Succeeded", within=60).states == {"cheap": "Spared", "dear": "Evicted"}


@pytest.mark.parametrize("resource", ["nodes", "pods/eviction"])
def test_a_try_that_runs_out_of_plans_is_not_repeated_by_the_next(virtual, resource):
    for index in range(12):
        virtual.node(f"cheap-{index}")
        virtual.pod(f"cheap-{index}", on=f"cheap-{index}")
    another_victim(virtual)
    virtual.policy()
    virtual.start()
    virtual.refuse(lambda write: write.resource == resource and "cheap" in write.name)

    virtual.urgent()
    virtual.record("Succeeded", within=40)

    assert virtual.evicted() == ["dear"]
    assert virtual.records()[0]["message"].startswith("Too many plans")


def test_an_error_that_has_passed_is_not_given_as_the_reason_for_the_end(virtual):
    one_victim(virtual, notice="60s")
    relent = virtual.refuse(holds_a, broken_webhook())
    virtual.urgent()
    virtual.until(lambda: virtual.writes("nodes"))
    relent()
    virtual.run(5)

    virtual.delete(virtual.get("PreemptionPolicy", "policy"))

    assert virtual.record("Abandoned")["reason"] == "NoPlan"


def test_a_plan_that_stalls_with_nothing_refused_names_no_refusal(virtual):
    virtual.node("a", cpu=2)
    for name in ("first", "second"):
        virtual.pod(name, on="a", labels={"app": "web"})
    virtual.budget("web", allowed=2)
    virtual.policy()
    virtual.start()
    virtual.slow_down(lambda write: write.resource == "pods/eviction", 1)
    virtual.urgent(cpu=2)
    virtual.until(lambda: virtual.writes("pods/eviction"))

    virtual.policy("protective", preemptible=False)

    assert virtual.record("Waiting")["reason"] == "NoPlan"
    assert len(virtual.evicted()) == 1


@pytest.mark.parametrize("error", ["403", "broken"])
def test_a_drain_whose_real_evictions_alone_are_refused_is_no_write_loop(virtual, error):
    _, workload = gang_on_a(virtual)
    relent = virtual.refuse(
        lambda w: w.resource == "pods/eviction" and not w.dry_run, ERRORS[error]
    )

    drain(virtual, "a", "2s")
    virtual.run(30)

    assert len(virtual.writes("pods/eviction")) < 25
    assert not virtual.get(workload).is_true("Evicted")
    relent()
    virtual.until(lambda: len(virtual.evicted()) == 2)


def test_a_preemptor_that_is_refused_again_and_again_stops_growing(virtual):
    one_victim(virtual)
    virtual.start(backoff=0.05)
    relent = virtual.refuse(evicts("cheap"))
    urgent = virtual.urgent()
    virtual.until(lambda: len(virtual.records("Abandoned")) > 20)
    tolerations = virtual.get(urgent).spec["tolerations"]
    assert len(tolerations) == 16

    virtual.until(lambda: not virtual.holds())
    virtual.pod("queued", tolerations=tolerations[1:], priority=HIGH)
    relent()

    assert virtual.record("Succeeded").at("nodes.0.hold") == tolerations[0]["value"]
    assert virtual.get(urgent).node == "a"
