"""Removes notices that nothing owns, and records past `--record-ttl` or `--max-records`."""

from itertools import islice
from operator import attrgetter

from makeway.controllers.runtime import Controller
from makeway.kube.concurrency import gather_bounded
from makeway.model import keys
from makeway.model.meta import Stored
from makeway.model.pod import Pod
from makeway.model.preemption import Preemption
from makeway.model.preemption_storage import FinishedPreemption
from makeway.planning.preemption.preemptor import find_preemptor
from makeway.planning.preemption.victims.max_preemptions import counts_towards_a_limit

_WHILE_RESERVED = 2.0
_EXCESS = "/excess"  # no record can have this name
_BATCH = 1000
_NEAR = 120  # later expiries are found by the resync


class NoticeSweeper(Controller):
    """Keyed by pod. A notice stands while some reservation names the pod."""

    name = "notices"
    runs_in_dry_run = False
    watches = (Pod,)

    def changed(self, old: Stored | None, new: Stored | None) -> None:
        if isinstance(new, Pod) and keys.EVICT_AT in new.annotations:
            self.enqueue(new.key)

    def resync(self) -> None:
        for key in self.runtime.cluster.indexed(Pod, "noticed"):
            self.enqueue(key)

    async def reconcile(self, key: str) -> float | None:
        runtime = self.runtime
        pod = runtime.cluster.indexed(Pod, "noticed").get(key)
        if pod is None or pod.terminating:
            return None
        await runtime.executor.notices.publish([pod])
        return _WHILE_RESERVED


class RecordSweeper(Controller):
    """Keyed by Preemption."""

    name = "records"
    watches = (Preemption,)

    def changed(self, old: Stored | None, new: Stored | None) -> None:
        if new and (record := self.runtime.cluster.get(FinishedPreemption, new.key)):
            self._schedule(record)
            self.enqueue(_EXCESS, delay=1)

    def resync(self) -> None:
        for record in self.runtime.cluster.all(FinishedPreemption).values():
            self._schedule(record)
        self.enqueue(_EXCESS)

    async def reconcile(self, key: str) -> float | None:
        if key == _EXCESS:
            return await self._delete_excess()
        record = self.runtime.cluster.get(FinishedPreemption, key)
        if record is None or record.terminating:
            return None
        if (left := self._time_left(record)) > 0:
            return left if left < _NEAR else None
        if not self._still_counts(record):
            await self.runtime.api.delete(record)
        return None

    async def _delete_excess(self) -> float | None:
        runtime, most = self.runtime, self.runtime.settings.max_records
        records = runtime.cluster.all(FinishedPreemption).values()
        if most is None or len(records) <= most:
            return None
        kept = [record for record in records if not record.terminating]
        kept.sort(key=attrgetter("finished_at", "key"))
        spare = (record for record in kept if not self._still_counts(record))
        oldest = list(islice(spare, min(max(len(kept) - most, 0), _BATCH)))
        await gather_bounded(map(runtime.api.delete, oldest), self.workers)
        return 0 if oldest else None

    def _schedule(self, record: FinishedPreemption) -> None:
        if (left := self._time_left(record)) < _NEAR:
            self.enqueue(record.key, delay=max(left, 0))

    def _time_left(self, record: FinishedPreemption) -> float:
        expiry = max(record.finished_at + self.runtime.settings.record_ttl, record.retry_at or 0)
        return expiry - self.runtime.clock.now()

    def _still_counts(self, record: FinishedPreemption) -> bool:
        """A failed try bounds the tries while the preemptor waits. A dry run is closed first."""
        if record.plan or (record.retry_at or 0) > self.runtime.clock.now():
            return True
        if counts_towards_a_limit(self.runtime.cluster, record, self.runtime.clock.now()):
            return True
        found = find_preemptor(self.runtime.cluster, record.preemptor) if record.preemptor else None
        return bool(found and found.pods)
