"""Admits waiting Workloads. It only writes the assignment: the members are pinned afterwards."""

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
from makeway.controllers.workloads.costly import CostlyWorkloads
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
from makeway.planning.gangs.admission import confirm, hindrance
from makeway.planning.gangs.admission_queue import AdmissionDecision, plan_admissions, plan_quickly
from makeway.planning.gangs.reassignment import assignment_of, some_of
from makeway.planning.gangs.unfilled_slots import workload_owner
from makeway.planning.snapshot import preemption_owner

log = structlog.get_logger()

QUEUE = "all"
"""The one key: waiting Workloads compete, so they are planned together."""

_REST = 4
"""Room changes all the time, so after a pass it rests this many times as long as the pass took."""
_THOROUGH_REST = 2
"""A planning thread slows every other controller down, so it runs a third of the time at most."""
_LONGEST_REST = 0.5
_LOOK_AGAIN = 30.0
_AFTER_REFUSAL = 2.0
_THOROUGH = "admission-thorough"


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
        self._costly = CostlyWorkloads(runtime.clock)
        self._keeping_room: set[str] = set()
        """The UIDs of those that wait for pods to stop, and that no other may overtake."""
        runtime.queue.register(_THOROUGH, self._plan_thoroughly, 1)
        runtime.reservations.on_release(lambda _: self._room_changed())

    def changed(self, old: Stored | None, new: Stored | None) -> None:
        if self._wants_room and may_free_room(old, new):
            self._room_changed()

    def resync(self) -> None:
        self.enqueue(QUEUE)

    def reconsider(self) -> None:
        self._costly.room_changed()
        self.resync()

    async def reconcile(self, key: str) -> float | None:
        # Set before the view is forked, so that room freed during the pass brings another.
        self._wants_room = bool(self.runtime.cluster.indexed(Workload, "waiting"))
        snapshot = self.runtime.snapshot()
        waiting = snapshot.cluster.indexed(Workload, "waiting").values()
        self._costly.keep_only(waiting)
        if not self._wants_room:
            return None
        reserved = self.runtime.reservations.get  # room that is held for one must not wait
        quick = [
            w for w in waiting if w.uid not in self._costly or reserved(preemption_owner(w.uid))
        ]
        started = self.runtime.clock.monotonic()
        decisions = await asyncio.to_thread(
            plan_quickly, snapshot, quick, self._costly.crowded_namespaces()
        )
        took = self.runtime.clock.monotonic() - started
        metrics.PLANNING_SECONDS.labels("admission").observe(took)
        self._rest = min(_REST * took, max(took, _LONGEST_REST))
        self._keeping_room = {v.gang.source.uid for v in decisions if v.keeps_room}
        for decision in decisions:
            if decision.costly:
                self._costly.add(decision)
        if self._costly:
            self.runtime.queue.add(_THOROUGH, QUEUE)

        for decision in decisions:
            if decision.assignments and not await self._admit(decision.gang, decision.assignments):
                return max(self._rest, 0.05)  # Those behind must not pass it on a stale plan.
        refused = [decision for decision in decisions if not decision.assignments]
        await gather_bounded(self._refuse(decision) for decision in refused if decision.reasons)
        self._wants_room = bool(refused or self._costly)
        if any(not (decision.reasons or decision.costly) for decision in refused):
            return max(self._rest, 0.05)  # their namespace had used up its share of this pass
        return _LOOK_AGAIN if refused else None

    async def _plan_thoroughly(self, _: str) -> float | None:
        """One costly Workload, beside the quick passes."""
        uid, wait = self._costly.next_due()
        if not uid:
            return wait
        snapshot, clock = self.runtime.snapshot(), self.runtime.clock
        waiting = snapshot.cluster.indexed(Workload, "waiting").values()
        workloads = [each for each in waiting if each.uid == uid or each.uid in self._keeping_room]
        started = clock.monotonic()
        decisions = await asyncio.to_thread(plan_admissions, snapshot, workloads)
        took = clock.monotonic() - started
        metrics.PLANNING_SECONDS.labels("admission").observe(took)
        decision = next((each for each in decisions if each.gang.source.uid == uid), None)
        self._costly.planned(uid, decision)
        if decision and decision.assignments:
            if not await self._admit(decision.gang, decision.assignments):
                self.enqueue(QUEUE, delay=self._rest)
        elif decision:
            await self._refuse(decision)
            if decision.keeps_room:
                self.enqueue(QUEUE, delay=self._rest)
        return _THOROUGH_REST * took

    def _room_changed(self) -> None:
        if self._wants_room:
            self._costly.room_changed()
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

    async def _refuse(self, decision: AdmissionDecision) -> None:
        namespace = decision.gang.source.namespace
        why = "; ".join(reason.message(namespace) for reason in decision.reasons)
        await self._report(decision.gang, "Pending", f"not all members fit: {why or 'no node'}")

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
