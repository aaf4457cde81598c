from deploy_check.programs import everything
from deploy_check.reading import made
from engine.harness import ALARMS
from fanfold_tools.mock_engine.mocks import mock_program

CONFIG = ALARMS | {"fanfold:dashboard": True}


def test_every_component_previews_deploys_and_then_previews_no_change(engine):
    stack = engine.stack(everything, CONFIG)

    planned = stack.preview()
    assert stack.warnings() == []
    mocked = sorted((each.type, each.name) for each in made(mock_program(everything, CONFIG)))
    assert [(type_, name) for _, type_, name, _ in planned if type_.startswith("aws:")] == mocked

    assert stack.up() == planned
    assert stack.preview() == []
