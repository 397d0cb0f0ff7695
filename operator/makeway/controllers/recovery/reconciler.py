"""One look at one gang: find the members that it has lost, and do what its TaintPolicy says."""

import math
from collections.abc import Mapping, Sequence

import structlog
from msgspec.structs import replace

from makeway.controllers.eviction.request import (
    Cause,
    EvictionGroup,
    EvictionRequest,
    Result,
)
from makeway.controllers.gang_state import (
    BLOCKED_REASONS,
    plan_moves,
    report_not_stopped,
    set_condition,
    update_reservation,
    write_moves,
    write_status,
)
from makeway.controllers.locks import gang_lock
from makeway.controllers.recovery import drain
from makeway.controllers.recovery.eviction_order import EvictionOrder
from makeway.controllers.recovery.memory import Memory
from makeway.controllers.recovery.status import subject_key
from makeway.controllers.recovery.stuck import find_stuck, with_stuck
from makeway.controllers.runtime import Runtime
from makeway.kube import metrics
from makeway.kube.client.http import StatusError
from makeway.model.backoff import backoff_after
from makeway.model.gangs.gang import Gang, GangAdapter
from makeway.model.gangs.registry import current_gang
from makeway.model.meta import find_condition
from makeway.model.policies.taint import LostNode, Recovery, TaintPolicy
from makeway.model.units import to_datetime
from makeway.model.workloads import EVICTED, STUCK, UnhealthyNode, Workload
from makeway.planning.gangs.minimum import runs_without
from makeway.planning.recovery.node_failures import Loss, policy_for
from makeway.planning.recovery.planner import (
    RecoveryStep,
    StepKind,
    describe_losses,
    plan_recovery,
    restarted_since_eviction,
)
from makeway.planning.recovery.shortfall import STUCK_AFTER, Stuck
from makeway.planning.snapshot import Snapshot

log = structlog.get_logger()

_LOOK_AGAIN = 5.0
_COSTLY = 0.1
"""A gang whose plan takes longer than this rests longer each time."""
_LONGEST_REST = 120.0
_LISTED_FOR = 600.0
"""How long after its eviction a gang that has recovered stays in the policy's status."""
_LIMIT, _REFUSED = "Limit", "Refused"

_Eviction = tuple[Gang, TaintPolicy, RecoveryStep, Sequence[Loss]]


