"""`fanfold cost`."""

from typing import Annotated

from typer import Option

from fanfold_tools.cli import inputs
from fanfold_tools.cli.options import AsJson, Config, ConfigStack, Paths
from fanfold_tools.cli.terminal import show, show_json
from fanfold_tools.discovery import declared_components
from fanfold_tools.operations import OperationError


def cost(
    items: Annotated[int, Option(help="How many items one run handles.")],
    paths: Paths = None,
    item_bytes: Annotated[int, Option(help="The size of an item, as JSON.")] = 200,
    at: Annotated[
        list[str] | None,
        Option(metavar="NAME=N", help="Give one fan-out or loop its own count. Repeatable."),
    ] = None,
    stack: ConfigStack = "dev",
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Estimate what one run of a program costs on AWS."""
    from fanfold_tools.cost import estimate_manifests

    counts = {}
    for pair in at or ():
        name, _, count = pair.rpartition("=")
        if not (name and count.isdecimal()):
            raise OperationError(f"--at takes NAME=N, such as feeds=3, not {pair!r}.")
        counts[name] = int(count)
    runs = inputs.mock_programs(paths, config, stack)
    manifests = [each for run in runs for each in declared_components(run).values()]
    estimate = estimate_manifests(manifests, items, item_bytes, items_at=counts)
    if as_json:
        show_json(estimate.as_json())
    else:
        show(estimate.table())
