"""Makes members of pods that have a Workload's label, and started without passing its gate."""

import asyncio

from makeway.controllers.gang_state import (
    member_changed,
    reassigned,
    update_reservation,
    write_status,
)
from makeway.controllers.locks import gang_lock
from makeway.controllers.runtime import Controller, Runtime
from makeway.controllers.workloads import lifecycle
from makeway.kube.client.http import StatusError
from makeway.model import keys
from makeway.model.gangs.registry import current_gang
from makeway.model.meta import Stored, key_of
from makeway.model.pod import Pod
from makeway.model.reservations import Reservation
from makeway.model.workloads import Workload
from makeway.planning.gangs.adoption import Adoption, adoptable, plan_adoption
from makeway.planning.gangs.reassignment import some_of
from makeway.planning.gangs.unfilled_slots import workload_owner

_GATHER = 0.1
_LOOK_AGAIN = 5.0


class AdoptionController(Controller):
    name = "adoption"
    runs_in_dry_run = False
    watches = (Pod, Workload)

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._followed: set[str] = set()
        """The Workloads that have bound outsiders. Pod events of the others cost nothing."""

    def changed(self, old: Stored | None, new: Stored | None) -> None:
        obj = new or old
        if isinstance(obj, Workload):
            if old is None or obj.key in self._followed or old.uid != obj.uid:
                self.enqueue(obj.key)
        elif isinstance(obj, Pod) and (name := obj.labels.get(keys.WORKLOAD_LABEL)):
            key = key_of(obj.namespace, name)
            workload = self.runtime.cluster.get(Workload, key)
            if workload and (key in self._followed or _missed_the_gate(obj, workload)):
                before = old if isinstance(old, Pod) else None
                if member_changed(before, obj if new else None):
                    self.enqueue(key, delay=_GATHER)

    def resync(self) -> None:
        for key in self.runtime.cluster.all(Workload):
            self.enqueue(key)

    async def reconcile(self, key: str) -> float | None:
        runtime = self.runtime
        self._followed.discard(key)
        workload = runtime.cluster.get(Workload, key)
        if workload is None:
            return None
        labelled = runtime.cluster.indexed(Pod, ("workload", workload.namespace, workload.name))
        if not any(_missed_the_gate(pod, workload) for pod in labelled.values()):
            return None
        self._followed.add(key)
        async with gang_lock(workload.uid):
            try:
                return await self._adopt(workload)
            except StatusError as error:
                if error.status != 404:
                    raise
                return 0
            finally:
                update_reservation(runtime, workload)

    async def _adopt(self, seen: Workload) -> float | None:
        runtime = self.runtime
        gang = current_gang(runtime.cluster, seen)
        if gang is None or not adoptable(gang):
            return None
        async with runtime.reservations.lock:
            adoption = await asyncio.to_thread(plan_adoption, runtime.snapshot(), gang)
            if adoption is None:
                return _LOOK_AGAIN
            if adoption.assignments:
                reservation = Reservation(priority=gang.priority, assignments=adoption.assignments)
                runtime.reservations.reserve(workload_owner(seen.uid), reservation)
        assert isinstance(gang.source, Workload)
        await self._write(gang.source, adoption)
        return None

    async def _write(self, workload: Workload, adoption: Adoption) -> None:
        """The assignment goes first: a stamped pod that has no place would be evicted."""
        runtime = self.runtime
        names = some_of(pod.name for pod in adoption.pods)
        message = f"took in {names}, which had started without the gate {keys.WORKLOAD_GATE}"
        if workload.status.admission:
            status = reassigned(workload, workload.status, adoption.assignment, runtime.clock.now())
        else:
            status = lifecycle.admitted(workload, adoption.assignment, message)
        await write_status(runtime, workload, status)
        stamp = {"metadata": {"annotations": {keys.ADMITTED_BY: workload.stamp}}}
        for pod in adoption.pods:
            await runtime.api.patch(pod, stamp)
        runtime.events.emit(workload, "Adopted", message, warning=True)


def _missed_the_gate(pod: Pod, workload: Workload) -> bool:
    stamped = pod.annotations.get(keys.ADMITTED_BY) == workload.stamp
    return pod.occupies and not (stamped or pod.terminating)