class RecoveryReconciler:
    def __init__(
        self,
        runtime: Runtime,
        entries: Mapping[str, Recovery],
        memory: Memory,
        order: EvictionOrder,
    ) -> None:
        self._runtime = runtime
        self._memory = memory
        self._order = order
        self._wake_at = math.inf
        self.entries = dict(entries)
        """The gang's journal by policy, kept up to date as the look goes on."""
        self.stuck: Stuck | None = None

    async def run(self, adapter: GangAdapter, key: str) -> float | None:
        """Returns the seconds until it wants to look again."""
        subject, before, waits = subject_key(adapter.name, key), dict(self.entries), False
        self._order.take(subject)
        try:
            if eviction := await self._decide(adapter, key):
                gang, policy, step, lost = eviction
                had_notice = bool(step.evict_at) and all(loss.drain for loss in lost)
                self._order.ask(subject, gang, had_notice=had_notice)
                waits = not self._order.may_go(subject)
                if not waits:
                    await self._evict(gang, policy, step, lost)
                elif (old := before.get(policy.name)) and old.reason in (_LIMIT, _REFUSED):
                    entry = replace(self.entries[policy.name], reason=old.reason)
                    self.entries[policy.name] = replace(entry, message=old.message)
        except StatusError as error:
            if not error.outdated and error.status != 404:
                self._show_refusal(error)
            raise
        finally:
            self._order.end(subject, waits=waits)
        return (
            None if self._wake_at == math.inf else max(self._wake_at - self._runtime.clock.now(), 0)
        )

    def _show_refusal(self, error: StatusError) -> None:
        """Or else the policy's status would go on naming a step that is not being taken."""
        for name, entry in self.entries.items():
            if entry.nodes and not entry.dry_run and entry.reason != _REFUSED:
                self.entries[name] = replace(entry, reason=_REFUSED, message=str(error))

    async def _decide(self, adapter: GangAdapter, key: str) -> _Eviction | None:
        runtime = self._runtime
        source = adapter.get(runtime.cluster, key)
        active = source is not None and adapter.is_active(source)
        for name, entry in list(self.entries.items()):
            if source is None or entry.uid != source.uid or not active:
                await drain.call_off(runtime, entry)
                del self.entries[name]
        if source is None or not active:
            self._memory.forget()
            return None
        async with gang_lock(source.uid):
            gang = current_gang(runtime.cluster, source)
            return await self._look(gang) if gang else None

    async def _look(self, gang: Gang) -> _Eviction | None:
        """Does everything but evict the gang, which it leaves to the caller."""
        runtime, cluster = self._runtime, self._runtime.cluster
        running = gang.admitted_at is not None and not gang.evicting
        enforced = policy_for(cluster, gang, "Enforce") if running else None
        winner = policy_for(cluster, gang, None) if running else None
        applying = {policy.name: policy for policy in (winner, enforced) if policy}
        for name in self.entries.keys() - applying.keys():
            await self._close_entry(name, keep=name in cluster.all(TaintPolicy))
        if not running:
            self._memory.forget()
            return None
        self._memory.observe(cluster, gang, runtime.clock.now())
        last = self.entries.get(enforced.name) if enforced else None
        refused = last if last and last.reason in (_LIMIT, _REFUSED) else None
        self._memory.deadlines = {
            name: known for name, known in self._memory.deadlines.items() if name in applying
        }

        if winner and winner is not enforced:
            await self._follow(gang, winner, self._losses(gang, winner))
        lost = self._losses(gang, enforced) if enforced or gang.admitted_by_makeway else []
        step = await self._follow(gang, enforced, lost) if enforced else None
        if enforced is None and (broken := [loss for loss in lost if loss.of_hardware]):
            message = f"{describe_losses(broken)}, and no enforced TaintPolicy matches"
            runtime.events.emit(gang.source, "NodeLost", message, warning=True)
        if enforced and step and step.action in (StepKind.SWAP, StepKind.PREEMPT) and step.moves:
            await self._swap(gang, enforced, step, lost)
            return None
        entry = self.entries.get(enforced.name) if enforced else None
        if enforced and step and step.action == StepKind.EVICT:
            entry = refused or entry
        self._note_stuck(gang, lost, entry)
        if isinstance(gang.source, Workload):
            await self._report(gang.source, lost, step)
        if enforced and step and step.action == StepKind.EVICT:
            return gang, enforced, step, lost
        return None

    def _losses(self, gang: Gang, policy: TaintPolicy | None) -> list[Loss]:
        entry = self.entries.get(policy.name) if policy else None
        lost, wake_at = self._memory.losses(self._runtime, gang, policy, entry)
        self._wake(wake_at)
        return lost

    def _note_stuck(self, gang: Gang, lost: Sequence[Loss], entry: Recovery | None) -> None:
        runtime, now = self._runtime, self._runtime.clock.now()
        live = Snapshot(runtime.cluster, now=now, settings=runtime.settings)
        self.stuck = find_stuck(live, gang, self._memory, lost, entry)
        if self.stuck:
            runtime.events.emit(gang.source, STUCK, self.stuck.message, warning=True)
        if self._memory.short_since is not None and any(pod.node for pod in gang.members):
            self._wake(now + STUCK_AFTER / 3)

    def _holds(self, gang: Gang, policy: TaintPolicy, lost: Sequence[Loss]) -> bool:
        """Whether what a plan went by is still so. If not, the gang is looked at again at once."""
        runtime = self._runtime
        latest = current_gang(runtime.cluster, gang.source)
        if latest and _plan_inputs(latest) == _plan_inputs(gang):
            self._memory.observe(runtime.cluster, latest, runtime.clock.now())
            enforced = policy_for(runtime.cluster, latest, "Enforce")
            if enforced and enforced.spec == policy.spec:
                still = {(loss.place.node, loss.fault) for loss in self._losses(latest, policy)}
                if all((loss.place.node, loss.fault) in still for loss in lost):
                    return True
        self._wake(self._runtime.clock.now())
        return False

    async def _follow(
        self, gang: Gang, policy: TaintPolicy, lost: Sequence[Loss]
    ) -> RecoveryStep | None:
        """Plan under one policy, and record it. Returns the step if it is to be carried out."""
        runtime, source = self._runtime, gang.source
        if not lost:
            bound = [pod for pod in gang.members if pod.node]
            runs = bool(bound) and all(pod.phase == "Running" for pod in bound)
            # One that has only shrunk runs on, which does not show that the eviction helped.
            renewed = restarted_since_eviction(gang, self.entries.get(policy.name))
            whole = runs and self._memory.short_since is None and (renewed or not gang.elastic)
            await self._close_entry(policy.name, keep=True, whole=whole)
            return None
        acts = policy.spec.mode == "Enforce" and not runtime.settings.dry_run
        before = self.entries.get(policy.name)
        if before and before.dry_run == acts:
            # The mode has changed, and a notice that was only a dry run has warned nobody.
            await drain.call_off(runtime, before)
            before = replace(before, dry_run=not acts, evict_at=None, noticed=())
        before = before or Recovery.begin(gang.adapter.name, source, dry_run=not acts)
        since, now = (
            {node.name: node.since for node in before.nodes},
            to_datetime(self._runtime.clock.now()),
        )
        causes = {loss.place.node: loss.cause for loss in lost}
        nodes = (LostNode(name=n, cause=c, since=since.get(n, now)) for n, c in causes.items())
        entry = self.entries[policy.name] = replace(before, nodes=tuple(nodes))

        step, rest = await self._plan(gang, policy, lost, entry, acts)
        noted = replace(
            entry,
            reason=step.action.value,
            message=step.message if acts else f"dry run: {step.message}",
            evict_at=to_datetime(step.evict_at) if step.evict_at else None,
            noticed=tuple(sorted(pod.uid for pod in step.noticed)),
        )
        if acts:
            try:
                await drain.keep_notices(runtime, before, noted)
            except StatusError as error:  # the notice has not begun, so its time is not kept
                message = f"the notice could not be given: {error}"
                self.entries[policy.name] = replace(entry, reason=_REFUSED, message=message)
                runtime.events.emit(
                    source, "EvictionBlocked", _words(policy, message), warning=True
                )
                raise
        self.entries[policy.name] = noted
        self._wake(step.wake_at)
        if step.action not in (StepKind.DELAY, StepKind.GIVE_UP, StepKind.BACKOFF):
            self._wake(self._runtime.clock.now() + max(_LOOK_AGAIN, rest))
        if not acts:
            runtime.events.emit(source, "DryRun", _words(policy, noted.message))
            return None
        if step.action not in (StepKind.SWAP, StepKind.PREEMPT, StepKind.EVICT):
            reason = "NodeLost" if any(loss.of_hardware for loss in lost) else "MemberLost"
            reason = "EvictionBlocked" if step.action == StepKind.BUDGET else reason
            runtime.events.emit(source, reason, _words(policy, step.message), warning=True)
        return step

    async def _plan(
        self, gang: Gang, policy: TaintPolicy, lost: Sequence[Loss], entry: Recovery, acts: bool
    ) -> tuple[RecoveryStep, float]:
        """The next step, and how long to rest before another plan."""
        step, took = await plan_moves(
            self._runtime,
            gang,
            lambda snapshot, earlier: plan_recovery(snapshot, gang, policy, lost, entry, earlier),
            lambda step: step.moves if acts and step.action == StepKind.SWAP else (),
        )
        metrics.PLANNING_SECONDS.labels("recovery").observe(took)
        self._memory.plans_in_vain += took > _COSTLY
        return step, backoff_after(max(self._memory.plans_in_vain, 1), 4 * took, _LONGEST_REST)

    async def _swap(
        self, gang: Gang, policy: TaintPolicy, step: RecoveryStep, lost: Sequence[Loss]
    ) -> None:
        """Only the assignment is written. The Workload's own controller replaces the pods."""
        runtime, message = self._runtime, _words(policy, step.message)
        try:
            if not self._holds(gang, policy, lost):
                return
            await write_moves(runtime, gang, step.moves, message, count=False)
        finally:
            update_reservation(runtime, gang.source)
        metrics.SWAPS.inc(len({move.place.node for move in step.moves if move.assignment}))
        log.info("swapped", workload=gang.source.key, policy=policy.name, why=step.message)
        runtime.events.emit(gang.source, "Swapped", message)

    async def _evict(
        self, gang: Gang, policy: TaintPolicy, step: RecoveryStep, lost: Sequence[Loss]
    ) -> None:
        runtime, entry = self._runtime, self.entries[policy.name]

        async def wanted() -> bool:
            if not step.surplus:
                return self._holds(gang, policy, lost)
            latest = current_gang(runtime.cluster, gang.source)
            spare = latest is not None and runs_without(latest, step.surplus)
            return spare and self._holds(gang, policy, lost)

        message = _words(policy, step.message)
        groups = [EvictionGroup((pod,), message) for pod in step.surplus]
        groups = groups or [EvictionGroup(gang.pods_to_evict, message, gang)]
        request = EvictionRequest(Cause.NODE_LOST, groups, wanted)
        await runtime.executor.evict(request)
        if not gang.admitted_by_makeway and any(r.removed for r in request.results.values()):
            at = to_datetime(runtime.clock.now())
            entry = replace(entry, evictions=entry.evictions + 1, evicted_at=at)
        obstacle = request.obstacle
        if obstacle and obstacle.result == Result.LIMIT:
            limit = f"{step.message}, once --max-evictions-per-minute allows"
            entry = replace(entry, reason=_LIMIT, message=limit)
        elif obstacle and obstacle.result in BLOCKED_REASONS:
            entry = replace(entry, reason=_REFUSED, message=obstacle.message)
        self.entries[policy.name] = entry
        self._wake(runtime.clock.now() + ((obstacle and obstacle.retry_in) or _LOOK_AGAIN))
        if obstacle and obstacle.result in BLOCKED_REASONS:
            await report_not_stopped(runtime, gang, obstacle)

    async def _close_entry(self, policy: str, *, keep: bool, whole: bool = False) -> None:
        """Close an entry. The count of its evictions is kept until the gang runs whole."""
        if (entry := self.entries.get(policy)) is None:
            return
        await drain.call_off(self._runtime, entry)
        del self.entries[policy]
        if not (keep and entry.evicted_at):
            return
        if not whole or self._runtime.clock.now() < entry.evicted_at.timestamp() + _LISTED_FOR:
            self.entries[policy] = replace(
                entry,
                nodes=() if whole else entry.nodes,
                evictions=0 if whole else entry.evictions,
                reason="Recovered" if whole else "Evicted",
                message="",
                evict_at=None,
                noticed=(),
            )

    async def _report(
        self, workload: Workload, lost: Sequence[Loss], step: RecoveryStep | None
    ) -> None:
        nodes = sorted({loss.place.node for loss in lost if loss.of_hardware})
        status = replace(
            workload.status, unhealthy_nodes=tuple(UnhealthyNode(name=n) for n in nodes)
        )
        evicted = find_condition(status.conditions, EVICTED)
        if step and step.action == StepKind.BUDGET:
            reason = BLOCKED_REASONS[Result.BUDGET]
            status = set_condition(workload, status, EVICTED, False, reason, step.message)
        elif not lost and evicted and evicted.reason in BLOCKED_REASONS.values():
            message = "nothing calls for an eviction any more"
            status = set_condition(workload, status, EVICTED, False, "NotNeeded", message)
        await write_status(self._runtime, workload, with_stuck(workload, status, self.stuck))

    def _wake(self, at: float) -> None:
        self._wake_at = min(self._wake_at, at)


def _plan_inputs(gang: Gang) -> object:
    unbound = {pod.uid for pod in gang.members if not (gang.admitted_by_makeway or pod.node)}
    return gang.active, gang.admitted_at, gang.assignment, gang.replacing_nodes, unbound


def _words(policy: TaintPolicy, message: str) -> str:
    return f"TaintPolicy {policy.name}: {message}"
