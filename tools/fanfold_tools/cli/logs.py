"""`fanfold logs`."""

import json
from contextlib import suppress
from typing import Annotated

from typer import Argument, Option

from fanfold_tools.cli.options import duration_option, with_option_groups
from fanfold_tools.cli.stack_choice import StackChoice
from fanfold_tools.cli.terminal import note, say
from fanfold_tools.formatting import moment
from fanfold_tools.operations.chains import find_chain
from fanfold_tools.operations.handler_output import HandlerOutput, Printed


@with_option_groups
def logs(
    choice: StackChoice,
    chain: Annotated[
        str | None, Argument(metavar="[CHAIN]", help="Only what was printed for this run.")
    ] = None,
    component: Annotated[str | None, Option(metavar="NAME", help="Only this component's.")] = None,
    since: Annotated[
        int | None, duration_option("How far back to look: an hour, or a day for a CHAIN.")
    ] = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until Ctrl-C.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print each line as a JSON object.")] = False,
) -> None:
    """Show what the handlers printed."""
    stack = choice.connect()
    start = stack.cloud.now() - (since or (86_400 if chain else 3600))
    output = HandlerOutput(stack, component, chain and find_chain(stack, chain, start), start)
    lines = output.read_new()
    _show(lines, as_json)
    if follow:
        with suppress(KeyboardInterrupt):
            while True:
                stack.cloud.sleep(stack.lag.usual / 2)
                _show(output.read_new(), as_json)
    elif not lines:
        note(f"Nothing was printed since {moment(start)}. To look further back, give --since.")


def _show(lines: list[Printed], as_json: bool) -> None:
    for line in lines:
        if as_json:
            print(json.dumps(line._asdict() | {"at": moment(line.at)}), flush=True)
        else:
            say(f"{moment(line.at)} {line.component}.{line.function} | {line.text}")
