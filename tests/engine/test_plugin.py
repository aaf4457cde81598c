"""The plugin that serves other languages, as the engine starts and calls it."""

import json
import os
import shlex
import sys

import pulumi
import pytest

from engine.harness import ROOT
from support import sink, work


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    launcher = tmp_path / "bin" / "pulumi-resource-fanfold"
    launcher.parent.mkdir()
    command = shlex.join([sys.executable, str(ROOT / "components")])
    launcher.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    launcher.chmod(0o755)
    monkeypatch.setenv("PATH", str(launcher.parent), prepend=os.pathsep)
    return launcher


def program():
    inputs = {"worker": {"path": work("double")}, "to": [{"queue": sink("out")}], "ref": None}
    worker = pulumi.ComponentResource("fanfold:index:BufferedWorker", "twice", inputs, remote=True)
    pulumi.export("ref", worker.ref)


def test_the_plugin_gives_its_schema_and_constructs_a_component_that_works(engine, plugin):
    stack = engine.stack(program)
    schema = json.loads(stack.cli("package", "get-schema", str(plugin)))
    assert "fanfold:index:BufferedWorker" in schema["resources"]

    assert stack.preview() == stack.up()
    stack.operations().send("twice", 21)
    engine.wait()

    assert engine.take(stack.outputs["out"]) == [42]
    assert "twice" in stack.outputs["ref"]
    assert stack.preview() == []
