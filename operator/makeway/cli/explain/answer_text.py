"""An answer of `makeway explain`, drawn for people."""

from collections.abc import Iterable, Iterator

from rich.table import Table
from rich.text import Text

from makeway.cli.drawing import plain, table
from makeway.cli.explain.answer import Answer, ReasonRow, VictimRow
from makeway.cli.output import some
from makeway.model.meta import key_of
from makeway.model.units import format_time

OUTCOME_STYLES = {"Fits": "green", "Preempt": "yellow", "Blocked": "red", "Evicted": "magenta"}
_VICTIM_HEADINGS = (
    *("NODE", "ACTION", "TO", "PRIORITY", "FREES", "DEVICE-HOURS"),
    *("WORKLOAD", "BUDGET", "NOTICE", "STATE"),
)
_EVICTIONS_SHOWN = 10


def draw_answer(answer: Answer) -> Iterator[Text | Table]:
    subject = answer.subject
    rank = [f"priority {subject.priority}"] if subject.priority is not None else []
    rank += [f"class {subject.priority_class}"] if subject.priority_class else []
    yield plain(subject, "bold") + plain(f" ({', '.join(rank)})" if rank else "")
    yield _headline(answer) + plain(f": {answer.summary}")
    if answer.policy:
        yield plain(f"Policy: {answer.policy}")
    if others := {name for v in answer.victims for name in v.policies} - {answer.policy}:
        yield plain(f"Other policies with a say: {some(others)}")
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


def _headline(answer: Answer) -> Text:
    """The outcome is makeway's verdict on the pod's room, which is not always the news."""
    if answer.to_be_evicted:
        return plain("About to go", "bold red")
    if answer.scheduler_victims:
        return plain("Left to the scheduler", "bold red")
    outcome = answer.outcome + (" (dry run)" if answer.dry_run else "")
    return plain(outcome, f"bold {OUTCOME_STYLES[answer.outcome]}")


def _tables(answer: Answer) -> Iterator[Table]:
    for heading, victims, action in (
        ("SCHEDULER'S VICTIM", answer.scheduler_victims, "Delete"),
        ("VICTIM", answer.victims, ""),
        ("COULD MOVE", answer.helpful_moves, ""),
    ):
        if victims:
            yield table((heading, *_VICTIM_HEADINGS), (_victim_cells(v, action) for v in victims))
    if answer.placements:
        members: dict[str, list[str]] = {}
        for pod, node in answer.placements.items():
            members.setdefault(node, []).append(pod)
        yield table(
            ("NODE", "MEMBERS"), ((n, ", ".join(pods)) for n, pods in sorted(members.items()))
        )
    if answer.reasons:
        yield table(("REASON", "NODES", "DETAIL"), _reason_rows(answer.reasons))
    if answer.evictions:
        rows = [(each.pod, each.summary) for each in answer.evictions[:_EVICTIONS_SHOWN]]
        if more := len(answer.evictions) - len(rows):
            rows.append((f"and {more:,} more", "-o json lists them"))
        yield table(("LOST POD", "WHY"), rows)


def _reason_rows(reasons: Iterable[ReasonRow]) -> Iterator[tuple[Text | str, ...]]:
    for reason in reasons:
        yield reason.code, str(reason.nodes or ""), reason.message
        yield "", "", plain(f"to unblock: {reason.remedy}", "cyan")


def _victim_cells(victim: VictimRow, action: str) -> tuple[Text | str, ...]:
    overridden = plain(f"{victim.budget} (overridden)", "red")
    return (  # A device in the node's own pool goes by its bare name.
        key_of(victim.namespace, victim.name),
        victim.node,
        action or victim.action,
        victim.to,
        "" if victim.priority is None else str(victim.priority),
        ", ".join(item.rpartition(f"/{victim.node}/")[2] for item in victim.frees),
        f"{victim.device_hours_lost:,}" if victim.device_hours_lost else "",
        victim.workload,
        overridden if victim.overrides_budget else victim.budget,
        f"until {format_time(victim.evict_at.timestamp())}" if victim.evict_at else victim.notice,
        victim.state,
    )
