"""What a TaintPolicy does next for a gang that has lost members.

The order is the same for every cause: a member's own place, a free place, a place that is made by
preempting, and only then stopping the gang whole.
"""

import math
from collections.abc import Sequence
from enum import StrEnum

import msgspec
from msgspec.structs import replace

from makeway.fit.obstacle import Exhausted, Refused
from makeway.model.backoff import backoff_after
from makeway.model.gangs.gang import Gang
from makeway.model.meta import epoch
from makeway.model.pod import Pod
from makeway.model.policies.taint import Recovery, TaintPolicy
from makeway.model.reasons import Reason, summarize
from makeway.model.reservations import Reservation, announced_times
from makeway.model.units import format_time, parse_duration
from makeway.planning.gangs.admission import step_limit_for
from makeway.planning.gangs.assignment import assign_first_fit
from makeway.planning.gangs.minimum import members_short, runs_without
from makeway.planning.gangs.reassignment import (
    PlaceChange,
    describe_moves,
    plan_swap,
    some_of,
    spare_places,
)
from makeway.planning.gangs.replacement import plan_replacements
from makeway.planning.pdb import budgets_for, owing
from makeway.planning.recovery.node_failures import NOT_READY, Fault, Loss
from makeway.planning.recovery.preempting import (
    Prospect,
    foreign_prospect,
    once_settled,
    own_prospect,
)
from makeway.planning.snapshot import Snapshot, world_with

MOST_EVICTIONS = 5
_ADMITTER_HEAD_START = 10.0
_ADMITTER_NOT_READY_WAIT = 30.0  # Kueue lets a node be not ready this long before it swaps
_BENEFIT_OF_DOUBT = 30.0  # for a replacement whose fit cannot be predicted
_SETTLING = 1.0
_CLOCK_SKEW = 5.0
_SCHEDULER_FIRST = "its scheduler may yet make room"


class StepKind(StrEnum):
    """Each is also the reason in the policy's status."""

    SWAP = "Swap"
    PREEMPT = "Preempt"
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
    action: StepKind
    message: str
    moves: tuple[PlaceChange, ...] = ()
    wake_at: float = math.inf
    noticed: tuple[Pod, ...] = ()
    """The pods that a drain is going to evict."""
    evict_at: float | None = None
    surplus: tuple[Pod, ...] = ()
    """The members that an eviction takes, if the gang runs on without them."""


_WHOLE = RecoveryStep(StepKind.EVICT, "the Workload is evicted whole")
_ONCE_ONLY = RecoveryStep(StepKind.GIVE_UP, "evicting it whole has not helped")
"""For a gang that nobody admits: nothing holds its new pods back until all of them can run."""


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
        return RecoveryStep(StepKind.DELAY, message, wake_at=later)

    failed = [loss for loss in due if not loss.drain]
    drained = [loss for loss in due if loss.drain]
    given_up = _came_back_short(gang, journal) and not _members(failed)
    if drained and (given_up or _can_spare(gang, failed)):
        failed = []  # nothing is to be done about them, and the drain must not wait for that
    if any(loss.fault == Fault.NO_POD for loss in failed):
        step = _stop_for_good(snapshot, gang, journal)
    elif not failed:
        step = _drain(snapshot, gang, policy, drained, journal, earlier, _can_spare(gang, due))
    elif not gang.admitted_by_makeway:
        step = _recover_foreign(snapshot, gang, policy, failed, journal)
    else:
        step = _recover_own(snapshot, gang, policy, failed, earlier)
    if failed and drained and step.action != StepKind.PAUSED:
        # Members that are already under notice stay so, while the failure is dealt with.
        noticed = tuple(pod for pod in gang.pods_to_evict if pod.uid in journal.noticed)
        step = replace(step, noticed=noticed, evict_at=epoch(journal.evict_at) if noticed else None)
    message = f"{describe_losses(failed or drained)}; {step.message}"
    return replace(step, message=message, wake_at=min(step.wake_at, later))


def describe_losses(lost: Sequence[Loss]) -> str:
    return some_of({loss.description for loss in lost}, 3)


def _members(lost: Sequence[Loss]) -> tuple[Pod, ...]:
    """Those that are still in their places."""
    return tuple(loss.place.pod for loss in lost if loss.place.pod and not loss.departure)


