"""Prints. Whatever came from a user's data stays text: no markup, and no control characters."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console, RenderableType
from rich.segment import Segment, Segments
from rich.table import Table

from fanfold_tools.formatting import plain

_UNWRAPPED = 100_000

out = Console(markup=False, emoji=False, highlight=False)
# For progress and notes, so that standard output holds the result alone.
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


def say(text: str = "", style: str | None = None) -> None:
    out.print(plain(text), style=style, soft_wrap=True)


def note(text: str, style: str | None = "dim") -> None:
    err.print(plain(text), style=style, soft_wrap=True)


def show(renderable: RenderableType) -> None:
    # Only a terminal has a width; in a pipe, each row keeps to one line.
    console = out if out.is_terminal else Console(markup=False, emoji=False, width=_UNWRAPPED)
    with console.capture() as capture:
        for line in console.render_lines(renderable, pad=False):
            console.print(Segments(Segment(plain(s.text), s.style) for s in line), crop=False)
            console.line()
    sys.stdout.writelines(f"{line.rstrip()}\n" for line in capture.get().splitlines())
    sys.stdout.flush()


def show_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=None, header_style="dim", padding=(0, 0, 0, 2))
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*(f"{cell:,}" if type(cell) is int else plain(str(cell)) for cell in row))
    if table.row_count:
        say(title, "bold")
        show(table)


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=str), flush=True)
