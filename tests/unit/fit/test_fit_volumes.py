"""The volume filters: reach, exclusive use, attach limits, and claims that are not bound yet."""

import pytest

from makeway.fit.obstacle import StepLimit
from makeway.fit.whatif import assume, vacate
from makeway.model import volumes
from makeway.model.cluster import Cluster
from makeway.model.reasons import Code
from makeway.model.reservations import PodAssignment
from tests.unit.builders import build, node, pod
from tests.unit.fit.fit_builders import fitting, in_the_way, refusal

ZONE = "topology.kubernetes.io/zone"
NODES = [node("a", labels={ZONE: "x"}), node("b", labels={ZONE: "y"}), node("c")]
IN_X = {"key": ZONE, "operator": "In", "values": ["x"]}
ONLY_X = {"required": {"nodeSelectorTerms": [{"matchExpressions": [IN_X]}]}}
BOUND = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}


def volume(name, labels=None, size="1Gi", **spec):
    csi = {"driver": "disks", "volumeHandle": name}
    spec = {"csi": csi, "capacity": {"storage": size}, **spec}
    fields = {"metadata": {"labels": labels or {}}, "status": {"phase": "Available"}}
    return build(volumes.PersistentVolume, name, spec=spec, **fields)


def claim(name, metadata=None, status=None, **spec):
    spec = {"resources": {"requests": {"storage": "1Gi"}}, "storageClassName": "late", **spec}
    kind = volumes.PersistentVolumeClaim
    return build(kind, name, metadata=metadata, spec=spec, status=status or {})


def disk(name, mode="ReadWriteOnce", **fields):
    return [volume(name, **fields), claim(name, BOUND, volumeName=name, accessModes=[mode])]


def late_class(provisioner="disks", **fields):
    fields |= {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}
    return build(volumes.StorageClass, "late", **fields)


def user(name, *claims, **fields):
    mounts = [{"name": c, "persistentVolumeClaim": {"claimName": c}} for c in claims]
    return pod(name, volumes=mounts, **fields)


def limit(count, driver="disks", migrated=""):
    metadata = {"annotations": {"storage.alpha.kubernetes.io/migrated-plugins": migrated}}
    spec = {"drivers": [{"name": driver, "allocatable": {"count": count}}]}
    return build(volumes.CSINode, "a", metadata=metadata, spec=spec)


def attached(name, **status):
    spec = {"attacher": "disks", "nodeName": "a", "source": {"persistentVolumeName": name}}
    return build(volumes.VolumeAttachment, name, spec=spec, status=status)


@pytest.mark.parametrize(
    ("fields", "nodes"),
    [
        ({}, ["a", "b", "c"]),
        ({"nodeAffinity": ONLY_X}, ["a"]),
        ({"labels": {ZONE: "y__z"}}, ["b", "c"]),
        ({"labels": {"failure-domain.beta.kubernetes.io/zone": "x"}}, ["a", "c"]),
    ],
)
def test_where_a_bound_volume_reaches(fields, nodes):
    assert fitting([*NODES, *disk("data", **fields)], user("new", "data")) == nodes


@pytest.mark.parametrize(
    ("objects", "why"),
    [
        ([], "does not exist"),
        ([claim("data")], "is not bound yet"),
        ([claim("data", volumeName="data"), late_class()], "is not bound yet"),
        ([claim("data", status={"phase": "Lost"})], "has lost its volume"),
        ([claim("data", {"deletionTimestamp": "2030-01-01T00:00:00Z"})], "is being deleted"),
        (disk("data")[1:], "is bound to a volume that does not exist"),
    ],
)
def test_claims_that_no_eviction_helps(objects, why):
    assert refusal(objects, user("new", "data")) == f"volume claim data {why}"


