"""The rules that Kubernetes 1.35 to 1.37 add, and fields that no release has."""

import itertools
import random
from functools import partial

import pytest

from makeway.fit.dra import may_await_binding
from makeway.fit.obstacle import Refused
from makeway.model.devices import (
    DeviceClass,
    DeviceTaintRule,
    ResourceClaim,
    ResourceClaimTemplate,
    ResourceSlice,
)
from makeway.model.node import Node
from makeway.model.reasons import Code
from makeway.model.selectors import Requirement, Taint, Toleration
from makeway.model.versions import ServerVersion
from makeway.model.volumes import CSIDriver, CSINode, PersistentVolumeClaim, StorageClass
from tests.unit.builders import build, node, pod
from tests.unit.device_builders import (
    DRIVER,
    allocated_claim,
    claim_spec,
    device,
    device_class,
    device_pod,
    holder,
    request,
    resource_slice,
    slice_spec,
    template,
)
from tests.unit.fit.fit_builders import fitter, fitting
from tests.unit.served import cluster_of, serve

URGENT = device_pod("urgent", "gpu")


def scene(*objects, minor=37):
    return cluster_of(node("a"), node("b"), device_class(), template(), *objects, minor=minor)


def reason(cluster, subject=URGENT, on="a"):
    """The first thing in the way, or None."""
    try:
        found = fitter(cluster, subject).obstacles(cluster.states[on])
    except Refused as refusal:
        return refusal.reason
    return found[0].reason if found else None


def names_field(found, field):
    return found.code is Code.UNMODELLED and f"field {field} " in found.message()


@pytest.mark.parametrize(
    ("minor", "limits", "asked", "fits"),
    [
        (37, {"min": "250m", "step": "250m"}, "1300m", True),  # 1500m
        (37, {"min": "250m", "step": "250m"}, "1501m", False),  # 1750m
        (36, {"min": "250m", "step": "250m"}, "1300m", False),  # 2
        (37, {"min": "1", "step": "1"}, "1300m", False),  # 2
        (37, {"min": "250m", "step": "500m", "max": "1250m"}, "1300m", False),
    ],
)
def test_a_fractional_range_rounds_in_thousandths(minor, limits, asked, fits):
    policy = {"default": limits["min"], "validRange": limits}
    shared = device("gpu-0", shared=True, capacity={"sm": {"value": "4", "requestPolicy": policy}})
    cluster = scene(
        resource_slice("a", [shared]),
        template("gpu", request(capacity={"sm": asked})),
        *holder("most", [0], on="a", share={"sm": "2500m"}),
        minor=minor,
    )
    assert (reason(cluster) is None) == fits


@pytest.mark.parametrize(
    ("stepped", "asked", "refused"),
    [
        (True, "0.2505", True),
        (True, "0.0005", False),  # the minimum, with no rounding
        (False, "0.2505", False),
        (False, "-1", True),
    ],
)
def test_a_capacity_request_that_1_37_rejects_is_refused(stepped, asked, refused):
    policy = {"default": "250m", "validRange": {"min": "250m", "step": "250m"}}
    amount = {"value": "4", "requestPolicy": policy if stepped else None}
    shared = resource_slice("a", [device("gpu-0", shared=True, capacity={"sm": amount})])
    objects = shared, template("gpu", request(capacity={"sm": asked}))
    found = reason(scene(*objects))
    assert (found and found.code) == (Code.UNMODELLED if refused else None)
    assert reason(scene(*objects, minor=36)) is None


def test_from_1_37_all_needs_room_on_every_shared_device():
    cards = [device(f"gpu-{i}", shared=True, capacity={"sm": 2}) for i in range(2)]
    wanted = template("gpu", request("All", capacity={"sm": 1}))
    objects = resource_slice("a", cards), wanted, *holder("full", [0], on="a", share={"sm": 2})
    assert reason(scene(*objects, minor=36)) is None
    cluster = scene(*objects)
    obstacles = partial(fitter(cluster, URGENT).obstacles, cluster.states["a"])
    assert [list(each.freeable) for each in obstacles()] == [["default/full"]]
    assert obstacles({"default/full"}) == []


