"""Takes the placement gate off every pod that has it, after nominating its best node if it can."""

import asyncio
import time
from collections.abc import Sequence
from random import Random

import structlog

from makeway.controllers.placement.spread_order import SpreadOrder
from makeway.controllers.runtime import Controller, Runtime
from makeway.fit.spread import hard_constraints
from makeway.kube import metrics
from makeway.kube.actions.gates import ungate
from makeway.kube.client.http import StatusError, Unreachable
from makeway.model import keys
from makeway.model.cluster import Cluster
from makeway.model.core import PauseSwitch
from makeway.model.meta import Stored
from makeway.model.pod import Pod
from makeway.model.policies.placement import PlacementPolicy, winning_policy
from makeway.model.reservations import Reservation
from makeway.planning.placement.node_scoring import Preference, Rankings, preference_of
from makeway.planning.placement.nomination import Placement, PlacementOutcome, Placer

log = structlog.get_logger()

PATIENCE = 120
"""Seconds from its creation that a pod may wait for other gates, or for its turn.

Bounded, since another controller may be waiting for its gate to be the last too.
"""
RESERVATION_SECONDS = 30
"""After this the nomination alone stands for the pod's room."""

_WAITED_TOO_LONG = "it waited too long for other gates, or for pods that it is spread with"
_BATCH = "gated"
_BATCH_SIZE = 256
_PLANNING_SECONDS = 0.1
"""A batch ends early after this long: preemptions wait for the same lock."""
_WRITES_IN_FLIGHT = 32
_NOMINATION_TIMEOUT = 5
_RETRY_SECONDS = 2


def _owner(uid: str) -> str:
    return f"placement/{uid}"


def _gated(pod: Pod) -> bool:
    return keys.PLACEMENT_GATE in pod.gates and pod.waiting


def _has_to_wait(pod: Pod) -> bool:
    """Whether it must not be nominated before other gates, or its siblings, are out of the way."""
    return len(pod.gates) > 1 or bool(hard_constraints(pod.needs))


def _undecided(uid: str, pod: Stored | None) -> bool:
    """Whether the pod of that UID is still there, and the scheduler has yet to answer for it."""
    if not (isinstance(pod, Pod) and pod.uid == uid and pod.waiting):
        return False
    return _gated(pod) or pod.unschedulable_since is None


