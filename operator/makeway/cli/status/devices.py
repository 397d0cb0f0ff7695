"""The devices in `makeway status`: who holds which, and which are tainted."""

import sys
from collections.abc import Iterator

from makeway.cli.output import Row
from makeway.fit.dra import devices_of
from makeway.fit.dra.matching import Matcher
from makeway.fit.dra.pools import node_pools, roaming_pools
from makeway.fit.obstacle import StepLimit
from makeway.model import keys
from makeway.model.cluster import Cluster, NodeState
from makeway.model.devices import ResourceClaim
from makeway.model.gangs.registry import adapter_of, workload_of
from makeway.model.meta import key_of
from makeway.model.pod import Pod
from makeway.model.preemption import Preemption, VictimState


class Holder(Row, frozen=True, kw_only=True):
    kind: str
    """Pod, or ResourceClaim for a claim that no running pod has reserved."""
    namespace: str
    name: str
    priority: int | None = None
    count: int
    devices: tuple[str, ...] = ()
    state: str = ""
    gang: str = ""
    """The kind and name of the gang that the pod names."""


class TaintedDevice(Row, frozen=True, kw_only=True):
    name: str
    taints: tuple[str, ...]
    """Each as `key:effect`. Only those that keep pods off the device."""


class DeviceGroup(Row, frozen=True, kw_only=True):
    source: str
    """A DRA driver, or an extended resource, whose devices have no names."""
    total: int
    used: int
    devices: tuple[str, ...] = ()
    holders: tuple[Holder, ...]
    tainted: tuple[TaintedDevice, ...] = ()


def dra_groups(cluster: Cluster, node: str) -> Iterator[DeviceGroup]:
    by_driver: dict[str, dict[str, list[ResourceClaim]]] = {}
    tainted: dict[str, list[TaintedDevice]] = {}
    taints = _taints(cluster, node)
    for driver, pool, device, claims in devices_of(cluster, node):
        name = device if pool == node else f"{pool}/{device}"
        by_driver.setdefault(driver, {})[name] = list(claims)
        if found := taints.get((driver, pool, device)):
            tainted.setdefault(driver, []).append(TaintedDevice(name=name, taints=found))
    for driver, devices in sorted(by_driver.items()):
        held: dict[tuple[str, str], tuple[Pod | ResourceClaim, list[str]]] = {}
        for name, claims in devices.items():
            for user in (user for claim in claims for user in _users(cluster, claim)):
                names = held.setdefault((type(user).__name__, user.key), (user, []))[1]
                if name not in names:
                    names.append(name)
        yield DeviceGroup(
            source=driver,
            total=len(devices),
            used=sum(map(bool, devices.values())),
            devices=tuple(devices),
            holders=tuple(
                _holder(cluster, u, len(names), tuple(names)) for u, names in held.values()
            ),
            tainted=tuple(tainted.get(driver, ())),
        )


def _taints(cluster: Cluster, node: str) -> dict[tuple[str, str, str], tuple[str, ...]]:
    """By driver, pool and device."""
    matcher = Matcher(cluster, StepLimit(sys.maxsize))
    return {
        (offer.driver, pool.id[1], offer.name): tuple(
            sorted({f"{t.key}:{t.effect}" for t in matcher.taints(offer)})
        )
        for pool in (*(node_pools(cluster, node) if node else ()), *roaming_pools(cluster))
        for offer in pool.offers
        if offer.reach.node_name == node
    }


def _users(cluster: Cluster, claim: ResourceClaim) -> list[Pod | ResourceClaim]:
    pods: list[Pod | ResourceClaim] = [
        pod
        for consumer in claim.status.reserved_for
        if (pod := cluster.pod(key_of(claim.namespace, consumer.name), consumer.uid))
    ]
    return pods or [claim]


def extended_groups(cluster: Cluster, state: NodeState) -> Iterator[DeviceGroup]:
    for resource, total in sorted(state.node.allocatable.items()):
        if "/" not in resource or total <= 0:
            continue
        counts = (
            (pod, pod.needs.requests.get(resource, 0)) for _, pod in sorted(state.pods.items())
        )
        holders = tuple(_holder(cluster, pod, count) for pod, count in counts if count)
        used = sum(holder.count for holder in holders)
        yield DeviceGroup(source=resource, total=total, used=used, holders=holders)


def _holder(
    cluster: Cluster, user: Pod | ResourceClaim, count: int, devices: tuple[str, ...] = ()
) -> Holder:
    return Holder(
        kind=type(user).__name__,
        namespace=user.namespace,
        name=user.name,
        priority=user.priority if isinstance(user, Pod) else None,
        count=count,
        devices=devices,
        state=_pod_state(cluster, user) if isinstance(user, Pod) else "a claim with no pod",
        gang=_gang_name(cluster, user) if isinstance(user, Pod) else "",
    )


def _gang_name(cluster: Cluster, pod: Pod) -> str:
    source = workload_of(cluster, pod)
    return f"{adapter_of(source).kind_name} {source.name}" if source else ""


def _pod_state(cluster: Cluster, pod: Pod) -> str:
    plans = [
        (record.spec.preemptor.key, victim.to)
        for record in cluster.indexed(Preemption, ("victim", pod.key)).values()
        for victim in record.status.victims
        if victim.uid == pod.uid
        if victim.removed or (record.open and victim.state == VictimState.PLANNED)
    ]
    preemptor, target = min(plans, default=("", ""))
    cause = f" for {preemptor}" if preemptor else ""
    if target:
        return f"moving to {target}{cause}"
    if pod.terminating:
        return f"leaving{cause}"
    if notice := pod.annotations.get(keys.EVICT_AT):
        return f"to go at {notice}{cause}"
    return f"to go{cause}" if cause else ""
