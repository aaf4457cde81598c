"""Runs the `fanfold` command in the test's process, on a memory stack and its clock."""

import json
import signal
import sys
from contextlib import suppress
from functools import cache
from subprocess import CompletedProcess

import pytest
import typer.main

from fanfold_tools import cli
from fanfold_tools.cli.stack_choice import ChosenStack, StackChoice
from fanfold_tools.memory.client import Client
from fanfold_tools.operations import Lag
from fanfold_tools.operations.live_stack import OperatorCloud

# Building the command takes longer than most of its runs.
_get_command = cache(typer.main.get_command)


class Killed(BaseException):
    pass


class Command:
    """`intercept(operation, request, call)` can stand between the command and AWS."""

    def __init__(self, stack, monkeypatch, capsys):
        self.stack, self.lag = stack, Lag.NONE
        self.intercept = lambda operation, request, call: call()
        self._monkeypatch, self._capsys = monkeypatch, capsys
        monkeypatch.setattr(StackChoice, "connect", lambda choice: self.connect())
        monkeypatch.setattr(signal, "signal", lambda *_: None)
        monkeypatch.setattr(typer.main, "get_command", _get_command)

    def connect(self):
        stack = self.stack

        def client(service, region=None):
            def call(_, operation, request):
                real = getattr(stack.client(service, region=region), operation)
                return self.intercept(operation, request, lambda: real(**request))

            made = Client(call, service, region or stack.region)
            self.regions[service] = made.meta.region_name
            return made

        self.regions, cloud = {}, OperatorCloud(client)
        for name in ("now", "sleep", "chance", "token", "sizes"):
            setattr(cloud, name, getattr(stack.cloud, name))
        chosen = ChosenStack(client, stack.project, stack.stack, cloud)
        chosen.lag = self.lag
        return chosen

    def __call__(self, *words, status=0):
        self._capsys.readouterr()
        self._monkeypatch.setattr(sys, "argv", ["fanfold", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        out, err = self._capsys.readouterr()
        assert status is None or ended.value.code == status, out + err
        return CompletedProcess(words, ended.value.code, out, err)

    def json(self, *words, **options):
        return json.loads(self(*words, "--json", **options).stdout)

    def error(self, *words):
        return self(*words, status=1).stderr

    def killed(self, calls, *words):
        """Let the command make so many calls and no more. False if it needed no more."""
        made = []

        def intercept(operation, request, call):
            made.append(operation)
            if len(made) > calls:
                raise Killed
            return call()

        before, self.intercept = self.intercept, intercept
        with suppress(Killed):
            self(*words)
        self.intercept = before
        return len(made) > calls
