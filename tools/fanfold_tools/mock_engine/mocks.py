"""Runs a program against invented outputs, to test or describe it with no emulator."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fanfold_tools.mock_engine.deployment import DeployError, Deployment, Resource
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
    deployed: Deployment | None = None,
    skip: Callable[[Resource], bool] = lambda _: False,
) -> Deployment:
    """Run a program against invented outputs.

    :param references: Other stacks' exports, by name.
    :param deployed: The stack's last update. Its resources keep their ids and outputs.
    :param skip: Picks the resources that `--target` or `--exclude` would leave out.
    """
    skipped: set[str] = set()

    def create(resource: Resource) -> dict[str, Any]:
        old = deployed and deployed.former_self(resource)
        if skip(resource):
            skipped.update(() if old else [resource.urn])
            return dict(old.outputs) if old else {}
        for urn in skipped.intersection(resource.dependencies):
            raise DeployError(f"{resource.urn} depends on {urn}, which this update leaves out.")
        if old:
            kept = {key: value for key, value in old.outputs.items() if key not in old.inputs}
            return kept | resource.inputs
        return {"region": resource.region, **resource.inputs} if preview else invent(resource)

    return run_program(
        program,
        create=create,
        earlier=[_exporting(*each) for each in (references or {}).items()],
        deployed=deployed,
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
