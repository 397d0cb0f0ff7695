"""Whether the recorded moves of a Preemption are still allowed, and still have their targets."""

from collections.abc import Callable, Iterable, Sequence

from makeway.fit.obstacle import StepLimit
from makeway.model.pod import Pod
from makeway.model.preemption import Action, Preemption
from makeway.model.reasons import Code, Reason
from makeway.planning.policy import Policies
from makeway.planning.preemption.preemptor import Preemptor
from makeway.planning.relocation.grants import move_grants
from makeway.planning.relocation.movable import MovablePod, MoveCandidates
from makeway.planning.relocation.replacements import (
    attached,
    replacement_of,
    target_assignments,
)
from makeway.planning.relocation.targets import Moves, TargetSearch, world_for_targets
from makeway.planning.snapshot import Snapshot, world_with

_CHANGED = Reason(Code.PLAN_CHANGED)


def pods_to_move(
    snapshot: Snapshot, preemptor: Preemptor, record: Preemption
) -> list[MovablePod] | Reason:
    """Those that have yet to go, in their order, if the policies still allow each move."""
    cluster, policies = snapshot.cluster, Policies(snapshot.cluster)
    planned = [(v, v.move) for v in record.status.victims if v.planned and v.move]
    if not planned:
        return []
    grants = move_grants(policies, cluster, preemptor.pods)
    if not grants:
        return Reason(Code.NO_POLICY)
    candidates, found = MoveCandidates(snapshot, policies, grants, preemptor.priority), []
    for victim, move in planned:
        pod, action = cluster.pod(victim.key, victim.uid), victim.action or Action.RESTART
        if pod is None:
            return _CHANGED
        pod = attached(pod, move)
        if isinstance(grant := candidates.permission(pod, action), Reason):
            return grant
        if candidates.notice(pod, action) > victim.notice_seconds:
            return _CHANGED
        # If one can be spared, that is rather a move that has not begun.
        found.append(MovablePod(pod, (action,), grant, price=move.started_at is None))
    restarted = [each.pod for each in found if each.actions[0] == Action.RESTART]
    return _CHANGED if candidates.fail_a_job(restarted) else found


def proved_again(
    snapshot: Snapshot,
    preemptor: Preemptor,
    record: Preemption,
    pods: Sequence[MovablePod],
    steps: StepLimit,
    acceptable: Callable[[Moves], bool] | None,
) -> Moves | None:
    """The moves whose replacements have no node yet: to their recorded targets, or else others."""
    cluster, victims = snapshot.cluster, {v.uid: v for v in record.status.victims}
    found = ((each.pod.uid, replacement_of(cluster, victims[each.pod.uid])) for each in pods)
    replacements = {uid: pod for uid, pod in found if pod and not (pod.terminating or pod.finished)}
    bound = {uid for uid, pod in replacements.items() if pod.node}
    evicted = [victim for victim in victims.values() if victim.removed and victim.move]
    gone: Iterable[Pod] = filter(None, (cluster.pod(v.key, v.uid) for v in evicted))
    world = world_with(
        world_for_targets(snapshot, [*preemptor.pods, *replacements.values()]),
        [*gone, *(each.pod for each in pods if each.pod.uid in bound)],
        target_assignments(cluster, evicted),
    )
    targets = {uid: victim.to for uid, victim in victims.items()}
    search = TargetSearch(world, steps, preferred=targets, replacements=replacements)
    held = {node.name for node in record.status.nodes}
    unbound = [each for each in pods if each.pod.uid not in bound]
    return search.prove(unbound, held, acceptable, in_order=True)
