"""Which pods get a policy's spread constraints, and whom those count."""

import msgspec
import pytest

from makeway.model.cluster import Cluster
from makeway.model.kueue import KueueWorkload
from makeway.model.owners import Job, ReplicaSet, ReplicationController, Service, StatefulSet
from makeway.model.policies.placement import PlacementPolicy
from makeway.model.workloads import Workload
from makeway.planning.placement.default_spread import default_spread, missing_topology_keys
from tests.unit.builders import build, node, pod

ZONE, HOST = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
HARD = {"maxSkew": 1, "topologyKey": "rack", "whenUnsatisfiable": "DoNotSchedule"}
LABELS = {"app": "web", "tier": "front", "pod-template-hash": "abc"}
WEB = build(Service, "web", spec={"selector": {"app": "web"}})


def policy(*constraints, **spec):
    spec = {"mode": "Enforce", "defaultSpread": constraints or [HARD], **spec}
    return build(PlacementPolicy, "p", spec=spec)


def service(name, selector, namespace=None):
    return build(Service, name, namespace, spec={"selector": selector})


def owned_by(kind, api_version="apps/v1", uid="uid-owner"):
    reference = {"apiVersion": api_version, "kind": kind, "name": "owner", "uid": uid}
    return {"ownerReferences": [{**reference, "controller": True}]}


def selectors(objects, subject, rule=None):
    given = default_spread(Cluster(objects), subject, rule or policy())
    return [msgspec.json.decode(msgspec.json.encode(each.label_selector)) for each in given]


@pytest.mark.parametrize(
    ("kind", "api_version", "selector"),
    [
        (ReplicaSet, "apps/v1", {"matchLabels": {"tier": "front"}}),
        (StatefulSet, "apps/v1", {"matchLabels": {"tier": "front"}}),
        (Job, "batch/v1", {"matchLabels": {"tier": "front"}}),
        (ReplicationController, "v1", {"tier": "front"}),
    ],
)
def test_the_selector_joins_the_owners_and_the_services(kind, api_version, selector):
    owner = build(kind, "owner", spec={"selector": selector})
    subject = pod("p", labels=LABELS, metadata=owned_by(kind.__name__, api_version))

    assert selectors([owner, WEB], subject) == [{"matchLabels": {"app": "web", "tier": "front"}}]


def test_an_owners_expressions_are_kept():
    selector = {"matchExpressions": [{"key": "tier", "operator": "In", "values": ["front"]}]}
    owner = build(ReplicaSet, "owner", spec={"selector": selector})

    assert selectors([owner], pod("p", labels=LABELS, metadata=owned_by("ReplicaSet"))) == [
        selector
    ]


def test_only_the_services_that_select_the_pod_count():
    services = [
        WEB,
        service("front", {"tier": "front"}),
        service("back", {"app": "web", "tier": "back"}),
        service("external", None),
        service("theirs", {"pod-template-hash": "abc"}, "other"),
    ]

    assert selectors(services, pod("p", labels=LABELS)) == [
        {"matchLabels": {"app": "web", "tier": "front"}}
    ]


@pytest.mark.parametrize(
    "cached", [[], [build(StatefulSet, "owner", spec={"selector": {"matchLabels": {"old": "1"}}})]]
)
def test_an_owner_that_the_cache_lacks_is_read_off_the_pod(cached):
    labels = {"app": "db", "apps.kubernetes.io/pod-index": "0", "controller-revision-hash": "1"}
    subject = pod("db-0", labels=labels, metadata=owned_by("StatefulSet", uid="recreated"))

    assert selectors(cached, subject) == [{"matchLabels": {"app": "db"}}]


def test_match_label_keys_narrow_the_selector():
    rule = policy({**HARD, "matchLabelKeys": ["app", "tier", "absent"]})

    (given,) = default_spread(Cluster([WEB]), pod("p", labels=LABELS), rule)

    assert given.label_selector.match_labels == {"app": "web", "tier": "front"}
    assert given.match_label_keys == ()


LEFT_ALONE = {
    "belongs to nothing": {"labels": {"app": "lone"}},
    "has an owner of another kind": {"labels": {"a": "b"}, "metadata": owned_by("Job", "x.io/v1")},
    "has its own constraint": {"topologySpreadConstraints": [HARD]},
    "has a node": {"on": "a"},
    "is a DaemonSet's": {"metadata": owned_by("DaemonSet")},
    "has Kueue's topology gate": {"schedulingGates": [{"name": "kueue.x-k8s.io/topology"}]},
    "asks Kueue for a topology": {
        "metadata": {"annotations": {"kueue.x-k8s.io/podset-required-topology": "rack"}}
    },
    "is in a Workload yet to come": {"labels": {**LABELS, "makeway.dev/workload": "later"}},
}


@pytest.mark.parametrize("case", LEFT_ALONE)
def test_a_pod_is_left_alone_that(case):
    assert selectors([WEB], pod("p", **{"labels": LABELS, **LEFT_ALONE[case]})) == []