@pytest.mark.parametrize(
    ("spec", "feature"),
    [
        ({"hostNetwork": True, "hostUsers": False}, "UserNamespacesHostNetworkSupport"),
        (
            {"initContainers": [{"restartPolicyRules": [{"action": "RestartAllContainers"}]}]},
            "RestartAllContainersOnContainerExits",
        ),
        (
            {"containers": [{"volumeMounts": [{}, {"bindMountOptions": ["nosuid"]}]}]},
            "VolumeBindMountOptions",
        ),
    ],
)
@pytest.mark.parametrize(("minor", "code"), [(35, Code.UNMODELLED), (36, Code.NODE_FEATURE)])
def test_a_pod_keeps_to_nodes_that_declare_its_features(spec, feature, minor, code):
    declaring = build(Node, "b", status={"allocatable": {"pods": 9}, "declaredFeatures": [feature]})
    cluster, subject = cluster_of(node("a"), declaring, minor=minor), pod("new", **spec)
    assert fitting(cluster, subject) == ["b"]
    assert reason(cluster, subject).code is code
    assert feature in reason(cluster, subject).message()


@pytest.mark.parametrize(("minor", "code"), [(36, Code.UNMODELLED), (37, Code.NODE_FEATURE)])
def test_a_csi_driver_may_keep_pods_off_nodes_that_lack_it(minor, code):
    cluster = scene(
        build(CSIDriver, "disk", spec={"preventPodSchedulingIfMissing": True}),
        build(CSINode, "b", spec={"drivers": [{"name": "disk"}]}),
        build(StorageClass, "fast", provisioner="disk", volumeBindingMode="WaitForFirstConsumer"),
        build(PersistentVolumeClaim, "data", spec={"storageClassName": "fast"}),
        minor=minor,
    )
    subject = pod("new", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}])
    assert (fitting(cluster, subject), reason(cluster, subject).code) == (["b"], code)


def test_from_1_36_a_class_can_be_asked_for_by_its_implicit_resource_name():
    subject = pod("new", requests={"deviceclass.resource.kubernetes.io/gpu": 1})
    assert fitting(scene(resource_slice("a", 1), minor=36), subject) == ["a"]
    assert reason(scene(resource_slice("a", 1), minor=35), subject).code is Code.UNMODELLED


@pytest.mark.parametrize(
    ("init", "needed"),
    [
        ([1], 2),
        ([3], 3),
        ([3, 4], 4),
        (["sidecar", 2], 3),
        (["sidecar", 3], 4),
        ([3, "sidecar"], 3),
    ],
)
def test_from_1_35_init_containers_reuse_the_devices_of_an_extended_resource(init, needed):
    def container(count):
        if count == "sidecar":
            return {**container(1), "restartPolicy": "Always"}
        return {"resources": {"limits": {"example.com/gpu": count}}}

    subject = pod("new", containers=[container(2)], initContainers=list(map(container, init)))
    backing = device_class(extendedResourceName="example.com/gpu")
    slices = resource_slice("a", needed), resource_slice("b", needed)
    cluster = scene(backing, *slices, *holder("busy", [0], on="b"), minor=35)
    assert fitting(cluster, subject) == ["a"]
    assert reason(cluster, subject, on="b").code is Code.DEVICES_BUSY


def sized(name, cpu):
    return {"name": name, "resources": {"requests": {"cpu": cpu}}}


def running_at(name, cpu):
    return {**sized(name, cpu), "allocatedResources": {"cpu": cpu}}


def test_a_resize_is_summed_as_the_servers_version_does_even_after_an_upgrade():
    swapping = pod(
        "swapping",
        on="a",
        containers=[sized("x", 2), sized("y", 1)],
        status={"containerStatuses": [running_at("x", 1), running_at("y", 2)]},
    )
    cluster = cluster_of(node("a", cpu=4), swapping, minor=36)
    assert fitting(cluster, pod("new", cpu=1)) == []
    cluster.set_server_version(ServerVersion("v1.37.0"))
    assert fitting(cluster, pod("new", cpu=1)) == ["a"]
    cluster.set_server_version(ServerVersion("v1.37.0", emulation_minor="36"))
    assert fitting(cluster, pod("new", cpu=1)) == []


