"""Keyword builders for the objects of Dynamic Resource Allocation.

The parts (`device`, `request`, `first_available`, `claim_spec`, `slice_spec`) are plain dicts as
in a manifest, so tests against a real API server can use them too.
"""

from makeway.model.devices import (
    DeviceClass,
    DeviceTaintRule,
    ResourceClaim,
    ResourceClaimTemplate,
    ResourceSlice,
)
from tests.unit.builders import build, pod

DRIVER = "gpu.example.com"


def cel(*expressions):
    return [{"cel": {"expression": expression}} for expression in expressions]


def amounts(values):
    return {
        name: value if isinstance(value, dict) else {"value": str(value)}
        for name, value in values.items()
    }


def attribute(value):
    if isinstance(value, dict):
        return value
    return {{bool: "bool", int: "int", str: "string"}[type(value)]: value}


def device(name, *, attributes=None, capacity=None, counters=None, shared=False, **fields):
    """`counters` is {set: {counter: amount}}; a version attribute is {"version": "1.2.3"}."""
    if attributes:
        fields["attributes"] = {key: attribute(value) for key, value in attributes.items()}
    if capacity:
        fields["capacity"] = amounts(capacity)
    if counters:
        fields["consumesCounters"] = [
            {"counterSet": name, "counters": amounts(used)} for name, used in counters.items()
        ]
    if shared:
        fields["allowMultipleAllocations"] = True
    return {"name": name, **fields}


def slice_spec(
    pool, devices, *, on="", driver=DRIVER, counters=None, generation=1, slices=1, **fields
):
    """`devices` is a list, or a number of plain ones named gpu-0, gpu-1..."""
    if isinstance(devices, int):
        devices = [device(f"gpu-{i}", attributes={"index": i}) for i in range(devices)]
    if on:
        fields["nodeName"] = on
    if counters:
        fields["sharedCounters"] = [
            {"name": name, "counters": amounts(values)} for name, values in counters.items()
        ]
    return {
        "driver": driver,
        "pool": {"name": pool, "generation": generation, "resourceSliceCount": slices},
        "devices": devices,
        **fields,
    }


def resource_slice(on="", devices=8, *, name=None, pool=None, driver=DRIVER, **fields):
    """The devices `on` a node, in a pool of its name. Without a node, give `pool` and a reach."""
    pool = pool or on
    spec = slice_spec(pool, devices, on=on, driver=driver, **fields)
    return build(ResourceSlice, name or f"{pool}-{driver}", spec=spec)


def device_class(name="gpu", *selectors, driver=DRIVER, metadata=None, **spec):
    expressions = cel(f"device.driver == '{driver}'", *selectors)
    return build(DeviceClass, name, metadata=metadata, spec={"selectors": expressions, **spec})


def request(count=1, *selectors, name="gpu", of="gpu", capacity=None, **fields):
    """A request for `count` devices, or "All", of the class `of`."""
    fields |= {"allocationMode": "All"} if count == "All" else {"count": count}
    if selectors:
        fields["selectors"] = cel(*selectors)
    if capacity:
        fields["capacity"] = {"requests": {key: str(value) for key, value in capacity.items()}}
    return {"name": name, "exactly": {"deviceClassName": of, **fields}}


def first_available(*requests, name="gpu"):
    alternatives = [{"name": each["name"], **each["exactly"]} for each in requests]
    return {"name": name, "firstAvailable": alternatives}


def claim_spec(*requests, match=None, distinct=None, constraints=(), driver=DRIVER):
    """`match` and `distinct` name an attribute of the driver, and cover all requests."""
    constraints = list(constraints)
    if match:
        constraints.append({"matchAttribute": f"{driver}/{match}"})
    if distinct:
        constraints.append({"distinctAttribute": f"{driver}/{distinct}"})
    return {"devices": {"requests": list(requests) or [request()], "constraints": constraints}}


def template(name="gpu", *requests, namespace=None, **constraints):
    spec = {"spec": claim_spec(*requests, **constraints)}
    return build(ResourceClaimTemplate, name, namespace, spec=spec)


def claim(name, *requests, namespace=None, metadata=None, **constraints):
    """A claim that is not allocated."""
    spec = claim_spec(*requests, **constraints)
    return build(ResourceClaim, name, namespace, metadata=metadata, spec=spec)


