"""Which node a missing member is blamed on, after a series of looks at its gang."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from makeway.controllers.recovery.controller import RecoveryController
from makeway.controllers.recovery.status import subject_key
from makeway.controllers.reservations import Reservations
from makeway.model.cluster import Cluster
from makeway.model.gangs.registry import adapter_of
from makeway.model.kueue import KueueWorkload
from makeway.model.settings import Settings
from makeway.planning.snapshot import Snapshot
from tests.unit.builders import NOW, build, node
from tests.unit.gang_builders import (
    condition,
    kueue_pod,
    kueue_workload,
    member,
    on_hosts,
    running_gang,
    stopping,
    taint_policy,
    workload,
)

A, B, C = node("a"), node("b"), node("c")
BROKEN = node("a", taints=[{"key": "k", "effect": "NoExecute"}])
CORDONED = node("a", unschedulable=True)
RESERVED = node("a", taints=[{"key": "gpu", "effect": "NoSchedule"}])
TOLERANT = {"tolerations": [{"key": "gpu", "operator": "Exists"}]}
SUCCEEDED, FAILED = {"status": {"phase": "Succeeded"}}, {"status": {"phase": "Failed"}}


@pytest.fixture
def runtime():
    runtime = Mock(settings=Settings(), reservations=Reservations(), api=AsyncMock())
    runtime.executor = AsyncMock()
    runtime.clock = SimpleNamespace(now=lambda: NOW, monotonic=lambda: 0.0)
    runtime.snapshot = lambda without=(): Snapshot(runtime.cluster.fork(), now=NOW)
    return runtime


def verdict(runtime, source, looks, recovery):
    """What a policy would do at the last look."""
    policy = taint_policy(mode="DryRun", recovery=recovery)
    taints, key = (
        RecoveryController(runtime),
        subject_key(adapter_of(source).name, source.key),
    )
    for objects in looks:
        runtime.cluster = Cluster([source, policy, *objects])
        asyncio.run(taints.reconcile(key))
    return next((entry.reason for entry in taints.journal.of(policy.name)), None)


def runs(name, on, **fields):
    return kueue_pod("w", name, on=on, cpu=4, **fields)


FIRST, SURVIVOR = runs("first", "a"), runs("survivor", "b")
REFUSED = kueue_pod("w", "refused", cpu=4, age=60)
WHOLE = [A, B, FIRST, SURVIVOR]
HALF_ALIVE = [BROKEN, B, SURVIVOR, REFUSED]
STUCK = runs("first", "a", metadata=stopping(-600))
ITS_REPLACEMENT = runs("second", "c", age=500)


@pytest.mark.parametrize(
    ("looks", "recovery", "reason"),
    [
        ([WHOLE, HALF_ALIVE], "HotSwap", "Evict"),
        ([WHOLE, [A, B, SURVIVOR], HALF_ALIVE], "HotSwap", "Evict"),
        ([[*HALF_ALIVE, STUCK]], "HotSwap", "Evict"),
        ([[*HALF_ALIVE, runs("first", "a", **FAILED)]], "HotSwap", "Evict"),
        ([HALF_ALIVE], "HotSwap", None),
        ([[BROKEN, B, C, STUCK, ITS_REPLACEMENT, REFUSED]], "HotSwap", None),
        ([[CORDONED, C, runs("first", "a", **FAILED), ITS_REPLACEMENT]], "Evict", None),
        (
            [WHOLE, [A, B, SURVIVOR, runs("first", "a", **SUCCEEDED)], [B, SURVIVOR, REFUSED]],
            "HotSwap",
            None,
        ),
    ],
    ids=[
        "seen to leave",
        "lost after it left",
        "still terminating",
        "failed there",
        "nothing shows that a member ran there",
        "replaced long ago",
        "failed and replaced long ago",
        "its work was done",
    ],
)
def test_a_kueue_workload_of_two(runtime, looks, recovery, reason):
    assert verdict(runtime, kueue_workload("w", 2), looks, recovery) == reason


LATE = kueue_pod("w", "late", cpu=64, age=600)
NEXT = kueue_pod("w", "next", cpu=4, age=0)


@pytest.mark.parametrize(
    ("others", "reason"),
    [([C], "Waiting"), ([C, NEXT], "Waiting"), ([C, runs("next", "c")], None), ([NEXT], "Evict")],
    ids=["no replacement yet", "it fits", "it runs", "it does not fit"],
)
def test_a_pod_that_waited_before_the_loss_is_no_replacement(runtime, others, reason):
    after = [BROKEN, B, SURVIVOR, LATE, *others]
    looks = [[*WHOLE, LATE], [BROKEN, B, SURVIVOR, LATE], after]

    assert verdict(runtime, kueue_workload("w", 3), looks, "HotSwap") == reason


def test_a_node_is_judged_by_the_pod_that_left_it_and_not_by_another_set(runtime):
    sets = [{"name": "worker", "count": 1}, {"name": "launcher", "count": 1}]
    status = {"admission": {"podSetAssignments": sets}, "conditions": [condition("Admitted")]}
    source = build(KueueWorkload, "w", spec={"podSets": sets}, status=status)
    worker = runs("worker", "a", labels={"kueue.x-k8s.io/podset": "worker"}, **TOLERANT)
    launcher = kueue_pod("w", "launcher", labels={"kueue.x-k8s.io/podset": "launcher"})

    looks = [[RESERVED, worker, launcher], [RESERVED, launcher]]

    assert verdict(runtime, source, looks, "Evict") is None


def test_an_assigned_node_whose_member_is_done_is_not_lost(runtime):
    source = kueue_workload("w", 2, topology=on_hosts("a", "b"))
    look = [CORDONED, B, SURVIVOR, runs("first", "a", **SUCCEEDED)]

    assert verdict(runtime, source, [look], "HotSwap") is None


def test_a_bare_member_that_is_done_is_not_missed_when_its_node_is_removed(runtime):
    survivor = member("w", "survivor", on="b", cpu=4)
    looks = [[A, B, survivor, member("w", "done", on="a", **SUCCEEDED)], [B, survivor]]

    assert verdict(runtime, workload("w", on="ab"), looks, "HotSwap") is None


def test_a_taint_counts_only_once_a_pod_shows_that_it_is_not_tolerated(runtime):
    sets = [{"name": "main", "count": 1}, {"name": "leader", "count": 1}]
    places = [{**s, "nodes": [{"name": on, "count": 1}]} for s, on in zip(sets, "ba", strict=True)]
    source = workload("w", on="b", sets=sets, status={"admission": {"podSetAssignments": places}})
    look = [RESERVED, B, member("w", "worker", on="b", pod_set="main")]

    assert verdict(runtime, source, [look], "Evict") is None


def test_a_node_that_returns_while_the_swap_is_planned_keeps_its_place(runtime):
    source, *pods = running_gang("w", "a", "b", cpu=4)
    runtime.cluster = Cluster([source, *pods, BROKEN, B, C, taint_policy()])

    def snapshot(without=()):
        runtime.cluster.put(A)
        return Snapshot(runtime.cluster.fork(), now=NOW)

    runtime.snapshot = snapshot
    asyncio.run(RecoveryController(runtime).reconcile(subject_key("workload", source.key)))

    assert not runtime.api.replace_status.called
