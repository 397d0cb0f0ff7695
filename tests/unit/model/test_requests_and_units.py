"""Quantities, durations, selectors, and how a pod's requests add up."""

import weakref

import pytest

from makeway.model.node import Node
from makeway.model.selectors import Requirement, Taint, Toleration
from makeway.model.units import format_amount, format_duration, parse_duration, resource_amount
from tests.unit.builders import build, pod


def box(name, cpu, **fields):
    return {"name": name, "resources": {"requests": {"cpu": cpu}}, **fields}


def sidecar(name, cpu):
    return box(name, cpu, restartPolicy="Always")


def resized(requests, allocated, reason="Deferred"):
    status = {"name": "main", "allocatedResources": {"cpu": allocated}}
    if requests:
        status["resources"] = {"requests": {"cpu": requests}}
    pending = {"type": "PodResizePending", "status": "True", "reason": reason}
    return {"status": {"containerStatuses": [status], "conditions": [pending]}}


@pytest.mark.parametrize(
    ("fields", "cpus"),
    [
        ({"containers": [box("a", 1), box("b", 2)]}, 3),
        ({"containers": [{"name": "a", "resources": {"limits": {"cpu": 5}}}]}, 5),
        ({"initContainers": [box("a", 1), box("b", 3)]}, 3),
        ({"initContainers": [sidecar("a", 1), box("b", 4)]}, 5),
        ({"initContainers": [box("b", 4), sidecar("a", 1)]}, 4),
        ({"initContainers": [sidecar("a", 1), sidecar("b", 1)]}, 4),
        ({"resources": {"requests": {"cpu": 6}}, "overhead": {"cpu": 1}}, 7),
        ({"resources": {"requests": {"memory": "1Gi"}}}, 2),
        (resized(3, 4), 4),
        (resized(1, 1), 2),
        (resized(1, 1, "Infeasible"), 1),
        (resized(None, 4), 2),
    ],
)
def test_effective_cpu_of_a_pod_whose_container_asks_for_two(fields, cpus):
    assert pod("p", on="a", cpu=2, **fields).needs.requests["cpu"] == cpus * 1000


def test_only_the_sum_of_fractional_bytes_is_rounded_up():
    tenth = {"resources": {"requests": {"memory": "0.1Gi"}}}
    needs = pod("p", containers=[{"name": name, **tenth} for name in "ab"]).needs
    assert needs.requests == {"memory": 214748365, "pods": 1}


@pytest.mark.parametrize(
    ("resource", "text", "amount", "shown"),
    [
        ("cpu", "1500m", 1500, "1500m"),
        ("cpu", 0.1, 100, "100m"),
        ("cpu", "100u", 1, "1m"),
        ("cpu", "2", 2000, "2"),
        ("memory", "1.5Gi", 3 << 29, "1536Mi"),
        ("memory", "1e3", 1000, "1000"),
        ("memory", "1E", 10**18, "976562500000000Ki"),
    ],
)
def test_quantities(resource, text, amount, shown):
    assert (resource_amount(resource, text), format_amount(resource, amount)) == (amount, shown)


@pytest.mark.parametrize("text", ["", "Gi", "1GB", "1 Gi", "1e", "--1"])
def test_a_bad_quantity_is_named(text):
    with pytest.raises(ValueError, match="is not a quantity"):
        resource_amount("memory", text)


@pytest.mark.parametrize(("text", "seconds"), [("0s", 0), ("1m30s", 90), ("168h", 604800)])
def test_durations(text, seconds):
    assert (parse_duration(text), format_duration(seconds)) == (seconds, text)


@pytest.mark.parametrize("text", ["", "5", "1d", "-1s", "1m 30s"])
def test_a_bad_duration_is_named(text):
    with pytest.raises(ValueError, match="is not a duration"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("operator", "values", "matched"),
    [
        ("In", ("5",), ["5"]),
        ("NotIn", ("5",), ["big", None]),
        ("Exists", (), ["5", "big"]),
        ("DoesNotExist", (), [None]),
        ("Gt", ("4",), ["5"]),
        ("Lt", ("5",), []),
        ("Near", ("5",), []),
    ],
)
def test_requirements(operator, values, matched):
    rule = Requirement(key="size", operator=operator, values=values)
    assert [v for v in ("5", "big", None) if rule.matches({"size": v} if v else {})] == matched


@pytest.mark.parametrize(
    ("fields", "tolerates"),
    [
        ({"operator": "Exists"}, True),
        ({"key": "k", "value": "5"}, True),
        ({"key": "k"}, False),
        ({"key": "other", "operator": "Exists"}, False),
        ({"key": "k", "operator": "Exists", "effect": "NoExecute"}, False),
        ({"key": "k", "operator": "Gt", "value": "4"}, True),
    ],
)
def test_tolerations(fields, tolerates):
    taint = Taint(key="k", value="5", effect="NoSchedule")
    assert Toleration(**fields).tolerates(taint) == tolerates


@pytest.mark.parametrize(("version", "minor"), [("v1.34.3-eks-1", 34), ("fake", 0), ("", 0)])
def test_kubelet_version(version, minor):
    assert build(Node, "a", status={"nodeInfo": {"kubeletVersion": version}}).kubelet_minor == minor


def test_equal_pods_share_their_needs_which_go_with_the_last_of_them():
    first, second = (pod(name, cpu="1234m") for name in "ab")
    assert first.needs is second.needs
    needs = weakref.ref(first.needs)
    del first, second
    assert needs() is None
