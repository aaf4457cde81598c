"""`fanfold dlq`."""

import json
from collections.abc import Sequence
from typing import Annotated, Any

from rich.progress import BarColumn, MofNCompleteColumn, Progress
from typer import Argument, Option, Typer

from fanfold.contract.errors import describe
from fanfold_tools.cli import reports
from fanfold_tools.cli.picking import (
    AwsOption,
    Choice,
    JsonOption,
    ProjectOption,
    RegionOption,
    StackOption,
)
from fanfold_tools.cli.terminal import err, note, say, show_json
from fanfold_tools.letters import DeadLetter
from fanfold_tools.wording import counted

app = Typer(help="Read dead letters, and send them again.", no_args_is_help=True)

Component = Annotated[str | None, Argument(metavar="[NAME]", help="Only this component's.")]
Function = Annotated[
    str | None, Option(help="Only this function's, such as tagger or enrich.tagger.")
]
Chain = Annotated[str | None, Option(help="Only this chain's.")]


@app.command("list")
def list_letters(
    name: Component = None,
    function: Function = None,
    chain: Chain = None,
    as_json: JsonOption = False,
    project: ProjectOption = None,
    stack: StackOption = None,
    aws: AwsOption = None,
    region: RegionOption = None,
) -> None:
    """Count the dead letters, by function and error."""
    picked = Choice(project, stack, aws, region).connect()
    letters = picked.dead_letters(name, function=function, chain=chain)
    if as_json:
        show_json(reports.failures_json(letters))
    else:
        _summarise(letters)
    if function is chain is None:
        reports.note_unread(picked, name, letters)
    if letters:
        note(f"To see their payloads: {picked.command('dlq', 'show')}")


@app.command()
def show(
    name: Component = None,
    function: Function = None,
    chain: Chain = None,
    limit: Annotated[int, Option(min=1, help="The most to show.")] = 20,
    as_json: JsonOption = False,
    project: ProjectOption = None,
    stack: StackOption = None,
    aws: AwsOption = None,
    region: RegionOption = None,
) -> None:
    """Show each dead letter's error and payload."""
    picked = Choice(project, stack, aws, region).connect()
    letters = picked.dead_letters(name, function=function, chain=chain, limit=limit + 1)
    shown = [reports.letter_json(letter) | _payload(letter) for letter in letters[:limit]]
    if as_json:
        show_json(shown)
    elif not letters:
        say("No dead letters.")
    for letter, fields in () if as_json else zip(letters, shown, strict=False):
        item = "" if letter.index is None else f", item {letter.index}"
        say(f"{letter.where}{item}, at {fields['at']}, chain {letter.chain}", "bold")
        for line in letter.error.split("\n"):
            say(f"  {line}", "red")
        text = fields.get("payload_error") or json.dumps(
            fields["payload"], indent=2, ensure_ascii=False
        )
        for line in text.split("\n"):
            say(f"  {line}")
    if len(letters) > limit:
        note("There are more: raise --limit.")


@app.command()
def redrive(
    name: Component = None,
    function: Function = None,
    chain: Chain = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would be sent.")] = False,
    as_json: JsonOption = False,
    project: ProjectOption = None,
    stack: StackOption = None,
    aws: AwsOption = None,
    region: RegionOption = None,
) -> None:
    """Send dead letters back to where they failed. Stopping it loses nothing."""
    picked = Choice(project, stack, aws, region).connect()
    if dry_run:
        letters = picked.dead_letters(name, function=function, chain=chain)
        if as_json:
            show_json({"sent": 0, "would_send": reports.failures_json(letters)})
        else:
            _summarise(letters)
            say(f"Would send {len(letters):,} again. Nothing was sent.")
        return
    total = picked.count_dead_letters(name) if function is chain is None else None
    columns = BarColumn(), MofNCompleteColumn()
    with Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as progress:
        bar = progress.add_task("", total=total)
        sent = picked.redrive(
            name, function=function, chain=chain, on_letter=lambda _: progress.advance(bar)
        )
    if as_json:
        show_json({"sent": sent})
    else:
        say(f"Sent {counted(sent, 'dead letter')} again.")


def _summarise(letters: Sequence[DeadLetter]) -> None:
    reports.show_letters(letters)
    if not letters:
        say("No dead letters.")


def _payload(letter: DeadLetter) -> dict[str, Any]:
    try:
        return {"payload": letter.payload}
    except Exception as error:  # one payload that has gone from S3 must not hide the others
        return {"payload_error": f"Its payload cannot be read: {describe(error)}"}
