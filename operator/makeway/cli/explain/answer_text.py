"""An answer of `makeway explain`, drawn for people."""

from collections.abc import Iterable, Iterator

from rich.table import Table
from rich.text import Text

from makeway.cli.drawing import plain, table
from makeway.cli.explain.answer import Answer, ReasonRow, VictimRow
from makeway.model.meta import key_of
from makeway.model.units import format_time

OUTCOME_STYLES = {"Fits": "green", "Preempt": "yellow", "Blocked": "red", "Evicted": "magenta"}


def draw_answer(answer: Answer) -> Iterator[Text | Table]:
    subject = answer.subject
    rank = [f"priority {subject.priority}"] if subject.priority is not None else []
    rank += [f"class {subject.priority_class}"] if subject.priority_class else []
    yield plain(subject, "bold") + plain(f" ({', '.join(rank)})" if rank else "")
    outcome = answer.outcome + (" (dry run)" if answer.dry_run else "")
    yield plain(outcome, f"bold {OUTCOME_STYLES[answer.outcome]}") + plain(f": {answer.summary}")
    if answer.policy:
        yield plain(f"Policy: {answer.policy}")
    if record := answer.preemption:
        detail = f": {record.message}" if record.message else ""
        yield plain(f"Preemption: {record.name}, {record.phase}{detail}")
    for section in _tables(answer):
        yield Text()
        yield section
    if answer.notes:
        yield Text()
    for note in answer.notes:
        yield plain("Note: ", "cyan") + plain(note)


def _tables(answer: Answer) -> Iterator[Table]:
    if answer.victims:
        headings = (
            "VICTIM",
            "NODE",
            "MOVE",
            "PRIORITY",
            "FREES",
            "WORKLOAD",
            "BUDGET",
            "NOTICE",
            "STATE",
        )
        yield table(headings, map(_victim_cells, answer.victims))
    if answer.placements:
        members: dict[str, list[str]] = {}
        for pod, node in answer.placements.items():
            members.setdefault(node, []).append(pod)
        yield table(
            ("NODE", "MEMBERS"), ((n, ", ".join(pods)) for n, pods in sorted(members.items()))
        )
    if answer.reasons:
        yield table(("REASON", "NODES", "DETAIL"), _reason_rows(answer.reasons))


def _reason_rows(reasons: Iterable[ReasonRow]) -> Iterator[tuple[Text | str, ...]]:
    for reason in reasons:
        yield reason.code, str(reason.nodes or ""), reason.message
        yield "", "", plain(f"to unblock: {reason.remedy}", "cyan")


def _victim_cells(victim: VictimRow) -> tuple[Text | str, ...]:
    overridden = plain(f"{victim.budget} (overridden)", "red")
    return (  # A device in the node's own pool goes by its bare name.
        key_of(victim.namespace, victim.name),
        victim.node,
        f"{victim.action} to {victim.to}" if victim.to else "",
        "" if victim.priority is None else str(victim.priority),
        ", ".join(item.rpartition(f"/{victim.node}/")[2] for item in victim.frees),
        victim.workload,
        overridden if victim.overrides_budget else victim.budget,
        f"until {format_time(victim.evict_at.timestamp())}" if victim.evict_at else victim.notice,
        victim.state,
    )
