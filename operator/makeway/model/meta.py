"""What all API objects share: metadata, conditions, and the key they are stored under."""

from collections.abc import Hashable, Iterable
from datetime import datetime
from typing import Protocol

import msgspec

from makeway.model import keys

_KEPT_ANNOTATIONS = (
    "makeway.dev/",
    *keys.DO_NOT_REMOVE,
    "kueue.x-k8s.io/",
    "kubernetes.io/config.mirror",
    "controller.kubernetes.io/pod-deletion-cost",
    "batch.kubernetes.io/",
    "pv.kubernetes.io/",
    "volume.kubernetes.io/",
    "volume.beta.kubernetes.io/",
    "storageclass.kubernetes.io/",
    "storage.alpha.kubernetes.io/",
    "resource.kubernetes.io/",
    # These name a pod's gang to Volcano, KAI and LeaderWorkerSet.
    "scheduling.k8s.io/group-name",
    "scheduling.volcano.sh/group-name",
    "volcano.sh/task-spec",
    "volcano.sh/preemptable",
    "pod-group-name",
    "leaderworkerset.sigs.k8s.io/size",
)


class Shape(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """A part of an API object, shaped as on the wire. Fields that nothing reads are left out."""


class ClosedShape(Shape, frozen=True, forbid_unknown_fields=True):
    """A part in which any key may bear on fit, so it lists even those that nothing reads.

    `model.decoding` notes other keys in the nearest enclosing `unknown_fields`.
    """


class OwnerReference(Shape, frozen=True, weakref=True):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(Shape, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()

    def __post_init__(self) -> None:
        # Other annotations are large, and may hold secrets (kubectl's last-applied copy does).
        for name in [name for name in self.annotations if not name.startswith(_KEPT_ANNOTATIONS)]:
            del self.annotations[name]

    @property
    def controller(self) -> OwnerReference | None:
        return next((owner for owner in self.owner_references if owner.controller), None)


class Condition(Shape, frozen=True):
    type: str
    status: str
    reason: str | None = None
    message: str | None = None
    last_transition_time: datetime | None = None
    observed_generation: int | None = None


class Stored(Protocol):
    """Anything that the cluster view holds."""

    @property
    def key(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def namespace(self) -> str: ...
    @property
    def uid(self) -> str: ...
    @property
    def resource_version(self) -> str: ...
    def index_keys(self) -> Iterable[Hashable]: ...


class Object(Shape, frozen=True):
    """An API object that is stored as it is shaped on the wire."""

    metadata: Metadata

    @property
    def key(self) -> str:
        return key_of(self.metadata.namespace, self.metadata.name)

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def resource_version(self) -> str:
        return self.metadata.resource_version

    def index_keys(self) -> Iterable[Hashable]:
        """The keys under which `Cluster.indexed` finds this object."""
        return (("namespace", self.metadata.namespace),) if self.metadata.namespace else ()


def key_of(namespace: str, name: str) -> str:
    """`namespace/name`, or the bare name of a cluster-scoped object."""
    return f"{namespace}/{name}" if namespace else name


def find_condition(conditions: Iterable[Condition], type_: str) -> Condition | None:
    return next((condition for condition in conditions if condition.type == type_), None)


def is_true(conditions: Iterable[Condition], type_: str) -> bool:
    return any(c.type == type_ and c.status == "True" for c in conditions)


def epoch(moment: datetime | None) -> float | None:
    return None if moment is None else moment.timestamp()
