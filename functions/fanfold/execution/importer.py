"""Imports the user's handler from the zip."""

import importlib
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from types import ModuleType
from typing import Any

_IN_ZIP = os.path.join(os.path.dirname(os.path.dirname(os.path.dirname(__file__))), "handlers")


def load(source: Sequence[str], home: str = _IN_ZIP) -> Callable[..., Any]:
    """Import the function that `Wiring.handler` names. After an error, it can be called again.

    :param source: The handler's folder within `home`, such as "shop/handlers"; its module in that
        folder; and its function.
    """
    folder, module, function = source
    top, *inner = folder.split("/")
    root = os.path.join(home, top)
    os.chdir(os.path.join(root, *inner))
    if _OneCopy not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _OneCopy)
    _OneCopy.roots.add(root + os.sep)
    package = _package_name(top, root)
    # They go last, so that a user's `numbers.py` hides no standard module.
    folders = [os.path.join(root, *inner[:depth]) for depth in range(len(inner), -1, -1)]
    sys.path += [each for each in folders if each not in sys.path]
    try:
        if package not in sys.modules:
            _import_package(package, root)
        imported = importlib.import_module(".".join([package, *inner, module]))
    except BaseException:
        _OneCopy.forget_failed()
        raise
    handler: Callable[..., Any] = getattr(imported, function)
    return handler


def _package_name(top: str, root: str) -> str:
    """Return the top folder's own name, unless Python cannot import that, or a library has it."""
    if top.isidentifier():
        spec = find_spec(top)
        if (
            spec is None
            or root in (spec.submodule_search_locations or ())
            or (spec.origin or "").startswith(root + os.sep)
            or top == "handlers"  # Python finds the zip's folder of that name.
        ):
            return top
    return "fanfold_handlers"


def _import_package(name: str, root: str) -> None:
    initialiser = os.path.join(root, "__init__.py")
    spec = os.path.exists(initialiser) and spec_from_file_location(name, initialiser)
    spec = spec or ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = [root]
    sys.modules[name] = package = module_from_spec(spec)
    try:
        if spec.origin and spec.loader:
            spec.loader.exec_module(package)
    except BaseException:
        del sys.modules[name]
        raise


class _OneCopy:
    """An import hook that makes `errors`, `.errors` and `app.errors` one module.

    Python would run the file once for each name, and `except errors.Bad` would then miss
    `app.errors.Bad`. Here the first import runs it, and later names get that module.
    """

    roots: set[str] = set()  # noqa: RUF012
    aliases: dict[str, ModuleType] = {}  # noqa: RUF012

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path)
        if target or not (spec and spec.origin and spec.origin.startswith(tuple(cls.roots))):
            return spec
        ending = "." + name.rpartition(".")[2]
        for other, module in list(sys.modules.items()):
            if f".{other}".endswith(ending) and getattr(module, "__file__", "") == spec.origin:
                loader: Any = cls
                return ModuleSpec(name, loader, origin=spec.origin, loader_state=module)
        return spec

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        """Let Python make an empty module, which `exec_module` replaces."""

    @classmethod
    def exec_module(cls, empty: Any) -> None:
        sys.modules[empty.__name__] = cls.aliases[empty.__name__] = empty.__spec__.loader_state

    @classmethod
    def forget_failed(cls) -> None:
        """Python forgets a module whose import failed, but only under its first name."""
        for name, module in list(cls.aliases.items()):
            if module.__name__ not in sys.modules:
                sys.modules.pop(name, None)
                del cls.aliases[name]
