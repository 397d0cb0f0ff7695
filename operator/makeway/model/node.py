"""A Node as the API server spells it, and the slim one that the cache keeps."""

from collections.abc import Hashable, Iterable

import msgspec

from makeway.model import keys
from makeway.model.keys import HOSTNAME
from makeway.model.meta import Object, Shape, epoch
from makeway.model.podspec import PodCondition
from makeway.model.requests import amounts
from makeway.model.selectors import Taint
from makeway.model.units import Quantity
from makeway.model.versions import minor_of

_HOLD_ANNOTATIONS = (keys.BEFORE_HOLD, *keys.DO_NOT_REMOVE)


class NodeSpec(Shape, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeInfo(Shape, frozen=True):
    kubelet_version: str = ""


class NodeStatus(Shape, frozen=True):
    node_info: NodeInfo = NodeInfo()
    allocatable: dict[str, Quantity] = {}
    conditions: tuple[PodCondition, ...] = ()
    declared_features: tuple[str, ...] = ()


class NodeManifest(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class Node(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    name: str
    uid: str
    resource_version: str
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    cordoned: bool
    allocatable: dict[str, int]
    not_ready_since: float | None
    """Set only while the Ready condition is False or Unknown."""
    hold_annotations: dict[str, str] = {}
    """Those of its annotations that a hold sets."""
    kubelet_minor: int = 0
    """The 34 of v1.34.3, or 0 if unknown."""
    declared_features: tuple[str, ...] = ()
    conditions: tuple[str, ...] = ()
    """The types of those that are True, but for Ready."""

    @property
    def key(self) -> str:
        return self.name

    @property
    def namespace(self) -> str:
        return ""

    @property
    def ready(self) -> bool:
        return self.not_ready_since is None

    def taint(self, key: str) -> Taint | None:
        return next((taint for taint in self.taints if taint.key == key), None)

    def index_keys(self) -> Iterable[Hashable]:
        found = {("taint", taint.key) for taint in self.taints}
        found.update(("condition", type_) for type_ in self.conditions)
        if keys.BEFORE_HOLD in self.hold_annotations:
            found.add(("annotation", keys.BEFORE_HOLD))
        if HOSTNAME in self.labels:
            found.add(("hostname", self.labels[HOSTNAME]))
        return found


def slim_node(manifest: NodeManifest) -> Node:
    """Raises ValueError for a quantity that cannot be read."""
    meta, status = manifest.metadata, manifest.status
    down = next((c for c in status.conditions if c.type == "Ready" and c.status != "True"), None)
    return Node(
        name=meta.name,
        uid=meta.uid,
        resource_version=meta.resource_version,
        labels=meta.labels,
        hold_annotations={
            k: meta.annotations[k] for k in _HOLD_ANNOTATIONS if k in meta.annotations
        },
        taints=manifest.spec.taints,
        cordoned=manifest.spec.unschedulable,
        allocatable=dict(amounts(status.allocatable)),
        not_ready_since=(epoch(down.last_transition_time) or 0.0) if down else None,
        kubelet_minor=minor_of(status.node_info.kubelet_version),
        declared_features=status.declared_features,
        conditions=tuple(
            sorted(c.type for c in status.conditions if c.status == "True" and c.type != "Ready")
        ),
    )
