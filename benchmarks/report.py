"""The table of results, and the hardware that they were measured on."""

import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from makeway.sandbox.binaries import KUBERNETES_VERSION

_console = Console(width=200, markup=False, highlight=False, record=True)


@dataclass(frozen=True)
class Row:
    case: str
    makeway: str
    stock: str = ""
    ratio: float | None = None
    target: str = ""
    met: bool | None = None

    def cells(self):
        ratio = "" if self.ratio is None else f"{self.ratio:.2f}x"
        verdict = {True: "met", False: "missed", None: ""}[self.met]
        return self.case, self.stock, self.makeway, ratio, self.target, verdict


def seconds(value):
    if value >= 1:
        return f"{value:.1f} s"
    return f"{value * 1000:.{1 if value < 0.01 else 0}f} ms"


def megabytes(value):
    return f"{value / 1e6:,.0f} MB"


def count(value):
    return f"{value:,.0f}"


def beside(case, stock, makeway, show, *, at_most=None, at_least=None):
    """A row whose target, if it has one, is a ratio to the stock scheduler."""
    ratio = makeway / stock
    target = _target(ratio, "{:g}x".format, at_most, at_least)
    return Row(case, show(makeway), show(stock), ratio, *target)


def against(case, base, makeway, show, *, at_most=None):
    """A row whose ratio is to another of makeway's own figures."""
    ratio = makeway / base
    return Row(case, show(makeway), "", ratio, *_target(ratio, "{:g}x".format, at_most, None))


def alone(case, makeway, show, *, at_most=None, at_least=None):
    """A row whose target, if it has one, is a figure."""
    return Row(case, show(makeway), "", None, *_target(makeway, show, at_most, at_least))


def exactly(case, makeway, wanted, *, stock=None):
    shown = "" if stock is None else count(stock)
    return Row(case, count(makeway), shown, None, count(wanted), makeway == wanted)


def _target(value, show, at_most, at_least):
    if at_most is not None:
        return f"≤ {show(at_most)}", value <= at_most
    if at_least is not None:
        return f"≥ {show(at_least)}", value >= at_least
    return "", None


def print_table(title, columns, rows):
    """As Markdown, so that it can be pasted into the docs."""
    table = Table(*columns, box=box.MARKDOWN)
    for row in rows:
        table.add_row(*row)
    _console.print(title)
    _console.print(table)


def save_tables(path):
    """Those that were printed since the last call."""
    _console.save_text(str(path))


def print_results(title, rows):
    columns = "Case", "Stock", "makeway", "Ratio", "Target", "Result"
    print_table(title, columns, (row.cells() for row in rows))


def hardware():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return (
        f"{len(os.sched_getaffinity(0))} CPUs ({model[1] if model else platform.machine()}), "
        f"{memory / 2**30:.0f} GiB, Python {platform.python_version()}, "
        f"Kubernetes {KUBERNETES_VERSION}"
    )