def allocated_claim(
    name,
    devices,
    *,
    on="",
    pool=None,
    driver=DRIVER,
    by=(),
    share=None,
    admin=False,
    namespace=None,
    metadata=None,
    spec=None,
):
    """A claim that has `devices` (names or numbers), reserved `by` pods or consumer dicts."""
    common = {"request": "gpu", "driver": driver, "pool": pool or on, "adminAccess": admin}
    if share is not None:
        common |= {"shareID": f"share-{name}", "consumedCapacity": share}
    names = [f"gpu-{each}" if isinstance(each, int) else each for each in devices]
    allocation = {"devices": {"results": [{**common, "device": each} for each in names]}}
    if on:
        here = {"key": "metadata.name", "operator": "In", "values": [on]}
        allocation["nodeSelector"] = {"nodeSelectorTerms": [{"matchFields": [here]}]}
    consumers = [
        each if isinstance(each, dict) else {"resource": "pods", "name": each.name, "uid": each.uid}
        for each in by
    ]
    return build(
        ResourceClaim,
        name,
        namespace,
        metadata=metadata,
        spec=spec or claim_spec(request(len(names))),
        status={"allocation": allocation, "reservedFor": consumers},
    )


def device_pod(name, *templates, claims=(), **fields):
    """A pod with a claim from each template, and with the named `claims`."""
    entries = [{"name": each, "resourceClaimTemplateName": each} for each in templates]
    entries += [{"name": each, "resourceClaimName": each} for each in claims]
    return pod(name, resourceClaims=entries, **fields)


def holder(name, devices, *, on, pool=None, driver=DRIVER, share=None, admin=False, **fields):
    """A running pod and its allocated claim, as a pair. With `pool`, the devices are remote."""
    running = device_pod(name, claims=[f"{name}-claim"], on=on, **fields)
    return running, allocated_claim(
        f"{name}-claim",
        devices,
        on="" if pool else on,
        pool=pool,
        driver=driver,
        by=[running],
        share=share,
        admin=admin,
        namespace=running.namespace,
    )


def taint_rule(name="rule", *, key="broken", effect="NoSchedule", **selector):
    spec = {"taint": {"key": key, "effect": effect}, "deviceSelector": selector}
    return build(DeviceTaintRule, name, spec=spec)


MIG_PROFILES = {
    # name: compute slices, memory slices, and the memory slices at which it may start
    "1g.5gb": (1, 1, range(7)),
    "1g.10gb": (1, 2, (0, 2, 4, 6)),
    "2g.10gb": (2, 2, (0, 2, 4)),
    "3g.20gb": (3, 4, (0, 4)),
    "4g.20gb": (4, 4, (0,)),
    "7g.40gb": (7, 8, (0,)),
}


def mig_gpus(count=8, *, first=0):
    """A100s as NVIDIA's DRA driver lays them out for dynamic MIG: (devices, counter sets)."""
    devices, counter_sets = [], {}
    for gpu in range(first, first + count):

        def part(compute, memory, start):
            slices = {f"memory-slice-{i}": 1 for i in range(start, start + memory)}
            sizes = {"multiprocessors": 14 * compute, "memory": f"{5 * memory}Gi"}
            return sizes, {**sizes, "copy-engines": compute, **slices}

        name, uuid = f"gpu-{gpu}-counter-set", f"GPU-{gpu:08x}"
        common = {
            "productName": "NVIDIA A100-SXM4-40GB",
            "architecture": "Ampere",
            "cudaComputeCapability": {"version": "8.0.0"},
            "resource.kubernetes.io/pcieRoot": f"pci0000:{gpu // 2:02x}",
        }
        capacity, counter_sets[name] = part(7, 8, 0)
        whole = {**common, "type": "gpu", "uuid": uuid}
        uses = {name: counter_sets[name]}
        devices.append(device(f"gpu-{gpu}", attributes=whole, capacity=capacity, counters=uses))
        for profile, (compute, memory, starts) in MIG_PROFILES.items():
            attributes = {**common, "type": "mig", "profile": profile, "parentUUID": uuid}
            for start in starts:
                capacity, used = part(compute, memory, start)
                label = f"gpu-{gpu}-mig-{profile.replace('.', '-')}-{start}"
                devices.append(
                    device(label, attributes=attributes, capacity=capacity, counters={name: used})
                )
    return devices, counter_sets


def intractable(driver):
    """Devices, and constraints that no 10 of them meet, though no count shows it.

    They ask for a transversal of a cyclic Latin square of even order, and there is none.
    """
    cells = [{"x": x, "y": y, "z": (x + y) % 10} for x in range(10) for y in range(10)]
    devices = [device(f"cell-{i}", attributes=cell) for i, cell in enumerate(cells)]
    return devices, [{"distinctAttribute": f"{driver}/{name}"} for name in "xyz"]