@pytest.mark.parametrize(("minor", "free"), [(36, 3000), (37, 1000)])
def test_an_init_containers_status_counts_from_1_37(minor, free):
    status = {"initContainerStatuses": [running_at("init", 3)]}
    shrinking = pod("p", on="a", initContainers=[sized("init", 1)], status=status)
    assert cluster_of(node("a"), shrinking, minor=minor).states["a"].free["cpu"] == free


@pytest.mark.parametrize(("minor", "free"), [(36, 1000), (37, 3000)])
def test_from_1_37_a_pod_level_status_stands_for_every_resource(minor, free):
    held = {"cpu": 1, "memory": "1Gi"}
    status = {"resources": {"requests": held}, "allocatedResources": held}
    growing = pod("p", on="a", cpu=3, resources={"requests": {"memory": "1Gi"}}, status=status)
    assert cluster_of(node("a"), growing, minor=minor).states["a"].free["cpu"] == free


@pytest.mark.parametrize(
    "share",
    [
        {"resources": {"cpu": "2"}},
        {"mapping": [{"name": "cpu", "quantity": "2"}]},
        {"containers": ["x", "y"], "overhead": [{"name": "cpu", "perPod": 1, "perContainer": 0.5}]},
    ],
)
def test_node_resources_that_came_with_a_running_pods_devices_count(share):
    running = pod("p", on="a", cpu=1, status={"nodeAllocatableResourceClaimStatuses": [share]})
    assert running.needs.requests["cpu"] == 3000


@pytest.mark.parametrize(
    ("value", "by_toleration", "by_affinity"),
    [("12", True, True), ("012", False, True), ("+12", False, True), ("9" * 19, False, False)],
)
def test_a_toleration_compares_only_canonical_integers(value, by_toleration, by_affinity):
    assert Toleration("k", "Gt", "5").tolerates(Taint("k", value)) == by_toleration
    assert Requirement("k", "Gt", ("5",)).matches({"k": value}) == by_affinity


def test_a_toleration_with_an_unknown_operator_tolerates_nothing():
    assert not Toleration("k", "Differs", "5").tolerates(Taint("k", "5"))
    assert Toleration("k", "", "5").tolerates(Taint("k", "5"))


def linked(lists, count, kind, minor=37):
    devices = [
        device(f"gpu-{i}", attributes={"bus": {"ints": each}}) for i, each in enumerate(lists)
    ]
    wanted = template("gpu", request(count), **{kind: "bus"})
    return scene(resource_slice("a", devices), wanted, minor=minor)


@pytest.mark.parametrize("seed", range(150))
def test_list_constraints_agree_with_brute_force(seed):
    rng = random.Random(seed)
    lists = [rng.sample(range(5), rng.randint(1, 3)) for _ in range(rng.randint(2, 6))]
    count, kind = rng.randint(2, 3), rng.choice(["match", "distinct"])

    def obeys(sets):
        if kind == "match":
            return bool(set.intersection(*sets))
        return len(set.union(*sets)) == sum(map(len, sets))

    possible = any(map(obeys, itertools.combinations(map(set, lists), count)))
    assert (reason(linked(lists, count, kind)) is None) == possible
    found = reason(linked(lists, count, kind, minor=36))
    if found and found.code is Code.UNMODELLED:
        assert "a fault in the allocator" in found.message()
    else:
        assert (found is None) == possible


def test_a_match_on_lists_needs_one_item_that_all_share():
    assert reason(linked([[0, 1], [1, 2], [1]], 3, "match")) is None
    assert reason(linked([[0, 1], [1, 2], [2, 0]], 3, "match")).code is Code.NO_MATCHING_DEVICE


def test_a_list_match_that_1_36_would_miss_is_not_promised():
    """It tries gpu-0 with gpu-1, and then keeps looking only for their common item."""
    assert reason(linked([[0, 1], [0], [1], [1]], 3, "match", 36)).code is Code.UNMODELLED


