"""A generated full cluster, as the JSON that an API server would send, loaded through the cache.

Each node has 8 GPUs, all held, and 30 pods of mixed sizes, priorities and ages that leave less than
one CPU free. Pods come in Deployments of 50, of which every fifth has a PodDisruptionBudget.
"""

import copy
import hashlib
import itertools
import multiprocessing
import random
import time
from concurrent.futures import ProcessPoolExecutor

import msgspec

from makeway.handlers.interpreter import freeze_heap, tune_interpreter
from makeway.kube.informer.store import Store
from makeway.model import devices
from makeway.model.cluster import Cluster
from makeway.model.core import PodDisruptionBudget
from makeway.model.kinds import KIND_OF
from makeway.model.node import Node
from makeway.model.owners import Job
from makeway.model.pod import Pod
from makeway.model.policies.preemption import PreemptionPolicy
from makeway.model.units import format_time

NOW = int(time.time())
PODS_PER_NODE = 30
GPUS_PER_NODE = 8
DRIVER = "gpu.example.com"
NAMESPACES = 20
REPLICAS = 50
JOB_SIZE = 8
TAKEN_OVER = {"priorityClassName": "urgent", "preemptionPolicy": "Never"}

_DEFAULT_TOLERATIONS = [
    {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    for key in ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
]
_ENVIRONMENT = [{"name": f"SETTING_{i}", "value": "x" * 60} for i in range(22)]


def in_fresh_process(function, *arguments):
    """With the operator's interpreter settings, and no memory or warm cache from another case."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, initializer=tune_interpreter) as pool:
        return pool.submit(function, *arguments).result()


class View:
    """A cluster, the stores that feed it, and the events that change it.

    An event is a kind, an event type and the object's JSON.
    """

    def __init__(self, nodes, *, budgets=True, cache=None, jobs=False):
        """With `jobs`, pods come in Jobs of 8 instead, which one eviction fails."""
        self.nodes = nodes
        self.cluster = cache.cluster if cache else Cluster()
        self._stores = cache.by_kind if cache else _stores(self.cluster)
        self._versions = itertools.count(1)
        self._rng = rng = random.Random(1)
        self._owner, size = (_of_job, JOB_SIZE) if jobs else (replica_of, REPLICAS)
        apps = [_app(index, rng) for index in range(-(-nodes * PODS_PER_NODE // size))]
        self._apps = rng.sample(apps * size, nodes * PODS_PER_NODE)
        self._ages = [rng.randrange(86_400) for _ in self._apps]
        self._generations = [0] * len(self._apps)

        self.add(_fixtures())
        self.add((PodDisruptionBudget, _budget(app)) for app in apps[::5] if budgets)
        self.add((Job, _job(app)) for app in apps if jobs)
        for index in range(nodes):
            self.add([(Node, self._node(index)), (devices.ResourceSlice, _slice(f"node-{index}"))])
        for place in range(len(self._apps)):
            self.add(self._resident(place))
        freeze_heap()

    def event(self, stored, event_type, manifest):
        manifest["metadata"]["resourceVersion"] = str(next(self._versions))
        return stored, event_type, msgspec.Raw(msgspec.json.encode(manifest))

    def apply(self, events):
        for stored, event_type, raw in events:
            self._stores[stored].watched(event_type, raw)
        assert not self.cluster.unreadable, self.cluster.unreadable

    def add(self, objects):
        self.apply(self.event(stored, "ADDED", manifest) for stored, manifest in objects)

    def delete(self, objects):
        self.apply(self.event(stored, "DELETED", manifest) for stored, manifest in objects)

    def replacement(self, pod=None):
        """The events by which a pod, or any, stops, and its successor is created, bound and run."""
        place = int(pod.name.rpartition("-")[2]) if pod else self._rng.randrange(len(self._apps))
        *old_claims, (_, old) = self._resident(place)
        self._generations[place] += 1
        self._ages[place] = 0
        *claims, (_, running) = self._resident(place)
        old["metadata"]["deletionTimestamp"] = format_time(time.time() + 30)
        bound = copy.deepcopy(running)
        bound["status"] |= {"phase": "Pending", "conditions": []}
        created = {**bound, "spec": {**bound["spec"], "nodeName": ""}}
        return [
            self.event(Pod, "MODIFIED", old),
            self.event(Pod, "ADDED", created),
            self.event(Pod, "DELETED", old),
            *(self.event(stored, "DELETED", claim) for stored, claim in old_claims),
            *(self.event(stored, "ADDED", claim) for stored, claim in claims),
            self.event(Pod, "MODIFIED", bound),
            self.event(Pod, "MODIFIED", running),
        ]

    def noise(self):
        """Events that free nothing: a running pod's status is written, and a node's."""
        *_, (_, pod) = self._resident(self._rng.randrange(len(self._apps)))
        node = self._node(self._rng.randrange(self.nodes))
        return [self.event(Pod, "MODIFIED", pod), self.event(Node, "MODIFIED", node)]

    def _name(self, place):
        return f"{self._apps[place]['name']}-{self._generations[place]}-{place:05}"

    def _node(self, index):
        name = f"node-{index}"
        apps = self._apps[index * PODS_PER_NODE : (index + 1) * PODS_PER_NODE]
        cpu, memory = (sum(app[resource] for app in apps) for resource in ("cpu", "memory"))
        spare = random.Random(index).randrange(1000)
        room = {"cpu": f"{cpu + spare}m", "memory": f"{memory + 2048}Mi", "pods": 110}
        labels = {"kubernetes.io/hostname": name, "rack": f"rack-{index // 20}"}
        status = {"allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
        return {"metadata": metadata(name, labels=labels), "status": status}

    def _resident(self, place):
        """The pod in that place, after its claim if it has one."""
        index, slot = divmod(place, PODS_PER_NODE)
        app, node = self._apps[place], f"node-{index}"
        fields = {**app, "name": self._name(place), "meta": self._owner(app["name"])}
        objects = pod_with_claim(
            **fields, node=node, age=self._ages[place], gpus=int(slot < GPUS_PER_NODE)
        )
        for _, claim in objects[:-1]:
            claim["status"] = _allocated(objects[-1][1], node, slot)
        return objects


def metadata(name, namespace="", **fields):
    return {
        "name": name,
        "namespace": namespace,
        "uid": hashlib.blake2b(f"{namespace}/{name}".encode(), digest_size=18).hexdigest(),
        "creationTimestamp": format_time(NOW - 90_000),
        **fields,
    }


def replica_of(app):
    owner = {"kind": "ReplicaSet", "name": app, "uid": app, "controller": True}
    return {"labels": {"app": app, "hash": "5d8f7c"}, "ownerReferences": [owner]}


def _job(app):
    spec = {"parallelism": JOB_SIZE, "backoffLimit": 0}
    return {"metadata": metadata(app["name"], app["namespace"], uid=app["name"]), "spec": spec}


def _of_job(app):
    owner = {"kind": "Job", "name": app, "uid": app, "controller": True}
    return {"labels": {"app": app}, "ownerReferences": [owner]}


def pod_with_claim(name, namespace, *, gpus=0, **fields):
    """Kinds and manifests: the claim generated for the pod, if it has GPUs, and then the pod."""
    pod = _pod(name, namespace, **fields)
    if not gpus:
        return [(Pod, pod)]
    pod["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": f"gpus-{gpus}"}]
    pod["status"]["resourceClaimStatuses"] = [{"name": "gpu", "resourceClaimName": f"{name}-gpu"}]
    owner = {"kind": "Pod", "name": name, "uid": pod["metadata"]["uid"], "controller": True}
    meta = metadata(f"{name}-gpu", namespace, ownerReferences=[owner])
    return [(devices.ResourceClaim, {"metadata": meta, "spec": _claim_spec(gpus)}), (Pod, pod)]


def preemptor(index, rng):
    """One of a stream of different sizes. Every second asks for GPUs; the rest are taken over."""
    needs = {"gpus": rng.choice([1, 2, 4, 8])} if index % 2 else TAKEN_OVER
    return pod_with_claim(
        f"urgent-{index}",
        f"team-{index % NAMESPACES}",
        cpu=rng.randrange(1000, 8000, 50),
        memory=rng.randrange(512, 16384, 128),
        priority=rng.choice([1000, 3000]),
        **needs,
    )


def policy(**rule):
    preempt = {"for": {}, "from": {}, "takeOver": ["urgent"], **rule}
    spec = {"mode": "Enforce", "preempt": preempt}
    return PreemptionPolicy, {"metadata": metadata("all"), "spec": spec}


def _stores(cluster):
    return {t: Store(kind, cluster, lambda old, new: None) for t, kind in KIND_OF.items()}


def _pod(name, namespace, *, cpu, memory, priority, node="", age=0, meta=(), **spec):
    """About 3.5 kB, as a pod of a real Deployment is."""
    requests = {"cpu": f"{cpu}m", "memory": f"{memory}Mi"}
    since = format_time(NOW - age)
    if node:
        kinds = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady")
        conditions = [{"type": t, "status": "True", "lastTransitionTime": since} for t in kinds]
        status = {"phase": "Running", "startTime": since, "conditions": conditions}
    else:
        reason = "SchedulingGated" if "schedulingGates" in spec else "Unschedulable"
        turned_away = {"type": "PodScheduled", "status": "False", "reason": reason}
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


def _claim_spec(count):
    wanted = {"deviceClassName": "gpu", "allocationMode": "ExactCount", "count": count}
    return {"devices": {"requests": [{"name": "gpu", "exactly": wanted}]}}


def _fixtures():
    selector = {"cel": {"expression": f"device.driver == '{DRIVER}'"}}
    yield devices.DeviceClass, {"metadata": metadata("gpu"), "spec": {"selectors": [selector]}}
    for namespace in range(NAMESPACES):
        for count in range(1, GPUS_PER_NODE + 1):
            meta = metadata(f"gpus-{count}", f"team-{namespace}")
            template = {"metadata": meta, "spec": {"spec": _claim_spec(count)}}
            yield devices.ResourceClaimTemplate, template
    yield policy()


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


def _allocated(pod, node, index):
    meta = pod["metadata"]
    result = {"request": "gpu", "driver": DRIVER, "pool": node, "device": f"gpu-{index}"}
    here = {"key": "metadata.name", "operator": "In", "values": [node]}
    allocation = {
        "devices": {"results": [result]},
        "nodeSelector": {"nodeSelectorTerms": [{"matchFields": [here]}]},
    }
    consumer = {"resource": "pods", "name": meta["name"], "uid": meta["uid"]}
    return {"allocation": allocation, "reservedFor": [consumer]}
