"""Each filter's obstacle: its reason, how much is missing, and whose going would help."""

import pytest

from makeway.fit.obstacle import StepLimit
from makeway.fit.pod_affinity import retried_late
from makeway.fit.whatif import assume, vacate
from makeway.model.cluster import Cluster
from makeway.model.core import Namespace
from makeway.model.node import Node
from makeway.model.reasons import Code
from makeway.model.reservations import PodAssignment
from tests.unit.builders import build, node, pod
from tests.unit.device_builders import device_class, resource_slice
from tests.unit.fit.fit_builders import fitter, fitting, in_the_way, refusal

WEB = {"app": "web"}
LEAVING = {"deletionTimestamp": "2030-01-01T00:00:00Z"}
DEFAULT = {"kubernetes.io/metadata.name": "default"}
GPU = "example.com/gpu"
HOLD = frozenset({"hold"})
ZONES = [node(name, labels={"zone": zone}) for name, zone in zip("abc", "xxy", strict=True)]


def terms(kind, selector=None, **term):
    term = {"topologyKey": "zone", "labelSelector": selector or {"matchLabels": WEB}, **term}
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def web(name, on="", **fields):
    return pod(name, on=on, labels=WEB, **fields)


def spreading(spec=None, **rule):
    base = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
    rule = {**base, "labelSelector": {"matchLabels": WEB}, **rule}
    return web("new", topologySpreadConstraints=[rule], **(spec or {}))


def test_each_short_resource_is_an_obstacle_of_its_own():
    cards = {"example.com/card": 1}
    objects = [
        node("a", cpu=4, allocatable=cards),
        pod("big", on="a", cpu=3),
        pod("leaving", on="a", cpu=1, requests=cards, metadata=LEAVING),
        pod("done", on="a", cpu=4, status={"phase": "Succeeded"}),
    ]
    subject = pod("new", cpu=2, requests=cards)
    assert in_the_way(objects, subject) == [
        (Code.INSUFFICIENT, 2000, {"big": 3000, "leaving": 1000}),
        (Code.INSUFFICIENT, 1, {"leaving": 1}),
    ]
    assert in_the_way(objects, subject, gone={"leaving"}) == [
        (Code.INSUFFICIENT, 1000, {"big": 3000})
    ]


@pytest.mark.parametrize(
    ("version", "listed", "fits"),
    [("v1.34.3", {}, True), ("v1.34.3", {GPU: 0}, False), ("v1.35.0", {GPU: 0}, True)],
)
def test_when_an_extended_resource_is_left_to_dra(version, listed, fits):
    status = {"allocatable": {"pods": 1, **listed}, "nodeInfo": {"kubeletVersion": version}}
    devices = device_class(extendedResourceName=GPU), resource_slice("a", 1)
    objects = [build(Node, "a", status=status), *devices]
    assert fitting(objects, pod("new", requests={GPU: 1})) == ["a"] * fits


def test_a_pod_that_asks_for_nothing_needs_only_a_pod_slot():
    objects = [node("a"), node("b", allocatable={"pods": 1})]
    objects += [pod(f"hog-{name}", on=name, cpu=9) for name in "ab"]
    assert fitting(objects, pod("new")) == ["a"]


@pytest.mark.parametrize(
    ("node_fields", "pod_fields", "code"),
    [
        ({"cpu": 1}, {"cpu": 2}, Code.INSUFFICIENT),
        ({"unschedulable": True}, {}, Code.CORDONED),
        ({"unschedulable": True}, {"tolerations": [{"operator": "Exists"}]}, None),
        ({"taints": [{"key": "k", "effect": "NoExecute"}]}, {}, Code.TAINT),
        ({"taints": [{"key": "k", "effect": "PreferNoSchedule"}]}, {}, None),
        ({"taints": [{"key": "hold", "effect": "NoSchedule"}]}, {}, None),
        ({}, {"nodeSelector": {"zone": "x"}}, Code.NODE_AFFINITY),
        ({}, {"affinity": terms("podAffinity")}, Code.POD_AFFINITY),
    ],
)
def test_what_no_eviction_changes(node_fields, pod_fields, code):
    only = node("a", **node_fields)
    reason = fitter([only], pod("new", **pod_fields), ignore_taints=HOLD).excluded(only)
    assert (reason and reason.code) == code