def _can_spare(gang: Gang, lost: Sequence[Loss]) -> bool:
    """Whether a gang that nobody admits keeps its minimum without the lost members."""
    return gang.adapter.open_membership and runs_without(gang, _members(lost))


def _recover_own(
    snapshot: Snapshot,
    gang: Gang,
    policy: TaintPolicy,
    lost: Sequence[Loss],
    earlier: Reservation | None,
) -> RecoveryStep:
    if not (lost := [loss for loss in lost if loss.of_hardware]):
        # The Workload's own controller has found no room. Some may have come since.
        if not plan_replacements(snapshot, gang, earlier).beyond_repair:
            return RecoveryStep(StepKind.WAIT, "a place may yet be found")
        return _if_allowed(snapshot, gang, _WHOLE)
    if snapshot.cluster.paused and not (lost := [loss for loss in lost if loss.departure]):
        return RecoveryStep(StepKind.PAUSED, "makeway is paused")
    step = _swap_or_evict(snapshot, gang, policy, lost, earlier)
    return _if_allowed(snapshot, gang, step) if step.action == StepKind.EVICT else step


def _swap_or_evict(
    snapshot: Snapshot,
    gang: Gang,
    policy: TaintPolicy,
    lost: Sequence[Loss],
    earlier: Reservation | None,
) -> RecoveryStep:
    if not gang.admitted_by_makeway:
        return _WHOLE
    spare = spare_places(gang, (loss.place for loss in lost))
    shrink = RecoveryStep(StepKind.SWAP, _describe(StepKind.SWAP, spare), spare)
    if policy.spec.recovery == "Evict":
        return shrink if len(spare) == len(lost) else _WHOLE
    places = [loss.place for loss in lost if loss.place.pod]
    if not places:
        message = "no pod shows what a replacement needs, until one is created"
        return shrink if spare else RecoveryStep(StepKind.WAIT, message)
    usable = {loss.place.node for loss in lost if loss.fault == Fault.DEVICE}
    swap = plan_swap(snapshot, gang, places, earlier, usable)
    if swap.moves:
        if moves := tuple(move for move in swap.moves if not _stays_empty(move, lost)):
            return RecoveryStep(StepKind.SWAP, _describe(StepKind.SWAP, moves), moves)
        return RecoveryStep(StepKind.WAIT, "a replacement has room on the same node")
    if spare:
        return shrink
    if swap.unknown:
        why = _words(swap.reasons, gang)
        return RecoveryStep(StepKind.WAIT, f"a replacement cannot be predicted: {why}")
    if soon := once_settled(snapshot):
        later = plan_swap(soon, gang, places, earlier, usable)
        if later.moves or later.unknown:
            message = "a replacement has to wait for a hold, an eviction or an old claim to end"
            return RecoveryStep(StepKind.WAIT, message, wake_at=snapshot.now + _SETTLING)
    prospect = own_prospect(snapshot, gang, places, earlier)
    if prospect.possible:
        moves = tuple(map(PlaceChange, places))
        return RecoveryStep(StepKind.PREEMPT, _describe(StepKind.PREEMPT, moves), moves)
    if prospect.passes:
        return _too_early_to_tell(snapshot, gang, prospect)
    why = _words((*swap.reasons, *prospect.reasons), gang)
    if prospect.unknown:
        return RecoveryStep(StepKind.WAIT, f"a preemption cannot be predicted: {why}")
    return RecoveryStep(
        StepKind.EVICT, f"no replacement exists ({why}), so the Workload is evicted whole"
    )


def _too_early_to_tell(snapshot: Snapshot, gang: Gang, prospect: Prospect) -> RecoveryStep:
    message = f"a preemption cannot be planned yet: {_words(prospect.reasons, gang)}"
    return RecoveryStep(StepKind.WAIT, message, wake_at=snapshot.now + _SETTLING)


def _stays_empty(move: PlaceChange, lost: Sequence[Loss]) -> bool:
    """Whether the move changes nothing: the place is empty already, and its node has room."""
    same_node = move.assignment is not None and move.assignment.node == move.place.node
    return same_node and any(loss.departure and loss.place is move.place for loss in lost)


