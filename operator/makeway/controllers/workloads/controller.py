"""Takes each Workload through its life: pins members, moves them, and ends an admission."""

from collections import defaultdict

from makeway.controllers.eviction.request import (
    Cause,
    EvictionGroup,
    EvictionRequest,
    Result,
)
from makeway.controllers.gang_state import (
    BLOCKED_REASONS,
    may_free_room,
    member_changed,
    plan_moves,
    report_not_stopped,
    set_condition,
    update_reservation,
    write_moves,
    write_status,
)
from makeway.controllers.locks import gang_lock
from makeway.controllers.runtime import Controller, Runtime
from makeway.controllers.workloads import lifecycle
from makeway.controllers.workloads.admission import QUEUE, AdmissionController
from makeway.kube.client.http import StatusError
from makeway.kube.concurrency import gather_bounded
from makeway.model import keys
from makeway.model.backoff import backoff_after
from makeway.model.core import PauseSwitch, PodDisruptionBudget
from makeway.model.devices import ResourceClaim, ResourceSlice
from makeway.model.gangs.gang import Gang
from makeway.model.gangs.registry import current_gang, gang_from
from makeway.model.meta import Stored, epoch, find_condition, is_true, key_of
from makeway.model.node import Node
from makeway.model.owners import Job
from makeway.model.pins import pinned_affinity
from makeway.model.pod import Pod
from makeway.model.policies.preemption import PreemptionPolicy
from makeway.model.preemption import Preemption
from makeway.model.reservations import PodAssignment
from makeway.model.workloads import (
    EVICTED,
    EXTRA_PODS,
    FINISHED,
    PODS_READY,
    Workload,
    WorkloadStatus,
)
from makeway.planning.gangs.admission import admitted_reservations, hindrance
from makeway.planning.gangs.growth import places_beyond_count, released_beyond_minimum
from makeway.planning.gangs.minimum import members_short
from makeway.planning.gangs.reassignment import describe_moves
from makeway.planning.gangs.replacement import (
    ReplacementPlan,
    needs_replacements,
    plan_replacements,
)
from makeway.planning.gangs.unfilled_slots import workload_owner

_UNSETTLED = "*"
"""The key that stands for every Workload that is waiting for room or for a budget."""
_RETRY = 5.0
_GROW_AGAIN = 30.0
_LONGEST_REST = 120.0
_COSTLY = 0.1
"""A gang whose plan takes longer than this, and changes nothing, rests longer each time."""
_SECONDS_PER_MEMBER = 0.0005
"""Each look costs time for every member, so a large gang's pod events are gathered first."""


