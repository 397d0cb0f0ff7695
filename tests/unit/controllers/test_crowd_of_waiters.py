"""When waiters are planned for again, alone and in a crowd that would keep the planner busy."""

from collections import defaultdict
from functools import partial
from unittest.mock import Mock

import pytest

from makeway.controllers.preemption import pending, planning
from makeway.controllers.reservations import Reservations
from makeway.controllers.runtime import Runtime
from makeway.model.cluster import Cluster
from makeway.model.settings import Settings
from makeway.planning.preemption.planner import decide
from tests.unit.builders import NOW, node
from tests.unit.planning.preemption.scene import policy, urgent

MAIN, CROWDED = "planning", "planning-crowded"


class Stage:
    """The controller, with a queue that only takes notes, and a clock that the test moves."""

    def __init__(self, monkeypatch):
        self.now, self.plans, self.queued = NOW, [], defaultdict(dict)
        monkeypatch.setattr(planning, "decide", self._decide)
        self.cluster = Cluster([policy(), node("small", cpu=1)])
        runtime = Mock(
            settings=Settings(), queue=self, cluster=self.cluster, reservations=Reservations()
        )
        runtime.clock = Mock(now=lambda: self.now, monotonic=lambda: 0.0)
        runtime.snapshot = partial(Runtime.snapshot, runtime)
        self.lanes = {}
        self.controller = pending.PendingController(runtime)
        self.lanes[MAIN] = self.controller.reconcile

    def _decide(self, snapshot, preemptor, **options):
        self.plans.append(preemptor.source.name)
        return decide(snapshot, preemptor, **options)

    def register(self, lane, reconcile, _):
        self.lanes[lane] = reconcile

    def add(self, lane, key, *, priority=0, delay=0):
        self.queued[lane][key] = self.now + delay

    def put(self, obj):
        old = self.cluster.get(type(obj), obj.key)
        self.cluster.put(obj)
        self.controller.changed(old, obj)

    def arrive(self, count, *, alike=False):
        for index in range(count):
            self.put(urgent(f"w{index}", cpu=100 if alike else 100 + index))

    async def hint(self):
        """A node grows, though not enough. Returns who is planned for at once."""
        self.put(node("small", cpu=self.cluster.nodes["small"].allocatable["cpu"] // 1000 + 1))
        await self.lanes["planning-chores"]("/hints")
        return await self.run()

    async def run(self, after=0):
        self.now += after
        self.plans = []
        for lane in (MAIN, CROWDED):
            for key in [key for key, due in self.queued[lane].items() if due <= self.now]:
                del self.queued[lane][key]
                await self.lanes[lane](key)
        return self.plans


@pytest.fixture
def stage(monkeypatch):
    return Stage(monkeypatch)


async def test_equal_pods_share_one_plan(stage):
    stage.arrive(500, alike=True)
    assert len(await stage.run()) == 1


async def test_a_hundred_waiters_are_planned_for_at_each_change(stage):
    stage.arrive(100)
    await stage.run()
    assert [len(await stage.hint()) for _ in range(5)] == [100] * 5


async def test_a_waiter_that_is_woken_in_vain_again_and_again_rests(stage):
    stage.arrive(1)
    await stage.run()
    assert [len(await stage.hint()) for _ in range(21)] == [1] * 20 + [0]
    assert await stage.run(after=2) == ["w0"]


async def test_a_crowd_rests_aside_and_a_newcomer_does_not(stage):
    stage.arrive(101)
    await stage.run()
    assert [len(await stage.hint()) for _ in range(4)] == [101, 101, 101, 0]
    assert (len(stage.queued[MAIN]), len(stage.queued[CROWDED])) == (0, 101)

    stage.put(urgent("newcomer", cpu=99))
    assert await stage.run() == ["newcomer"]
    assert await stage.hint() == ["newcomer"]
    assert len(await stage.run(after=2)) == 101, "the change that they slept through is not lost"
