"""`fanfold graph` and `fanfold cost`, which describe a program or a live stack."""

import time
from collections.abc import Sequence
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

from typer import Option

from fanfold_tools.cli import inputs
from fanfold_tools.cli.inputs import ConfigOption, PathsArgument
from fanfold_tools.cli.picking import (
    AwsOption,
    Choice,
    JsonOption,
    Picked,
    ProjectOption,
    RegionOption,
    StackOption,
)
from fanfold_tools.cli.status import MOST_LETTERS, MOST_LISTED
from fanfold_tools.cli.terminal import note, show, show_json
from fanfold_tools.discovery import Manifest, OperationError, declared_components
from fanfold_tools.graph import model
from fanfold_tools.graph.mermaid import as_mermaid
from fanfold_tools.graph.picture import as_page, as_svg
from fanfold_tools.history import read_activities
from fanfold_tools.joins import open_joins
from fanfold_tools.mock_engine.project import project_name
from fanfold_tools.wording import moment

if TYPE_CHECKING:
    from fanfold_tools.mock_engine.engine import Run

_FORMATS = (".html", ".svg", ".mmd")


class _Subject(NamedTuple):
    title: str
    manifests: list[Manifest]
    live: Picked | None = None


def graph(
    paths: PathsArgument = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="Write a .html page, a .svg picture or .mmd Mermaid."),
    ] = None,
    since: Annotated[int, inputs.duration_option("How far back a live stack's counts go.")] = 3600,
    config: ConfigOption = None,
    as_json: JsonOption = False,
    project: ProjectOption = None,
    stack: StackOption = None,
    aws: AwsOption = None,
    region: RegionOption = None,
) -> None:
    """Draw a program, or a live stack with its counts and failures. Prints Mermaid by default."""
    if output and output.suffix.lower() not in _FORMATS:
        raise OperationError(f"--output is {output}, but must end in {' or '.join(_FORMATS)}.")
    subject = _subject(paths, config, Choice(project, stack, aws, region))
    live, caption = None, "The program, as declared."
    if picked := subject.live:
        start, letters = time.time() - since, picked.dead_letters(limit=MOST_LETTERS)
        joins = list(islice(open_joins(picked, letters), MOST_LISTED))
        live = model.Live(read_activities(picked, start), letters, joins)
        place = "In the local stack" if picked.is_local else "On AWS"
        caption = f"{place}. Counts are from {moment(start)} to {moment(start + since)}."
    drawn = model.build(subject.title, subject.manifests, live)
    if output:
        forms = as_page(drawn, caption), as_svg(drawn), as_mermaid(drawn)
        output.write_text(forms[_FORMATS.index(output.suffix.lower())], encoding="utf-8")
        note(f"Wrote {output}")
    if as_json:
        show_json(asdict(drawn))
    elif not output:
        print(as_mermaid(drawn), end="")


def cost(
    items: Annotated[int, Option(help="How many items one run handles.")],
    paths: PathsArgument = None,
    item_bytes: Annotated[int, Option(help="The size of an item, as JSON.")] = 200,
    at: Annotated[
        list[str] | None,
        Option(metavar="NAME=N", help="Give one fan-out or loop its own count. Repeatable."),
    ] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
    project: ProjectOption = None,
    stack: StackOption = None,
    aws: AwsOption = None,
    region: RegionOption = None,
) -> None:
    """Estimate what one run of a program or a deployed stack costs on AWS."""
    from fanfold_tools.cost import estimate_manifests

    counts = {}
    for pair in at or ():
        name, _, count = pair.rpartition("=")
        if not (name and count.isdecimal()):
            raise OperationError(f"--at takes NAME=N, such as feeds=3, not {pair!r}.")
        counts[name] = int(count)
    subject = _subject(paths, config, Choice(project, stack, aws, region))
    estimate = estimate_manifests(subject.manifests, items, item_bytes, items_at=counts)
    if as_json:
        show_json(estimate.as_json())
    else:
        show(estimate.table())


def _subject(
    paths: Sequence[Path] | None, config: Sequence[str] | None, choice: Choice
) -> _Subject:
    asks_for_live = choice.project or choice.aws is not None
    if asks_for_live and (paths or config):
        raise OperationError(
            "PATH and --config mean a program, and --project, --aws and --local a live stack. "
            "Give one or the other."
        )
    if not (paths or config) and (
        asks_for_live or choice.local_stacks() or not project_name(Path.cwd())
    ):
        picked = choice.connect()
        return _Subject(f"{picked.project}/{picked.stack}", [*picked.components.values()], picked)

    from fanfold_tools.mock_engine.mocks import mock_beside

    runs: list[Run] = []
    values = inputs.read_config(config)
    for path in inputs.programs(paths):
        with inputs.running_program(path):
            runs.append(mock_beside(runs, path, values, choice.stack or "dev"))
    title = ", ".join(f"{run.project}/{run.stack}" for run in runs)
    manifests = [each for run in runs for each in declared_components(run).values()]
    if not manifests:
        raise OperationError(f"{title} declares no fanfold component.")
    note(f"{title}, from the program")
    return _Subject(title, manifests)
