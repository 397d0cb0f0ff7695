"""Where `pack` sends a pod, and which devices count as stranded."""

from random import Random

import pytest

from makeway.fit.fitter import Fitter
from makeway.fit.obstacle import StepLimit
from makeway.fit.whatif import assume, vacate
from makeway.model.cluster import Cluster
from makeway.model.node import Node
from makeway.model.policies.placement import PlacementPolicy
from makeway.model.settings import Settings
from makeway.planning.placement import fragmentation
from makeway.planning.placement.node_scoring import preference_of
from makeway.planning.placement.nomination import PlacementCache, PlacementOutcome, PlacementPlanner
from makeway.planning.placement.stranded_devices import DeviceTotals, stranded_devices
from makeway.planning.snapshot import Snapshot
from tests.unit import device_builders as dra
from tests.unit.builders import NOW, build, node, pod

GPU, ZONE, WEB = "example.com/gpu", "topology.kubernetes.io/zone", {"app": "web"}


class Plugin:
    kind, objects = GPU, ()

    def node(self, name, gpus=8, cpu=64, **options):
        return [node(name, cpu=cpu, memory="256Gi", allocatable={GPU: gpus}, **options)]

    def pod(self, name, gpus=1, requests=None, **options):
        return pod(name, requests={GPU: gpus, **(requests or {})}, **{"cpu": 1, **options})

    def running(self, on, gpus, **options):
        return [self.pod(f"on-{on}", gpus, on=on, **options)]


class Dra:
    kind = dra.DRIVER
    objects = (dra.device_class(), *(dra.template(f"x{n}", dra.request(n)) for n in range(1, 17)))

    def node(self, name, gpus=8, cpu=64, **options):
        return [node(name, cpu=cpu, memory="256Gi", **options), dra.resource_slice(name, gpus)]

    def pod(self, name, gpus=1, **options):
        return dra.device_pod(name, f"x{gpus}", **{"cpu": 1, **options})

    def running(self, on, gpus, **options):
        return dra.holder(f"on-{on}", range(gpus), on=on, **{"cpu": 1, **options})


@pytest.fixture(params=[Plugin(), Dra()], ids=["plugin", "dra"])
def gpus(request):
    return request.param


def preference(subject, **spec):
    policy = build(PlacementPolicy, "p", spec={"mode": "Enforce", "pack": True, **spec})
    return preference_of(subject, policy, Settings())


def plan(cluster, pods, cache=None, **spec):
    planner = PlacementPlanner(Snapshot(cluster, (), NOW), cache or PlacementCache(), Random(0))
    return [planner.place(each, preference(each, **spec)) for each in pods]


def cluster_of(*groups):
    return Cluster(obj for group in groups for obj in group)


def packed(cluster, *pods, **spec):
    return [each.assignment and each.assignment.node for each in plan(cluster, pods, **spec)]


def test_a_burst_fills_one_node_before_it_starts_on_the_next(gpus):
    cluster = cluster_of(gpus.objects, *(gpus.node(name, 4) for name in "abc"))

    placements = plan(cluster, [gpus.pod(f"p{n}") for n in range(13)])

    assert "".join(each.assignment.node for each in placements[:12]) == "aaaabbbbcccc"
    assert placements[12].verdict is PlacementOutcome.NO_ROOM


@pytest.mark.parametrize(("asked", "expected"), [(1, "d"), (2, "c"), (4, "b"), (8, "a")])
def test_a_pod_takes_the_gap_of_its_own_size(gpus, asked, expected):
    used = [gpus.running("b", 4), gpus.running("c", 6), gpus.running("d", 7)]
    cluster = cluster_of(gpus.objects, *map(gpus.node, "abcd"), *used)

    assert packed(cluster, gpus.pod("p", asked)) == [expected]


@pytest.mark.parametrize("used", range(1, 8))
def test_an_empty_node_is_kept_whole(gpus, used):
    cluster = cluster_of(gpus.objects, *map(gpus.node, "ab"), gpus.running("b", used))

    assert packed(cluster, gpus.pod("p")) == ["b"]


@pytest.mark.parametrize(
    ("other", "own"),
    [
        ({"cpu": 55}, {"cpu": 8}),
        ({"requests": {"memory": "224Gi"}}, {"requests": {"memory": "32Gi"}}),
    ],
)
def test_a_pod_does_not_take_the_last_cpu_or_memory_beside_free_devices(gpus, other, own):
    used = [gpus.running("a", 4), [pod("other", on="a", **other)], gpus.running("b", 2)]
    cluster = cluster_of(gpus.objects, *map(gpus.node, "ab"), *used)

    assert packed(cluster, gpus.pod("p", **own)) == ["b"]


def test_a_pod_without_devices_is_packed_only_if_the_policy_says_so(gpus):
    hungry = pod("hungry", cpu=60)
    used = [gpus.running("a", 1, cpu=4), gpus.running("c", 8, cpu=4)]
    cluster = cluster_of(gpus.objects, *map(gpus.node, "abc"), *used)

    assert preference(hungry) is None
    assert packed(cluster, hungry, packAllPods=True) == ["c"]


