"""`fanfold init`: a new project."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument

from fanfold_tools.cli.terminal import note, say
from fanfold_tools.scaffold import write_project


def init(
    folder: Annotated[Path, Argument(help="Where to write it.", file_okay=False)] = Path(),
) -> None:
    """Write a small project that runs, with dev and prod config and a test."""
    for path in write_project(folder):
        note(f"Wrote {path}")
    there = "" if folder == Path() else f"cd {shlex.quote(str(folder))}, and "
    say(f"Next, {there}try `fanfold run` and `pytest`.")
