"""The report as one table, for a spreadsheet."""

import csv
import re
import sys
from collections.abc import Iterator
from typing import Any

import msgspec

from makeway.cli.output import printable
from makeway.cli.report.entries import Figures
from makeway.cli.report.totals import Report

_COLUMNS = ("mode", "by", "namespace", "kind", "name", *Figures.__struct_encode_fields__, "blocked")
# Also after a semicolon or comma: a spreadsheet may be set to split on either, quotes or not.
_BEFORE_A_FORMULA = re.compile(r"(^|[;,])(?=[\s\"]*[-=+@\uff0d\uff1d\uff0b\uff20])")


def print_csv(report: Report) -> None:
    writer = csv.DictWriter(sys.stdout, _COLUMNS, lineterminator="\n")
    writer.writeheader()
    for row in _rows(report):
        writer.writerow({k: _as_text(v) if isinstance(v, str) else v for k, v in row.items()})


def _rows(report: Report) -> Iterator[dict[str, Any]]:
    for mode, totals, by in (
        ("Enforce", report.totals, report.by),
        ("DryRun", report.dry_run_totals, report.dry_run_by),
    ):
        parts = {"namespace": by.namespaces, "policy": by.policies, "day": by.days}
        for part, rows in {"total": [totals], **parts, "owner": by.owners}.items():
            yield from ({"mode": mode, "by": part, **row} for row in msgspec.to_builtins(rows))
    for blocked in report.blocked:
        yield {"by": "reason", "name": blocked.reason, "blocked": blocked.preemptors}


def _as_text(text: str) -> str:
    return _BEFORE_A_FORMULA.sub(r"\1'", printable(text))
