"""How many of a cluster's devices are free, and how many of those are stranded.

A free device is stranded if its node cannot take the pod that asks for the most devices of that
kind, or has too little CPU or memory left for every pod that asks for one. The pods are those that
run or wait now, less any that are too large for the node even when it is empty.
"""

import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec

from makeway.fit.dra.matching import Matcher
from makeway.fit.dra.requests import entries_of
from makeway.fit.obstacle import Refused, StepLimit
from makeway.model.cluster import Cluster, NodeState
from makeway.model.devices import DeviceClass
from makeway.model.pod import Pod
from makeway.planning.placement.node_devices import FreeDevices, untainted_devices


class DeviceTotals(msgspec.Struct, frozen=True):
    """One kind of untainted device, on the nodes that are ready and not cordoned."""

    kind: str
    """A DRA driver, or the resource of a device plugin."""
    total: int
    free: int
    """Those of which no part is allocated."""
    stranded: int


class _PodSize(NamedTuple):
    devices: int
    cpu: int
    memory: int

    def fits(self, devices: int, resources: Mapping[str, int]) -> bool:
        return (
            self.devices <= devices
            and self.cpu <= resources.get("cpu", 0)
            and self.memory <= resources.get("memory", 0)
        )


def stranded_devices(cluster: Cluster) -> list[DeviceTotals]:
    """By kind, in the order of their names. Devices that are tied to no one node are left out."""
    nodes: defaultdict[str, list[tuple[NodeState, FreeDevices]]] = defaultdict(list)
    sizes: defaultdict[str, set[_PodSize]] = defaultdict(set)
    matcher = Matcher(cluster, StepLimit(sys.maxsize))
    for state in cluster.states.values():
        devices = untainted_devices(cluster, state, matcher.taints)
        for free in devices.free if state.node.ready and not state.node.cordoned else ():
            nodes[free.kind].append((state, free))
        for key, demands in devices.demands.items():
            for demand in demands:
                sizes[demand.kind].add(_size(state.pods[key], demand.count))
    for pod in cluster.indexed(Pod, "waiting").values():
        for kind, count in _requested(cluster, pod, nodes.keys()):
            sizes[kind].add(_size(pod, count))
    totals = []
    for kind, found in sorted(nodes.items()):
        largest_first = sorted(sizes[kind], reverse=True)
        totals.append(
            DeviceTotals(
                kind,
                total=sum(free.total for _, free in found),
                free=sum(free.whole for _, free in found),
                stranded=sum(f.whole for s, f in found if _is_stranded(s, f, largest_first)),
            )
        )
    return totals


def _is_stranded(state: NodeState, free: FreeDevices, largest_first: list[_PodSize]) -> bool:
    possible = (size for size in largest_first if size.fits(free.total, state.node.allocatable))
    largest = next(possible, None) if free.whole else None
    if largest is None:
        return False
    return free.whole < largest.devices or not any(
        size.fits(free.whole, state.free) for size in reversed(largest_first)
    )


def _size(pod: Pod, devices: int) -> _PodSize:
    requests = pod.needs.requests
    return _PodSize(devices, requests.get("cpu", 0), requests.get("memory", 0))


def _requested(cluster: Cluster, pod: Pod, kinds: Collection[str]) -> Iterator[tuple[str, int]]:
    """What a waiting pod asks for, by kind, as far as that shows without running a selector."""
    counts: defaultdict[str, int] = defaultdict(int)
    for name, count in pod.needs.requests.items():
        if name in kinds:
            counts[name] += count
        for device_class in cluster.indexed(DeviceClass, ("extended", name)).values():
            counts[_driver_of(device_class, kinds)] += count
    with suppress(Refused):
        for entry in entries_of(cluster, pod):
            for request in entry.claim.spec.devices.requests:
                exact = request.exactly or next(iter(request.first_available), None)
                if exact and (named := cluster.get(DeviceClass, exact.device_class_name)):
                    counts[_driver_of(named, kinds)] += exact.count
    return ((kind, count) for kind, count in counts.items() if kind and count > 0)


def _driver_of(device_class: DeviceClass, kinds: Collection[str]) -> str:
    """The driver that the class's selectors name, as every driver's own classes do."""
    text = " ".join(each.cel.expression for each in device_class.spec.selectors if each.cel)
    named = (kind for kind in sorted(kinds) if f'"{kind}"' in text or f"'{kind}'" in text)
    return next(named, "")