def _describe(action: StepKind, moves: Sequence[PlaceChange]) -> str:
    if action == StepKind.PREEMPT:
        return f"moving {describe_moves(moves)} into room that a preemption is to make"
    if any(move.assignment for move in moves):
        return f"moving {describe_moves(moves)}"
    return f"removing {describe_moves(moves)}, which leaves the Workload its minimum"


def _if_allowed(snapshot: Snapshot, gang: Gang, eviction: RecoveryStep) -> RecoveryStep:
    if snapshot.cluster.paused:
        return replace(eviction, action=StepKind.PAUSED, message="makeway is paused")
    budgets = budgets_for(snapshot, eviction.surplus or gang.pods_to_evict)
    if refusal := budgets.refusal(eviction.surplus or owing(budgets, gang)):
        message = f"the Workload cannot be evicted: {refusal.message()}"
        return replace(eviction, action=StepKind.BUDGET, message=message)
    return eviction


def _drain(
    snapshot: Snapshot,
    gang: Gang,
    policy: TaintPolicy,
    lost: Sequence[Loss],
    journal: Recovery,
    earlier: Reservation | None,
    runs_on: bool,
) -> RecoveryStep:
    if snapshot.cluster.paused:
        return RecoveryStep(StepKind.PAUSED, "makeway is paused")
    if not gang.admitted_by_makeway and (wait := _admitter_goes_first(snapshot, gang, journal)):
        return wait
    if runs_on:
        message = "its members there are evicted, which leaves it its minimum"
        step = RecoveryStep(StepKind.EVICT, message, surplus=_members(lost))
    else:
        step = _swap_or_evict(snapshot, gang, policy, lost, earlier)
    if step.action == StepKind.WAIT:
        return step
    moved = tuple(move.place.pod for move in step.moves if move.place.pod)
    going = moved or step.surplus or gang.pods_to_evict
    if notice := parse_duration(policy.spec.notice):
        evict_at = epoch(journal.evict_at)
        if evict_at is None or not {pod.uid for pod in going} <= set(journal.noticed):
            told = announced_times(snapshot.reservations)
            evict_at = max([math.ceil(snapshot.now + notice), *(told.get(p.uid, 0) for p in going)])
        step = replace(step, noticed=going, evict_at=evict_at)
        if snapshot.now < evict_at and not all(pod.ready_to_evict for pod in going):
            message = f"the notice ends at {format_time(evict_at)}"
            return replace(step, action=StepKind.NOTICE, message=message, wake_at=evict_at)
    if step.action == StepKind.EVICT:
        return _if_allowed(snapshot, gang, step)
    return _within_budget(snapshot, gang, step, going)


def _within_budget(
    snapshot: Snapshot, gang: Gang, swap: RecoveryStep, going: Sequence[Pod]
) -> RecoveryStep:
    """As many of the moves as the budgets allow now. The rest follow as replacements get ready."""
    if gang.strays:
        return replace(swap, action=StepKind.WAIT, message="a moved member is still to be evicted")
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
        return replace(swap, action=StepKind.BUDGET, message=message)
    return replace(swap, moves=tuple(moves), message=_describe(swap.action, moves))


def _recover_foreign(
    snapshot: Snapshot, gang: Gang, policy: TaintPolicy, lost: Sequence[Loss], journal: Recovery
) -> RecoveryStep:
    """For a gang that another controller admits, and may repair by itself."""
    hardware = any(loss.of_hardware for loss in lost)
    if _can_spare(gang, lost) or not (_members(lost) or members_short(gang)):
        return RecoveryStep(StepKind.WAIT, "it still has its minimum")
    if wait := _admitter_goes_first(snapshot, gang, journal):
        return wait
    if _came_back_short(gang, journal) and not _members(lost):
        return _ONCE_ONLY
    if gang.adapter.open_membership and not hardware:
        until = max(node.since.timestamp() for node in journal.nodes) + _ADMITTER_HEAD_START
        if snapshot.now < until:
            return RecoveryStep(StepKind.WAIT, _SCHEDULER_FIRST, wake_at=until)
    if gang.assignment:
        slow = any(loss.cause == NOT_READY for loss in lost)
        since = max(gang.admitted_at or 0, *(node.since.timestamp() for node in journal.nodes))
        until = since + _ADMITTER_HEAD_START + slow * _ADMITTER_NOT_READY_WAIT
        if snapshot.now < until:
            return RecoveryStep(
                StepKind.ADMITTER_SWAPS,
                f"{gang.adapter.admitter} gets time to swap the node itself",
                wake_at=until,
            )
    news = any(node.since.timestamp() >= (gang.admitted_at or 0) for node in journal.nodes)
    if policy.spec.recovery == "Evict" and hardware and news and not gang.assignment:
        step = _WHOLE
    elif _half_alive(snapshot, gang, lost):
        since = max(gang.admitted_at or 0, min(node.since.timestamp() for node in journal.nodes))
        if (prospect := foreign_prospect(snapshot, gang, since)).possible:
            return RecoveryStep(StepKind.PREEMPT, "a replacement gets its room by preemption")
        if prospect.passes:
            return _too_early_to_tell(snapshot, gang, prospect)
        if snapshot.now < (until := _other_scheduler_until(snapshot, gang)):
            return RecoveryStep(StepKind.WAIT, _SCHEDULER_FIRST, wake_at=until)
        step = RecoveryStep(
            StepKind.EVICT, "a replacement cannot be scheduled, so it is evicted whole"
        )
    else:
        return RecoveryStep(StepKind.WAIT, "a replacement may yet be scheduled")
    if _restarted_whole(gang, lost):
        message = "all of it has restarted since, so evicting it would not help"
        return RecoveryStep(StepKind.GIVE_UP, message)
    return _if_allowed(snapshot, gang, step)


