"""Says when each waiting pod or gang is planned for, highest priority first, and why it waits."""

import asyncio
import math
from collections import Counter
from collections.abc import Iterable
from functools import partial

from makeway.controllers.preemption.blocked_counts import BlockedCounts
from makeway.controllers.preemption.create import PreemptionCreator
from makeway.controllers.preemption.planning import PLANNING, POD, planning_key
from makeway.controllers.preemption.policy_status import update_policy_status
from makeway.controllers.preemption.queueing_hints import WATCHED, hints_for
from makeway.controllers.preemption.unschedulable_queue import (
    ANY_PRIORITY,
    ANYWHERE,
    Topic,
    UnschedulableQueue,
    WaiterGroup,
)
from makeway.controllers.runtime import Controller, Runtime
from makeway.kube import metrics
from makeway.model.backoff import backoff_after
from makeway.model.core import PauseSwitch, PriorityClass
from makeway.model.gangs.registry import ADAPTER_NAMED, GANG_KINDS, adapter_of, workload_of
from makeway.model.meta import Object, Stored
from makeway.model.pod import Pod
from makeway.model.policies.preemption import PreemptionPolicy
from makeway.model.preemption import Preemption
from makeway.model.reasons import Code, summarize
from makeway.model.reservations import Reservation
from makeway.planning.preemption.plan import Decision, Outcome
from makeway.planning.preemption.planner import prepare
from makeway.planning.preemption.preemptor import Preemptor, find_preemptor, preemptor_for

_THOROUGH = "planning-thorough"
_CROWDED = "planning-crowded"
CHORES = "planning-chores"
# The other chores are keyed by policy, and no policy can have these names.
_HINTS, _GAUGE, _PREPARE = "/hints", "/gauge", "/prepare"

_CROWD = 100
_PLANS_BEFORE_SLOW_LANE = 3
"""In a crowd of waiters, one that was planned for this often moves to a lane with one worker, so
that a newcomer has at most one such plan ahead of it."""
_PLANS_BEFORE_BACKOFF = 20
"""Any that was planned for this often rests between plans."""
_REST = 2.0
_CROWD_REST = 4
"""A crowd rests this many times as long as planning for all of it takes."""
_LONGEST_REST = 30.0
_REPLAN_AFTER = 600
_COSTLY = 0.5
"""After a plan that took this many seconds and found nothing, the rest doubles each time."""
_LISTED_BY = 3
"""A waiter shows in the status of this many policies at most, the first by name."""
_SILENT = (
    Code.PLAN_CHANGED,
    Code.SCHEDULER_PREEMPTS,
    Code.ROOM_COMING,
    Code.GATED,
    Code.INCOMPLETE,
    Code.BACKOFF,
)


def _scheduling_inputs(pod: Pod) -> object:
    """All of a waiting pod that a decision depends on."""
    return pod.uid, pod.needs, pod.label_key, pod.gates, pod.claim_statuses, pod.unschedulable_since


def _inputs(preemptor: Preemptor) -> object:
    source = preemptor.source
    generation = 0 if isinstance(source, Pod) else source.metadata.generation
    return generation, [_scheduling_inputs(pod) for pod in preemptor.pods]


def _costly_rest(group: WaiterGroup) -> float:
    """A change seldom helps a request that is too complex to decide, so that rests longest."""
    if not group.costly_plans:
        return 0
    longest = _REPLAN_AFTER if group.decision.blocked_by(Code.TOO_COMPLEX) else _LONGEST_REST
    return backoff_after(group.costly_plans, group.took, longest)


