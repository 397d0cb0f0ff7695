"""One open Preemption, taken a step further each time from what the cluster shows.

A step holds the nodes, checks the plan, and lets the `Evictor` give notice or evict. What it
answers (`Next`) is then carried out here: plan again, wait for the preemptor to be bound, or end.
"""

from collections import Counter

from msgspec.structs import replace

from makeway.controllers.eviction.pod_eviction import failure_of
from makeway.controllers.eviction.request import Result
from makeway.controllers.preemption.evictor import Evictor
from makeway.controllers.preemption.failed_writes import WriteFailed
from makeway.controllers.preemption.hold_taints import was_let_in
from makeway.controllers.preemption.node_hold import NodeHold
from makeway.controllers.preemption.open_record import OpenRecord
from makeway.controllers.preemption.plan_check import PlanCheck
from makeway.controllers.preemption.planning import PLANNING, planning_key
from makeway.controllers.preemption.replanner import Avoided, Replanner
from makeway.controllers.preemption.rest_of_gang import evict_rest_of_gangs
from makeway.controllers.preemption.steps import LOOK_AGAIN, SOON, Go, Next
from makeway.controllers.preemption.waste_review import count_waste
from makeway.controllers.relocation.mover import Mover
from makeway.controllers.runtime import Runtime
from makeway.kube import metrics
from makeway.kube.client.http import StatusError
from makeway.model.preemption import Phase, Preemption, RecordedVictim, Refusal, Why, Write
from makeway.model.reasons import Code, Reason, summarize
from makeway.model.units import format_time
from makeway.planning.preemption import endings, records
from makeway.planning.preemption.endings import Ending
from makeway.planning.preemption.plan import Decision, Outcome
from makeway.planning.preemption.preemptor import Preemptor
from makeway.planning.preemption.validation import Validity
from makeway.planning.relocation.progress import Setback

_LOSS_CONFIRMED_AFTER = 2.0
"""Pods and claims come over separate watches, so a loss must last this long to be believed."""
_LONGEST_UNSAVED = 4.0
_NO_LONGER_ALLOWED = (Code.NO_POLICY, Code.NEVER_PREEMPTS, Code.INCOMPLETE)


