"""One small random cluster and the pod to be placed in it, as plain manifests."""

from dataclasses import dataclass, field

URGENT, SPARE, BATCH, VITAL = "urgent", "spare", "batch", "vital"
PRIORITIES = {SPARE: 1, BATCH: 10, URGENT: 1000, VITAL: 2000}
ELSEWHERE = "elsewhere"
"""A namespace that all cases share, for the pods that must not be in their own."""
OVERHEAD_CLASS = "heavy"


def manifest(api_version, kind, name, namespace=None, *, metadata=None, **fields):
    head = {"name": name, **({"namespace": namespace} if namespace else {}), **(metadata or {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": head, **fields}


def container(name="main", **fields):
    return {"name": name, "image": "example.com/pause", "resources": {}, **fields}


def key_of(obj):
    return f"{obj['metadata']['namespace']}/{obj['metadata']['name']}"


@dataclass
class Case:
    """Many cases share a control plane, so whatever could reach another carries `name`."""

    seed: int
    nodes: list = field(default_factory=list)
    residents: list = field(default_factory=list)
    """Bound pods. A `status` is written after creation, as is that of one of the `objects`."""
    terminating: list = field(default_factory=list)
    """The residents that are deleted, but have not stopped yet."""
    objects: list = field(default_factory=list)
    features: set = field(default_factory=set)

    def __post_init__(self):
        self.name = f"c{self.seed}"
        self.driver = f"{self.name}.example.com"
        self.subject = self._pod("subject", URGENT, nodeSelector={"case": self.name})

    @property
    def node_names(self):
        return [node["metadata"]["name"] for node in self.nodes]

    @property
    def evictable(self):
        return [pod for pod in self.residents if pod["spec"]["priorityClassName"] != VITAL]

    def label(self, name):
        """A label key, or the name of an extended resource, that no other case uses."""
        return f"{self.driver}/{name}"

    def add_node(self, **labels):
        name = f"{self.name}-n{len(self.nodes)}"
        labels = {"case": self.name, "kubernetes.io/hostname": name, **labels}
        room = {"cpu": "64", "memory": "256Gi", "ephemeral-storage": "1Ti", "pods": "110"}
        ready = [{"type": "Ready", "status": "True"}]
        status = {"capacity": room, "allocatable": room, "conditions": ready}
        node = manifest("v1", "Node", name, metadata={"labels": labels}, spec={}, status=status)
        self.nodes.append(node)
        return node

    def add_resident(self, node_name, evictable=True):
        number = len(self.residents)
        pod = self._pod(
            f"{self.name}-r{number}",
            (SPARE, BATCH)[number % 2] if evictable else VITAL,
            nodeName=node_name,
            tolerations=[{"operator": "Exists"}],  # or a NoExecute taint would remove it
        )
        self.residents.append(pod)
        return pod

    def _pod(self, name, priority_class, **spec):
        spec |= {
            "containers": [container()],
            "priorityClassName": priority_class,
            "automountServiceAccountToken": False,
        }
        return manifest("v1", "Pod", name, self.name, metadata={"labels": {}}, spec=spec)
