"""Corrects a displaced Preemption's wasted evictions, once the freed room has been taken."""

from dataclasses import dataclass

from makeway.controllers.preemption.status import save_record
from makeway.controllers.runtime import Controller, Runtime
from makeway.kube import metrics
from makeway.model.meta import epoch
from makeway.model.preemption import Preemption, Why
from makeway.model.preemption_storage import FinishedPreemption
from makeway.planning.preemption import records
from makeway.planning.preemption.waste import Arrivals

_LOOK_AGAIN = 1.0
_SETTLED_AFTER = 5.0
"""With no victim left and nothing promised, the room has this long to be taken."""


def count_waste(runtime: Runtime, record: Preemption) -> None:
    """For a record that has just been closed. A counter cannot be corrected, so it may wait."""
    if record.status.reason == Why.DISPLACED and record.status.evictions:
        runtime.queue.add(WasteReviewer.name, record.key)
    else:
        metrics.WASTED_EVICTIONS.inc(record.status.wasted_evictions or 0)


@dataclass
class _Review:
    record: Preemption
    arrivals: Arrivals
    until: float


class WasteReviewer(Controller):
    """Keyed by Preemption. A restart leaves a record with the estimate that it was closed with."""

    name = "waste"
    runs_in_dry_run = False

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._reviews: dict[str, _Review] = {}

    async def reconcile(self, key: str) -> float | None:
        runtime, now = self.runtime, self.runtime.clock.now()
        if key not in self._reviews:
            if (record := await runtime.api.get(Preemption, key)) is None:
                return None
            self._reviews[key] = _Review(record, Arrivals(record), now + _SETTLED_AFTER)
        review = self._reviews[key]
        status = review.record.status
        if runtime.cluster.get(FinishedPreemption, key):  # or else its estimate has to do
            if now < review.until:
                if review.arrivals.observe(runtime.snapshot()):
                    last = (epoch(status.finished_at) or 0) + runtime.settings.max_hold
                    review.until = min(now + _SETTLED_AFTER, last)
                return _LOOK_AGAIN
            record = await runtime.api.get(Preemption, key)
            if record and record.uid == review.record.uid:
                corrected = records.with_wasted(record.status, review.arrivals.wasted())
                status = (await save_record(runtime.api, record, corrected, now)).status
        metrics.WASTED_EVICTIONS.inc(status.wasted_evictions or 0)
        del self._reviews[key]
        return None
