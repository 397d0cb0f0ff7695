"""A gang, whoever declares it, and the interface of an API that declares gangs."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar

import msgspec

from makeway.model import keys
from makeway.model.cluster import Cluster
from makeway.model.kinds import KIND_OF
from makeway.model.meta import Object, OwnerReference, Stored
from makeway.model.node import Node
from makeway.model.pod import Pod
from makeway.model.preemption import PreemptorRef
from makeway.model.selectors import Taint

_INDEX_LABELS = (
    "batch.kubernetes.io/job-completion-index",
    "apps.kubernetes.io/pod-index",
    "training.kubeflow.org/replica-index",
)


def member_index(pod: Pod) -> tuple[int, float, str]:
    """Its rank in its pod set: by its controller's index, or else by age."""
    indexes = (pod.labels.get(label, "") for label in _INDEX_LABELS)
    return (
        next((int(i) for i in indexes if i.isascii() and i.isdecimal()), 0),
        pod.created,
        pod.name,
    )


class NamedGroup(Object, frozen=True):
    """Stands for a gang that has no API object. Its UID follows from its name."""

    adapter_name: str
    member: Pod
    """The pod that gets the gang's Events."""
    size: int


def event_subject(obj: Stored) -> Stored:
    """The API object on which an Event about `obj` is recorded."""
    return obj.member if isinstance(obj, NamedGroup) else obj


class Place(msgspec.Struct, frozen=True):
    """Room for one member in the assignment of a makeway Workload."""

    pod_set: str
    node: str
    pod: Pod | None = None
    """The member that is pinned or bound there."""


