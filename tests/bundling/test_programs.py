"""The checks as a user meets them, in a program."""

import zipfile

import pytest

import pulumi_fanfold as ff
from bundling.projects import write
from fanfold_tools.mock_engine.mocks import mock_program

LAYER = "arn:aws:lambda:us-east-1:123456789012:layer:pandas:1"


def test_a_missing_import_fails_the_preview_unless_a_layer_may_hold_it(app):
    write(app, {"job.py": "import pandas\ndef run(event): ..."})
    with pytest.raises(ValueError, match=r"job\.py, line 1, imports pandas"):
        mock_program(lambda: ff.BufferedWorker("w", "app/job.run"), preview=True)
    run = mock_program(lambda: ff.BufferedWorker("w", "app/job.run", layers=[LAYER]), preview=True)
    assert [LAYER] in [function.inputs.get("layers") for function in run.of_type("Function")]


def test_a_condition_of_one_argument_fails_the_preview(app):
    write(app, {"job.py": "def ready(event): ..."})
    with pytest.raises(ValueError, match=r"takes \(event, stored\)"):
        mock_program(lambda: ff.Reducer("r", ff.When("app/job.ready"), handler="app/feeds.fetch"))


@pytest.mark.parametrize("bytecode", [True, False])
def test_config_decides_whether_there_is_bytecode(app, bytecode):
    config = {"fanfold:advanced": {"build_for": "host", "bytecode": bytecode}}
    run = mock_program(lambda: ff.BufferedWorker("w", "app/feeds.fetch"), config=config)
    with zipfile.ZipFile(run.of_type("Function")[0].inputs["code"].path) as archive:
        assert any(name.endswith(".pyc") for name in archive.namelist()) == bytecode
