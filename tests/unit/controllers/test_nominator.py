"""The paths of the placement controller that a real cluster takes minutes, or a bug, to reach."""

from functools import partial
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
from makeway.planning.placement.nomination import PlacementPlanner
from tests.unit.builders import NOW, build, node, pod
from tests.unit.device_builders import allocated_claim, device_class, resource_slice, template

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
        runtime.clock = Mock(now=lambda: self.now, monotonic=lambda: self.now)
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
        return self._put(replace(self.named(name), **fields))

    def named(self, name):
        return next(each for each in self.cluster.pods.values() if each.name == name)

    def delete(self, name):
        old = self.named(name)
        self.cluster.remove(Pod, old.key)
        self.controller.changed(old, None)

    async def run(self, after=0):
        """Each pod's gates and nomination, once the controller has run."""
        self.now += after
        await self.controller.reconcile("gated")
        return {p.name: (*p.gates, p.nominated_node) for p in self.cluster.pods.values()}

    def _put(self, new):
        old = self.cluster.pods.get(new.key)
        self.cluster.put(new)
        self.controller.changed(old, new)
        return new


@pytest.fixture
def stage():
    return Stage()


async def test_scarce_room_goes_to_the_highest_priorities(stage):
    for name, priority in (("low", 1), ("high", 3), ("middle", 2)):
        stage.add(name, priority=priority)

    assert await stage.run() == {"high": ("spot",), "middle": ("spot",), "low": ("",)}


async def test_a_planner_error_costs_only_that_pod_its_nomination(stage, monkeypatch):
    place = PlacementPlanner.place

    def faulty(self, subject, preference):
        return 1 / 0 if subject.name == "odd" else place(self, subject, preference)

    monkeypatch.setattr(PlacementPlanner, "place", faulty)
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
async def test_a_reservation_is_released_when_its_pod_is(stage, ending):
    stage.add("p")
    await stage.run()
    assert len(stage.reservations.all()) == 1

    ENDINGS[ending](stage)
    await stage.run()

    assert stage.reservations.all() == ()


async def test_spread_siblings_go_one_at_a_time_but_do_not_wait_for_ever(stage):
    for priority, name in enumerate("edcba"):
        stage.add(name, priority=priority, topologySpreadConstraints=[SPREAD])

    async def gated(after=0):
        return "".join(sorted(n for n, state in (await stage.run(after)).items() if GATE in state))

    assert await gated() == "bcde"
    assert await gated(after=1) == "bcde"
    stage.edit("a", node="spot")
    assert await gated() == "cde"
    assert await gated(after=spread_order.ANSWER_SECONDS) == "de"
    assert await gated(after=controller.PATIENCE) == ""


@pytest.mark.parametrize("seconds_each", [0, 0.5])
async def test_one_namespace_does_not_hold_up_another(stage, monkeypatch, seconds_each):
    place = PlacementPlanner.place

    def costly(self, subject, preference):
        stage.now += seconds_each * (subject.namespace == "greedy")
        return place(self, subject, preference)

    monkeypatch.setattr(PlacementPlanner, "place", costly)
    for index in range(600):
        stage.add(f"p{index}", namespace="greedy", priority=1000)
    await stage.run()
    stage.add("modest")
    began = stage.now

    assert GATE not in (await stage.run())["modest"]
    assert stage.now == began
    gated = sum(GATE in state for state in (await stage.run()).values())
    assert sum(GATE in state for state in (await stage.run()).values()) < gated


GPU = {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]}


def add_gpus(stage):
    for obj in (node("spot", taints=[SPOT]), resource_slice("spot", 2), device_class()):
        stage.cluster.put(obj)


async def test_a_pod_waits_briefly_for_a_claim_that_the_cache_lacks(stage):
    add_gpus(stage)
    stage.add("p", **GPU)
    stage.add("hopeless", resourceClaims=[{"name": "gpu", "resourceClaimName": "missing"}])
    assert await stage.run() == {"p": (GATE, ""), "hopeless": (GATE, "")}

    stage.cluster.put(template())

    assert await stage.run(after=1) == {"p": ("spot",), "hopeless": (GATE, "")}
    assert (await stage.run(after=2))["hopeless"] == ("",)


async def test_a_reservation_holds_a_device_when_its_predicted_one_goes_to_another(stage):
    add_gpus(stage)
    stage.cluster.put(template())
    stage.add("first", priority=2, **GPU)
    stage.add("second", priority=1, **GPU)
    await stage.run()

    stage.cluster.put(allocated_claim("c", [0], on="spot", by=[stage.edit("second", node="spot")]))
    stage.add("third", **GPU)

    assert (await stage.run())["third"] == ("",)
