"""The replacements of moved pods: predicted before they exist, and recognised once they do."""

from collections.abc import Iterable, Iterator
from functools import partial

from msgspec.structs import replace

from makeway.model import keys
from makeway.model.cluster import Cluster
from makeway.model.deployments import DELETION_COST, LOWEST_DELETION_COST, POD_TEMPLATE_HASH
from makeway.model.meta import epoch, key_of
from makeway.model.moves import Move
from makeway.model.owners import ReplicaSet
from makeway.model.pod import Pod, fingerprint
from makeway.model.preemption import Action, Preemption, RecordedVictim
from makeway.model.reservations import PodAssignment
from makeway.model.units import to_datetime

_PREDICTED = ":replacement"  # no real pod can have such a name


def is_detached(pod: Pod) -> bool:
    return keys.MOVING in pod.labels and POD_TEMPLATE_HASH not in pod.labels


def detached(pod: Pod) -> Pod:
    """The pod as it is once its ReplicaSet has let go of it."""
    return replace(_renaming(pod, POD_TEMPLATE_HASH, keys.MOVING), controller=None)


def attached(pod: Pod, move: Move) -> Pod:
    """The pod as it was before it was detached."""
    if not is_detached(pod):
        return pod
    return replace(_renaming(pod, keys.MOVING, POD_TEMPLATE_HASH), controller=move.controller)


def _renaming(pod: Pod, old: str, new: str) -> Pod:
    labels = {new if name == old else name: value for name, value in pod.labels.items()}
    return replace(pod, labels=labels, label_key=fingerprint(labels))


def predicted_replacement(pod: Pod) -> Pod:
    """The pod that its controller would create next. With no UID, its claims are predicted too."""
    return replace(
        pod,
        key=pod.key + _PREDICTED,
        name=pod.name + _PREDICTED,
        uid="",
        node="",
        annotations={},
        started=None,
        gone_by=None,
        phase="Pending",
        ready=False,
        nominated_node="",
        claim_statuses=(),
        extended_claim="",
    )


def replacement_key(victim: RecordedVictim) -> str:
    """The key of its predicted replacement."""
    return victim.key + _PREDICTED


def noting_siblings(cluster: Cluster, move: Move) -> Move:
    """With the controller's newest pods, so that no clock but the API server's is compared."""
    siblings = cluster.indexed(Pod, ("controller", move.controller.uid)).values()
    newest = max((pod.created for pod in siblings), default=0)
    uids = sorted(pod.uid for pod in siblings if pod.created == newest)
    return replace(move, newest_sibling_at=to_datetime(newest), newest_siblings=tuple(uids))


def under_way(cluster: Cluster, victim: RecordedVictim) -> bool:
    """Whether makeway has done what makes the controller create a replacement."""
    if not (victim.move and victim.move.started_at and (victim.planned or victim.removed)):
        return False
    pod = cluster.pod(victim.key, victim.uid)
    return victim.removed or pod is None or pod.terminating or is_detached(pod)


def replacement_of(cluster: Cluster, victim: RecordedVictim) -> Pod | None:
    move = victim.move
    if move is None:
        return None
    if move.replacement_uid:
        return cluster.pod(f"{victim.namespace}/{move.replacement}", move.replacement_uid)
    pairs = _unrecorded(cluster, move.controller.uid)
    return next((pod for each, pod in pairs if each.uid == victim.uid), None)


def is_being_moved(cluster: Cluster, pod: Pod) -> bool:
    """Whether an open Preemption has yet to see a replacement from this new pod's controller."""
    uid = pod.controller.uid if pod.controller else ""
    return any(not move.replacement_uid for _, move in _moves_of(cluster, uid))


def replaced_by(cluster: Cluster, pod: Pod) -> RecordedVictim | None:
    """The pod that is being moved, if this one is its replacement."""
    uid = pod.controller.uid if pod.controller else ""
    for victim, _ in _moves_of(cluster, uid):
        if (replacement := replacement_of(cluster, victim)) and replacement.uid == pod.uid:
            return victim
    return None


def move_target(cluster: Cluster, pod: Pod) -> str:
    """The node that is reserved for this pod, if it is the replacement of a moved one."""
    victim = replaced_by(cluster, pod)
    return victim.to if victim else ""


def is_surplus(cluster: Cluster, pod: Pod) -> bool:
    """Whether its move has been undone, and its ReplicaSet has yet to delete it."""
    if not pod.controller or pod.annotations.get(DELETION_COST) != LOWEST_DELETION_COST:
        return False
    owner = cluster.get(ReplicaSet, key_of(pod.namespace, pod.controller.name))
    if owner is None:
        return False
    # By label, since the ReplicaSet may not have adopted the old pod yet.
    siblings = cluster.pods_matching(pod.namespace, owner.selector)
    return sum(not (p.terminating or p.finished) for p in siblings) > owner.spec.replicas


def replaces_a_moved_pod(cluster: Cluster, pod: Pod) -> bool:
    """Whether it is to run on its move's target or nowhere, whatever its priority."""
    return bool(move_target(cluster, pod)) or is_surplus(cluster, pod)


def target_assignments(
    cluster: Cluster, victims: Iterable[RecordedVictim]
) -> Iterator[PodAssignment]:
    """The room that is reserved for the replacements that have no node yet."""
    for victim in victims:
        if not (victim.move and (victim.planned or victim.removed)):
            continue
        if replacement := replacement_of(cluster, victim):
            if replacement.waiting:
                yield PodAssignment(replacement, victim.to)
        elif not victim.move.replacement_uid and (pod := cluster.pod(victim.key, victim.uid)):
            yield PodAssignment(predicted_replacement(attached(pod, victim.move)), victim.to)


def _moves_of(cluster: Cluster, controller_uid: str) -> Iterator[tuple[RecordedVictim, Move]]:
    for _, record in sorted(cluster.indexed(Preemption, ("moves", controller_uid)).items()):
        for victim in record.status.victims:
            move = victim.move
            if (
                move
                and move.controller.uid == controller_uid
                and (victim.planned or victim.removed)
            ):
                yield victim, move


def _unrecorded(cluster: Cluster, controller_uid: str) -> Iterator[tuple[RecordedVictim, Pod]]:
    """Pairs a controller's moves with its new pods. Replicas are alike, so any pairing will do."""
    moves = list(_moves_of(cluster, controller_uid))
    taken = {move.replacement_uid for _, move in moves}
    siblings = cluster.indexed(Pod, ("controller", controller_uid)).values()
    for victim, move in moves:
        if move.replacement_uid or not under_way(cluster, victim):
            continue
        since = epoch(move.newest_sibling_at) or 0
        keeps_name = victim.action == Action.RESTART and move.controller.kind == "StatefulSet"
        new = (
            pod
            for pod in siblings
            if pod.created >= since and not (pod.terminating or pod.finished)
            if pod.uid not in taken and pod.uid not in move.newest_siblings
            if pod.name == victim.name or not keeps_name
        )
        if pod := min(new, key=partial(_suitability, victim.to), default=None):
            taken.add(pod.uid)
            yield victim, pod


def _suitability(target: str, pod: Pod) -> tuple[bool, bool, float, str]:
    """A pod that has been steered keeps its move when a sibling appears."""
    node = pod.node or pod.nominated_node
    return node != target, bool(node), pod.created, pod.name
