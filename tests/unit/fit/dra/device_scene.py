"""One node with devices and one pod that wants some, and what the DRA filter says of them."""

from msgspec.structs import replace

from makeway.fit.dra import DeviceFitter
from makeway.fit.obstacle import Refused, StepLimit
from makeway.model.cluster import Cluster
from tests.unit.builders import node
from tests.unit.device_builders import (
    DRIVER,
    device,
    device_class,
    device_pod,
    holder,
    mig_gpus,
    request,
    resource_slice,
    template,
)

A = f"device.attributes['{DRIVER}']"
FITS = "fits"


def fitter(*objects, steps=2_000, templates=("gpu",), minor=36):
    """For a pod with a claim from each template, on nodes n (in zone a) and m (in zone b)."""
    nodes = [node("n", labels={"zone": "a"}), node("m", labels={"zone": "b"})]
    nodes = [replace(each, kubelet_minor=minor) for each in nodes]
    cluster = Cluster([*nodes, device_class(), template(), *objects])
    return DeviceFitter(cluster, device_pod("urgent", *templates), StepLimit(steps)), cluster


def obstacles(*objects, gone=(), on="n", **options):
    subject, cluster = fitter(*objects, **options)
    subject.prefilter(lambda _: True)
    return subject.obstacles(cluster.states[on], {f"default/{name}" for name in gone})


def verdict(*objects, **options):
    try:
        found = obstacles(*objects, **options)
    except Refused as refusal:
        return "refused", refusal.reason.code
    return found[0].reason.code if found else FITS


def freeable(*objects, **options):
    (obstacle,) = obstacles(*objects, **options)
    return obstacle.need, {key.partition("/")[2]: n for key, n in obstacle.freeable.items()}


def picked(*objects, **options):
    subject, cluster = fitter(*objects, **options)
    claims = subject.allocate(cluster.states["n"])
    return [(result.request, result.device) for claim in claims for result in claim.devices]


def gpus(attribute, values, **fields):
    devices = [
        device(f"gpu-{i}", attributes={"index": i} | ({} if v is None else {attribute: v}))
        for i, v in enumerate(values)
    ]
    return resource_slice("n", devices, **fields)


def holders(**devices):
    return [obj for name, held in devices.items() for obj in holder(name, held, on="n")]


def in_zone(zone):
    term = {"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]}
    return {"nodeSelectorTerms": [term]}


def mig(count=1, *, later_shape=False):
    devices, counters = mig_gpus(count)
    if not later_shape:
        return [resource_slice("n", devices, counters=counters)]
    return [
        resource_slice("n", [], name="counters", counters=counters, slices=2),
        resource_slice("n", devices, name="devices", slices=2),
    ]


def profile(size, count=1, **fields):
    return request(count, f"{A}.?profile.orValue('whole') == '{size}'", **fields)


def shareable(policy=None, **fields):
    memory = {"value": "16Gi", **({"requestPolicy": policy} if policy else {})}
    return device("gpu-0", capacity={"memory": memory}, shared=True, **fields)


def share(name, gibibytes):
    return holder(name, [0], on="n", share={"memory": f"{gibibytes}Gi"})
