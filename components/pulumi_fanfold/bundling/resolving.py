"""Asks uv which versions a handler needs, and has it install them."""

import os
import re
import subprocess
import sys
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from uv import find_uv_bin

from . import indexes
from .declared import GROUP, Declared
from .errors import BundleError
from .target import BuildTarget

_AS_LOCK = ("--format=pylock.toml", "--no-header")
WAY_OUT = (
    "Compiled code must come from a wheel for Lambda's platform. Pin a version that has one, "
    "set another `runtime` or `architecture`, name a wheel that you built on Amazon Linux, or "
    "use a layer."
)


class Resolution:
    """The packages that uv chose, as the entries of a pylock.toml (PEP 751)."""

    def __init__(self, declared: Declared, target: BuildTarget, scratch: Path) -> None:
        self._declared, self._target, self._scratch = declared, target, scratch
        self._pip = indexes.pip_settings()
        self.base = scratch if declared.lock else declared.file.parent
        """The folder to which the paths in `packages` are relative."""
        self._inputs: list[str] = []
        lock = self._export_lock() if declared.lock else self._resolve()
        self.packages: list[dict[str, Any]] = tomllib.loads(lock).get("packages", [])

    def install(self, site: Path, rebuild: Sequence[str]) -> None:
        """Install into a new folder. uv would miss an edit to a package that is not rebuilt."""
        self._uv(
            *("pip", "install", *self._target.uv_options, *self._inputs, f"--target={site}"),
            *("--no-editable", "--no-installer-metadata", "--link-mode=copy"),
            *(f"--reinstall-package={name}" for name in rebuild),
            advice="" if self._target.is_host else f"If a package failed to compile: {WAY_OUT}",
        )

    def _export_lock(self) -> str:
        exported = self._scratch / "pylock.toml"
        which = (
            [f"--only-group={GROUP}"]
            if self._declared.has_group
            else ["--no-default-groups", "--no-emit-project"]
        )
        self._uv("export", "--locked", "--no-editable", *which, *_AS_LOCK, f"-o={exported}")
        self._inputs = [f"--requirements={exported}"]
        lock = exported.read_text("utf-8")
        python = tomllib.loads(lock).get("requires-python", "")
        # Lambda keeps each version at a recent patch release, whose number is not known here.
        if not (self._target.is_host or f"3.{self._target.minor}.99" in SpecifierSet(python)):
            raise BundleError(
                f"{self._declared.lock} is for Python {python}, but the function runs on "
                f"3.{self._target.minor}. Change its `runtime`, or the project's requires-python."
            )
        # uv would compare these lines with this machine's Python, and not with Lambda's.
        exported.write_text(re.sub(r"(?m)^requires-python = .*", "", lock), "utf-8")
        return lock

    def _resolve(self) -> str:
        declared = self._declared
        constraints = self._scratch / "constraints.txt"
        options = indexes.shield_from_other_projects(declared, self._scratch)
        options.append(f"--constraints={constraints.as_uri()}")
        files = [] if declared.has_group else [declared.file.name]
        if declared.has_group:
            options.append(f"--group=./pyproject.toml:{GROUP}")
        lines = indexes.as_requirement_lines(self._pip)
        if declared.project:
            # Without this, uv would fetch a stranger's package where a group names its project.
            lines.append(f"{declared.project} @ {declared.file.parent.as_uri()}")
        self._inputs = [*options, *(f"--requirements={file}" for file in files)]

        def compile_with(lines: list[str]) -> str:
            constraints.write_text("\n".join(lines), "utf-8")
            return self._uv("pip", "compile", *self._target.uv_options, *_AS_LOCK, *options, *files)

        try:
            return compile_with(lines)
        except BundleError as error:
            if "Multiple index URLs" not in str(error):
                raise
        # The requirements name an index of their own, which wins, as it does with pip.
        return compile_with([line for line in lines if not line.startswith("--index-url")])

    def _uv(self, *arguments: str, advice: str = "") -> str:
        done = subprocess.run(
            [find_uv_bin(), "--quiet", "--color=never", *arguments],
            cwd=self._declared.file.parent,
            env=indexes.as_variables(self._pip) | _own_python_first() | dict(os.environ),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
        if done.returncode:
            raise BundleError(
                f"Cannot install the requirements of {self._declared.file} for {self._target}:\n"
                f"{done.stderr}{advice}"
            )
        return done.stdout


def _own_python_first() -> dict[str, str]:
    """To read a lock, uv tries each Python on the PATH, and gives up at a shim that fails."""
    outside_any_venv = Path(sys.executable).resolve().parent
    return {"UV_PYTHON_SEARCH_PATH": os.pathsep.join([str(outside_any_venv), *os.get_exec_path()])}
