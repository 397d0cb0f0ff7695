"""The members that a gang loses to the taints of their devices.

Only a taint counts. A device that its ResourceSlice no longer lists costs no running pod anything.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set

import msgspec

from makeway.fit.dra.allocated_state import consumer_for
from makeway.fit.dra.matching import Matcher
from makeway.fit.dra.pools import all_pools, device_of
from makeway.fit.obstacle import Exhausted, StepLimit
from makeway.model.cluster import Cluster
from makeway.model.devices import AllocatedDevice, DeviceTaintRule, ResourceClaim
from makeway.model.gangs.gang import Gang
from makeway.model.meta import epoch
from makeway.model.pod import Pod
from makeway.model.selectors import Taint, Toleration, tolerated
from makeway.planning.recovery.node_failures import (
    Departure,
    Fault,
    Loss,
    TaintRules,
    occupied_places,
    tainted,
    toleration_seconds,
)

_STEPS = 300_000


class HeldDevice(msgspec.Struct, frozen=True):
    device: AllocatedDevice
    tolerations: tuple[Toleration, ...]
    """Those of the request that it was allocated for."""


class DeviceFault(msgspec.Struct, frozen=True):
    device: str
    taint: Taint
    at: float
    """When it outlasts the toleration."""

    @property
    def drain(self) -> bool:
        return self.taint.effect != "NoExecute"


def devices_held(cluster: Cluster, pod: Pod) -> tuple[HeldDevice, ...]:
    return tuple(
        HeldDevice(device, _tolerations(claim, device.request))
        for claim in cluster.indexed(ResourceClaim, ("consumer", pod.key)).values()
        if consumer_for(pod) in claim.status.reserved_for
        for device in claim.devices
    )


class DeviceTaints:
    """The taints of devices, from their slices and from DeviceTaintRules."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._matcher = Matcher(cluster, StepLimit(_STEPS))
        self._ruled = bool(cluster.all(DeviceTaintRule))

    def faults(self, devices: Iterable[HeldDevice], rules: TaintRules) -> Iterator[DeviceFault]:
        for held in devices:
            for taint in self._of(held.device):
                seconds = toleration_seconds(taint, held.tolerations)
                if taint.key in rules.ignored:
                    continue
                if seconds < math.inf:
                    # Unlike a node's, a device's taint is timed from when it was added.
                    at = (epoch(taint.time_added) or math.inf) + seconds if seconds > 0 else 0
                    yield DeviceFault(held.device.device, taint, at)
                elif taint.key in rules.draining and not tolerated(taint, held.tolerations):
                    yield DeviceFault(held.device.device, taint, 0)

    def nodes_with(self, keys: Set[str]) -> dict[str, set[str]]:
        """By key, the nodes that have a device of their own with such a taint."""
        found: dict[str, set[str]] = {key: set() for key in keys}
        offers = (offer for pool in all_pools(self._cluster) for offer in pool.offers)
        for offer in offers if keys else ():
            if (self._ruled or offer.device.taints) and offer.reach.node_name:
                device = AllocatedDevice(
                    request="", driver=offer.driver, pool=offer.pool, device=offer.name
                )
                for key in keys & {taint.key for taint in self._of(device)}:
                    found[key].add(offer.reach.node_name)
        return found

    def _of(self, device: AllocatedDevice) -> Sequence[Taint]:
        offer = device_of(self._cluster, device)
        if offer is None or not (self._ruled or offer.device.taints):
            return ()
        try:
            return self._matcher.taints(offer, if_unknown=False)  # a guess evicts nobody
        except Exhausted:
            return [taint for taint in offer.device.taints if taint.blocks]


def device_losses(
    cluster: Cluster,
    gang: Gang,
    vacant: Iterable[Departure],
    departures: Iterable[Departure],
    held: Mapping[str, Sequence[HeldDevice]],
    rules: TaintRules,
    now: float,
) -> tuple[list[Loss], float]:
    """The places that are lost, and when the next toleration ends.

    `held` has the devices of each pod by UID, also of those that have left, with their claims.
    """
    if not held:
        return [], math.inf
    taints, found, wake_at = DeviceTaints(cluster), [], math.inf

    def faults_of(pod: Pod | None) -> list[DeviceFault]:
        faults = taints.faults(held.get(pod.uid, ()) if pod else (), rules)
        return sorted(faults, key=lambda fault: (fault.drain, fault.at))

    for place in occupied_places(gang):
        faults = faults_of(place.pod)
        wake_at = min([wake_at, *(fault.at for fault in faults if fault.at > now)])
        if fault := next((fault for fault in faults if fault.at <= now), None):
            cause = _cause(fault, place.node)
            found.append(Loss(place, cause, drain=fault.drain, fault=Fault.DEVICE))
    empty = list(vacant)
    for left in departures:
        where = left.place.pod_set, left.place.node
        same = next((e for e in empty if (e.place.pod_set, e.place.node) == where), None)
        if same and (faults := faults_of(left.place.pod)):
            empty.remove(same)
            cause = _cause(faults[0], left.place.node)
            found.append(Loss(same.place, cause, departure=same, fault=Fault.DEVICE))
    return found, wake_at


def _cause(fault: DeviceFault, node: str) -> str:
    return f"device {fault.device} on node {node} is {tainted(fault.taint)}"


def _tolerations(claim: ResourceClaim, request: str) -> tuple[Toleration, ...]:
    name, _, alternative = request.partition("/")
    for each in claim.spec.devices.requests:
        if each.name == name:
            exact = each.exactly or next(
                (other for other in each.first_available if other.name == alternative), None
            )
            return exact.tolerations if exact else ()
    return ()
