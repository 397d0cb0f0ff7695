"""Whether room is coming for a gang that has no free place: by itself, or by preemption."""

from collections import defaultdict
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from makeway.fit.dra import release_orphans
from makeway.model.cluster import Cluster
from makeway.model.gangs.gang import Gang, Place
from makeway.model.gangs.registry import stopping_gangs
from makeway.model.meta import epoch
from makeway.model.node import Node
from makeway.model.preemption import Preemption
from makeway.model.reasons import Code, Reason
from makeway.model.reservations import Reservation
from makeway.model.workloads import Workload
from makeway.planning.gangs.minimum import places_short, unplaced, with_waiting
from makeway.planning.gangs.reassignment import vacating
from makeway.planning.policy import Policies
from makeway.planning.preemption.authority import permitted
from makeway.planning.preemption.backoff import backing_off
from makeway.planning.preemption.plan import Outcome
from makeway.planning.preemption.planner import decide
from makeway.planning.preemption.preemptor import Preemptor, preemptor_of
from makeway.planning.snapshot import Snapshot, world_with

_UNPREDICTABLE = (Code.UNMODELLED, Code.TOO_COMPLEX, Code.UNREADABLE)
_TO_CREATE_CLAIMS = 30.0
"""How long Kubernetes' controllers get to create a new pod's resource and volume claims."""


class Prospect(msgspec.Struct, frozen=True):
    """What preemption can do for the members that a gang needs."""

    possible: bool = False
    reasons: tuple[Reason, ...] = ()
    unknown: bool = False
    """Whether it could not be worked out. That does not show that no plan exists."""
    passes: bool = False
    """Whether it is unknown only until another controller has caught up."""


def is_preempting(cluster: Cluster, gang: Gang) -> bool:
    records = cluster.indexed(Preemption, ("preemptor", gang.source.uid)).values()
    return any(record.open for record in records)


def own_prospect(
    snapshot: Snapshot, gang: Gang, places: Sequence[Place], earlier: Reservation | None
) -> Prospect:
    """For a makeway Workload, if it gave up these places too. Each has a pod to go by."""
    assert isinstance(gang.source, Workload) and gang.source.status.admission
    change = vacating(snapshot, gang, places, earlier)
    waiting = defaultdict(list, {s.name: [*unplaced(s)[: places_short(s)]] for s in gang.sets})
    for place, pod in change.coming.values():
        waiting[place.pod_set].append(pod)
    going = {pod.key for pod in change.going}
    sets = tuple(
        replace(s, places=tuple(p for p in s.places if p.pod and p.pod.key not in going))
        for s in gang.sets
    )
    after = with_waiting(replace(gang, sets=sets, strays=()), waiting, {})
    pods = tuple(pod for pod in after.members if pod.waiting)
    kept = Reservation(priority=gang.priority, assignments=tuple(change.kept))
    then = replace(
        snapshot,
        cluster=world_with(snapshot.cluster, change.going),
        reservations=(*snapshot.reservations, kept),
    )
    since = epoch(gang.source.status.admission.released_at)
    # A member that seems to fit where the scheduler refuses it gains nothing by a new pod.
    refused = any(p.pod and p.pod.unschedulable_since is not None for p in places)
    preemptor = Preemptor(gang.source, pods, gang.priority, after)
    return _prospect(then, preemptor, since, fitting_counts=not refused)


def foreign_prospect(snapshot: Snapshot, gang: Gang, since: float) -> Prospect:
    """For a gang whose pods meet the scheduler, and that has been short since then."""
    return _prospect(snapshot, preemptor_of(gang), since, fitting_counts=False)


def once_settled(snapshot: Snapshot) -> Snapshot | None:
    """Without holds, gangs that have been told to stop, and the claims of pods that have gone.

    None if there are none. A hold is brief, and what its preemptor needs stays reserved.
    """
    key, cluster = snapshot.settings.hold_taint_key, snapshot.cluster
    held = cluster.indexed(Node, ("taint", key))
    going = [pod for gang in stopping_gangs(cluster) for pod in gang.pods_to_evict]
    world = world_with(cluster, going)
    if not (release_orphans(world) or held or going):
        return None
    for node in held.values():
        world.put(replace(node, taints=tuple(t for t in node.taints if t.key != key)))
    return replace(snapshot, cluster=world)


def _with_members_staying(snapshot: Snapshot, gang: Gang) -> Snapshot:
    """A drain may have given all of it notice. Their room comes only if the gang is stopped."""
    own = {pod.uid for pod in gang.members}
    reservations = tuple(
        replace(each, victims=tuple(pod for pod in each.victims if pod.uid not in own))
        for each in snapshot.reservations
    )
    return replace(snapshot, reservations=reservations)


def _prospect(
    snapshot: Snapshot, preemptor: Preemptor, since: float | None, *, fitting_counts: bool
) -> Prospect:
    gang = preemptor.gang
    assert gang is not None
    if is_preempting(snapshot.cluster, gang):
        return Prospect(possible=True)
    if not preemptor.pods:
        return Prospect()
    if isinstance(refusal := permitted(Policies(snapshot.cluster), preemptor), Reason):
        return Prospect(reasons=(refusal,))
    backoff = backing_off(snapshot, preemptor.reference())
    if backoff and backoff.blocked_by(Code.TRIES_EXHAUSTED):
        return Prospect(reasons=backoff.reasons)
    snapshot = _with_members_staying(snapshot, gang)
    # As for an open Preemption: a delay or a backoff only puts the plan off.
    decision = decide(snapshot, preemptor, replanning=True)
    coming = decision.blocked_by(Code.INCOMPLETE, Code.ROOM_COMING)
    if decision.plan or coming or (fitting_counts and decision.outcome == Outcome.FITS):
        if since is None or snapshot.now < since + snapshot.settings.max_hold:
            return Prospect(possible=True)
        return Prospect(reasons=backoff.reasons if backoff else (Reason(Code.LIMIT, "--max-hold"),))
    is_new = any(snapshot.now < pod.created + _TO_CREATE_CLAIMS for pod in preemptor.pods)
    lacks_claim = decision.blocked_by(Code.CLAIM_UNAVAILABLE, Code.VOLUME_UNAVAILABLE)
    passes = (is_new and lacks_claim) or decision.blocked_by(Code.STALE_BUDGET)
    unknown = passes or decision.blocked_by(*_UNPREDICTABLE)
    return Prospect(reasons=decision.reasons, unknown=unknown, passes=passes)