@pytest.mark.parametrize(("other", "expected"), [({}, "small"), ({"cpu": 8}, "tight")])
def test_it_starts_on_the_node_whose_cpu_other_pods_would_use_up(gpus, other, expected):
    nodes = [gpus.node("full", 1), gpus.node("small", 2), gpus.node("tight", 8, cpu=66)]
    used = [gpus.running("full", 1, cpu=8), [pod("other", on="full", **other)] if other else []]
    cluster = cluster_of(gpus.objects, *nodes, *used)
    assert packed(cluster, gpus.pod("p", cpu=8)) == [expected]

    for obj in gpus.node("begun", 8, cpu=66) + list(gpus.running("begun", 1, cpu=8)):
        cluster.put(obj)
    assert packed(cluster, gpus.pod("p", cpu=8)) == ["begun"]


def test_where_all_nodes_are_alike_other_pods_do_not_make_it_start_on_an_empty_one(gpus):
    nodes = [gpus.node(name, cpu=64) for name in ("begun", "empty")]
    used = [gpus.running("begun", 1, cpu=4), [pod("other", on="begun", cpu=22)]]

    assert packed(cluster_of(gpus.objects, *nodes, *used), gpus.pod("p", cpu=8)) == ["begun"]


def test_a_scarce_model_is_left_to_the_pods_that_need_it(gpus):
    rare = {"model": "rare"}
    nodes = [gpus.node("a", 2, labels=rare), *map(gpus.node, "bc")]
    used = [gpus.running("a", 1, nodeSelector=rare), gpus.running("b", 1)]

    assert packed(cluster_of(gpus.objects, *nodes, *used), gpus.pod("p")) == ["b"]


FAST = {"matchExpressions": [{"key": "fast", "operator": "Exists"}]}
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
LIKES_FAST = {"affinity": {"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": FAST}]}}}
SIBLINGS = {"topologyKey": ZONE, "labelSelector": {"matchLabels": WEB}}
APART = {"podAntiAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": SIBLINGS}]}}


def spread(when, skew=1):
    return {"topologySpreadConstraints": [{**SIBLINGS, "maxSkew": skew, "whenUnsatisfiable": when}]}


COMES_FIRST = {
    "a node selector": ({"nodeSelector": {ZONE: "2"}}, {}),
    "a hard spread": (spread("DoNotSchedule"), {}),
    "a soft spread": (spread("ScheduleAnyway"), {}),
    "preferred anti-affinity": ({"affinity": APART}, {}),
    "preferredFirst": (LIKES_FAST, {"preferredFirst": ["NodeAffinity"]}),
    "a preference that the policy does not list": (LIKES_FAST, {}),
}


def two_zones(gpus, **options):
    second = {ZONE: "2", "fast": ""}
    nodes = [gpus.node(name, labels=second) for name in "bc"]
    used = [gpus.running("a", 7, labels=WEB), gpus.running("c", 1)]
    return cluster_of(gpus.objects, gpus.node("a", labels={ZONE: "1"}, **options), *nodes, *used)


@pytest.mark.parametrize("case", COMES_FIRST)
def test_packing_comes_after(gpus, case):
    options, spec = COMES_FIRST[case]

    assert packed(two_zones(gpus), gpus.pod("p", labels=WEB), **spec) == ["a"]
    assert packed(two_zones(gpus), gpus.pod("p", labels=WEB, **options), **spec) == ["c"]


def test_packing_avoids_a_soft_taint_and_uses_the_skew_that_a_pod_allows(gpus):
    tainted = two_zones(gpus, taints=[{"key": "old", "effect": "PreferNoSchedule"}])
    lenient = gpus.pod("p", labels=WEB, **spread("ScheduleAnyway", skew=2))

    assert packed(tainted, gpus.pod("p")) == ["c"]
    assert packed(two_zones(gpus), lenient) == ["a"]


def test_a_pod_is_packed_elsewhere_when_its_preferred_nodes_are_full(gpus):
    nodes = [gpus.node("a", 1, labels={"fast": ""}), *map(gpus.node, "bc")]
    cluster = cluster_of(gpus.objects, *nodes, gpus.running("c", 2))
    burst = [gpus.pod(name, **LIKES_FAST) for name in "pq"]

    assert packed(cluster, *burst, preferredFirst=["NodeAffinity"]) == ["a", "c"]


def test_a_share_goes_to_the_device_that_it_fills():
    shared = [dra.device("gpu-0", capacity={"memory": "80Gi"}, shared=True)]
    nodes = [(node(name), dra.resource_slice(name, shared)) for name in "abcd"]
    used = {"b": "20Gi", "c": "50Gi", "d": "60Gi"}
    holders = [dra.holder(f"on-{on}", [0], on=on, share={"memory": n}) for on, n in used.items()]
    template = dra.template("share", dra.request(capacity={"memory": "30Gi"}))
    cluster = cluster_of([dra.device_class(), template], *nodes, *holders)

    burst = [dra.device_pod(name, "share") for name in "pqrs"]

    assert packed(cluster, *burst) == ["c", "b", "b", "a"]


