"""A memory stack with handlers that fail on demand, and the command that operates it."""

from contextlib import ExitStack

import pytest

import fanfold
from features.places import deployed
from tools.in_memory import Command


class Breakable:
    """A handler that passes its payload on, unless that is among the `broken`."""

    def __init__(self, *broken):
        self.broken = list(broken)

    def __call__(self, payload):
        if payload in self.broken:
            raise fanfold.Fail("broken")
        return payload


def members(event):
    return list(fanfold.members(event))


def errors(stack):
    return sorted((letter.function, letter.error.split(":")[0]) for letter in stack.dead_letters())


def state(stack, chain):
    return stack.get_run("jobs", chain).state


@pytest.fixture
def operate(monkeypatch, capsys, tmp_path):
    """Deploys a program, and gives its stack, whose `cli` runs the command."""
    with ExitStack() as stacks:

        def deploy(program, handler=None, on_error=None, **options):
            handler = handler or Breakable()
            stack = stacks.enter_context(deployed(program, handler, on_error, **options))
            command = Command(stack, monkeypatch, capsys)

            def cli(*words, **expected):
                discards = words[0] == "cancel" or words[1] in ("drop", "abandon")
                more = ("--yes", "--save", tmp_path / "copy.jsonl") if discards else ()
                return command(*words, *more, **expected)

            stack.cli = cli
            return stack

        yield deploy
