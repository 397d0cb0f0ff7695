"""The work that an eviction loses: devices, times the time since the start or last checkpoint."""

from contextlib import suppress
from datetime import datetime

import msgspec

from makeway.fit.dra.allocated_state import consumer_for
from makeway.fit.dra.pools import device_of
from makeway.model import keys
from makeway.model.cluster import Cluster
from makeway.model.devices import AllocatedDevice, ResourceClaim, ResourceSlice
from makeway.model.pod import Pod
from makeway.model.units import parse_quantity

DEVICE = 1_000_000
"""One device. Counting in millionths keeps sums of shares exact."""

_MOST_DEVICES = 256  # an extended resource of which a node has more is an amount, such as MiB


class Work(msgspec.Struct, frozen=True):
    """Amounts are in millionths of a device."""

    devices: int
    rate: int
    """What is added each second: its devices or, with none, its share of the node's CPU."""
    lost: int
    """In all, so far."""


def work_of(cluster: Cluster, pod: Pod, now: int) -> Work:
    node, needs = cluster.nodes.get(pod.node), pod.needs
    allocatable = node.allocatable if node else {}
    devices = _claimed(cluster, pod) if needs.claims else 0
    for name in (
        {name for container in needs.extended for name in container} if needs.extended else ()
    ):
        amount, total = needs.requests.get(name, 0), allocatable.get(name, 0)
        devices += DEVICE * amount // (total if total > _MOST_DEVICES else 1)
    since = _unsaved_since(pod)
    if since is None or since > now:
        return Work(devices, 0, 0)
    # Never 0, so that of two pods that request no CPU the younger goes.
    rate = devices or DEVICE * needs.requests.get("cpu", 0) // (allocatable.get("cpu") or 1) or 1
    return Work(devices, rate, rate * (now - since))


def started_at(pod: Pod) -> float | None:
    return pod.created if pod.started is None and pod.phase == "Running" else pod.started


def has_remote_claim(cluster: Cluster, pod: Pod) -> bool:
    """Whether its count of devices can change with no change on its node."""
    if not (pod.needs.claims and cluster.indexed(ResourceSlice, ("node", ""))):
        return False
    offers = (device_of(cluster, each) for claim in _claims(cluster, pod) for each in claim.devices)
    return any(offer is None or not offer.reach.node_name for offer in offers)


def _unsaved_since(pod: Pod) -> int | None:
    """The annotation is the tenant's, so it can only move the time forward from the start."""
    since = started_at(pod)
    if since is None:
        return None
    if text := pod.annotations.get(keys.CHECKPOINTED_AT):
        with suppress(msgspec.ValidationError):
            checkpoint = msgspec.convert(text.strip(), datetime)
            if checkpoint.tzinfo:
                since = max(since, checkpoint.timestamp())
    return int(since)


def _claims(cluster: Cluster, pod: Pod) -> list[ResourceClaim]:
    """But for the one that backs its extended resources, which are counted as requested."""
    consumer = consumer_for(pod)
    return [
        claim
        for claim in cluster.indexed(ResourceClaim, ("consumer", pod.key)).values()
        if consumer in claim.status.reserved_for and claim.metadata.name != pod.extended_claim
    ]


def _claimed(cluster: Cluster, pod: Pod) -> int:
    """The pods that share a claim divide its devices, so that each device is counted once."""
    total = 0
    for claim in _claims(cluster, pod):
        held = [
            DEVICE if each.share_id is None else _share(cluster, each)
            for each in claim.devices
            if not each.admin_access
        ]
        total += sum(held) // len(claim.status.reserved_for)
    return total


def _share(cluster: Cluster, result: AllocatedDevice) -> int:
    """The largest part that it takes of any capacity. A whole device if that cannot be told."""
    offer = device_of(cluster, result)
    capacity = offer.device.capacity if offer else {}
    parts = [
        int(DEVICE * parse_quantity(used) / total)
        for name, used in (result.consumed_capacity or {}).items()
        if name in capacity and (total := parse_quantity(capacity[name].value)) > 0
    ]
    return max(0, min(max(parts, default=DEVICE), DEVICE))
