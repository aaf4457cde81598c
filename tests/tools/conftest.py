from contextlib import ExitStack, chdir

import pytest

from fanfold_tools import memory_stack
from tools.command import REPOSITORY, Shell
from tools.in_memory import Command


@pytest.fixture
def fanfold(tmp_path):
    return Shell(tmp_path)


@pytest.fixture
def operate(tmp_path, monkeypatch, capsys):
    """Deploys a program in memory, and gives the command and the stack."""
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stacks:

        def deploy(program, **options):
            # A program's run is remembered, but only for the same working directory.
            with chdir(REPOSITORY):
                stack = stacks.enter_context(memory_stack(program, **options))
            return Command(stack, monkeypatch, capsys), stack

        yield deploy
