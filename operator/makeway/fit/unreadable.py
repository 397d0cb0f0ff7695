"""Keeps a pod off the nodes whose state cannot be read. `dra.unreadable` does so for devices."""

from makeway.fit.filter import Filter
from makeway.fit.obstacle import Refused
from makeway.model.cluster import Cluster
from makeway.model.meta import Stored
from makeway.model.node import Node
from makeway.model.pod import Pod
from makeway.model.reasons import Code, Reason
from makeway.model.volumes import VolumeAttachment


def unreadable_reason(kind: type[Stored], key: str) -> Reason:
    namespace, _, name = key.rpartition("/")
    if namespace:  # it may be another tenant's
        return Reason(Code.UNREADABLE, f"a {kind.__name__}")
    return Reason(Code.UNREADABLE, f"{kind.__name__} {name}")


def require_readable(cluster: Cluster, kind: type[Stored], key: str) -> None:
    """For an object that the pod itself names. The view may hold an old version of it, or none."""
    if (kind, key) in cluster.unreadable:
        raise Refused(Reason(Code.UNREADABLE, f"{kind.__name__} {key.rpartition('/')[2]}"))


class UnreadableNodes(Filter):
    def __init__(self, cluster: Cluster, pod: Pod) -> None:
        self._reasons: dict[str, Reason] = {}
        for kind, key in sorted(cluster.unreadable, key=lambda entry: entry[1]):
            scope = cluster.unreadable_scopes.get((kind, key))
            if kind is Node:
                self._reasons[key] = unreadable_reason(kind, key)
            elif scope and (kind is Pod or (kind is VolumeAttachment and pod.needs.volumes)):
                self._reasons[scope.node] = unreadable_reason(kind, key)
        self._reasons.pop("", None)
        self.needed = bool(self._reasons)

    def excluded(self, node: Node) -> Reason | None:
        return self._reasons.get(node.name)
