"""The view of a cluster that every decision is made on.

It is built of persistent maps, so `fork` costs next to nothing, and a fork never sees later
changes: a planner edits its own fork for a what-if, on any thread. Each map that the view hands
out is immutable too, so `is` tells whether anything in it has changed.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, Protocol, TypeVar

from immutables import Map

from makeway.model.core import Namespace, PauseSwitch
from makeway.model.devices import ResourceClaim, ResourceSlice
from makeway.model.gangs.sources import SOURCES
from makeway.model.gangs.sources.source import GroupSource, GroupTerms
from makeway.model.meta import Stored, key_of
from makeway.model.node import Node
from makeway.model.pod import Pod
from makeway.model.policies.common import Mode
from makeway.model.policies.preemption import PreemptionPolicy, ProtectRule
from makeway.model.selectors import LabelSelector
from makeway.model.unreadable import Scope
from makeway.model.versions import ServerVersion

S = TypeVar("S", bound=Stored)
T = TypeVar("T")

_EMPTY: Map[Any, Any] = Map()
_READ_BY_SCHEDULER = {source.name: source for source in SOURCES if source.built_in}
_SOURCE_OF: dict[object, GroupSource] = {s.shape: s for s in _READ_BY_SCHEDULER.values()}

GROUP_BY = "labels"
"""Stands for the name of a `GroupSource` where a protect rule's `groupBy` makes the group."""


def selector_for(keys: Iterable[str], labels: Mapping[str, str]) -> str:
    """The label selector for these labels' values. Empty unless all are there."""
    try:
        return ",".join([f"{key}={labels[key]}" for key in sorted(keys)])
    except KeyError:
        return ""


class NodeState:
    """A node and the pods that occupy it. Replaced whenever they, or its own devices, change."""

    __slots__ = ("_derived", "node", "pods")

    def __init__(self, node: Node, pods: Mapping[str, Pod]) -> None:
        self.node = node
        self.pods = pods
        self._derived: dict[Hashable, Any] = {}

    def derived(self, compute: Callable[["NodeState"], T]) -> T:
        """The result of a module-level function of this state, computed once."""
        if compute not in self._derived:
            self._derived[compute] = compute(self)
        result: T = self._derived[compute]
        return result

    @property
    def free(self) -> Mapping[str, int]:
        """Allocatable less requested, by resource: negative on an overcommitted node."""
        return self.derived(_free)


def _free(state: NodeState) -> dict[str, int]:
    free = dict(state.node.allocatable)
    for pod in state.pods.values():
        for resource, amount in pod.needs.requests.items():
            free[resource] = free.get(resource, 0) - amount
    return free


class GangPriorities(Protocol):
    """Gives pods another priority than the scheduler's, from objects of one kind."""

    @property
    def kind(self) -> type[Stored]: ...
    def priority_of(self, cluster: "Cluster", pod: Pod) -> int | None: ...
    def pods_to_rank(self, cluster: "Cluster", old: Any, new: Any) -> Iterable[Pod]:
        """The pods whose priority may have changed with an object of that kind."""


