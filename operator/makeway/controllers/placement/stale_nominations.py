"""Withdraws a nomination that the scheduler has rejected, but would never clear.

The scheduler replaces or clears the nomination of a pod that fits nowhere when it considers
preempting for it. For a pod with `preemptionPolicy: Never` it does not get that far, and the
nomination would keep room from other pods, and make those preempt, for as long as the pod waits.
"""

from makeway.controllers.runtime import Controller
from makeway.model import keys
from makeway.model.meta import Stored
from makeway.model.pod import Pod


def _rejected(pod: Pod) -> bool:
    return (
        bool(pod.nominated_node)
        and pod.never_preempts
        and pod.waiting
        and pod.unschedulable_since is not None
        and keys.PLACEMENT_POLICY in pod.annotations
    )


class StaleNominations(Controller):
    name = "placement-stale"
    watches = (Pod,)
    runs_in_dry_run = False

    def changed(self, old: Stored | None, new: Stored | None) -> None:
        if isinstance(new, Pod) and _rejected(new):
            self.enqueue(new.key)

    def resync(self) -> None:
        for pod in self.runtime.cluster.indexed(Pod, "nominated").values():
            self.changed(None, pod)

    async def reconcile(self, key: str) -> float | None:
        runtime = self.runtime
        pod = runtime.cluster.pods.get(key)
        if pod is None or not _rejected(pod):
            return None
        # A preemption nominates too, and reserves its room before it does.
        reserved = any(
            assignment.pod.key == key
            for reservation in runtime.reservations.all()
            for assignment in reservation.assignments
        )
        if not reserved:
            body = {"status": {"nominatedNodeName": None}}
            await runtime.api.patch(pod, body, subresource="status", locked=True)
        return None
