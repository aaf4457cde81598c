"""Imports the user's handler from the zip."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import fanfold


def load(source: Sequence[str]) -> Callable[..., Any]:
    """Import the function that `Wiring.handler` names. After an error, it can be called again."""
    folder, module, function = source
    handler: Callable[..., Any] = getattr(_import(folder, module), function)
    return handler


def _import(folder: str, module: str) -> Any:
    path = os.path.join(os.path.dirname(os.path.dirname(fanfold.__file__)), "handlers", folder)
    os.chdir(path)
    # As a package, so that relative imports work and `numbers.py` hides no standard module.
    is_free = folder.isidentifier() and (
        folder == "handlers" or importlib.util.find_spec(folder) is None
    )
    package = folder if is_free else "fanfold_handlers"
    spec = importlib.machinery.ModuleSpec(package, None, is_package=True)
    spec.submodule_search_locations = [path]
    if os.path.exists(initialiser := os.path.join(path, "__init__.py")):
        spec = importlib.util.spec_from_file_location(package, initialiser) or spec
    sys.modules[package] = importlib.util.module_from_spec(spec)
    sys.path.append(path)
    if spec.origin and spec.loader:
        spec.loader.exec_module(sys.modules[package])
    return importlib.import_module(f"{package}.{module}")
