"""Says which gangs and TaintPolicies to look at, as nodes, pods and policies change."""

from makeway.controllers.gang_state import member_changed
from makeway.controllers.recovery import drain
from makeway.controllers.recovery.eviction_order import EvictionOrder
from makeway.controllers.recovery.memory import Memory
from makeway.controllers.recovery.reconciler import RecoveryReconciler
from makeway.controllers.recovery.status import Journal, save, subject_key
from makeway.controllers.runtime import Controller, Runtime
from makeway.kube import metrics
from makeway.kube.client.http import StatusError
from makeway.model.cluster import Cluster
from makeway.model.core import PauseSwitch, PodDisruptionBudget
from makeway.model.devices import DeviceTaintRule, ResourceSlice
from makeway.model.gangs.gang import GangAdapter
from makeway.model.gangs.registry import (
    ADAPTER_NAMED,
    ADAPTERS,
    GANG_KINDS,
    adapter_of,
    workload_of,
)
from makeway.model.meta import Object, Stored
from makeway.model.node import Node
from makeway.model.pod import Pod
from makeway.model.policies.taint import TaintPolicy
from makeway.planning.recovery.shortfall import Stuck

_SECONDS_PER_MEMBER = 0.0005
_STATUS_DELAY = 0.1


class RecoveryController(Controller):
    """Its keys are `policy:` or a gang adapter's name and a colon, followed by the object's key."""

    name = "taints"
    workers = 8
    watches = (
        Node,
        Pod,
        *GANG_KINDS,
        TaintPolicy,
        PodDisruptionBudget,
        PauseSwitch,
        ResourceSlice,
        DeviceTaintRule,
    )

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._journal: Journal | None = None
        self._memories: dict[str, Memory] = {}
        self._idle_devices: dict[str, float] = {}
        """Those of each gang that is stuck."""
        self._order = EvictionOrder(runtime.clock)

    @property
    def journal(self) -> Journal:
        if self._journal is None:
            self._journal = Journal(self.runtime.cluster)
            for entries in self._journal.entries.values():
                for entry in entries.values():
                    drain.reserve(self.runtime, entry)
        return self._journal

    def changed(self, old: Stored | None, new: Stored | None) -> None:
        obj = new or old
        if isinstance(obj, Pod):
            self._pod_changed(old if isinstance(old, Pod) else None, obj if new else None)
        elif isinstance(obj, GANG_KINDS):
            self._enqueue_gang(obj)
        elif isinstance(obj, Node):
            if _health(old) != _health(new):
                self._node_changed(obj)
        elif isinstance(obj, ResourceSlice):
            if _device_taints(old) != _device_taints(new):
                self._device_taints_changed(self.runtime.cluster.nodes.get(obj.spec.node_name))
        elif isinstance(obj, DeviceTaintRule):
            self._device_taints_changed(None)
        elif isinstance(obj, TaintPolicy):
            self.enqueue(f"policy:{obj.key}")
            if not (isinstance(old, TaintPolicy) and new and old.spec == obj.spec):
                self._enqueue_all_gangs()
        elif obj is not None:
            for key, entries in self.journal.entries.items():
                here = any(entry.namespace == obj.namespace for entry in entries.values())
                if here or isinstance(obj, PauseSwitch):
                    self.enqueue(key)

    def look_at(self, kind: type[Stored], key: str) -> None:
        cluster = self.runtime.cluster
        if kind is TaintPolicy:
            self.enqueue(f"policy:{key}")
        elif kind is Node:
            node = cluster.nodes.get(key)
            if node and (node.cordoned or not node.ready or node.taints):
                for workload in _assigned_to(cluster, node):
                    self._enqueue_gang(workload, delay=1)
        elif isinstance(found := cluster.get(kind, key), GANG_KINDS):
            self._enqueue_gang(found)

    def resync(self) -> None:
        self._enqueue_all_gangs()
        for name in self.runtime.cluster.all(TaintPolicy):
            self.enqueue(f"policy:{name}")

    async def reconcile(self, key: str) -> float | None:
        runtime = self.runtime
        kind, _, name = key.partition(":")
        try:
            if kind != "policy":
                return await self._look_at_gang(key, ADAPTER_NAMED[kind], name)
            if policy := runtime.cluster.get(TaintPolicy, name):
                await save(runtime, policy, self.journal)
        except StatusError as error:
            if error.status != 404:
                raise
        return None

    async def _look_at_gang(self, key: str, adapter: GangAdapter, name: str) -> float | None:
        memory = self._memories.pop(key, None) or Memory()
        look = RecoveryReconciler(
            self.runtime, self.journal.entries.get(key, {}), memory, self._order
        )
        try:
            return await look.run(adapter, name)
        finally:
            if upcoming := self._order.upcoming():
                self.enqueue(upcoming[0], delay=upcoming[1])
            self._count_stuck(key, look.stuck)
            if memory.history.members:
                self._memories[key] = memory
            behind = self.journal.put(key, look.entries)
            for policy in self.runtime.cluster.all(TaintPolicy).values():
                if policy.name in behind or any(d.pods_remaining for d in policy.status.drains):
                    self.enqueue(f"policy:{policy.name}", delay=_STATUS_DELAY)

    def _count_stuck(self, key: str, stuck: Stuck | None) -> None:
        before = self._idle_devices.pop(key, None)
        if stuck:
            self._idle_devices[key] = stuck.devices
        if stuck or before is not None:
            metrics.STUCK_GANGS.set(len(self._idle_devices))
            metrics.IDLE_DEVICES.set(sum(self._idle_devices.values()))

    def _device_taints_changed(self, node: Node | None) -> None:
        if node:
            self._node_changed(node)
            return
        for key, memory in self._memories.items():
            if memory.devices:
                self.enqueue(key)
        self._enqueue_draining_policies()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        pod, cluster = new or old, self.runtime.cluster
        assert pod is not None
        workload = workload_of(cluster, pod)
        if workload and member_changed(old, new):
            size = adapter_of(workload).size(workload)
            self._enqueue_gang(workload, delay=min(size * _SECONDS_PER_MEMBER, 1))

    def _node_changed(self, node: Node) -> None:
        cluster = self.runtime.cluster
        running = (workload_of(cluster, pod) for pod in cluster.pods_on(node.name).values())
        for workload in (*_assigned_to(cluster, node), *filter(None, running)):
            self._enqueue_gang(workload)
        # It may be the replacement that a gang lacks, or a node that one has left.
        for key in self.journal.entries:
            self.enqueue(key, delay=_STATUS_DELAY)
        for key, memory in self._memories.items():
            if memory.short_since is not None and node.name in memory.history.left:
                self.enqueue(key)
        self._enqueue_draining_policies()

    def _enqueue_draining_policies(self) -> None:
        for policy in self.runtime.cluster.all(TaintPolicy).values():
            if policy.spec.drain_taints or policy.spec.drain_conditions:
                self.enqueue(f"policy:{policy.name}", delay=_STATUS_DELAY)

    def _enqueue_all_gangs(self) -> None:
        cluster = self.runtime.cluster
        for key in (*self.journal.entries, *self._memories):
            self.enqueue(key)
        for adapter in ADAPTERS:
            for workload in adapter.running(cluster):
                self._enqueue_gang(workload)

    def _enqueue_gang(self, workload: Object, delay: float = 0) -> None:
        """Even with no policy: one that comes later needs to know where members ran."""
        self.enqueue(subject_key(adapter_of(workload).name, workload.key), delay=delay)


def _assigned_to(cluster: Cluster, node: Node) -> list[Object]:
    return [source for adapter in ADAPTERS for source in adapter.assigned_to(cluster, node)]


def _health(node: Stored | None) -> object:
    return (
        (node.taints, node.cordoned, node.ready, node.conditions)
        if isinstance(node, Node)
        else None
    )


def _device_taints(found: Stored | None) -> object:
    devices = found.spec.devices if isinstance(found, ResourceSlice) else ()
    return [(device.name, device.taints) for device in devices if device.taints]
