"""Runs a program against invented outputs, to test or describe it with no emulator."""

from collections.abc import Mapping, Sequence
from typing import Any

from fanfold_tools.mock_engine.deployment import Deployment
from fanfold_tools.mock_engine.engine import run_program
from fanfold_tools.mock_engine.naming import invent
from fanfold_tools.mock_engine.project import Program


def mock_program(
    program: Program,
    config: Mapping[str, Any] | None = None,
    preview: bool = False,
    stack: str = "dev",
    references: Mapping[str, Mapping[str, Any]] | None = None,
    project: str = "project",
) -> Deployment:
    """Run a program against invented outputs. `references` holds other stacks' exports, by name."""
    return run_program(
        program,
        create=(lambda resource: dict(resource.inputs)) if preview else invent,
        earlier=[_exporting(*each) for each in (references or {}).items()],
        project=project,
        stack=stack,
        config=config,
        preview=preview,
    )


def _exporting(name: str, exports: Mapping[str, Any]) -> Deployment:
    project, stack = f"/{name}".split("/")[-2:]
    return Deployment(project, stack, {}, dict(exports), is_named=True)


def mock_beside(
    earlier: Sequence[Deployment], program: Program, config: Mapping[str, Any], stack: str
) -> Deployment:
    """Like `mock_program`, for a program whose StackReferences name earlier deployments."""
    return run_program(
        program,
        create=invent,
        earlier=earlier,
        stack=stack,
        config=config,
        config_defaults={"fanfold:advanced": {"build_for": "host"}},
    )
