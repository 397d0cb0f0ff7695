"""The rules of DRA allocation, one table each."""

import pytest

from makeway.fit.dra import DeviceFitter
from makeway.fit.obstacle import StepLimit
from makeway.model.devices import ResourceSlice
from makeway.model.reasons import Code
from tests.unit.device_builders import (
    DRIVER,
    device,
    device_class,
    device_pod,
    first_available,
    holder,
    request,
    resource_slice,
    taint_rule,
    template,
)
from tests.unit.fit.dra.device_scene import (
    FITS,
    A,
    fitter,
    freeable,
    gpus,
    holders,
    in_zone,
    mig,
    picked,
    profile,
    share,
    shareable,
    verdict,
)


@pytest.mark.parametrize(
    ("count", "expected"),
    [(1, FITS), (2, Code.DEVICES_BUSY), (4, Code.DEVICES_BUSY), (5, Code.NO_MATCHING_DEVICE)],
)
def test_exact_count(count, expected):
    wanted = template("gpu", request(count))
    assert verdict(resource_slice("n", 4), *holders(a=[0, 1], b=[2]), wanted) == expected


def test_need_is_the_devices_missing_and_freeable_the_matching_devices_held():
    wanted = template("gpu", request(4, f"{A}.index < 5"))
    objects = resource_slice("n", 8), *holders(a=[0, 1], b=[2, 5], c=[3], d=[6]), wanted
    assert freeable(*objects) == (3, {"a": 2, "b": 1, "c": 1})
    assert freeable(*objects, gone=["a"]) == (1, {"b": 1, "c": 1})
    assert verdict(*objects, gone=["a", "c"]) == FITS


def test_all_claims_are_solved_together():
    picky = template("picky", request(1, f"{A}.index == 0"))
    assert picked(resource_slice("n", 2), picky, templates=["gpu", "picky"]) == [
        ("gpu", "gpu-1"),
        ("gpu", "gpu-0"),
    ]


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        ([resource_slice("n", 2)], FITS),
        ([], Code.NO_MATCHING_DEVICE),
        ([resource_slice("n", 2), *holders(a=[1])], Code.DEVICES_BUSY),
        ([resource_slice("n", 2), taint_rule(device="gpu-1")], Code.NO_MATCHING_DEVICE),
        ([resource_slice("n", 33)], ("refused", Code.CLAIM_UNAVAILABLE)),
        (
            [resource_slice("n", 2), resource_slice("m", 1, driver="nic.example.com", slices=2)],
            ("refused", Code.INVALID_POOL),
        ),
    ],
)
def test_all_mode(objects, expected):
    assert verdict(*objects, template("gpu", request("All"))) == expected


def test_all_mode_needs_every_holder_gone():
    wanted = template("gpu", request("All"))
    assert freeable(resource_slice("n", 4), *holders(a=[0, 1], b=[2]), wanted) == (
        3,
        {"a": 2, "b": 1},
    )


def test_all_mode_that_breaks_a_constraint_ends_the_attempt_on_every_node():
    wanted = template("gpu", request("All"), match="numa")
    assert verdict(gpus("numa", [0, 1]), wanted, on="m") == ("refused", Code.UNMODELLED)
    assert verdict(gpus("numa", [1, 1]), wanted) == FITS


def test_first_available_takes_the_first_that_works_and_backtracks():
    ways = first_available(request(2, name="two"), request(1, name="one"))
    assert picked(resource_slice("n", 2), template("gpu", ways)) == [
        ("gpu/two", "gpu-0"),
        ("gpu/two", "gpu-1"),
    ]
    wanted = template("gpu", ways, request(name="more"))
    assert picked(resource_slice("n", 2), wanted) == [("gpu/one", "gpu-0"), ("more", "gpu-1")]


def test_a_claim_has_at_most_32_devices():
    ways = first_available(request(30, name="many"), request(1, name="one"), name="rest")
    assert len(picked(resource_slice("n", 40), template("gpu", request(3), ways))) == 4


