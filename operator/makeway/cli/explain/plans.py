"""A decision of the planner, or an open Preemption, as an answer that leads with what matters."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from makeway.cli.explain.answer import (
    Answer,
    ReasonRow,
    SubjectRow,
    VictimRow,
    planned_row,
    reason_row,
    record_row,
    recorded_row,
)
from makeway.cli.output import counted, some
from makeway.model.meta import key_of
from makeway.model.preemption import Action, Preemption, RecordedVictim, VictimState
from makeway.model.reasons import Code, Reason
from makeway.planning.preemption.plan import Decision, Outcome
from makeway.planning.preemption.records import recorded

NOBODY_EVICTED = "makeway evicts nobody for it."
_SHORTAGES = (Code.DEVICES_BUSY, Code.INSUFFICIENT, Code.PARTIAL_FIT)
_ENOUGH_IS_FREE = (Code.FRAGMENTED, Code.NOT_MOVABLE, Code.TOO_MANY_MOVES, Code.MOVE_FAILED)


def from_decision(subject: SubjectRow, decision: Decision, members: int = 0) -> Answer:
    """`members` is how many pods of a gang wait, and 0 for a pod."""
    plan = decision.plan
    victims = tuple(map(planned_row, plan.victims if plan else ()))
    placements = {each.pod.name: each.node for each in (plan or decision).assignments}
    nodes = set(placements.values())
    where = counted(len(nodes), "node") if len(nodes) > 1 else decision.node
    answer = Answer(
        subject=subject,
        outcome=decision.outcome.value,
        summary="",
        node=decision.node,
        placements=dict(sorted(placements.items())) if members else {},
        policy=plan.policy if plan else "",
        victims=victims,
        reasons=_reasons(decision),
        helpful_moves=tuple(map(planned_row, decision.helpful_moves)),
    )
    if decision.outcome == Outcome.FITS:
        room = f"for all {members:,} members" if members > 1 else f"on {where}"
        summary = f"There is room {room}, with no eviction."
    elif decision.outcome == Outcome.BLOCKED:
        summary = " ".join((NOBODY_EVICTED, *_fragmentation(answer)))
    elif victims:
        done = _actions(victims, "evicting", "moving").capitalize()
        summary = " ".join((f"{done} makes room on {where}.", *_consequences(victims, nodes)))
    else:
        summary = f"Pods that are already leaving make room on {where}."
    failing = (recorded(v) for v in (plan.victims if plan else ()) if v.fails_job)
    answer = replace(answer, summary=summary).noting(*_rest_of_jobs(failing), *_move_hint(decision))
    if plan and plan.cut_short:
        return answer.noting("The search hit its bound: none can be spared, but fewer may do.")
    return answer


def from_record(subject: SubjectRow, record: Preemption) -> Answer:
    status = record.status
    victims = [recorded_row(v) for v in status.victims if v.state != VictimState.SPARED]
    done = sum(victim.state != VictimState.PLANNED for victim in victims)
    nodes = [node.name for node in status.nodes]
    where = nodes[0] if len(nodes) == 1 else counted(len(nodes), "node")
    placements = {pod: node.name for node in status.nodes for pod in node.pods}
    verbs = sorted({"evicted" if v.action == Action.EVICT else "moved" for v in victims})
    progress = f"{done} of {counted(len(victims), 'pod')} {' or '.join(verbs) or 'evicted'}"
    return Answer(
        subject=subject,
        outcome="Preempt",
        summary=" ".join((f"Under way on {where}: {progress}.", *_consequences(victims, {*nodes}))),
        node=nodes[0] if nodes else "",
        placements={} if subject.kind == "Pod" else dict(sorted(placements.items())),
        policy=record.spec.policy,
        victims=tuple(victims),
        preemption=record_row(record),
        reasons=tuple(reason_row(refusal.reason) for refusal in reversed(status.refusals)),
        notes=tuple(_rest_of_jobs(status.counted_victims)),
    )


def _actions(victims: Sequence[VictimRow], evict: str, move: str) -> str:
    evicted = sum(victim.action == Action.EVICT for victim in victims)
    counts = (move, len(victims) - evicted), (evict, evicted)
    return " and ".join(f"{verb} {counted(number, 'pod')}" for verb, number in counts if number)


def _consequences(victims: Sequence[VictimRow], nodes: set[str]) -> Iterator[str]:
    """What a count of pods on the preemptor's nodes would hide."""
    evicted = [victim for victim in victims if victim.action == Action.EVICT]
    members = [victim for victim in evicted if victim.workload]
    if gangs := {key_of(victim.namespace, victim.workload) for victim in members}:
        devices = sum(victim.devices or 0 for victim in members)
        held = f", with {devices:,g} device{'s' * (devices != 1)}" if devices else ""
        spread = counted(len({victim.node for victim in members}), "node")
        yield f"That stops all of {some(gangs)}: {counted(len(members), 'pod')} on {spread}{held}."
    elif elsewhere := {victim.node for victim in evicted} - nodes:
        yield f"Victims also run on {some(elsewhere)}."
    if jobs := {key_of(v.namespace, v.fails_job) for v in evicted if v.fails_job}:
        yield f"That fails Job {some(jobs)} for good."
    if budgets := {key_of(v.namespace, v.budget) for v in evicted if v.overrides_budget}:
        yield f"That breaks PodDisruptionBudget {some(budgets)}."


def _rest_of_jobs(victims: Iterable[RecordedVictim]) -> Iterator[str]:
    """What a failed Job loses beside the victims."""
    jobs = {key_of(v.namespace, v.fails_job.name): v for v in victims if v.fails_job}
    for key, victim in sorted(jobs.items()):
        if (job := victim.fails_job) and job.other_pods:
            hours = job.other_work_lost_seconds / 3600
            work = f", and their {hours:,.1f} device-hours" if victim.devices else ""
            others = counted(job.other_pods, "more running pod")
            yield f"Failing Job {key} also costs {others}{work}."


def _move_hint(decision: Decision) -> Iterator[str]:
    """Where the `relocate` rule that Fragmented asks for would not be enough."""
    if restarted := [v.pod.key for v in decision.helpful_moves if v.action == Action.RESTART]:
        yield f"The `relocate` rule needs `evictFirst: true` to move {some(restarted)}."
    elif decision.blocked_by(Code.FRAGMENTED) and not decision.helpful_moves:
        yield "No moves that make room were found, so a `relocate` rule may not help."


def _fragmentation(answer: Answer) -> Iterator[str]:
    if any(reason.code == Code.FRAGMENTED for reason in answer.reasons):
        yield "Enough is free in total, but no node has it."
    if answer.helpful_moves:
        yield f"Moving {counted(len(answer.helpful_moves), 'pod')} would make room."


def _reasons(decision: Decision) -> tuple[ReasonRow, ...]:
    """Where enough is free, more capacity is not the remedy for a shortage on each node."""
    rows = tuple(map(reason_row, decision.reasons))
    remedy = next((row.remedy for row in rows if row.code in _ENOUGH_IS_FREE), None)
    if remedy is None or all(row.code not in _SHORTAGES for row in rows):
        return rows
    if all(row.code != Code.FRAGMENTED for row in rows):  # the planner says only why moves fail
        rows += (replace(reason_row(Reason(Code.FRAGMENTED)), remedy=remedy),)
    return tuple(replace(row, remedy=remedy) if row.code in _SHORTAGES else row for row in rows)
