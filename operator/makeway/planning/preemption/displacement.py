"""Keeps a preemptor from taking the room of a lower plan where that would cost more evictions.

Room that is being freed costs a higher priority nothing. But the plan that it displaces starts
again and evicts as many once more, while the rest of its first room goes back to the replacements.
"""

from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from makeway.fit.obstacle import Exhausted, Refused
from makeway.model.preemption import Action, Phase, Preemption, RecordedVictim
from makeway.model.reservations import hold_taint
from makeway.model.selectors import tolerated
from makeway.planning.preemption.plan import Decision, Plan
from makeway.planning.snapshot import Snapshot


def sparing_lower_plans(
    snapshot: Snapshot, priority: int, decision: Decision, decide: Callable[[Snapshot], Decision]
) -> Decision:
    """The decision, or one that leaves lower plans their room and means fewer evictions in all."""
    if decision.plan is None:
        return decision
    nodes = {assignment.node for assignment in decision.plan.assignments}
    holders = {
        key: record
        for node in nodes
        for key, record in snapshot.cluster.indexed(Preemption, ("holds", node)).items()
        if (record.spec.preemptor.priority or 0) < priority
    }
    at_stake = [victim for record in holders.values() for victim in _evicted(record)]
    if not at_stake or _let_in(snapshot, decision.plan, holders.values()):
        return decision
    reservations = tuple(
        replace(each, priority=max(each.priority, priority))
        if each.holds and not each.under_notice
        else each
        for each in snapshot.reservations
    )
    try:
        other = decide(replace(snapshot, reservations=reservations))
    except (Refused, Exhausted):
        return decision
    return other if other.plan and _is_better(other.plan, decision.plan, at_stake) else decision


def _let_in(snapshot: Snapshot, plan: Plan, holders: Iterable[Preemption]) -> bool:
    """A pod that tolerates the hold takes that room when it comes free, whatever is planned."""
    key = snapshot.settings.hold_taint_key
    holds = [hold_taint(key, node.hold) for record in holders for node in record.status.nodes]
    pods = (assignment.pod for assignment in plan.assignments)
    return any(tolerated(hold, pod.needs.tolerations) for pod in pods for hold in holds)


def _evicted(record: Preemption) -> list[RecordedVictim]:
    """While the phase is Evicting, the record is behind: its victims may have gone already."""
    under_way = record.status.phase == Phase.EVICTING
    victims = (victim for victim in record.status.victims if not victim.is_move)
    return [victim for victim in victims if victim.removed or (under_way and victim.planned)]


def _is_better(other: Plan, first: Plan, at_stake: Sequence[RecordedVictim]) -> bool:
    """The higher priority never waits for a notice or a move, or breaks a budget, for the lower."""
    priorities = [*(v.pod.priority for v in first.victims), *(v.priority or 0 for v in at_stake)]
    return len(other.victims) < len(first.victims) + len(at_stake) and all(
        victim.action == Action.EVICT
        and victim.pod.priority <= max(priorities)
        and not (victim.notice or victim.not_before or victim.overrides_budget or victim.fails_job)
        for victim in other.victims
    )