@pytest.mark.parametrize(
    ("wanted", "code"),
    [
        (template("gpu", request(33)), Code.CLAIM_UNAVAILABLE),
        (template("gpu", request(of="absent")), Code.DEVICE_CLASS_MISSING),
        (
            template("gpu", first_available(request(name="a"), request(name="b", of="absent"))),
            Code.DEVICE_CLASS_MISSING,
        ),
        (template("gpu", request(allocationMode="Some")), Code.UNMODELLED),
        (template("gpu", request(selectors=[{}])), Code.UNMODELLED),
        (template("gpu", {"name": "future"}), Code.UNMODELLED),
        (template("gpu", constraints=[{}]), Code.UNMODELLED),
    ],
)
def test_a_request_that_cannot_be_met_or_understood_is_refused(wanted, code):
    assert verdict(resource_slice("n", 40), wanted) == ("refused", code)


@pytest.mark.parametrize(
    ("values", "match", "distinct"),
    [
        ([0, 1, 1], FITS, FITS),
        ([0, 1], Code.NO_MATCHING_DEVICE, FITS),
        ([1, 1], FITS, Code.NO_MATCHING_DEVICE),
        ([1, True], Code.NO_MATCHING_DEVICE, FITS),
        (["1.0.0", {"version": "1.0.0"}], Code.NO_MATCHING_DEVICE, FITS),
        ([None, None, 1], Code.NO_MATCHING_DEVICE, Code.NO_MATCHING_DEVICE),
    ],
)
def test_constraints(values, match, distinct):
    assert verdict(gpus("numa", values), template("gpu", request(2), match="numa")) == match
    assert verdict(gpus("numa", values), template("gpu", request(2), distinct="numa")) == distinct


@pytest.mark.parametrize(
    ("scope", "expected"),
    [(["a", "b"], [1, 2]), (["a", "b/x"], [0, 1]), (["a"], [0, 1]), ([], [1, 2])],
)
def test_a_constraint_covers_the_requests_that_it_names(scope, expected):
    ways = first_available(request(1, "false", name="x"), request(name="y"), name="b")
    constraint = {"matchAttribute": f"{DRIVER}/numa", "requests": scope}
    wanted = template("gpu", request(name="a"), ways, constraints=[constraint])
    devices = [name for _, name in picked(gpus("numa", [0, 1, 1]), wanted)]
    assert devices == [f"gpu-{i}" for i in expected]


def test_only_a_group_that_can_match_frees_anything():
    wanted = template("gpu", request(3), match="numa")
    objects = gpus("numa", [0, 0, 1, 1, 1]), *holders(a=[0], b=[2], c=[3]), wanted
    assert freeable(*objects) == (2, {"b": 1, "c": 1})


def test_admin_access_takes_busy_devices_and_holds_none():
    watching = template("gpu", request(adminAccess=True))
    assert verdict(resource_slice("n", 1), *holders(a=[0]), watching) == FITS
    assert verdict(resource_slice("n", 1), *holder("monitor", [0], on="n", admin=True)) == FITS
    twice = template("gpu", request(2, adminAccess=True))
    assert verdict(resource_slice("n", 1), twice) == Code.NO_MATCHING_DEVICE


@pytest.mark.parametrize(
    ("slices", "expected"),
    [
        ([{"devices": 1}, {"devices": 0, "generation": 2}], Code.NO_MATCHING_DEVICE),
        ([{"devices": 0}, {"devices": 1, "generation": 2}], FITS),
        ([{"devices": 1, "slices": 2}], Code.INVALID_POOL),
        ([{"devices": 1, "slices": 2}, {"devices": 0, "slices": 2}], FITS),
        ([{"devices": 1, "slices": 2}] * 2, ("refused", Code.INVALID_POOL)),
        (
            [{"devices": 1, "slices": 2, "driver": "nic.example.com"}] * 2,
            ("refused", Code.INVALID_POOL),
        ),
        (
            [{"devices": [device("part", counters={"absent": {"memory": 1}})]}],
            ("refused", Code.INVALID_POOL),
        ),
    ],
)
def test_pool_generations_and_completeness(slices, expected):
    objects = [resource_slice("n", name=f"s{i}", **fields) for i, fields in enumerate(slices)]
    assert verdict(*objects) == expected


def test_nobody_is_evicted_while_a_pool_that_could_serve_is_incomplete():
    growing = resource_slice("n", 1, pool="second", slices=2)
    assert freeable(resource_slice("n", 1), *holders(a=[0]), growing) == (1, {})


