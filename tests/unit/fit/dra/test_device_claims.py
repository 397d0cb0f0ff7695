"""Claims over their life: the pod's own, those that others hold, and what releases them."""

import msgspec
import pytest

from makeway.fit.dra import (
    DeviceFitter,
    claims_freed,
    devices_of,
    held_devices,
    release_claims,
    release_orphans,
    unseen_consumers,
)
from makeway.fit.obstacle import Refused, StepLimit
from makeway.model.cluster import Cluster
from makeway.model.devices import EXTENDED_CLAIM, DeviceClass, ResourceClaim, ResourceSlice
from makeway.model.reasons import Code
from tests.unit.builders import build, node, pod
from tests.unit.device_builders import (
    DRIVER,
    allocated_claim,
    claim,
    claim_spec,
    device,
    device_class,
    device_pod,
    holder,
    request,
    resource_slice,
    template,
)

URGENT = device_pod("urgent", "gpu")
LOW, OTHER = pod("low", on="n"), pod("other", on="n")
DONE = pod("done", on="n", status={"phase": "Succeeded"})
MACHINE = {"apiGroup": "example.com", "resource": "machines", "name": "low", "uid": "uid-low"}
DELETED = {"deletionTimestamp": "2027-01-01T00:00:00Z"}
GPU = "example.com/gpu"


def cluster_of(*objects):
    """Nodes n and m with one GPU each."""
    nodes = node("n"), node("m"), resource_slice("n", 1), resource_slice("m", 1)
    return Cluster([*nodes, device_class(), template(), LOW, OTHER, DONE, *objects])


def in_the_way(cluster, subject=URGENT, *, on="n", gone=()):
    fitter = DeviceFitter(cluster, subject, StepLimit(1000))
    fitter.prefilter(lambda _: True)
    found = fitter.obstacles(cluster.states[on], {f"default/{name}" for name in gone})
    return [(o.reason.code, o.need, sorted(k.partition("/")[2] for k in o.freeable)) for o in found]


def refusal(cluster, subject):
    with pytest.raises(Refused) as caught:
        in_the_way(cluster, subject)
    return str(caught.value)


def owned_by(name):
    return {
        "ownerReferences": [{"kind": "Pod", "name": name, "uid": f"uid-{name}", "controller": True}]
    }


@pytest.mark.parametrize(
    ("consumers", "victims"),
    [
        ([LOW], ["low"]),
        ([LOW, OTHER], ["low", "other"]),
        ([LOW, DONE], ["low"]),
        ([LOW, pod("vanished", on="n")], ["low"]),
        ([LOW, pod("other", metadata={"uid": "earlier"})], ["low"]),
        ([LOW, MACHINE], []),
        ([LOW, pod("binding")], []),
        ([DONE], []),
        ([], []),
    ],
)
def test_who_must_go_to_free_a_claim(consumers, victims):
    cluster = cluster_of(pod("binding"), allocated_claim("held", [0], on="n", by=consumers))
    assert in_the_way(cluster) == [(Code.DEVICES_BUSY, len(victims) or 1, victims)]
    assert (in_the_way(cluster, gone=["low", "other"]) == []) == bool(victims)

    gone = {"default/low", "default/other"}
    assert bool(claims_freed(cluster, gone, LOW)) == bool(victims)
    for leaving in (LOW, OTHER):
        release_claims(cluster, leaving)
    assert (in_the_way(cluster) == []) == bool(victims)


def test_a_shared_claim_stays_until_its_last_consumer_goes():
    cluster = cluster_of(allocated_claim("held", [0], on="n", by=[LOW, OTHER]))
    assert claims_freed(cluster, {"default/low"}, LOW) == []
    release_claims(cluster, LOW)
    assert in_the_way(cluster) == [(Code.DEVICES_BUSY, 1, ["other"])]