class GangSet(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    count: int
    """How many members it needs now: the Workload's count, less those whose work is done."""
    members: tuple[Pod, ...]
    """Its pods that are neither terminating nor finished: `count` at most."""
    required: str = ""
    """The node label whose value all members must share."""
    preferred: str = ""
    places: tuple[Place, ...] = ()
    former: tuple[Pod, ...] = ()
    """Its pods that are terminating or finished."""
    min_count: int | None = None
    """How few members it can run with now, if that is fewer than `count`."""

    @property
    def minimum(self) -> int:
        return self.count if self.min_count is None else min(self.min_count, self.count)

    @property
    def surplus(self) -> tuple[Pod, ...]:
        """The members on nodes that it can do without, in the order in which they go."""
        bound = sorted((pod for pod in self.members if pod.node), key=member_index, reverse=True)
        return tuple(bound[: max(len(bound) - self.minimum, 0)])

    @property
    def gated(self) -> tuple[Pod, ...]:
        return tuple(pod for pod in self.members if keys.WORKLOAD_GATE in pod.gates)


class Gang(msgspec.Struct, frozen=True, kw_only=True):
    adapter: "GangAdapter"
    source: Object
    """The object that declares it."""
    sets: tuple[GangSet, ...]
    active: bool
    """Whether it is meant to run: not deactivated, finished or being deleted."""
    admitted_at: float | None
    """When the current admission began. None while it has none."""
    evicting: bool
    """Whether it has been told to stop, and members are still to go."""
    assignment: dict[str, dict[str, int]]
    """Members by pod set and node. Empty if whoever admitted it leaves nodes to the scheduler."""
    requeue_at: float | None = None
    """After an eviction, it is not admitted again before this."""
    gathers_until: float | None = None
    """Its size is not known, and until then more members may be about to be created."""
    strays: tuple[Pod, ...] = ()
    """Pods that it let through the gate, and whose place has since been moved."""
    outsiders: tuple[Pod, ...] = ()
    """Live pods that name the Workload, and are not members."""

    replacing_nodes: bool = False
    """Whether another controller, which admitted it, is replacing a lost node right now."""

    @property
    def admitted_by_makeway(self) -> bool:
        return self.adapter.admitted_by_makeway

    @property
    def elastic(self) -> bool:
        """Whether it can run with fewer members than it may have."""
        return any(pod_set.min_count is not None for pod_set in self.sets)

    @property
    def members(self) -> tuple[Pod, ...]:
        return tuple(pod for pod_set in self.sets for pod in pod_set.members)

    @property
    def pods_to_evict(self) -> tuple[Pod, ...]:
        """The pods that have to go if it stops. Those still at the gate can stay there."""
        if self.adapter.open_membership:  # a pod with no node frees nothing, and would come back
            return tuple(pod for pod in self.members if pod.node)
        return (*(p for p in self.members if keys.WORKLOAD_GATE not in p.gates), *self.strays)

    @property
    def places(self) -> tuple[Place, ...]:
        return tuple(place for pod_set in self.sets for place in pod_set.places)

    @property
    def complete(self) -> bool:
        """Whether every member exists."""
        return bool(self.members) and all(len(s.members) >= s.count for s in self.sets)

    @property
    def priority(self) -> int:
        """That of its lowest member, at which it is admitted and preempts."""
        return min((pod.priority for pod in self.members), default=0)


class GangAdapter(ABC):
    """One API that declares gangs. Nothing outside an adapter asks which API that is."""

    name: str
    """Stored in queue keys and in a TaintPolicy's status, so it never changes."""
    kind: type[Object]
    """The type of `Gang.source`, unless that is a `NamedGroup`."""
    kind_name: str = "Workload"
    """What one of its gangs is called in messages."""
    admitter: str
    """Who admits its gangs, for messages."""
    admitted_by_makeway: ClassVar[bool] = False
    """Whether members wait at makeway's gate. If not, the scheduler meets them as they come."""
    stops_its_own_pods: ClassVar[bool] = False
    """Whether `stop_patch` makes its controller remove the members. If not, makeway evicts them."""
    open_membership: ClassVar[bool] = False
    """Whether any pod of the namespace joins by naming the gang. Nothing admits such a gang, it
    counts as admitted from the start, and nothing marks it as stopped."""

    @abstractmethod
    def source_of(self, cluster: Cluster, pod: Pod) -> Object | None:
        """The object that a pod says it belongs to. Must be cheap: it lists no members."""

    @abstractmethod
    def gang(self, cluster: Cluster, source: Object) -> Gang:
        """Its members, its minimum and its state, as the cluster has them now."""

    @property
    def api_group(self) -> str:
        return KIND_OF[self.kind].group

    def claims(self, cluster: Cluster, pod: Pod) -> bool:
        return self.source_of(cluster, pod) is not None

    def may_claim(self, pod: Pod, key: str) -> bool:
        """Whether the pod may belong to that object, whose members are unknown if it is unread."""
        return False

    def get(self, cluster: Cluster, key: str) -> Object | None:
        return cluster.get(self.kind, key)

    def is_active(self, source: Object) -> bool:
        """Whether it is meant to run: not deactivated, finished or being deleted."""
        return source.metadata.deletion_timestamp is None

    def running(self, cluster: Cluster) -> Iterable[Object]:
        return cluster.indexed(self.kind, "admitted").values()

    def stopping(self, cluster: Cluster) -> Iterable[Object]:
        return cluster.indexed(self.kind, "evicting").values()

    def assigned_to(self, cluster: Cluster, node: Node) -> Iterable[Object]:
        """Those whose assignment names the node, whether or not a member is there."""
        return ()

    def size(self, source: Object) -> int:
        """About how many members it has, without listing them."""
        return 1

    def priority(self, cluster: Cluster, source: Object) -> int:
        """About its priority, without listing its members. It only orders a queue."""
        return 0

    def fails_under(self, cluster: Cluster, source: Object, taint: Taint, node: str = "") -> bool:
        """Whether its controller would take the taint for a failure of that node, or of any."""
        return False

    def stays_out(self, gang: Gang) -> bool:
        """Whether, once it is stopped, no new pod of it comes until the preemptor is bound."""
        return False

    def stop_patch(
        self, gang: Gang, reason: str, message: str, now: float
    ) -> dict[str, Any] | None:
        """The merge patch of its status that marks the gang as stopped, if it has one."""
        return None

    def resume_patch(self, gang: Gang) -> dict[str, Any] | None:
        """The patch that undoes `stop_patch`, for when not one member could be evicted."""
        return None

    def reference(self, source: Object) -> PreemptorRef:
        """How a Preemption names it."""
        return reference_to(source)

    def as_owner(self, source: Object) -> OwnerReference:
        """What a victim's record names as its owner, and `maxPreemptions` counts for."""
        named = self.reference(source)
        return OwnerReference(named.api_version, named.kind, named.name, named.uid)

    def find(self, cluster: Cluster, reference: PreemptorRef) -> Object | None:
        """The reverse of `reference`. None if the reference is to something else."""
        kind = KIND_OF[self.kind]
        ours = (reference.api_version.rpartition("/")[0], reference.kind) == (kind.group, kind.name)
        return self.get(cluster, reference.key) if ours else None


def reference_to(obj: Stored) -> PreemptorRef:
    kind = KIND_OF[type(obj)]
    return PreemptorRef(
        api_version=f"{kind.group}/{kind.versions[0]}".lstrip("/"),
        kind=kind.name,
        namespace=obj.namespace,
        name=obj.name,
        uid=obj.uid,
    )
