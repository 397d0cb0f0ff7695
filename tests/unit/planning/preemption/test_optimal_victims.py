"""The planner against brute force, on seeded small clusters."""

import random
from itertools import combinations

import pytest

from makeway.fit.dra import DeviceFitter
from makeway.fit.fitter import Fitter
from makeway.fit.obstacle import StepLimit
from makeway.model.kinds import KINDS
from makeway.model.pod import fingerprint
from makeway.planning.preemption.planner import decide
from makeway.planning.snapshot import world_with
from tests.unit.builders import NOW, node, pod
from tests.unit.device_builders import (
    allocated_claim,
    device_class,
    request,
    resource_slice,
    template,
)
from tests.unit.gang_builders import member, workload
from tests.unit.planning.preemption.scene import app, budget, policy, snapshot, urgent

PRIORITY = 50
GPUS = 4


class Case:
    """A cluster, with what brute force must know of it kept apart from the planner's reading."""

    def __init__(self, seed):
        self.random = rng = random.Random(seed)
        self.nodes = [f"n{i}" for i in range(rng.randint(1, 3))]
        self.allowed = {name: rng.randint(0, 2) for name in ("firm", "soft")}
        self.groups = []
        rules = [{"match": app("soft"), "allowDisruptionByPriorityGreaterThanOrEqual": PRIORITY}]
        self.objects = [policy(protect=rules), device_class()]
        self.objects += [budget(name, allowed=n) for name, n in self.allowed.items()]
        for index in range(rng.randint(3, 8)):
            self._add_unit(f"u{index}")
        for name in self.nodes:
            self._add_node(name)
        self.preemptor = self._preemptor()
        self.snapshot = snapshot(self.objects, self.preemptor)

    def _fields(self, name):
        rng = self.random
        return {
            "on": rng.choice(self.nodes),
            "cpu": rng.randint(0, 4),
            "requests": {"memory": rng.randint(0, 6)},
            "priority": rng.choice([-5, 0, 0, 10, 10, 20, PRIORITY]),
            "age": rng.choice([5, 5, 60, 600, 3600]),
            "labels": {"app": rng.choice(["firm", "soft", "soft", "free", "free"])},
            "resourceClaims": [{"name": "gpu", "resourceClaimName": name}],
        }

    def _add_unit(self, name):
        if self.random.random() < 0.2:
            names = [f"{name}-{i}" for i in range(self.random.randint(2, 3))]
            pods = [member(name, each, **self._fields(each)) for each in names]
            self.objects.append(workload(name, on=[each.node for each in pods]))
        else:
            pods = [pod(name, **self._fields(name))]
        self.groups.append(pods)
        self.objects += pods

    def _add_node(self, name):
        rng = self.random
        pods = [each for group in self.groups for each in group if each.node == name]
        cpu, memory = (sum(p.needs.requests.get(r, 0) for p in pods) for r in ("cpu", "memory"))
        slack = rng.choice([1, 1, 1, 5])
        sizes = {"cpu": cpu // 1000 + rng.randint(0, slack), "memory": memory + 2 * slack}
        self.objects += [node(name, labels={"zone": rng.choice("xy")}, **sizes)]
        self.objects += [resource_slice(name, GPUS)]
        free = list(range(GPUS))
        for holder in pods:
            taken = [free.pop() for _ in range(min(rng.randint(0, 2), len(free)))]
            self.objects.append(allocated_claim(holder.name, taken, on=name, by=[holder]))

    def _preemptor(self):
        rng, fields = self.random, {}
        selector = {"matchLabels": {"app": rng.choice(["firm", "soft", "free"])}}
        term = [{"topologyKey": "zone", "labelSelector": selector}]
        if rng.random() < 0.35:
            kind = rng.choice(["podAffinity", "podAntiAffinity"])
            fields["affinity"] = {kind: {"requiredDuringSchedulingIgnoredDuringExecution": term}}
        if rng.random() < 0.2:
            rule = {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
            fields["topologySpreadConstraints"] = [{**term[0], **rule}]
        if rng.random() < 0.5:
            self.objects.append(template("gpu", request(rng.randint(1, GPUS))))
            fields["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]
        size = {"cpu": rng.randint(1, 6), "requests": {"memory": rng.randint(0, 8)}}
        # A pod that matches its own affinity also fits once every pod that it wants to be near
        # has gone. makeway does not evict them for that, so such a pod is left out here.
        labels = {} if "podAffinity" in fields.get("affinity", ()) else {"app": "free"}
        return urgent(priority=PRIORITY, labels=labels, **size, **fields)

    def rank(self, groups):
        """The ranking, written out again. None for a set that may not go."""
        pods = [each for group in groups for each in group]
        over = {
            name: sum(each.labels["app"] == name for each in pods) - self._allowed(name)
            for name in self.allowed
        }
        tops = [max(each.priority for each in group) for group in groups]
        if over["firm"] > 0 or max(tops, default=0) >= PRIORITY:
            return None
        weights = sum(top * len(group) for top, group in zip(tops, groups, strict=True))
        lost = sum(NOW - each.started for each in pods)
        return max(over["soft"], 0), max(tops, default=-1e9), len(pods), weights, lost

    def _allowed(self, name):
        healthy = sum(each.labels["app"] == name for group in self.groups for each in group)
        return min(self.allowed[name], healthy)

    def nodes_that_fit(self, groups):
        world = world_with(self.snapshot.cluster, (each for group in groups for each in group))
        fitter = Fitter(world, self.preemptor, StepLimit(10**6))
        return [name for name in self.nodes if fitter.fits(world.states[name])]

    def optimum(self):
        sets = (s for n in range(len(self.groups) + 1) for s in combinations(self.groups, n))
        ranked = sorted(((rank, s) for s in sets if (rank := self.rank(s))), key=lambda r: r[0])
        return next((rank for rank, groups in ranked if self.nodes_that_fit(groups)), None)

    def contents(self):
        cluster = self.snapshot.cluster
        objects = [sorted(cluster.all(kind.stored).items()) for kind in KINDS]
        return fingerprint((objects, {name: state.free for name, state in cluster.states.items()}))


@pytest.mark.parametrize("batch", range(6))
def test_the_victims_are_the_optimum_and_the_input_is_unchanged(batch):
    outcomes = set()
    for seed in range(batch * 200, (batch + 1) * 200):
        case = Case(seed)
        before = case.contents()
        decided = decide(case.snapshot, case.preemptor)
        assert case.contents() == before, seed
        outcomes.add(decided.outcome)
        if decided.outcome == "Blocked":
            assert case.optimum() is None, seed
            assert decided.reasons[0].code != "NoNodes", seed
            continue
        names = {victim.pod.name for victim in decided.plan.victims} if decided.plan else set()
        groups = [group for group in case.groups if group[0].name in names]
        assert names == {each.name for group in groups for each in group}, seed
        assert decided.node in case.nodes_that_fit(groups), seed
        assert case.rank(groups) == case.optimum(), seed
    assert outcomes == {"Fits", "Preempt", "Blocked"}


def test_counting_devices_gives_the_decisions_and_reasons_that_allocating_them_does(monkeypatch):
    def decisions():
        return [decide(case.snapshot, case.preemptor) for case in map(Case, range(300))]

    def gist(decided):
        victims = decided.plan and [victim.pod.name for victim in decided.plan.victims]
        return decided.outcome, decided.node, decided.reasons, victims

    counted = decisions()
    monkeypatch.setattr(DeviceFitter, "by_headcount", lambda *_: None)
    assert list(map(gist, counted)) == list(map(gist, decisions()))
    assert any(reason.code == "DevicesBusy" for each in counted for reason in each.reasons)
