"""A generated full cluster, as the JSON that an API server would send, loaded through the cache.

Each node has 8 GPUs, all held, and 30 pods of mixed sizes, priorities and ages that leave less than
one CPU free. Pods come in Deployments of 50, of which every fifth has a PodDisruptionBudget.
"""

import random
from collections.abc import Iterator

import msgspec

from makeway.kube.store import Store
from makeway.model import devices
from makeway.model.cluster import Cluster
from makeway.model.core import PodDisruptionBudget
from makeway.model.kinds import KIND_OF
from makeway.model.node import Node
from makeway.model.pod import Pod
from makeway.model.policies import PreemptionPolicy
from makeway.model.units import format_time

NOW = 1_800_000_000
PODS_PER_NODE = 30
GPUS_PER_NODE = 8
DRIVER = "gpu.example.com"
NAMESPACES = 20
REPLICAS = 50

_DEFAULT_TOLERATIONS = [
    {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    for key in ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
]
_ENVIRONMENT = [{"name": f"SETTING_{i}", "value": "x" * 60} for i in range(22)]


class View:
    """A cluster, and the cache's stores that feed it."""

    def __init__(self, listener=lambda old, new: None):
        self.cluster = Cluster()
        self.stores = {t: Store(kind, self.cluster, listener) for t, kind in KIND_OF.items()}
        self._version = 0

    def encode(self, manifest) -> msgspec.Raw:
        self._version += 1
        manifest["metadata"]["resourceVersion"] = str(self._version)
        return msgspec.Raw(msgspec.json.encode(manifest))

    def add(self, stored, manifest, event="ADDED"):
        self.stores[stored].watched(event, self.encode(manifest))
        assert not self.cluster.unreadable, self.cluster.unreadable

    def fill(self, nodes: int, seed: int = 1) -> "View":
        for stored, manifest in objects(nodes, random.Random(seed)):
            self.add(stored, manifest)
        return self


def metadata(name, namespace="", **fields):
    uid = f"{hash((namespace, name)) & (2**64 - 1):036x}"
    created = format_time(NOW - 90_000)
    return {
        "name": name,
        "namespace": namespace,
        "uid": uid,
        "creationTimestamp": created,
        **fields,
    }


def pod_manifest(name, namespace, *, cpu, memory, priority, node="", age=0, meta=(), **spec):
    """About 3.5 kB, as a pod of a real Deployment is."""
    requests = {"cpu": f"{cpu}m", "memory": f"{memory}Mi"}
    since = format_time(NOW - age)
    if node:
        kinds = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady")
        conditions = [{"type": t, "status": "True", "lastTransitionTime": since} for t in kinds]
        status = {"phase": "Running", "startTime": since, "conditions": conditions}
    else:
        turned_away = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
        status = {"phase": "Pending", "conditions": [{**turned_away, "lastTransitionTime": since}]}
    container = {"name": "main", "image": "app:1", "env": _ENVIRONMENT}
    return {
        "metadata": metadata(name, namespace, **dict(meta)),
        "spec": {
            "nodeName": node,
            "priority": priority,
            "containers": [{**container, "resources": {"requests": requests}}],
            "tolerations": _DEFAULT_TOLERATIONS,
            "volumes": [{"name": f"kube-api-access-{name[-5:]}", "projected": {"sources": []}}],
            **spec,
        },
        "status": status,
    }


def claim_spec(count):
    wanted = {"deviceClassName": "gpu", "allocationMode": "ExactCount", "count": count}
    return {"devices": {"requests": [{"name": "gpu", "exactly": wanted}]}}


def gpus(count):
    """The part of a pod's spec that asks for that many GPUs."""
    return {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": f"gpus-{count}"}]}


def objects(nodes: int, rng: random.Random) -> Iterator[tuple[type, dict]]:
    selector = {"cel": {"expression": f"device.driver == '{DRIVER}'"}}
    yield devices.DeviceClass, {"metadata": metadata("gpu"), "spec": {"selectors": [selector]}}
    for namespace in range(NAMESPACES):
        for count in range(1, GPUS_PER_NODE + 1):
            meta = metadata(f"gpus-{count}", f"team-{namespace}")
            template = {"metadata": meta, "spec": {"spec": claim_spec(count)}}
            yield devices.ResourceClaimTemplate, template
    preempt = {"for": {}, "from": {}, "takeOver": ["urgent"]}
    spec = {"mode": "Enforce", "preempt": preempt}
    yield PreemptionPolicy, {"metadata": metadata("all"), "spec": spec}

    apps = [_app(index, rng) for index in range(nodes * PODS_PER_NODE // REPLICAS)]
    for app in apps[::5]:
        yield PodDisruptionBudget, _budget(app)
    replicas = apps * REPLICAS
    rng.shuffle(replicas)
    for index in range(nodes):
        residents = replicas[index * PODS_PER_NODE : (index + 1) * PODS_PER_NODE]
        yield from _node(f"node-{index}", index, residents, rng)


def _app(index, rng):
    return {
        "name": f"app-{index}",
        "namespace": f"team-{index % NAMESPACES}",
        "cpu": rng.choice([250, 500, 1000, 1000, 2000, 4000]),
        "memory": rng.choice([256, 1024, 2048, 8192]),
        "priority": rng.choice([0, 10, 10, 100, 100, 500, 2000]),
    }


def _budget(app):
    status = {"observedGeneration": 1, "disruptionsAllowed": 1, "desiredHealthy": REPLICAS - 1}
    return {
        "metadata": metadata(app["name"], app["namespace"], generation=1),
        "spec": {"selector": {"matchLabels": {"app": app["name"]}}},
        "status": {**status, "currentHealthy": REPLICAS},
    }


def _node(name, index, residents, rng):
    cpu, memory = (sum(app[resource] for app in residents) for resource in ("cpu", "memory"))
    room = {"cpu": f"{cpu + rng.randrange(1000)}m", "memory": f"{memory + 2048}Mi", "pods": 110}
    labels = {"kubernetes.io/hostname": name, "rack": f"rack-{index // 20}"}
    yield Node, {"metadata": metadata(name, labels=labels), "status": {"allocatable": room}}
    yield devices.ResourceSlice, _slice(name)
    for slot, app in enumerate(residents):
        owner = {"kind": "ReplicaSet", "name": app["name"], "uid": app["name"], "controller": True}
        meta = {"labels": {"app": app["name"], "hash": "5d8f7c"}, "ownerReferences": [owner]}
        fields = {**app, "name": f"{app['name']}-{index}-{slot}"}
        has_gpu = gpus(1) if slot < GPUS_PER_NODE else {}
        pod = pod_manifest(**fields, node=name, age=rng.randrange(86_400), meta=meta, **has_gpu)
        if has_gpu:
            claim = _claim(pod, name, slot)
            named = {"name": "gpu", "resourceClaimName": claim["metadata"]["name"]}
            pod["status"]["resourceClaimStatuses"] = [named]
            yield devices.ResourceClaim, claim
        yield Pod, pod


def _slice(node):
    listed = [
        {
            "name": f"gpu-{index}",
            "attributes": {"model": {"string": "a100"}, "uuid": {"string": f"GPU-{node}-{index}"}},
            "capacity": {"memory": {"value": "80Gi"}},
        }
        for index in range(GPUS_PER_NODE)
    ]
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": DRIVER, "nodeName": node, "pool": pool, "devices": listed}
    return {"metadata": metadata(f"{node}-gpus"), "spec": spec}


def _claim(pod, node, index):
    meta = pod["metadata"]
    owner = {"kind": "Pod", "name": meta["name"], "uid": meta["uid"], "controller": True}
    result = {"request": "gpu", "driver": DRIVER, "pool": node, "device": f"gpu-{index}"}
    here = {"key": "metadata.name", "operator": "In", "values": [node]}
    allocation = {
        "devices": {"results": [result]},
        "nodeSelector": {"nodeSelectorTerms": [{"matchFields": [here]}]},
    }
    consumer = {"resource": "pods", "name": meta["name"], "uid": meta["uid"]}
    return {
        "metadata": metadata(f"{meta['name']}-gpu", meta["namespace"], ownerReferences=[owner]),
        "spec": claim_spec(1),
        "status": {"allocation": allocation, "reservedFor": [consumer]},
    }
