"""How far the recorded moves of a Preemption have got, and which may begin next."""

from collections.abc import Sequence
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from makeway.fit.obstacle import Exhausted, Refused, StepLimit
from makeway.model import keys
from makeway.model.cluster import Cluster
from makeway.model.deployments import POD_TEMPLATE_HASH, Deployment
from makeway.model.meta import epoch
from makeway.model.moves import Move
from makeway.model.owners import ReplicaSet
from makeway.model.pod import Pod
from makeway.model.preemption import Action, PreemptionStatus, RecordedVictim
from makeway.model.units import format_duration, to_datetime
from makeway.planning.pdb import Budgets
from makeway.planning.relocation.quotas import full_quota
from makeway.planning.relocation.recreation import (
    creation_failure,
    starts_no_more_pods,
    why_not_recreated,
)
from makeway.planning.relocation.replacements import (
    is_detached,
    noting_siblings,
    replacement_of,
    under_way,
)
from makeway.planning.relocation.second_copy import (
    deployment_of,
    find_owner,
    is_rolling_out,
    why_not_replaced_first,
)
from makeway.planning.relocation.targets import is_independent
from makeway.planning.snapshot import Snapshot

_STEPS = 20_000
_TO_CREATE = 2.0
"""After this, a ReplicaSet's failure to create a pod is not one from before the move."""


class Setback(msgspec.Struct, frozen=True):
    cause: str
    avoid: bool = True
    """Whether the next plan would meet it again if it moved the same pod."""


class Batch(msgspec.Struct, frozen=True):
    """The moves that may begin together, or else why none may."""

    victims: tuple[RecordedVictim, ...] = ()
    cause: str = ""
    passes: bool = False
    """Whether the cause goes away by itself."""


def move_of(victim: RecordedVictim) -> Move:
    assert victim.move is not None
    return victim.move


def in_flight(cluster: Cluster, victim: RecordedVictim) -> bool:
    """Whether the move has begun, and the pod has yet to go or its replacement to be Ready."""
    move = victim.move
    if move is None or move.started_at is None:
        return False
    if victim.planned or not victim.removed or victim.action != Action.RESTART or move.ready_at:
        return victim.planned
    owner = find_owner(cluster, victim.namespace, move.controller)
    return owner is not None and not (starts_no_more_pods(owner) or _scaled_down(cluster, victim))


def started(snapshot: Snapshot, victim: RecordedVictim) -> RecordedVictim:
    move = noting_siblings(snapshot.cluster, move_of(victim))
    owner = find_owner(snapshot.cluster, victim.namespace, move.controller)
    replicas = owner.spec.replicas if isinstance(owner, ReplicaSet) else 0
    move = replace(move, started_at=to_datetime(snapshot.now), replicas=replicas)
    if victim.action == Action.REPLACE and (deployment := deployment_of(snapshot.cluster, owner)):
        move = replace(move, min_ready_seconds=deployment.spec.min_ready_seconds)
    return replace(victim, move=move)


def observed(snapshot: Snapshot, victim: RecordedVictim) -> RecordedVictim:
    """With its replacement: which pod that is, where it runs, and since when it is Ready."""
    if not in_flight(snapshot.cluster, victim):
        return victim
    move, pod = move_of(victim), replacement_of(snapshot.cluster, victim)
    completed = pod is not None and pod.phase == "Succeeded" and move.controller.kind == "Job"
    if pod is None or ((pod.terminating or pod.finished) and not completed):  # another is to come
        if under_way(snapshot.cluster, victim):
            move = replace(move, replacement="", replacement_uid="", ready_at=None)
        return replace(victim, move=move)
    ready_at = (move.ready_at or to_datetime(snapshot.now)) if pod.ready or completed else None
    move = replace(move, replacement=pod.name, replacement_uid=pod.uid, ready_at=ready_at)
    return replace(victim, move=move, to=pod.node or victim.to)


def evictable_since(cluster: Cluster, victim: RecordedVictim) -> float | None:
    """From when the old pod may go. None while its replacement has to come first."""
    move = move_of(victim)
    if victim.action == Action.RESTART:
        return epoch(move.started_at)
    pod, deployment = replacement_of(cluster, victim), deployment_for(cluster, victim)
    if not (move.ready_at and pod and pod.ready and not pod.terminating and deployment):
        return None
    return move.ready_at.timestamp() + deployment.spec.min_ready_seconds


def deployment_for(cluster: Cluster, victim: RecordedVictim) -> Deployment | None:
    return deployment_of(cluster, find_owner(cluster, victim.namespace, move_of(victim).controller))


def setback(snapshot: Snapshot, status: PreemptionStatus, victim: RecordedVictim) -> Setback | None:
    """Why a move that is in flight has to be given up."""
    cluster, move, now = snapshot.cluster, move_of(victim), snapshot.now
    if move.failure:
        return Setback(move.failure)
    if victim.action == Action.REPLACE and (cause := _called_off(cluster, victim)):
        return Setback(cause, avoid=False)
    if not under_way(cluster, victim):
        return None
    pod, since = replacement_of(cluster, victim), epoch(move.started_at) or 0
    if pod and any(node.name == pod.node for node in status.nodes):
        return Setback("its replacement tolerates the hold, and was bound to the held node")
    if move.ready_at:
        return None
    patience: float = _TO_CREATE
    if victim.action == Action.RESTART:
        # The replacement may have to wait for the old pod, which keeps its quota until it has gone.
        # A ReplicaSet that was refused meanwhile backs off, so only the timeout can tell.
        since = (epoch(victim.evicted_at) or since) + victim.grace_seconds
        patience = move.ready_timeout_seconds
    owner = find_owner(cluster, victim.namespace, move.controller)
    if pod is None and now >= since + patience and (cause := creation_failure(owner)):
        return Setback(f"its replacement cannot be created: {cause}")
    margin = snapshot.settings.release_margin
    if pod and pod.unschedulable_since and now >= max(pod.unschedulable_since, since) + margin:
        return Setback(f"the scheduler finds no node for its replacement, {pod.name}")
    if now < since + move.ready_timeout_seconds:
        return None
    what = f"its replacement, {pod.name}, was not Ready" if pod else "no replacement was created"
    return Setback(f"{what} within readyTimeout, {format_duration(move.ready_timeout_seconds)}")