@pytest.mark.parametrize(
    ("consumers", "metadata", "released"),
    [
        ([DONE], None, True),
        ([DONE, pod("vanished", on="n")], None, True),
        ([pod("cancelled")], None, True),
        ([], DELETED, True),
        ([], None, False),
        ([DONE, LOW], None, False),
        ([DONE, MACHINE], None, False),
    ],
)
@pytest.mark.parametrize("pool", ["n", "fabric"])
def test_orphans_are_busy_now_and_free_in_a_what_if(consumers, metadata, released, pool):
    held = allocated_claim("held", [0], pool=pool, by=consumers, metadata=metadata)
    cluster = cluster_of(pod("cancelled", metadata=DELETED), held)
    if pool == "fabric":
        cluster.put(resource_slice("n", 0))
        cluster.put(resource_slice(pool="fabric", devices=1, allNodes=True))
    world = cluster.fork()
    assert release_orphans(world) == released
    assert (in_the_way(world) == []) == released
    assert in_the_way(cluster) != []


def test_a_consumer_that_the_pod_watch_has_not_shown_yet_is_named():
    new = pod("new", on="n")
    cluster = cluster_of(allocated_claim("held", [0], on="n", by=[LOW, DONE, new]))
    assert unseen_consumers(cluster, "n") == [("default/new", "uid-new")]
    assert in_the_way(cluster) == [(Code.DEVICES_BUSY, 1, ["low"])]
    cluster.put(pod("new"))
    assert unseen_consumers(cluster, "n") == []
    assert in_the_way(cluster) == [(Code.DEVICES_BUSY, 1, [])]


def test_the_holder_of_a_device_that_vanished_or_no_longer_matches_frees_nothing():
    cluster = cluster_of(
        *holder("a", [0], on="n"), device_class("gpu", "size(device.capacity) == 0")
    )
    cluster.put(resource_slice("n", [device("gpu-0", capacity={"memory": 1})]))
    assert in_the_way(cluster) == [(Code.NO_MATCHING_DEVICE, 1, [])]
    cluster.remove(ResourceSlice, f"n-{DRIVER}")
    assert in_the_way(cluster) == [(Code.NO_MATCHING_DEVICE, 1, [])]


def test_an_allocated_claim_confines_the_pod_until_its_consumers_go():
    cluster = cluster_of(allocated_claim("held", [0], on="n", by=[LOW, OTHER]))
    joiner = device_pod("urgent", claims=["held"])
    assert in_the_way(cluster, joiner) == []
    assert in_the_way(cluster, joiner, on="m") == [(Code.CLAIM_ELSEWHERE, 2, ["low", "other"])]
    assert in_the_way(cluster, joiner, on="m", gone=["low", "other"]) == []
    (joined,) = DeviceFitter(cluster, joiner, StepLimit(100)).allocate(cluster.states["n"])
    assert [each.name for each in joined.status.reserved_for] == ["low", "other", "urgent"]


def test_evicting_the_last_consumer_of_the_pods_own_claim_may_lose_it():
    joiner = device_pod("urgent", claims=["held"])
    stale = claim_spec(request(1, "false"))
    cluster = cluster_of(allocated_claim("held", [0], on="n", by=[LOW], spec=stale))
    assert in_the_way(cluster, joiner) == []
    assert in_the_way(cluster, joiner, gone=["low"]) == [(Code.NO_MATCHING_DEVICE, 1, [])]
    cluster.put(allocated_claim("held", [0], on="n", by=[LOW], metadata=owned_by("low")))
    assert in_the_way(cluster, joiner, gone=["low"]) == [(Code.CLAIM_UNAVAILABLE, 1, [])]


def test_a_claim_that_only_the_pod_reserves_can_move():
    joiner = device_pod("urgent", claims=["held"])
    cluster = cluster_of(joiner, allocated_claim("held", [0], on="n", by=[joiner]))
    assert in_the_way(cluster, joiner) == in_the_way(cluster, joiner, on="m") == []


