"""Neither other preemptors nor the guard wait for a plan that takes long."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from unittest.mock import Mock

import pytest

from makeway.controllers.preemption import planning
from makeway.controllers.webhooks import guard
from makeway.model.reasons import Code, Reason
from makeway.planning.preemption.plan import blocked
from makeway.planning.preemption.planner import FULL_STEPS, decide
from tests.unit.builders import node, pod
from tests.unit.planning.preemption.scene import budget, policy, snapshot


@pytest.fixture
def long_plans(virtual, monkeypatch):
    """When each plan for an open Preemption began. Each takes 3 s."""
    began = []

    def slow_when_replanning(view, preemptor, *, steps, **options):
        if options.get("replanning"):
            if steps.left < FULL_STEPS:
                return blocked(Reason(Code.TOO_COMPLEX, "a place"))
            began.append(virtual.now)
            virtual.loop.spend(3)
        return decide(view, preemptor, steps=steps, **options)

    monkeypatch.setattr(planning, "decide", slow_when_replanning)
    return began


def test_a_stalled_large_plan_keeps_no_other_preemptor_waiting(virtual, long_plans):
    virtual.node("a", cpu=2)
    for name in ("first", "second"):
        virtual.pod(name, on="a")
    virtual.node("b")
    virtual.pod("bystander", on="b")
    virtual.policy()
    virtual.start()
    virtual.refuse(lambda w: (w.resource, w.name, w.dry_run) == ("pods/eviction", "second", False))
    virtual.urgent("large", cpu=2)
    virtual.until(lambda: long_plans)

    virtual.urgent("small", priority=500)
    virtual.until(lambda: "bystander" in virtual.evicted(), within=1)

    virtual.run(55)
    assert virtual.records()[0]["stalledAt"]
    assert len(long_plans) == 2


def test_the_stalled_large_plans_of_a_namespace_take_one_thread(virtual, long_plans):
    for name in "abcdef":
        virtual.node(name)
        virtual.pod(f"victim-{name}", on=name)
    virtual.policy()
    virtual.start()
    virtual.refuse(lambda write: write.resource == "pods/eviction")
    for name in "abcdef":
        virtual.urgent(f"urgent-{name}", nodeSelector={"kubernetes.io/hostname": name})

    virtual.until(lambda: len(long_plans) >= 6)
    assert min(later - earlier for earlier, later in pairwise(long_plans)) >= 3


async def test_the_guard_answers_while_every_planner_thread_is_busy():
    loop, planners_may_end = asyncio.get_running_loop(), threading.Event()
    loop.set_default_executor(ThreadPoolExecutor(1))
    planner = loop.run_in_executor(None, planners_may_end.wait)
    rule = {"match": {}, "guard": True, "preemptible": False}
    view = snapshot(node("a"), pod("web", on="a"), policy(protect=[rule]))
    try:
        review = guard.refusal(Mock(snapshot=lambda: view), "default/web", "uid-web", dry_run=False)
        assert "NotPreemptible" in await asyncio.wait_for(review, 60)
    finally:
        planners_may_end.set()
        await planner


async def test_a_guard_that_cannot_tell_in_time_assumes_the_worst(monkeypatch):
    verdict_may_end = threading.Event()
    monkeypatch.setattr(guard.Guard, "verdict", lambda *_: verdict_may_end.wait())
    monkeypatch.setattr(guard, "_PATIENCE", 0)
    pods = [pod(name, on="a", labels={"app": "web"}) for name in ("web", "other")]
    guarding = policy(protect=[{"match": {}, "guard": True}])
    view = snapshot(node("a"), pods, budget("web", allowed=1, desired=1), guarding)
    try:
        review = guard.refusal(Mock(snapshot=lambda: view), "default/web", "uid-web", dry_run=False)
        assert "DisruptionBudget" in await review
    finally:
        verdict_may_end.set()
