"""The options that several commands share, each written once."""

import functools
import inspect
import sys
from collections.abc import Callable
from dataclasses import is_dataclass
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, BadParameter, Option

from fanfold.contract.durations import to_seconds
from fanfold_tools.cli.terminal import note
from fanfold_tools.operations import OperationError

AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do it without asking.")]
SaveTo = Annotated[
    Path | None,
    Option(
        "--save",
        metavar="FILE",
        help="Add the copy to this file. By default, it goes to a new file in this folder.",
    ),
]
Paths = Annotated[
    list[Path] | None,
    Argument(
        metavar="[PATH]...", help="Project folders or .py programs, in order.", show_default=False
    ),
]
ConfigStack = Annotated[str, Option(help="Read Pulumi.<stack>.yaml.")]
Config = Annotated[
    list[str] | None,
    Option("--config", "-c", metavar="KEY=VALUE", help="Replace a config value. Repeatable."),
]


def duration_option(help: str) -> Any:
    return Option(parser=_duration, metavar="DURATION", help=help)


def _duration(text: str) -> int:
    try:
        return to_seconds(text)
    except ValueError:
        raise BadParameter(f'{text!r} is not a duration such as "90s", "10m" or "2d".') from None


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command take a dataclass, whose fields Typer then sees as options of their own."""
    groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if isinstance(group := parameter.annotation, type) and is_dataclass(group):
            groups[name] = group
            parameters += inspect.signature(group).parameters.values()
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def call(**given: Any) -> None:
        made = {
            name: group(**{key: given.pop(key) for key in inspect.signature(group).parameters})
            for name, group in groups.items()
        }
        command(**made, **given)

    signature = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in parameters])
    annotations = {each.name: each.annotation for each in parameters}
    call.__dict__["__signature__"], call.__annotations__ = signature, annotations
    return call


def confirm(action: str, yes: bool) -> None:
    """Say what is about to be done, such as "discard 3 dead letters", and ask unless `yes`."""
    note(f"This will {action}.", "yellow")
    if yes:
        return
    if not sys.stdin.isatty():
        raise OperationError("Nothing was done. There is no terminal to ask on, so add --yes.")
    typer.confirm("Go on?", abort=True, err=True)