def restarted_since_eviction(gang: Gang, journal: Recovery | None) -> bool:
    """Whether a member has got a node that was created after the last eviction."""
    evicted_at = (epoch(journal.evicted_at) if journal else None) or 0
    return any(pod.node and pod.created >= evicted_at - _CLOCK_SKEW for pod in gang.members)


def _came_back_short(gang: Gang, journal: Recovery) -> bool:
    """The journal counts evictions only until the gang runs whole again."""
    stopped = gang.adapter.open_membership and journal.evictions > 0
    return stopped and (not gang.elastic or restarted_since_eviction(gang, journal))


def _restarted_whole(gang: Gang, lost: Sequence[Loss]) -> bool:
    """Whether a preemption or its owner has stopped it already, and it came back short."""
    runs = [loss.departure.last_run if loss.departure else None for loss in lost]
    bound = {pod.uid for pod in gang.members if pod.node}
    renewed = all(run and run.isdisjoint(bound) for run in runs)
    return gang.adapter.open_membership and bool(bound) and renewed


def _other_scheduler_until(snapshot: Snapshot, gang: Gang) -> float:
    """A scheduler that makeway cannot predict may preempt in a later cycle than it refuses in."""
    known = snapshot.settings.scheduler_names
    refused = (p.unschedulable_since for p in gang.members if p.needs.scheduler not in known)
    return min(filter(None, refused), default=-math.inf) + _ADMITTER_HEAD_START


def _stop_for_good(snapshot: Snapshot, gang: Gang, journal: Recovery) -> RecoveryStep:
    """For a gang with a member that no pod replaces, which no room can help."""
    if _came_back_short(gang, journal):
        return _ONCE_ONLY
    wait = None if gang.admitted_by_makeway else _admitter_goes_first(snapshot, gang, journal)
    return wait or _if_allowed(snapshot, gang, _WHOLE)


def _admitter_goes_first(snapshot: Snapshot, gang: Gang, journal: Recovery) -> RecoveryStep | None:
    """Never race the admitter's own swap, and never loop with one that readmits at once."""
    if gang.replacing_nodes:
        return RecoveryStep(StepKind.ADMITTER_SWAPS, f"{gang.adapter.admitter} is replacing a node")
    if journal.evictions >= MOST_EVICTIONS:
        return RecoveryStep(
            StepKind.GIVE_UP, f"{MOST_EVICTIONS} evictions in a row have not helped"
        )
    if journal.evictions and journal.evicted_at is not None:
        wait = backoff_after(journal.evictions, snapshot.settings.backoff)
        until = journal.evicted_at.timestamp() + wait
        if snapshot.now < until:
            message = f"it has just been evicted, and is not again before {format_time(until)}"
            return RecoveryStep(StepKind.BACKOFF, message, wake_at=until)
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
    settled = once_settled(snapshot) or snapshot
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


def _words(reasons: Sequence[Reason], gang: Gang) -> str:
    return summarize(reasons, gang.source.namespace) or "no node"
