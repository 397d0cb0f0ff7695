"""An object that cannot be decoded blocks only the nodes and pods that it concerns."""

import pytest

from makeway.fit.dra import release_orphans
from makeway.model.devices import (
    DeviceClass,
    DeviceTaintRule,
    ResourceClaim,
    ResourceClaimTemplate,
    ResourceSlice,
)
from makeway.model.node import Node
from makeway.model.pod import Pod
from makeway.model.reasons import Code
from makeway.model.volumes import PersistentVolumeClaim
from tests.unit.builders import node, pod
from tests.unit.device_builders import (
    DRIVER,
    device_class,
    device_pod,
    holder,
    resource_slice,
    slice_spec,
    template,
)
from tests.unit.fit.fit_builders import fitter, fitting, refusal
from tests.unit.served import cluster_of, serve

URGENT = device_pod("urgent", "gpu")
ONLY_A = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "Exists"}]}]}
HOLDS_A = {"allocation": {"devices": {"results": [{"driver": DRIVER, "pool": "a", "device": 7}]}}}


def scene(*objects):
    nodes = node("a", labels={"rack": "1"}), node("b")
    slices = resource_slice("a", 1), resource_slice("b", 1)
    return cluster_of(*nodes, *slices, device_class(), template(), *objects)


@pytest.mark.parametrize(
    ("kind", "fields", "with_devices", "without"),
    [
        (ResourceSlice, {"spec": slice_spec("p", "?", on="a")}, "b", "ab"),
        (ResourceSlice, {"spec": slice_spec("p", "?", nodeSelector=ONLY_A)}, "b", "ab"),
        (ResourceSlice, {"spec": slice_spec("p", "?", allNodes=True)}, "", "ab"),
        (ResourceSlice, {"spec": slice_spec("p", "?", allNodes=True, driver="nic")}, "ab", "ab"),
        (ResourceClaim, {"status": HOLDS_A}, "b", "ab"),
        (ResourceClaim, {"spec": {"devices": "?"}}, "ab", "ab"),
        (ResourceClaimTemplate, {"spec": {"spec": "?"}}, "ab", "ab"),
        (DeviceClass, {"spec": {"selectors": "?"}}, "ab", "ab"),
        (DeviceTaintRule, {"spec": {"taint": "?", "deviceSelector": {"pool": "a"}}}, "b", "ab"),
        (Pod, {"spec": {"nodeName": "a", "overhead": {"cpu": "?"}}}, "b", "b"),
        (Pod, {"spec": {"overhead": {"cpu": "?"}}}, "ab", "ab"),
    ],
)
def test_which_nodes_are_left(kind, fields, with_devices, without):
    cluster = serve(scene(), kind, "odd", **fields)
    assert cluster.unreadable
    assert fitting(cluster, URGENT) == list(with_devices)
    assert fitting(cluster, pod("plain")) == list(without)
    for name in set("ab") - set(with_devices):
        (obstacle,) = fitter(cluster, URGENT).obstacles(cluster.states[name])
        assert (obstacle.reason.code, obstacle.removable) == (Code.UNREADABLE, False)


def test_the_last_readable_version_of_a_node_is_not_trusted():
    cluster = serve(scene(), Node, "a", status={"allocatable": {"cpu": "?"}})
    assert fitting(cluster, pod("plain")) == ["b"]


@pytest.mark.parametrize(
    ("kind", "subject"),
    [
        (DeviceClass, URGENT),
        (ResourceClaimTemplate, URGENT),
        (ResourceClaim, device_pod("urgent", claims=["gpu"])),
        (
            PersistentVolumeClaim,
            pod("p", volumes=[{"persistentVolumeClaim": {"claimName": "gpu"}}]),
        ),
    ],
)
def test_a_pod_that_names_the_object_is_told_so(kind, subject):
    cluster = serve(scene(), kind, "gpu", spec="?")
    assert refusal(cluster, subject) == f"{kind.__name__} gpu cannot be read"


def test_the_claim_of_an_unreadable_pod_is_not_about_to_come_free():
    _, claim = holder("odd", [0], on="a")
    cluster = serve(scene(claim), Pod, "odd", spec={"nodeName": "a", "priority": "?"})
    assert not release_orphans(cluster)
