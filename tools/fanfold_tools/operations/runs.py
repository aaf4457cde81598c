"""Lists and finds the runs of every `Runs` that a stack's components lead to."""

from collections.abc import Iterator
from typing import NamedTuple

from fanfold.aws.table import read_row
from fanfold.contract.storage import RUN_ROWS
from fanfold.runs.access import Run, run_in
from fanfold.transport.run_table import RunTable
from fanfold_tools.operations.chains import completed
from fanfold_tools.operations.errors import OperationError
from fanfold_tools.operations.live_stack import LiveStack
from fanfold_tools.operations.topology import exits


class Listed(NamedTuple):
    component: str
    """The `Runs` or, if that is in another stack, a component that leads to it."""
    run: Run
    """Without its result."""


def list_runs(stack: LiveStack, name: str | None = None) -> Iterator[Listed]:
    for component, runs in _tables(stack, name).items():
        scan = stack.client("dynamodb", region=runs.table.region).get_paginator("scan")
        for page in scan.paginate(TableName=runs.table.name):
            for row in map(read_row, page["Items"]):
                if row["pk"].startswith(RUN_ROWS) and row["expires"] > stack.cloud.now():
                    yield Listed(component, run_in(row))


def find_run(stack: LiveStack, given: str, name: str | None = None) -> Listed:
    chain = completed(given, (each.run.chain for each in list_runs(stack, name)))
    rows = {component: runs.get(chain) for component, runs in _tables(stack, name).items()}
    found = [Listed(component, run_in(row)) for component, row in rows.items() if row]
    if not found:
        raise OperationError(f"No run has the chain {given!r}. `fanfold runs` lists them.")
    if len(found) > 1:
        names = " and ".join(each.component for each in found)
        raise OperationError(f"{names} each have a run of that chain. Pick one with --component.")
    return found[0]


def _tables(stack: LiveStack, name: str | None) -> dict[str, RunTable]:
    leading = [manifest for manifest in stack.select(name) if manifest.entry.runs]
    if not leading:
        raise OperationError(
            f"Nothing keeps the runs of {name or 'this stack'}. Give a component to=ff.Runs(…)."
        )
    # The `Runs` itself has no exits, so it comes last and gives the table its name.
    by_table = {each.entry.runs: each for each in sorted(leading, key=lambda m: not exits(m))}
    return {each.name: RunTable(stack.cloud, each.entry) for each in by_table.values()}
