"""A plan of any size is recorded and closed, and finished records cost little and are capped."""

import gc
import tracemalloc
import uuid
from random import Random

import msgspec
import pytest

from makeway.controllers.preemption import gc as sweepers
from makeway.kube.informer.store import Store
from makeway.model.cluster import Cluster
from makeway.model.kinds import KIND_OF
from makeway.model.meta import Metadata
from makeway.model.preemption import Preemption, PreemptionStatus, RecordedVictim, VictimState
from makeway.model.preemption_storage import can_be_stored, packed, unpacked
from makeway.model.units import format_time


def finished_record(virtual):
    virtual.node("a", cpu=4)
    for index in range(4):
        virtual.pod(f"batch-{index}", on="a")
    virtual.policy()
    virtual.start()
    virtual.urgent(cpu=4)
    virtual.record("Succeeded")
    (record,) = virtual.all("Preemption")
    virtual.delete(record)
    return record


def test_a_plan_past_etcds_limit_is_recorded_resumed_and_closed(virtual):
    nodes = [f"{index:03}-".ljust(253, "n") for index in range(175)]
    names = [f"{index:04}-".ljust(253, "x") for index in range(8 * len(nodes))]
    for node in nodes:
        virtual.node(node, cpu=8)
    for index, name in enumerate(names):
        owner = {"apiVersion": "v1", "kind": "Custom", "name": name, "uid": name[:36]}
        metadata = {"ownerReferences": [{**owner, "controller": True}]}
        virtual.pod(name, on=nodes[index // 8], stop=3, metadata=metadata)
    virtual.policy()
    virtual.gang("train", len(nodes), make=virtual.urgent, cpu=8)
    virtual.start()
    assert virtual.record("Waiting")["moreVictims"]

    virtual.start()
    stored = virtual.record("Succeeded")

    (record,) = virtual.view().cluster.all(Preemption).values()
    assert len(msgspec.json.encode(record)) > 1_572_864
    assert sorted(victim.name for victim in record.status.victims if victim.removed) == names
    assert (stored["evictions"], virtual.evicted()) == (len(names), names)


def test_ten_thousand_gpu_victims_with_random_names_can_be_stored():
    def victim(index):
        name, node = f"train-{random.randbytes(8).hex()}", f"gpu-node-{index // 8}"
        return RecordedVictim(
            namespace="research",
            name=name,
            uid=str(uuid.UUID(bytes=random.randbytes(16))),
            node=node,
            frees=(f"gpu.example.com/{node}/gpu-{index % 8}",),
            claims=(f"{name}-gpu-{random.randbytes(3).hex()}",),
            work_lost_seconds=random.randrange(10**6),
            state=VictimState.EVICTED,
        )

    random = Random(1)
    status = PreemptionStatus(victims=tuple(map(victim, range(10_000))))

    assert can_be_stored(status)
    assert unpacked(Preemption(metadata=Metadata(), status=packed(status))).status == status


def test_a_finished_record_costs_the_cache_a_few_hundred_bytes(virtual):
    record, count = finished_record(virtual), 1000

    def copy(index):
        metadata = {"name": f"{record.name}-{index}", "uid": f"{index:036}"}
        preemptor = {**record.spec["preemptor"], "uid": f"{index:036}", "controllerUid": ""}
        changes = {"metadata": record["metadata"] | metadata, "spec": {"preemptor": preemptor}}
        return msgspec.Raw(msgspec.json.encode({**record, **changes}))

    def held(first):
        copies = list(map(copy, range(first, first + count)))
        store = Store(KIND_OF[Preemption], Cluster(), lambda *_: None)
        tracemalloc.start()
        for each in copies:
            store.watched("ADDED", each)
        gc.collect()
        size, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert len(store) == count
        return size

    # Python's table of interned strings may happen to be rebuilt during one of the two.
    assert min(held(0), held(count)) / count < 900


@pytest.mark.parametrize(("cap", "kept"), [(None, range(6)), (3, [0, 1, 5]), (0, [5])])
def test_max_records_deletes_the_oldest_but_none_that_backs_a_preemptor_off(virtual, cap, kept):
    record = finished_record(virtual)
    for age in range(6):
        status = {**record.status, "finishedAt": format_time(virtual.now - 60 * age)}
        if age == 5:
            status |= {"phase": "Abandoned", "retryAt": format_time(virtual.now + 300)}
        virtual.create("Preemption", f"aged-{age}", spec=record.spec, status=status)

    virtual.start(max_records=cap)
    virtual.run(5)

    assert [each.name for each in virtual.all("Preemption")] == [f"aged-{age}" for age in kept]


def aged_records(virtual, count):
    record = finished_record(virtual)
    for age in range(count):
        status = {**record.status, "finishedAt": format_time(virtual.now - 60 * age)}
        virtual.create("Preemption", f"aged-{age}", spec=record.spec, status=status)


@pytest.mark.parametrize("flags", [{"max_records": 2}, {"record_ttl": 200}])
def test_a_record_that_a_finalizer_keeps_is_deleted_once(virtual, flags):
    aged_records(virtual, 4)
    virtual.patch(virtual.get("Preemption", "aged-3"), metadata={"finalizers": ["example.com/a"]})

    virtual.start(**flags)
    virtual.run(130)

    deleted = [write.name for write in virtual.writes("preemptions") if write.method == "DELETE"]
    assert sorted(deleted) == ["aged-2", "aged-3"]


def test_the_cap_judges_only_the_oldest_records(virtual, monkeypatch):
    aged_records(virtual, 20)
    judged = []
    monkeypatch.setattr(sweepers, "counts_towards_a_limit", lambda _, r, __: judged.append(r.name))

    virtual.start(max_records=19)
    virtual.run(5)

    assert judged == ["aged-19"]
