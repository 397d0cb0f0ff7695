"""Orders nodes by how few devices a pod would strand on them.

Nodes with the same free resources are scored once, and a score lasts until the mix of pods has
changed by a fifth. So a pod costs one look-up for each distinct set of free resources.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from makeway.fit.node_rules import selects
from makeway.fit.obstacle import StepLimit
from makeway.model import keys
from makeway.model.cluster import Cluster, NodeState
from makeway.model.devices import ResourceClaim
from makeway.model.node import Node
from makeway.model.pod import Needs, Pod, fingerprint
from makeway.planning.placement.fragmentation import Fragmentation, PodShape
from makeway.planning.placement.node_devices import (
    WHOLE,
    DeviceDemand,
    FreeDevices,
    node_devices,
)

_STALE_SHARE = 0.2
_MAX_SCORES = 200_000
_MAX_SELECTIONS = 64
_MAX_CONTENTION = 2
_CONTENTION_WEIGHT = 2
_INSTANCE_TYPE = "node.kubernetes.io/instance-type"

PackingScore = tuple[int, int, int]
"""Lower is better: the devices stranded, then the devices and the CPU that are left."""
_NO_ROOM: PackingScore = (2**63, 0, 0)


class _Free(NamedTuple):
    node_type: Hashable
    cpu: int
    memory: int
    devices: tuple[FreeDevices, ...]


class NodeGroup:
    """Nodes of one type that have the same resources free."""

    __slots__ = ("free", "names")

    def __init__(self, free: _Free) -> None:
        self.free = free
        self.names: set[str] = set()


class _Selection(NamedTuple):
    """Pods that accept only some nodes or devices, as those do that need one model of GPU."""

    kind: str
    node_rules: bytes
    device_selectors: bytes


class _NodeEntry(NamedTuple):
    state: NodeState
    free: _Free
    shapes: list[PodShape]
    selective: list[tuple[_Selection, Needs, int]]
    """Each selective pod, with the thousandths of a device that it takes."""
    other_cpu: int
    other_memory: int
    """On a node with devices, what the pods without any take. DaemonSet pods do not count."""


class PackingIndex:
    """Follows the cluster from one batch of pods to the next. For one thread at a time."""

    def __init__(self) -> None:
        self._states: Mapping[str, NodeState] = {}
        self._entries: dict[str, _NodeEntry] = {}
        self._indexed: set[NodeState] = set()
        self._groups: dict[_Free, NodeGroup] = {}
        self._shapes: Counter[PodShape] = Counter()
        self._changes_left = 0.0
        """How many more pods may come or go before the mix is worked out again."""
        self._kinds: set[str] = set()
        self._fragmentation = Fragmentation({}, 0, 0)
        self._contention: dict[tuple[Hashable, str], float] = {}
        self._costs: dict[_Free, float] = {}
        self._scores: dict[PodShape, dict[NodeGroup, PackingScore]] = {}
        self._scored = 0
        self.demands: dict[bytes, tuple[DeviceDemand, ...] | None] = {}
        """What pods were found to take of a node's devices, by `Fitter.shape`."""

    @property
    def empty(self) -> bool:
        return not self._entries

    def update(self, cluster: Cluster) -> None:
        states = cluster.states
        if states is self._states:
            return
        for name in sorted(state.node.name for state in set(states.values()) - self._indexed):
            self._set(cluster, name)
        if len(self._entries) > len(states):
            for gone in self._entries.keys() - states.keys():
                self._drop(gone)
        self._states = states

    def update_node(self, cluster: Cluster, name: str, before: Mapping[str, NodeState]) -> None:
        """A short cut for `update`, when only that node differs from the states `before`."""
        if before is self._states:
            self._set(cluster, name)
            self._states = cluster.states

    def ranked(self, shape: PodShape, steps: StepLimit) -> tuple[list[NodeGroup], list[NodeGroup]]:
        """The groups that seem to have room for such a pod, best first, and then the rest."""
        kinds = {demand.kind for demand in shape.demands}
        if self._changes_left <= 0 or self._scored > _MAX_SCORES or not kinds <= self._kinds:
            self._renew_mix(shape)
        scores = self._scores.setdefault(shape, {})
        fitting: list[NodeGroup] = []
        rest: list[NodeGroup] = []
        for group in self._groups.values():
            score = scores.get(group)
            if score is None:
                steps.spend()
                self._scored += 1
                score = scores[group] = self._score(group.free, shape)
            (rest if score is _NO_ROOM else fitting).append(group)
        fitting.sort(key=scores.__getitem__)
        return fitting, rest

    def _set(self, cluster: Cluster, name: str) -> None:
        state = cluster.states[name]
        entry, old = _entry(cluster, state), self._entries.get(name)
        self._changes_left -= abs(len(entry.shapes) - len(old.shapes if old else ()))
        if old:
            self._drop(name)
        self._entries[name] = entry
        self._indexed.add(state)
        self._shapes.update(entry.shapes)
        if entry.free not in self._groups:
            self._groups[entry.free] = NodeGroup(entry.free)
        self._groups[entry.free].names.add(name)

    def _drop(self, name: str) -> None:
        entry = self._entries.pop(name)
        self._indexed.remove(entry.state)
        for shape in entry.shapes:
            self._shapes[shape] -= 1
            if not self._shapes[shape]:
                del self._shapes[shape]
        names = self._groups[entry.free].names
        names.remove(name)
        if not names:
            del self._groups[entry.free]

    def _renew_mix(self, arriving: PodShape) -> None:
        shapes = self._shapes + Counter([arriving])
        self._kinds = {demand.kind for shape in shapes for demand in shape.demands}
        self._changes_left = int(_STALE_SHARE * self._shapes.total())
        # Pods without devices decide which type of empty node goes first, if there is a choice.
        types = {free.node_type for free in self._groups if free.devices}
        entries = list(self._entries.values()) if len(types) > 1 else []
        self._fragmentation = Fragmentation(
            shapes, sum(e.other_cpu for e in entries), sum(e.other_memory for e in entries)
        )
        self._contention = _contention(self._entries)
        self._costs, self._scores, self._scored = {}, {}, 0

    def _score(self, free: _Free, shape: PodShape) -> PackingScore:
        cpu, memory = free.cpu - shape.cpu, free.memory - shape.memory
        if cpu < 0 or memory < 0:
            return _NO_ROOM
        devices = {each.kind: each for each in free.devices}
        for demand in shape.demands:
            left = devices[demand.kind].without(demand) if demand.kind in devices else None
            if left is None:
                return _NO_ROOM
            devices[demand.kind] = left
        after = _Free(free.node_type, cpu, memory, tuple(devices.values()))
        amount = sum(each.amount for each in after.devices if each.kind in self._kinds)
        return round(self._cost(after) - self._cost(free)), amount, cpu

    def _cost(self, free: _Free) -> float:
        cost = self._costs.get(free)
        if cost is None:
            cost = 0.0
            for each in free.devices:
                cost += self._fragmentation.stranded(each, free.cpu, free.memory)
                contention = self._contention.get((free.node_type, each.kind), 0)
                cost -= _CONTENTION_WEIGHT * contention * each.amount
            self._costs[free] = cost
        return cost


