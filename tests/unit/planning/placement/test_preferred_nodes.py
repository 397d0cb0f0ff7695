"""How nodes are ranked by a pod's preference, and which of them a burst of pods is given."""

from collections import Counter
from random import Random

import pytest

from makeway.fit.obstacle import StepLimit
from makeway.model.cluster import Cluster
from makeway.model.node import Node
from makeway.model.owners import Service
from makeway.model.policies.placement import PlacementPolicy
from makeway.model.reservations import PodAssignment, Reservation
from makeway.model.settings import Settings
from makeway.planning.placement.node_scoring import Rankings, preference_of
from makeway.planning.placement.nomination import PlacementCache, PlacementOutcome, PlacementPlanner
from makeway.planning.snapshot import Snapshot
from tests.unit.builders import NOW, build, node, pod

BOTH = ("NodeAffinity", "TaintToleration")
SPOT = {"key": "spot", "effect": "PreferNoSchedule"}
DRAINING = {"key": "draining", "effect": "PreferNoSchedule"}
LIKES_SPOT = [{**SPOT, "operator": "Exists"}]
FAST = {"fast": "yes"}


def prefers(**weights):
    terms = [
        {"weight": weight, "preference": {"matchExpressions": [{"key": key, "operator": "Exists"}]}}
        for key, weight in weights.items()
    ]
    return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}


def preference(subject, plugins=BOTH):
    policy = build(PlacementPolicy, "p", spec={"mode": "Enforce", "preferredFirst": plugins})
    return preference_of(subject, policy, Settings())


def tiers(nodes, subject, plugins=BOTH):
    ranked = Rankings().tiers(Cluster(nodes).nodes, preference(subject, plugins), StepLimit(100))
    return [" ".join(tier) for tier in ranked]


def choosing(plugin):
    return {"annotations": {"makeway.dev/preferred-plugin": plugin}}


def fan(name, **options):
    return pod(name, **{"cpu": 1, "affinity": prefers(fast=1), **options})


def place(objects, pods, *, reservations=(), random=None):
    snapshot = Snapshot(Cluster([*objects, node("plain", cpu=100)]), tuple(reservations), NOW)
    planner = PlacementPlanner(snapshot, PlacementCache(), random or Random(0))
    return [planner.place(each, preference(each)) for each in pods]


def nodes_of(placements):
    return [each.assignment and each.assignment.node for each in placements]


def test_weights_of_matching_terms_add_up():
    nodes = [node(name, labels=dict.fromkeys(name, "")) for name in ("a", "b", "c", "bc", "z")]

    assert tiers(nodes, pod("p", affinity=prefers(a=50, b=30, c=30))) == ["bc", "a", "b c"]


def test_nodes_that_all_tie_are_left_to_the_scheduler():
    nodes = [node("a", labels=FAST), node("b", labels=FAST, taints=[DRAINING])]

    assert tiers(nodes, fan("p")) == []
    assert tiers([], fan("p")) == []


def test_a_soft_taint_that_is_not_tolerated_breaks_a_tie():
    nodes = [node("a", labels=FAST, taints=[DRAINING]), node("b", labels=FAST), node("c")]

    assert tiers(nodes, fan("p")) == ["b", "a"]


def test_a_node_attracts_only_if_all_its_soft_taints_are_tolerated():
    nodes = [node("spot", taints=[SPOT]), node("both", taints=[SPOT, DRAINING]), node("plain")]

    assert tiers(nodes, pod("p", tolerations=LIKES_SPOT)) == ["spot"]


@pytest.mark.parametrize(
    ("plugins", "metadata", "expected"),
    [
        (BOTH, {}, ["both", "fast", "spot"]),
        (BOTH[::-1], {}, ["both", "spot", "fast"]),
        (BOTH[:1], {}, ["both fast"]),
        (BOTH[:1], choosing("TaintToleration"), ["both spot"]),
        ((), choosing("NodeAffinity"), ["both fast"]),
        (BOTH[:1], choosing("Unknown"), ["both fast"]),
    ],
)
def test_the_first_plugin_decides_unless_the_pod_names_one(plugins, metadata, expected):
    nodes = [
        node("fast", labels=FAST),
        node("spot", taints=[SPOT]),
        node("both", labels=FAST, taints=[SPOT]),
        node("plain"),
    ]

    assert tiers(nodes, fan("p", tolerations=LIKES_SPOT, metadata=metadata), plugins) == expected