def test_a_claim_takes_256_consumers():
    crowd = [pod(f"p{i:03}", on="n") for i in range(256)]
    cluster = cluster_of(*crowd, allocated_claim("held", [0], on="n", by=crowd))
    joiner = device_pod("urgent", claims=["held"])
    assert in_the_way(cluster, joiner) == [(Code.CLAIM_UNAVAILABLE, 1, [p.name for p in crowd])]
    assert in_the_way(cluster, joiner, gone=["p000"]) == []


def generated(name, **fields):
    statuses = [{"name": "gpu", **({"resourceClaimName": name} if name else {})}]
    return device_pod("urgent", "gpu", status={"resourceClaimStatuses": statuses}, **fields)


@pytest.mark.parametrize(
    ("subject", "words"),
    [
        (device_pod("urgent", "absent"), "resource claim template absent does not exist"),
        (device_pod("urgent", claims=["absent"]), "resource claim absent does not exist"),
        (device_pod("urgent", claims=["going"]), "resource claim going is being deleted"),
        (generated("foreign"), "resource claim foreign was not created for this pod"),
    ],
)
def test_a_claim_that_cannot_be_used_is_named(subject, words):
    claims = claim("going", metadata=DELETED), claim("foreign", metadata=owned_by("low"))
    assert refusal(cluster_of(*claims), subject) == words


def test_a_generated_claim_counts_and_not_its_template():
    cluster = cluster_of(claim("made", request(2), metadata=owned_by("urgent")))
    assert in_the_way(cluster, generated("made")) == [(Code.NO_MATCHING_DEVICE, 1, [])]
    assert in_the_way(cluster, generated("made", metadata={"uid": ""})) == []
    assert not DeviceFitter(cluster, generated(None), StepLimit(0)).needed


def test_replicas_have_one_shape():
    cluster = cluster_of(claim("made", metadata=owned_by("urgent")), template("two", request(2)))
    subjects = generated("made"), device_pod("twin", "gpu"), device_pod("other", "two")
    first, twin, other = (DeviceFitter(cluster, each, StepLimit(0)).shape for each in subjects)
    assert first == twin != other


def test_a_seated_pod_takes_its_devices_from_the_next():
    cluster = cluster_of(URGENT)
    for each in DeviceFitter(cluster, URGENT, StepLimit(100)).allocate(cluster.states["n"]):
        cluster.put(each)
    assert held_devices(cluster, URGENT) == [f"{DRIVER}/n/gpu-0"]
    assert (
        DeviceFitter(cluster, device_pod("next", "gpu"), StepLimit(9)).allocate(cluster.states["n"])
        is None
    )


def test_an_unreadable_claim_may_hold_anything():
    cluster = cluster_of()
    cluster.unreadable = cluster.unreadable.set((ResourceClaim, "secret/name"), "bad")
    assert refusal(cluster, URGENT) == "a ResourceClaim cannot be read"
    assert not DeviceFitter(cluster, pod("plain"), StepLimit(0)).needed


def test_devices_are_listed_with_their_claims():
    fabric = resource_slice(pool="fabric", devices=1, allNodes=True)
    running, held = holder("a", [0], on="n")
    cluster = cluster_of(fabric, running, held, *holder("monitor", [0], on="n", admin=True))
    assert devices_of(cluster, "n") == [(DRIVER, "n", "gpu-0", [held])]
    assert devices_of(cluster, "") == [(DRIVER, "fabric", "gpu-0", [])]
    assert held_devices(cluster, cluster.pods["default/monitor"]) == []


def test_opaque_configuration_is_not_kept():
    config = [{"opaque": {"driver": DRIVER, "parameters": {"token": "secret"}}}]
    kept = build(DeviceClass, "gpu", spec={"config": config})
    assert b"secret" not in msgspec.json.encode(kept)


