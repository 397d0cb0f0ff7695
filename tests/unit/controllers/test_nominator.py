"""The paths of the placement controller that a real cluster takes minutes, or a bug, to reach."""

from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from msgspec.structs import replace

from makeway.controllers.placement import controller, spread_order
from makeway.controllers.reservations import Reservations
from makeway.controllers.runtime import Runtime
from makeway.model.cluster import Cluster
from makeway.model.pod import Pod
from makeway.model.policies.placement import PlacementPolicy
from makeway.model.settings import Settings
from makeway.planning.placement.nomination import Placer
from tests.unit.builders import NOW, build, node, pod

GATE, OTHER = "makeway.dev/placement", "example.com/quota"
SPOT = {"key": "spot", "effect": "PreferNoSchedule"}
SPREAD = {
    "maxSkew": 9,
    "topologyKey": "kubernetes.io/hostname",
    "whenUnsatisfiable": "DoNotSchedule",
    "labelSelector": {"matchLabels": {"app": "web"}},
}


class Stage:
    """The controller, over a cluster whose API accepts every write at once."""

    def __init__(self):
        self.now = NOW
        rule = {"mode": "Enforce", "preferredFirst": ["TaintToleration"]}
        policy = build(PlacementPolicy, "p", spec=rule)
        self.cluster = Cluster([policy, node("spot", cpu=2, taints=[SPOT]), node("plain")])
        self.reservations = Reservations()
        runtime = Mock(
            settings=Settings(), api=self, cluster=self.cluster, reservations=self.reservations
        )
        runtime.snapshot = partial(Runtime.snapshot, runtime)
        self.controller = controller.PlacementController(runtime)

    async def patch(self, subject, body, **_):
        if "status" in body:
            return self.edit(subject.name, nominated_node=body["status"]["nominatedNodeName"] or "")
        return self.edit(subject.name, gates=tuple(set(subject.gates) - {GATE}))

    def add(self, name, gates=(GATE,), **options):
        new = pod(name, cpu=1, age=0, tolerations=[{**SPOT, "operator": "Exists"}], **options)
        self._put(replace(new, gates=gates, unschedulable_since=None))

    def edit(self, name, **fields):
        return self._put(replace(self.cluster.pods[f"default/{name}"], **fields))

    def delete(self, name):
        old = self.cluster.pods[f"default/{name}"]
        self.cluster.remove(Pod, old.key)
        self.controller.changed(old, None)

    async def run(self, after=0):
        """Each pod's gates and nomination, once the controller has had its turn."""
        self.now += after
        await self.controller.reconcile("gated")
        return {p.name: (*p.gates, p.nominated_node) for p in self.cluster.pods.values()}

    def _put(self, new):
        old = self.cluster.pods.get(new.key)
        self.cluster.put(new)
        self.controller.changed(old, new)
        return new


@pytest.fixture
def stage(monkeypatch):
    stage = Stage()
    clock = SimpleNamespace(time=lambda: stage.now, monotonic=lambda: stage.now)
    monkeypatch.setattr(controller, "time", clock)
    return stage


async def test_scarce_room_goes_to_the_highest_priorities(stage):
    for name, priority in (("low", 1), ("high", 3), ("middle", 2)):
        stage.add(name, priority=priority)

    assert await stage.run() == {"high": ("spot",), "middle": ("spot",), "low": ("",)}


async def test_a_planner_error_costs_only_that_pod_its_nomination(stage, monkeypatch):
    place = Placer.place

    def faulty(self, subject, preference):
        return 1 / 0 if subject.name == "odd" else place(self, subject, preference)

    monkeypatch.setattr(Placer, "place", faulty)
    stage.add("odd")
    stage.add("fine")

    assert await stage.run() == {"odd": ("",), "fine": ("spot",)}


async def test_the_wait_for_other_gates_is_bounded(stage):
    stage.add("p", gates=(OTHER, GATE))

    assert await stage.run(after=controller.PATIENCE - 1) == {"p": (OTHER, GATE, "")}
    assert await stage.run(after=1) == {"p": (OTHER, "")}


async def test_a_nomination_from_before_a_restart_is_cleared_if_its_room_has_gone(stage):
    stage.cluster.put(node("spot", cpu=0, taints=[SPOT]))
    stage.add("p", status={"nominatedNodeName": "spot"})

    assert await stage.run() == {"p": ("",)}


ENDINGS = {
    "bound": lambda stage: stage.edit("p", node="plain"),
    "gone": lambda stage: stage.delete("p"),
    "replaced": lambda stage: stage.edit("p", uid="another"),
    "unschedulable": lambda stage: stage.edit("p", unschedulable_since=NOW),
    "never answered": lambda stage: setattr(stage, "now", NOW + controller.RESERVATION_SECONDS),
}


@pytest.mark.parametrize("ending", ENDINGS)
async def test_a_booking_is_released_when_its_pod_is(stage, ending):
    stage.add("p")
    await stage.run()
    assert len(stage.reservations.all()) == 1

    ENDINGS[ending](stage)
    await stage.run()

    assert stage.reservations.all() == ()


async def test_spread_siblings_take_turns_but_not_for_ever(stage):
    for priority, name in enumerate("edcba"):
        stage.add(name, priority=priority, topologySpreadConstraints=[SPREAD])

    async def gated(after=0):
        return "".join(sorted(n for n, state in (await stage.run(after)).items() if GATE in state))

    assert await gated() == "bcde"
    assert await gated(after=1) == "bcde"
    stage.edit("a", node="spot")
    assert await gated() == "cde"
    assert await gated(after=spread_order.TURN_SECONDS) == "de"
    assert await gated(after=controller.PATIENCE) == ""
