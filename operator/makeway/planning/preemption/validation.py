"""Whether a recorded plan still holds on the cluster as it is now."""

from collections.abc import Collection, Sequence

import msgspec

from makeway.fit.dra import release_orphans
from makeway.fit.fitter import Fitter
from makeway.fit.obstacle import Exhausted, Obstacle, Refused, StepLimit
from makeway.model.cluster import Cluster
from makeway.model.meta import epoch
from makeway.model.pod import Pod
from makeway.model.preemption import Preemption, RecordedVictim
from makeway.model.reasons import Code, Reason
from makeway.model.reservations import PodAssignment, Reservation, hold_taint
from makeway.model.selectors import tolerated
from makeway.planning.gangs.admission import missing_claim
from makeway.planning.kueue.room_keeping import RoomKeeping, RoomNotKept
from makeway.planning.kueue.taints import assigned_by_others
from makeway.planning.policy import Policies
from makeway.planning.preemption.authority import permitted, unreadable_policy
from makeway.planning.preemption.planner import FULL_STEPS
from makeway.planning.preemption.preemptor import Preemptor
from makeway.planning.preemption.reprieve import AssignmentCheck, is_local
from makeway.planning.preemption.victims.candidates import (
    Candidates,
    VictimGroup,
    pods_of,
    start_of,
)
from makeway.planning.preemption.victims.eviction_order import list_victims
from makeway.planning.relocation.movable import MovablePod
from makeway.planning.relocation.progress import in_flight
from makeway.planning.relocation.search import replacement_places
from makeway.planning.relocation.targets import Moves
from makeway.planning.relocation.validation import pods_to_move, proved_again
from makeway.planning.snapshot import Snapshot, reservation_of, world_with

_QUICK_STEPS = 5_000
_ROUNDING = 0.001
_CHANGED = Reason(Code.PLAN_CHANGED)


class Validity(msgspec.Struct, frozen=True):
    broken: Reason | None = None
    """Why the plan no longer holds."""
    newcomers: tuple[Pod, ...] = ()
    """The pods in its way that have come, or been promised room, since it was made."""
    needless: frozenset[str] = frozenset()
    """The UIDs of victims that can now be spared."""
    leans_on_others: bool = False
    """It holds only if other plans evict their victims, which they have yet to do."""
    new_targets: dict[str, str] = {}
    """By UID, another node for each moved pod whose target has been taken."""


def recheck(
    snapshot: Snapshot, preemptor: Preemptor, record: Preemption, behind: Sequence[Reservation] = ()
) -> Validity:
    """The snapshot has the reservations that go before this one, and `behind` those that yield."""
    try:
        return _Recheck(snapshot, preemptor, record).validity(behind)
    except Refused as refusal:
        return Validity(refusal.reason)
    except Exhausted:
        return Validity(Reason(Code.TOO_COMPLEX, "a place"))


