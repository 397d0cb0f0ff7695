"""`makeway report`: who gained and who lost, from the Preemptions that are still kept."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated

import typer

from makeway.cli import options
from makeway.cli.drawing import show
from makeway.cli.output import print_data, warn
from makeway.cli.report.report_csv import print_csv
from makeway.cli.report.report_text import draw_report
from makeway.cli.report.totals import report_of
from makeway.cli.snapshot.source import Source
from makeway.model import keys
from makeway.model.errors import MakewayError
from makeway.model.kinds import KIND_OF
from makeway.model.policies.preemption import PreemptionPolicy
from makeway.model.preemption import Preemption
from makeway.model.units import format_time, parse_duration

_DAYS = re.compile(r"(\d+\.?\d*)([dw])")
_HOURS_IN = {"d": 24, "w": 168}


class ReportFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    YAML = "yaml"
    CSV = "csv"


def command(
    since: Annotated[
        str,
        typer.Option(
            "--since", metavar="TIME", help="How far back: 7d, 36h, or a date such as 2026-03-01."
        ),
    ] = "7d",
    namespace: Annotated[
        str,
        typer.Option(
            "--namespace", "-n", metavar="NAME", help="Only what this namespace gained and lost."
        ),
    ] = "",
    output: Annotated[
        ReportFormat, typer.Option("--output", "-o", help="The output format.")
    ] = ReportFormat.TEXT,
    snapshot: options.SnapshotFile = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    makeway_namespace: options.MakewayNamespace = keys.NAMESPACE,
) -> None:
    """Add up what preemption has cost, by namespace, policy and day. Writes nothing."""
    start_from = _start_of_period(since)
    kinds = KIND_OF[Preemption], KIND_OF[PreemptionPolicy]
    view = Source(kubeconfig, context, snapshot, makeway_namespace).read(events=False, kinds=kinds)
    if KIND_OF[Preemption] in view.absent:
        raise MakewayError("the cluster lacks the CRD preemptions.makeway.dev, so it has no record")
    if (start := max(start_from(view.now), 0)) > view.now:
        raise MakewayError(f"--since {since} is after the report's end, {format_time(view.now)}")
    report = report_of(view, start, namespace)
    if output is ReportFormat.TEXT:
        show(draw_report(report))
    elif output is ReportFormat.CSV:
        print_csv(report)
        for note in report.notes:
            warn(note)
    else:
        print_data(report, options.Format(output.value))


def _start_of_period(since: str) -> Callable[[float], float]:
    """As a function of its end, which for a snapshot is the time at which it was taken."""
    with suppress(ValueError):
        in_hours = _DAYS.sub(lambda days: f"{float(days[1]) * _HOURS_IN[days[2]]:f}h", since)
        if seconds := parse_duration(in_hours):
            return lambda end: end - seconds
    with suppress(ValueError):
        moment = datetime.fromisoformat(since)
        return lambda _: moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    raise typer.BadParameter(
        f"`{since}` is not a duration above 0, such as 7d or 36h, or a date such as 2026-03-01",
        param_hint="--since",
    )
