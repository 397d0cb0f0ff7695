"""Whether a recorded plan still holds on the cluster as it is now."""

from collections.abc import Sequence

import msgspec

from makeway.fit.dra import release_orphans
from makeway.fit.fitter import Fitter
from makeway.fit.obstacle import Effort, Exhausted, Obstacle, Refused
from makeway.model.cluster import Cluster
from makeway.model.gangs import nodes_unsafe_to_hold
from makeway.model.pod import Pod
from makeway.model.preemption import Preemption, RecordedVictim
from makeway.model.reasons import Code, Reason
from makeway.model.reservations import Booking, hold_taint
from makeway.model.selectors import tolerated
from makeway.planning.policy import Policies
from makeway.planning.preemption.planner import FULL_EFFORT, permitted, unreadable_policy
from makeway.planning.preemption.preemptor import Subject
from makeway.planning.preemption.reprieve import SeatCheck, is_local
from makeway.planning.preemption.victims.candidates import Candidates, Unit, pods_of, start_of
from makeway.planning.preemption.victims.eviction_order import list_victims
from makeway.planning.snapshot import Situation, booking_of, world_with

_QUICK_EFFORT = 5_000
_CHANGED = Reason(Code.PLAN_CHANGED)


class Standing(msgspec.Struct, frozen=True):
    broken: Reason | None = None
    """Why the plan no longer holds."""
    newcomers: tuple[Pod, ...] = ()
    """The pods in its way that have come, or been promised room, since it was made."""
    needless: frozenset[str] = frozenset()
    """The UIDs of victims that can now be spared."""
    leans_on_others: bool = False
    """It holds only if other plans evict their victims, which they have yet to do."""


def recheck(
    situation: Situation, subject: Subject, record: Preemption, behind: Sequence[Booking] = ()
) -> Standing:
    """The situation has the bookings that go before this one, and `behind` those that yield."""
    try:
        return _Recheck(situation, subject, record).standing(behind)
    except Refused as refusal:
        return Standing(refusal.reason)
    except Exhausted:
        return Standing(Reason(Code.TOO_COMPLEX, "a place"))