def test_a_partition_goes_to_a_device_that_is_partitioned_already():
    devices, counters = dra.mig_gpus(1)
    nodes = [(node(name), dra.resource_slice(name, devices, counters=counters)) for name in "ab"]
    small = f"device.attributes['{dra.DRIVER}'].?profile.orValue('') == '1g.5gb'"
    template = dra.template("small", dra.request(1, small))
    used = dra.holder("old", ["gpu-0-mig-3g-20gb-4"], on="b")
    cluster = cluster_of([dra.device_class(), template], *nodes, used)

    assert packed(cluster, dra.device_pod("p", "small")) == ["b"]
    assert stranded_devices(cluster) == [DeviceTotals(dra.DRIVER, total=2, free=1, stranded=0)]


def test_a_pod_that_ranks_its_devices_is_left_to_the_scheduler():
    ranked = dra.first_available(dra.request(4, name="many"), dra.request(1, name="few"))
    cluster = cluster_of(Dra.objects, [dra.template("ranked", ranked)], Dra().node("a"))

    (placement,) = plan(cluster, [dra.device_pod("p", "ranked")])

    assert (placement.verdict, placement.assignment) == (PlacementOutcome.NOT_STEERED, None)


@pytest.mark.parametrize("seed", range(5))
def test_under_churn_a_pod_is_nominated_exactly_when_some_node_fits(gpus, seed):
    random, cache = Random(seed), PlacementCache()
    cluster = cluster_of(gpus.objects)
    for step in range(120):
        name = f"n{random.randrange(6)}"
        if name not in cluster.nodes:
            for obj in gpus.node(name, random.choice([2, 8]), cpu=random.choice([16, 64])):
                cluster.put(obj)
        elif random.random() < 0.3:
            for leaving in cluster.pods_on(name).values():
                vacate(cluster, leaving)
            if random.random() < 0.3:
                cluster.remove(Node, name)
        new = gpus.pod(f"p{step}", random.choice([1, 1, 2, 4, 8]), cpu=random.choice([1, 8, 20]))
        fitter = Fitter(cluster, new, StepLimit(10**6))
        fitting = {name for name, state in cluster.states.items() if fitter.fits(state)}

        (placement,) = plan(cluster, [new], cache)

        assert placement.assignment.node in fitting if fitting else not placement.assignment
        if fitting and random.random() < 0.8:
            assume(cluster, placement.assignment, StepLimit(10**6))


def test_equal_nodes_are_scored_once(monkeypatch):
    scored, stranded = [], fragmentation.Fragmentation.stranded
    monkeypatch.setattr(
        fragmentation.Fragmentation, "stranded", lambda *a: scored.append(a) or stranded(*a)
    )
    cluster = cluster_of(*(Plugin().node(f"n{index}") for index in range(1000)))

    assert len(set(packed(cluster, *(Plugin().pod(f"p{n}") for n in range(16))))) == 2
    assert len(scored) < 100


def stranded(gpus, *groups):
    (totals,) = stranded_devices(cluster_of(gpus.objects, *map(gpus.node, "abc"), *groups))
    assert totals.kind == gpus.kind
    return totals.free, totals.stranded


def test_devices_are_stranded_where_the_largest_pod_would_not_fit(gpus):
    used = [gpus.running("a", 1), gpus.running("b", 3)]

    assert stranded(gpus) == (24, 0)
    assert stranded(gpus, *used) == (20, 0)
    assert stranded(gpus, *used, [gpus.pod("waits", 6)]) == (20, 5)
    assert stranded(gpus, *used, gpus.running("c", 8)) == (12, 12)
    assert stranded(gpus, *used, [gpus.pod("fits-no-node", 16)]) == (20, 0)


def test_devices_are_stranded_where_no_pod_would_find_cpu(gpus):
    assert stranded(gpus, gpus.running("a", 1, cpu=4), [pod("other", on="b", cpu=61)]) == (23, 8)


def test_the_devices_of_a_node_that_takes_no_pods_are_not_free(gpus):
    assert stranded(gpus, gpus.node("a", unschedulable=True), gpus.node("b", ready=False)) == (8, 0)


def test_a_device_under_a_taint_rule_is_neither_free_nor_stranded():
    gpus = Dra()
    cluster = cluster_of(gpus.objects, gpus.node("a"), [gpus.pod("waits", 7)])
    assert stranded_devices(cluster) == [DeviceTotals(dra.DRIVER, total=8, free=8, stranded=0)]
    cluster.put(dra.taint_rule(device="gpu-0"))
    assert stranded_devices(cluster) == [DeviceTotals(dra.DRIVER, total=7, free=7, stranded=0)]