NOT_STEERED = {
    "prefers nothing": pod("p"),
    "tolerates without naming the effect": pod("p", tolerations=[{"operator": "Exists"}]),
    "names a plugin that it has no preference for": fan("p", metadata=choosing("TaintToleration")),
    "has a node": fan("p", on="a"),
    "has another scheduler": fan("p", schedulerName="other"),
    "is in a gang": fan("p", labels={"makeway.dev/workload": "gang"}),
    "is a DaemonSet's": fan(
        "p", metadata={"ownerReferences": [{"kind": "DaemonSet", "controller": True}]}
    ),
}


@pytest.mark.parametrize("case", NOT_STEERED)
def test_a_pod_is_not_steered_that(case):
    assert preference(NOT_STEERED[case]) is None


def test_a_ranking_is_reused_and_follows_the_nodes():
    cluster, rankings = Cluster([node("a", labels=FAST), node("b"), node("c")]), Rankings()
    liking = preference(fan("p"))
    first = rankings.tiers(cluster.nodes, liking, StepLimit(100))

    cluster.put(node("c", cpu=8))
    assert rankings.tiers(cluster.nodes, preference(fan("twin")), StepLimit(100)) is first

    cluster.put(node("b", labels=FAST))
    cluster.remove(Node, "a")
    assert rankings.tiers(cluster.nodes, liking, StepLimit(100)) == (("b",),)


def test_a_burst_fills_each_tier_exactly():
    nodes = [node("best", cpu=2, labels={**FAST, "near": ""}), node("good", cpu=1, labels=FAST)]
    burst = [fan(f"p{n}", affinity=prefers(fast=1, near=1)) for n in range(4)]

    placements = place(nodes, burst)

    assert nodes_of(placements) == ["best", "best", "good", None]
    assert placements[-1].verdict is PlacementOutcome.PREFERRED_NODES_FULL


def test_a_node_too_small_for_one_pod_still_takes_a_smaller_one():
    burst = [fan("big", cpu=3), fan("small")]

    assert nodes_of(place([node("a", cpu=2, labels=FAST)], burst)) == [None, "a"]


NO_ROOM = {
    "full of lower priority": [node("a", cpu=1, labels=FAST), pod("low", on="a", cpu=1)],
    "tainted": [node("a", labels=FAST, taints=[{"key": "no", "effect": "NoSchedule"}])],
    "cordoned": [node("a", labels=FAST, unschedulable=True)],
    "not ready": [node("a", labels=FAST, ready=False)],
    "promised by the scheduler": [
        node("a", cpu=1, labels=FAST),
        pod("low", cpu=1, status={"nominatedNodeName": "a"}),
    ],
}


@pytest.mark.parametrize("case", NO_ROOM)
def test_a_node_is_not_nominated_that_is(case):
    assert nodes_of(place(NO_ROOM[case], [fan("p", priority=1000)])) == [None]


def test_reserved_room_is_taken_whatever_its_priority():
    reservation = Reservation(priority=0, assignments=(PodAssignment(pod("low", cpu=1), "a"),))
    burst = [fan("p", priority=1000), fan("q", priority=1000)]

    placements = place([node("a", cpu=2, labels=FAST)], burst, reservations=[reservation])

    assert nodes_of(placements) == ["a", None]


def test_a_hard_spread_reopens_a_node_as_the_burst_goes_on():
    spread = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
    options = {
        "labels": {"app": "web"},
        "affinity": prefers(fast=1, near=1),
        "topologySpreadConstraints": [{**spread, "labelSelector": {"matchLabels": {"app": "web"}}}],
    }
    nodes = [
        node("a", labels={"zone": "a", "near": "", **FAST}),
        node("b", labels={"zone": "b", **FAST}),
    ]

    placements = place(nodes, [fan(f"p{n}", **options) for n in range(4)])

    assert nodes_of(placements) == ["a", "b", "a", "b"]


def test_a_pod_that_cannot_be_predicted_does_not_stop_the_next():
    odd = fan("odd", resourceClaims=[{"name": "gpu", "resourceClaimName": "missing"}])

    placements = place([node("a", labels=FAST)], [odd, fan("p")])

    assert [each.verdict for each in placements] == [
        PlacementOutcome.UNPREDICTABLE,
        PlacementOutcome.NOMINATED,
    ]


