"""The record of one open Preemption, and the room that is reserved for it."""

from functools import partial

import structlog
from msgspec.structs import replace

from makeway.controllers.eviction.executor import RATE_LIMITED
from makeway.controllers.preemption.status import save_record
from makeway.controllers.preemption.steps import LOOK_AGAIN
from makeway.controllers.preemption.victims import Victims
from makeway.controllers.runtime import Runtime
from makeway.model.preemption import Preemption, PreemptionStatus, RecordedVictim, Refusal, Why
from makeway.model.reasons import Reason
from makeway.model.reservations import Reservation
from makeway.planning.preemption import records
from makeway.planning.preemption.preemptor import Preemptor, find_preemptor
from makeway.planning.relocation.progress import in_flight
from makeway.planning.relocation.replacements import replacement_key, replacement_of
from makeway.planning.snapshot import Snapshot, preemption_owner, reservation_of

log = structlog.get_logger()


class OpenRecord:
    """Each step changes `status`, and saves it before any write that a restart must know of."""

    def __init__(self, runtime: Runtime, record: Preemption, *, resumed: bool) -> None:
        self._runtime = runtime
        self.saved = record
        self.status = record.status
        self.owner = preemption_owner(record.spec.preemptor.uid)
        self.victims = Victims(runtime, record, resumed=resumed)
        self.log = log.bind(preemption=record.name, preemptor=record.spec.preemptor.key)
        self._compress = True
        """False once the CRD has turned out to lack `moreVictims`."""

    def load(self, record: Preemption) -> None:
        """Begin a step from the record as the cache has it."""
        if record.resource_version != self.saved.resource_version:
            self.saved = record
        self.status = self.saved.status
        self.update_victims()

    async def save(self, **changes: object) -> None:
        runtime = self._runtime
        status: PreemptionStatus = replace(self.status, **changes)
        write = partial(save_record, runtime.api, status=status, now=runtime.clock.now())
        stored = await write(self.saved, compress=self._compress)
        if len(stored.status.victims) < len(status.victims):
            self._compress = False
            stored = await write(stored, compress=False)
        # The CRD of an earlier release drops these, wholly or in part. They last in memory.
        self.status = replace(
            stored.status,
            victims=status.victims,
            refusals=status.refusals,
            awaits_binding=status.awaits_binding,
        )
        if self.status != stored.status:
            self.log.warning("the Preemption CRD is older than the operator: upgrade the CRDs")
        self.saved = replace(stored, status=self.status)

    def current(self) -> Preemption:
        """With the changes that are not saved yet."""
        return replace(self.saved, status=self.status)

    def preemptor(self) -> Preemptor | None:
        return find_preemptor(self._runtime.cluster, self.saved.spec.preemptor)

    def snapshot(self) -> Snapshot:
        """Without its own reservation."""
        return self._runtime.snapshot(without=(self.owner,))

    def planned(self) -> list[RecordedVictim]:
        """The victims that are yet to be evicted."""
        return [victim for victim in self.status.victims if victim.planned]

    def has_evicted(self) -> bool:
        return any(victim.removed for victim in self.status.victims)

    def update_victims(self) -> None:
        """Take in what has become of each planned victim."""
        self.status = records.with_victims(self.status, self.victims.updated)

    def reserve_room(self) -> None:
        """Preemptions that share a node must agree on its hold's value, so take theirs."""
        reservations = self._runtime.reservations
        nodes = tuple(
            replace(node, hold=reservations.hold_value(node.name) or node.hold)
            for node in self.status.nodes
        )
        self.status = replace(self.status, nodes=nodes)
        reservation = reservation_of(self._runtime.cluster, self.current())
        reservations.reserve(self.owner, self._with_vacant_targets(reservation))

    def _with_vacant_targets(self, reservation: Reservation) -> Reservation:
        """Between a restarted pod's end and its replacement, no pod says what room it needs."""
        cluster, earlier = self._runtime.cluster, self._runtime.reservations.get(self.owner)
        vacant = {
            replacement_key(victim)
            for victim in self.status.victims
            if victim.removed and in_flight(cluster, victim)
            if not (self.victims.pod(victim) or replacement_of(cluster, victim))
        }
        if not (vacant and earlier):
            return reservation
        kept = (each for each in earlier.assignments if each.pod.key in vacant)
        return replace(reservation, assignments=(*reservation.assignments, *kept))

    def note_refusal(self, refusal: Refusal) -> None:
        """In the status, the log and an Event."""
        self.status = records.with_refusal(self.status, refusal)
        self.log.warning(
            "write refused", write=refusal.write, name=refusal.name, answer=refusal.message
        )
        self.tell_preemptor(refusal.reason)

    async def save_refusal(self, why: Why) -> None:
        cause = self.status.refusals[-1].reason.message()
        await self.save(reason=why, message=f"Trying again: {cause}.")

    async def wait_for_rate_limit(self, wait: float) -> float:
        """Say so, and return the seconds until the next step."""
        self.tell_preemptor(RATE_LIMITED)
        await self.save(reason=Why.LIMIT, message=f"Waiting: {RATE_LIMITED.message()}.")
        return min(wait, LOOK_AGAIN)

    def tell_preemptor(self, reason: Reason) -> None:
        if preemptor := self.preemptor():
            message = f"{reason.code}: {reason.message(preemptor.source.namespace)}"
            self._runtime.events.emit(preemptor.source, "PreemptionBlocked", message, warning=True)
