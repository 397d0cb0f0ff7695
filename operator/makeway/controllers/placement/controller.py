"""Takes the placement gate off every pod that has it, after nominating its best node if it can."""

import asyncio
import math
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

import structlog

from makeway.controllers.placement.fair_share import FairShare
from makeway.controllers.placement.spread_order import SpreadOrder
from makeway.controllers.runtime import Controller, Runtime
from makeway.fit.spread import hard_constraints
from makeway.kube import metrics
from makeway.kube.actions.gates import ungate
from makeway.kube.client.http import StatusError, Unreachable
from makeway.kube.concurrency import gather_bounded
from makeway.model import keys
from makeway.model.cluster import Cluster, NodeState
from makeway.model.core import PauseSwitch
from makeway.model.meta import Stored
from makeway.model.pod import Pod
from makeway.model.policies.placement import PlacementPolicy, winning_policy
from makeway.model.reservations import PodAssignment, Reservation
from makeway.planning.placement.node_scoring import Preference, preference_of
from makeway.planning.placement.nomination import (
    Placement,
    PlacementCache,
    PlacementOutcome,
    PlacementPlanner,
    place_replacement,
)
from makeway.planning.snapshot import Snapshot

log = structlog.get_logger()

PATIENCE = 120
"""Seconds from its creation that a pod may wait for other gates, or for its siblings.

Bounded, since another controller may be waiting for its gate to be the last too.
"""
RESERVATION_SECONDS = 30
"""After this the nomination alone stands for the pod's room."""

_WAITED_TOO_LONG = "it waited too long for other gates, or for pods that it is spread with"
_DEPEND_ON_SIBLINGS = (
    PlacementOutcome.NOMINATED,
    PlacementOutcome.PREFERRED_NODES_FULL,
    PlacementOutcome.NO_ROOM,
)
_BATCH = "gated"
_BATCH_SIZE = 256
_PLANNING_SECONDS = 0.1
"""A batch ends early after this long: preemptions wait for the same lock."""
_NOMINATION_TIMEOUT = 5
_RETRY_SECONDS = 2
_NEW_SECONDS = 5
_REPLAN_SECONDS = 0.1
"""How often a new pod is planned again while it waits for its claims, or for a target."""


class _Reserved(NamedTuple):
    until: float
    assignment: PodAssignment
    planned_on: NodeState


def placement_owner(uid: str) -> str:
    """The name under which a nominated pod's room is reserved."""
    return f"placement/{uid}"


