"""A node's own devices as plain amounts, whether DRA or a device plugin supplies them.

The amounts rank nodes and are counted in reports. Only the filters say whether a pod fits.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

import msgspec

from makeway.fit.dra.allocated_state import pool_claims
from makeway.fit.dra.cel import nanos
from makeway.fit.dra.pools import Offer, Pool, node_pools
from makeway.model.cluster import Cluster, NodeState
from makeway.model.devices import AllocatedDevice, ResourceClaim
from makeway.model.meta import key_of
from makeway.model.pod import Pod

WHOLE = 1000
"""One device. Parts of a device are counted in thousandths."""

Amounts = tuple[tuple[str, int], ...]
_PARTITIONED: Amounts = (("", WHOLE),)


class DeviceDemand(msgspec.Struct, frozen=True, order=True, gc=False):
    """What one pod takes of one kind of device."""

    kind: str
    count: int
    amounts: Amounts = ()
    """What it takes of each device's capacity. Empty if it takes them whole."""

    def share_of(self, capacity: Amounts) -> int:
        """In thousandths of a device with that capacity."""
        sizes = dict(capacity)
        shares = (-(-WHOLE * n // sizes[name]) for name, n in self.amounts if sizes.get(name))
        return max(shares, default=WHOLE)


class FreeDevices(msgspec.Struct, frozen=True, gc=False):
    """What is left of one kind of device on one node."""

    kind: str
    """A DRA driver, or the resource of a device plugin."""
    total: int
    whole: int
    """How many are not used at all."""
    partial: tuple[int, ...] = ()
    """What is left of each device that is partly used, in the order that the scheduler tries."""
    capacity: Amounts = ()
    """Of one device, if they can be shared or partitioned."""

    @property
    def amount(self) -> int:
        return WHOLE * self.whole + sum(self.partial)

    def without(self, demand: DeviceDemand) -> "FreeDevices | None":
        """None if too little is left. The scheduler takes the first devices that are enough."""
        share, missing, partial = demand.share_of(self.capacity), demand.count, []
        for left in self.partial:
            taken = missing > 0 and left >= share
            missing -= taken
            partial.append(left - share * taken)
        if missing > self.whole or share > WHOLE:
            return None
        if share < WHOLE:
            partial += [WHOLE - share] * missing
        rest = tuple(filter(None, partial))
        return FreeDevices(self.kind, self.total, self.whole - missing, rest, self.capacity)


class NodeDevices(msgspec.Struct, frozen=True):
    free: tuple[FreeDevices, ...]
    demands: dict[str, tuple[DeviceDemand, ...]]
    """Of the node's pods that have devices, by pod key."""
    claims: dict[str, list[ResourceClaim]]
    """The claims behind those demands."""


def node_devices(cluster: Cluster, state: NodeState) -> NodeDevices:
    """Computed once for each state, which must be one of this cluster's."""
    cached = state.derived(_empty_cache)
    if not cached:
        cached.append(_summarise(cluster, state, _tainted_by_its_slice))
    return cached[0]


def untainted_devices(
    cluster: Cluster, state: NodeState, tainted: Callable[[Offer], object]
) -> NodeDevices:
    """Not cached, so it can go by DeviceTaintRules, which change without the node's state."""
    return _summarise(cluster, state, tainted)


def demands_of(
    cluster: Cluster, state: NodeState, pod: Pod, claims: Iterable[ResourceClaim]
) -> tuple[DeviceDemand, ...]:
    """What a pod with these allocated claims takes of the node's own devices."""
    return _demands(state, pod, claims, _own_devices(node_pools(cluster, state.node.name)))


def _empty_cache(_: NodeState) -> list[NodeDevices]:
    return []


_Devices = dict[tuple[str, str, str], tuple[Pool, Offer]]


def _own_devices(pools: Iterable[Pool]) -> _Devices:
    return {(*p.id, each.name): (p, each) for p in pools if p.local for each in p.offers}


def _tainted_by_its_slice(offer: Offer) -> bool:
    return any(taint.blocks for taint in offer.device.taints)


def _summarise(
    cluster: Cluster, state: NodeState, tainted: Callable[[Offer], object]
) -> NodeDevices:
    pools = node_pools(cluster, state.node.name)
    devices = _own_devices(pools)
    claims = {claim.key: claim for pool in pools for claim in pool_claims(cluster, pool)}
    by_pod: defaultdict[str, list[ResourceClaim]] = defaultdict(list)
    for claim in claims.values():
        for consumer in claim.status.reserved_for[:1]:  # a shared claim counts once
            by_pod[key_of(claim.namespace, consumer.name)].append(claim)
    demands = {
        key: found
        for key, pod in state.pods.items()
        if (key in by_pod or pod.needs.extended)
        and (found := _demands(state, pod, by_pod[key], devices))
    }
    plugins = (
        FreeDevices(name, total, max(state.free[name], 0))
        for name, total in sorted(state.node.allocatable.items())
        if "/" in name and total > 0
    )
    dra = _free_dra(devices, claims.values(), tainted)
    return NodeDevices((*dra, *plugins), demands, dict(by_pod))


def _free_dra(
    devices: _Devices, claims: Iterable[ResourceClaim], tainted: Callable[[Offer], object]
) -> Iterator[FreeDevices]:
    left: dict[str, dict[Hashable, int]] = defaultdict(dict)
    capacities: dict[str, Amounts] = {}
    for _, offer in devices.values():
        if not tainted(offer):
            left[offer.driver][_physical(offer)] = WHOLE
        if not capacities.get(offer.driver):
            capacities[offer.driver] = _capacity(offer)
    for offer, amounts in _in_use(devices, claims):
        if _physical(offer) in left[offer.driver]:
            share = DeviceDemand(offer.driver, 1, amounts).share_of(_capacity(offer))
            left[offer.driver][_physical(offer)] -= share
    for driver, each in sorted(left.items()):
        if each:
            partial = tuple([amount for amount in each.values() if 0 < amount < WHOLE])
            whole = sum(amount == WHOLE for amount in each.values())
            yield FreeDevices(driver, len(each), whole, partial, capacities[driver])


def _demands(
    state: NodeState, pod: Pod, claims: Iterable[ResourceClaim], devices: _Devices
) -> tuple[DeviceDemand, ...]:
    counts = Counter((offer.driver, amounts) for offer, amounts in _in_use(devices, claims))
    for name, count in pod.needs.requests.items():
        if "/" in name and count > 0 and state.node.allocatable.get(name):
            counts[name, ()] = count
    return tuple([DeviceDemand(kind, n, amounts) for (kind, amounts), n in sorted(counts.items())])


def _in_use(devices: _Devices, claims: Iterable[ResourceClaim]) -> Iterator[tuple[Offer, Amounts]]:
    for claim in claims:
        for result in claim.devices:
            found = devices.get((result.driver, result.pool, result.device))
            if found and not result.admin_access:
                yield found[1], _consumed(*found, result)


def _physical(offer: Offer) -> Hashable:
    """Partitions that draw on one counter set are parts of one device."""
    return offer.pool, next(iter(offer.counters))[:2] if offer.counters else offer.name


def _capacity(offer: Offer) -> Amounts:
    if offer.counters:
        return _PARTITIONED
    sizes = offer.device.capacity if offer.shared else {}
    return tuple(sorted((name, nanos(size.value)) for name, size in sizes.items()))


def _consumed(pool: Pool, offer: Offer, result: AllocatedDevice) -> Amounts:
    if offer.counters:
        # The mean, since each memory slice of a MIG device is a counter that is used up whole.
        counter_set = next(iter(offer.counters))[:2]
        totals = {key: n for key, n in pool.counters.items() if key[:2] == counter_set and n > 0}
        parts = [WHOLE * offer.counters.get(key, 0) // n for key, n in totals.items()]
        return (("", sum(parts) // len(parts)),) if parts else ()
    consumed = (result.consumed_capacity or {}) if offer.shared else {}
    return tuple(sorted((name, nanos(amount)) for name, amount in consumed.items()))