class _Recheck:
    def __init__(self, situation: Situation, subject: Subject, record: Preemption) -> None:
        self._situation = situation
        self._subject = subject
        self._record = record
        self._seats = booking_of(situation.cluster, record).seats
        self._nodes = {node.name for node in record.status.nodes}
        self._effort = Effort(FULL_EFFORT * max(len(self._seats), 1))
        self._hold_key = situation.settings.hold_taint_key

    def standing(self, behind: Sequence[Booking]) -> Standing:
        situation, subject = self._situation, self._subject
        if {seat.pod.uid for seat in self._seats} != {pod.uid for pod in subject.pods}:
            return Standing(_CHANGED)
        planned = [v for v in self._record.status.victims if v.planned]
        units = self._units(planned) if planned else []
        if isinstance(units, Reason):
            return Standing(units)

        self._local = is_local(situation.cluster, subject.pods, self._effort)
        world = self._world(situation.bookings, subject.priority)
        seating = SeatCheck(world, self._seats, self._hold_key, self._effort)
        if obstacles := seating.obstacles(pods_of(units)):
            return Standing(obstacles[0].reason, self._newcomers(world, obstacles))
        if not units:
            return Standing()

        # A selector error on any node would abort the scheduler's attempt.
        Fitter(situation.cluster, subject.pods[0], self._effort).screen()
        kept = set(seating.needed(units))
        if len(kept) < len(units) and (others := (*situation.bookings, *behind)):
            # Room that another plan has freed for itself is no reason to spare a victim.
            seating = SeatCheck(
                self._world(others, None), self._seats, self._hold_key, self._effort
            )
            kept.update(seating.needed(units))
        needed = [unit for unit in units if unit in kept]
        needless = frozenset(pod.uid for pod in pods_of(u for u in units if u not in kept))
        return Standing(needless=needless, leans_on_others=self._leans_on_others(needed))

    def _units(self, planned: Sequence[RecordedVictim]) -> list[Unit] | Reason:
        """The victims still to be evicted, if all may still go on the recorded terms."""
        situation, subject = self._situation, self._subject
        cluster = situation.cluster
        policies = Policies(cluster)
        grants = permitted(policies, subject)
        if isinstance(grants, Reason):
            return grants
        if reason := subject.not_ready(situation.settings) or unreadable_policy(cluster):
            return reason
        if self._nodes & nodes_unsafe_to_hold(cluster, but=subject.source.uid):
            return Reason(Code.KUEUE_NODE)
        candidates = Candidates(situation, policies, grants, subject.priority)
        units: dict[Unit, None] = {}
        for victim in planned:
            pod = cluster.pod(victim.key, victim.uid)
            unit = candidates.unit(pod) if pod else _CHANGED
            if isinstance(unit, Reason):
                return unit
            units[unit] = None
        recorded = {victim.uid: victim for victim in planned}
        for now in list_victims(subject, list(units), candidates):
            then = recorded.get(now.pod.uid)
            if then is None or now.notice > then.notice_seconds:
                return _CHANGED
            if now.overrides_budget != then.overrides_budget:
                return _CHANGED
            if now.overrides_budget and not candidates.may_override(now.pod):
                return _CHANGED
        return list(units)

    def _world(self, bookings: Sequence[Booking], priority: int | None) -> Cluster:
        """With everything gone that is on its way out, and the bookings of that priority met."""
        situation = msgspec.structs.replace(self._situation, bookings=tuple(bookings))
        cluster, subject = situation.cluster, self._subject
        evicted = (cluster.pod(v.key, v.uid) for v in self._record.status.victims if v.removed)
        gone = [*situation.leaving(), *situation.doomed(priority), *filter(None, evicted)]
        seats = situation.seats(priority, mine=subject.pods)
        if self._local:
            gone = [pod for pod in gone if pod.node in self._nodes]
            seats = [s for s in seats if s.node in self._nodes or s.pod.needs.anti_affinity]
        own = {victim.uid for victim in self._record.status.victims if victim.planned}
        # One that a plan ahead has chosen too frees its room for that plan.
        own -= {pod.uid for pod in self._situation.doomed(subject.priority)}
        world = world_with(cluster, (pod for pod in gone if pod.uid not in own))
        if subject.uses_devices:
            release_orphans(world, self._nodes)
        return world_with(world, seats=seats)

    def _leans_on_others(self, units: Sequence[Unit]) -> bool:
        """Whether its evictions would be in vain if the unfinished plans before it were dropped."""
        situation = self._situation
        doomed = {
            pod.uid
            for pod in situation.doomed(self._subject.priority)
            if not self._local or pod.node in self._nodes
        }
        if not doomed:
            return False
        certain = [b for b in situation.bookings if all(p.uid not in doomed for p in b.victims)]
        world = self._world(certain, self._subject.priority)
        seating = SeatCheck(world, self._seats, self._hold_key, self._effort)
        return bool(seating.obstacles(pods_of(units)))

    def _newcomers(self, world: Cluster, obstacles: Sequence[Obstacle]) -> tuple[Pod, ...]:
        status = self._record.status
        since = int(status.started_at.timestamp()) if status.started_at else 0
        holds = {node.name: hold_taint(self._hold_key, node.hold) for node in status.nodes}

        def came_since(pod: Pod) -> bool:
            actual = self._situation.cluster.pods.get(pod.key)
            if actual is None or not actual.node:
                return True
            hold = holds.get(pod.node)
            past_the_hold = hold is None or tolerated(hold, pod.needs.tolerations)
            return past_the_hold and (pod.started is None or start_of(pod) >= since)

        keys = sorted({key for obstacle in obstacles for key in obstacle.relief})
        return tuple(pod for key in keys if (pod := world.pods.get(key)) and came_since(pod))


def too_soon_to_tolerate(situation: Situation, record: Preemption) -> bool:
    """For a plan that tolerates late: whether pods that it waits for still keep it out."""
    cluster, status = situation.cluster, record.status
    nodes = {node.name for node in status.nodes}
    victims = (cluster.pod(v.key, v.uid) for v in status.victims if v.planned or v.removed)
    if any(pod and pod.occupies for pod in victims):
        return True
    if not any(pod.node in nodes for pod in (*situation.leaving(), *situation.doomed())):
        return False
    seats, hold_key = booking_of(cluster, record).seats, situation.settings.hold_taint_key
    try:
        return bool(SeatCheck(cluster, seats, hold_key, Effort(_QUICK_EFFORT)).obstacles(()))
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
        fitter = Fitter(cluster, pod, Effort(_QUICK_EFFORT), ignore_taints=frozenset({hold_key}))
        return fitter.fits(state) or not fitter.obstacles(state, lower)
    except Exhausted:
        return True
    except Refused as refusal:
        return refusal.reason.code == Code.UNMODELLED  # for all that is known, it could