def test_binding_conditions_are_noticed_on_the_nodes_that_have_them():
    attachable = resource_slice("a", [device("gpu-0", bindingConditions=["Attached"])])
    cluster = scene(attachable, resource_slice("b", 1), *holder("busy", [0], on="a"))
    assert [may_await_binding(cluster, URGENT, name) for name in "ab"] == [True, False]
    assert not may_await_binding(cluster, pod("plain"), "a")


def sharing(result, conditions=(), *, others=True):
    """A cluster with the allocated claim `shared`, which any node reaches, and a pod for it."""
    first = device_pod("first", claims=["shared"], on="b")
    identity = {"driver": DRIVER, "pool": "net", "device": "gpu-0"}
    status = {
        "allocation": {"devices": {"results": [{"request": "gpu", **identity, **result}]}},
        "reservedFor": [{"resource": "pods", "name": "first", "uid": first.uid}] if others else [],
        "devices": [{**identity, "conditions": conditions}],
    }
    claim = build(ResourceClaim, "shared", spec=claim_spec(), status=status)
    cluster = scene(first, claim, resource_slice(devices=1, pool="net", allNodes=True))
    return cluster, device_pod("second", claims=["shared"])


@pytest.mark.parametrize(
    ("failed", "others", "code"),
    [("True", True, Code.CLAIM_UNAVAILABLE), ("False", True, None), ("True", False, None)],
)
def test_a_claim_whose_binding_failed_is_unusable_until_it_is_cleared(failed, others, code):
    result = {"bindingConditions": ["Attached"], "bindingFailureConditions": ["Failed"]}
    conditions = [{"type": "Attached", "status": "True"}, {"type": "Failed", "status": failed}]
    found = reason(*sharing(result, conditions, others=others))
    assert (found and found.code) == code


def test_an_allocation_that_skips_node_operations_needs_a_node_that_can():
    cluster, subject = sharing({"skipNodeOperations": ["*"]})
    status = {"allocatable": {"pods": 9}, "declaredFeatures": ["DRAOptionalNodeOperations"]}
    cluster.put(build(Node, "b", status=status))
    assert (fitting(cluster, subject), reason(cluster, subject).code) == (["b"], Code.NODE_FEATURE)


def test_a_claim_reserved_for_a_pod_group_names_it():
    group = {"apiGroup": "scheduling.k8s.io", "resource": "podgroups", "name": "ring", "uid": "u"}
    found = reason(scene(resource_slice("a", 1), allocated_claim("c", [0], on="a", by=[group])))
    assert (found.code, found.subject, found.namespace) == (Code.POD_GROUP_CLAIM, "ring", "default")


def test_from_1_35_an_invalid_pool_does_not_hide_a_valid_one():
    twins = resource_slice("a", [device("twin"), device("twin")], pool="broken")
    assert reason(scene(twins, resource_slice("a", 1), minor=35)) is None
    assert reason(scene(twins, resource_slice("a", 1), minor=34)).code is Code.INVALID_POOL


def test_a_counter_set_must_exist_even_if_no_counter_of_it_is_used():
    dangling = device("gpu-0", consumesCounters=[{"counterSet": "missing"}])
    assert reason(scene(resource_slice("a", [dangling]))).code is Code.INVALID_POOL


@pytest.mark.parametrize(
    ("on_device", "on_slice", "field"),
    [
        ({"warp": 1}, {}, "warp"),
        ({"taints": [{"key": "k", "effect": "None", "warp": 1}]}, {}, "taints.warp"),
        ({"capacity": {"m": {"value": "1", "warp": 1}}}, {}, "capacity.warp"),
        ({"nodeAllocatableResources": {"cpu": {}}}, {}, "nodeAllocatableResources"),
        ({"nodeAllocatableResourceMappings": {"cpu": {}}}, {}, "nodeAllocatableResourceMappings"),
        ({}, {"warp": 1}, "warp"),
        ({}, {"skipNodeOperations": ["*"]}, "skipNodeOperations"),
    ],
)
def test_a_field_of_a_slice_is_refused_by_name_on_its_node_only(on_device, on_slice, field):
    spec = slice_spec("a", [{"name": "gpu-0", **on_device}], on="a", **on_slice)
    cluster = serve(scene(resource_slice("b", 1)), ResourceSlice, "odd", spec=spec)
    assert names_field(reason(cluster), field)
    assert fitting(cluster, URGENT) == ["b"]