class _Recheck:
    def __init__(self, snapshot: Snapshot, preemptor: Preemptor, record: Preemption) -> None:
        self._snapshot = snapshot
        self._preemptor = preemptor
        self._record = record
        self._assignments = _preemptors_places(snapshot.cluster, record)
        self._nodes = {node.name for node in record.status.nodes}
        self._steps = StepLimit(FULL_STEPS * max(len(self._assignments), 1))
        self._hold_key = snapshot.settings.hold_taint_key

    def validity(self, behind: Sequence[Reservation]) -> Validity:
        snapshot, preemptor = self._snapshot, self._preemptor
        if {assignment.pod.uid for assignment in self._assignments} != {
            pod.uid for pod in preemptor.pods
        }:
            return Validity(_CHANGED)
        planned = [v for v in self._record.status.victims if v.planned]
        if planned and (reason := self._forbidden()):
            return Validity(reason)
        evicted = [victim for victim in planned if not victim.move]
        groups = self._groups(evicted) if evicted else []
        if isinstance(groups, Reason):
            return Validity(groups)
        movable = pods_to_move(snapshot, preemptor, self._record)
        if isinstance(movable, Reason):
            return Validity(movable)
        moved = {each.group: each for each in movable}
        groups = [*moved, *groups]

        self._local = is_local(snapshot.cluster, preemptor.pods, self._steps)
        world = self._world(snapshot.reservations, preemptor.priority)
        check = AssignmentCheck(world, self._assignments, self._hold_key, self._steps)
        if obstacles := check.obstacles(pods_of(groups)):
            return Validity(obstacles[0].reason, self._newcomers(world, obstacles))
        if not groups:
            return Validity(self._keep_room((), set(), ()))

        # A selector error on any node would abort the scheduler's attempt.
        Fitter(snapshot.cluster, preemptor.pods[0], self._steps).prefilter()
        kept = set(check.needed(groups))
        if len(kept) < len(groups) and (others := (*snapshot.reservations, *behind)):
            # Room that another plan has freed for itself is no reason to spare a victim.
            check = AssignmentCheck(
                self._world(others, None), self._assignments, self._hold_key, self._steps
            )
            kept.update(check.needed(groups))
        if reason := self._keep_room(groups, kept, moved):
            return Validity(reason)
        needed = [group for group in groups if group in kept]
        needless = frozenset(pod.uid for pod in pods_of(g for g in groups if g not in kept))
        targets = self._new_targets(world, [moved[g] for g in needed if g in moved], needed)
        if targets is None:
            return Validity(Reason(Code.NO_TARGET))
        leans = self._leans_on_others(needed)
        return Validity(needless=needless, leans_on_others=leans, new_targets=targets)

    def _new_targets(
        self, world: Cluster, pods: Sequence[MovablePod], groups: Sequence[VictimGroup]
    ) -> dict[str, str] | None:
        """None if the pods that are yet to be moved no longer all have a target."""
        if not pods:
            return {}
        snapshot, preemptor, record = self._snapshot, self._preemptor, self._record

        def preemptor_fits(moves: Moves) -> bool:
            after = world_with(world, pods_of(groups), replacement_places(moves))
            check = AssignmentCheck(after, self._assignments, self._hold_key, self._steps)
            return not check.obstacles(())

        matters = not self._local or any(each.pod.needs.anti_affinity for each in pods)
        acceptable = preemptor_fits if matters else None
        moves = proved_again(snapshot, preemptor, record, pods, self._steps, acceptable)
        if moves is None:
            return None
        recorded = {victim.uid: victim.to for victim in record.status.victims}
        return {m.movable.pod.uid: m.to for m in moves if m.to != recorded[m.movable.pod.uid]}

    def _forbidden(self) -> Reason | None:
        """What rules out any further move or eviction."""
        snapshot, preemptor, cluster = self._snapshot, self._preemptor, self._snapshot.cluster
        if reason := preemptor.not_ready(snapshot.settings) or unreadable_policy(cluster):
            return reason
        if preemptor.gang and (reason := missing_claim(cluster, preemptor.pods)):
            return reason
        return None

    def _keep_room(
        self, groups: Sequence[VictimGroup], kept: set[VictimGroup], moved: Collection[VictimGroup]
    ) -> Reason | None:
        """Adds those that give way to `kept`. Tells why the room would be lost, if it would."""
        snapshot, preemptor = self._snapshot, self._preemptor
        if not any(any(assigned_by_others(snapshot.cluster, node)) for node in self._nodes):
            return None
        policies = Policies(snapshot.cluster)
        if isinstance(grants := permitted(policies, preemptor), Reason):
            grants = []
        # Those that were spared or refused have been considered already.
        past = {v.uid for v in self._record.status.victims if not v.planned}
        candidates = Candidates(snapshot, policies, grants, preemptor.priority, past)
        keeping = RoomKeeping(snapshot, preemptor, candidates)
        evicted = [group for group in groups if group in kept and group not in moved]
        try:
            giving = keeping.giving_way(self._nodes, evicted, pods_of(kept.intersection(moved)))
        except RoomNotKept as refusal:
            return next(iter(refusal.nodes.values()))
        planned = {pod.uid: group for group in groups for pod in group.pods}
        if any(pod.uid not in planned for pod in pods_of(giving)):
            return _CHANGED
        kept.update(planned[pod.uid] for pod in pods_of(giving))
        return None

    def _groups(self, planned: Sequence[RecordedVictim]) -> list[VictimGroup] | Reason:
        """The victims still to be evicted, if all may still go on the recorded terms."""
        snapshot, preemptor = self._snapshot, self._preemptor
        cluster = snapshot.cluster
        policies = Policies(cluster)
        grants = permitted(policies, preemptor)
        if isinstance(grants, Reason):
            return grants
        ages = [victim.not_before.timestamp() for victim in planned if victim.not_before]
        patience = max(max(ages, default=0) - snapshot.now, 0) + _ROUNDING * bool(ages)
        candidates = Candidates(
            snapshot, policies, grants, preemptor.priority, (), patience, preemptor.source.uid
        )
        groups: dict[VictimGroup, None] = {}
        for victim in planned:
            pod = cluster.pod(victim.key, victim.uid)
            group = candidates.group(pod, whole=bool(victim.workload)) if pod else _CHANGED
            if isinstance(group, Reason):
                return group
            groups[group] = None
        recorded = {victim.uid: victim for victim in planned}
        # A move gives back the budget that it borrows, and no victim goes before that.
        moving = any(in_flight(cluster, victim) for victim in self._record.status.victims)
        for now in list_victims(preemptor, list(groups), candidates):
            then = recorded.get(now.pod.uid)
            if then is None or now.notice > then.notice_seconds:
                return _CHANGED
            if now.not_before > (epoch(then.not_before) or 0) + _ROUNDING:
                return _CHANGED
            overrides = then.overrides_budget if moving else now.overrides_budget
            if (now.workload, overrides) != (then.workload, then.overrides_budget):
                return _CHANGED
            if overrides and not candidates.may_override(now.pod):
                return _CHANGED
        return list(groups)

    def _world(self, reservations: Sequence[Reservation], priority: int | None) -> Cluster:
        """Without the pods that are leaving, and with the reservations of that priority met."""
        snapshot = msgspec.structs.replace(self._snapshot, reservations=tuple(reservations))
        cluster, preemptor = snapshot.cluster, self._preemptor
        evicted = (cluster.pod(v.key, v.uid) for v in self._record.status.victims if v.removed)
        near = self._nodes if self._local else None
        planned = snapshot.planned_victims(priority, on=near)
        gone = [*snapshot.leaving(), *planned, *filter(None, evicted)]
        assignments = snapshot.assignments(priority, mine=preemptor.pods)
        if self._local:
            gone = [pod for pod in gone if pod.node in self._nodes]
            assignments = [
                a for a in assignments if a.node in self._nodes or a.pod.needs.anti_affinity
            ]
        own = {victim.uid for victim in self._record.status.victims if victim.planned}
        # One that a plan ahead has chosen too frees its room for that plan.
        own -= {pod.uid for pod in self._snapshot.planned_victims(preemptor.priority, on=near)}
        world = world_with(cluster, (pod for pod in gone if pod.uid not in own))
        if preemptor.uses_devices:
            release_orphans(world, self._nodes)
        return world_with(world, assignments=assignments)

    def _leans_on_others(self, groups: Sequence[VictimGroup]) -> bool:
        """Whether its evictions would be in vain if the unfinished plans before it were dropped."""
        snapshot = self._snapshot
        planned_victims = {
            pod.uid
            for pod in snapshot.planned_victims(self._preemptor.priority)
            if not self._local or pod.node in self._nodes
        }
        if not planned_victims:
            return False
        certain = [
            each
            for each in snapshot.reservations
            if all(p.uid not in planned_victims for p in each.victims)
        ]
        world = self._world(certain, self._preemptor.priority)
        check = AssignmentCheck(world, self._assignments, self._hold_key, self._steps)
        return bool(check.obstacles(pods_of(groups)))

    def _newcomers(self, world: Cluster, obstacles: Sequence[Obstacle]) -> tuple[Pod, ...]:
        status = self._record.status
        since = int(status.started_at.timestamp()) if status.started_at else 0
        holds = {node.name: hold_taint(self._hold_key, node.hold) for node in status.nodes}

        def came_since(pod: Pod) -> bool:
            actual = self._snapshot.cluster.pods.get(pod.key)
            if actual is None or not actual.node:
                return True
            hold = holds.get(pod.node)
            past_the_hold = hold is None or tolerated(hold, pod.needs.tolerations)
            return past_the_hold and (pod.started is None or start_of(pod) >= since)

        keys = sorted({key for obstacle in obstacles for key in obstacle.freeable})
        return tuple(pod for key in keys if (pod := world.pods.get(key)) and came_since(pod))