def _cause(error: Exception) -> str:
    return str(error) or "no answer in time"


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
        self._reserved: dict[str, _Reserved] = {}
        """By pod UID."""
        self._spread_order = SpreadOrder()
        self._fair_share = FairShare()
        self._cache = PlacementCache()
        self._random = Random()

    def changed(self, old: Stored | None, new: Stored | None) -> None:
        if not isinstance(new or old, Pod):
            self._due = dict.fromkeys(self._due, 0.0)
            self.enqueue(_BATCH)
            return
        if old is not None and not _undecided(old.uid, new):
            self._release(old.uid)
            self._let_siblings_go(old.uid)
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
        if pods := self._ready_pods():
            placements = await self._plan(pods)
            # Every nomination goes before any gate: the scheduler must know of them when it meets
            # the pods that found no room, or those would take the preferred nodes first.
            placements = await gather_bounded(map(self._nominate, placements))
            await gather_bounded(map(self._ungate, placements))
        wake = min(
            (*self._due.values(), *(each.until for each in self._reserved.values())), default=None
        )
        return None if wake is None else max(0.0, wake - self.runtime.clock.now())

    def _ready_pods(self) -> list[Pod]:
        """The pods whose gate may go now, highest priority first."""
        cluster, now = self.runtime.cluster, self.runtime.clock.now()
        due = []
        for key in [key for key, at in self._due.items() if at <= now]:
            pod = cluster.pods.get(key)
            if pod is not None and _gated(pod):
                due.append(pod)
            else:
                del self._due[key]
        ready = []
        for pod in sorted(due, key=lambda pod: (-pod.priority, pod.created)):
            if until := self._waits_until(pod, now):
                self._due[pod.key] = until
            else:
                ready.append(pod)
        return ready

    def _waits_until(self, pod: Pod, now: float) -> float | None:
        deadline = pod.created + PATIENCE
        if not _has_to_wait(pod) or now >= deadline:
            return None
        if self._preference(self.runtime.cluster, pod) is None:
            return None
        if len(pod.gates) > 1:
            return deadline
        until = self._spread_order.try_start(pod, now)
        return until and min(until, deadline)

    def _preference(self, cluster: Cluster, pod: Pod) -> Preference | None:
        settings = self.runtime.settings
        if settings.dry_run or cluster.paused:
            return None
        policies = cluster.all(PlacementPolicy).values()
        policy = winning_policy(policies, pod, cluster.namespace_labels(pod.namespace), "Enforce")
        return preference_of(pod, policy, settings) if policy else None

    async def _plan(self, pods: Sequence[Pod]) -> list[Placement]:
        """Places as many of the pods as one batch allows, and reserves their room."""
        runtime, index = self.runtime, self._cache.packing
        if index.empty and any(p.spec.pack for p in runtime.cluster.all(PlacementPolicy).values()):
            # On a large cluster this takes a second, for which no preemption should wait.
            await asyncio.to_thread(index.update, runtime.cluster.fork())
        async with runtime.reservations.lock:
            self._forget_stale_devices()
            again = {placement_owner(pod.uid) for pod in pods if pod.uid in self._reserved}
            snapshot = runtime.snapshot(without=again)
            planner = PlacementPlanner(snapshot, self._cache, self._random)
            with metrics.PLANNING_SECONDS.labels("placement").time():
                planned = await asyncio.to_thread(self._place, planner, snapshot, pods)
            placements, now = [], runtime.clock.now()
            for placement in planned:
                pod, assignment = placement.pod, placement.assignment
                self._release(pod.uid)
                if placement.patience and now < pod.created + placement.patience:
                    is_new = now < pod.created + _NEW_SECONDS
                    self._due[pod.key] = now + (_REPLAN_SECONDS if is_new else _RETRY_SECONDS)
                    continue
                placements.append(placement)
                if assignment and _undecided(pod.uid, runtime.cluster.pods.get(pod.key)):
                    state = snapshot.cluster.states[assignment.node]
                    self._reserve(_Reserved(now + RESERVATION_SECONDS, assignment, state))
        return placements

    def _forget_stale_devices(self) -> None:
        """The scheduler picks a pod's devices, and may have given the predicted ones to another."""
        cluster = self.runtime.cluster
        for each in list(self._reserved.values()):
            old = each.assignment
            pod = cluster.pod(old.pod.key, old.pod.uid)
            if pod and old.claims != () and cluster.states.get(old.node) is not each.planned_on:
                self._reserve(each._replace(assignment=PodAssignment(pod, old.node)))

    def _reserve(self, reserved: _Reserved) -> None:
        pod = reserved.assignment.pod
        reservation = Reservation(priority=pod.priority, assignments=(reserved.assignment,))
        self.runtime.reservations.reserve(placement_owner(pod.uid), reservation)
        self._reserved[pod.uid] = reserved

    def _place(
        self, planner: PlacementPlanner, snapshot: Snapshot, pods: Sequence[Pod]
    ) -> list[Placement]:
        clock, shares = self.runtime.clock, self._fair_share
        shares.start_batch(pod.namespace for pod in pods)
        placements: list[Placement] = []
        deadline = math.inf
        for pod in (pod for pod in pods if shares.has_time(pod.namespace)):
            began = clock.monotonic()
            if began > deadline or len(placements) == _BATCH_SIZE:
                break
            placements.append(self._place_one(planner, snapshot, pod))
            ended = clock.monotonic()
            shares.charge(pod.namespace, ended - began)
            # The first pod pays for the world and the ranking, so the batch's time starts after it.
            deadline = min(deadline, ended + _PLANNING_SECONDS)
        return placements

    def _place_one(self, planner: PlacementPlanner, snapshot: Snapshot, pod: Pod) -> Placement:
        try:
            if placement := place_replacement(snapshot, pod):
                return placement
            preference = self._preference(snapshot.cluster, pod)
            if preference is None:
                return Placement(pod, PlacementOutcome.NOT_STEERED)
            if _has_to_wait(pod) and not self._spread_order.has_started(pod.uid):
                return Placement(pod, PlacementOutcome.NOT_STEERED, message=_WAITED_TOO_LONG)
            return planner.place(pod, preference)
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
            async with asyncio.timeout(_NOMINATION_TIMEOUT):
                await self.runtime.api.patch(pod, body, subresource="status")
        except (StatusError, Unreachable, TimeoutError) as error:
            self._release(pod.uid)
            write = f"its nomination to node {node}" if node else "clearing its old nomination"
            return Placement(
                pod, PlacementOutcome.FAILED, message=f"{write} failed: {_cause(error)}"
            )
        return placement

    async def _ungate(self, placement: Placement) -> None:
        pod = self.runtime.cluster.pod(placement.pod.key, placement.pod.uid)
        if pod is None:
            return
        try:
            await ungate(self.runtime.api, pod, keys.PLACEMENT_GATE)
        except (StatusError, Unreachable, TimeoutError) as error:
            self._due[pod.key] = self.runtime.clock.now() + _RETRY_SECONDS
            if not (isinstance(error, StatusError) and error.status == 404):
                message = f"Gate {keys.PLACEMENT_GATE} could not be removed yet: {_cause(error)}"
                self.runtime.events.emit(pod, "UngateFailed", message, warning=True)
            return
        if placement.verdict not in _DEPEND_ON_SIBLINGS:
            self._let_siblings_go(pod.uid)  # Its siblings will fare the same, wherever it lands.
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

    def _let_siblings_go(self, uid: str) -> None:
        if waiting := self._spread_order.finish(uid):
            self._due.update(dict.fromkeys(waiting, 0.0))
            self.enqueue(_BATCH)

    def _release_lapsed(self) -> None:
        now = self.runtime.clock.now()
        for uid in [uid for uid, each in self._reserved.items() if each.until <= now]:
            self._release(uid)

    def _release(self, uid: str) -> None:
        if self._reserved.pop(uid, None) is not None:
            self.runtime.reservations.release(placement_owner(uid))