@pytest.mark.parametrize(
    ("reach", "nodes"),
    [
        ({"allNodes": True}, "nm"),
        ({"nodeSelector": in_zone("b")}, "m"),
        ({"perDeviceNodeSelection": True, "devices": [device("gpu-0", nodeName="n")]}, "n"),
        ({"perDeviceNodeSelection": True, "devices": [device("gpu-0", allNodes=True)]}, "nm"),
        (
            {
                "perDeviceNodeSelection": True,
                "devices": [device("gpu-0", nodeSelector=in_zone("a"))],
            },
            "n",
        ),
    ],
)
def test_reach(reach, nodes):
    fabric = resource_slice(pool="fabric", **{"devices": 1, **reach})
    assert "".join(name for name in "nm" if verdict(fabric, on=name) == FITS) == nodes
    far = holder("far", [0], on="m", pool="fabric")
    assert freeable(fabric, *far, on=nodes[0]) == (1, {"far": 1})


@pytest.mark.parametrize(
    ("fields", "nodes"),
    [({}, "nm"), ({"nodeSelector": in_zone("a")}, "n"), ({"bindsToNode": True}, "n")],
)
def test_a_predicted_allocation_says_which_nodes_reach_it(fields, nodes):
    devices = [device("gpu-0", **{"allNodes": "nodeSelector" not in fields, **fields})]
    subject, cluster = fitter(
        resource_slice(pool="fabric", devices=devices, perDeviceNodeSelection=True)
    )
    (claim,) = subject.allocate(cluster.states["n"])
    reach = claim.status.allocation.node_selector
    reached = [n for n in "nm" if not reach or reach.matches(n, cluster.nodes[n].labels)]
    assert "".join(reached) == nodes


@pytest.mark.parametrize("later_shape", [False, True])
def test_the_victim_may_hold_an_overlapping_partition(later_shape):
    held = holders(left=["gpu-0-mig-1g-5gb-0"], right=["gpu-0-mig-3g-20gb-4"])
    objects = *mig(later_shape=later_shape), *held
    assert freeable(*objects, template("gpu", profile("4g.20gb"))) == (1, {"left": 1})
    assert verdict(*objects, template("gpu", profile("4g.20gb")), gone=["left"]) == FITS
    assert freeable(*objects, template("gpu", profile("whole"))) == (2, {"left": 1, "right": 1})
    assert verdict(*objects, template("gpu", profile("2g.10gb"))) == FITS


def test_an_overdrawn_counter_blocks_every_partition_of_its_slice():
    held = holders(a=["gpu-0"], b=["gpu-0-mig-1g-5gb-0"])
    assert verdict(*mig(2), *held, template("gpu", profile("whole"))) == Code.DEVICES_BUSY
    assert verdict(*mig(2), *held, template("gpu", profile("whole")), gone=["b"]) == FITS


RANGE = {"default": "4Gi", "validRange": {"min": "2Gi", "step": "3Gi", "max": "8Gi"}}
VALUES = {"default": "2Gi", "validValues": ["2Gi", "6Gi"]}


@pytest.mark.parametrize(
    ("policy", "asked", "consumed"),
    [
        (None, None, 16),
        (None, 3, 3),
        (None, 17, None),
        (RANGE, None, 4),
        (RANGE, 1, 2),
        (RANGE, 3, 5),
        (RANGE, 8, 8),
        (RANGE, 9, None),
        (VALUES, 3, 6),
        (VALUES, 7, None),
    ],
)
def test_a_share_is_rounded_up_by_the_policy(policy, asked, consumed):
    wanted = template("gpu", request(capacity=asked and {"memory": f"{asked}Gi"}))
    objects = resource_slice("n", [shareable(policy)]), wanted
    if consumed is None:
        assert verdict(*objects) == Code.NO_MATCHING_DEVICE
    else:
        assert verdict(*objects, *share("a", 16 - consumed)) == FITS
        assert verdict(*objects, *share("a", 17 - consumed)) == Code.DEVICES_BUSY


def test_a_share_frees_its_size():
    wanted = template("gpu", request(capacity={"memory": "8Gi"}))
    shares = *share("a", 8), *share("b", 4), *share("c", 2), *share("d", 2)
    assert freeable(resource_slice("n", [shareable()]), *shares, wanted) == (
        4,
        {"a": 4, "b": 2, "c": 1, "d": 1},
    )


def test_requests_may_share_a_device_but_one_request_takes_it_once():
    half = {"memory": "8Gi"}
    two = template("gpu", request(capacity=half), request(name="b", capacity=half))
    assert verdict(resource_slice("n", [shareable()]), two) == FITS
    twice = template("gpu", request(2, capacity=half))
    assert verdict(resource_slice("n", [shareable()]), twice) == Code.NO_MATCHING_DEVICE


