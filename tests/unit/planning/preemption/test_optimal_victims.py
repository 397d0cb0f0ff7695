"""The planner against brute force, on seeded small clusters."""

import random
from collections import Counter
from itertools import combinations, pairwise, product

import pytest
from msgspec.structs import replace

from makeway.fit.dra import DeviceFitter
from makeway.fit.fitter import Fitter
from makeway.fit.obstacle import StepLimit
from makeway.model import keys
from makeway.model.kinds import KINDS
from makeway.model.owners import Job
from makeway.model.pod import fingerprint
from makeway.model.units import format_time
from makeway.planning.preemption.planner import decide, prepare
from makeway.planning.snapshot import world_with
from tests.unit.builders import NOW, build, node, pod
from tests.unit.device_builders import (
    allocated_claim,
    device_class,
    request,
    resource_slice,
    template,
)
from tests.unit.gang_builders import member, owned_by, workload
from tests.unit.planning.preemption.scene import (
    app,
    budget,
    elastic_member,
    pod_group,
    policy,
    snapshot,
    urgent,
)

PRIORITY = 50
GPUS = 4
WEIGHTS = {"idle": 0, "dear": 7}


class Case:
    """A cluster, with what brute force must know of it kept apart from the planner's reading."""

    def __init__(self, seed, minimize="Pods", *, in_jobs=0.35, backoff_limits=(0, 1, 2)):
        self.minimize, self.in_jobs = minimize, in_jobs
        self.random = rng = random.Random(seed)
        self.nodes = [f"n{i}" for i in range(rng.randint(1, 3))]
        self.allowed = {name: rng.randint(0, 2) for name in ("firm", "soft")}
        self.groups = []
        rules = [{"match": app("soft"), "allowDisruptionByPriorityGreaterThanOrEqual": PRIORITY}]
        for tier, weight in WEIGHTS.items():
            rules += [{"match": {"podSelector": {"matchLabels": {"tier": tier}}}, "weight": weight}]
        self.objects = [policy(protect=rules, minimize=minimize), device_class()]
        self.backoff_limits = {name: rng.choice(backoff_limits) for name in ("job-a", "job-b")}
        if in_jobs > 0.5:
            self.backoff_limits |= {"job-c": 0, "job-d": 0}
        for name, limit in self.backoff_limits.items():
            self.objects.append(build(Job, name, spec={"backoffLimit": limit}))
        self.checkpoints, self.rates, self.surplus = {}, {}, {}
        self.objects += [budget(name, allowed=n) for name, n in self.allowed.items()]
        for index in range(rng.randint(3, 7)):
            self._add_unit(f"u{index}")
        for name in self.nodes:
            self._add_node(name)
        self.preemptor = self._preemptor()
        self.snapshot = snapshot(self.objects, self.preemptor)

    def _fields(self, name):
        rng = self.random
        metadata = {}
        if rng.random() < 0.3:
            self.checkpoints[name] = at = NOW - rng.choice([-20, 2, 30, 900, 9000])
            metadata["annotations"] = {keys.CHECKPOINTED_AT: format_time(at)}
        if rng.random() < self.in_jobs:
            metadata["ownerReferences"] = [owned_by("Job", rng.choice(list(self.backoff_limits)))]
        return {
            "metadata": metadata,
            "on": rng.choice(self.nodes),
            "cpu": rng.randint(0, 4),
            "requests": {"memory": rng.randint(0, 6)},
            "priority": rng.choice([-5, 0, 0, 10, 10, 20, PRIORITY]),
            "age": rng.choice([5, 5, 60, 600, 3600]),
            "labels": {
                "app": rng.choice(["firm", "soft", "soft", "free", "free"]),
                "tier": rng.choice([*WEIGHTS, "plain", "plain"]),
            },
            "resourceClaims": [{"name": "gpu", "resourceClaimName": name}],
        }

    def _add_unit(self, name):
        rng, kind = self.random, self.random.random()
        if kind < 0.1:
            pods = [self._admitted_member(name, f"{name}-{i}") for i in range(rng.randint(2, 3))]
            self.objects.append(workload(name, on=[each.node for each in pods]))
        elif kind < 0.25:
            indexes = range(rng.randint(3, 4))
            pods = [elastic_member(name, i, **self._fields(f"{name}-{i}")) for i in indexes]
            self.objects.append(pod_group(name, minimum=2))
            self.surplus[pods[0].name] = pods[2:][::-1]
        else:
            pods = [pod(name, **self._fields(name))]
        self.groups.append(pods)
        self.objects += pods

    def _admitted_member(self, gang, name):
        fields = self._fields(name)
        fields["metadata"].setdefault("annotations", {})[keys.ADMITTED_BY] = f"uid-{gang}/0"
        return member(gang, name, **fields)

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
            cpu_share = 1000 * holder.needs.requests.get("cpu", 0) // max(sizes["cpu"], 1)
            self.rates[holder.name] = 10**6 * len(taken) or cpu_share or 1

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

    def _price(self, pod, priority):
        """What the pod adds to each rule that is summed, in the policy's order."""
        now = self.snapshot.now
        since = min(max(self.checkpoints.get(pod.name, 0), pod.started), now)
        work = int(now - since) * self.rates[pod.name] * WEIGHTS.get(pod.labels["tier"], 1)
        return (1, priority, work) if self.minimize == "Pods" else (work, 1, priority)

    def _prices(self, group, names):
        whole = group[0].name in names
        top = max(each.priority for each in group)
        prices = {each.name: self._price(each, top if whole else each.priority) for each in group}
        for before, each in pairwise(self.surplus.get(group[0].name, ())):
            prices[each.name] = max(prices[each.name], prices[before.name])
        return [price for name, price in prices.items() if name in names]

    def rank(self, names):
        """The ranking, written out again. None for a set that may not go."""
        pods = [each for each in self.pods if each.name in names]
        over = {
            name: sum(each.labels["app"] == name for each in pods) - self._allowed(name)
            for name in self.allowed
        }
        top = max((each.priority for each in pods), default=-1e9)
        if over["firm"] > 0 or top >= PRIORITY:
            return None
        prices = [price for group in self.groups for price in self._prices(group, names)]
        failed = self.failed_jobs(names)
        prices += [
            self._price(each, each.priority)
            for each in self.pods
            if each.name not in names and each.controller and each.controller.name in failed
        ]
        sums = [sum(price[rule] for price in prices) for rule in range(3)]
        return max(over["soft"], 0), top, *sums, len(pods)

    def failed_jobs(self, names):
        hit = Counter(p.controller.name for p in self.pods if p.controller and p.name in names)
        return {job for job, count in hit.items() if count > self.backoff_limits[job]}

    @property
    def pods(self):
        return [each for group in self.groups for each in group]

    def permitted_sets(self):
        """Each gang gives up some of its members above the minimum, or all of its members."""

        def ways(group):
            spare = self.surplus.get(group[0].name, ())
            return [group, *(s for n in range(len(spare) + 1) for s in combinations(spare, n))]

        choices = product(*map(ways, self.groups))
        return [{each.name for pods in choice for each in pods} for choice in choices]

    def _allowed(self, name):
        healthy = sum(each.labels["app"] == name for group in self.groups for each in group)
        return min(self.allowed[name], healthy)

    def nodes_that_fit(self, names):
        world = world_with(self.snapshot.cluster, (p for p in self.pods if p.name in names))
        fitter = Fitter(world, self.preemptor, StepLimit(10**6))
        return [name for name in self.nodes if fitter.fits(world.states[name])]

    def optimum(self):
        ranked = [(rank, names) for names in self.permitted_sets() if (rank := self.rank(names))]
        ranked.sort(key=lambda each: each[0])
        return next((rank for rank, names in ranked if self.nodes_that_fit(names)), None)

    def contents(self):
        cluster = self.snapshot.cluster
        objects = [sorted(cluster.all(kind.stored).items()) for kind in KINDS]
        return fingerprint((objects, {name: state.free for name, state in cluster.states.items()}))