def _preemptors_places(cluster: Cluster, record: Preemption) -> list[PodAssignment]:
    """Its reservation, less the targets of moves, which are on other nodes."""
    held = {node.name for node in record.status.nodes}
    return [each for each in reservation_of(cluster, record).assignments if each.node in held]


def too_soon_to_tolerate(snapshot: Snapshot, record: Preemption) -> bool:
    """For a plan that tolerates late: whether pods that it waits for still keep it out."""
    cluster, status = snapshot.cluster, record.status
    nodes = {node.name for node in status.nodes}
    victims = (cluster.pod(v.key, v.uid) for v in status.victims if v.planned or v.removed)
    if any(pod and pod.occupies for pod in victims):
        return True
    if not any(pod.node in nodes for pod in (*snapshot.leaving(), *snapshot.planned_victims())):
        return False
    assignments, hold_key = _preemptors_places(cluster, record), snapshot.settings.hold_taint_key
    try:
        return bool(
            AssignmentCheck(cluster, assignments, hold_key, StepLimit(_QUICK_STEPS)).obstacles(())
        )
    except (Refused, Exhausted):
        return True


def could_use(cluster: Cluster, pod: Pod, node: str, hold_key: str) -> bool:
    """Whether the pod would fit the node with no hold there, and nobody of lower priority."""
    state = cluster.states[node]
    lower = frozenset(
        key
        for key, other in state.pods.items()
        if other.priority < pod.priority or other.terminating
    )
    try:
        fitter = Fitter(cluster, pod, StepLimit(_QUICK_STEPS), ignore_taints=frozenset({hold_key}))
        return fitter.fits(state) or not fitter.obstacles(state, lower)
    except Exhausted:
        return True
    except Refused as refusal:
        return refusal.reason.code == Code.UNMODELLED  # for all that is known, it could