class PendingController(Controller):
    """Keyed by `pod/namespace/name`, or likewise by the name of a gang's adapter."""

    name = PLANNING
    workers = 4
    """They plan one at a time, so each further worker is a further plan ahead of a newcomer."""
    watches = (*WATCHED, PriorityClass)

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._waiters = UnschedulableQueue(runtime.settings.hold_taint_key)
        self._limited: dict[str, tuple[int, str]] = {}
        """Those held back by a limit on open Preemptions, with their priority and namespace."""
        self._creator = PreemptionCreator(runtime, self._waiters)
        self._times_planned: Counter[str] = Counter()
        self._blocked = BlockedCounts(runtime)
        self._gauged: set[str] = set()
        runtime.queue.register(_THOROUGH, partial(self._plan, thorough=True), 2)
        runtime.queue.register(_CROWDED, self.reconcile, 1)
        runtime.queue.register(CHORES, self._chore, 3)
        runtime.reservations.on_release(self._released)

    def changed(self, old: Stored | None, new: Stored | None) -> None:
        obj = new or old
        if isinstance(obj, Pod):
            if not (obj.node and isinstance(old, Pod) and old.node):
                self._pod_changed(old if isinstance(old, Pod) else None, obj, new is not None)
        elif isinstance(obj, GANG_KINDS):
            self._consider(obj)
        elif isinstance(obj, Preemption) and not (new and obj.open):
            self._wake_limited()
            if preemptor := find_preemptor(self.runtime.cluster, obj.spec.preemptor):
                self._consider(preemptor.source)
        elif isinstance(obj, PriorityClass):
            self._report()
            return
        hold_key = self.runtime.settings.hold_taint_key
        by_administrator = isinstance(obj, PreemptionPolicy | PauseSwitch)
        for hint in hints_for(self.runtime.cluster, old, new, hold_key):
            self._hint(*hint)
            if hint[0] == Topic.EVERYTHING:
                self._consider_all()
                self.runtime.queue.add(CHORES, _PREPARE, delay=1)
                self._report(at_once=by_administrator)
                if by_administrator:
                    self._end_costly_rests()

    def look_at(self, kind: type[Stored], key: str) -> None:
        source = self.runtime.cluster.pods.get(key) if kind is Pod else None
        if source and planning_key(source) not in self._waiters.by_member:
            self._consider(source)

    def reconsider(self) -> None:
        self._hint(Topic.EVERYTHING)
        self._end_costly_rests()
        self._report()

    def resync(self) -> None:
        for group in list(self._waiters.groups.values()):
            if group.decided_at < self.runtime.clock.now() - _REPLAN_AFTER:
                self._wake(group)
        self._consider_all()
        self._report(at_once=True)
        self.runtime.queue.add(CHORES, _PREPARE, delay=1)

    async def reconcile(self, key: str) -> float | None:
        return await self._plan(key, thorough=False)

    async def _plan(self, key: str, *, thorough: bool) -> float | None:
        self._limited.pop(key, None)
        try:
            return await self._serve(key, thorough)
        finally:
            self._wake_limited()

    async def _serve(self, key: str, thorough: bool) -> float | None:
        preemptor = self._preemptor(key)
        policies = self._creator.policies_for(preemptor) if preemptor else None
        if preemptor is None or not policies:
            self._forget(key)
            return None
        policies = frozenset(sorted(policies)[:_LISTED_BY])
        known = self._waiters.by_member.get(key)
        if known and known.costly_plans and known.inputs == _inputs(preemptor):
            if self.runtime.clock.now() < known.decided_at + _costly_rest(known):
                self._wake(known)
                return None
            if not thorough:  # which plans without keeping the others waiting
                self.runtime.queue.add(_THOROUGH, key, priority=preemptor.priority)
                return None
        self._times_planned[key] += 1
        group = self._waiters.twins_of(preemptor, self.runtime.clock.now())
        if group is None:
            began = self.runtime.clock.monotonic()
            with self._waiters.recording() as missed:
                decision = await self._creator.serve(preemptor, thorough=thorough)
            if decision is None:
                self.runtime.queue.add(_THOROUGH, key, priority=preemptor.priority)
                return None
            if self._creator.busy_with(preemptor):
                # Or else a burst would let lower priorities plan first, only to displace them.
                self.runtime.queue.waive(self.name, key)
                self._forget(key)
                return None
            cluster = self.runtime.cluster
            group = self._waiters.add(
                key, preemptor, decision, policies, cluster, self.runtime.clock.now()
            )
            if not group.took:
                group.took = self.runtime.clock.monotonic() - began
                in_vain = decision.outcome == Outcome.BLOCKED and decision.wake_at is None
                costly = thorough and group.took >= _COSTLY  # a quick one may only have queued
                if in_vain and costly and not decision.blocked_by(Code.LIMIT):
                    group.costly_plans = (known.costly_plans if known else 0) + 1
                    group.inputs = _inputs(preemptor)
            if decision.blocked_by(Code.LIMIT) and decision.wake_at is None:
                self._limited[key] = preemptor.priority, preemptor.source.namespace
            elif self._waiters.woken(cluster, missed, only=group):
                self._wake(group)
        self._waiters.join(key, group)
        if (reasons := group.decision.reasons) and reasons[0].code not in _SILENT:
            self._blocked.count(preemptor, policies, reasons[0].code)
        self._report(group.policies | known.policies if known else group.policies)
        self._tell(preemptor, group.decision)
        if group.rests_until < math.inf:
            self._after_rest(key, group)
        if (delay := self._next_look(key, group.decision)) is not None:
            self.enqueue(key, priority=preemptor.priority, delay=delay)
        return None

    def _preemptor(self, key: str) -> Preemptor | None:
        cluster = self.runtime.cluster
        kind, _, name = key.partition("/")
        source = cluster.pods.get(name) if kind == POD else ADAPTER_NAMED[kind].get(cluster, name)
        if source is None:
            return None
        preemptor = preemptor_for(cluster, source)
        if preemptor.source is not source:
            self._consider(preemptor.source)
            return None
        for pod in preemptor.gang.outsiders if preemptor.gang else ():
            if pod.waiting and planning_key(pod) not in self._waiters.by_member:
                self.enqueue(planning_key(pod), priority=pod.priority)
        if preemptor.meets_the_scheduler and not any(p.unschedulable_since for p in preemptor.pods):
            return None
        return preemptor if preemptor.pods and not preemptor.admitted else None

    def _next_look(self, key: str, decision: Decision) -> float | None:
        if decision.outcome == Outcome.FITS:
            # The scheduler is about to agree, or the cache is about to show why it does not.
            return backoff_after(self._times_planned[key], 0.5, 30)
        return (
            None
            if decision.wake_at is None
            else max(decision.wake_at - self.runtime.clock.now(), 0.01)
        )

    def _tell(self, preemptor: Preemptor, decision: Decision) -> None:
        if decision.reasons and decision.reasons[0].code not in _SILENT:
            causes = summarize(decision.reasons, preemptor.source.namespace)
            message = f"{decision.reasons[0].code}: {causes}"
            self.runtime.events.emit(preemptor.source, "PreemptionBlocked", message, warning=True)

    def _pod_changed(self, old: Pod | None, pod: Pod, exists: bool) -> None:
        if not (exists and pod.waiting):
            self._forget(planning_key(pod))
            if workload := workload_of(self.runtime.cluster, pod):
                self._consider(workload)
        elif old is None or _scheduling_inputs(old) != _scheduling_inputs(pod):
            self._consider(pod)

    def _consider(self, source: Pod | Object) -> None:
        cluster = self.runtime.cluster
        if not cluster.all(PreemptionPolicy) and not self._waiters.by_member:
            return
        if not isinstance(source, Pod):
            self.enqueue(
                planning_key(source),
                priority=adapter_of(source).priority(cluster, source),
                delay=0.05,
            )
        elif workload := workload_of(cluster, source):
            self.enqueue(planning_key(workload), priority=source.priority, delay=0.05)
        elif source.waiting and source.unschedulable_since is not None:
            self.enqueue(planning_key(source), priority=source.priority)

    def _consider_all(self) -> None:
        for pod in self.runtime.cluster.indexed(Pod, "waiting").values():
            workload = workload_of(self.runtime.cluster, pod)
            if planning_key(workload or pod) not in self._waiters.by_member:
                self._consider(pod)

    def _released(self, reservation: Reservation) -> None:
        for assignment in reservation.assignments:
            self._hint(Topic.DEPARTURES, assignment.node, reservation.priority)
        if reservation.victims:
            self._hint(Topic.BUDGETS)

    def _hint(self, topic: Topic, node: str = ANYWHERE, priority: int = ANY_PRIORITY) -> None:
        if self._waiters.hint(topic, node, priority):
            self.runtime.queue.add(CHORES, _HINTS, delay=0.05)

    def _wake(self, group: WaiterGroup) -> None:
        """Waiters keep their priority order, unless planning for them would hold up the rest."""
        rest = max(self._rest(group), _costly_rest(group))
        group.rests_until = min(group.rests_until, group.decided_at + rest)
        for member in group.members:
            self._after_rest(member, group)

    def _end_costly_rests(self) -> None:
        for group in [each for each in self._waiters.groups.values() if each.costly_plans]:
            group.costly_plans = 0
            self._wake(group)

    def _rest(self, group: WaiterGroup) -> float:
        in_vain = min((self._times_planned[member] for member in group.members), default=0)
        if len(self._waiters.by_member) <= _CROWD:
            return _REST if in_vain > _PLANS_BEFORE_BACKOFF else 0
        rest = _CROWD_REST * group.took
        if in_vain <= _PLANS_BEFORE_SLOW_LANE:  # long enough for its twins to share the decision
            return min(rest, _REST)
        return min(max(rest * len(self._waiters.groups), _REST), _LONGEST_REST)

    def _after_rest(self, member: str, group: WaiterGroup) -> None:
        crowded = (
            self._times_planned[member] > _PLANS_BEFORE_SLOW_LANE
            and len(self._waiters.by_member) > _CROWD
        )
        lane, delay = (
            _CROWDED if crowded else self.name,
            max(group.rests_until - self.runtime.clock.now(), 0),
        )
        self.runtime.queue.add(lane, member, priority=group.priority, delay=delay)

    def _wake_limited(self) -> None:
        """Wake the first in line. When it has been decided, it wakes the next."""
        full = self._creator.full_namespaces() if self._limited else None
        if full is None:
            return
        in_line = (
            (key, p) for key, (p, namespace) in self._limited.items() if namespace not in full
        )
        if first := max(in_line, key=lambda item: item[1], default=None):
            del self._limited[first[0]]
            self.enqueue(first[0], priority=first[1])

    def _forget(self, key: str) -> None:
        self._limited.pop(key, None)
        self._times_planned.pop(key, None)
        if group := self._waiters.by_member.get(key):
            self._waiters.forget(key)
            self._report(group.policies)

    def _report(self, policies: Iterable[str] | None = None, *, at_once: bool = False) -> None:
        """Bring the status of these policies up to date, or that of all."""
        if policies is None:
            policies = self.runtime.cluster.all(PreemptionPolicy)
        for key in (_GAUGE, *policies):
            self.runtime.queue.add(CHORES, key, delay=0 if at_once else 0.5)

    async def _chore(self, key: str) -> None:
        if key == _HINTS:
            for group in self._waiters.woken(self.runtime.cluster):
                self._wake(group)
        elif key == _PREPARE:
            await asyncio.to_thread(prepare, self.runtime.snapshot())
        elif key == _GAUGE:
            counts = self._waiters.by_reason()
            self._gauged.update(counts)
            for reason in self._gauged:
                metrics.WAITERS.labels(reason).set(counts[reason])
        else:
            await update_policy_status(self.runtime, self._waiters, self._blocked, key)