class PreemptionReconciler:
    """All that a restart needs is in the record. What is kept in memory only saves work."""

    def __init__(
        self, runtime: Runtime, record: Preemption, earlier: Avoided, *, resumed: bool
    ) -> None:
        self._runtime = runtime
        self._record = OpenRecord(runtime, record, resumed=resumed)
        self._node_hold = NodeHold(runtime)
        self._check = PlanCheck(runtime, self._record, self._node_hold)
        self._replanner = Replanner(runtime, self._record, earlier)
        self._mover = Mover(runtime, self._record)
        self._evictor = Evictor(
            runtime, self._record, self._node_hold, self._check, self._replanner, self._mover
        )
        self._faults: Counter[str] = Counter()
        self._ending: Ending | None = None
        self._room_lost_at: float | None = None
        self._reserve_room()

    @property
    def for_next_try(self) -> Avoided | None:
        """If it ran out of plans, the next try is to get further instead of repeating them."""
        return self._replanner.avoided if self._replanner.out_of_plans else None

    def invalidate(self) -> None:
        self._check.invalidate()

    async def advance(self, record: Preemption) -> float | None:
        """Seconds until the next step is due, or None once the Preemption has ended."""
        self._record.load(record)
        try:
            return await self._carry_out(await self._step())
        except WriteFailed as failure:
            return await self._write_failed(failure)
        except StatusError as error:  # a write of the record itself
            if not error.outdated:
                refusal = Reason(Code.WRITE_REFUSED, "the Preemption record", detail=str(error))
                self._record.tell_preemptor(refusal)
            raise

    async def withdraw(self) -> None:
        """For a record that someone else has closed or deleted. The preemptor starts afresh."""
        try:
            await self._let_go()
        except WriteFailed as failure:
            raise failure.error from None
        if preemptor := self._record.preemptor():
            key = planning_key(preemptor.source)
            self._runtime.queue.add(PLANNING, key, priority=preemptor.priority)

    async def _let_go(self) -> None:
        """Undo all that was done to the preemptor, its nodes, and victims that are spared."""
        record = self._record
        self._runtime.reservations.release(record.owner)
        spared = list(map(records.spared, record.status.victims))
        await self._mover.put_back(spared)
        await record.victims.withdraw(spared)
        try:
            await self._node_hold.leave(self._node_hold.nodes, record.preemptor())
        except WriteFailed as failure:
            if failure.refusal.write != Write.NOMINATION:
                raise
            record.note_refusal(failure.refusal)

    async def _step(self) -> Next:
        if (wait := await evict_rest_of_gangs(self._runtime, self._record)) is not None:
            return wait
        record, preemptor = self._record, self._record.preemptor()
        if removed := self._node_hold.take_removed():
            for node in removed:
                record.note_refusal(Refusal(write=Write.HOLD_REMOVED, name=node))
            await record.save()
        if self._ending:
            return self._ending
        self._mover.observe()
        if ending := endings.natural_ending(record.snapshot(), record.current(), preemptor):
            return await self._after_restarts(ending)
        if ending := await self._mover.setback():
            return ending
        assert preemptor is not None
        self._reserve_room()
        if preemptor.admitted:
            record.status = records.with_victims(record.status, records.spared)
            await self._mover.put_back(record.status.victims)
            await self._node_hold.let_in_admitted(record.current(), preemptor)
            return Go.WAIT
        if record.status.stalled_at:
            pause = self._replanner.next_plan_at - self._runtime.clock.now()
            return min(pause, LOOK_AGAIN) if pause > 0 else Go.REPLAN
        if record.planned() and self._replanner.must_change_nodes():
            return Go.REPLAN

        await self._hold(preemptor)
        # Once its own writes have come back, no watch that matters is silently behind.
        if record.planned() and not await self._runtime.cache.echoed():
            return SOON
        validity = await self._check.run(preemptor)
        if validity.broken:
            return self._after_broken_plan(preemptor, validity.broken, validity)
        self._room_lost_at = None
        await self._follow(validity)
        return await self._evictor.advance(preemptor, validity)

    async def _follow(self, validity: Validity) -> None:
        """Spare those that are no longer needed, and reserve the targets that have changed."""
        record = self._record

        def checked(victim: RecordedVictim) -> RecordedVictim:
            if victim.uid in validity.needless:
                return records.spared(victim)
            target = validity.new_targets.get(victim.uid)
            return replace(victim, to=target) if target else victim

        record.status = records.with_victims(record.status, checked)
        if validity.new_targets:
            self._reserve_room()
        if any(v.move and v.uid in validity.needless for v in record.status.victims):
            await self._mover.put_back(record.status.victims)

    async def _after_restarts(self, ending: Ending) -> Next:
        """The preemptor may be bound before a replacement exists, whose target is still needed."""
        record = self._record
        if ending.why != Why.BOUND or record.planned() or not self._mover.awaits_scheduling():
            return ending
        self._reserve_room()
        message = "The preemptor is bound. Waiting for the scheduler to bind the replacements."
        await record.save(phase=Phase.WAITING, reason=Why.MOVING, message=message)
        return LOOK_AGAIN

    async def _carry_out(self, step: Next) -> float | None:
        while isinstance(step, Go):
            step = await (self._replan() if step is Go.REPLAN else self._wait())
        if isinstance(step, Ending):
            await self._end(step)
            return None
        return step

    def _reserve_room(self) -> None:
        self._record.reserve_room()
        self._node_hold.nodes.update(node.name for node in self._record.status.nodes)

    async def _hold(self, preemptor: Preemptor) -> None:
        record = self._record
        self._reserve_room()
        if record.status.phase != Phase.NOTIFYING:
            self._node_hold.shut_out_the_noticed()
            self._reserve_room()
        if record.status.nodes != record.saved.status.nodes:
            await record.save()  # a value is recorded before it is used
        await self._node_hold.hold(record.current(), preemptor)

    def _after_broken_plan(self, preemptor: Preemptor, broken: Reason, validity: Validity) -> Next:
        record, newcomers = self._record, validity.newcomers
        if not self._node_hold.waiting(preemptor):
            return 0
        if endings.displaces(preemptor, newcomers):
            return endings.loss_ending(preemptor, broken, newcomers)
        if self._mover.has_detached():
            if not self._loss_confirmed():
                return SOON
            reasons = [*(Reason(Code.TAKEN, pod.name, pod.namespace) for pod in newcomers), broken]
            return Ending(Why.MOVE_FAILED, "The moves were given up", reasons, failed=True)
        key = self._runtime.settings.hold_taint_key
        # A sharer that took this plan's room has left its own, so nothing has been lost yet.
        swapped = newcomers and all(was_let_in(pod, key) for pod in newcomers)
        freed_all = record.has_evicted() and not record.planned()
        if not freed_all or swapped or broken.code == Code.PLAN_CHANGED:
            return Go.REPLAN
        # An attachment outlasts its pod for a while, and nobody has taken it.
        if not self._loss_confirmed() or broken.code == Code.VOLUME_LIMIT:
            return Go.WAIT
        return endings.loss_ending(preemptor, broken, newcomers)

    def _loss_confirmed(self) -> bool:
        now = self._runtime.clock.now()
        self._room_lost_at = self._room_lost_at or now
        return now >= self._room_lost_at + _LOSS_CONFIRMED_AFTER

    async def _write_failed(self, failure: WriteFailed) -> float | None:
        """Show it. Then try another node or victim if that can help, or else the same again."""
        self._record.note_refusal(failure.refusal)
        if instead := await self._way_around(failure):
            try:
                return await self._carry_out(instead)
            except WriteFailed as another:
                self._record.note_refusal(another.refusal)
        await self._record.save_refusal(Why.WRITE_REFUSED)
        raise failure.error  # for the queue's backoff

    async def _way_around(self, failure: WriteFailed) -> Go | Ending | None:
        write, target = failure.refusal.write, failure.target
        answer = failure_of(failure.error, self._faults, target.uid)
        if answer.result != Result.REFUSED or self._ending:
            return None
        if write == Write.TOLERATION:
            return Ending(Why.WRITE_REFUSED, "It cannot be let past a hold", failed=True)
        if write == Write.HOLD and self._record.planned():
            self._replanner.avoid_node(target.name, failure.refusal.reason)
            return Go.REPLAN
        if write == Write.DETACHMENT:
            cause = f"the API server refused to detach it: {failure.refusal.message}"
            return await self._mover.fail(target.uid, Setback(cause))
        if write == Write.NOTICE:
            self._replanner.victim_refused(target.uid, Result.REFUSED)
            return Go.REPLAN
        return None

    async def _replan(self) -> Next:
        """Keep the hold, and plan again with what has been freed counted as free."""
        record, preemptor = self._record, self._record.preemptor()
        if preemptor is None:
            await record.save()
            return 0
        if self._mover.has_detached():  # those have to be back before they can be planned for
            return Ending(Why.MOVE_FAILED, "The moves were given up", failed=True)
        before = record.status
        decision = await self._replanner.replan(preemptor)
        if (latest := record.preemptor()) and latest.admitted:
            # It was admitted during this step, and needs the old hold until it is bound.
            record.status = before
            self._reserve_room()
            await record.save()
            return 0
        await record.victims.withdraw(record.status.victims)
        if record.status.stalled_at:
            return await self._stall(preemptor, decision, record.status.stalled_at.timestamp())
        await record.save()
        record.log.info("planned again", victims=[victim.key for victim in record.planned()])
        return 0

    async def _stall(self, preemptor: Preemptor, decision: Decision, since: float) -> Next:
        """With no plan, freed room is kept for a while: the budget may open again."""
        record, fits = self._record, decision.outcome == Outcome.FITS
        reasons = endings.with_refusals(decision.reasons, record.status)
        allowed = not any(reason.code in _NO_LONGER_ALLOWED for reason in reasons)
        why = endings.why_no_plan(record.status, was_refused=self._replanner.was_refused)
        until = since + self._runtime.settings.refusal_wait
        if record.has_evicted() and allowed and (left := until - self._runtime.clock.now()) > 0:
            cause = "the preemptor fits as things are" if fits else summarize(reasons)
            message = f"No plan for now; holding until {format_time(until)}: {cause}."
            await record.save(phase=Phase.WAITING, reason=why, message=message)
            await self._hold(preemptor)
            return min(left, LOOK_AGAIN)
        sentence = "No eviction is needed any more" if fits else "There is no plan any more"
        if decision.plan and self._replanner.out_of_plans:
            sentence = "Too many plans in a row have failed"
        return Ending(why, sentence, reasons, failed=self._replanner.would_fail_again)

    async def _wait(self) -> Next:
        record = self._record
        self._reserve_room()
        snapshot, status = record.snapshot(), record.status
        deadline = endings.release_time(snapshot, status)
        if snapshot.now >= deadline:
            return endings.overdue_ending(snapshot, status)
        if self._save_can_wait():
            return min(deadline - snapshot.now, _LONGEST_UNSAVED)
        recorded = status.nodes[0].deadline
        kept = recorded and snapshot.now < recorded.timestamp() <= deadline + 1
        if status.phase != Phase.WAITING or not kept:
            record.status = records.with_deadline(status, deadline)
        message = "Waiting for the room to come free, and for the scheduler to bind the preemptor."
        if status.retried_late:
            message += " It tries this pod again only at its five-minute sweep."
        await record.save(phase=Phase.WAITING, reason=Why.VICTIMS_LEAVING, message=message)
        return min(deadline - snapshot.now, LOOK_AGAIN)

    def _save_can_wait(self) -> bool:
        """In a burst, one write may do for the evictions and the end. A restart needs neither."""
        runtime, status = self._runtime, self._record.status
        evicted_at = (v.evicted_at.timestamp() for v in status.victims if v.evicted_at)
        return (
            runtime.api.client.busy
            and status.refusals == self._record.saved.status.refusals
            and runtime.clock.now() < max(evicted_at, default=0) + _LONGEST_UNSAVED
        )

    async def _end(self, ending: Ending) -> None:
        """The record is closed last: until then, a restart finds what there is to undo."""
        record = self._record
        reasons = endings.with_refusals(ending.reasons, record.status)
        ending = self._ending = replace(ending, reasons=reasons)
        final = endings.ended(record.snapshot(), record.current(), ending)
        record.status = replace(record.status, victims=final.victims)
        await self._let_go()
        record.status = replace(final, refusals=record.status.refusals)
        await record.save()
        status = record.status
        metrics.PREEMPTIONS.labels(status.phase).inc()
        self._mover.count_outcomes()
        count_waste(self._runtime, record.saved)
        record.log.info("ended", phase=status.phase, reason=status.reason, detail=status.message)
        if status.phase == Phase.ABANDONED and (preemptor := record.preemptor()):
            source = preemptor.source
            message = f"{ending.why}: {ending.message(source.namespace)}"
            if status.retry_at:
                message += f" Backing off until {format_time(status.retry_at.timestamp())}."
            self._runtime.events.emit(source, "PreemptionAbandoned", message, warning=True)
