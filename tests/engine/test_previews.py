import pytest

from deploy_check.programs import COMPANY, elsewhere_program
from engine.harness import ALARMS, ROOT, config_of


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
