"""One open Preemption, taken a step further each time from what the cluster shows."""

import asyncio
from collections import Counter
from collections.abc import Hashable

import structlog
from msgspec.structs import replace

from makeway.controllers.preemption.hold_taints import hold_values, was_let_in
from makeway.controllers.preemption.node_hold import NodeHold
from makeway.controllers.preemption.status import save_record
from makeway.controllers.preemption.victims import Refusal, Removal
from makeway.controllers.runtime import Runtime
from makeway.fit.dra import unseen_consumers
from makeway.kube import metrics
from makeway.kube.actions.eviction import Result
from makeway.kube.concurrency import gather_bounded
from makeway.model.core import PodDisruptionBudget
from makeway.model.meta import key_of
from makeway.model.pod import Pod
from makeway.model.policies.preemption import PreemptionPolicy
from makeway.model.preemption import Phase, Preemption, PreemptionStatus, RecordedVictim, Why
from makeway.model.reasons import Code, Reason, summarize
from makeway.model.units import format_time, to_datetime
from makeway.planning.preemption import endings, records
from makeway.planning.preemption.endings import Ending
from makeway.planning.preemption.plan import Outcome
from makeway.planning.preemption.planner import decide
from makeway.planning.preemption.preemptor import Preemptor, find_preemptor
from makeway.planning.preemption.validation import Validity, recheck
from makeway.planning.snapshot import Snapshot, preemption_owner, reservation_of

log = structlog.get_logger()

_LOOK_AGAIN = 2.0
_DOUBT = 2.0
"""Pods and claims come over separate watches, so a loss must last this long to be believed."""
_UNSAVED = 4.0
_MOST_PLANS = 10
_NO_LONGER_ALLOWED = (Code.NO_POLICY, Code.NEVER_PREEMPTS, Code.INCOMPLETE)


