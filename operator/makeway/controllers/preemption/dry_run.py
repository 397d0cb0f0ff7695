"""Closes a DryRun record when its preemptor stops waiting."""

from makeway.controllers.preemption.status import save_record
from makeway.controllers.runtime import Controller, Runtime
from makeway.model.gangs.registry import GANG_KINDS, workload_of
from makeway.model.meta import Stored
from makeway.model.pod import Pod
from makeway.model.preemption import Preemption, Why
from makeway.model.preemption_storage import FinishedPreemption
from makeway.planning.preemption import records
from makeway.planning.preemption.preemptor import find_preemptor


async def close_dry_run(runtime: Runtime, name: str, why: Why) -> None:
    known = runtime.cluster.get(FinishedPreemption, name)
    record = await runtime.api.get(Preemption, name) if known and known.plan else None
    if record and record.status.still_proposed:
        now = runtime.clock.now()
        await save_record(runtime.api, record, records.dry_run_closed(record.status, why, now), now)


class DryRunCloser(Controller):
    """Keyed by Preemption."""

    name = "dry-runs"
    watches = (Pod, Preemption, *GANG_KINDS)

    def changed(self, old: Stored | None, new: Stored | None) -> None:
        obj = new or old
        if isinstance(obj, Preemption | FinishedPreemption):
            self._consider(obj.key)
        elif isinstance(obj, Pod):
            if isinstance(old, Pod) and old.waiting and not (new and obj.waiting):
                self._consider(records.dry_run_name(old.uid))
                if gang := workload_of(self.runtime.cluster, old):
                    self._consider(records.dry_run_name(gang.uid))
        elif obj:
            self._consider(records.dry_run_name(obj.uid))

    def resync(self) -> None:
        for record in self.runtime.cluster.all(FinishedPreemption).values():
            if record.plan:
                self.enqueue(record.key)

    def _consider(self, name: str) -> None:
        record = self.runtime.cluster.get(FinishedPreemption, name)
        if record and record.plan:
            self.enqueue(name)

    async def reconcile(self, key: str) -> None:
        record = self.runtime.cluster.get(FinishedPreemption, key)
        if record is None or record.preemptor is None:
            return
        preemptor = find_preemptor(self.runtime.cluster, record.preemptor)
        if preemptor is None or not preemptor.pods:
            bound = preemptor is not None and preemptor.bound_to
            await close_dry_run(self.runtime, key, Why.BOUND if bound else Why.PREEMPTOR_GONE)