@pytest.mark.parametrize(
    ("port", "blockers"),
    [({}, ["one", "two"]), ({"hostIP": "10.0.0.1"}, ["one"]), ({"protocol": "UDP"}, [])],
)
def test_host_ports(port, blockers):
    def listener(name, on="", **port):
        return pod(name, on=on, containers=[{"ports": [{"hostPort": 80, **port}]}])

    objects = [node("a"), listener("one", "a", hostIP="10.0.0.1")]
    objects.append(listener("two", "a", hostIP="10.0.0.2"))
    expected = [(Code.HOST_PORT, len(blockers), dict.fromkeys(blockers, 1))] if blockers else []
    assert in_the_way(objects, listener("new", **port)) == expected


def test_evicting_the_affinity_target_is_a_dead_end():
    objects, subject = [*ZONES, web("friend", "b")], pod("new", affinity=terms("podAffinity"))
    assert fitting(objects, subject) == ["a", "b"]
    assert in_the_way(objects, subject, gone={"friend"}) == [(Code.POD_AFFINITY, 1, {})]


def test_the_first_of_pods_that_attract_each_other_goes_anywhere():
    subject = web("new", affinity=terms("podAffinity"))
    assert fitting([*ZONES, node("unzoned")], subject) == ["a", "b", "c"]
    assert fitting([*ZONES, web("first", "c")], subject) == ["c"]


def test_anti_affinity_works_both_ways_across_a_domain():
    objects = [
        *ZONES,
        web("avoided", "a", metadata=LEAVING),
        pod("avoiding", on="b", affinity=terms("podAntiAffinity")),
        web("far", "c"),
        web("foreign", "a", namespace="other"),
    ]
    assert in_the_way(objects, web("new", affinity=terms("podAntiAffinity"))) == [
        (Code.POD_ANTI_AFFINITY, 2, {"avoided": 1, "avoiding": 1})
    ]


@pytest.mark.parametrize(
    "selector",
    [
        {"matchLabels": WEB},
        {"matchExpressions": [{"key": "app", "operator": "In", "values": ["db", "web"]}]},
        {"matchExpressions": [{"key": "app", "operator": "Exists"}]},
        {"matchExpressions": [{"key": "tier", "operator": "DoesNotExist"}]},
    ],
)
@pytest.mark.parametrize(
    ("scope", "nodes"),
    [
        ({}, ["a", "b", "c"]),
        ({"namespaces": ["default"]}, ["c"]),
        ({"namespaceSelector": {}}, ["c"]),
        ({"namespaceSelector": {"matchLabels": {"team": "red"}}}, ["c"]),
        ({"namespaceSelector": {"matchLabels": {"team": "blue"}}}, ["a", "b", "c"]),
    ],
)
def test_a_pod_in_another_namespace_repels_only_within_its_scope(selector, scope, nodes):
    affinity = terms("podAntiAffinity", selector, **scope)
    objects = [*ZONES, pod("loner", on="a", namespace="other", affinity=affinity)]
    objects.append(build(Namespace, "default", metadata={"labels": {"team": "red"}}))
    assert fitting(objects, web("new")) == nodes


@pytest.mark.parametrize(
    ("own", "theirs", "late"),
    [
        (None, None, False),
        (terms("podAntiAffinity"), terms("podAntiAffinity"), False),
        (None, terms("podAntiAffinity"), True),
        (terms("podAntiAffinity", namespaceSelector={"matchLabels": DEFAULT}), None, True),
    ],
)
def test_whether_the_scheduler_overlooks_that_a_victim_has_gone(own, theirs, late):
    victim = web("old", "a", affinity=theirs)
    assert retried_late(Cluster([*ZONES, victim]), web("new", affinity=own), [victim]) == late


def test_label_keys_are_filled_in_for_a_pod_that_is_not_created_yet():
    affinity = terms("podAntiAffinity", matchLabelKeys=["version"])
    objects = [*ZONES, *(pod(n, on=n, labels={**WEB, "version": n}) for n in "ac")]
    subject = pod("new", labels={"version": "c"}, affinity=affinity, metadata={"uid": ""})
    assert fitting(objects, subject) == ["a", "b"]


