"""Admits waiting Workloads. It only writes the assignment: the keeper then pins the members."""

import asyncio

import structlog

from makeway.controllers.gang_state import (
    may_free_room,
    set_condition,
    update_reservation,
    write_status,
)
from makeway.controllers.locks import gang_lock
from makeway.controllers.runtime import Controller, Runtime
from makeway.controllers.workloads import lifecycle
from makeway.kube import metrics
from makeway.kube.client.http import StatusError
from makeway.kube.concurrency import gather_bounded
from makeway.model.devices import DeviceClass, ResourceClaim, ResourceClaimTemplate, ResourceSlice
from makeway.model.gangs.gang import Gang
from makeway.model.gangs.registry import current_gang
from makeway.model.meta import Stored
from makeway.model.node import Node
from makeway.model.pod import Pod
from makeway.model.reservations import PodAssignment, Reservation
from makeway.model.volumes import PersistentVolumeClaim
from makeway.model.workloads import ADMITTED, Workload
from makeway.planning.gangs.admission import AdmissionDecision, confirm, hindrance, plan_admissions
from makeway.planning.gangs.reassignment import assignment_of, some_of
from makeway.planning.gangs.unfilled_slots import workload_owner

log = structlog.get_logger()

QUEUE = "all"
"""The one key: waiting Workloads compete, so they are planned together."""

_REST = 4
"""Room changes all the time, so after a pass it rests this many times as long as the pass took."""
_LOOK_AGAIN = 30.0
_AFTER_REFUSAL = 2.0


class AdmissionController(Controller):
    name = "admission"
    workers = 1
    watches = (
        Pod,
        Node,
        ResourceClaim,
        ResourceClaimTemplate,
        ResourceSlice,
        DeviceClass,
        PersistentVolumeClaim,
    )

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._rest = 0.0
        self._wants_room = False
        self._not_before: dict[str, float] = {}
        """By UID. Releasing the room of a refused admission asks for another pass at once."""
        runtime.reservations.on_release(lambda _: self._room_changed())

    def changed(self, old: Stored | None, new: Stored | None) -> None:
        if self._wants_room and may_free_room(old, new):
            self._room_changed()

    def resync(self) -> None:
        self.enqueue(QUEUE)

    async def reconcile(self, key: str) -> float | None:
        # Set before the view is forked, so that room freed during the pass brings another.
        self._wants_room = bool(self.runtime.cluster.indexed(Workload, "waiting"))
        if not self._wants_room:
            return None
        started = self.runtime.clock.monotonic()
        verdicts = await asyncio.to_thread(plan_admissions, self.runtime.snapshot())
        took = self.runtime.clock.monotonic() - started
        metrics.PLANNING_SECONDS.labels("admission").observe(took)
        self._rest = _REST * took

        for verdict in verdicts:
            if verdict.assignments and not await self._admit(verdict.gang, verdict.assignments):
                return max(self._rest, 0.05)  # Those behind must not pass it on a stale plan.
        refused = [verdict for verdict in verdicts if not verdict.assignments]
        await gather_bounded(map(self._refuse, refused))
        self._wants_room = bool(refused)
        return _LOOK_AGAIN if refused else None

    def _room_changed(self) -> None:
        if self._wants_room:
            self.enqueue(QUEUE, delay=self._rest)

    async def _admit(self, planned: Gang, assignments: tuple[PodAssignment, ...]) -> bool:
        """False if the plan no longer holds."""
        runtime = self.runtime
        if runtime.settings.dry_run:
            await self._report(planned, "DryRun", f"it would be admitted on {_nodes(assignments)}")
            return True
        now = runtime.clock.monotonic()
        self._not_before = {uid: at for uid, at in self._not_before.items() if at > now}
        if planned.source.uid in self._not_before:
            self.enqueue(QUEUE, delay=self._not_before[planned.source.uid] - now)
            return True
        async with gang_lock(planned.source.uid):
            # The pass ran without the reservations' lock, so that it holds no preemption up.
            async with runtime.reservations.lock:
                snapshot, gang = runtime.snapshot(), current_gang(runtime.cluster, planned.source)
                if gang is None or not _still_waits(gang, planned, self.runtime.clock.now()):
                    return False
                confirmed = await asyncio.to_thread(confirm, snapshot, gang, assignments)
                if confirmed is None:
                    return False
                reservation = Reservation(priority=gang.priority, assignments=confirmed)
                runtime.reservations.reserve(workload_owner(gang.source.uid), reservation)
            try:
                await self._assign(gang, confirmed)
            except StatusError as error:
                if error.status in (404, 409):
                    return False
                # One Workload whose status cannot be written must not stop the others.
                runtime.events.emit(gang.source, "AdmissionFailed", str(error), warning=True)
                self._not_before[gang.source.uid] = runtime.clock.monotonic() + _AFTER_REFUSAL
                self.enqueue(QUEUE, delay=_AFTER_REFUSAL)
            finally:
                update_reservation(runtime, gang.source)
        return True

    async def _assign(self, gang: Gang, assignments: tuple[PodAssignment, ...]) -> None:
        workload = gang.source
        assert isinstance(workload, Workload)
        message = f"admitted on {_nodes(assignments)}"
        status = lifecycle.admitted(workload, assignment_of(gang, assignments), message)
        await write_status(self.runtime, workload, status)
        log.info("admitted", workload=workload.key, members=len(assignments))
        self.runtime.events.emit(workload, "Admitted", message)

    async def _refuse(self, verdict: AdmissionDecision) -> None:
        namespace = verdict.gang.source.namespace
        why = "; ".join(reason.message(namespace) for reason in verdict.reasons)
        await self._report(verdict.gang, "Pending", f"not all members fit: {why or 'no node'}")

    async def _report(self, planned: Gang, reason: str, message: str) -> None:
        async with gang_lock(planned.source.uid):
            gang = current_gang(self.runtime.cluster, planned.source)
            if gang is None or not _still_waits(gang, planned, self.runtime.clock.now()):
                return
            workload = gang.source
            assert isinstance(workload, Workload)
            status = set_condition(workload, workload.status, ADMITTED, False, reason, message)
            if status == workload.status:
                return
            try:
                await write_status(self.runtime, workload, status)
            except StatusError as error:
                if error.status != 404:
                    self.enqueue(QUEUE, delay=max(self._rest, 1))
                return
            self.runtime.events.emit(workload, reason, message)


def _still_waits(gang: Gang, planned: Gang, now: float) -> bool:
    same_spec = gang.source.metadata.generation == planned.source.metadata.generation
    return same_spec and gang.admitted_at is None and hindrance(gang, now) is None


def _nodes(assignments: tuple[PodAssignment, ...]) -> str:
    return some_of({assignment.node for assignment in assignments})