class PreemptionReconciler:
    """All that matters is in the record. What is kept here only saves work, or is a doubt."""

    def __init__(self, runtime: Runtime, record: Preemption, *, resumed: bool) -> None:
        self._runtime = runtime
        self._saved = record
        self._status = record.status
        self._owner = preemption_owner(record.spec.preemptor.uid)
        self._removal = Removal(runtime, record, resumed=resumed)
        self._node_hold = NodeHold(runtime)
        self._refusals: Counter[str] = Counter()
        self._reserved = 0
        self._plans = 1
        self._rechecked_under: set[Hashable] = set()
        self._doubted_since: float | None = None
        self._log = log.bind(preemption=record.name, preemptor=record.spec.preemptor.key)
        self._reserve_room()

    async def advance(self, record: Preemption) -> float | None:
        """Seconds until the next step is due, or None once the Preemption has ended."""
        self._saved = record
        self._status = records.with_victims(record.status, self._removal.updated)
        preemptor = find_preemptor(self._runtime.cluster, record.spec.preemptor)
        if ending := endings.natural_ending(self._snapshot(), self._record(), preemptor):
            return await self._end(ending)
        assert preemptor is not None
        self._reserve_room()
        if preemptor.admitted:
            self._status = records.with_victims(self._status, records.spared)
            return await self._wait()
        if self._status.stalled_at:
            return await self._replan(preemptor)

        await self._hold(preemptor)
        # Once its own writes have come back, no watch that matters is silently behind.
        if self._planned() and not await self._runtime.cache.echoed():
            return _LOOK_AGAIN / 4
        self._rechecked_under = self._grounds()
        validity = await self._recheck(preemptor)
        if validity.broken:
            return await self._recover(preemptor, validity.broken, validity)
        self._doubted_since = None
        self._status = records.with_victims(
            self._status, lambda v: records.spared(v) if v.uid in validity.needless else v
        )
        if not self._planned() and self._status.phase == Phase.NOTIFYING:
            await self._save(phase=Phase.WAITING)
            return 0
        if not self._planned():
            await self._node_hold.nominate(self._record(), preemptor)
            return await self._wait()
        return await self._notify() or await self._evict(preemptor, validity)

    async def let_go(self) -> None:
        """Undo all that was done to the preemptor, its nodes, and victims that are spared."""
        runtime = self._runtime
        runtime.reservations.release(self._owner)
        self._refund()
        preemptor = find_preemptor(runtime.cluster, self._saved.spec.preemptor)
        spared = map(records.spared, self._status.victims)
        await gather_bounded(
            [
                self._node_hold.leave(self._node_hold.nodes, preemptor),
                self._removal.withdraw(spared),
            ]
        )

    def _record(self) -> Preemption:
        return replace(self._saved, status=self._status)

    def _planned(self) -> list[RecordedVictim]:
        return [victim for victim in self._status.victims if victim.planned]

    def _snapshot(self) -> Snapshot:
        return self._runtime.snapshot(without=(self._owner,))

    def _reserve_room(self) -> None:
        """Preemptions that share a node must agree on its hold's value, so take theirs."""
        reservations = self._runtime.reservations
        values = {
            n: value for reservation in reservations.all() for n, value in reservation.holds.items()
        }
        nodes = tuple(replace(n, hold=values.get(n.name, n.hold)) for n in self._status.nodes)
        self._status = replace(self._status, nodes=nodes)
        self._node_hold.nodes.update(node.name for node in nodes)
        reservations.reserve(self._owner, reservation_of(self._runtime.cluster, self._record()))

    async def _save(self, **changes: object) -> None:
        status: PreemptionStatus = replace(self._status, **changes)
        self._saved = await save_record(
            self._runtime.api, self._saved, status, self._runtime.clock.now()
        )
        self._status = self._saved.status

    async def _hold(self, preemptor: Preemptor) -> None:
        self._reserve_room()
        if self._status.phase != Phase.NOTIFYING:
            self._node_hold.shut_out_the_noticed()
            self._reserve_room()
        if self._status.nodes != self._saved.status.nodes:
            await self._save()  # a value is recorded before it is used
        await self._node_hold.hold(self._record(), preemptor)

    async def _recheck(self, preemptor: Preemptor) -> Validity:
        runtime = self._runtime
        if preemptor.uses_devices and self._planned():
            # A device may be held by a pod that the claim watch has seen, and the pod watch not.
            nodes = (node.name for node in self._status.nodes)
            unseen = {key for node in nodes for key, _ in unseen_consumers(runtime.cluster, node)}
            await gather_bounded(runtime.api.get(Pod, key) for key in unseen)
        self._status = records.with_victims(self._status, self._removal.updated)
        behind = runtime.reservations.behind(self._owner)
        snapshot = runtime.snapshot(without={self._owner, *behind})
        current = find_preemptor(snapshot.cluster, self._saved.spec.preemptor)
        if current is None or not current.pods:
            return Validity(Reason(Code.PLAN_CHANGED))
        return await asyncio.to_thread(
            recheck, snapshot, current, self._record(), tuple(behind.values())
        )

    async def _recover(
        self, preemptor: Preemptor, broken: Reason, validity: Validity
    ) -> float | None:
        if not self._node_hold.waiting(preemptor):
            return 0
        if endings.displaces(preemptor, validity.newcomers):
            return await self._end(endings.loss_ending(preemptor, broken, validity.newcomers))
        evicted = any(victim.removed for victim in self._status.victims)
        key = self._runtime.settings.hold_taint_key
        # A sharer that took this plan's room has left its own, so nothing has been lost yet.
        swapped = validity.newcomers and all(was_let_in(pod, key) for pod in validity.newcomers)
        if self._planned() or not evicted or swapped or broken.code == Code.PLAN_CHANGED:
            return await self._replan(preemptor)
        now = self._runtime.clock.now()
        self._doubted_since = self._doubted_since or now
        # An attachment outlasts its pod for a while, and nobody has taken it.
        if now < self._doubted_since + _DOUBT or broken.code == Code.VOLUME_LIMIT:
            return await self._wait()
        return await self._end(endings.loss_ending(preemptor, broken, validity.newcomers))

    async def _notify(self) -> float | None:
        """Seconds to wait, while a notice runs."""
        if self._status.phase != Phase.NOTIFYING:
            return None
        self._reserve_room()
        times = await self._removal.notify(self._planned())
        status = records.with_victims(
            self._status,
            lambda v: replace(v, evict_at=to_datetime(times[v.uid])) if v.uid in times else v,
        )
        last = records.last_moment(status, self._runtime.settings)
        self._status = records.with_deadline(status, last)
        if (left := self._removal.notice_left(self._planned())) <= 0:
            return None
        await self._save(reason=Why.NOTICE_GIVEN, message="The victims have been given notice.")
        return min(left, _LOOK_AGAIN)

    async def _evict(self, preemptor: Preemptor, validity: Validity) -> float | None:
        runtime, victims = self._runtime, self._planned()
        if validity.leans_on_others:
            message = "Waiting for the evictions of a plan that shares the room."
            await self._save(reason=Why.OTHERS_FIRST, message=message)
            return _LOOK_AGAIN / 4
        if self._status.phase == Phase.NOTIFYING and await self._outdated(preemptor):
            return await self._replan(preemptor)
        if wait := self._reserve(len(victims)):
            limit = Reason(Code.LIMIT, "--max-evictions-per-minute").message()
            runtime.events.emit(
                preemptor.source, "PreemptionBlocked", f"Limit: {limit}", warning=True
            )
            await self._save(reason=Why.LIMIT, message=f"Waiting: {limit}.")
            return min(wait, _LOOK_AGAIN)
        noticed = self._status.phase == Phase.NOTIFYING
        message = records.intent(self._status)
        await self._save(phase=Phase.EVICTING, reason=Why.PLANNED, message=message)
        if noticed:
            return 0  # the hold may have to change first

        _, refusal = await asyncio.gather(
            self._node_hold.nominate(self._record(), preemptor), self._removal.rehearse(victims)
        )
        if refusal is None and list(map(self._removal.updated, victims)) != victims:
            return 0  # one has left by itself, so the others may not be needed
        refusal = refusal or await self._removal.remove(victims, lambda: self._wanted(preemptor))
        self._status = records.with_victims(self._status, self._removal.updated)
        self._reserved -= sum(v.removed for v in map(self._removal.updated, victims))
        if refusal:
            return await self._refused(preemptor, refusal)
        if self._planned():
            await self._save()
            return 0
        self._refund()
        return await self._wait()

    def _grounds(self) -> set[Hashable]:
        """The policies, and the claims of higher priority to its nodes."""
        policies = self._runtime.cluster.all(PreemptionPolicy).values()
        priority = self._saved.spec.preemptor.priority or 0
        betters = (
            owner
            for owner, reservation in self._runtime.reservations.items()
            if reservation.priority > priority
            and not self._node_hold.nodes.isdisjoint(reservation.holds)
        )
        return {*((policy.uid, policy.metadata.generation) for policy in policies), *betters}

    def _wanted(self, preemptor: Preemptor) -> bool:
        """Asked before each eviction: the recheck may be a slow request or two ago."""
        return bool(self._node_hold.waiting(preemptor)) and self._grounds() == self._rechecked_under

    async def _outdated(self, preemptor: Preemptor) -> bool:
        """A notice is long: a plan may have appeared that needs no victim, or breaks less."""
        decision = await asyncio.to_thread(decide, self._snapshot(), preemptor, replanning=True)
        if decision.plan is None:
            return decision.outcome == Outcome.FITS
        victims, breaks = decision.plan.victims, sum(v.overrides_budget for v in self._planned())
        return not victims or sum(victim.overrides_budget for victim in victims) < breaks

    def _reserve(self, victims: int) -> float:
        wait = self._runtime.evictor.reserve(max(victims - self._reserved, 0))
        if not wait:
            self._reserved = max(victims, self._reserved)
        return wait

    def _refund(self) -> None:
        self._runtime.evictor.refund(max(self._reserved, 0))
        self._reserved = 0

    async def _refused(self, preemptor: Preemptor, refusal: Refusal) -> float | None:
        answer, party = refusal.answer, {victim.uid for victim in refusal.party}
        if answer.result == Result.HALTED:
            await self._save()
            return _LOOK_AGAIN / 4
        self._log.warning("eviction refused", pod=refusal.party[0].key, answer=answer.message)
        self._status = records.with_victims(
            self._status,
            lambda v: replace(v, refusal=answer.message[:512]) if v.uid in party else v,
        )
        # A budget's refusal is explained by a fresh look at the budget. If the same pod is chosen
        # and refused again, the API server knows something that the planner does not.
        self._refusals.update(dict.fromkeys(party, 1 if answer.result == Result.BUDGET else 2))
        budgets = {key_of(v.namespace, v.budget) for v in refusal.party if v.budget}
        await gather_bounded(self._runtime.api.get(PodDisruptionBudget, key) for key in budgets)
        return await self._replan(preemptor)

    async def _replan(self, preemptor: Preemptor) -> float | None:
        """Keep the hold, and plan again with what has been freed counted as free."""
        runtime = self._runtime
        refused = {uid for uid, times in self._refusals.items() if times > 1}
        async with runtime.reservations.lock:
            self._status = records.with_victims(self._status, self._removal.updated)
            snapshot = self._snapshot()
            # The cache may not show this record's own evictions yet.
            done = records.with_victims(self._status, records.spared)
            own = reservation_of(snapshot.cluster, replace(self._saved, status=done))
            snapshot = replace(
                snapshot, reservations=(*snapshot.reservations, replace(own, assignments=()))
            )
            preemptor = find_preemptor(snapshot.cluster, self._saved.spec.preemptor) or preemptor
            decision = await asyncio.to_thread(
                decide, snapshot, preemptor, replanning=True, refused=refused
            )
            if decision.plan and self._plans < _MOST_PLANS:
                self._plans += 1
                runtime.reservations.move_last(self._owner)
                holds = hold_values(
                    runtime.reservations,
                    (assignment.node for assignment in decision.plan.assignments),
                )
                self._status = records.with_plan(
                    self._status, decision.plan, holds, runtime.settings
                )
            else:
                stalled_at = done.stalled_at or to_datetime(snapshot.now)
                self._status = replace(done, stalled_at=stalled_at)
            self._reserve_room()
        await self._removal.withdraw(self._status.victims)
        if self._status.stalled_at is None:
            await self._save()
            self._log.info("planned again", victims=[victim.key for victim in self._planned()])
            return 0
        return await self._stall(preemptor, decision.reasons, fits=decision.outcome == Outcome.FITS)

    async def _stall(
        self, preemptor: Preemptor, reasons: tuple[Reason, ...], *, fits: bool
    ) -> float | None:
        """With no plan, freed room is kept for a while: the budget may open again."""
        assert self._status.stalled_at is not None
        self._refund()
        evicted = any(victim.removed for victim in self._status.victims)
        allowed = not any(reason.code in _NO_LONGER_ALLOWED for reason in reasons)
        until = self._status.stalled_at.timestamp() + self._runtime.settings.refusal_wait
        if evicted and allowed and (left := until - self._runtime.clock.now()) > 0:
            cause = "the preemptor fits as things are" if fits else summarize(reasons)
            message = f"No plan for now; holding until {format_time(until)}: {cause}."
            await self._save(phase=Phase.WAITING, reason=Why.EVICTION_REFUSED, message=message)
            await self._hold(preemptor)
            return min(left, _LOOK_AGAIN)
        why = Why.EVICTION_REFUSED if self._refusals else Why.NO_PLAN
        repeats = self._plans >= _MOST_PLANS or any(n > 1 for n in self._refusals.values())
        sentence = "No eviction is needed any more" if fits else "There is no plan any more"
        return await self._end(Ending(why, sentence, reasons, failed=repeats))

    async def _wait(self) -> float | None:
        self._reserve_room()
        snapshot = self._snapshot()
        deadline = endings.release_time(snapshot, self._status)
        if snapshot.now >= deadline:
            return await self._end(endings.overdue_ending(snapshot, self._status))
        # In a burst, one write may do for the evictions and the end. A restart needs neither.
        evicted_at = [v.evicted_at.timestamp() for v in self._status.victims if v.evicted_at]
        if self._runtime.api.client.busy and snapshot.now < max(evicted_at, default=0) + _UNSAVED:
            return min(deadline - snapshot.now, _UNSAVED)
        recorded = self._status.nodes[0].deadline
        if (
            self._status.phase != Phase.WAITING
            or not recorded
            or not (snapshot.now < recorded.timestamp() <= deadline + 1)
        ):
            self._status = records.with_deadline(self._status, deadline)
        message = "Waiting for the room to come free, and for the scheduler to bind the preemptor."
        if self._status.retried_late:
            message += " It tries this pod again only at its five-minute sweep."
        await self._save(phase=Phase.WAITING, reason=Why.VICTIMS_LEAVING, message=message)
        return min(deadline - snapshot.now, _LOOK_AGAIN)

    async def _end(self, ending: Ending) -> float | None:
        """The record is closed last: until then, a restart finds what there is to undo."""
        runtime = self._runtime
        snapshot = self._snapshot()
        self._status = endings.ended(snapshot, self._record(), ending)
        await self.let_go()
        await self._save()
        status = self._status
        metrics.PREEMPTIONS.labels(status.phase).inc()
        metrics.WASTED_EVICTIONS.inc(status.wasted_evictions or 0)
        self._log.info("ended", phase=status.phase, reason=status.reason, detail=status.message)
        preemptor = find_preemptor(snapshot.cluster, self._saved.spec.preemptor)
        if preemptor and status.phase == Phase.ABANDONED:
            message = f"{ending.why}: {ending.message(preemptor.source.namespace)}"
            if status.retry_at:
                message += f" Backing off until {format_time(status.retry_at.timestamp())}."
            runtime.events.emit(preemptor.source, "PreemptionAbandoned", message, warning=True)
        return None