@pytest.mark.parametrize(
    ("request_", "constraints"), [(None, 1), ({"required": "rack"}, 0), ({"preferred": "rack"}, 0)]
)
def test_a_gang_is_spread_only_without_a_topology_request(request_, constraints):
    pod_set = {"name": "main", "count": 2} | ({"topologyRequest": request_} if request_ else {})
    gang = build(Workload, "gang", spec={"podSets": [pod_set]})
    member = pod("p", labels={**LABELS, "makeway.dev/workload": "gang"})

    assert len(selectors([WEB, gang], member)) == constraints


@pytest.mark.parametrize(
    ("own", "zones", "expected"),
    [
        (HARD, True, [("rack", 1), (HOST, 3), (ZONE, 5)]),
        (HARD, False, [("rack", 1), (HOST, 3)]),
        ({**HARD, "topologyKey": ZONE}, True, [(ZONE, 1), (HOST, 3), (ZONE, 5)]),
        (
            {"maxSkew": 2, "topologyKey": ZONE, "whenUnsatisfiable": "ScheduleAnyway"},
            True,
            [(ZONE, 2), (HOST, 3)],
        ),
    ],
)
def test_the_built_in_constraints_can_be_kept(own, zones, expected):
    cluster = Cluster([WEB, node("a", labels={ZONE: "z"} if zones else {})])

    given = default_spread(cluster, pod("p", labels=LABELS), policy(own, keepBuiltInSpread=True))

    assert [(each.topology_key, each.max_skew) for each in given] == expected


def test_keys_that_no_node_has_are_found():
    rule = policy(HARD, {**HARD, "topologyKey": ZONE})

    assert missing_topology_keys(Cluster([node("a", labels={ZONE: "z"})]), rule) == ["rack"]


SOFT = {**HARD, "whenUnsatisfiable": "ScheduleAnyway"}
RACK, BOTH = {"rack": "r"}, {"rack": "r", ZONE: "z"}
CONTROL_PLANE = {"taints": [{"key": "control-plane", "effect": "NoSchedule"}]}
PARTLY_LABELLED = {
    "one node has a zone": ([BOTH, RACK, RACK, RACK], {}, ["rack", HOST]),
    "one node has a rack": ([BOTH, {}, {}, {}], {}, []),
    "no node has a rack": ([{ZONE: "z"}], {}, []),
    "one node in fifty has no label": ([BOTH] * 49 + [{}], {}, ["rack", HOST, ZONE]),
    "the pod selects the labelled nodes": (
        [BOTH, {}, {}, {}],
        {"nodeSelector": RACK},
        ["rack", HOST, ZONE],
    ),
    "the pod selects the unlabelled node": (
        [BOTH] * 49 + [{"pool": "new"}],
        {"nodeSelector": {"pool": "new"}},
        [],
    ),
    "the pod's pool has no node yet": (
        [BOTH],
        {"nodeSelector": {"pool": "new"}},
        ["rack", HOST, ZONE],
    ),
}


@pytest.mark.parametrize("case", PARTLY_LABELLED)
def test_a_soft_constraint_is_left_out_where_it_would_crowd_the_labelled_nodes(case):
    labels, spec, expected = PARTLY_LABELLED[case]
    nodes = [node(f"n{index}", labels=each) for index, each in enumerate(labels)]
    subject = pod("p", labels=LABELS, **spec)

    given = default_spread(Cluster([WEB, *nodes]), subject, policy(SOFT, keepBuiltInSpread=True))

    assert [each.topology_key for each in given] == expected


def test_an_unlabelled_node_counts_once_the_pod_may_use_it():
    cluster = Cluster([WEB, node("a", labels=RACK), node("b", **CONTROL_PLANE)])
    assert default_spread(cluster, pod("p", labels=LABELS), policy(SOFT))

    cluster.put(node("b"))
    assert not default_spread(cluster, pod("p", labels=LABELS), policy(SOFT))


@pytest.mark.parametrize(
    ("sibling", "constraints"),
    [(None, 1), ({}, 1), ({"topologyAssignment": {"levels": [HOST]}}, 0)],
)
def test_a_pod_that_kueue_admits_is_spread_unless_kueue_pins_its_siblings(sibling, constraints):
    gates = [{"name": f"kueue.x-k8s.io/{name}"} for name in ("admission", "topology")]
    owned = {"labels": LABELS, "metadata": owned_by("ReplicaSet")}
    objects = []
    if sibling is not None:
        status = {"admission": {"podSetAssignments": [sibling]}}
        metadata = owned_by("Pod", "v1", uid="uid-first")
        workload = build(KueueWorkload, "first", metadata=metadata, status=status)
        objects = [workload, pod("first", on="a", **owned)]

    assert len(selectors(objects, pod("p", schedulingGates=gates, **owned))) == constraints