def shape_of(pod: Pod, demands: tuple[DeviceDemand, ...]) -> PodShape:
    requests = pod.needs.requests
    return PodShape(requests.get("cpu", 0), requests.get("memory", 0), demands)


def _entry(cluster: Cluster, state: NodeState) -> _NodeEntry:
    devices, node = node_devices(cluster, state), state.node
    node_type = (
        node.labels.get(_INSTANCE_TYPE),
        node.allocatable.get("cpu", 0) // 1000,
        node.allocatable.get("memory", 0) // 2**30,
        fingerprint([(each.kind, each.total, str(each.capacity)) for each in devices.free]),
    )
    cpu, memory = (max(state.free.get(name, 0), 0) for name in ("cpu", "memory"))
    capacities = {each.kind: each.capacity for each in devices.free}
    shapes, selective = [], []
    for key, demands in devices.demands.items():
        pod = state.pods[key]
        shapes.append(shape_of(pod, demands))
        if rules := _rules(pod.needs, devices.claims.get(key, [])):
            for demand in demands:
                amount = demand.count * demand.share_of(capacities.get(demand.kind, ()))
                selective.append((_Selection(demand.kind, *rules), pod.needs, amount))
    others = [
        pod.needs.requests
        for key, pod in (state.pods.items() if devices.free else ())
        if not (key in devices.demands or pod.belongs_to_node)
    ]
    taken = (sum(requests.get(name, 0) for requests in others) for name in ("cpu", "memory"))
    return _NodeEntry(state, _Free(node_type, cpu, memory, devices.free), shapes, selective, *taken)


def _rules(needs: Needs, claims: list[ResourceClaim]) -> tuple[bytes, bytes] | None:
    """None for a pod that takes any node and device, or that is pinned to one node."""
    requests = (request.exactly for claim in claims for request in claim.spec.devices.requests)
    selectors = [selector for exact in requests if exact for selector in exact.selectors]
    on_nodes = needs.node_selector or needs.node_affinity
    if keys.HOSTNAME in needs.node_selector or not (selectors or on_nodes):
        return None
    node_rules = fingerprint((needs.node_selector, needs.node_affinity))
    return node_rules, fingerprint(selectors) if selectors else b""


def _contention(entries: Mapping[str, _NodeEntry]) -> dict[tuple[Hashable, str], float]:
    """By node type and kind of device, how much the selective pods depend on it.

    It is the share of those devices that they take, over the share of all devices that is taken.
    Pods that can run anywhere then leave a scarce model to the pods that need it.
    """
    if not any(entry.selective for entry in entries.values()):
        return {}
    samples: dict[Hashable, Node] = {}
    capacity: Counter[tuple[Hashable, str]] = Counter()
    total: Counter[str] = Counter()
    used: Counter[str] = Counter()
    taken: Counter[_Selection] = Counter()
    seen_on: defaultdict[_Selection, set[Hashable]] = defaultdict(set)
    needs_of: dict[_Selection, Needs] = {}
    for entry in entries.values():
        node_type = entry.free.node_type
        samples[node_type] = entry.state.node
        for each in entry.free.devices:
            capacity[node_type, each.kind] += WHOLE * each.total
            total[each.kind] += WHOLE * each.total
            used[each.kind] += WHOLE * each.total - each.amount
        for selection, needs, amount in entry.selective:
            taken[selection] += amount
            seen_on[selection].add(node_type)
            needs_of[selection] = needs
    found: defaultdict[tuple[Hashable, str], float] = defaultdict(float)
    for selection, amount in taken.most_common(_MAX_SELECTIONS):
        kind, types = selection.kind, seen_on[selection]
        # Another tenant's CEL is not run here: its pods accept the types that they are seen on.
        if not selection.device_selectors:
            types |= {key for key, node in samples.items() if selects(needs_of[selection], node)}
        room = sum(capacity[key, kind] for key in types)
        for key in types if 0 < room < total[kind] and used[kind] else ():
            found[key, kind] += (amount / room) / (used[kind] / total[kind])
    return {key: min(value, _MAX_CONTENTION) for key, value in found.items()}
