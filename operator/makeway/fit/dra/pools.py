"""Resource pools, put together from their slices, and the devices that they offer."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from makeway.fit.dra.cel import look_up, nanos
from makeway.model.cluster import Cluster
from makeway.model.devices import AllocatedDevice, Attribute, Device, ResourceSlice, SliceSpec
from makeway.model.node import Node

PoolId = tuple[str, str]
"""The driver, and the pool's name."""
CounterId = tuple[str, str, str]
"""The slice (empty if the set serves the whole pool), the counter set, and the counter."""
Values = frozenset[tuple[str, object]]
"""An attribute as constraints see it: each value with its type. A scalar is a set of one."""

_pools: dict[PoolId, "Pool"] = {}
_listings: dict[Hashable, tuple[object, list["Pool"]]] = {}


class Offer:
    """One device of a pool. Amounts are in billionths."""

    __slots__ = (
        *("beside_shared", "counters", "device", "driver", "name", "pool", "reach", "shared"),
        *("siblings", "unmodelled"),
    )

    def __init__(self, spec: SliceSpec, device: Device, counters: Mapping[CounterId, int]) -> None:
        self.driver = spec.driver
        self.pool = spec.pool.name
        self.name = device.name
        self.device = device
        self.counters = counters
        self.shared = device.allow_multiple_allocations
        self.reach: SliceSpec | Device = device if spec.per_device_node_selection else spec
        self.siblings: Sequence[Offer] = ()
        """All the devices of its slice."""
        self.beside_shared = False
        """Whether any of them can be shared."""
        self.unmodelled = _unmodelled(spec, device)
        """A field whose effect on allocating this device is not predicted."""

    def attribute(self, qualified: str) -> Values:
        """Empty if the device lacks it."""
        found = look_up(self.device.attributes, self.driver, qualified)
        return _NO_VALUES if found is None else _values(found)


_NO_VALUES: Values = frozenset()


@lru_cache(maxsize=8192)
def _values(attribute: Attribute) -> Values:
    if attribute.unmodelled:
        return frozenset([("unknown", None)])
    by_type = {
        "int": attribute.ints or (attribute.integer,),
        "bool": attribute.bools or (attribute.boolean,),
        "string": attribute.strings or (attribute.string,),
        "version": attribute.versions or (attribute.version,),
    }
    return frozenset((name, v) for name, values in by_type.items() for v in values if v is not None)


def _unmodelled(spec: SliceSpec, device: Device) -> str:
    if spec.unknown_fields:
        return f"field {spec.unknown_fields[0]} in a ResourceSlice of driver {spec.driver}"
    if spec.skip_node_operations:
        return f"field skipNodeOperations in a ResourceSlice of driver {spec.driver}"
    if device.unknown_fields:
        field = device.unknown_fields[0]
    elif device.node_allocatable_resources:
        field = "nodeAllocatableResources"
    elif device.node_allocatable_resource_mappings:
        field = "nodeAllocatableResourceMappings"
    elif _has_groups(device):
        field = "compatibilityGroups"
    else:
        return ""
    return f"field {field} on a device of driver {spec.driver}"


def _has_groups(device: Device) -> bool:
    return any(use.compatibility_groups for use in device.consumes_counters)


def reaches(reach: SliceSpec | Device, node: Node) -> bool:
    if reach.node_name:
        return reach.node_name == node.name
    if reach.node_selector:
        return reach.node_selector.matches(node.name, node.labels)
    return reach.all_nodes


