"""Devices as a plain count, with no selector evaluated: enough to rule a node out, never in."""

from collections import Counter

from makeway.fit.dra.allocated_state import device_state_of
from makeway.fit.dra.allocator import Allocator
from makeway.fit.dra.matching import Matcher
from makeway.fit.dra.pools import node_pools
from makeway.fit.dra.requests import PendingClaims, entries_of
from makeway.fit.obstacle import StepLimit
from makeway.model.cluster import Cluster, NodeState
from makeway.model.pod import Pod

UNCOUNTABLE = 2**31


def fewest_devices(cluster: Cluster, pod: Pod, steps: StepLimit) -> int:
    """How many unallocated devices of its own a node needs for this pod, at the very least."""
    entries = entries_of(cluster, pod)
    if any(entry.claim.status.allocation for entry in entries):
        return 0
    pending = PendingClaims(cluster, entries)
    if Allocator(cluster, pending, Matcher(cluster, steps), steps, frozenset()).roams:
        return 0
    return sum(
        min(0 if want.admin else want.count or 1 for want in request.wants)
        for request in pending.requests
    )


def device_total(cluster: Cluster, node: str) -> int:
    """How many devices of its own a node has, in use or not."""
    offers = [offer for pool in node_pools(cluster, node) for offer in pool.offers]
    return UNCOUNTABLE if any(offer.shared for offer in offers) else len(offers)


def headcount(cluster: Cluster, state: NodeState) -> tuple[int, Counter[str]]:
    """How many of a node's devices are unallocated, and how many each of its pods may free."""
    own = device_state_of(cluster, state)
    pools = own.pools or ()
    if own.loose or any(offer.shared for pool in pools for offer in pool.offers):
        return UNCOUNTABLE, Counter()
    free = sum(len(pool.by_name.keys() - uses) for pool, uses in zip(pools, own.uses, strict=True))
    held = (use for uses in own.uses for each in uses.values() for use in each)
    return free, Counter(key for use in held for key in use.pods or ())
