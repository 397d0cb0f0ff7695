"""Builders for simulated nodes, their GPUs, and the claims that ask for them."""

from collections.abc import Mapping, Sequence

from makeway.sandbox import marks
from makeway.sandbox.binaries import KUBERNETES_VERSION
from makeway.sandbox.client import Json

GPU_DRIVER = "gpu.example.com"  # also the name of its DeviceClass
DRA_API = "resource.k8s.io/v1"


def node(
    name: str,
    *,
    cpu: float | str = 32,
    memory: str = "256Gi",
    pods: int = 110,
    resources: Mapping[str, int | str] | None = None,
    labels: Mapping[str, str] | None = None,
    taints: Sequence[Json] = (),
) -> Json:
    """A Ready node that the simulated kubelets serve. Create it: an apply drops its status."""
    amounts = {"cpu": cpu, "memory": memory, "pods": pods, **(resources or {})}
    capacity = {resource: str(amount) for resource, amount in amounts.items()}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {
                marks.SIMULATED: "true",
                "kubernetes.io/hostname": name,
                "kubernetes.io/os": "linux",
                **(labels or {}),
            },
        },
        "spec": {"taints": list(taints)},
        "status": {
            "capacity": capacity,
            "allocatable": capacity,
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
            "nodeInfo": {"kubeletVersion": f"v{KUBERNETES_VERSION}"},
        },
    }


def gpu(index: int, *, model: str = "a100", memory: str = "80Gi") -> Json:
    return {
        "name": f"gpu-{index}",
        "attributes": {"index": {"int": index}, "model": {"string": model}},
        "capacity": {"memory": {"value": memory}},
    }


def resource_slice(node_name: str, devices: Sequence[Json], *, driver: str = GPU_DRIVER) -> Json:
    """The one slice of a pool that is named after its node."""
    return {
        "apiVersion": DRA_API,
        "kind": "ResourceSlice",
        "metadata": {"name": f"{node_name}-{driver}"},
        "spec": {
            "driver": driver,
            "nodeName": node_name,
            "pool": {"name": node_name, "generation": 1, "resourceSliceCount": 1},
            "devices": list(devices),
        },
    }


def gpu_nodes(count: int, gpus: int) -> list[Json]:
    """Nodes in two zones and in racks of two; with GPUs, also their slices and class."""
    objects = [device_class()] if gpus else []
    for index in range(count):
        name = f"node-{index + 1}"
        rack = index // 2
        labels = {
            "topology.kubernetes.io/zone": f"zone-{'ab'[rack % 2]}",
            "example.com/rack": f"rack-{rack + 1}",
        }
        objects.append(node(name, labels=labels))
        if gpus:
            objects.append(resource_slice(name, [gpu(number) for number in range(gpus)]))
    return objects


def device_class(driver: str = GPU_DRIVER) -> Json:
    return {
        "apiVersion": DRA_API,
        "kind": "DeviceClass",
        "metadata": {"name": driver},
        "spec": {"selectors": [{"cel": {"expression": f'device.driver == "{driver}"'}}]},
    }


def claim_spec(count: int, *, device_class: str = GPU_DRIVER, selector: str | None = None) -> Json:
    exactly: Json = {"deviceClassName": device_class, "count": count}
    if selector:
        exactly["selectors"] = [{"cel": {"expression": selector}}]
    return {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}


def claim_template(name: str, namespace: str, spec: Json) -> Json:
    return {
        "apiVersion": DRA_API,
        "kind": "ResourceClaimTemplate",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"spec": spec},
    }


def priority_class(name: str, value: int, *, never: bool = False) -> Json:
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": name},
        "value": value,
        "preemptionPolicy": "Never" if never else "PreemptLowerPriority",
    }