class Pool:
    """The highest generation of a pool."""

    __slots__ = (
        *("by_name", "complete", "counters", "id", "invalid", "local", "memo", "offers"),
        *("sets", "slices", "specs"),
    )

    def __init__(self, pool_id: PoolId, slices: Mapping[str, ResourceSlice]) -> None:
        generation = max(each.spec.pool.generation for each in slices.values())
        current = [s for _, s in sorted(slices.items()) if s.spec.pool.generation == generation]
        self.id = pool_id
        self.slices = slices
        self.specs = [each.spec for each in current]
        self.complete = all(spec.pool.resource_slice_count == len(current) for spec in self.specs)
        nodes = {each.spec.node_name for each in slices.values()}
        self.local = len(nodes) == 1 and "" not in nodes
        """Whether all of it belongs to one node."""
        self.invalid = ""
        """Why it is invalid."""
        self.memo: dict[Hashable, Any] = {}
        self.counters: dict[CounterId, int] = {}
        self.sets: dict[tuple[str, str], SliceSpec] = {}
        """The slice of each counter set, by the first two parts of a CounterId."""
        for each in current:
            self._add_counters(each)
        self.offers = [offer for each in current for offer in self._offers(each)]
        self.by_name = {offer.name: offer for offer in self.offers}
        if len(self.by_name) < len(self.offers):
            self.invalid = "has two devices of one name"
        if self.sets:
            self._spread_unmodelled()

    @property
    def name(self) -> str:
        return "/".join(self.id)

    def _offers(self, home: ResourceSlice) -> list[Offer]:
        offers = [Offer(home.spec, d, self._consumption(home, d)) for d in home.spec.devices]
        beside_shared = any(offer.shared for offer in offers)
        for offer in offers:
            offer.siblings, offer.beside_shared = offers, beside_shared
        return offers

    def _spread_unmodelled(self) -> None:
        """Devices on one counter set exclude each other, so a field of one may bear on all."""
        fields = {key: _unmodelled(spec, Device("")) for key, spec in self.sets.items()}
        for offer in self.offers:
            if offer.unmodelled and (offer.device.unknown_fields or _has_groups(offer.device)):
                fields.update({counter[:2]: offer.unmodelled for counter in offer.counters})
        if any(fields.values()):
            for offer in self.offers:
                for counter in offer.counters:
                    offer.unmodelled = offer.unmodelled or fields[counter[:2]]

    def _add_counters(self, resource_slice: ResourceSlice) -> None:
        # In 1.34 a slice has devices and the sets that they use. Later, sets have their own slices.
        scope = resource_slice.name if resource_slice.spec.devices else ""
        for group in resource_slice.spec.shared_counters:
            if (scope, group.name) in self.sets:
                self.invalid = "has two counter sets of one name"
            self.sets[scope, group.name] = resource_slice.spec
            for name, amount in group.counters.items():
                self.counters[scope, group.name, name] = nanos(amount.value)

    def _consumption(self, home: ResourceSlice, device: Device) -> Mapping[CounterId, int]:
        if not device.consumes_counters:
            return _NO_COUNTERS
        scope = home.name if home.spec.shared_counters else ""
        used: dict[CounterId, int] = {}
        for use in device.consumes_counters:
            if self.complete and not use.counters and (scope, use.counter_set) not in self.sets:
                self.invalid = f"has no counter set {use.counter_set}"
            for name, amount in use.counters.items():
                counter = scope, use.counter_set, name
                if counter in self.counters:
                    used[counter] = used.get(counter, 0) + nanos(amount.value)
                elif self.complete:
                    self.invalid = f"has no counter {use.counter_set}/{name}"
        return used

    def touches(self, node: Node) -> bool:
        """Whether the scheduler looks at this pool for the node."""
        return any(_slice_reaches(each.spec, node) for each in self.slices.values())

    def reach_key(self, node: Node) -> tuple[bool, ...]:
        """Equal for nodes that reach the same devices of it."""
        return tuple(
            [
                reaches(reach, node)
                for spec in self.specs
                for reach in (spec.devices if spec.per_device_node_selection else (spec,))
            ]
        )

    def whole_for(self, node: Node, minor: int) -> bool:
        """Whether it is complete. 1.34 counts only the slices that reach the node."""
        return self.complete and (minor >= 35 or all(_slice_reaches(s, node) for s in self.specs))


_NO_COUNTERS: Mapping[CounterId, int] = {}


def _slice_reaches(spec: SliceSpec, node: Node) -> bool:
    if spec.per_device_node_selection:
        return not spec.devices or any(reaches(device, node) for device in spec.devices)
    return reaches(spec, node)


def _pools_of(cluster: Cluster, slices: Iterable[ResourceSlice]) -> list[Pool]:
    pools = []
    for pool_id in sorted({each.pool for each in slices}):
        members = cluster.indexed(ResourceSlice, ("pool", *pool_id))
        pool = _pools.get(pool_id)
        if pool is None or pool.slices is not members:
            if len(_pools) > 2 * len(cluster.all(ResourceSlice)) + 1000:  # most have vanished
                _pools.clear()
            pool = _pools[pool_id] = Pool(pool_id, members)
        pools.append(pool)
    return pools


def node_pools(cluster: Cluster, node_name: str) -> list[Pool]:
    """The pools with a slice that names this node."""
    return _pools_of(cluster, cluster.indexed(ResourceSlice, ("node", node_name)).values())


def device_of(cluster: Cluster, result: AllocatedDevice) -> Offer | None:
    slices = cluster.indexed(ResourceSlice, ("pool", result.driver, result.pool)).values()
    return next((pool.by_name.get(result.device) for pool in _pools_of(cluster, slices)), None)


def all_pools(cluster: Cluster) -> list[Pool]:
    return _listing(cluster, "all", cluster.all(ResourceSlice))


def roaming_pools(cluster: Cluster) -> list[Pool]:
    """The pools with a slice that names no node."""
    return _listing(cluster, "roaming", cluster.indexed(ResourceSlice, ("node", "")))


def _listing(cluster: Cluster, name: str, slices: Mapping[str, ResourceSlice]) -> list[Pool]:
    version = cluster.all(ResourceSlice)
    listing = _listings.get(name)
    if listing is None or listing[0] is not version:
        listing = _listings[name] = version, _pools_of(cluster, slices.values())
    return listing[1]
