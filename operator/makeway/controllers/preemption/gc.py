"""Removes notices that nothing owns, and records that have outlived `--record-ttl`."""

from makeway.controllers.runtime import Controller
from makeway.kube.actions.notices import withdraw_notice
from makeway.model import keys
from makeway.model.meta import Stored, epoch
from makeway.model.pod import Pod
from makeway.model.preemption import Phase, Preemption
from makeway.planning.preemption.preemptor import find_preemptor

_WHILE_RESERVED = 2.0
_NEAR = 120  # later expiries are found by the resync


class NoticeSweeper(Controller):
    """Keyed by pod. A notice stands while some reservation lists the pod as a victim."""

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
        if any(
            v.uid == pod.uid
            for reservation in runtime.reservations.all()
            for v in reservation.victims
        ):
            return _WHILE_RESERVED
        await withdraw_notice(runtime.api, pod)
        return None


class RecordSweeper(Controller):
    """Keyed by Preemption."""

    name = "records"
    watches = (Preemption,)

    def changed(self, old: Stored | None, new: Stored | None) -> None:
        if isinstance(new, Preemption):
            self._schedule(new)

    def resync(self) -> None:
        for record in self.runtime.cluster.all(Preemption).values():
            self._schedule(record)

    async def reconcile(self, key: str) -> float | None:
        record = self.runtime.cluster.get(Preemption, key)
        if record is None or record.open:
            return None
        if (left := self._time_left(record)) > 0:
            return left if left < _NEAR else None
        if not self._still_counts(record):
            await self.runtime.api.delete(record)
        return None

    def _schedule(self, record: Preemption) -> None:
        if not record.open and (left := self._time_left(record)) < _NEAR:
            self.enqueue(record.key, delay=max(left, 0))

    def _time_left(self, record: Preemption) -> float:
        status = record.status
        ended = epoch(status.finished_at or record.metadata.creation_timestamp) or 0
        expiry = max(ended + self.runtime.settings.record_ttl, epoch(status.retry_at) or 0)
        return expiry - self.runtime.clock.now()

    def _still_counts(self, record: Preemption) -> bool:
        """A failed try bounds the tries, and a dry run is current, while the preemptor waits."""
        status = record.status
        if not (status.phase == Phase.DRY_RUN or (status.retry_at and status.evictions)):
            return False
        preemptor = find_preemptor(self.runtime.cluster, record.spec.preemptor)
        return bool(preemptor and preemptor.pods)
