"""The allocator against brute force, and its obstacles against every set of victims."""

import random
from collections import Counter
from itertools import combinations, product

import pytest
from msgspec.structs import replace

from makeway.fit.dra import DeviceFitter, release_claims
from makeway.fit.obstacle import StepLimit
from makeway.model.cluster import Cluster
from makeway.model.reasons import Code
from tests.unit.builders import node, pod
from tests.unit.device_builders import (
    DRIVER,
    allocated_claim,
    device,
    device_class,
    device_pod,
    first_available,
    request,
    resource_slice,
    template,
)

CAPACITY = 4


def joined(lists):
    return [item for each in lists for item in each]


class Layout:
    """A random node in plain numbers, which brute force reads without any of makeway's code."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        sharing, partitioning = rng.choice([0, 0, 0.4, 1]), rng.choice([0, 0, 0.6, 1])
        variety = rng.choice([1, 2, 3])
        self.counters = {(group, name): rng.choice([2, 3]) for group in "st" for name in "uv"}
        self.devices = []
        for _ in range(rng.randint(2, 6)):
            groups = rng.choice(["s", "t", "s", "t", "st"]) if rng.random() < partitioning else ""
            uses = {(g, n): rng.choice([1, 1, 2]) for g in groups for n in rng.choice(["u", "uv"])}
            attributes = {"kind": rng.randrange(variety), "numa": rng.randrange(variety)}
            self.devices.append({**attributes, "shared": rng.random() < sharing, "uses": uses})
        self.pods = [f"p{i}" for i in range(rng.randint(1, 4))]
        self.holds = []
        for index, each in enumerate(self.devices):
            for _ in range(rng.choice([0, 1, 2] if each["shared"] else [0, 1, 1])):
                keepers = set(rng.choices([*self.pods * 4, "machine"], k=rng.choice([1, 1, 2])))
                self.holds.append((index, rng.randint(1, 2), keepers))
        self.claims = [self.claim(variety) for _ in range(rng.choice([1, 1, 2]))]

    def claim(self, variety):
        rng = self.rng

        def way():
            kind = rng.choice([None, rng.randrange(variety)])
            return {"count": rng.choice([1, 1, 2, 3]), "kind": kind, "share": rng.randint(1, 3)}

        requests = [[way() for _ in range(rng.choice([1, 1, 2]))] for _ in range(rng.randint(1, 2))]
        rule = rng.choice([None, None, "matchAttribute", "distinctAttribute"])
        return requests, rule, rng.choice([range(len(requests)), [0]])

    def feasible(self, gone):
        held = [(index, share) for index, share, keepers in self.holds if not keepers <= gone]
        choices = [self.allocations(held, *claim) for claim in self.claims]
        return any(self.allowed(held, joined(picks)) for picks in product(*choices))

    def allocations(self, held, requests, rule, scope):
        def picks(ways):
            for way in ways:
                pool = [i for i, d in enumerate(self.devices) if way["kind"] in (None, d["kind"])]
                for chosen in combinations(pool, way["count"]):
                    yield [(index, way["share"]) for index in chosen]

        found = []
        for each in product(*map(picks, requests)):
            values = [self.devices[index]["numa"] for r in scope for index, _ in each[r]]
            wanted = {"matchAttribute": 1, "distinctAttribute": len(values)}.get(rule)
            if wanted in (None, len(set(values))) and self.allowed(held, joined(each)):
                found.append(joined(each))
        return found

    def allowed(self, held, picked):
        uses = held + picked
        for index in {index for index, _ in picked}:
            shares = [share for other, share in uses if other == index]
            if sum(shares) > CAPACITY if self.devices[index]["shared"] else len(shares) > 1:
                return False
        consumed = Counter()
        for index in {index for index, _ in uses}:
            consumed.update(self.devices[index]["uses"])
        fresh = {index for index, _ in picked} - {index for index, _ in held}
        return not any(self.devices[index]["uses"] for index in fresh) or all(
            amount <= self.counters[counter] for counter, amount in consumed.items()
        )

    def consistent(self):
        """False if counters are overdrawn by shared devices, which then work only while held."""
        consumed = Counter()
        for index in {index for index, _, _ in self.holds}:
            consumed.update(self.devices[index]["uses"])
        shared = any(self.devices[index]["shared"] for index, _, _ in self.holds)
        return not shared or consumed <= Counter(self.counters)

    def cluster(self):
        def by_set(amounts):
            return {g: {n: a for (h, n), a in amounts.items() if h == g} for g, _ in amounts}

        devices = [
            device(
                f"gpu-{index}",
                attributes={"kind": each["kind"], "numa": each["numa"]},
                capacity={"memory": CAPACITY},
                counters=by_set(each["uses"]),
                shared=each["shared"],
            )
            for index, each in enumerate(self.devices)
        ]
        # Counter sets in a slice of their own: the shape of 1.35 and later.
        objects = [
            resource_slice("n", devices, slices=2),
            resource_slice("n", [], name="counters", counters=by_set(self.counters), slices=2),
        ]
        consumers = {name: pod(name, on="n") for name in self.pods}
        objects += consumers.values()
        consumers["machine"] = {"resource": "machines", "name": "machine", "uid": "1"}
        for number, (index, share, keepers) in enumerate(self.holds):
            share = {"memory": share} if self.devices[index]["shared"] else None
            by = [consumers[name] for name in keepers]
            objects.append(allocated_claim(f"held-{number}", [index], on="n", by=by, share=share))
        objects += [self.template(f"t{i}", *claim) for i, claim in enumerate(self.claims)]
        return Cluster([replace(node("n"), kubelet_minor=36), device_class(), *objects])

    @staticmethod
    def template(name, requests, rule, scope):
        def exact(name, way):
            kinds = [] if way["kind"] is None else [way["kind"]]
            selectors = [f"device.attributes['{DRIVER}'].kind == {kind}" for kind in kinds]
            return request(way["count"], *selectors, name=name, capacity={"memory": way["share"]})

        listed = [
            first_available(*(exact(f"w{j}", w) for j, w in enumerate(ways)), name=f"r{i}")
            if len(ways) > 1
            else exact(f"r{i}", ways[0])
            for i, ways in enumerate(requests)
        ]
        constraint = {rule: f"{DRIVER}/numa", "requests": [f"r{i}" for i in scope]}
        return template(name, *listed, constraints=[constraint] if rule else [])

    def subject(self):
        return device_pod("urgent", *(f"t{i}" for i in range(len(self.claims))))


def keys(names):
    return {f"default/{name}" for name in names}


def check(seed):
    """Returns whether the pod fits now, and whether it does with every pod gone."""
    layout = Layout(seed)
    cluster, subject = layout.cluster(), layout.subject()
    fitter, state = DeviceFitter(cluster, subject, StepLimit(10**7)), cluster.states["n"]
    sizes = range(len(layout.pods) + 1)
    subsets = [frozenset(each) for size in sizes for each in combinations(layout.pods, size)]
    feasible = {gone: layout.feasible(gone) for gone in subsets}

    for gone in subsets:
        found = fitter.obstacles(state, keys(gone))
        if found and found[0].reason.code is Code.UNMODELLED:  # the scheduler itself would differ
            return None
        assert (not found) == feasible[gone], (seed, gone)
        for obstacle, more in product(found, subsets):
            assert not obstacle.freeable.keys() & keys(gone), (seed, gone)
            if more > gone and feasible[more] and layout.consistent():
                given = sum(obstacle.freeable.get(key, 0) for key in keys(more))
                assert given >= obstacle.need, (seed, gone, more, obstacle)

    gone = layout.rng.choice(subsets)
    world = cluster.fork()
    for name in gone:
        release_claims(world, world.pods[f"default/{name}"])
    after = DeviceFitter(world, subject, StepLimit(10**7))
    assert after.fits(world.states["n"]) == feasible[gone], (seed, gone)
    if claims := after.allocate(world.states["n"]):
        picked = [
            (
                int(result.device[4:]),
                int((result.consumed_capacity or {"memory": "0n"})["memory"][:-1]) // 10**9,
            )
            for claim in claims
            for result in claim.devices
        ]
        held = [(index, share) for index, share, keepers in layout.holds if not keepers <= gone]
        assert layout.allowed(held, picked), (seed, gone)
    return feasible[subsets[0]], feasible[subsets[-1]]


@pytest.mark.parametrize("start", range(0, 1500, 500))
def test_verdicts_equal_brute_force_and_no_obstacle_hides_a_plan(start):
    outcomes = Counter(check(seed) for seed in range(start, start + 500))
    assert min(outcomes[True, True], outcomes[False, True], outcomes[False, False]) >= 25
    assert outcomes[None] <= 50
