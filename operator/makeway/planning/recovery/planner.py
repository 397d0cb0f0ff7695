"""What a TaintPolicy does next for a gang that has lost nodes: wait, swap them, or evict it."""

import math
from collections.abc import Sequence
from enum import StrEnum

import msgspec
from msgspec.structs import replace

from makeway.fit.obstacle import Exhausted, Refused
from makeway.model.backoff import backoff_after
from makeway.model.gangs.gang import Gang
from makeway.model.gangs.registry import stopping_gangs
from makeway.model.node import Node
from makeway.model.pod import Pod
from makeway.model.policies.taint import Recovery, TaintPolicy
from makeway.model.reasons import Reason
from makeway.model.reservations import Reservation, announced_times
from makeway.model.units import format_time, parse_duration
from makeway.planning.gangs.admission import step_limit_for
from makeway.planning.gangs.assignment import assign_first_fit
from makeway.planning.gangs.reassignment import Move, describe_moves, plan_swap, some_of
from makeway.planning.pdb import budgets_for, owing
from makeway.planning.recovery.node_failures import NOT_READY, Loss
from makeway.planning.snapshot import Snapshot, world_with

MOST_EVICTIONS = 5
_ADMITTER_HEAD_START = 10.0
_ADMITTER_NOT_READY_WAIT = 30.0  # Kueue lets a node be not ready this long before it swaps
_BENEFIT_OF_DOUBT = 30.0  # for a replacement whose fit cannot be predicted
_SETTLING = 1.0


class Action(StrEnum):
    """Each is also the reason in the policy's status."""

    SWAP = "Swap"
    EVICT = "Evict"
    DELAY = "Delay"
    NOTICE = "Notice"
    WAIT = "Waiting"
    BUDGET = "DisruptionBudget"
    PAUSED = "Paused"
    ADMITTER_SWAPS = "KueueSwaps"
    BACKOFF = "Backoff"
    GIVE_UP = "TriesExhausted"


class RecoveryStep(msgspec.Struct, frozen=True):
    action: Action
    message: str
    moves: tuple[Move, ...] = ()
    wake_at: float = math.inf
    noticed: tuple[Pod, ...] = ()
    """The pods that a drain is going to evict."""
    evict_at: float | None = None


def plan_recovery(
    snapshot: Snapshot,
    gang: Gang,
    policy: TaintPolicy,
    lost: Sequence[Loss],
    journal: Recovery,
    earlier: Reservation | None,
) -> RecoveryStep:
    """`snapshot` leaves out the gang's own reservations. `journal` says when a node was lost."""
    delay = parse_duration(policy.spec.delay)
    due_at = {node.name: node.since.timestamp() + delay for node in journal.nodes}
    due = [loss for loss in lost if due_at[loss.place.node] <= snapshot.now]
    later = min((at for at in due_at.values() if at > snapshot.now), default=math.inf)
    if not due:
        message = f"{describe_losses(lost)}; the delay ends at {format_time(later)}"
        return RecoveryStep(Action.DELAY, message, wake_at=later)

    failed = [loss for loss in due if not loss.drain]
    drained = [loss for loss in due if loss.drain]
    if not failed:
        step = _drain(snapshot, gang, policy, drained, journal, earlier)
    elif not gang.admitted_by_makeway:
        step = _recover_foreign(snapshot, gang, policy, failed, journal)
    else:
        step = _recover_own(snapshot, gang, policy, failed, earlier)
    if failed and drained and step.action != Action.PAUSED:
        # Members that are already under notice stay so, while the failure is dealt with.
        noticed = tuple(pod for pod in gang.pods_to_evict if pod.uid in journal.noticed)
        step = replace(step, noticed=noticed, evict_at=_epoch(journal) if noticed else None)
    message = f"{describe_losses(failed or drained)}; {step.message}"
    return replace(step, message=message, wake_at=min(step.wake_at, later))


def describe_losses(lost: Sequence[Loss]) -> str:
    return some_of({f"node {loss.place.node} is {loss.cause}" for loss in lost}, 3)


def _recover_own(
    snapshot: Snapshot,
    gang: Gang,
    policy: TaintPolicy,
    lost: Sequence[Loss],
    earlier: Reservation | None,
) -> RecoveryStep:
    if snapshot.cluster.paused and not (lost := [loss for loss in lost if loss.departure]):
        return RecoveryStep(Action.PAUSED, "makeway is paused")
    step = _swap_or_evict(snapshot, gang, policy, lost, earlier)
    return _if_allowed(snapshot, gang, step) if step.action == Action.EVICT else step


