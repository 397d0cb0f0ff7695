"""The features that a pod needs its node to list in `status.declaredFeatures`."""

from makeway.fit.filter import Filter
from makeway.model.cluster import Cluster
from makeway.model.node import Node
from makeway.model.pod import Pod
from makeway.model.reasons import Code, Reason


class NodeFeatures(Filter):
    def __init__(self, cluster: Cluster, pod: Pod) -> None:
        self._wanted = pod.needs.node_features
        self._on_by_default = cluster.minor >= 36
        self.needed = bool(self._wanted)

    def excluded(self, node: Node) -> Reason | None:
        for feature in self._wanted:
            if feature not in node.declared_features:
                if self._on_by_default or node.declared_features:
                    return Reason(Code.NODE_FEATURE, f"feature {feature}")
                # The scheduler may not look for it, and no API tells its feature gates.
                return Reason(Code.UNMODELLED, f"feature {feature} on a node that declares none")
        return None