class Cluster:
    """Objects by type and key. The order of every map is arbitrary: sort where it matters."""

    def __init__(self, objects: Iterable[Stored] = ()) -> None:
        self._objects: dict[type[Stored], Map[str, Any]] = {}
        self._indexes: dict[type[Stored], Map[Hashable, Map[str, Any]]] = {}
        self._pods_on: Map[str, Map[str, Pod]] = _EMPTY
        self._label_sets: Map[str, Map[bytes, Map[str, Pod]]] = _EMPTY
        self._groups: Map[tuple[str, str, str, bool], Map[str, Pod]] = _EMPTY
        self._grouping_labels: frozenset[frozenset[str]] = frozenset()
        self.group_rules: tuple[ProtectRule, ...] = ()
        """The enforced protect rules that have `groupBy`, by policy name and then as listed."""
        self.states: Map[str, NodeState] = _EMPTY
        """Every node, by name."""
        self.shared_devices = object()
        """Replaced whenever a device that is not tied to one node, or its use, changes."""
        self.unreadable: Map[tuple[type[Stored], str], str] = _EMPTY
        """Objects that exist but could not be decoded, by type and key, with the cause."""
        self.unreadable_scopes: Map[tuple[type[Stored], str], Scope] = _EMPTY
        """What each of those concerns. One that is missing here may concern anything."""
        self.ranking: GangPriorities | None = None
        self.server_version = ServerVersion()
        self.minor = 0
        """The scheduler is taken to be Kubernetes 1.`minor`: the API server's version, or
        where that is unknown, the newest kubelet's. 0 if neither is known."""
        for obj in objects:
            self.put(obj)

    def fork(self) -> "Cluster":
        twin = Cluster.__new__(Cluster)
        twin.__dict__.update(self.__dict__)
        twin._objects = dict(self._objects)
        twin._indexes = dict(self._indexes)
        return twin

    def in_mode(self, mode: Mode) -> "Cluster":
        """A fork in which the `groupBy` of the policies in that mode counts too."""
        twin = self.fork()
        twin.group_rules = self._group_rules(mode)
        return twin

    def all(self, kind: type[S]) -> Mapping[str, S]:
        return self._objects.get(kind, _EMPTY)

    def get(self, kind: type[S], key: str) -> S | None:
        return self._objects.get(kind, _EMPTY).get(key)

    def indexed(self, kind: type[S], index_key: Hashable) -> Mapping[str, S]:
        """The objects whose `index_keys` include this one."""
        return self._indexes.get(kind, _EMPTY).get(index_key, _EMPTY)

    def in_namespace(self, kind: type[S], namespace: str) -> Mapping[str, S]:
        """For kinds that keep the default index. Pods have `pods_matching`."""
        return self.indexed(kind, ("namespace", namespace))

    @property
    def pods(self) -> Mapping[str, Pod]:
        return self._objects.get(Pod, _EMPTY)  # not through `all`: plans ask very often

    @property
    def nodes(self) -> Mapping[str, Node]:
        return self._objects.get(Node, _EMPTY)

    @property
    def paused(self) -> bool:
        return bool(self.all(PauseSwitch))

    def pod(self, key: str, uid: str) -> Pod | None:
        """That very pod, and not a later one of the same name."""
        pod = self.pods.get(key)
        return pod if pod is not None and pod.uid == uid else None

    def pods_on(self, node: str) -> Mapping[str, Pod]:
        """The pods that occupy a node, whether or not the node still exists."""
        return self._pods_on.get(node, _EMPTY)

    def label_sets(self, namespace: str) -> Mapping[bytes, Mapping[str, Pod]]:
        """All pods of a namespace, grouped by `label_key`."""
        return self._label_sets.get(namespace, _EMPTY)

    def pod_namespaces(self) -> Iterable[str]:
        return self._label_sets.keys()

    def pods_matching(self, namespace: str, selector: LabelSelector) -> Iterator[Pod]:
        """Pods in any phase, bound or not."""
        for group in self.label_sets(namespace).values():
            if selector.matches(next(iter(group.values())).labels):
                yield from group.values()

    def group(
        self, source: str, namespace: str, name: str, *, finished: bool = False
    ) -> Mapping[str, Pod]:
        """The pods that name a group: those that have finished, or else the others."""
        return self._groups.get((source, namespace, name, finished), _EMPTY)

    def groups(self, source: str) -> list[tuple[str, str]]:
        """The namespace and name of each of its groups that has unfinished pods."""
        return [key[1:3] for key in self._groups if key[0] == source and not key[3]]

    def group_terms(self, source: GroupSource, group: str, member: Pod) -> GroupTerms:
        key, declared = key_of(member.namespace, source.object_name(group)), None
        if source.shape and (source.shape, key) not in self.unreadable:
            declared = self.get(source.shape, key)
        return source.terms(group, declared, member.annotations)

    def namespace_labels(self, name: str) -> Mapping[str, str]:
        namespace = self.get(Namespace, name)
        return namespace.metadata.labels if namespace else {"kubernetes.io/metadata.name": name}

    def rank_by(self, ranking: GangPriorities | None) -> None:
        if ranking is not self.ranking:
            self.ranking = ranking
            for pod in self.pods.values():
                self.put(pod.ranked(None))

    def set_server_version(self, version: ServerVersion) -> None:
        self.server_version = version
        self.set_minor(version.minor or self.minor)

    def set_minor(self, minor: int) -> None:
        if minor != self.minor:
            self.minor = minor
            for pod in self.indexed(Pod, "resizing").values():
                self.put(pod)
            for name in self.states:  # their answers were for another scheduler
                self._renew(name)

    def mark_unreadable(
        self, kind: type[Stored], key: str, cause: str, scope: Scope | None
    ) -> None:
        self.mark_readable(kind, key)
        self.unreadable = self.unreadable.set((kind, key), cause)
        if scope:
            self.unreadable_scopes = self.unreadable_scopes.set((kind, key), scope)
        self._declaration_changed(kind, key)

    def mark_readable(self, kind: type[Stored], key: str) -> bool:
        """Tells whether it was unreadable."""
        if (kind, key) not in self.unreadable:
            return False
        self.unreadable = self.unreadable.delete((kind, key))
        if (kind, key) in self.unreadable_scopes:
            self.unreadable_scopes = self.unreadable_scopes.delete((kind, key))
        self._declaration_changed(kind, key)
        return True

    def put(self, obj: Stored) -> None:
        """Add an object, or replace the one with its key."""
        kind = type(obj)
        if type(obj) is Pod and (obj.needs.requests_by_version or obj.groups):
            obj = self._as_scheduled(obj.ranked(None))
        if self.ranking and type(obj) is Pod:
            obj = obj.ranked(self.ranking.priority_of(self, obj))
        table = self._objects.get(kind, _EMPTY)
        self._objects[kind] = table.set(obj.key, obj)
        self._reindex(kind, obj.key, table.get(obj.key), obj)

    def remove(self, kind: type[Stored], key: str) -> None:
        table = self._objects.get(kind, _EMPTY)
        if key in table:
            self._objects[kind] = table.delete(key)
            self._reindex(kind, key, table[key], None)

    def _as_scheduled(self, pod: Pod) -> Pod:
        for name, group in pod.groups:
            if source := _READ_BY_SCHEDULER.get(name):
                pod = pod.in_group(self.group_terms(source, group, pod))
        return pod.counted_by(self.minor)

    def _declaration_changed(self, kind: type[Stored], key: str) -> None:
        if source := _SOURCE_OF.get(kind):
            for pod in self.indexed(Pod, ("declared-by", source.name, key)).values():
                if self._as_scheduled(pod) != pod:
                    self.put(pod)

    def _group_rules(self, mode: Mode) -> tuple[ProtectRule, ...]:
        policies = [policy.spec for _, policy in sorted(self.all(PreemptionPolicy).items())]
        counted = (spec for spec in policies if spec.mode in ("Enforce", mode))
        return tuple(rule for spec in counted for rule in spec.protect if rule.group_by)

    def _policies_changed(self) -> None:
        self.group_rules = self._group_rules("Enforce")
        labels = frozenset(frozenset(rule.group_by) for rule in self._group_rules("DryRun"))
        if labels != self._grouping_labels:
            self._grouping_labels, self._groups = labels, _EMPTY
            for pod in self.pods.values():
                self._regroup(None, pod)

    def _regroup(self, old: Pod | None, new: Pod | None) -> None:
        for pod in filter(None, (old, new)):
            by_labels = [(GROUP_BY, selector_for(k, pod.labels)) for k in self._grouping_labels]
            for source, group in (*pod.groups, *by_labels):
                bucket = source, pod.namespace, group, pod.finished
                if group and pod is new:
                    self._groups = _with(self._groups, bucket, pod.key, pod)
                elif group:
                    self._groups = _without(self._groups, bucket, pod.key)

    def _reindex(self, kind: type[Stored], key: str, old: Any, new: Any) -> None:
        index = self._indexes.get(kind, _EMPTY)
        wanted = () if new is None else tuple(new.index_keys())
        for index_key in () if old is None else old.index_keys():
            if index_key not in wanted:
                index = _without(index, index_key, key)
        for index_key in wanted:
            index = _with(index, index_key, key, new)
        self._indexes[kind] = index

        if kind is Pod:
            self._move_pod(old, new)
        elif kind is Node:
            self._renew(key)
            if new and new.kubelet_minor > self.minor and not self.server_version.minor:
                self.set_minor(new.kubelet_minor)
        elif kind is ResourceSlice:
            slices = [obj for obj in (old, new) if obj is not None]
            self._devices_changed({obj.pool for obj in slices}, slices)
        elif kind is ResourceClaim:
            pools = {pool for obj in (old, new) if obj is not None for pool in obj.pools}
            self._devices_changed(pools, [])
        elif kind is PreemptionPolicy:
            self._policies_changed()
        elif self.ranking and kind is self.ranking.kind:
            for pod in self.ranking.pods_to_rank(self, old, new):
                self.put(pod)
        else:
            self._declaration_changed(kind, key)

    def _move_pod(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        assert pod is not None
        if self._grouping_labels or pod.groups or (old and old.groups):
            self._regroup(old, new)
        groups = self._label_sets.get(pod.namespace, _EMPTY)
        if old and not (new and new.label_key == old.label_key):
            groups = _without(groups, old.label_key, old.key)
        if new:
            groups = _with(groups, new.label_key, new.key, new)
        self._label_sets = _set_or_drop(self._label_sets, pod.namespace, groups)

        if old and old.occupies and not (new and new.occupies and new.node == old.node):
            self._pods_on = _without(self._pods_on, old.node, old.key)
            self._renew(old.node)
        if new and new.occupies:
            self._pods_on = _with(self._pods_on, new.node, new.key, new)
            self._renew(new.node)

    def _devices_changed(self, pools: set[tuple[str, str]], slices: list[ResourceSlice]) -> None:
        for pool in pools:
            slices.extend(self.indexed(ResourceSlice, ("pool", *pool)).values())
        for node in {resource_slice.spec.node_name for resource_slice in slices}:
            if node:
                self._renew(node)
            else:
                self.shared_devices = object()

    def _renew(self, name: str) -> None:
        node = self.nodes.get(name)
        if node is not None:
            self.states = self.states.set(name, NodeState(node, self.pods_on(name)))
        elif name in self.states:
            self.states = self.states.delete(name)


def _with(index: Map[Any, Any], bucket: Hashable, key: str, obj: object) -> Map[Any, Any]:
    return index.set(bucket, index.get(bucket, _EMPTY).set(key, obj))


def _without(index: Map[Any, Any], bucket: Hashable, key: str) -> Map[Any, Any]:
    members = index.get(bucket, _EMPTY)
    return _set_or_drop(index, bucket, members.delete(key)) if key in members else index


def _set_or_drop(index: Map[Any, Any], bucket: Hashable, members: Map[Any, Any]) -> Map[Any, Any]:
    return index.set(bucket, members) if members else index.delete(bucket)