def test_spread_recomputes_the_minimum_as_pods_go():
    objects = [*ZONES, web("a1", "a"), web("b1", "b"), web("c1", "c")]
    objects.append(web("leaving", "a", metadata=LEAVING))
    here = {"a1": 1, "b1": 1}
    assert in_the_way(objects, spreading()) == [(Code.TOPOLOGY_SPREAD, 1, here)]
    assert in_the_way(objects, spreading(), gone={"b1"}) == []
    assert in_the_way(objects, spreading(), gone={"c1"}) == [(Code.TOPOLOGY_SPREAD, 2, here)]


@pytest.mark.parametrize(
    ("subject", "nodes"),
    [
        (spreading(), []),
        (spreading(maxSkew=2), ["a", "b"]),
        (spreading(labelSelector={}), ["a", "b"]),
        (spreading(whenUnsatisfiable="ScheduleAnyway"), ["a", "b"]),
        (spreading(nodeTaintsPolicy="Honor"), ["a", "b"]),
        (spreading(nodeTaintsPolicy="Honor", minDomains=2), []),
        (spreading({"nodeSelector": {"zone": "x"}}), ["a", "b"]),
        (spreading({"nodeSelector": {"zone": "x"}}, nodeAffinityPolicy="Ignore"), []),
    ],
)
def test_which_domains_count_for_spread(subject, nodes):
    tainted = node("c", labels={"zone": "y"}, taints=[{"key": "k", "effect": "NoSchedule"}])
    assert fitting([*ZONES[:2], tainted, web("old", "a")], subject) == nodes


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        ({"workloadRef": {"name": "gang"}}, "spec.workloadRef"),
        ({"schedulingGroup": {"podGroupName": "gang"}}, "spec.schedulingGroup"),
    ],
)
def test_a_field_of_unknown_effect_is_refused(spec, named):
    assert refusal([], pod("new", **spec)) == f"the effect of {named} cannot be predicted"


def test_replicas_share_a_shape_whatever_holds_they_tolerate():
    pods = pod("one", cpu=1), web("two", cpu=1, tolerations=[{"key": "hold"}]), pod("big", cpu=2)
    one, two, big = (fitter([], each, ignore_taints=HOLD).shape for each in pods)
    assert one == two != big


def test_an_absurd_request_has_a_shape_and_fits_nowhere():
    subject = pod("new", cpu="1e30", requests={"memory": "20E", "example.com/card": "1e30"})
    assert fitter([], subject).shape != fitter([], pod("plain")).shape
    assert fitting([node("a")], subject) == []


def test_only_a_pod_that_is_repelled_depends_on_other_nodes():
    objects = [*ZONES, pod("loner", on="a", affinity=terms("podAntiAffinity"))]
    ordinary, repelled = fitter(objects, pod("plain")), fitter(objects, web("repelled"))
    assert (ordinary.context, repelled.context) == ((), None)
    assert ordinary.shape != repelled.shape


def test_a_what_if_changes_only_its_fork():
    old, new, later = pod("old", on="a", cpu=4), pod("new", cpu=3), pod("later", cpu=2)
    cluster = Cluster([node("a"), old, new])
    world = cluster.fork()
    vacate(world, old)
    assume(world, fitter(world, new).assign(world.states["a"]), StepLimit(100))
    assert (fitting(world, later), list(world.pods_on("a"))) == ([], ["default/new"])
    assert list(cluster.pods_on("a")) == ["default/old"]


def test_a_seat_lapses_once_its_pod_is_bound():
    world = Cluster([node("a"), node("b"), pod("new", on="b")])
    assume(world, PodAssignment(pod("new"), "a"), StepLimit(100))
    assert world.pods["default/new"].node == "b"


def test_vacating_a_pod_spares_its_later_namesake():
    world = Cluster([node("a"), pod("db-0", on="a", metadata={"uid": "second"})])
    vacate(world, pod("db-0", on="a"))
    assert list(world.pods) == ["default/db-0"]
