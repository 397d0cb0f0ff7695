"""A stand-in for the controller that owns a gang's pods, on a virtual cluster."""

from itertools import count

from makeway.model import keys
from makeway.model.units import format_time
from tests.unit.virtual.cluster import HIGH, STOP_SECONDS

INDEX = "apps.kubernetes.io/pod-index"
GROUP = "example.com/group"
NEVER = {"priorityClassName": "urgent", "preemptionPolicy": "Never"}
"""Part of the spec of a pod that only makeway preempts for."""


class Owner:
    """Keeps `replicas` pods, one for each index. Pods are named NAME-INDEX-SERIAL."""

    def __init__(self, virtual, name, replicas, *, priority=HIGH, gated=True, **options):
        self.virtual, self.name, self.replicas = virtual, name, replicas
        self.waits_for_stop = False
        """Like a StatefulSet: a pod that is terminating is not replaced yet."""
        self._serial = count()
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": f"uid-{name}"}
        self._labels = {"app": name, keys.WORKLOAD_LABEL if gated else GROUP: name}
        self.options = {
            "schedulingGates": [{"name": keys.WORKLOAD_GATE}] * gated,
            "metadata": {"ownerReferences": [{**owner, "controller": True}]},
            "priority": priority,
            **options,
        }
        virtual.server.listeners.append(self._changed)
        self.sync()

    def pods(self):
        return [p for p in self.virtual.all("Pod") if p.at("metadata.labels.app") == self.name]

    def running(self):
        return [pod for pod in self.pods() if pod.node and not pod.terminating]

    def nodes(self):
        return sorted(pod.node for pod in self.running())

    def on(self, node):
        return next(pod for pod in self.running() if pod.node == node)

    def indexes(self):
        return sorted(_index(pod) for pod in self.running())

    def scale(self, replicas):
        self.replicas = replicas
        for pod in self.pods():
            if _index(pod) >= replicas:
                self.virtual.delete(pod)
        self.sync()

    def stop(self, pod, *, grace, takes):
        """The pod is deleted, and goes after `takes` seconds."""
        gone_by = {"deletionTimestamp": format_time(self.virtual.now + grace)}
        self.virtual.patch(pod, metadata={**gone_by, "annotations": {STOP_SECONDS: str(takes)}})

    def sync(self):
        have = {_index(pod) for pod in self.pods() if self.waits_for_stop or not pod.terminating}
        for index in sorted(set(range(self.replicas)) - have):
            name, labels = f"{self.name}-{index}-{next(self._serial)}", {INDEX: str(index)}
            self.virtual.pod(name, labels={**self._labels, **labels}, **self.options)

    def _changed(self, plural, obj, event):
        gone = event == "DELETED" or obj["metadata"].get("deletionTimestamp")
        if plural == "pods" and gone and obj["metadata"]["labels"].get("app") == self.name:
            self.virtual.loop.call_later(0.2, self.sync)


def start_gang(virtual, name, count, *, min_count=None, topology=None, **options):
    """A Workload and its Owner, once it is ready. The Owner has it as `workload`."""
    owner = Owner(virtual, name, count, **options)
    pod_set = {"name": "main", "count": count, "topologyRequest": topology or {}}
    pod_set |= {"minCount": min_count} if min_count else {}
    owner.workload = virtual.create("Workload", name, spec={"podSets": [pod_set]})
    virtual.until(lambda: virtual.get(owner.workload).is_true("PodsReady"))
    return owner


def taint_policy(virtual, **spec):
    return virtual.create("TaintPolicy", "taints", spec={"mode": "Enforce", **spec})


def break_node(virtual, name):
    """A NoExecute taint, and what Kubernetes does about it."""
    virtual.patch(virtual.get("Node", name), spec={"taints": [{"key": "k", "effect": "NoExecute"}]})
    for pod in virtual.all("Pod"):
        if pod.node == name:
            virtual.delete(pod)


def take_place(virtual, pod, name="thief", **options):
    """The member goes, and another pod has its room before a replacement exists."""
    virtual.delete(pod)
    return virtual.pod(name, on=pod.node, **options)


def _index(pod):
    return int(pod["metadata"]["labels"][INDEX])
