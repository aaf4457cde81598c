"""`fanfold send`."""

import sys
from typing import Annotated

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from typer import Argument, Exit, Option

from fanfold_tools.cli import inputs, reports
from fanfold_tools.cli.options import AsJson, duration_option, with_option_groups
from fanfold_tools.cli.row_files import RowFile
from fanfold_tools.cli.stack_choice import StackChoice
from fanfold_tools.cli.terminal import err, note, say, show_json
from fanfold_tools.formatting import plain, shortened
from fanfold_tools.operations import OperationError
from fanfold_tools.operations.chain_progress import ChainProgress, Standing


@with_option_groups
def send(
    choice: StackChoice,
    rows: RowFile,
    name: Annotated[str, Argument(metavar="NAME", help="The component to start.")],
    payload: Annotated[
        str | None,
        Argument(
            metavar="PAYLOAD",
            help="JSON, or a file of JSON, CSV, TSV or JSON Lines. By default, standard input.",
        ),
    ] = None,
    steps: Annotated[
        str | None, Option(metavar="A,B", help="A route through a pipeline, in order.")
    ] = None,
    chain: Annotated[str | None, Option(help="Join this chain, instead of starting one.")] = None,
    wait: Annotated[bool, Option("--wait", help="Show progress until the chain ends.")] = False,
    timeout: Annotated[int, duration_option("How long to --wait.")] = 900,
    as_json: AsJson = False,
) -> None:
    """Start a component, and print the chain."""
    if payload is None and sys.stdin.isatty():
        raise OperationError("Give a PAYLOAD: JSON such as '{}', or the path of a file.")
    value = inputs.read_payload("-" if payload is None else payload, rows)
    stack = choice.connect()
    route = inputs.route(steps)
    if wait and chain is not None and stack.has_run(name, chain):
        raise OperationError(
            f"The chain {chain!r} has a run already, and --wait would report that one's result. "
            "Give another --chain, or none."
        )
    message = stack.start(name, value, chain=chain, steps=route)
    if not as_json:
        say(message.chain)
    if not wait:
        if as_json:
            show_json({"chain": message.chain})
        return

    progress = ChainProgress(stack, name, message, route[0] if route else None, timeout)
    unfinished = _wait_with_a_bar(progress)
    work = progress.activities, progress.letters, progress.joins
    run = progress.run
    if as_json:
        ending = {"unfinished": unfinished, "run": run and reports.run_json(run)}
        show_json({"chain": message.chain, **reports.work_json(*work), **ending})
    else:
        reports.show_work(*work)
        if run:
            reports.show_run(run)
    if unfinished:
        raise OperationError(
            f"Still waiting for {', '.join(unfinished)} after {timeout} s. The work goes on: "
            + stack.command("status", message.chain)
        )
    if progress.letters:
        note(f"Once mended: {stack.command('dlq', 'redrive', '--chain', message.chain)}")
    if progress.letters or (run and run.state in ("failed", "cancelled")):
        raise Exit(1)


def _wait_with_a_bar(progress: ChainProgress) -> list[str]:
    label = TextColumn("{task.description}", markup=False)
    with Progress(
        BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), label, console=err
    ) as bar:
        task = bar.add_task("", total=None)

        def show(standing: Standing) -> None:
            awaited = plain(shortened(", ".join(standing.awaited), 60))
            bar.update(task, completed=standing.done, total=standing.known, description=awaited)

        return progress.wait(show)
