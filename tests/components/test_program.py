"""What fanfold needs of Pulumi, and what it says about a program as a whole."""

import json
from importlib import resources

import pulumi
import pytest

import pulumi_fanfold as ff
from deploy_check.programs import SAME
from fanfold_tools.mock_engine.mocks import mock_program


def two_workers():
    ff.BufferedWorker("a", SAME)
    ff.BufferedWorker("b", SAME)
    pulumi.export("answer", 42)


def test_pulumi_is_told_that_the_package_needs_no_provider_plugin():
    plugin = resources.files("pulumi_fanfold") / "pulumi-plugin.json"
    assert json.loads(plugin.read_text()) == {"resource": False}


@pytest.mark.parametrize("preview", [False, True])
def test_fanfold_adds_nothing_to_a_stacks_outputs(preview):
    assert mock_program(two_workers, preview=preview).exports == {"answer": 42}


def test_a_pulumi_that_lacks_a_private_name_is_refused_at_the_start(monkeypatch):
    monkeypatch.delattr(pulumi.runtime.config, "get_config_env")
    with pytest.raises(RuntimeError, match=r"needs pulumi\.runtime\.config\.get_config_env"):
        mock_program(two_workers)


@pytest.mark.parametrize(
    ("alarms", "warnings"),
    [
        ({}, 1),
        ({"emails": ["ops@example.com"]}, 0),
        ({"topic": "arn:aws:sns:us-east-1:123456789012:pager"}, 0),
    ],
)
def test_the_preview_says_once_that_nobody_would_hear_an_alarm(alarms, warnings):
    run = mock_program(two_workers, {"fanfold:alarms": alarms}, preview=True)
    assert ["14 days" in warning for warning in run.warnings] == [True] * warnings
