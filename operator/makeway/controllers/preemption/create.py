"""Plans for one preemptor, books the room, and records the Preemption."""

import asyncio
import time
from collections import Counter

import structlog
from msgspec.structs import replace

from makeway.controllers.preemption import records
from makeway.controllers.preemption.hold_taints import hold_values
from makeway.controllers.preemption.unschedulable_queue import Waiters
from makeway.controllers.runtime import Runtime
from makeway.fit.obstacle import Effort
from makeway.kube import metrics
from makeway.model.policies import Mode
from makeway.model.preemption import Phase, Preemption
from makeway.model.reasons import Code, Reason
from makeway.planning.policy import Policies
from makeway.planning.preemption.plan import Decision, Outcome, Plan, blocked
from makeway.planning.preemption.planner import FULL_EFFORT, decide, permitted
from makeway.planning.preemption.preemptor import Subject, find_subject
from makeway.planning.preemption.validation import recheck
from makeway.planning.snapshot import Situation, booking_of, preemption_owner

log = structlog.get_logger()

_QUICK_EFFORT = 10_000
"""What a search may cost while it keeps all others waiting: about a tenth of a second."""
_QUICK_MEMBERS = 32


class Opener:
    def __init__(self, runtime: Runtime, waiters: Waiters) -> None:
        self._runtime = runtime
        self._waiters = waiters
        self._opening: dict[str, str] = {}
        """The namespaces of the records that are booked, and still being created."""

    def policies_for(self, subject: Subject) -> frozenset[str]:
        """The policies of either mode that match it, if there is anything for makeway to do."""
        policies = Policies(self._runtime.cluster, "DryRun")
        schedulers_alone = subject.meets_the_scheduler and not (
            subject.uses_devices or policies.guarding or any(p.never_preempts for p in subject.pods)
        )
        if schedulers_alone or self.busy_with(subject):
            return frozenset()
        return frozenset(grant.policy for grant in policies.grants(subject.pods))

    def busy_with(self, subject: Subject) -> bool:
        uid = subject.source.uid
        earlier = self._runtime.cluster.indexed(Preemption, ("preemptor", uid)).values()
        return bool(self._runtime.ledger.get(preemption_owner(uid))) or any(r.open for r in earlier)

    def full_namespaces(self) -> set[str] | None:
        """The namespaces that may open no more Preemptions. None if no namespace may."""
        settings = self._runtime.settings
        recorded = self._runtime.cluster.indexed(Preemption, "open").items()
        opened = {**self._opening, **{key: r.spec.preemptor.namespace for key, r in recorded}}
        if len(opened) >= settings.max_open_preemptions:
            return None
        counts = Counter(opened.values()).items()
        return {namespace for namespace, n in counts if n >= settings.max_open_per_namespace}

    async def serve(self, subject: Subject, *, thorough: bool) -> Decision | None:
        """The decision that was acted on. None if it takes a thorough search.

        A quick search runs under the ledger's lock. A thorough one runs beside the others, and
        its plan is checked again before it is booked.
        """
        runtime = self._runtime
        policies = Policies(runtime.cluster)
        enforced = not runtime.settings.dry_run and not isinstance(
            permitted(policies, subject), Reason
        )
        if not enforced:
            return await self._rehearse(subject, thorough)
        decision = await self._enforce(subject, thorough)
        refused = decision and decision.reasons and not decision.blocked_by(Code.LIMIT)
        grants = Policies(runtime.cluster, "DryRun").grants(subject.pods) if refused else ()
        if any(grant.mode == "DryRun" for grant in grants):
            return await self._rehearse(subject, thorough) and decision
        return decision

    async def _enforce(self, subject: Subject, thorough: bool) -> Decision | None:
        runtime = self._runtime
        if limit := self._limit(subject):
            return limit
        early = (
            await self._decide(runtime.situation(), subject, "Enforce", True) if thorough else None
        )
        if early and not early.plan:
            return early
        async with runtime.ledger.lock:
            # It may have been bound, or planned for in the other lane, during the wait.
            current = find_subject(runtime.cluster, subject.reference())
            if current is None or not current.pods or self.busy_with(subject):
                return blocked(Reason(Code.ROOM_COMING), wake_at=time.time())
            subject = current
            if twins := self._waiters.twins_of(subject, time.time()):
                return twins.decision
            if limit := self._limit(subject):
                return limit
            situation = runtime.situation()
            decision = early or await self._decide(situation, subject, "Enforce", False)
            if decision is None or decision.plan is None:
                return decision
            plan = decision.plan
            at_once = not any(victim.notice for victim in plan.victims)
            if at_once and (wait := runtime.evictor.wait_for(len(plan.victims))):
                limited = Reason(Code.LIMIT, "--max-evictions-per-minute")
                return blocked(limited, wake_at=time.time() + wait)
            holds = hold_values(runtime.ledger, (seat.node for seat in plan.seats))
            record = records.draft(situation, subject, plan, holds)
            if early and (await asyncio.to_thread(recheck, situation, subject, record)).broken:
                return blocked(Reason(Code.PLAN_CHANGED), wake_at=time.time())
            owner = preemption_owner(subject.source.uid)
            runtime.ledger.book(owner, booking_of(situation.cluster, record))
            self._opening[record.key] = subject.source.namespace
        try:
            await records.create(runtime.api, record)
        except BaseException:
            if runtime.cluster.get(Preemption, record.key) is None:
                runtime.ledger.release(owner)
            raise
        finally:
            del self._opening[record.key]
        self._announce(subject, record, "Preempting")
        return decision

    async def _rehearse(self, subject: Subject, thorough: bool) -> Decision | None:
        """A dry run: nothing is booked, so it never stands in the way of an enforced plan."""
        situation = self._runtime.situation()
        decision = await self._decide(situation, subject, "DryRun", thorough)
        if decision and decision.plan and decision.plan.victims:
            await self._record_dry_run(situation, subject, decision.plan)
        elif (
            decision
            and decision.outcome == Outcome.BLOCKED
            and not decision.blocked_by(Code.ROOM_COMING)
        ):
            name = records.dry_run_name(subject)
            if outdated := self._runtime.cluster.get(Preemption, name):
                await self._runtime.api.delete(outdated)
        return decision

    async def _record_dry_run(self, situation: Situation, subject: Subject, plan: Plan) -> None:
        api = self._runtime.api
        record = records.dry_run_draft(situation, subject, plan)
        earlier = self._runtime.cluster.get(Preemption, record.key)
        if earlier is None:
            await records.create(api, record)
            metrics.PREEMPTIONS.labels(Phase.DRY_RUN).inc()
        elif (earlier.status.nodes, earlier.status.victims) != (
            record.status.nodes,
            record.status.victims,
        ):
            await records.save(
                api, earlier, replace(record.status, conditions=earlier.status.conditions)
            )
        else:
            return
        self._announce(subject, record, "WouldPreempt")

    def _limit(self, subject: Subject) -> Decision | None:
        full = self.full_namespaces()
        if full is None:
            return blocked(Reason(Code.LIMIT, "--max-open-preemptions"))
        if subject.source.namespace in full:
            return blocked(Reason(Code.LIMIT, "--max-open-per-namespace"))
        return None

    async def _decide(
        self, situation: Situation, subject: Subject, mode: Mode, thorough: bool
    ) -> Decision | None:
        effort = Effort(FULL_EFFORT if thorough else _QUICK_EFFORT)
        if not thorough and len(subject.pods) > _QUICK_MEMBERS:
            return None
        with metrics.PLANNING_SECONDS.labels("preemption").time():
            decision = await asyncio.to_thread(decide, situation, subject, mode=mode, effort=effort)
        cut_short = decision.blocked_by(Code.TOO_COMPLEX) or (
            decision.plan and decision.plan.cut_short
        )
        return None if cut_short and not thorough else decision

    def _announce(self, subject: Subject, record: Preemption, event: str) -> None:
        status = record.status
        log.info(
            "planned",
            preemption=record.name,
            preemptor=subject.source.key,
            phase=status.phase,
            nodes=[node.name for node in status.nodes],
            victims=[victim.key for victim in status.victims],
        )
        message = f"{status.message} Policy {record.spec.policy}, Preemption {record.name}."
        self._runtime.events.emit(subject.source, event, message)
