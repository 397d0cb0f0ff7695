"""The phases Notifying and Evicting of one Preemption."""

from functools import partial

from msgspec.structs import replace

from makeway.controllers.eviction.request import EvictionRequest, Result
from makeway.controllers.preemption.failed_writes import WriteFailed
from makeway.controllers.preemption.node_hold import NodeHold
from makeway.controllers.preemption.open_record import OpenRecord
from makeway.controllers.preemption.plan_check import PlanCheck
from makeway.controllers.preemption.planning import thorough_decision
from makeway.controllers.preemption.replanner import Replanner
from makeway.controllers.preemption.rest_of_gang import rest_of_gangs
from makeway.controllers.preemption.steps import LOOK_AGAIN, SOON, Go, Next
from makeway.controllers.relocation.mover import Mover
from makeway.controllers.runtime import Runtime
from makeway.kube.concurrency import gather_bounded
from makeway.model.core import PodDisruptionBudget
from makeway.model.meta import epoch, key_of
from makeway.model.preemption import Phase, Refusal, Why, Write
from makeway.model.units import format_time, to_datetime
from makeway.planning.preemption import records
from makeway.planning.preemption.plan import Outcome
from makeway.planning.preemption.preemptor import Preemptor
from makeway.planning.preemption.validation import Validity

_FAILURES = (Result.FAILED, Result.BUDGET, Result.REFUSED)


class Evictor:
    def __init__(
        self,
        runtime: Runtime,
        record: OpenRecord,
        node_hold: NodeHold,
        check: PlanCheck,
        replanner: Replanner,
        mover: Mover,
    ) -> None:
        self._runtime = runtime
        self._record = record
        self._node_hold = node_hold
        self._check = check
        self._replanner = replanner
        self._mover = mover

    async def advance(self, preemptor: Preemptor, validity: Validity) -> Next:
        """For a plan that has just been checked, and whose nodes are held."""
        record = self._record
        if record.planned():
            return await self._notify() or await self._evict(preemptor, validity)
        if record.status.phase == Phase.NOTIFYING:
            await record.save(phase=Phase.WAITING)
            return 0
        await self._nominate(preemptor)
        return Go.WAIT

    async def _notify(self) -> float | None:
        """Seconds to wait, while a notice or a minRuntime runs."""
        record, victims = self._record, self._record.victims
        if times := victims.notice_times(record.planned()):
            record.status = records.with_victims(
                replace(record.status, phase=Phase.NOTIFYING),
                lambda v: replace(v, evict_at=to_datetime(times[v.uid])) if v.uid in times else v,
            )
        if record.status.phase != Phase.NOTIFYING:
            return None
        record.reserve_room()
        try:
            await victims.notify(record.planned())
        except WriteFailed:  # a notice that was not given has not begun
            record.status = records.with_victims(
                record.status, lambda v: replace(v, evict_at=None) if v.uid in times else v
            )
            raise
        last = records.last_moment(record.status, self._runtime.settings)
        record.status = records.with_deadline(record.status, last)
        of_age = max((epoch(victim.not_before) or 0 for victim in record.planned()), default=0)
        notice_end = victims.notice_end(record.planned())
        if (left := max(of_age, notice_end) - self._runtime.clock.now()) <= 0:
            return None
        if notice_end >= of_age:
            await record.save(
                reason=Why.NOTICE_GIVEN, message="The victims have been given notice."
            )
        else:
            message = f"Holding the room until the last minRuntime ends, at {format_time(of_age)}."
            await record.save(reason=Why.MIN_RUNTIME, message=message)
        return min(left, LOOK_AGAIN)

    async def _evict(self, preemptor: Preemptor, validity: Validity) -> Next:
        record = self._record
        victims, noticed = record.planned(), record.status.phase == Phase.NOTIFYING
        if validity.leans_on_others:
            message = "Waiting for the evictions of a plan that shares the room."
            await record.save(reason=Why.OTHERS_FIRST, message=message)
            return SOON
        if noticed and await self._better_plan_exists(preemptor):
            return Go.REPLAN
        wanted = partial(self._check.still_wanted, preemptor)
        # Moves go first: if one fails, nobody has been evicted in vain.
        if not noticed and (step := await self._mover.advance(wanted)) is not None:
            return step
        if wait := self._runtime.rate_limit.wait_for(len(victims)):
            return await record.wait_for_rate_limit(wait)
        if noticed or record.status.reason != Why.EVICTION_REFUSED:
            message = records.intent(record.status)
            await record.save(phase=Phase.EVICTING, reason=Why.PLANNED, message=message)
        if noticed:
            return 0  # the hold may have to change first
        # An error of the nomination must not end the step while an eviction is on its way.
        _, request = await gather_bounded(
            [self._nominate(preemptor), record.victims.evict(victims, wanted)]
        )
        assert request is not None
        record.update_victims()
        return await self._not_all_evicted(request) if record.planned() else Go.WAIT

    async def _not_all_evicted(self, request: EvictionRequest) -> Next:
        record = self._record
        left = [(v, each) for v in record.planned() if (each := request.results.get(v.uid))]
        failed = [(victim, each) for victim, each in left if each.result in _FAILURES]
        answers = {victim.uid: each.message[: records.ANSWER_KEPT] for victim, each in failed}
        record.status = records.with_victims(
            record.status, lambda v: replace(v, refusal=answers[v.uid]) if v.uid in answers else v
        )
        for victim, each in failed[:1]:
            record.note_refusal(
                Refusal(
                    write=Write.EVICTION,
                    name=victim.name,
                    namespace=victim.namespace,
                    message=each.message,
                )
            )
        if refused := [(victim, each) for victim, each in failed if each.result != Result.FAILED]:
            for victim, each in refused:
                self._replanner.victim_refused(victim.uid, each.result)
            budgets = {key_of(v.namespace, v.budget) for v, _ in refused if v.budget}
            await gather_bounded(self._runtime.api.get(PodDisruptionBudget, key) for key in budgets)
            if not self._may_wait_for_gang():
                return Go.REPLAN
        wait = max((each.retry_in for _, each in left), default=0)
        results = {each.result for _, each in left}
        if Result.LIMIT in results:
            return await record.wait_for_rate_limit(wait)
        if failed:
            await record.save_refusal(Why.EVICTION_REFUSED)
            return wait
        await record.save()
        return SOON if Result.HALTED in results else min(wait, LOOK_AGAIN)

    def _may_wait_for_gang(self) -> bool:
        """Whether a gang is half evicted, and a new plan must not spare the rest yet."""
        since = self._runtime.clock.now() - self._runtime.settings.refusal_wait
        return any(at > since for at in rest_of_gangs(self._runtime, self._record).values())

    async def _nominate(self, preemptor: Preemptor) -> None:
        """The hold keeps the room by itself, so the plan goes on without a refused nomination."""
        try:
            await self._node_hold.nominate(self._record.current(), preemptor)
        except WriteFailed as failure:
            self._record.note_refusal(failure.refusal)

    async def _better_plan_exists(self, preemptor: Preemptor) -> bool:
        """A notice is long: a plan may have appeared that needs no victim, or breaks less."""
        decision = await thorough_decision(self._record.snapshot(), preemptor, replanning=True)
        if decision.plan is None:
            return decision.outcome == Outcome.FITS
        victims = decision.plan.victims
        breaks = sum(victim.overrides_budget for victim in self._record.planned())
        return not victims or sum(victim.overrides_budget for victim in victims) < breaks