def _swap_or_evict(
    snapshot: Snapshot,
    gang: Gang,
    policy: TaintPolicy,
    lost: Sequence[Loss],
    earlier: Reservation | None,
) -> RecoveryStep:
    if policy.spec.recovery == "Evict" or not gang.admitted_by_makeway:
        return RecoveryStep(Action.EVICT, "the Workload is evicted whole")
    places = [loss.place for loss in lost if loss.place.pod]
    if not places:
        return RecoveryStep(
            Action.WAIT, "no pod shows what a replacement needs, until one is created"
        )
    swap = plan_swap(snapshot, gang, places, earlier)
    if swap.moves:
        return RecoveryStep(Action.SWAP, f"moving {describe_moves(swap.moves)}", swap.moves)
    why = _words(swap.reasons, gang)
    if swap.unknown:
        return RecoveryStep(Action.WAIT, f"a replacement cannot be predicted: {why}")
    if soon := _once_settled(snapshot):
        later = plan_swap(soon, gang, places, earlier)
        if later.moves or later.unknown:
            message = "a replacement has to wait for the end of a hold, or of another eviction"
            return RecoveryStep(Action.WAIT, message, wake_at=snapshot.now + _SETTLING)
    return RecoveryStep(
        Action.EVICT, f"no replacement exists ({why}), so the Workload is evicted whole"
    )


def _once_settled(snapshot: Snapshot) -> Snapshot | None:
    """Without holds, and without the gangs that have been told to stop. None if there are none.

    A hold is brief, and what its preemptor needs stays reserved.
    """
    key, cluster = snapshot.settings.hold_taint_key, snapshot.cluster
    held = cluster.indexed(Node, ("taint", key))
    going = [pod for gang in stopping_gangs(cluster) for pod in gang.pods_to_evict]
    if not (held or going):
        return None
    world = world_with(cluster, going)
    for node in held.values():
        world.put(replace(node, taints=tuple(t for t in node.taints if t.key != key)))
    return replace(snapshot, cluster=world)


def _if_allowed(snapshot: Snapshot, gang: Gang, eviction: RecoveryStep) -> RecoveryStep:
    if snapshot.cluster.paused:
        return replace(eviction, action=Action.PAUSED, message="makeway is paused")
    budgets = budgets_for(snapshot, gang.pods_to_evict)
    if refusal := budgets.refusal(owing(budgets, gang)):
        message = f"the Workload cannot be evicted: {refusal.message()}"
        return replace(eviction, action=Action.BUDGET, message=message)
    return eviction


def _drain(
    snapshot: Snapshot,
    gang: Gang,
    policy: TaintPolicy,
    lost: Sequence[Loss],
    journal: Recovery,
    earlier: Reservation | None,
) -> RecoveryStep:
    if snapshot.cluster.paused:
        return RecoveryStep(Action.PAUSED, "makeway is paused")
    if not gang.admitted_by_makeway and (wait := _admitter_goes_first(snapshot, gang, journal)):
        return wait
    step = _swap_or_evict(snapshot, gang, policy, lost, earlier)
    if step.action == Action.WAIT:
        return step
    going = tuple(m.place.pod for m in step.moves if m.place.pod) or gang.pods_to_evict
    if notice := parse_duration(policy.spec.notice):
        evict_at = _epoch(journal)
        if evict_at is None or not {pod.uid for pod in going} <= set(journal.noticed):
            told = announced_times(snapshot.reservations)
            evict_at = max([math.ceil(snapshot.now + notice), *(told.get(p.uid, 0) for p in going)])
        step = replace(step, noticed=going, evict_at=evict_at)
        if snapshot.now < evict_at and not all(pod.ready_to_evict for pod in going):
            message = f"the notice ends at {format_time(evict_at)}"
            return replace(step, action=Action.NOTICE, message=message, wake_at=evict_at)
    if step.action == Action.EVICT:
        return _if_allowed(snapshot, gang, step)
    return _within_budget(snapshot, gang, step, going)


