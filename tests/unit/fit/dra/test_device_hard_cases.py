"""Claims on which the scheduler has faults, and claims that are costly to solve."""

import pytest

from makeway.fit.dra import DeviceFitter
from makeway.fit.obstacle import Exhausted, StepLimit
from makeway.model.cluster import Cluster
from makeway.model.reasons import Code
from tests.unit.builders import node
from tests.unit.device_builders import (
    DRIVER,
    device,
    device_class,
    device_pod,
    first_available,
    holder,
    intractable,
    request,
    resource_slice,
    template,
)
from tests.unit.fit.dra.device_scene import (
    FITS,
    A,
    gpus,
    holders,
    mig,
    obstacles,
    profile,
    share,
    shareable,
    verdict,
)

TWO_SHARED = resource_slice("n", [shareable(), {**shareable(), "name": "gpu-1"}])
CARD = {"card": {"cores": 1}}
QUARTER = {"memory": "4Gi"}
FAULTS = {
    # name: the set-up, the last release that has the fault, and the verdict by the rules
    "the capacity of the slice's first device is checked too": (
        [TWO_SHARED, *share("a", 16), template("gpu", request(capacity=QUARTER))],
        34,
        FITS,
    ),
    "all mode overfills a device that is not first in its slice": (
        [
            resource_slice("n", [shareable(), {**shareable(attributes={"it": 1}), "name": "b"}]),
            template(
                "gpu",
                request(1, f"has({A}.it)", capacity={"memory": "16Gi"}),
                request("All", f"has({A}.it)", name="all", capacity=QUARTER),
            ),
        ],
        34,
        Code.NO_MATCHING_DEVICE,
    ),
    "equal values pass for distinct": (
        [gpus("numa", [0, 0]), template("gpu", request(2), distinct="numa")],
        34,
        Code.NO_MATCHING_DEVICE,
    ),
    "one request takes a shared device twice": (
        [TWO_SHARED, *holder("a", [1], on="n"), template("gpu", request(2, capacity=QUARTER))],
        35,
        Code.DEVICES_BUSY,
    ),
    "shares leave their device's counters free": (
        [
            resource_slice(
                "n", [shareable(counters=CARD), device("half", counters=CARD)], counters=CARD
            ),
            *share("a", 4),
            template("gpu", request(1, "!device.allowMultipleAllocations")),
        ],
        35,
        Code.DEVICES_BUSY,
    ),
    "a share with no capacity pays for its device's counters again": (
        [
            resource_slice("n", [device("gpu-0", shared=True, counters=CARD)], counters=CARD),
            *holder("a", [0], on="n", share={}),
        ],
        36,
        FITS,
    ),
    "a value is compared only with the one before it": (
        [gpus("numa", [0, 1, 0]), template("gpu", request(3), distinct="numa")],
        36,
        Code.NO_MATCHING_DEVICE,
    ),
    "all mode goes on as the first alternative": (
        [
            resource_slice("n", 2),
            *holders(a=[1]),
            template("gpu", first_available(request(1, "false"), request("All", name="all"))),
        ],
        35,
        Code.DEVICES_BUSY,
    ),
    "every ordering of 11 devices is tried": (
        [
            gpus("numa", [0] * 12 + [1] * 12),
            *holders(a=[0]),
            template("gpu", request(12), match="numa"),
        ],
        35,
        FITS,
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_nobody_is_evicted_where_the_scheduler_may_have_a_fault(name):
    objects, last, by_the_rules = FAULTS[name]
    assert verdict(*objects, minor=0) == verdict(*objects, minor=last) == Code.UNMODELLED
    assert verdict(*objects, minor=last + 1) == by_the_rules


def test_a_partition_that_fails_a_constraint_keeps_its_counters():
    pair = profile("4g.20gb"), profile("3g.20gb", name="b")
    objects = *mig(2), template("gpu", *pair, match="parentUUID")
    assert verdict(*objects) == FITS
    (obstacle,) = obstacles(*objects, *holders(a=["gpu-0-mig-1g-5gb-6"]))
    assert "a fault in the allocator of Kubernetes 1.36" in obstacle.reason.message()
    assert verdict(*objects, *holders(a=["gpu-0-mig-1g-5gb-6"]), minor=37) == FITS


def test_a_victim_that_a_faulty_scheduler_could_spare_is_not_evicted():
    objects = TWO_SHARED, *share("a", 16), *holder("b", [1], on="n")
    objects += (template("gpu", request(2, capacity=QUARTER)),)
    assert verdict(*objects, gone="ab", minor=35) == Code.UNMODELLED
    assert verdict(*objects, gone="ab", minor=36) == FITS


def test_eight_that_match_are_within_the_schedulers_time():
    objects = gpus("numa", [0] * 8 + [1] * 8), *holders(a=[0])
    assert verdict(*objects, template("gpu", request(8), match="numa"), minor=34) == FITS


EVERY_PARTITION = f"has({A}.profile)"
HARD_CASES = {
    "8 of 16 that match": (
        [gpus("numa", [0] * 8 + [1] * 8), *holders(a=[0], b=[8])],
        template("gpu", request(8), match="numa"),
    ),
    "17 single requests for 16": (
        [resource_slice("n", 16)],
        template("gpu", *(request(1, f"{A}.index != {i}", name=f"r{i}") for i in range(17))),
    ),
    "9 distinct of 8 values": (
        [gpus("numa", [i % 8 for i in range(32)])],
        template("gpu", *(request(name=f"r{i}") for i in range(9)), distinct="numa"),
    ),
    "8 partitions of one GPU": (
        mig(8),
        template("gpu", request(8, EVERY_PARTITION), match="parentUUID"),
    ),
    "29 partitions of 4 GPUs": (mig(4), template("gpu", request(29, EVERY_PARTITION))),
    "mixed profiles on 8 GPUs": (
        mig(8),
        template(
            "gpu",
            profile("4g.20gb", 7),
            profile("3g.20gb", 8, name="b"),
            profile("2g.10gb", 3, name="c"),
        ),
    ),
}


@pytest.mark.parametrize("name", HARD_CASES)
def test_ordinary_hard_cases_take_little_effort(name):
    objects, wanted = HARD_CASES[name]
    assert verdict(*objects, wanted, steps=5_000) in (Code.DEVICES_BUSY, Code.NO_MATCHING_DEVICE)


def test_a_pathological_claim_runs_out_of_effort():
    devices, wanted = intractable(DRIVER)
    with pytest.raises(Exhausted):
        verdict(
            resource_slice("n", devices),
            template("gpu", request(10), constraints=wanted),
            steps=20_000,
        )


@pytest.mark.parametrize(("plugin", "fits"), [({}, True), ({"example.com/gpu": 2}, False)])
def test_a_claim_beside_a_resource_from_a_device_plugin_is_not_predicted(plugin, fits):
    wanting = device_pod("p", "gpu", requests={"example.com/gpu": 1})
    backing = device_class(extendedResourceName="example.com/gpu")
    objects = node("n", allocatable=plugin), resource_slice("n", 2), backing, template(), wanting
    cluster = Cluster(objects)
    devices, state = DeviceFitter(cluster, wanting, StepLimit(2_000)), cluster.states["n"]
    codes = [obstacle.reason.code for obstacle in devices.obstacles(state)]
    assert codes == ([] if fits else [Code.UNMODELLED])
    assert devices.fits(state) == (devices.allocate(state) is not None) == fits