class PlacementController(Controller):
    """All gated pods share one queue key, so those that arrive during a batch form the next."""

    name = "placement"
    workers = 1
    watches = (Pod, PlacementPolicy, PauseSwitch)

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._due: dict[str, float] = {}
        """When to look at each gated pod, by key."""
        self._reserved: dict[str, float] = {}
        """When each reservation lapses, by pod UID, earliest first."""
        self._spread_order = SpreadOrder()
        self._rankings = Rankings()
        self._random = Random()
        self._writes = asyncio.Semaphore(_WRITES_IN_FLIGHT)

    def changed(self, old: Stored | None, new: Stored | None) -> None:
        if not isinstance(new or old, Pod):
            self._due = dict.fromkeys(self._due, 0.0)
            self.enqueue(_BATCH)
            return
        if old is not None and not _undecided(old.uid, new):
            self._release(old.uid)
            self._end_turn(old.uid)
        if isinstance(new, Pod) and _gated(new):
            self._due[new.key] = 0.0
            self.enqueue(_BATCH)

    def resync(self) -> None:
        for pod in self.runtime.cluster.indexed(Pod, "waiting").values():
            if _gated(pod):
                self._due[pod.key] = 0.0
        self.enqueue(_BATCH)

    async def reconcile(self, key: str) -> float | None:
        self._release_lapsed()
        if pods := self._next_batch():
            placements = await self._plan(pods)
            # Every nomination goes before any gate: the scheduler must know of them when it meets
            # the pods that found no room, or those would take the preferred nodes first.
            placements = await asyncio.gather(*map(self._nominate, placements))
            await asyncio.gather(*map(self._ungate, placements))
        wake = min((*self._due.values(), *self._reserved.values()), default=None)
        return None if wake is None else max(0.0, wake - time.time())

    def _next_batch(self) -> list[Pod]:
        """The pods whose gate is to go now, highest priority first."""
        cluster, now = self.runtime.cluster, time.time()
        due = []
        for key in [key for key, at in self._due.items() if at <= now]:
            pod = cluster.pods.get(key)
            if pod is not None and _gated(pod):
                due.append(pod)
            else:
                del self._due[key]
        batch: list[Pod] = []
        for pod in sorted(due, key=lambda pod: (-pod.priority, pod.created)):
            if until := self._waits_until(pod, now):
                self._due[pod.key] = until
            elif len(batch) < _BATCH_SIZE:
                batch.append(pod)
        return batch

    def _waits_until(self, pod: Pod, now: float) -> float | None:
        deadline = pod.created + PATIENCE
        if not _has_to_wait(pod) or now >= deadline:
            return None
        if self._preference(self.runtime.cluster, pod) is None:
            return None
        if len(pod.gates) > 1:
            return deadline
        turn_ends = self._spread_order.take(pod, now)
        return turn_ends and min(turn_ends, deadline)

    def _preference(self, cluster: Cluster, pod: Pod) -> Preference | None:
        settings = self.runtime.settings
        if settings.dry_run or cluster.paused:
            return None
        policies = cluster.all(PlacementPolicy).values()
        policy = winning_policy(policies, pod, cluster.namespace_labels(pod.namespace), "Enforce")
        return preference_of(pod, policy, settings) if policy else None

    async def _plan(self, pods: Sequence[Pod]) -> list[Placement]:
        """Places the first pods, as many as time allows, and reserves their room."""
        reservations = self.runtime.reservations
        async with reservations.lock:
            snapshot = self.runtime.snapshot(without={_owner(pod.uid) for pod in pods})
            placer = Placer(snapshot, self._rankings, self._random)
            with metrics.PLANNING_SECONDS.labels("placement").time():
                placements = await asyncio.to_thread(self._place, placer, snapshot.cluster, pods)
            for placement in placements:
                pod = placement.pod
                self._release(pod.uid)
                current = self.runtime.cluster.pod(pod.key, pod.uid)
                if placement.assignment and current and current.waiting:
                    reservation = Reservation(
                        priority=pod.priority, assignments=(placement.assignment,)
                    )
                    reservations.reserve(_owner(pod.uid), reservation)
                    self._reserved[pod.uid] = time.time() + RESERVATION_SECONDS
        return placements

    def _place(self, placer: Placer, cluster: Cluster, pods: Sequence[Pod]) -> list[Placement]:
        # The first pod pays for the world and the ranking, so the clock starts after it.
        placements = [self._place_one(placer, cluster, pods[0])]
        deadline = time.monotonic() + _PLANNING_SECONDS
        for pod in pods[1:]:
            if time.monotonic() > deadline:
                break
            placements.append(self._place_one(placer, cluster, pod))
        return placements

    def _place_one(self, placer: Placer, cluster: Cluster, pod: Pod) -> Placement:
        try:
            preference = self._preference(cluster, pod)
            if preference is None:
                return Placement(pod, PlacementOutcome.NOT_STEERED)
            if _has_to_wait(pod) and not self._spread_order.held_by(pod.uid):
                return Placement(pod, PlacementOutcome.NOT_STEERED, message=_WAITED_TOO_LONG)
            return placer.place(pod, preference)
        except Exception:
            log.exception("placement failed", pod=pod.key)
            return Placement(
                pod, PlacementOutcome.FAILED, message="planning failed, as makeway's log shows"
            )

    async def _nominate(self, placement: Placement) -> Placement:
        """Also clears a nomination that an earlier try, cut short by a restart, left behind."""
        pod = placement.pod
        node = placement.assignment.node if placement.assignment else ""
        if node == pod.nominated_node:
            return placement
        body = {"status": {"nominatedNodeName": node or None}}
        try:
            async with self._writes, asyncio.timeout(_NOMINATION_TIMEOUT):
                await self.runtime.api.patch(pod, body, subresource="status")
        except (StatusError, Unreachable, TimeoutError) as error:
            self._release(pod.uid)
            cause = str(error) or "no answer in time"
            return Placement(
                pod, PlacementOutcome.FAILED, message=f"the nomination failed: {cause}"
            )
        return placement

    async def _ungate(self, placement: Placement) -> None:
        pod = self.runtime.cluster.pod(placement.pod.key, placement.pod.uid)
        if pod is None:
            return
        try:
            async with self._writes:
                await ungate(self.runtime.api, pod, keys.PLACEMENT_GATE)
        except (StatusError, Unreachable, TimeoutError) as error:
            self._due[pod.key] = time.time() + _RETRY_SECONDS
            if not (isinstance(error, StatusError) and error.status == 404):
                message = f"Gate {keys.PLACEMENT_GATE} could not be removed yet: {error}"
                self.runtime.events.emit(pod, "UngateFailed", message, warning=True)
            return
        if placement.verdict not in (
            PlacementOutcome.NOMINATED,
            PlacementOutcome.PREFERRED_NODES_FULL,
        ):
            self._end_turn(pod.uid)  # Its siblings will fare the same, wherever it lands.
        self._report(placement)

    def _report(self, placement: Placement) -> None:
        # A nomination shows on the pod itself, and an Event for each would be a third write.
        pod, verdict = placement.pod, placement.verdict
        metrics.PLACEMENTS.labels(verdict).inc()
        if placement.message:
            message = f"Left to the scheduler: {placement.message}"
            self.runtime.events.emit(
                pod, verdict, message, warning=verdict is PlacementOutcome.FAILED
            )

    def _end_turn(self, uid: str) -> None:
        if waiting := self._spread_order.end(uid):
            self._due.update(dict.fromkeys(waiting, 0.0))
            self.enqueue(_BATCH)

    def _release_lapsed(self) -> None:
        now = time.time()
        for uid in [uid for uid, lapses in self._reserved.items() if lapses <= now]:
            self._release(uid)

    def _release(self, uid: str) -> None:
        if self._reserved.pop(uid, None) is not None:
            self.runtime.reservations.release(_owner(uid))