class WorkloadController(Controller):
    name = "workloads"
    watches = (
        Workload,
        Pod,
        Job,
        Node,
        ResourceClaim,
        ResourceSlice,
        PodDisruptionBudget,
        PauseSwitch,
        PreemptionPolicy,
    )

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._synced = False
        self._deleted: defaultdict[str, set[str]] = defaultdict(set)
        self._unsettled: dict[str, float] = {}
        """The Workloads that a change elsewhere may help, with how long each rests first."""
        self._in_vain: dict[str, int] = {}
        runtime.reservations.on_release(lambda _: self._room_changed())

    def changed(self, old: Stored | None, new: Stored | None) -> None:
        obj = new or old
        if isinstance(obj, Workload):
            if old is not None and (new is None or new.uid != old.uid):
                self._deleted[obj.key].add(old.uid)
            self.enqueue(obj.key)
            return
        if isinstance(obj, Pod):
            self._pod_changed(old, new)
        elif isinstance(obj, Job):
            pods = self.runtime.cluster.indexed(Pod, ("controller", obj.uid)).values()
            self._enqueue_gang_of(next(iter(pods), None))
            return
        if self._unsettled and (isinstance(obj, PauseSwitch) or may_free_room(old, new)):
            self._room_changed()

    def _room_changed(self) -> None:
        if self._unsettled:
            self.enqueue(_UNSETTLED)

    def look_at(self, kind: type[Stored], key: str) -> None:
        if kind is Workload:
            self.enqueue(key)

    def resync(self) -> None:
        runtime = self.runtime
        if not self._synced:
            self._synced = True
            for owner, reservation in admitted_reservations(runtime.cluster).items():
                runtime.reservations.reserve(owner, reservation)
        for key in runtime.cluster.all(Workload):
            self.enqueue(key)

    async def reconcile(self, key: str) -> float | None:
        if key == _UNSETTLED:
            self._wake_unsettled()
            return None
        runtime = self.runtime
        for uid in self._deleted.pop(key, ()):
            async with gang_lock(uid):
                runtime.reservations.release(workload_owner(uid))
        self._unsettled.pop(key, None)
        workload = runtime.cluster.get(Workload, key)
        if workload is None or workload.status.admission is None:
            self._in_vain.pop(key, None)
        if workload is None:
            return None
        running = workload.status.admission and not is_true(workload.status.conditions, EVICTED)
        try:
            if running and not workload.spec.active:
                return await self._deactivate(gang_from(runtime.cluster, workload))
            async with gang_lock(workload.uid):
                try:
                    return await self._advance(workload)
                finally:
                    update_reservation(runtime, workload)
        except StatusError as error:
            if error.status != 404:
                raise
            return None

    def _wake_unsettled(self) -> None:
        """Room changes all the time, so a namespace's many gangs rest as long as all of them."""
        totals: defaultdict[str, float] = defaultdict(float)
        for key, rest in self._unsettled.items():
            totals[key.partition("/")[0]] += rest
        for key, rest in self._unsettled.items():
            self.enqueue(key, delay=max(rest, min(totals[key.partition("/")[0]], _RETRY)))

    def _pod_changed(self, old: Stored | None, new: Stored | None) -> None:
        before = old if isinstance(old, Pod) and keys.WORKLOAD_LABEL in old.labels else None
        after = new if isinstance(new, Pod) and keys.WORKLOAD_LABEL in new.labels else None
        if (before or after) and member_changed(before, after):
            self._enqueue_gang_of(before)
            self._enqueue_gang_of(after)

    def _enqueue_gang_of(self, pod: Pod | None) -> None:
        if pod and (name := pod.labels.get(keys.WORKLOAD_LABEL)):
            size = len(self.runtime.cluster.indexed(Pod, ("workload", pod.namespace, name)))
            self.enqueue(key_of(pod.namespace, name), delay=size * _SECONDS_PER_MEMBER)

    async def _advance(self, seen: Workload) -> float | None:
        runtime = self.runtime
        gang = current_gang(runtime.cluster, seen)
        if gang is None or gang.source.metadata.deletion_timestamp:
            return None
        workload = gang.source
        assert isinstance(workload, Workload)
        if not gang.members and not gang.strays and not any(s.count for s in gang.sets):
            status = lifecycle.finished(workload, gang)
            await write_status(runtime, workload, status)
            runtime.events.emit(workload, "Finished", "no member is left to run")
            return None
        if gang.admitted_at is None:
            return await self._wait(workload, gang)
        if gang.evicting:
            return await self._finish_eviction(workload, gang)
        stopping = any(pod.occupies for pod_set in gang.sets for pod in pod_set.former)
        if not (gang.members or gang.strays or stopping):
            status = lifecycle.unadmitted(workload, "Incomplete", "all of its members have gone")
            await write_status(runtime, workload, status)
            return None
        return await self._keep(workload, gang) if gang.active else 0

    async def _wait(self, workload: Workload, gang: Gang) -> float | None:
        """Hand it to the admitter, or say why it is not ready for that."""
        runtime, now = self.runtime, self.runtime.clock.now()
        if is_true(workload.status.conditions, FINISHED):
            if gang.members:
                message = "new members have come"
                status = set_condition(
                    workload, workload.status, FINISHED, False, "NewRun", message
                )
                await write_status(runtime, workload, status)
            return None
        if (why := hindrance(gang, now)) is None:
            runtime.queue.add(AdmissionController.name, QUEUE)
            await self._report(workload, lifecycle.with_extra_pods(workload, gang))
            return None
        await write_status(runtime, workload, lifecycle.unadmitted(workload, *why))
        return gang.requeue_at - now if gang.requeue_at and gang.requeue_at > now else None

    async def _deactivate(self, gang: Gang) -> float | None:
        """The owner's own wish, so it needs no policy. The budgets are kept all the same."""
        runtime = self.runtime
        self._unsettled[gang.source.key] = 0

        async def wanted() -> bool:
            latest = current_gang(runtime.cluster, gang.source)
            return latest is not None and not latest.active

        group = EvictionGroup(gang.pods_to_evict, "spec.active was set to false", gang)
        request = EvictionRequest(Cause.DEACTIVATED, [group], wanted)
        await runtime.executor.evict(request)
        if (obstacle := request.obstacle) and obstacle.result in BLOCKED_REASONS:
            await report_not_stopped(runtime, gang, obstacle)
            return obstacle.retry_in or _RETRY
        return _RETRY

    async def _finish_eviction(self, workload: Workload, gang: Gang) -> float | None:
        """Evict what is left of a stopped gang, then requeue it."""
        runtime, now = self.runtime, self.runtime.clock.now()
        evicted = find_condition(workload.status.conditions, EVICTED)
        assert evicted is not None
        if not gang.pods_to_evict:
            if evicted.reason == "Deactivated":
                status = lifecycle.unadmitted(workload, "Inactive", "spec.active is false")
            else:
                status = lifecycle.requeued(workload, gang, now, "it was evicted")
            await write_status(runtime, workload, status)
            return None
        self._unsettled[workload.key] = 0
        pods = await self._still_running(gang.pods_to_evict)
        cause = next((c for c in Cause if c.gang_reason == evicted.reason), Cause.NODE_LOST)
        group = EvictionGroup(pods, evicted.message or "its Workload is stopped")
        request = EvictionRequest(cause, [group], overrides=self._overrides(pods))
        # Half a gang does no work, so the rest does not wait for the rate limit.
        await runtime.executor.evict_rest(request, limited=False)
        if (refusal := request.obstacle) is None or refusal.result == Result.HALTED:
            return _RETRY
        message = f"the rest of the Workload cannot be evicted: {refusal.message}"
        runtime.events.emit(workload, "EvictionBlocked", message, warning=True)
        if now - (epoch(evicted.last_transition_time) or 0) > runtime.settings.refusal_wait:
            # The budget returns only with ready replacements, so let those through the gate.
            status = set_condition(workload, workload.status, EVICTED, False, "Abandoned", message)
            await write_status(runtime, workload, status)
        return _RETRY

    async def _still_running(self, pods: tuple[Pod, ...]) -> list[Pod]:
        """Read afresh: an eviction or deletion of a moment ago may not show in the cache yet."""
        live = await gather_bounded(self.runtime.api.get(Pod, pod.key) for pod in pods)
        uids = {pod.uid for pod in pods}
        return [pod for pod in live if pod and pod.uid in uids and not pod.terminating]

    def _overrides(self, pods: list[Pod]) -> set[str]:
        """Only an open Preemption, which no tenant can write, says that a budget may be broken."""
        uids = {pod.uid for pod in pods}
        return {
            victim.uid
            for record in self.runtime.cluster.indexed(Preemption, "open").values()
            for victim in record.status.victims
            if victim.overrides_budget and victim.uid in uids
        }

    async def _keep(self, workload: Workload, gang: Gang) -> float | None:
        runtime = self.runtime
        refusal = await self._evict_strays(workload, gang)
        if not runtime.settings.dry_run and await self._shrink(workload, gang):
            return None
        plan = ReplacementPlan()
        if needs_replacements(gang) and not runtime.settings.dry_run:
            plan = await self._plan(gang)
        if plan.withdraw:
            why = "its room was lost before any member started"
            await write_status(
                runtime, workload, lifecycle.requeued(workload, gang, self.runtime.clock.now(), why)
            )
            runtime.events.emit(workload, "Requeued", why, warning=True)
            return None
        if plan.moves:
            reason, message = _describe(plan)
            await write_moves(runtime, gang, plan.moves, message, count=reason != "Placed")
            runtime.events.emit(workload, reason, message)
            return None
        if plan.pins:
            await self._pin(workload, plan.pins)
            return 0
        status = lifecycle.with_readiness(runtime.snapshot(), workload, gang, plan, refusal)
        await self._report(workload, status)
        if gang.strays:
            self._unsettled.setdefault(workload.key, 0)
        if workload.key not in self._unsettled:
            return None
        soonest = _RETRY if gang.strays or plan.stuck else 1
        wait = soonest if gang.strays or members_short(gang) else _GROW_AGAIN
        return max(wait, min(5 * self._unsettled[workload.key], _LONGEST_REST))

    async def _report(self, workload: Workload, status: WorkloadStatus) -> None:
        await write_status(self.runtime, workload, status)
        if (extra := find_condition(status.conditions, EXTRA_PODS)) and extra.status == "True":
            self.runtime.events.emit(workload, EXTRA_PODS, extra.message or "", warning=True)

    async def _shrink(self, workload: Workload, gang: Gang) -> bool:
        """Give up the empty places that a lower `count` or `minCount` does without, if any."""
        changes = places_beyond_count(gang)
        if not (changes or released_beyond_minimum(gang)):
            return False
        message = f"removing {describe_moves(changes)}: count was lowered"
        await write_moves(self.runtime, gang, changes, message, count=False)
        if changes:
            self.runtime.events.emit(workload, "Shrunk", message)
        return True

    async def _plan(self, gang: Gang) -> ReplacementPlan:
        key = gang.source.key
        self._unsettled[key] = 0
        plan, took = await plan_moves(
            self.runtime,
            gang,
            lambda snapshot, earlier: plan_replacements(snapshot, gang, earlier),
            lambda plan: plan.moves,
        )
        tries = self._in_vain.pop(key, 0) + 1
        if took > _COSTLY and not (plan.pins or plan.moves or plan.preempting):
            self._in_vain[key] = tries
        self._unsettled[key] = backoff_after(self._in_vain.get(key, 1), 4 * took, _LONGEST_REST)
        return plan

    async def _evict_strays(self, workload: Workload, gang: Gang) -> str:
        """Evict the pods whose places have moved. Returns the refusal, if there is one."""
        if not gang.strays:
            return ""
        assert workload.status.admission
        message = workload.status.admission.last_move or "its place in the Workload has moved"
        group = EvictionGroup(await self._still_running(gang.strays), message)
        request = EvictionRequest(Cause.SWAP, [group])
        await self.runtime.executor.evict_rest(request, limited=True)
        return request.obstacle.message if request.obstacle else ""

    async def _pin(self, workload: Workload, assignments: tuple[PodAssignment, ...]) -> None:
        """Pin, stamp and ungate each member in one write, so that it is never ungated alone."""

        async def pin(assignment: PodAssignment) -> None:
            required = pinned_affinity(assignment.pod, assignment.node)
            body = {
                "metadata": {"annotations": {keys.ADMITTED_BY: workload.stamp}},
                "spec": {
                    "affinity": {
                        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}
                    },
                    "schedulingGates": [{"$patch": "delete", "name": keys.WORKLOAD_GATE}],
                },
            }
            try:
                await self.runtime.api.patch(assignment.pod, body, style="strategic")
            except StatusError as error:
                if error.status != 404:
                    raise

        try:
            await gather_bounded(map(pin, assignments))
        except StatusError as error:
            message = f"a member could not be let through the gate: {error}"
            self.runtime.events.emit(workload, "PinFailed", message, warning=True)
            status = set_condition(
                workload, workload.status, PODS_READY, False, "PinFailed", message
            )
            await write_status(self.runtime, workload, status)
            raise


def _describe(plan: ReplacementPlan) -> tuple[str, str]:
    """The reason and message of the Event for its moves."""
    moves, why = describe_moves(plan.moves), "it cannot bind where it was assigned"
    if not any(move.place.node for move in plan.moves):
        return "Placed", f"assigning {moves}"
    if plan.preempting:
        return "Moved", f"moving {moves} into room that a preemption is to make: {why}"
    if any(move.assignment for move in plan.moves):
        return "Moved", f"moving {moves}: {why}"
    return "Shrunk", f"removing {moves}, which leaves the Workload its minimum: {why}"
