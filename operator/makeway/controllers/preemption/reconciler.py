"""One open Preemption, taken a step further each time from what the cluster shows."""

import asyncio
from collections import Counter
from collections.abc import Hashable
from typing import Any

import structlog
from msgspec.structs import replace

from makeway.controllers.eviction.executor import RATE_LIMITED
from makeway.controllers.eviction.pod_eviction import failure_of
from makeway.controllers.eviction.request import EvictionRequest, Result
from makeway.controllers.preemption.failed_writes import WriteFailed
from makeway.controllers.preemption.hold_taints import hold_values, was_let_in
from makeway.controllers.preemption.node_hold import NodeHold
from makeway.controllers.preemption.planning import quick_decision, thorough_decision
from makeway.controllers.preemption.status import save_record
from makeway.controllers.preemption.victims import Victims
from makeway.controllers.runtime import Runtime
from makeway.fit.dra import unseen_consumers
from makeway.kube import metrics
from makeway.kube.client.http import StatusError
from makeway.kube.concurrency import gather_bounded
from makeway.model.core import PodDisruptionBudget
from makeway.model.meta import epoch, key_of
from makeway.model.pod import Pod
from makeway.model.policies.preemption import PreemptionPolicy
from makeway.model.preemption import (
    Phase,
    Preemption,
    PreemptionStatus,
    RecordedVictim,
    Refusal,
    Why,
    Write,
)
from makeway.model.preemption_storage import can_be_stored
from makeway.model.reasons import Code, Reason, summarize
from makeway.model.units import format_time, to_datetime
from makeway.planning.preemption import endings, records
from makeway.planning.preemption.endings import Ending
from makeway.planning.preemption.plan import Decision, Outcome
from makeway.planning.preemption.preemptor import Preemptor, find_preemptor
from makeway.planning.preemption.validation import Validity, recheck
from makeway.planning.snapshot import Snapshot, preemption_owner, reservation_of

log = structlog.get_logger()

_LOOK_AGAIN = 2.0
_DOUBT = 2.0
"""Pods and claims come over separate watches, so a loss must last this long to be believed."""
_UNSAVED = 4.0
_MOST_PLANS = 10
_CHECK_LASTS = 0.25
"""How long a check of the plan vouches for it, if nothing known to matter has changed."""
_MOST_CHECKS = 3
_REST = 10
"""A stalled Preemption rests this many times as long as its last plan took."""
_FAILURES = {Result.FAILED: 0, Result.BUDGET: 1, Result.REFUSED: 2}
"""How much each counts against a victim. At two it is not chosen again."""
_NO_LONGER_ALLOWED = (Code.NO_POLICY, Code.NEVER_PREEMPTS, Code.INCOMPLETE)


