"""A write that keeps getting no answer is shown like a refused one. One lost answer is not."""

import json

import pytest

from makeway.kube.client.http import Unreachable
from tests.unit.controllers.test_eviction_path import drain, gang_on_a
from tests.unit.controllers.test_refused_writes import (
    DRAIN_WRITES,
    WRITES,
    another_victim,
    evicts,
    one_victim,
)

CAUSE = "the connection was cut"
CUT = Unreachable(CAUSE)
PREEMPTION_WRITES = {
    **WRITES,
    "real eviction": lambda write: evicts("cheap")(write) and not write.dry_run,
}


@pytest.mark.parametrize("write", PREEMPTION_WRITES)
def test_the_cause_is_in_the_status_an_event_and_explain(virtual, write):
    one_victim(virtual, notice="2s")
    relent = virtual.refuse(PREEMPTION_WRITES[write], CUT)

    virtual.urgent()
    virtual.run(8)

    (refusal,) = virtual.records()[0]["refusals"]
    assert CAUSE in refusal["message"]
    assert CAUSE in virtual.events("urgent", "PreemptionBlocked")
    assert "write failed: no answer came" in virtual.events(refusal["name"], "WriteRefused")
    assert CAUSE in json.dumps(virtual.explain("urgent"))
    relent()
    assert virtual.record("Succeeded").states == {"cheap": "Evicted"}


@pytest.mark.parametrize("write", ["Hold", "Notice", "Eviction", "real eviction"])
def test_another_node_or_victim_is_tried(virtual, write):
    one_victim(virtual, notice="2s")
    another_victim(virtual)
    virtual.refuse(PREEMPTION_WRITES[write], CUT)

    virtual.urgent()

    assert virtual.record("Succeeded").states == {"cheap": "Spared", "dear": "Evicted"}


def test_one_lost_answer_is_no_refusal(virtual):
    async def lose_the_answer(write):
        if evicts("cheap")(write) and not write.dry_run:
            virtual.server.terminate(virtual.get("Pod", "cheap"), "EvictionByEvictionAPI")
            raise CUT

    one_victim(virtual)
    virtual.server.admission.append(lose_the_answer)

    virtual.urgent()
    record = virtual.record("Succeeded")

    assert (record.states, record.refusals) == ({"cheap": "Evicted"}, [])
    assert not virtual.events("cheap", "WriteRefused")


@pytest.mark.parametrize("method", ["POST", "PATCH"])
def test_a_write_of_the_record_is_shown(virtual, method):
    one_victim(virtual)
    relent = virtual.refuse(lambda w: (w.method, w.resource) == (method, "preemptions"), CUT)

    virtual.urgent()
    virtual.run(10)

    assert CAUSE in virtual.events("urgent", "PreemptionBlocked")
    assert CAUSE in json.dumps(virtual.explain("urgent"))
    relent()
    assert virtual.record("Succeeded").states == {"cheap": "Evicted"}


@pytest.mark.parametrize("resource", ["pods", "workloads/status"])
def test_a_workloads_write_is_shown(virtual, resource):
    virtual.node("a", cpu=2)
    virtual.start()
    relent = virtual.refuse(lambda write: write.resource == resource, CUT)

    workload = virtual.gang("train", 2)
    virtual.run(10)

    assert CAUSE in " ".join(virtual.explain("workload/train")["notes"])
    relent()
    virtual.until(lambda: virtual.get(workload).is_true("PodsReady"))


@pytest.mark.parametrize("write", DRAIN_WRITES)
def test_a_drains_write_is_shown(virtual, write):
    gang_on_a(virtual)
    relent = virtual.refuse(DRAIN_WRITES[write], CUT)

    drain(virtual, "a", "2s")
    virtual.run(30)

    assert CAUSE in virtual.get("TaintPolicy", "drains").at("status.workloads.0.message", "")
    assert CAUSE in " ".join(virtual.explain("workload/train")["notes"])
    relent()
    virtual.until(lambda: len(virtual.evicted()) == 2)