def test_a_shared_device_pays_its_counters_once():
    counters = {"card": {"cores": 1}}
    card = resource_slice("n", [shareable(counters=counters)], counters=counters)
    assert verdict(card, *share("a", 4), template("gpu", request(capacity={"memory": "1"}))) == FITS


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({"memory": "16Gi"}, FITS),
        ({"memory": "17Gi"}, Code.NO_MATCHING_DEVICE),
        ({"memory": "7Ei"}, Code.NO_MATCHING_DEVICE),
        ({f"{DRIVER}/memory": "1"}, Code.NO_MATCHING_DEVICE),
    ],
)
def test_capacity_is_a_minimum_on_an_exclusive_device(asked, expected):
    card = resource_slice("n", [device("gpu-0", capacity={"memory": "16Gi"})])
    assert verdict(card, template("gpu", request(capacity=asked))) == expected


@pytest.mark.parametrize(
    ("effect", "toleration", "expected"),
    [
        ("NoSchedule", None, Code.NO_MATCHING_DEVICE),
        ("NoExecute", {"key": "other", "operator": "Exists"}, Code.NO_MATCHING_DEVICE),
        ("NoExecute", {"key": "broken", "operator": "Exists"}, FITS),
        ("None", None, FITS),
    ],
)
def test_device_taints(effect, toleration, expected):
    wanted = template("gpu", request(tolerations=[toleration] if toleration else []))
    tainted = resource_slice("n", [device("gpu-0", taints=[{"key": "broken", "effect": effect}])])
    assert verdict(tainted, wanted) == expected
    assert verdict(resource_slice("n", 1), taint_rule(effect=effect), wanted) == expected


@pytest.mark.parametrize(
    ("scope", "left"),
    [
        ({"driver": "other.example.com"}, "gpu-0"),
        ({"pool": "m"}, "gpu-0"),
        ({"driver": DRIVER, "pool": "n", "device": "gpu-0"}, "gpu-1"),
        ({"deviceClassName": "absent"}, "gpu-0"),
        ({"deviceClassName": "first"}, "gpu-1"),
        ({"selectors": [{"cel": {"expression": f"{A}.index == 0"}}]}, "gpu-1"),
        ({"selectors": [{"cel": {"expression": f"{A}.missing == 0"}}]}, "gpu-0"),
    ],
)
def test_a_taint_rule_selects_devices(scope, left):
    first = device_class("first", f"{A}.index == 0")
    assert picked(resource_slice("n", 2), first, taint_rule(**scope)) == [("gpu", left)]


def test_a_device_with_binding_conditions_is_allocated_like_any_other():
    attachable = resource_slice("n", [device("gpu-0", bindingConditions=["Attached"])])
    assert verdict(attachable) == FITS
    assert verdict(attachable, *holders(a=[0])) == Code.DEVICES_BUSY


def test_a_selector_error_counts_on_a_busy_device_and_on_another_node():
    wanted = template("gpu", request(1, f"{A}.numa == 0"))
    objects = gpus("numa", [0, None]), *holders(a=[1]), wanted
    assert verdict(*objects) == verdict(*objects, on="m") == ("refused", Code.SELECTOR_ERROR)
    subject, _ = fitter(*objects)
    subject.prefilter(lambda node: node.name == "m")


def test_selectors_stop_at_the_first_that_is_false():
    other = resource_slice("n", [device("nic")], driver="nic.example.com")
    wanted = template("gpu", request(1, f"{A}.index == 0"))
    assert verdict(resource_slice("n", 1), other, wanted) == FITS


def test_answers_follow_changes_to_slices_claims_and_rules():
    _, cluster = fitter(resource_slice("n", 1))

    def fits():
        subject = DeviceFitter(cluster, device_pod("urgent", "gpu"), StepLimit(100))
        return not subject.obstacles(cluster.states["n"])

    answers = [fits()]
    for change in (
        holder("a", [0], on="n")[1],
        resource_slice("n", 2),
        taint_rule(),
        taint_rule(pool="m"),
        device_class("gpu", "false"),
        device_class(),
    ):
        cluster.put(change)
        answers.append(fits())
    cluster.remove(ResourceSlice, f"n-{DRIVER}")
    assert [*answers, fits()] == [True, False, True, False, True, False, True, False]
