"""Runs the `fanfold` command against a memory stack."""

import io
import os
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from unittest.mock import patch

from typer.main import get_command

from fanfold_tools.cli import app
from fanfold_tools.cli.stack_choice import StackChoice
from fanfold_tools.operations import OperationError

_fanfold = cache(lambda: get_command(app))


def run_command(stack, *words):
    """Give the error that it reports, if there is one."""
    stack.command, stack.is_local = lambda *said: " ".join(said), True
    with (
        patch.object(StackChoice, "connect", lambda self: stack),
        patch.object(os, "fsync", lambda file: None),
        redirect_stdout(io.StringIO()),
        redirect_stderr(io.StringIO()),
    ):
        if {"cancel", "drop", "abandon"} & {*words[:2]}:
            words += ("--yes", "--save", os.devnull)
        try:
            _fanfold().main(list(words), standalone_mode=False)
        except OperationError as error:
            return str(error)
    return ""
