"""Gives a local stack's functions their new code when a handler's file is saved."""

import ast
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

from fanfold_tools.local.stack import LocalStack
from pulumi_fanfold.bundling import bundle
from pulumi_fanfold.bundling.sources import BundleError, locate, source_files


class HandlerFolder:
    def __init__(
        self, stack: LocalStack, path: Path, runtime: str, architecture: str, sha256: str
    ) -> None:
        self.path = path
        self._stack = stack
        self._platform = runtime, architecture
        self._sha256 = sha256
        self._functions = {
            each.outputs["name"]: each.region
            for each in stack.run.of_type("Function")
            if each.inputs.get("sourceCodeHash") == sha256
        }
        self._seen = self._tried = self._loaded = self._stamps()

    def is_saved(self) -> bool:
        """Whether its files have changed, and then stayed the same since the last call."""
        before, self._seen = self._seen, self._stamps()
        return before == self._seen != self._tried

    def reload(self) -> bool:
        """False if the code is as it was. After an error, the functions keep their code."""
        self._tried = self._seen
        self._check()
        runtime, architecture = self._platform
        built = bundle.build(self.path, runtime=runtime, architecture=architecture, for_host=True)
        changed = built.sha256 != self._sha256
        for name, region in self._functions.items() if changed else ():
            self._stack.cloud.client("lambda", region).update_function_code(
                FunctionName=name, ZipFile=built.path.read_bytes()
            )
        self._sha256, self._loaded = built.sha256, self._seen
        return changed

    def _check(self) -> None:
        for path, stamp in self._seen.items():
            if path.suffix == ".py" and stamp != self._loaded.get(path):
                try:
                    ast.parse(path.read_bytes(), path)
                except SyntaxError as error:
                    raise BundleError(f"{path}, line {error.lineno}: {error.msg}.") from None
        for manifest in self._stack.components.values():
            for function in manifest["functions"].values():
                if function["name"] in self._functions:
                    _, module, name = function["handler"]
                    locate(f"{self.path}/{module}.{name}")

    def _stamps(self) -> dict[Path, tuple[int, int]]:
        try:
            stats = {path: path.stat() for path in source_files(self.path).values()}
        except (OSError, BundleError):  # `reload` will say what, if it lasts
            return {}
        return {path: (stat.st_mtime_ns, stat.st_size) for path, stat in stats.items()}


def deploy_watched(deploy: Callable[[], LocalStack]) -> tuple[LocalStack, list[HandlerFolder]]:
    """No resource holds a folder's path, so note each one as the program bundles it."""
    build, bundled = bundle.build, []

    def noting(folder: Path | None, **options: Any) -> bundle.Bundle:
        built = build(folder, **options)
        if folder:
            bundled.append((folder, options["runtime"], options["architecture"], built.sha256))
        return built

    with patch.object(bundle, "build", noting):
        stack = deploy()
    return stack, [HandlerFolder(stack, *each) for each in bundled]
