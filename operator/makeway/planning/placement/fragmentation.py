"""How much of a node's free devices the cluster's usual pods could not use.

The idea of weighing a node against the mix of pods is that of Weng et al., "Beware of
Fragmentation" (USENIX ATC '23). Here the mix is that of the pods that run now.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from makeway.planning.placement.node_devices import WHOLE, DeviceDemand, FreeDevices

_MAX_TYPICAL = 32
_BLOCKED_WEIGHT = 0.1
"""The extra cost of a free device on a node whose CPU or memory admits no further pod."""
_IN_USE_WEIGHT = 0.4
"""In devices, the cost of starting on an empty node: a pod that needs all of it may come."""
_AT_RISK_WEIGHT = 3
"""An empty node is not worth keeping once a third of its devices may lose their CPU or memory."""
_MAX_DEVICES = 16
"""A kind that a node has more of is plentiful, as virtual functions are, and weighs less."""


class PodShape(NamedTuple):
    cpu: int
    memory: int
    demands: tuple[DeviceDemand, ...]


class _TypicalPod(NamedTuple):
    weight: float
    cpu: float
    memory: float
    demand: DeviceDemand


class _Usable(NamedTuple):
    """What pods of some kind could use of a node's devices, and what they need for each part."""

    weight: float
    amount: int
    per_pod: float
    cpu: float
    memory: float

    def supplied_by(self, cpu: float, memory: float) -> float:
        """The devices that such pods could use before that CPU or memory runs out."""
        return self.per_pod * min(cpu / self.cpu, memory / self.memory)


class Fragmentation:
    """The measure for one mix of pods. All amounts are in thousandths of a device."""

    def __init__(self, shapes: Mapping[PodShape, int], other_cpu: int, other_memory: int) -> None:
        """`shapes` are the pods with devices. The rest is what other pods take on their nodes."""
        self._typical = _typical_pods(shapes)
        self._cpu_left = _share_left(sum(s.cpu * n for s, n in shapes.items()), other_cpu)
        self._memory_left = _share_left(sum(s.memory * n for s, n in shapes.items()), other_memory)
        self._multi_device = {
            kind: sum(pod.weight for pod in pods if pod.demand.count > 1)
            for kind, pods in self._typical.items()
        }
        self._usable: dict[FreeDevices, tuple[list[_Usable], _Usable]] = {}

    def stranded(self, free: FreeDevices, cpu: int, memory: int) -> float:
        """What is expected to go unused of these devices, with that CPU and memory beside them."""
        amount = free.amount
        if not amount or free.kind not in self._typical:
            return 0
        known = self._usable.get(free)
        if known is None:
            known = self._usable[free] = self._usable_by_each(free)
        each, average = known
        stranded = float(amount)
        for weight, usable, per_pod, pod_cpu, pod_memory in each:
            if pod_cpu <= cpu and pod_memory <= memory:
                used = min(usable, per_pod * cpu / pod_cpu, per_pod * memory / pod_memory)
                stranded -= weight * (used + _BLOCKED_WEIGHT * (usable - used))
        supplied = min(amount, average.supplied_by(cpu, memory))
        stranded += amount - supplied
        if amount < WHOLE * free.total:
            # Pods that ask for several devices are a sign that some will ask for a whole node.
            stranded += amount * (_IN_USE_WEIGHT / free.total + self._multi_device[free.kind])
        else:
            # The scheduler sends other pods to the emptiest nodes. So start on the nodes that
            # cannot spare their CPU or memory, and leave empty those that can. This never takes
            # off more than it costs to start on a node.
            later = average.supplied_by(cpu * self._cpu_left, memory * self._memory_left)
            at_risk = min(1, _AT_RISK_WEIGHT * max(0, supplied - later) / amount)
            stranded += at_risk * (amount - WHOLE) * _IN_USE_WEIGHT / free.total
        return stranded * min(1, _MAX_DEVICES / free.total)

    def _usable_by_each(self, free: FreeDevices) -> tuple[list[_Usable], _Usable]:
        """For each typical pod that the devices are enough for, and for the average of all."""
        each = []
        for weight, cpu, memory, demand in self._typical[free.kind]:
            share = demand.share_of(free.capacity)
            partial = [left for left in free.partial if left >= share]
            devices = free.whole + len(partial)
            usable = WHOLE * (free.whole - devices % demand.count) + sum(partial)
            usable = max(usable, 0) if share <= WHOLE else 0
            each.append(_Usable(weight, usable, share * demand.count, cpu, memory))
        average = _Usable(
            weight=1,
            amount=free.amount,
            per_pod=sum(pod.weight * pod.per_pod for pod in each),
            cpu=sum(pod.weight * pod.cpu for pod in each),
            memory=sum(pod.weight * pod.memory for pod in each),
        )
        return [pod for pod in each if pod.amount], average


def _share_left(with_devices: int, others: int) -> float:
    """What other pods are expected to leave of an empty node, which draws twice its share."""
    return (with_devices / (with_devices + others)) ** 2 if others else 1


def _typical_pods(shapes: Mapping[PodShape, int]) -> dict[str, list[_TypicalPod]]:
    """By kind of device, the commonest requests. Those of about the same CPU count as one."""
    similar: defaultdict[DeviceDemand, defaultdict[Hashable, Counter[PodShape]]]
    similar = defaultdict(lambda: defaultdict(Counter))
    for shape, count in shapes.items():
        for demand in shape.demands:
            similar[demand][(shape.cpu // 1000).bit_length()][shape] += count
    by_kind: defaultdict[str, list[_TypicalPod]] = defaultdict(list)
    for demand, groups in similar.items():
        for group in groups.values():
            pods = group.total()
            cpu = sum(shape.cpu * count for shape, count in group.items()) / pods
            memory = sum(shape.memory * count for shape, count in group.items()) / pods
            # Never 0, since they are divided by.
            by_kind[demand.kind].append(_TypicalPod(pods, cpu or 1e-9, memory or 1e-9, demand))
    typical = {}
    for kind, found in by_kind.items():
        common = sorted(found, reverse=True)[:_MAX_TYPICAL]
        total = sum(pod.weight for pod in common)
        typical[kind] = [pod._replace(weight=pod.weight / total) for pod in common]
    return typical
