"""The report, drawn for people."""

import math
from collections.abc import Callable, Iterator, Sequence

from rich.table import Table
from rich.text import Text

from makeway.cli.drawing import plain, table
from makeway.cli.output import counted
from makeway.cli.report.entries import Figures
from makeway.cli.report.totals import Breakdown, NamedRow, Report
from makeway.model.units import format_duration, format_time

_BAR = 12
_EIGHTHS = " ▏▎▍▌▋▊▉"
_OWNERS = 10


def draw_report(report: Report) -> Iterator[Text | Table]:
    period = " to ".join(format_time(each.timestamp()) for each in (report.since, report.until))
    yield plain(period + (f", namespace {report.namespace}" if report.namespace else ""))
    for note in report.notes:
        yield plain("Note: ", "cyan") + plain(note)
    yield Text()
    yield plain("Enforced: ", "bold") + plain(_sentence(report.totals))
    yield from _tables(report.by, report.totals, "magenta")
    if report.dry_run_by.namespaces:
        yield Text()
        yield plain("DryRun, each victim once: ", "bold") + plain(_sentence(report.dry_run_totals))
        yield from _tables(report.dry_run_by, report.dry_run_totals, "yellow")
    if report.blocked:
        most = report.blocked[0].preemptors
        yield Text()
        yield table(
            ("BLOCKED BY", "PREEMPTORS", "", "TO UNBLOCK"),
            (
                (row.reason, f"{row.preemptors:,}", _bar(row.preemptors, most, "red"), row.remedy)
                for row in report.blocked
            ),
        )


def _sentence(totals: Figures) -> str:
    if totals == Figures():
        return "no preemption."
    evictions = counted(totals.evictions, "eviction")
    parts = [
        counted(totals.preemptions, "preemption"),
        evictions + (f" ({totals.wasted_evictions:,} wasted)" if totals.wasted_evictions else ""),
        counted(totals.moves, "move"),
        f"{_hours(totals.device_hours_lost) or 0} device-hours lost",
    ]
    if totals.node_hours_lost:
        parts.append(f"{_hours(totals.node_hours_lost)} node-hours lost by pods with no device")
    if totals.failed_jobs:
        parts.append(f"{counted(totals.failed_jobs, 'Job')} failed for good")
    return f"{', '.join(parts)}."


def _tables(by: Breakdown, totals: Figures, style: str) -> Iterator[Text | Table]:
    def lost(row: Figures) -> float:
        return row.device_hours_lost if totals.device_hours_lost else row.evictions + row.moves

    owners = by.owners[:_OWNERS]
    for heading, rows, names in (
        ("NAMESPACE", by.namespaces, ()),
        ("POLICY", by.policies, ()),
        ("DAY", by.days, ()),
        ("MOST HIT", owners, [f"{row.kind} {row.namespace}/{row.name}" for row in owners]),
    ):
        if rows:
            yield Text()
            yield _table(heading, names or [row.name for row in rows], rows, lost, style)
    if len(by.owners) > _OWNERS:
        yield plain(f"and {len(by.owners) - _OWNERS:,} more, which -o csv lists")


def _table(
    heading: str,
    names: Sequence[str],
    rows: Sequence[NamedRow],
    lost: Callable[[Figures], float],
    style: str,
) -> Table:
    most = max(map(lost, rows))
    headings = ("PREEMPTIONS", "WAITED", "EVICTED", "WASTED", "MOVED", "DEVICE-HOURS", "")
    return table(
        (heading, *headings),
        (
            (
                name,
                _count(row.preemptions),
                format_duration(row.seconds_waited) if row.seconds_waited else "",
                *map(_count, (row.evictions, row.wasted_evictions, row.moves)),
                _hours(row.device_hours_lost),
                _bar(lost(row), most, style),
            )
            for name, row in zip(names, rows, strict=True)
        ),
    )


def _count(number: int) -> str:
    return f"{number:,}" if number else ""


def _hours(hours: float) -> str:
    if hours < 0.01:
        return "<0.01" if hours else ""
    return f"{hours:,.{2 if hours < 10 else 1}f}"


def _bar(value: float, most: float, style: str) -> Text:
    """Rounded up, so that nothing but 0 is blank."""
    whole, part = divmod(math.ceil(8 * _BAR * (value / most)) if 0 < value < math.inf else 0, 8)
    return Text(("█" * whole + _EIGHTHS[part]).rstrip(), style)
