"""Text for people. Every string passes through `plain`, so none is read as markup or codes."""

import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from makeway.cli.output import printable

_UNWRAPPED = 10_000


def plain(value: object, style: str = "") -> Text:
    return Text(printable(str(value)), style)


def table(headings: Sequence[str], rows: Iterable[Sequence[Text | str]]) -> Table:
    """Columns as kubectl prints them. One in which every cell is empty is left out."""
    cells = [[plain(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    used = [n for n in range(len(headings)) if any(row[n].plain for row in cells)]
    grid = Table(box=None, pad_edge=False, padding=(0, 2, 0, 0), header_style="bold")
    for n in used:
        grid.add_column(plain(headings[n]), overflow="fold")
    for row in cells:
        grid.add_row(*(row[n] for n in used))
    return grid


def show(parts: Iterable[Text | Table]) -> None:
    """Wrapped and coloured on a terminal. In a pipe a row is one line, for grep."""
    width = None if sys.stdout.isatty() else _UNWRAPPED
    console = Console(width=width, markup=False, highlight=False, emoji=False)
    with console.capture() as captured:
        for part in parts:
            console.print(part)
    for line in captured.get().splitlines():  # Rich pads each row to the table's width.
        print(line.rstrip())
