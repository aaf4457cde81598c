import pytest

from deploy_check.programs import COMPANY, elsewhere_program, everything
from deploy_check.reading import made
from engine.harness import ROOT, config_of
from fanfold_tools.mock_engine.mocks import mock_program

# Without an address, every preview warns that nobody hears the alarms.
ALARMS = {"fanfold:alarms": {"emails": ["ops@example.com"]}}
CONFIG = ALARMS | {"fanfold:dashboard": True}


def test_every_component_previews_deploys_and_then_previews_no_change(engine):
    stack = engine.stack(everything, CONFIG)

    planned = stack.preview()
    assert stack.warnings() == []
    mocked = sorted((each.type, each.name) for each in made(mock_program(everything, CONFIG)))
    assert [(type_, name) for _, type_, name, _ in planned if type_.startswith("aws:")] == mocked

    assert stack.up() == planned
    assert stack.preview() == []


def test_another_partition_company_settings_secrets_and_odd_names_preview(engine):
    stack = engine.stack(elsewhere_program, COMPANY)

    assert {operation for operation, *_ in stack.preview()} == {"create"}
    assert stack.warnings() == []


@pytest.mark.parametrize("example", ["documents", "orders", "rows"])
def test_an_example_previews(engine, example):
    folder = ROOT / "stacks" / example
    stack = engine.stack(folder, config_of(folder, "dev") | ALARMS, project=example)

    assert any(type_.endswith(":Function") for _, type_, *_ in stack.preview())
    assert stack.warnings() == []