class PreemptionReconciler:
    """All that matters is in the record. What is kept here only saves work, or is a doubt."""

    def __init__(self, runtime: Runtime, record: Preemption, *, resumed: bool) -> None:
        self._runtime = runtime
        self._saved = record
        self._status = record.status
        self._owner = preemption_owner(record.spec.preemptor.uid)
        self._victims = Victims(runtime, record, resumed=resumed)
        self._node_hold = NodeHold(runtime)
        self._refusals: Counter[str] = Counter()
        self._faults: Counter[str] = Counter()
        self._avoided: dict[str, Reason] = {}
        self._ending: Ending | None = None
        self._checking = asyncio.Lock()
        self._checked_until = 0.0
        self._invalidated = False
        self._next_plan_at = 0.0
        self._plans = 1
        self._rechecked_under: set[Hashable] = set()
        self._doubted_since: float | None = None
        self._log = log.bind(preemption=record.name, preemptor=record.spec.preemptor.key)
        self._reserve_room()

    def invalidate(self) -> None:
        """Something has changed that may break the plan: check it again before any eviction."""
        self._invalidated = True

    async def advance(self, record: Preemption) -> float | None:
        """Seconds until the next step is due, or None once the Preemption has ended."""
        self._saved = record
        self._status = records.with_victims(record.status, self._victims.updated)
        try:
            return await self._advance()
        except WriteFailed as failure:
            return await self._write_failed(failure)
        except StatusError as error:  # a write of the record itself
            if not error.outdated:
                self._tell(Reason(Code.WRITE_REFUSED, "the Preemption record", detail=str(error)))
            raise

    async def _advance(self) -> float | None:
        preemptor = self._preemptor()
        if removed := self._node_hold.take_removed():
            for node in removed:
                self._note(Refusal(write=Write.HOLD_REMOVED, name=node))
            await self._save()
        if ending := self._ending or endings.natural_ending(
            self._snapshot(), self._record(), preemptor
        ):
            return await self._end(ending)
        assert preemptor is not None
        self._reserve_room()
        if preemptor.admitted:
            self._status = records.with_victims(self._status, records.spared)
            return await self._wait()
        if self._status.stalled_at and (rest := self._next_plan_at - self._now()) > 0:
            return min(rest, _LOOK_AGAIN)
        if self._status.stalled_at or (self._planned() and self._avoid_removed_holds()):
            return await self._replan(preemptor)

        await self._hold(preemptor)
        # Once its own writes have come back, no watch that matters is silently behind.
        if self._planned() and not await self._runtime.cache.echoed():
            return _LOOK_AGAIN / 4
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
            await self._nominate(preemptor)
            return await self._wait()
        return await self._notify() or await self._evict(preemptor, validity)

    async def let_go(self) -> None:
        """Undo all that was done to the preemptor, its nodes, and victims that are spared."""
        runtime = self._runtime
        runtime.reservations.release(self._owner)
        await self._victims.withdraw(map(records.spared, self._status.victims))
        try:
            await self._node_hold.leave(self._node_hold.nodes, self._preemptor())
        except WriteFailed as failure:
            if failure.refusal.write != Write.NOMINATION:
                raise
            self._note(failure.refusal)

    def _now(self) -> float:
        return self._runtime.clock.now()

    def _preemptor(self) -> Preemptor | None:
        return find_preemptor(self._runtime.cluster, self._saved.spec.preemptor)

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
        self._saved = await save_record(self._runtime.api, self._saved, status, self._now())
        self._status = self._saved.status

    async def _hold(self, preemptor: Preemptor) -> None:
        self._reserve_room()
        if self._status.phase != Phase.NOTIFYING:
            self._node_hold.shut_out_the_noticed()
            self._reserve_room()
        if self._status.nodes != self._saved.status.nodes:
            await self._save()  # a value is recorded before it is used
        await self._node_hold.hold(self._record(), preemptor)

    async def _nominate(self, preemptor: Preemptor) -> None:
        """The hold keeps the room by itself, so the plan goes on without a refused nomination."""
        try:
            await self._node_hold.nominate(self._record(), preemptor)
        except WriteFailed as failure:
            self._note(failure.refusal)

    async def _recheck(self, preemptor: Preemptor) -> Validity:
        runtime, began = self._runtime, self._now()
        self._invalidated, self._rechecked_under = False, self._grounds()
        if preemptor.uses_devices and self._planned():
            # A device may be held by a pod that the claim watch has seen, and the pod watch not.
            nodes = (node.name for node in self._status.nodes)
            unseen = {key for node in nodes for key, _ in unseen_consumers(runtime.cluster, node)}
            await gather_bounded(runtime.api.get(Pod, key) for key in unseen)
        self._status = records.with_victims(self._status, self._victims.updated)
        behind = runtime.reservations.behind(self._owner)
        snapshot = runtime.snapshot(without={self._owner, *behind})
        current = find_preemptor(snapshot.cluster, self._saved.spec.preemptor)
        if current is None or not current.pods:
            return Validity(Reason(Code.PLAN_CHANGED))
        yielding = tuple(behind.values())
        validity = await asyncio.to_thread(recheck, snapshot, current, self._record(), yielding)
        # A large plan is not to spend most of its time being checked.
        self._checked_until = self._now() + max(_CHECK_LASTS, 2 * (self._now() - began))
        return validity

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
        now = self._now()
        self._doubted_since = self._doubted_since or now
        # An attachment outlasts its pod for a while, and nobody has taken it.
        if now < self._doubted_since + _DOUBT or broken.code == Code.VOLUME_LIMIT:
            return await self._wait()
        return await self._end(endings.loss_ending(preemptor, broken, validity.newcomers))

    async def _notify(self) -> float | None:
        """Seconds to wait, while a notice or a minRuntime runs."""
        if times := self._victims.notice_times(self._planned()):
            status = records.with_victims(
                replace(self._status, phase=Phase.NOTIFYING),
                lambda v: replace(v, evict_at=to_datetime(times[v.uid])) if v.uid in times else v,
            )
            self._status = status
        if self._status.phase != Phase.NOTIFYING:
            return None
        self._reserve_room()
        try:
            await self._victims.notify(self._planned())
        except WriteFailed:  # a notice that was not given has not begun
            self._status = records.with_victims(
                self._status, lambda v: replace(v, evict_at=None) if v.uid in times else v
            )
            raise
        last = records.last_moment(self._status, self._runtime.settings)
        self._status = records.with_deadline(self._status, last)
        of_age = max((epoch(victim.not_before) or 0 for victim in self._planned()), default=0)
        notice_end = self._victims.notice_end(self._planned())
        if (left := max(of_age, notice_end) - self._now()) <= 0:
            return None
        if notice_end >= of_age:
            await self._save(reason=Why.NOTICE_GIVEN, message="The victims have been given notice.")
        else:
            message = f"Holding the room until the last minRuntime ends, at {format_time(of_age)}."
            await self._save(reason=Why.MIN_RUNTIME, message=message)
        return min(left, _LOOK_AGAIN)

    async def _evict(self, preemptor: Preemptor, validity: Validity) -> float | None:
        victims, noticed = self._planned(), self._status.phase == Phase.NOTIFYING
        if validity.leans_on_others:
            message = "Waiting for the evictions of a plan that shares the room."
            await self._save(reason=Why.OTHERS_FIRST, message=message)
            return _LOOK_AGAIN / 4
        if noticed and await self._outdated(preemptor):
            return await self._replan(preemptor)
        if wait := self._runtime.rate_limit.wait_for(len(victims)):
            return await self._limited(wait)
        if noticed or self._status.reason != Why.EVICTION_REFUSED:
            message = records.intent(self._status)
            await self._save(phase=Phase.EVICTING, reason=Why.PLANNED, message=message)
        if noticed:
            return 0  # the hold may have to change first
        _, request = await asyncio.gather(
            self._nominate(preemptor), self._victims.evict(victims, lambda: self._wanted(preemptor))
        )
        self._status = records.with_victims(self._status, self._victims.updated)
        if not self._planned():
            return await self._wait()
        return await self._not_all_evicted(preemptor, request)

    async def _not_all_evicted(
        self, preemptor: Preemptor, request: EvictionRequest
    ) -> float | None:
        left = {v.uid: each for v in self._planned() if (each := request.results.get(v.uid))}
        failed = {uid: each for uid, each in left.items() if each.result in _FAILURES}
        self._status = records.with_victims(
            self._status,
            lambda v: (
                replace(v, refusal=failed[v.uid].message[: records.ANSWER_KEPT])
                if v.uid in failed
                else v
            ),
        )
        if victim := next((victim for victim in self._planned() if victim.uid in failed), None):
            message = failed[victim.uid].message
            self._note(
                Refusal(
                    write=Write.EVICTION,
                    name=victim.name,
                    namespace=victim.namespace,
                    message=message,
                )
            )
        # A budget's refusal is explained by a fresh look at the budget. If the same pod is chosen
        # and refused again, the API server knows something that the planner does not.
        refused = {uid: n for uid, each in failed.items() if (n := _FAILURES[each.result])}
        if refused:
            self._refusals.update(refused)
            planned = (victim for victim in self._planned() if victim.uid in refused)
            budgets = {key_of(v.namespace, v.budget) for v in planned if v.budget}
            await gather_bounded(self._runtime.api.get(PodDisruptionBudget, key) for key in budgets)
            return await self._replan(preemptor)
        wait = max((each.retry_in for each in left.values()), default=0)
        results = {each.result for each in left.values()}
        if Result.LIMIT in results:
            return await self._limited(wait)
        if failed:
            await self._save_refusal(Why.EVICTION_REFUSED)
            return wait
        await self._save()
        return _LOOK_AGAIN / 4 if Result.HALTED in results else min(wait, _LOOK_AGAIN)

    async def _limited(self, wait: float) -> float:
        self._tell(RATE_LIMITED)
        await self._save(reason=Why.LIMIT, message=f"Waiting: {RATE_LIMITED.message()}.")
        return min(wait, _LOOK_AGAIN)

    async def _write_failed(self, failure: WriteFailed) -> float | None:
        """Show it. Then try another node or victim if that can help, or else the same again."""
        write, target, preemptor = failure.refusal.write, failure.target, self._preemptor()
        self._note(failure.refusal)
        answer = failure_of(failure.error, self._faults, target.uid)
        if answer.result == Result.REFUSED and preemptor and not self._ending:
            try:
                if write == Write.TOLERATION:
                    return await self._end(
                        Ending(Why.WRITE_REFUSED, "It cannot be let past a hold", failed=True)
                    )
                if write == Write.HOLD and self._planned():
                    self._avoided[target.name] = failure.refusal.reason
                    return await self._replan(preemptor)
                if write == Write.NOTICE:
                    self._refusals[target.uid] += _FAILURES[Result.REFUSED]
                    return await self._replan(preemptor)
            except WriteFailed as another:
                self._note(another.refusal)
        await self._save_refusal(Why.WRITE_REFUSED)
        raise failure.error  # for the queue's backoff

    def _note(self, refusal: Refusal) -> None:
        self._status = records.with_refusal(self._status, refusal)
        self._log.warning(
            "write refused", write=refusal.write, name=refusal.name, answer=refusal.message
        )
        self._tell(refusal.reason)

    async def _save_refusal(self, why: Why) -> None:
        cause = self._status.refusals[-1].reason.message()
        await self._save(reason=why, message=f"Trying again: {cause}.")

    def _tell(self, reason: Reason) -> None:
        if preemptor := self._preemptor():
            message = f"{reason.code}: {reason.message(preemptor.source.namespace)}"
            self._runtime.events.emit(preemptor.source, "PreemptionBlocked", message, warning=True)

    def _avoid_removed_holds(self) -> bool:
        """Whether a node of the plan keeps losing its hold, which makes evictions useless."""
        for refusal in self._status.refusals:
            if refusal.write == Write.HOLD_REMOVED and refusal.count > 1:
                self._avoided[refusal.name] = refusal.reason
        return any(node.name in self._avoided for node in self._status.nodes)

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

    async def _wanted(self, preemptor: Preemptor) -> bool:
        """The last check before each eviction: the one before may be a slow request or two ago."""
        async with self._checking:
            for _ in range(_MOST_CHECKS):
                if not (self._node_hold.waiting(preemptor) and self._node_hold.in_place()):
                    break
                unchanged = not self._invalidated and self._grounds() == self._rechecked_under
                if unchanged and self._now() < self._checked_until:
                    return True
                if await self._recheck(preemptor) != Validity():
                    break
            self._invalidated = True
            return False

    async def _outdated(self, preemptor: Preemptor) -> bool:
        """A notice is long: a plan may have appeared that needs no victim, or breaks less."""
        decision = await thorough_decision(self._snapshot(), preemptor, replanning=True)
        if decision.plan is None:
            return decision.outcome == Outcome.FITS
        victims, breaks = decision.plan.victims, sum(v.overrides_budget for v in self._planned())
        return not victims or sum(victim.overrides_budget for victim in victims) < breaks

    async def _replan(self, preemptor: Preemptor) -> float | None:
        """Keep the hold, and plan again with what has been freed counted as free."""
        runtime, began = self._runtime, self._now()
        preemptor = self._preemptor() or preemptor
        refused = {uid for uid, times in self._refusals.items() if times > 1}
        options: dict[str, Any] = {
            "replanning": True,
            "refused": refused,
            "avoided": dict(self._avoided),
        }
        async with runtime.reservations.lock:
            if decision := await quick_decision(self._after_evictions(), preemptor, **options):
                self._adopt(decision)
        if decision is None:
            # Beside the others. A clash with one of them shows in the check before any eviction.
            decision = await thorough_decision(self._after_evictions(), preemptor, **options)
            self._adopt(decision)
            self._next_plan_at = self._now() + _REST * (self._now() - began)
        await self._victims.withdraw(self._status.victims)
        if self._status.stalled_at is None:
            await self._save()
            self._log.info("planned again", victims=[victim.key for victim in self._planned()])
            return 0
        return await self._stall(preemptor, decision.reasons, fits=decision.outcome == Outcome.FITS)

    def _after_evictions(self) -> Snapshot:
        """A snapshot that has this record's own evictions, which the cache may not show yet."""
        self._status = records.with_victims(self._status, self._victims.updated)
        snapshot, done = self._snapshot(), records.with_victims(self._status, records.spared)
        own = reservation_of(snapshot.cluster, replace(self._saved, status=done))
        return replace(
            snapshot, reservations=(*snapshot.reservations, replace(own, assignments=()))
        )

    def _adopt(self, decision: Decision) -> None:
        runtime, status = self._runtime, None
        if decision.plan and self._plans < _MOST_PLANS:
            holds = hold_values(runtime.reservations, (a.node for a in decision.plan.assignments))
            status = records.with_plan(self._status, decision.plan, holds, runtime.settings)
        if status and can_be_stored(status):
            self._plans += 1
            runtime.reservations.move_last(self._owner)
        else:
            status = records.with_victims(self._status, records.spared)
            status = replace(status, stalled_at=status.stalled_at or to_datetime(self._now()))
        self._status = status
        self._reserve_room()

    async def _stall(
        self, preemptor: Preemptor, reasons: tuple[Reason, ...], *, fits: bool
    ) -> float | None:
        """With no plan, freed room is kept for a while: the budget may open again."""
        assert self._status.stalled_at is not None
        reasons = endings.with_refusals(reasons, self._status)
        evicted = any(victim.removed for victim in self._status.victims)
        allowed = not any(reason.code in _NO_LONGER_ALLOWED for reason in reasons)
        until = self._status.stalled_at.timestamp() + self._runtime.settings.refusal_wait
        if evicted and allowed and (left := until - self._now()) > 0:
            cause = "the preemptor fits as things are" if fits else summarize(reasons)
            message = f"No plan for now; holding until {format_time(until)}: {cause}."
            await self._save(phase=Phase.WAITING, reason=Why.EVICTION_REFUSED, message=message)
            await self._hold(preemptor)
            return min(left, _LOOK_AGAIN)
        why = endings.why_no_plan(self._status)
        repeats = self._plans >= _MOST_PLANS or any(n > 1 for n in self._refusals.values())
        sentence = "No eviction is needed any more" if fits else "There is no plan any more"
        return await self._end(
            Ending(why, sentence, reasons, failed=repeats or bool(self._avoided))
        )

    async def _wait(self) -> float | None:
        self._reserve_room()
        snapshot = self._snapshot()
        deadline = endings.release_time(snapshot, self._status)
        if snapshot.now >= deadline:
            return await self._end(endings.overdue_ending(snapshot, self._status))
        # In a burst, one write may do for the evictions and the end. A restart needs neither.
        evicted_at = [v.evicted_at.timestamp() for v in self._status.victims if v.evicted_at]
        unremarkable = self._status.refusals == self._saved.status.refusals
        if (
            unremarkable
            and self._runtime.api.client.busy
            and snapshot.now < max(evicted_at, default=0) + _UNSAVED
        ):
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
        ending = self._ending = replace(
            ending, reasons=endings.with_refusals(ending.reasons, self._status)
        )
        final = endings.ended(snapshot, self._record(), ending)
        self._status = replace(self._status, victims=final.victims)
        await self.let_go()
        self._status = replace(final, refusals=self._status.refusals)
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