def _within_budget(
    snapshot: Snapshot, gang: Gang, swap: RecoveryStep, going: Sequence[Pod]
) -> RecoveryStep:
    """As many of the moves as the budgets allow now. The rest follow as replacements get ready."""
    if gang.strays:
        return replace(swap, action=Action.WAIT, message="a moved member is still to be evicted")
    budgets = budgets_for(snapshot, going)
    taken: list[Pod] = []
    moves, refusal = [], None
    for move, pod in zip(swap.moves, going, strict=True):
        if reason := budgets.refusal([*taken, pod]):
            refusal = reason
        else:
            taken.append(pod)
            moves.append(move)
    if refusal and not moves:
        message = f"no member can be moved: {refusal.message()}"
        return replace(swap, action=Action.BUDGET, message=message)
    return replace(swap, moves=tuple(moves), message=f"moving {describe_moves(moves)}")


def _recover_foreign(
    snapshot: Snapshot, gang: Gang, policy: TaintPolicy, lost: Sequence[Loss], journal: Recovery
) -> RecoveryStep:
    """For a gang that another controller admits, and may repair by itself."""
    if wait := _admitter_goes_first(snapshot, gang, journal):
        return wait
    if gang.assignment:
        slow = any(loss.cause == NOT_READY for loss in lost)
        since = max(gang.admitted_at or 0, *(node.since.timestamp() for node in journal.nodes))
        until = since + _ADMITTER_HEAD_START + slow * _ADMITTER_NOT_READY_WAIT
        if snapshot.now < until:
            return RecoveryStep(
                Action.ADMITTER_SWAPS,
                f"{gang.adapter.admitter} gets time to swap the node itself",
                wake_at=until,
            )
    news = any(node.since.timestamp() >= (gang.admitted_at or 0) for node in journal.nodes)
    if policy.spec.recovery == "Evict" and news and not gang.assignment:
        step = RecoveryStep(Action.EVICT, "the Workload is evicted whole")
    elif _half_alive(snapshot, gang, lost):
        step = RecoveryStep(
            Action.EVICT, "a replacement cannot be scheduled, so it is evicted whole"
        )
    else:
        return RecoveryStep(Action.WAIT, "a replacement may yet be scheduled")
    return _if_allowed(snapshot, gang, step)


def _admitter_goes_first(snapshot: Snapshot, gang: Gang, journal: Recovery) -> RecoveryStep | None:
    """Never race the admitter's own swap, and never loop with one that readmits at once."""
    if gang.replacing_nodes:
        return RecoveryStep(Action.ADMITTER_SWAPS, f"{gang.adapter.admitter} is replacing a node")
    if journal.evictions >= MOST_EVICTIONS:
        return RecoveryStep(Action.GIVE_UP, f"{MOST_EVICTIONS} evictions in a row have not helped")
    if journal.evicted_at is not None:
        wait = backoff_after(journal.evictions, snapshot.settings.backoff)
        until = journal.evicted_at.timestamp() + wait
        if snapshot.now < until:
            message = f"it has just been evicted, and is not again before {format_time(until)}"
            return RecoveryStep(Action.BACKOFF, message, wake_at=until)
    return None


def _half_alive(snapshot: Snapshot, gang: Gang, lost: Sequence[Loss]) -> bool:
    """Whether the scheduler has refused a lost member's replacement, and no room is coming."""
    assignments = snapshot.assignments()
    helped = {assignment.pod.key for assignment in assignments}
    departures = [loss.departure for loss in lost if loss.departure]
    refused = [
        pod
        for pod_set in gang.sets
        for pod in pod_set.members
        if pod.unschedulable_since is not None
        and pod.key not in helped
        and any(d.place.pod_set == pod_set.name and d.precedes(pod) for d in departures)
    ]
    if not refused:
        return False
    settled = _once_settled(snapshot) or snapshot
    soon = world_with(settled.cluster, snapshot.leaving(), assignments)
    nodes = sorted(soon.nodes)
    steps = step_limit_for(gang)
    for pod in refused:
        # The scheduler's verdict may predate the room that there is now.
        try:
            if assign_first_fit(soon, pod, nodes, steps) is None:
                return True
        except (Refused, Exhausted):
            return snapshot.now - (pod.unschedulable_since or 0) >= _BENEFIT_OF_DOUBT
    return False


def _epoch(journal: Recovery) -> float | None:
    return journal.evict_at.timestamp() if journal.evict_at else None


def _words(reasons: Sequence[Reason], gang: Gang) -> str:
    return "; ".join(reason.message(gang.source.namespace) for reason in reasons) or "no node"
