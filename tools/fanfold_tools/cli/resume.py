"""`fanfold resume`."""

from typing import Annotated

from typer import Argument, Option

from fanfold_tools.cli import inputs
from fanfold_tools.cli.options import AsJson, with_option_groups
from fanfold_tools.cli.stack_choice import StackChoice
from fanfold_tools.cli.terminal import say, show_json
from fanfold_tools.operations import OperationError


@with_option_groups
def resume(
    choice: StackChoice,
    name: Annotated[str, Argument(metavar="NAME", help="The callback.")],
    token: Annotated[str, Argument(metavar="TOKEN", help="The token that its `start` was given.")],
    result: Annotated[
        str | None, Argument(metavar="[RESULT]", help="JSON, or a file of it. By default, null.")
    ] = None,
    error: Annotated[
        str | None, Option(metavar="WHY", help="Fail the message, instead of giving a result.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Answer a message that waits in an ff.Callback, such as for an approval."""
    if result is not None and error is not None:
        raise OperationError("Give a RESULT or --error, not both.")
    value = None if result is None else inputs.read_payload(result)
    stack = choice.connect()
    try:
        has_won = stack.resume(name, token, value, error=error)
    except LookupError as unknown:
        if type(unknown) is not LookupError:  # a KeyError or an IndexError is a bug
            raise
        raise OperationError(f"{name} has no such token, or it has expired.") from None
    if as_json:
        show_json({"accepted": has_won})
    if not has_won:
        raise OperationError("Another answer, or the deadline, came first. This one has no effect.")
    if not as_json:
        say("Answered.")
