"""One look at one gang: find the nodes that it has lost, and do what its TaintPolicy says."""

import asyncio
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import structlog
from msgspec.structs import replace

from makeway.controllers.eviction.gangs import BLOCKED_REASONS, stop_gang, stop_refused
from makeway.controllers.gang_state import (
    current,
    gang_lock,
    set_condition,
    update_reservation,
    write_moves,
    write_status,
)
from makeway.controllers.recovery import drain
from makeway.controllers.recovery.eviction_order import EvictionOrder
from makeway.controllers.recovery.status import subject_key
from makeway.controllers.runtime import Runtime
from makeway.kube import metrics
from makeway.kube.actions.eviction import Result
from makeway.model.gangs import Gang
from makeway.model.kueue import KueueWorkload
from makeway.model.meta import find_condition
from makeway.model.policies.taint import LostNode, Recovery, TaintPolicy
from makeway.model.units import to_datetime
from makeway.model.workloads import EVICTED, UnhealthyNode, Workload
from makeway.planning.gangs.unfilled_slots import reserve_moves, workload_owner
from makeway.planning.recovery.node_failures import (
    Loss,
    Trail,
    deadlines,
    follow,
    kueue_vacancies,
    losses,
    own_vacancies,
    policy_for,
    taint_rules,
)
from makeway.planning.recovery.planner import Action, RecoveryStep, describe_losses, plan_recovery

log = structlog.get_logger()

_LOOK_AGAIN = 5.0
_FORGIVEN_AFTER = 600.0
"""A Kueue Workload that is whole this long after an eviction starts its count afresh."""
_LIMIT, _REFUSED = "Limit", "Refused"

_Eviction = tuple[Gang, TaintPolicy, RecoveryStep, Sequence[Loss]]


