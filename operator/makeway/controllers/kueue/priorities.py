"""Has the policies' status written again when WorkloadPriorityClasses come into use, or go."""

from makeway.controllers.preemption.pending import CHORES
from makeway.controllers.runtime import Controller
from makeway.model.kueue import KueueWorkload
from makeway.model.meta import Stored
from makeway.model.policies.preemption import PreemptionPolicy
from makeway.planning.kueue.priorities import ignores_priority_classes


class PriorityWarningController(Controller):
    name = "kueue-priorities"
    workers = 1
    watches = (KueueWorkload,)
    _warned = False

    def changed(self, old: Stored | None, new: Stored | None) -> None:
        if ignores_priority_classes(self.runtime.cluster) != self._warned:
            self.enqueue(self.name, delay=1)

    def resync(self) -> None:
        self.changed(None, None)

    async def reconcile(self, key: str) -> None:
        self._warned = ignores_priority_classes(self.runtime.cluster)
        for name in self.runtime.cluster.all(PreemptionPolicy):
            self.runtime.queue.add(CHORES, name)