def awaits_scheduling(snapshot: Snapshot, victim: RecordedVictim) -> bool:
    """Whether a restarted pod's target is still worth keeping for a replacement on its way."""
    if not (victim.evicted_at and in_flight(snapshot.cluster, victim)):
        return False
    pod = replacement_of(snapshot.cluster, victim)
    due = victim.evicted_at.timestamp() + victim.grace_seconds + snapshot.settings.release_margin
    return snapshot.now < due and (pod is None or pod.waiting)


def next_batch(snapshot: Snapshot, status: PreemptionStatus, *, steered: bool) -> Batch:
    """For when no move is in flight. The snapshot leaves out the Preemption's own reservation.

    Unless replacements are `steered`, one may take another's target. Only pods that are alike are
    then restarted together, since those can swap.
    """
    cluster = snapshot.cluster
    moves = [(v, pod) for v in status.victims if v.move and (pod := cluster.pod(v.key, v.uid))]
    waiting = [(victim, pod) for victim, pod in moves if victim.planned]
    leaving = any(victim.removed and pod.occupies for victim, pod in moves)
    if not _any_order(cluster, status, [pod for v, pod in moves if v.planned or v.removed]):
        if leaving:
            return Batch(cause="the pod that was moved before has yet to go", passes=True)
        waiting = waiting[:1]
    budgets, batch, refused = Budgets(snapshot), [], Batch(cause="the pods have changed")
    pods: list[Pod] = []
    for victim, pod in waiting:
        if victim.action != waiting[0][0].action:
            continue
        if victim.action == Action.RESTART:
            if pods and not steered and pod.needs != pods[0].needs:
                continue
            refusal = budgets.refusal([*pods, pod])
            cause = refusal.message() if refusal else why_not_recreated(cluster, pod)
        else:
            cause = why_not_replaced_first(cluster, pod)
            cause = cause or full_quota(cluster, [pod, *_of_namespace(pods, pod)])
            if not cause and not _within_surge(cluster, victim, pod, pods):
                refused = Batch(cause="another move uses the Deployment's maxSurge", passes=True)
                continue
        if cause:
            refused = Batch(cause=cause, passes=leaving)
        else:
            batch.append(victim)
            pods.append(pod)
    return Batch(tuple(batch)) if batch else refused


def to_detach(
    cluster: Cluster, batch: Sequence[RecordedVictim], *, steered: bool
) -> list[RecordedVictim]:
    """Unless replacements are `steered`, pods that are alike, once those before have their nodes.

    A replacement that lost its target to another could make the scheduler preempt for it.
    """
    replaced = (victim for victim in batch if victim.action == Action.REPLACE)
    pods = [(v, pod) for v in replaced if (pod := cluster.pod(v.key, v.uid))]
    waiting = [(victim, pod) for victim, pod in pods if not is_detached(pod)]
    if steered or not waiting:
        return [victim for victim, _ in waiting]
    needs = waiting[0][1].needs
    others = (v for v, pod in pods if is_detached(pod) and pod.needs != needs)
    if not all((new := replacement_of(cluster, victim)) and new.node for victim in others):
        return []
    return [victim for victim, pod in waiting if pod.needs == needs]


def _of_namespace(pods: Sequence[Pod], like: Pod) -> list[Pod]:
    return [pod for pod in pods if pod.namespace == like.namespace]


def _any_order(cluster: Cluster, status: PreemptionStatus, pods: Sequence[Pod]) -> bool:
    """If not, the moves were proved in one order only, and each has to end before the next."""
    held, steps = {node.name for node in status.nodes}, StepLimit(_STEPS)
    with suppress(Refused, Exhausted):
        return all(pod.node in held and is_independent(cluster, pod, steps) for pod in pods)
    return False


def _within_surge(cluster: Cluster, victim: RecordedVictim, pod: Pod, batch: Sequence[Pod]) -> bool:
    deployment, template = deployment_for(cluster, victim), pod.labels[POD_TEMPLATE_HASH]
    others = _of_namespace(list(cluster.indexed(Pod, "moving").values()), pod)
    extra = sum(each.labels[keys.MOVING] == template and not each.terminating for each in others)
    extra += sum(each.controller == pod.controller for each in batch)
    return deployment is not None and extra < deployment.surge


def _called_off(cluster: Cluster, victim: RecordedVictim) -> str:
    deployment, pod = deployment_for(cluster, victim), cluster.pod(victim.key, victim.uid)
    if deployment is None:
        return "its Deployment or ReplicaSet was deleted"
    if is_rolling_out(cluster, deployment):
        return f"Deployment {deployment.name} began a rollout"
    if _scaled_down(cluster, victim) or deployment.spec.replicas < move_of(victim).replicas:
        return f"Deployment {deployment.name} was scaled down"
    if pod and move_of(victim).replacement_uid and not is_detached(pod):
        return "it was given back to its ReplicaSet"
    return ""


def _scaled_down(cluster: Cluster, victim: RecordedVictim) -> bool:
    owner = find_owner(cluster, victim.namespace, move_of(victim).controller)
    return isinstance(owner, ReplicaSet) and owner.spec.replicas < move_of(victim).replicas