@dataclass
class Memory:
    """What only watching a gang tells."""

    admission: tuple[str, float | None] = ("", None)
    deadlines: dict[str, dict[str, float]] = field(default_factory=dict)
    """When NoExecute taints outlast each member, by policy, since policies ignore other taints."""
    trail: Trail = field(default_factory=Trail)
    short: bool = False
    """Whether it is a Kueue gang of which not all members have nodes."""

    def observe(self, gang: Gang) -> None:
        admission = gang.source.uid, gang.admitted_at
        if admission != self.admission:
            self.forget()
            self.admission = admission
        self.trail = follow(self.trail, gang)
        bound = sum(bool(pod.node) for pod in gang.members)
        self.short = gang.kueue and bound < sum(pod_set.count for pod_set in gang.sets)

    def forget(self) -> None:
        self.deadlines, self.trail, self.short = {}, Trail(), False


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
        """The gang's journal by policy, kept up to date as the rescue goes."""

    async def run(self, kind: type[Workload] | type[KueueWorkload], key: str) -> float | None:
        """Returns the seconds until it wants to look again."""
        subject, before, waits = subject_key(kind is KueueWorkload, key), dict(self.entries), False
        self._order.take(subject)
        try:
            if eviction := await self._decide(kind, key):
                gang, policy, step, lost = eviction
                self._order.ask(subject, gang)
                waits = not self._order.may_go(subject)
                if not waits:
                    await self._evict(gang, policy, step, lost)
                elif (old := before.get(policy.name)) and old.reason in (_LIMIT, _REFUSED):
                    entry = replace(self.entries[policy.name], reason=old.reason)
                    self.entries[policy.name] = replace(entry, message=old.message)
        finally:
            self._order.end(subject, waits=waits)
        return (
            None if self._wake_at == math.inf else max(self._wake_at - self._runtime.clock.now(), 0)
        )

    async def _decide(
        self, kind: type[Workload] | type[KueueWorkload], key: str
    ) -> _Eviction | None:
        runtime = self._runtime
        source = runtime.cluster.all(kind).get(key)
        assert source is None or isinstance(source, Workload | KueueWorkload)
        for name, entry in list(self.entries.items()):
            if source is None or entry.uid != source.uid or not source.active:
                await drain.call_off(runtime, entry)
                del self.entries[name]
        if source is None or not source.active:
            self._memory.forget()
            return None
        async with gang_lock(source.uid):
            gang = current(runtime, source)
            return await self._look(gang) if gang else None

    async def _look(self, gang: Gang) -> _Eviction | None:
        """Does everything but evict the gang, which it leaves to the caller."""
        runtime, cluster = self._runtime, self._runtime.cluster
        running = gang.admitted_at is not None and not gang.evicting
        enforced = policy_for(cluster, gang, "Enforce") if running else None
        winner = policy_for(cluster, gang, None) if running else None
        applying = {policy.name: policy for policy in (winner, enforced) if policy}
        for name in self.entries.keys() - applying.keys():
            await self._shelve(name, keep=name in cluster.all(TaintPolicy))
        if not running:
            self._memory.forget()
            return None
        self._memory.observe(gang)
        self._memory.deadlines = {
            name: known for name, known in self._memory.deadlines.items() if name in applying
        }

        if winner and winner is not enforced:
            await self._follow(gang, winner, self._losses(gang, winner))
        lost = self._losses(gang, enforced) if enforced or not gang.kueue else []
        step = await self._follow(gang, enforced, lost) if enforced else None
        if enforced is None and lost:
            message = f"{describe_losses(lost)}, and no enforced TaintPolicy matches"
            runtime.events.emit(gang.source, "NodeLost", message, warning=True)
        if enforced and step and step.action == Action.SWAP:
            await self._swap(gang, enforced, step, lost)
            return None
        if isinstance(gang.source, Workload):
            await self._report(gang.source, lost, step)
        if enforced and step and step.action == Action.EVICT:
            return gang, enforced, step, lost
        return None

    def _losses(self, gang: Gang, policy: TaintPolicy | None) -> list[Loss]:
        runtime, memory, now = self._runtime, self._memory, self._runtime.clock.now()
        cluster, rules = runtime.cluster, taint_rules(policy, runtime.settings)
        due: dict[str, float] = {}
        if policy:
            due = deadlines(cluster, gang, rules, memory.deadlines.pop(policy.name, {}), now)
            if due:
                memory.deadlines[policy.name] = due
                self._wake(min((at for at in due.values() if at > now), default=math.inf))
        if gang.kueue:
            entry = self.entries.get(policy.name) if policy else None
            vacant = kueue_vacancies(gang, memory.trail, _still_counted(entry, gang))
        else:
            reservation = runtime.reservations.get(workload_owner(gang.source.uid))
            vacant = own_vacancies(gang, memory.trail, reservation)
        return losses(cluster, gang, vacant, rules, {u for u, at in due.items() if at <= now})

    def _holds(self, gang: Gang, policy: TaintPolicy, lost: Sequence[Loss]) -> bool:
        """Whether what a plan went by is still so. If not, the gang is looked at again at once."""
        runtime = self._runtime
        latest = current(runtime, gang.source)
        if latest and _footing(latest) == _footing(gang):
            self._memory.observe(latest)
            enforced = policy_for(runtime.cluster, latest, "Enforce")
            if enforced and enforced.spec == policy.spec:
                nodes = {loss.place.node for loss in self._losses(latest, policy)}
                if all(loss.place.node in nodes for loss in lost):
                    return True
        self._wake(self._runtime.clock.now())
        return False

    async def _follow(
        self, gang: Gang, policy: TaintPolicy, lost: Sequence[Loss]
    ) -> RecoveryStep | None:
        """Plan under one policy, and record it. Returns the step if it is to be carried out."""
        runtime, source = self._runtime, gang.source
        if not lost:
            await self._shelve(policy.name, keep=True, whole=not self._memory.short)
            return None
        acts = policy.spec.mode == "Enforce" and not runtime.settings.dry_run
        before = self.entries.get(policy.name)
        if before and before.dry_run == acts:
            # The mode has changed, and a notice that was only rehearsed has warned nobody.
            await drain.call_off(runtime, before)
            before = replace(before, dry_run=not acts, evict_at=None, noticed=())
        before = before or Recovery(
            namespace=source.namespace,
            name=source.name,
            uid=source.uid,
            kueue=gang.kueue,
            dry_run=not acts,
        )
        since, now = (
            {node.name: node.since for node in before.nodes},
            to_datetime(self._runtime.clock.now()),
        )
        causes = {loss.place.node: loss.cause for loss in lost}
        nodes = (LostNode(name=n, cause=c, since=since.get(n, now)) for n, c in causes.items())
        entry = self.entries[policy.name] = replace(before, nodes=tuple(nodes))

        step = await self._plan(gang, policy, lost, entry, acts)
        noted = replace(
            entry,
            reason=step.action.value,
            message=step.message if acts else f"dry run: {step.message}",
            evict_at=to_datetime(step.evict_at) if step.evict_at else None,
            noticed=tuple(sorted(pod.uid for pod in step.noticed)),
        )
        if acts:
            await drain.keep_notices(runtime, before, step)
        self.entries[policy.name] = noted
        self._wake(step.wake_at)
        if step.action not in (Action.DELAY, Action.GIVE_UP, Action.BACKOFF):
            self._wake(self._runtime.clock.now() + _LOOK_AGAIN)
        if not acts:
            runtime.events.emit(source, "DryRun", _words(policy, noted.message))
            return None
        if step.action not in (Action.SWAP, Action.EVICT):
            reason = "EvictionBlocked" if step.action == Action.BUDGET else "NodeLost"
            runtime.events.emit(source, reason, _words(policy, step.message), warning=True)
        return step

    async def _plan(
        self, gang: Gang, policy: TaintPolicy, lost: Sequence[Loss], entry: Recovery, acts: bool
    ) -> RecoveryStep:
        runtime, owner = self._runtime, workload_owner(gang.source.uid)
        async with runtime.reservations.lock:
            snapshot, earlier = runtime.snapshot(without=(owner,)), runtime.reservations.get(owner)
            with metrics.PLANNING_SECONDS.labels("recovery").time():
                step = await asyncio.to_thread(
                    plan_recovery, snapshot, gang, policy, lost, entry, earlier
                )
            if acts and step.action == Action.SWAP:
                runtime.reservations.reserve(
                    owner, reserve_moves(earlier, [move.assignment for move in step.moves])
                )
        return step

    async def _swap(
        self, gang: Gang, policy: TaintPolicy, step: RecoveryStep, lost: Sequence[Loss]
    ) -> None:
        """Only the assignment is written. The Workload's own controller replaces the pods."""
        runtime, message = self._runtime, _words(policy, step.message)
        try:
            if not self._holds(gang, policy, lost):
                return
            await write_moves(runtime, gang, step.moves, count=False)
        finally:
            update_reservation(runtime, gang.source)
        metrics.SWAPS.inc(len({move.place.node for move in step.moves}))
        log.info("swapped", workload=gang.source.key, policy=policy.name, why=step.message)
        runtime.events.emit(gang.source, "Swapped", message)
        going = {pod.key for pod in gang.pods_to_evict}
        for move in step.moves:
            if move.place.pod and move.place.pod.key in going:
                runtime.events.emit(move.place.pod, "Evicted", message, warning=True)

    async def _evict(
        self, gang: Gang, policy: TaintPolicy, step: RecoveryStep, lost: Sequence[Loss]
    ) -> None:
        runtime, message, count = (
            self._runtime,
            _words(policy, step.message),
            len(gang.pods_to_evict),
        )
        entry = self.entries[policy.name]
        if wait := runtime.evictor.reserve(count):
            limit = f"{step.message}, once --max-evictions-per-minute allows"
            self.entries[policy.name] = replace(entry, reason=_LIMIT, message=limit)
            self._wake(self._runtime.clock.now() + wait)
            return
        answer = await stop_gang(
            runtime, gang, "NodeFailures", message, wanted=lambda: self._holds(gang, policy, lost)
        )
        if answer.result != Result.EVICTED:
            runtime.evictor.refund(count)
            if not answer.ok:
                self.entries[policy.name] = replace(entry, reason=_REFUSED, message=answer.message)
                await stop_refused(runtime, gang, answer)
            return
        for pod in gang.pods_to_evict:
            runtime.events.emit(pod, "Evicted", message, warning=True)
        if gang.kueue:
            at = to_datetime(self._runtime.clock.now())
            self.entries[policy.name] = replace(entry, evictions=entry.evictions + 1, evicted_at=at)

    async def _shelve(self, policy: str, *, keep: bool, whole: bool = False) -> None:
        """Close an entry. What stops a Kueue Workload from being evicted in a loop is kept."""
        if (entry := self.entries.get(policy)) is None:
            return
        await drain.call_off(self._runtime, entry)
        del self.entries[policy]
        if keep and entry.evicted_at:
            forgiven_at = entry.evicted_at.timestamp() + _FORGIVEN_AFTER
            if not whole or self._runtime.clock.now() < forgiven_at:
                self.entries[policy] = replace(
                    entry,
                    nodes=() if whole else entry.nodes,
                    reason="Recovered" if whole else "Evicted",
                    message="",
                    evict_at=None,
                    noticed=(),
                )

    async def _report(
        self, workload: Workload, lost: Sequence[Loss], step: RecoveryStep | None
    ) -> None:
        nodes = sorted({loss.place.node for loss in lost})
        status = replace(
            workload.status, unhealthy_nodes=tuple(UnhealthyNode(name=n) for n in nodes)
        )
        evicted = find_condition(status.conditions, EVICTED)
        if step and step.action == Action.BUDGET:
            reason = BLOCKED_REASONS[Result.BUDGET]
            status = set_condition(workload, status, EVICTED, False, reason, step.message)
        elif not lost and evicted and evicted.reason in BLOCKED_REASONS.values():
            message = "nothing calls for an eviction any more"
            status = set_condition(workload, status, EVICTED, False, "NotNeeded", message)
        await write_status(self._runtime, workload, status)

    def _wake(self, at: float) -> None:
        self._wake_at = min(self._wake_at, at)


def _footing(gang: Gang) -> object:
    swapping = gang.kueue and gang.source.status.unhealthy_nodes
    unbound = {pod.uid for pod in gang.members if gang.kueue and not pod.node}
    return gang.active, gang.admitted_at, gang.assignment, swapping, unbound


def _still_counted(entry: Recovery | None, gang: Gang) -> list[str]:
    """Nodes lost in this admission, and those it was evicted for if it is half alive again."""
    if entry is None:
        return []
    again = entry.evictions and any(pod.unschedulable_since is not None for pod in gang.members)
    return [n.name for n in entry.nodes if again or n.since.timestamp() >= (gang.admitted_at or 0)]


def _words(policy: TaintPolicy, message: str) -> str:
    return f"TaintPolicy {policy.name}: {message}"
