"""Says when each open Preemption takes its next step."""

from collections.abc import Hashable

from makeway.controllers.preemption.hold_taints import changed_beyond_hold
from makeway.controllers.preemption.node_hold import PREEMPTIONS
from makeway.controllers.preemption.reconciler import PreemptionReconciler
from makeway.controllers.preemption.replanner import Avoided
from makeway.controllers.runtime import Controller, Runtime
from makeway.model.core import PauseSwitch, PodDisruptionBudget
from makeway.model.gangs.registry import GANG_KINDS, workload_of
from makeway.model.meta import Stored, epoch
from makeway.model.node import Node
from makeway.model.owners import ReplicaSet
from makeway.model.pod import Pod
from makeway.model.policies.preemption import PreemptionPolicy
from makeway.model.preemption import Phase, Preemption, PreemptorRef, Why
from makeway.model.preemption_storage import FinishedPreemption
from makeway.planning.preemption.preemptor import find_preemptor


class PreemptionController(Controller):
    """Keyed by Preemption. It also looks again every few seconds, for what no index shows."""

    name = PREEMPTIONS
    workers = 64
    runs_in_dry_run = False
    watches = (
        Preemption,
        Pod,
        Node,
        *GANG_KINDS,
        PreemptionPolicy,
        PodDisruptionBudget,
        PauseSwitch,
        ReplicaSet,
    )

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._reconcilers: dict[str, PreemptionReconciler] = {}
        self._for_next_try: dict[PreemptorRef, Avoided] = {}

    def changed(self, old: Stored | None, new: Stored | None) -> None:
        obj = new or old
        if isinstance(obj, Preemption):
            self._record_changed(obj, exists=new is not None)
        elif not self._reconcilers or isinstance(obj, FinishedPreemption):
            return
        elif isinstance(obj, Pod):
            self._pod_changed(old if isinstance(old, Pod) else None, obj, exists=new is not None)
        elif isinstance(obj, Node):
            key = self.runtime.settings.hold_taint_key
            if not obj.taint(key) or changed_beyond_hold(old, new, key):
                self._wake(("holds", obj.name))
        elif isinstance(obj, GANG_KINDS):
            self._wake(("preemptor", obj.uid))
        elif isinstance(obj, ReplicaSet):
            self._wake(("moves", obj.uid))
        elif isinstance(obj, PodDisruptionBudget):
            for record in self.runtime.cluster.indexed(Preemption, "open").values():
                if record.status.stalled_at or record.status.reason == Why.MOVING:
                    self._enqueue(record)
        elif obj is not None and not _same_spec(old, new):
            self._wake("open")

    def resync(self) -> None:
        records = self.runtime.cluster.indexed(Preemption, "open").values()
        for record in sorted(records, key=lambda record: epoch(record.status.started_at) or 0):
            if record.key not in self._reconcilers:
                self._adopt(record, resumed=True)
        for reference in list(self._for_next_try):
            if not ((found := find_preemptor(self.runtime.cluster, reference)) and found.pods):
                del self._for_next_try[reference]

    async def reconcile(self, key: str) -> float | None:
        reconciler = self._reconcilers.get(key)
        if reconciler is None:
            return None
        record = self.runtime.cluster.get(Preemption, key)
        if record is not None and record.open:
            if (delay := await reconciler.advance(record)) is not None:
                return delay
            if avoided := reconciler.for_next_try:
                self._for_next_try[record.spec.preemptor] = avoided
        else:
            await reconciler.withdraw()
        del self._reconcilers[key]
        # The next try has the name of one that was deleted, and may have been created meanwhile.
        if (successor := self.runtime.cluster.get(Preemption, key)) and successor.open:
            self._adopt(successor, resumed=False)
        return None

    def _adopt(self, record: Preemption, *, resumed: bool) -> None:
        earlier = self._for_next_try.pop(record.spec.preemptor, Avoided())
        reconciler = PreemptionReconciler(self.runtime, record, earlier, resumed=resumed)
        self._reconcilers[record.key] = reconciler
        self._enqueue(record)

    def _record_changed(self, record: Preemption, *, exists: bool) -> None:
        if record.key not in self._reconcilers:
            if exists and record.open:
                self._adopt(record, resumed=False)
                for node in record.status.nodes:  # it may displace those that hold the node
                    self._wake(("holds", node.name))
        elif not (exists and record.open):
            self._enqueue(record)

    def _pod_changed(self, old: Pod | None, pod: Pod, *, exists: bool) -> None:
        arrived = bool(pod.node) and not (old and old.node)
        left = not exists or (old is not None and _stage(old) != _stage(pod))
        if pod.controller:
            self._wake(("moves", pod.controller.uid))
        if arrived:
            self._wake(("holds", pod.node))
        if arrived or (not pod.node and (left or old is None)):
            workload = workload_of(self.runtime.cluster, pod)
            self._wake(("preemptor", pod.uid))
            if workload:
                self._wake(("preemptor", workload.uid))
        elif left or (old and old.annotations != pod.annotations):
            for record in self.runtime.cluster.indexed(Preemption, ("holds", pod.node)).values():
                if record.status.tolerates_late:
                    self._enqueue(record)
            for record in self.runtime.cluster.indexed(Preemption, ("victim", pod.key)).values():
                status = record.status
                if (
                    status.phase == Phase.NOTIFYING
                    or status.tolerates_late
                    or status.reason == Why.MOVING
                ):
                    self._enqueue(record)

    def _wake(self, index_key: Hashable) -> None:
        for record in self.runtime.cluster.indexed(Preemption, index_key).values():
            self._enqueue(record)

    def _enqueue(self, record: Preemption) -> None:
        if reconciler := self._reconcilers.get(record.key):
            reconciler.invalidate()
            self.enqueue(record.key, priority=record.spec.preemptor.priority or 0)


def _same_spec(old: Stored | None, new: Stored | None) -> bool:
    policies = (
        isinstance(old, PreemptionPolicy) and isinstance(new, PreemptionPolicy) and (old, new)
    )
    return bool(policies and policies[0].spec == policies[1].spec)


def _stage(pod: Pod) -> tuple[bool, bool]:
    return pod.terminating, pod.finished