@pytest.mark.parametrize(
    ("in_term", "in_entry", "field"), [({"w": 1}, {}, "w"), ({}, {"w": 1}, "matchFields.w")]
)
def test_a_field_in_the_node_selector_of_a_slice_is_refused_by_name(in_term, in_entry, field):
    here = {"key": "metadata.name", "operator": "In", "values": ["a"], **in_entry}
    selector = {"nodeSelectorTerms": [{"matchFields": [here], **in_term}]}
    cluster = serve(scene(), ResourceSlice, "odd", spec=slice_spec("p", 1, nodeSelector=selector))
    assert names_field(reason(cluster), f"nodeSelector.nodeSelectorTerms.{field}")


def test_a_device_with_an_unknown_field_does_not_hide_its_neighbour():
    spec = slice_spec("a", [device("odd", warp=1), device("plain")], on="a")
    assert reason(serve(scene(), ResourceSlice, "s", spec=spec)) is None


@pytest.mark.parametrize(
    ("extra", "field"),
    [({"compatibilityGroups": ["mig"]}, "compatibilityGroups"), ({"w": 1}, "consumesCounters.w")],
)
def test_a_field_of_one_partition_bears_on_all_of_its_counter_set(extra, field):
    parts = [device(f"gpu-{i}", counters={"card": {"sm": 1}}) for i in range(2)]
    parts[0]["consumesCounters"][0] |= extra
    spec = slice_spec("a", parts, on="a", counters={"card": {"sm": 2}})
    cluster = serve(scene(*holder("first", [0], on="a")), ResourceSlice, "s", spec=spec)
    assert names_field(reason(cluster), field)


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        (claim_spec(request(warp=1)), "devices.requests.exactly.warp"),
        (claim_spec({**request(), "warp": 1}), "devices.requests.warp"),
        (claim_spec(constraints=[{"matchAttribute": "a/b", "w": 1}]), "devices.constraints.w"),
        (claim_spec(request(derivedAttributes=[{"name": "d/x"}])), "derivedAttributes"),
    ],
)
def test_a_field_of_a_claim_is_refused_by_name_for_its_pod_only(spec, field):
    cluster = serve(scene(resource_slice("a")), ResourceClaimTemplate, "odd", spec={"spec": spec})
    assert names_field(reason(cluster, device_pod("other", "odd")), field)
    assert reason(cluster) is None


def test_a_field_of_a_class_or_a_taint_rule_is_refused_by_name():
    slices = resource_slice("a"), resource_slice("b")
    assert names_field(reason(serve(scene(*slices), DeviceClass, "gpu", spec={"w": 1})), "w")
    rule = {"taint": {"key": "k"}, "deviceSelector": {"pool": "a", "w": 1}}
    cluster = serve(scene(*slices), DeviceTaintRule, "rule", spec=rule)
    assert names_field(reason(cluster), "deviceSelector.w")
    assert fitting(cluster, URGENT) == ["b"]


def test_an_attribute_of_a_new_type_matters_only_to_those_who_read_it():
    devices = [device(f"gpu-{i}", attributes={"heat": {"float": 0.5}}) for i in range(2)]
    matching = template("matching", request(2), match="heat")
    selecting = template("selecting", request(1, f"has(device.attributes['{DRIVER}'].heat)"))
    cluster = scene(matching, selecting)
    serve(cluster, ResourceSlice, "s", spec=slice_spec("a", devices, on="a"))
    assert reason(cluster) is None
    for name in ("matching", "selecting"):
        assert names_field(reason(cluster, device_pod("reader", name)), "float")
