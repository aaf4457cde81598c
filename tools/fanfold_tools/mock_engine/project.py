"""A Pulumi program and its config, read as the Pulumi CLI reads them."""

import json
import os
import re
import runpy
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from fanfold_tools.mock_engine.deployment import DeployError

Program = Callable[[], Any] | str | os.PathLike[str]


@dataclass(frozen=True)
class Project:
    name: str
    root: Path
    main: Callable[[], Any] | Path
    config: dict[str, str]
    is_named: bool

    @property
    def folder(self) -> Path:
        """The working directory in which the program runs."""
        return self.main.parent if isinstance(self.main, Path) else self.root

    @contextmanager
    def entered(self) -> Iterator[Callable[[], Any]]:
        """Give the program to call, in the working directory and import path it expects."""
        main = self.main
        if not isinstance(main, Path):
            yield main
            return
        path, modules = sys.path[:], set(sys.modules)
        sys.path.insert(0, str(main.parent))
        try:
            with chdir(main.parent):
                yield lambda: runpy.run_path(str(main), run_name="__main__")
        finally:
            # The program's own modules may declare resources, so the next run imports them anew.
            for name in set(sys.modules) - modules:
                own = main.parent / name.partition(".")[0]
                if own.is_dir() or own.with_suffix(".py").is_file():
                    del sys.modules[name]
            sys.path[:] = path


def load_project(
    program: Program,
    name: str,
    stack: str,
    config: Mapping[str, Any],
    defaults: Mapping[str, Mapping[str, Any]],
) -> Project:
    """`config` replaces the files' values key by key; `defaults` lie under objects' fields."""
    main: Callable[[], Any] | Path
    values: dict[str, Any] = {}
    is_named = False
    if callable(program):
        root, main = Path.cwd(), program
    elif (path := Path(program).resolve()).suffix == ".py" and path.is_file():
        root, main = path.parent, path
        name = root.name if path.stem == "__main__" else path.stem
    else:
        root, is_named = path, True
        name, main, values = _read_folder(root, stack)
    values |= _qualified(config, name)
    for key, fields in defaults.items():
        given = values.get(key) or {}
        values[key] = {**fields, **(json.loads(given) if isinstance(given, str) else given)}
    texts = {key: _text(key, value) for key, value in values.items() if value is not None}
    return Project(name, root, main, texts, is_named)


def name_after_function(program: Program, taken: Sequence[str]) -> str:
    """A project name for a program that is a function, and so has no Pulumi.yaml."""
    name = re.sub(r"[^A-Za-z0-9_]", "", getattr(program, "__name__", "")) or "program"
    return f"{name}-{len(taken) + 1}" if name in taken else name


def project_name(folder: Path) -> str | None:
    name = _read_yaml(folder, "Pulumi").get("name")
    return None if name is None else str(name)


def stack_configs(root: Path) -> dict[str, dict[str, Any]]:
    """The config of each stack that has a file in this project."""
    project = _read_yaml(root, "Pulumi")
    paths = (root / project.get("stackConfigDir", ".")).glob("Pulumi.*.y*ml")
    stacks = sorted(path.stem.removeprefix("Pulumi.") for path in paths)
    return {stack: _config(root, project, stack) for stack in stacks}


def _read_folder(root: Path, stack: str) -> tuple[str, Path, dict[str, Any]]:
    project = _read_yaml(root, "Pulumi")
    if "name" not in project:
        raise DeployError(f"{root} is not a Pulumi project: it has no Pulumi.yaml with a name.")
    name = project["name"]
    main = (root / project.get("main", ".")).resolve()
    if main.is_dir():
        main /= "__main__.py"
    if not main.is_file():
        raise DeployError(f"{root}: the project's program, {main}, does not exist.")
    return name, main, _config(root, project, stack)


def _config(root: Path, project: Mapping[str, Any], stack: str) -> dict[str, Any]:
    shared = {
        key: value.get("value", value.get("default")) if isinstance(value, dict) else value
        for key, value in (project.get("config") or {}).items()
    }
    own = _read_yaml(root / project.get("stackConfigDir", "."), f"Pulumi.{stack}").get("config")
    return _qualified(shared, project["name"]) | _qualified(own or {}, project["name"])


def _read_yaml(folder: Path, stem: str) -> dict[str, Any]:
    for path in (folder / f"{stem}.yaml", folder / f"{stem}.yml"):
        if path.is_file():
            with path.open("rb") as file:
                try:
                    return dict(yaml.safe_load(file) or {})
                except (yaml.YAMLError, TypeError, ValueError) as error:
                    raise DeployError(f"{path} is not a YAML mapping: {error}") from None
    return {}


def _qualified(config: Mapping[str, Any], project: str) -> dict[str, Any]:
    return {key if ":" in key else f"{project}:{key}": value for key, value in config.items()}


def _text(key: str, value: Any) -> str:
    if _encrypted(value):
        raise DeployError(
            f"{key} is encrypted, and only Pulumi can read it. Give it in config= or --config."
        )
    if isinstance(value, dict | list | tuple | bool):
        return json.dumps(value, default=str)
    return str(value)


def _encrypted(value: Any) -> bool:
    if isinstance(value, dict):
        return list(value) == ["secure"] or any(map(_encrypted, value.values()))
    return isinstance(value, list) and any(map(_encrypted, value))