def test_a_bad_quantity_fails_the_decoding():
    with pytest.raises(msgspec.ValidationError, match="not a quantity"):
        resource_slice("n", [device("gpu-0", capacity={"memory": "plenty"})])


def test_an_extended_resource_is_backed_where_the_node_has_none():
    plugin = node("m", allocatable={GPU: 1})
    cluster = cluster_of(plugin, device_class(extendedResourceName=GPU), *holder("a", [0], on="n"))
    subject = pod("urgent", requests={GPU: 1, "example.com/other": 1})
    fitter = DeviceFitter(cluster, subject, StepLimit(100))
    assert (fitter.backed(cluster.nodes["n"]), fitter.backed(plugin)) == ({GPU}, set())
    assert in_the_way(cluster, subject) == [(Code.DEVICES_BUSY, 1, ["a"])]
    assert in_the_way(cluster, subject, on="m") == []


@pytest.mark.parametrize(("minor", "backed"), [(34, set()), (35, {GPU})])
def test_an_allocatable_of_zero_is_left_to_dra_from_1_35_on(minor, backed):
    listed = msgspec.structs.replace(node("n", allocatable={GPU: 0}), kubelet_minor=minor)
    cluster = cluster_of(listed, device_class(extendedResourceName=GPU))
    assert (
        DeviceFitter(cluster, pod("urgent", requests={GPU: 1}), StepLimit(0)).backed(listed)
        == backed
    )


@pytest.mark.parametrize(("year", "fits"), [(2024, True), (2025, True), (2026, False)])
def test_the_newest_class_answers_to_a_resource_and_then_the_first_by_name(year, fits):
    def created(name, year, *selectors):
        metadata = {"creationTimestamp": f"{year}-01-01T00:00:00Z"}
        return device_class(name, *selectors, metadata=metadata, extendedResourceName=GPU)

    cluster = cluster_of(created("a", 2025), created("b", year, "false"))
    assert (in_the_way(cluster, pod("urgent", requests={GPU: 1})) == []) == fits


def test_the_implicit_resource_name_needs_a_sign_that_the_feature_is_on():
    subject = pod("urgent", requests={"deviceclass.resource.kubernetes.io/gpu": 1})
    assert "DRAExtendedResource" in refusal(cluster_of(), subject)
    assert in_the_way(cluster_of(device_class("x", extendedResourceName=GPU)), subject) == []


@pytest.mark.parametrize(("minor", "code"), [(34, Code.UNMODELLED), (35, Code.DEVICES_BUSY)])
def test_the_implicit_resource_name_takes_a_device_from_1_35_on(minor, code):
    subject = pod("urgent", requests={"deviceclass.resource.kubernetes.io/gpu": 1})
    versioned = msgspec.structs.replace(node("n"), kubelet_minor=minor)
    cluster = cluster_of(
        versioned, device_class(extendedResourceName=GPU), *holder("a", [0], on="n")
    )
    assert in_the_way(cluster, subject)[0][0] is code


def test_versions_disagree_on_an_init_containers_devices_so_nobody_is_evicted():
    init = [{"name": "init", "resources": {"requests": {GPU: 1}}}]
    subject = pod("urgent", requests={GPU: 1}, initContainers=init)
    cluster = cluster_of(device_class(extendedResourceName=GPU), resource_slice("n", 2))
    assert in_the_way(cluster, subject) == []
    for each in holder("a", [0], on="n"):
        cluster.put(each)
    assert in_the_way(cluster, subject) == [(Code.UNMODELLED, 1, [])]


def test_the_claim_that_the_scheduler_made_just_before_binding_is_the_pods_own():
    subject = pod("urgent", requests={GPU: 1})
    metadata = {**owned_by("urgent"), "annotations": {EXTENDED_CLAIM: "true"}}
    made = allocated_claim("made", [0], on="n", by=[subject], metadata=metadata)
    cluster = cluster_of(subject, made, device_class(extendedResourceName=GPU))
    assert in_the_way(cluster, subject) == []
