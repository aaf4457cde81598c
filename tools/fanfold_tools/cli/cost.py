"""`fanfold cost`."""

from typing import Annotated

from typer import Option

from fanfold_tools.cli import inputs
from fanfold_tools.cli.options import AsJson, Config, ConfigStack, Paths
from fanfold_tools.cli.terminal import say, show_json, show_table
from fanfold_tools.cost.prices import dollars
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
    # It loads Pulumi, which the commands for a live stack do without.
    from fanfold_tools.cost.estimate import ASSUMPTIONS, estimate

    counts = {}
    for pair in at or ():
        name, _, count = pair.rpartition("=")
        if not (name and count.isdecimal()):
            raise OperationError(f"--at takes NAME=N, such as feeds=3, not {pair!r}.")
        counts[name] = int(count)
    deployments = inputs.mock_programs(paths, config, stack)
    found = estimate(deployments, items, item_bytes, items_at=counts)
    if as_json:
        show_json(found.as_json())
        return
    rows = [(name, round(n), _money(dollars({name: n}))) for name, n in found.calls.items()]
    show_table(f"{items:,} items of {item_bytes:,} bytes", ["request", "units", "cost"], rows)
    totals = {
        "fanfold": found.dollars,
        "Step Functions, Standard": found.step_functions["standard"],
        "Step Functions, batched or Express": found.step_functions["batched"],
    }
    show_table("In all", ["", "cost"], [(name, _money(each)) for name, each in totals.items()])
    show_table(
        f"Idle, a month: {_money(found.idle_dollars_per_month)}",
        ["component", "alarms", "polled queues", "cost"],
        [
            (each.name, each.alarms, each.polled_queues, _money(each.idle_dollars_per_month))
            for each in found.components
        ],
    )
    for line in ASSUMPTIONS:
        say(f"- {line}", "dim")


def _money(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 or not amount else f"${amount:.6f}"
