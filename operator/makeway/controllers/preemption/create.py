"""Plans for one preemptor, reserves the room, and records the Preemption."""

import asyncio

import structlog
from msgspec.structs import replace

from makeway.controllers.eviction.executor import RATE_LIMITED
from makeway.controllers.preemption.dry_run import close_dry_run
from makeway.controllers.preemption.hold_taints import hold_values
from makeway.controllers.preemption.planning import TOO_LARGE, quick_decision, thorough_decision
from makeway.controllers.preemption.status import create_record, save_record
from makeway.controllers.preemption.unschedulable_queue import UnschedulableQueue
from makeway.controllers.runtime import Runtime
from makeway.kube import metrics
from makeway.kube.client.http import StatusError
from makeway.model.policies.common import Mode
from makeway.model.preemption import Phase, Preemption, Why
from makeway.model.preemption_storage import FinishedPreemption, can_be_stored, summary_of
from makeway.model.reasons import Code, Reason
from makeway.planning.policy import Policies
from makeway.planning.preemption import records
from makeway.planning.preemption.authority import (
    first_mode,
    full_namespaces,
    limit_reached,
    worth_a_dry_run,
)
from makeway.planning.preemption.plan import Decision, Outcome, blocked
from makeway.planning.preemption.preemptor import Preemptor, find_preemptor
from makeway.planning.preemption.validation import recheck
from makeway.planning.relocation.grants import move_grants
from makeway.planning.relocation.replacements import replaces_a_moved_pod
from makeway.planning.snapshot import Snapshot, preemption_owner, reservation_of

log = structlog.get_logger()

_AFTER_REFUSAL = 5.0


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
        # A replacement has a target, and if it loses that, its move is undone.
        cluster, first = self._runtime.cluster, preemptor.pods[:1]
        replaces = any(replaces_a_moved_pod(cluster, p) for p in first)
        if replaces or self.busy_with(preemptor):
            return frozenset()
        evicting = () if schedulers_alone else policies.grants(preemptor.pods)
        moving = move_grants(policies, self._runtime.cluster, preemptor.pods)
        return frozenset([*(g.policy for g in evicting), *(g.policy for g in moving)])

    def busy_with(self, preemptor: Preemptor) -> bool:
        uid = preemptor.source.uid
        earlier = self._runtime.cluster.indexed(Preemption, ("preemptor", uid)).values()
        return bool(self._runtime.reservations.get(preemption_owner(uid))) or any(
            r.open for r in earlier
        )

    def full_namespaces(self) -> set[str] | None:
        """The namespaces that may open no more Preemptions. None if no namespace may."""
        return full_namespaces(self._runtime.cluster, self._runtime.settings, self._opening)

    async def serve(self, preemptor: Preemptor, *, thorough: bool) -> Decision | None:
        """The decision that was acted on. None if it takes a thorough search.

        A quick search runs under the reservations' lock. A thorough one runs beside the others, and
        its plan is checked again afterwards.
        """
        runtime = self._runtime
        if first_mode(runtime.cluster, runtime.settings, preemptor) == "DryRun":
            return await self._dry_run(preemptor, thorough)
        decision = await self._enforce(preemptor, thorough)
        if decision and worth_a_dry_run(runtime.cluster, preemptor, decision):
            return await self._dry_run(preemptor, thorough) and decision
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
        if early and early.plan:
            # What changes from here on is caught by the check before the first eviction.
            snapshot = runtime.snapshot()
            record = records.draft(snapshot, preemptor, early.plan, {})
            if (await asyncio.to_thread(recheck, snapshot, preemptor, record)).broken:
                return blocked(Reason(Code.PLAN_CHANGED), wake_at=runtime.clock.now())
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
            at_once = not any(victim.notice or victim.not_before for victim in plan.victims)
            if at_once and (wait := runtime.rate_limit.wait_for(len(plan.victims))):
                return blocked(RATE_LIMITED, wake_at=self._runtime.clock.now() + wait)
            record = records.draft(snapshot, preemptor, plan, hold_values(runtime, preemptor, plan))
            announced = runtime.executor.notices.announced()
            status = records.with_announced(record.status, announced, snapshot.now)
            record = replace(record, status=status)
            if not can_be_stored(record.status):
                return blocked(TOO_LARGE)
            owner = preemption_owner(preemptor.source.uid)
            runtime.reservations.reserve(owner, reservation_of(snapshot.cluster, record))
            self._opening[record.key] = preemptor.source.namespace
        try:
            await create_record(runtime.api, record, snapshot.now)
        except BaseException as error:
            if runtime.cluster.get(Preemption, record.key) is None:
                runtime.reservations.release(owner)
            if not isinstance(error, StatusError) or error.outdated:
                raise
            return self._record_refused(error)
        finally:
            del self._opening[record.key]
        self._announce(preemptor, record, "Preempting")
        return decision

    async def _dry_run(self, preemptor: Preemptor, thorough: bool) -> Decision | None:
        """A dry run: nothing is reserved, so it never stands in the way of an enforced plan."""
        snapshot = self._runtime.snapshot()
        decision = await self._decide(snapshot, preemptor, "DryRun", thorough)
        if decision and decision.plan and decision.plan.victims:
            record = records.dry_run_draft(snapshot, preemptor, decision.plan)
            if not can_be_stored(record.status):
                return blocked(TOO_LARGE)
            try:
                await self._record_dry_run(snapshot, preemptor, record)
            except StatusError as error:
                if error.outdated:
                    raise
                return self._record_refused(error)
        elif (
            decision
            and decision.outcome == Outcome.BLOCKED
            and not decision.blocked_by(Code.ROOM_COMING)
        ):
            await close_dry_run(
                self._runtime, records.dry_run_name(preemptor.source.uid), Why.NO_PLAN
            )
        return decision

    def _record_refused(self, error: StatusError) -> Decision:
        refusal = Reason(Code.WRITE_REFUSED, "the Preemption record", detail=str(error))
        wait = _AFTER_REFUSAL if error.refused else error.retry_after or 1
        return blocked(refusal, wake_at=self._runtime.clock.now() + wait)

    async def _record_dry_run(
        self, snapshot: Snapshot, preemptor: Preemptor, record: Preemption
    ) -> None:
        api = self._runtime.api
        known, summary = (
            self._runtime.cluster.get(FinishedPreemption, record.key),
            summary_of(record),
        )
        if known is None:
            await create_record(api, record, snapshot.now)
            metrics.PREEMPTIONS.labels(Phase.DRY_RUN).inc()
        elif (
            summary and known.plan != summary.plan and (old := await api.get(Preemption, known.key))
        ):
            status = records.dry_run_replanned(old.status, record.status)
            await save_record(api, old, status, snapshot.now)
        else:
            return
        self._announce(preemptor, record, "WouldPreempt")

    def _limit(self, preemptor: Preemptor) -> Decision | None:
        return limit_reached(self.full_namespaces(), preemptor.source.namespace)

    async def _decide(
        self, snapshot: Snapshot, preemptor: Preemptor, mode: Mode, thorough: bool
    ) -> Decision | None:
        if thorough:
            return await thorough_decision(snapshot, preemptor, mode=mode)
        return await quick_decision(snapshot, preemptor, mode=mode)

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