def test_equal_nodes_get_equal_chances():
    # Full nodes in between would favour their neighbours in a scan from a random offset.
    nodes = [node(f"n{n}", cpu=1 if n in (0, 1, 2, 9) else 0, labels=FAST) for n in range(10)]
    subject, random, draws = fan("p"), Random(7), 1200

    counts = Counter(nodes_of(place(nodes, [subject], random=random))[0] for _ in range(draws))

    expected = draws / 4
    assert counts.keys() == {"n0", "n1", "n2", "n9"}
    # The 99.9th percentile of chi-squared with three degrees of freedom.
    assert sum((count - expected) ** 2 / expected for count in counts.values()) < 16.27


ZONE = "topology.kubernetes.io/zone"
WEB = {"app": "web"}
POOL = [
    node(f"{zone}{index}", cpu=32, labels={**FAST, ZONE: zone})
    for zone, size in (("a", 10), ("b", 1), ("c", 1))
    for index in range(size)
]


def soft_spread(key=ZONE):
    rule = {"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "ScheduleAnyway"}
    return {"topologySpreadConstraints": [{**rule, "labelSelector": {"matchLabels": WEB}}]}


def near(kind, app, key=ZONE, **term):
    term |= {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}
    terms = [{"weight": 10, "podAffinityTerm": term}]
    wish = {kind: {"preferredDuringSchedulingIgnoredDuringExecution": terms}}
    return {"affinity": prefers(fast=1) | wish}


def zones_of(objects, replicas, **options):
    burst = [fan(f"p{n}", labels=WEB, **options) for n in range(replicas)]
    return Counter(name[0] for name in nodes_of(place(objects, burst)))


DB = pod("db", on="b0", labels={"app": "db"})
OTHERS_DB = pod("db", on="c0", namespace="other", labels={"app": "db"})
AMONG_EQUALS = {
    "a soft spread": ([], 24, soft_spread(), {"a": 8, "b": 8, "c": 8}),
    "a soft spread over running replicas": (
        [pod(f"old{n}", on="a3", labels=WEB) for n in range(2)],
        4,
        soft_spread(),
        {"b": 2, "c": 2},
    ),
    "a soft spread, with a node that lacks the key": (
        [node("x", labels=FAST)],
        6,
        soft_spread(),
        {"a": 2, "b": 2, "c": 2},
    ),
    "a soft spread, with a full zone": (
        [pod("big", on="b0", cpu=31)],
        9,
        soft_spread(),
        {"a": 4, "b": 1, "c": 4},
    ),
    "anti-affinity": ([], 6, near("podAntiAffinity", "web"), {"a": 2, "b": 2, "c": 2}),
    "affinity": ([DB, OTHERS_DB], 5, near("podAffinity", "db"), {"b": 5}),
    "affinity, before the built-in spread": (
        [DB, build(Service, "web", spec={"selector": WEB})],
        5,
        near("podAffinity", "db"),
        {"b": 5},
    ),
    "affinity to any namespace": (
        [OTHERS_DB],
        5,
        near("podAffinity", "db", namespaceSelector={}),
        {"c": 5},
    ),
    "affinity, where a spread ties": ([DB], 1, soft_spread() | near("podAffinity", "db"), {"b": 1}),
}


@pytest.mark.parametrize("case", AMONG_EQUALS)
def test_equally_preferred_nodes_are_chosen_by(case):
    others, replicas, options, expected = AMONG_EQUALS[case]

    assert zones_of([*POOL, *others], replicas, **options) == expected


def test_replicas_without_constraints_get_the_schedulers_built_in_spread():
    nodes = [node(f"n{index}", labels=FAST) for index in range(8)]
    service = build(Service, "web", spec={"selector": WEB})

    placements = place([*nodes, service], [fan(f"p{n}", labels=WEB) for n in range(8)])

    assert len(set(nodes_of(placements))) == 8


def test_a_soft_spread_does_not_outrank_the_preference():
    nodes = [node("a0", labels={**FAST, ZONE: "a"}), node("b0", labels={ZONE: "b"})]

    assert zones_of(nodes, 4, **soft_spread()) == {"a": 4}