def test_an_ephemeral_volume_has_the_pods_own_claim_or_else_its_template():
    mounts = [{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": {}}}}]
    default = {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    objects = [*NODES, late_class(metadata=default), claim("new-tmp")]
    assert "was not created for this pod" in refusal(objects, pod("new", volumes=mounts))
    assert fitting(objects, pod("new", volumes=mounts, metadata={"uid": ""})) == ["a", "b", "c"]


def test_a_claim_is_provisioned_in_the_allowed_topologies():
    topologies = [{"matchLabelExpressions": [{"key": ZONE, "values": ["y"]}]}]
    objects = [*NODES, late_class(allowedTopologies=topologies), claim("data")]
    assert fitting(objects, user("new", "data")) == ["b"]


def test_a_claim_stays_with_the_node_that_was_selected_for_it():
    selected = claim("data", {"annotations": {volumes.SELECTED_NODE: "c"}})
    assert fitting([*NODES, late_class(), selected], user("new", "data")) == ["c"]


def test_an_existing_volume_is_promised_to_one_claim_only():
    world = Cluster([*NODES, late_class("kubernetes.io/no-provisioner")])
    for obj in (
        *(claim(name) for name in ("one", "two")),
        volume("local", storageClassName="late", nodeAffinity=ONLY_X),
        volume("small", storageClassName="late", size="1Mi"),
    ):
        world.put(obj)
    assert fitting(world, user("second", "two")) == ["a"]
    assume(world, PodAssignment(user("first", "one"), "a"), StepLimit(100))
    assert fitting(world, user("second", "two")) == []


@pytest.mark.parametrize(
    "objects",
    [
        [late_class(), build(volumes.CSIDriver, "disks", spec={"storageCapacity": True})],
        [late_class("kubernetes.io/no-provisioner"), volume("local", storageClassName="late")],
        [
            late_class(),
            limit(9, migrated="kubernetes.io/gce-pd"),
            *disk("one", csi=None, gcePersistentDisk={"pdName": "one"}),
        ],
        [
            late_class(),
            build(volumes.CSIDriver, "disks", spec={"preventPodSchedulingIfMissing": True}),
        ],
    ],
    ids=["capacity tracking", "competing claims", "translated topology", "missing driver"],
)
def test_what_cannot_be_predicted_is_not_guessed(objects):
    objects = [*NODES, claim("one"), claim("two"), *objects]
    assert in_the_way(objects, user("new", "one", "two")) == [(Code.UNMODELLED, 1, {})]


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("ReadWriteOncePod", [(Code.VOLUME_IN_USE, 1, {"old": 1})]), ("ReadWriteOnce", [])],
)
def test_the_sole_user_of_a_claim_blocks_from_any_node(mode, expected):
    objects = [*NODES, *disk("data", mode), user("old", "data", on="b")]
    assert in_the_way(objects, user("new", "data")) == expected


@pytest.mark.parametrize(
    ("kind", "source", "clash"),
    [
        ("gcePersistentDisk", {"pdName": "d"}, True),
        ("gcePersistentDisk", {"pdName": "d", "readOnly": True}, False),
        ("awsElasticBlockStore", {"volumeID": "d", "readOnly": True}, True),
        ("iscsi", {"iqn": "d"}, True),
        ("rbd", {"image": "d", "monitors": ["m"]}, True),
    ],
)
def test_two_users_of_one_inline_disk(kind, source, clash):
    mounts = [{"name": "disk", kind: source}]
    objects = [*NODES, pod("old", on="a", volumes=mounts)]
    assert fitting(objects, pod("new", volumes=mounts)) == ["a", "b", "c"][clash:]


@pytest.mark.parametrize(
    ("more", "gone", "expected"),
    [
        ([], [], (1, {"old": 1})),
        ([attached("used")], ["old"], None),
        ([user("sharer", "used", on="a")], ["old"], (1, {"sharer": 1})),
        ([attached("used", detachError={"message": "busy"})], [], (1, {})),
        ([attached("used"), node("a", ready=False)], ["old"], (1, {})),
        ([*disk("orphan"), attached("orphan"), limit(2)], [], (1, {})),
    ],
    ids=["full", "detaches", "shared", "failing to detach", "dead kubelet", "detaching already"],
)
def test_an_attach_slot_frees_only_where_a_detach_will_follow(more, gone, expected):
    objects = [*NODES, limit(1), *disk("used"), *disk("data"), user("old", "used", on="a"), *more]
    found = in_the_way(objects, user("new", "data"), gone=gone)
    assert found == ([(Code.VOLUME_LIMIT, *expected)] if expected else [])


def test_an_in_tree_disk_counts_against_its_csi_driver():
    def with_disk(name, **fields):
        return pod(name, volumes=[{"awsElasticBlockStore": {"volumeID": name}}], **fields)

    objects = [*NODES, limit(1, "ebs.csi.aws.com"), with_disk("old", on="a")]
    assert in_the_way(objects, with_disk("new")) == [(Code.VOLUME_LIMIT, 1, {"old": 1})]


def test_a_volume_that_is_attached_already_needs_no_slot():
    objects = [*NODES, limit(1), *disk("data"), user("old", "data", on="a")]
    assert in_the_way(objects, user("new", "data")) == []


def test_a_vacated_pod_takes_its_attachment_along():
    old = user("old", "used", on="a")
    world = Cluster([node("a"), limit(1), *disk("used"), *disk("data"), attached("used"), old])
    vacate(world, old)
    assert fitting(world, user("new", "data")) == ["a"]
