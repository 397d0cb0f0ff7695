"""Nothing marks a foreign gang as stopped, so only its Preemption can see that it goes whole."""

import pytest

from makeway.model.keys import NAMESPACE, PAUSE_CONFIG_MAP
from tests.unit.controllers.gang_owner import GROUP, Owner, taint_policy
from tests.unit.virtual.api_server import StatusError
from tests.unit.virtual.cluster import LOW

GANG = {"job": "train"}
ALL = ["train-0", "train-1", "train-2"]


def running_gang(virtual, **protection):
    """Only node a, with train-0, can take the preemptor."""
    for index, name in enumerate("abc"):
        virtual.node(name, cpu=2 if name == "a" else 1)
        virtual.pod(f"train-{index}", on=name, labels=GANG)
    virtual.policy(groupBy=["job"], **protection)


def eviction_of(*names):
    return lambda w: w.resource == "pods/eviction" and w.name in names and not w.dry_run


@pytest.mark.parametrize("status", [429, 500])
def test_a_member_whose_eviction_fails_for_a_while_still_goes(virtual, status):
    running_gang(virtual)
    allow = virtual.refuse(eviction_of("train-2"), StatusError(status, "not now"))
    virtual.start()
    virtual.urgent(cpu=2)
    virtual.run(10)
    allow()
    virtual.run(120)
    assert virtual.get("Pod", "urgent").running
    assert virtual.evicted() == ALL


def test_a_member_that_is_refused_for_good_is_named_and_delays_the_hold_by_a_minute(virtual):
    running_gang(virtual)
    virtual.refuse(eviction_of("train-2"))
    virtual.start()
    virtual.urgent(cpu=2)
    virtual.until(lambda: virtual.get("Pod", "urgent").running, within=10)
    record = virtual.record("Succeeded", within=80)
    assert record.states == {"train-0": "Evicted", "train-1": "Evicted", "train-2": "Spared"}
    assert record.refusals == [("Eviction", "train-2")]
    assert not virtual.holds()


def test_a_new_leader_evicts_the_members_that_are_left(virtual):
    running_gang(virtual)
    virtual.slow_down(eviction_of("train-1", "train-2"), 3)
    virtual.start()
    virtual.urgent(cpu=2)
    virtual.until(virtual.evicted)
    virtual.kill()
    virtual.run(10)
    assert virtual.evicted() == ["train-0"]
    virtual.start()
    virtual.run(120)
    assert virtual.get("Pod", "urgent").running
    assert virtual.evicted() == ALL


def test_a_replacement_that_starts_meanwhile_is_left_alone(virtual):
    running_gang(virtual, notice="1m")
    virtual.node("spare")
    virtual.slow_down(eviction_of("train-1", "train-2"), 3)
    virtual.start()
    virtual.urgent(cpu=2)
    virtual.until(virtual.evicted)
    virtual.pod("train-0-again", on="spare", labels=GANG, age=0)
    virtual.run(120)
    assert virtual.get("Pod", "urgent").running
    assert virtual.evicted() == ALL


def test_a_gang_cannot_put_its_eviction_off_by_replacing_members(virtual):
    running_gang(virtual, notice="2m")
    virtual.start()
    virtual.urgent(cpu=2)
    member = virtual.get("Pod", "train-2")
    for generation in range(20):
        virtual.run(7)
        if virtual.evicted():
            break
        virtual.delete(member)
        member = virtual.pod(f"train-2-{generation}", on="c", labels=GANG, age=0)
    assert virtual.evicted() == ["train-0", "train-1", member.name]


def test_a_gang_that_a_pause_left_half_evicted_is_stopped_by_its_taint_policy(virtual):
    for name in "abc":
        virtual.node(name)
    gang = Owner(virtual, "train", 3, priority=LOW, gated=False)
    virtual.policy(groupBy=[GROUP])
    taint_policy(virtual)
    virtual.start()
    virtual.run(30)
    first_run = sorted(pod.name for pod in gang.running())
    allow = virtual.refuse(lambda w: virtual.evicted() and w.resource == "pods/eviction")
    virtual.urgent()
    virtual.until(virtual.evicted)

    pause = virtual.create("ConfigMap", PAUSE_CONFIG_MAP, metadata={"namespace": NAMESPACE})
    virtual.record("Abandoned")
    allow()
    virtual.until(lambda: "makeway is paused" in virtual.events(first_run[1], "Stuck"))
    assert virtual.evicted() == first_run[:1]

    virtual.delete(pause)
    virtual.until(lambda: virtual.evicted() == first_run)