def check_against_brute_force(case, seed):
    decided = decide(case.snapshot, case.preemptor)
    if decided.outcome == "Blocked":
        assert case.optimum() is None, seed
        assert decided.reasons[0].code != "NoNodes", seed
        return decided
    chosen = decided.plan.victims if decided.plan else ()
    names = {victim.pod.name for victim in chosen}
    assert names in case.permitted_sets() and len(names) == len(chosen), seed
    assert decided.node in case.nodes_that_fit(names), seed
    assert case.rank(names) == case.optimum(), seed
    assert {v.fails_job.name for v in chosen if v.fails_job} == case.failed_jobs(names), seed
    whole = {p.name for g in case.groups if len(g) > 1 and g[0].name in names for p in g}
    assert {victim.pod.name for victim in chosen if victim.workload} == whole, seed
    return decided


@pytest.mark.parametrize("batch", range(4))
def test_the_victims_are_the_optimum_and_the_input_is_unchanged(batch):
    outcomes = set()
    for seed in range(batch * 100, (batch + 1) * 100):
        case = Case(seed, ("Pods", "WorkLost")[batch % 2])
        before = case.contents()
        if seed % 2:  # with the full bounds from the start, and otherwise with the quick ones
            prepare(case.snapshot)
        decided = check_against_brute_force(case, seed)
        assert case.contents() == before, seed
        outcomes.add(decided.outcome)
        if decided.plan:  # the nodes keep the bounds of the last plan, whichever way time goes
            for now in (NOW + 50, NOW + 20_000, NOW + 1):
                case.snapshot = replace(case.snapshot, now=now)
                check_against_brute_force(case, seed)
    assert outcomes == {"Fits", "Preempt", "Blocked"}


@pytest.mark.parametrize("minimize", ["Pods", "WorkLost"])
def test_the_victims_are_the_optimum_where_most_evictions_fail_a_job(minimize):
    for seed in range(100):
        check_against_brute_force(Case(seed, minimize, in_jobs=0.9, backoff_limits=(0, 1)), seed)


def test_counting_devices_gives_the_decisions_and_reasons_that_allocating_them_does(monkeypatch):
    def decisions():
        return [decide(case.snapshot, case.preemptor) for case in map(Case, range(300))]

    def gist(decided):
        victims = decided.plan and [victim.pod.name for victim in decided.plan.victims]
        # Fragmented is said only of devices that can be counted, so the patch below removes it.
        reasons = [reason for reason in decided.reasons if reason.code != "Fragmented"]
        return decided.outcome, decided.node, reasons, victims

    counted = decisions()
    monkeypatch.setattr(DeviceFitter, "by_headcount", lambda *_: None)
    assert list(map(gist, counted)) == list(map(gist, decisions()))
    assert any(reason.code == "DevicesBusy" for each in counted for reason in each.reasons)
