"""Plans for one preemptor, reserves the room, and records the Preemption."""

import asyncio
from collections import Counter

import structlog
from msgspec.structs import replace

from makeway.controllers.preemption.hold_taints import hold_values
from makeway.controllers.preemption.status import create_record, save_record
from makeway.controllers.preemption.unschedulable_queue import UnschedulableQueue
from makeway.controllers.runtime import Runtime
from makeway.fit.obstacle import StepLimit
from makeway.kube import metrics
from makeway.model.policies.common import Mode
from makeway.model.preemption import Phase, Preemption
from makeway.model.reasons import Code, Reason
from makeway.planning.policy import Policies
from makeway.planning.preemption import records
from makeway.planning.preemption.plan import Decision, Outcome, Plan, blocked
from makeway.planning.preemption.planner import FULL_STEPS, decide, permitted
from makeway.planning.preemption.preemptor import Preemptor, find_preemptor
from makeway.planning.preemption.validation import recheck
from makeway.planning.snapshot import Snapshot, preemption_owner, reservation_of

log = structlog.get_logger()

_QUICK_STEPS = 10_000
"""What a search may cost while it keeps all others waiting: about a tenth of a second."""
_QUICK_MEMBERS = 32


class PreemptionCreator:
    def __init__(self, runtime: Runtime, waiters: UnschedulableQueue) -> None:
        self._runtime = runtime
        self._waiters = waiters
        self._opening: dict[str, str] = {}
        """The namespaces of the records that are reserved, and still being created."""

    def policies_for(self, preemptor: Preemptor) -> frozenset[str]:
        """The policies of either mode that match it, if there is anything for makeway to do."""
        policies = Policies(self._runtime.cluster, "DryRun")
        schedulers_alone = preemptor.meets_the_scheduler and not (
            preemptor.uses_devices
            or policies.guarding
            or any(p.never_preempts for p in preemptor.pods)
        )
        if schedulers_alone or self.busy_with(preemptor):
            return frozenset()
        return frozenset(grant.policy for grant in policies.grants(preemptor.pods))

    def busy_with(self, preemptor: Preemptor) -> bool:
        uid = preemptor.source.uid
        earlier = self._runtime.cluster.indexed(Preemption, ("preemptor", uid)).values()
        return bool(self._runtime.reservations.get(preemption_owner(uid))) or any(
            r.open for r in earlier
        )

    def full_namespaces(self) -> set[str] | None:
        """The namespaces that may open no more Preemptions. None if no namespace may."""
        settings = self._runtime.settings
        recorded = self._runtime.cluster.indexed(Preemption, "open").items()
        opened = {**self._opening, **{key: r.spec.preemptor.namespace for key, r in recorded}}
        if len(opened) >= settings.max_open_preemptions:
            return None
        counts = Counter(opened.values()).items()
        return {namespace for namespace, n in counts if n >= settings.max_open_per_namespace}

    async def serve(self, preemptor: Preemptor, *, thorough: bool) -> Decision | None:
        """The decision that was acted on. None if it takes a thorough search.

        A quick search runs under the reservations' lock. A thorough one runs beside the others, and
        its plan is checked again before it is reserved.
        """
        runtime = self._runtime
        policies = Policies(runtime.cluster)
        enforced = not runtime.settings.dry_run and not isinstance(
            permitted(policies, preemptor), Reason
        )
        if not enforced:
            return await self._rehearse(preemptor, thorough)
        decision = await self._enforce(preemptor, thorough)
        refused = decision and decision.reasons and not decision.blocked_by(Code.LIMIT)
        grants = Policies(runtime.cluster, "DryRun").grants(preemptor.pods) if refused else ()
        if any(grant.mode == "DryRun" for grant in grants):
            return await self._rehearse(preemptor, thorough) and decision
        return decision

    async def _enforce(self, preemptor: Preemptor, thorough: bool) -> Decision | None:
        runtime = self._runtime
        if limit := self._limit(preemptor):
            return limit
        early = (
            await self._decide(runtime.snapshot(), preemptor, "Enforce", True) if thorough else None
        )
        if early and not early.plan:
            return early
        async with runtime.reservations.lock:
            # It may have been bound, or planned for in the other lane, during the wait.
            current = find_preemptor(runtime.cluster, preemptor.reference())
            if current is None or not current.pods or self.busy_with(preemptor):
                return blocked(Reason(Code.ROOM_COMING), wake_at=self._runtime.clock.now())
            preemptor = current
            if twins := self._waiters.twins_of(preemptor, self._runtime.clock.now()):
                return twins.decision
            if limit := self._limit(preemptor):
                return limit
            snapshot = runtime.snapshot()
            decision = early or await self._decide(snapshot, preemptor, "Enforce", False)
            if decision is None or decision.plan is None:
                return decision
            plan = decision.plan
            at_once = not any(victim.notice for victim in plan.victims)
            if at_once and (wait := runtime.evictor.wait_for(len(plan.victims))):
                limited = Reason(Code.LIMIT, "--max-evictions-per-minute")
                return blocked(limited, wake_at=self._runtime.clock.now() + wait)
            holds = hold_values(
                runtime.reservations, (assignment.node for assignment in plan.assignments)
            )
            record = records.draft(snapshot, preemptor, plan, holds)
            if early and (await asyncio.to_thread(recheck, snapshot, preemptor, record)).broken:
                return blocked(Reason(Code.PLAN_CHANGED), wake_at=self._runtime.clock.now())
            owner = preemption_owner(preemptor.source.uid)
            runtime.reservations.reserve(owner, reservation_of(snapshot.cluster, record))
            self._opening[record.key] = preemptor.source.namespace
        try:
            await create_record(runtime.api, record, snapshot.now)
        except BaseException:
            if runtime.cluster.get(Preemption, record.key) is None:
                runtime.reservations.release(owner)
            raise
        finally:
            del self._opening[record.key]
        self._announce(preemptor, record, "Preempting")
        return decision

    async def _rehearse(self, preemptor: Preemptor, thorough: bool) -> Decision | None:
        """A dry run: nothing is reserved, so it never stands in the way of an enforced plan."""
        snapshot = self._runtime.snapshot()
        decision = await self._decide(snapshot, preemptor, "DryRun", thorough)
        if decision and decision.plan and decision.plan.victims:
            await self._record_dry_run(snapshot, preemptor, decision.plan)
        elif (
            decision
            and decision.outcome == Outcome.BLOCKED
            and not decision.blocked_by(Code.ROOM_COMING)
        ):
            name = records.dry_run_name(preemptor)
            if outdated := self._runtime.cluster.get(Preemption, name):
                await self._runtime.api.delete(outdated)
        return decision

    async def _record_dry_run(self, snapshot: Snapshot, preemptor: Preemptor, plan: Plan) -> None:
        api = self._runtime.api
        record = records.dry_run_draft(snapshot, preemptor, plan)
        earlier = self._runtime.cluster.get(Preemption, record.key)
        if earlier is None:
            await create_record(api, record, snapshot.now)
            metrics.PREEMPTIONS.labels(Phase.DRY_RUN).inc()
        elif (earlier.status.nodes, earlier.status.victims) != (
            record.status.nodes,
            record.status.victims,
        ):
            await save_record(
                api,
                earlier,
                replace(record.status, conditions=earlier.status.conditions),
                snapshot.now,
            )
        else:
            return
        self._announce(preemptor, record, "WouldPreempt")

    def _limit(self, preemptor: Preemptor) -> Decision | None:
        full = self.full_namespaces()
        if full is None:
            return blocked(Reason(Code.LIMIT, "--max-open-preemptions"))
        if preemptor.source.namespace in full:
            return blocked(Reason(Code.LIMIT, "--max-open-per-namespace"))
        return None

    async def _decide(
        self, snapshot: Snapshot, preemptor: Preemptor, mode: Mode, thorough: bool
    ) -> Decision | None:
        steps = StepLimit(FULL_STEPS if thorough else _QUICK_STEPS)
        if not thorough and len(preemptor.pods) > _QUICK_MEMBERS:
            return None
        with metrics.PLANNING_SECONDS.labels("preemption").time():
            decision = await asyncio.to_thread(decide, snapshot, preemptor, mode=mode, steps=steps)
        cut_short = decision.blocked_by(Code.TOO_COMPLEX) or (
            decision.plan and decision.plan.cut_short
        )
        return None if cut_short and not thorough else decision

    def _announce(self, preemptor: Preemptor, record: Preemption, event: str) -> None:
        status = record.status
        log.info(
            "planned",
            preemption=record.name,
            preemptor=preemptor.source.key,
            phase=status.phase,
            nodes=[node.name for node in status.nodes],
            victims=[victim.key for victim in status.victims],
        )
        message = f"{status.message} Policy {record.spec.policy}, Preemption {record.name}."
        self._runtime.events.emit(preemptor.source, event, message)
