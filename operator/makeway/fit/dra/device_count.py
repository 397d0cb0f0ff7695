"""Devices as a plain count, with no selector evaluated: enough to rule a node out, never in."""

from collections import Counter

from makeway.fit.dra.allocated_state import stock_of
from makeway.fit.dra.allocator import Allocator
from makeway.fit.dra.matching import Matcher
from makeway.fit.dra.pools import node_pools
from makeway.fit.dra.requests import Demand, entries_of
from makeway.fit.obstacle import StepLimit
from makeway.model.cluster import Cluster, NodeState
from makeway.model.pod import Pod

UNCOUNTABLE = 2**31


def fewest_devices(cluster: Cluster, pod: Pod, steps: StepLimit) -> int:
    """How many unallocated devices of its own a node needs for this pod, at the very least."""
    entries = entries_of(cluster, pod)
    if any(entry.claim.status.allocation for entry in entries):
        return 0
    demand = Demand(cluster, entries)
    if Allocator(cluster, demand, Matcher(cluster, steps), steps, frozenset()).roams:
        return 0
    return sum(
        min(0 if want.admin else want.count or 1 for want in request.wants)
        for request in demand.requests
    )


def device_total(cluster: Cluster, node: str) -> int:
    """How many devices of its own a node has, in use or not."""
    offers = [offer for pool in node_pools(cluster, node) for offer in pool.offers]
    return UNCOUNTABLE if any(offer.shared for offer in offers) else len(offers)


def headcount(cluster: Cluster, state: NodeState) -> tuple[int, Counter[str]]:
    """How many of a node's devices are unallocated, and how many each of its pods may free."""
    stock = stock_of(cluster, state)
    pools = stock.pools or ()
    if stock.loose or any(offer.shared for pool in pools for offer in pool.offers):
        return UNCOUNTABLE, Counter()
    free = sum(
        len(pool.by_name.keys() - holds) for pool, holds in zip(pools, stock.holds, strict=True)
    )
    held = (hold for holds in stock.holds for each in holds.values() for hold in each)
    return free, Counter(key for hold in held for key in hold.pods or ())
