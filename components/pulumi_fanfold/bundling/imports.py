"""Checks, without running it, that a handler's module will import from its zip."""

import ast
import functools
import sys
from collections.abc import Iterator
from typing import NamedTuple

import pulumi

from .bundle import Bundle
from .contents import Contents
from .errors import BundleError
from .sources import Source, parse

# What Lambda's Python runtimes hold beside the standard library.
_IN_RUNTIME = {
    *("boto3", "botocore", "s3transfer", "jmespath", "dateutil", "six", "urllib3", "pip"),
    *("awslambdaric", "simplejson", "snapshot_restore_py", "__main__"),
}
# The standard library's changes, by the minor version that made them. This Python may be another.
_REMOVED = {
    12: "asynchat asyncore distutils imp smtpd pkg_resources setuptools",
    13: "aifc audioop cgi cgitb chunk crypt imghdr lib2to3 mailcap msilib nis nntplib ossaudiodev "
    "pipes sndhdr spwd sunau telnetlib uu xdrlib",
}
_ADDED = {14: "annotationlib compression"}


class _Import(NamedTuple):
    line: int
    level: int
    """How many dots it starts with."""
    module: str
    names: tuple[str, ...]
    is_in_function: bool


def check_imports(source: Source, bundle: Bundle, *, has_more: bool) -> None:
    """Fail on an import that surely runs with the handler's module, and surely finds nothing.

    :param has_more: Whether layers or a PYTHONPATH may give the function other packages.
    """
    zipped = _Zip(bundle.contents, source, has_more)
    start = zipped.follow(f"handlers/{source.wired[0]}", source.module) or []
    waiting, seen = [*zipped.initialisers, *start], set()
    missing: list[tuple[str, _Import, str]] = []
    while waiting:
        name = waiting.pop(0)
        if name in seen or name not in bundle.contents.own:
            continue
        seen.add(name)
        imports = _read(source, bundle.contents, name)
        if imports is None:
            return
        for each in imports:
            found = zipped.resolve(name, each)
            if isinstance(found, str):
                missing.append((name, each, found))
            elif not each.is_in_function:
                waiting += found
    for name, each, module in sorted(missing, key=lambda fault: fault[1].is_in_function):
        problem = (
            f"{bundle.contents.own[name]}, line {each.line}, imports {module}, which the zip and "
            f"{bundle.contents.target} do not hold. {_advice(source, bundle.contents, module)}."
        )
        if not each.is_in_function:
            raise BundleError(f'Handler "{source.path}": {problem}')
        if problem not in bundle.contents.warned:
            bundle.contents.warned.add(problem)
            pulumi.log.warn(problem)


class _Zip:
    """Finds modules among a zip's names, as the runtime's importer will among its files."""

    def __init__(self, contents: Contents, source: Source, has_more: bool) -> None:
        self._contents, self._has_more = contents, has_more
        self._provided = _provided(contents.target.minor)
        parts = ["handlers", *source.wired[0].split("/")]
        self._folders = ["/".join(parts[:depth]) for depth in range(1, len(parts) + 1)]
        self.initialisers = [f"{folder}/__init__.py" for folder in self._folders]

    def resolve(self, importer: str, statement: _Import) -> list[str] | str:
        """Return the files that an import runs, or else the name of the module that is missing."""
        written = "." * statement.level + statement.module
        if statement.level:
            package = "/".join(importer.split("/")[: -statement.level])
            places = [package] if package not in ("", "handlers") else []
        else:
            top = statement.module.partition(".")[0]
            if top in self._provided:
                return []
            places = ["", self._folders[0], *reversed(self._folders[1:])]
            if self._has_more and all(self.follow(place, top) is None for place in places[1:]):
                return self.follow("", statement.module) or []
        for place in places:
            if (files := self.follow(place, statement.module)) is None:
                continue
            package = "/".join(filter(None, [place, *statement.module.split(".")]))
            # A folder with no `__init__.py` has nothing to offer but its modules.
            is_bare = package in self._contents.folders and not (
                {package, f"{package}/__init__"} & self._contents.modules.keys()
            )
            for name in statement.names:
                inner = self.follow(package, name)
                if inner is None and is_bare and name != "*" and not self._has_more:
                    return f"{written}{'.' if statement.module else ''}{name}"
                files += inner or ()
            return files
        return written

    def follow(self, place: str, module: str) -> list[str] | None:
        """Return the files that run when a module in that folder is imported, if it is there."""
        files = []
        for part in filter(None, module.split(".")):
            place = f"{place}/{part}" if place else part
            if file := self._contents.modules.get(f"{place}/__init__"):
                files.append(file)
                if file not in self._contents.own:
                    break  # A library may make up submodules as it runs.
            elif file := self._contents.modules.get(place):
                return [*files, file]
            elif place not in self._contents.folders:
                return None
        return files


@functools.cache
def _provided(minor: int) -> set[str]:
    def names(changes: dict[int, str], is_made: bool) -> set[str]:
        chosen = (text for since, text in changes.items() if (since <= minor) == is_made)
        return set(" ".join(chosen).split())

    present = sys.stdlib_module_names | _IN_RUNTIME | names(_ADDED, True) | names(_REMOVED, False)
    return set(present) - names(_ADDED, False) - names(_REMOVED, True)


def _read(source: Source, contents: Contents, name: str) -> list[_Import] | None:
    try:
        return _imports_in(contents.files[name].read_bytes()) if name.endswith(".py") else []
    except SyntaxError as error:
        if sys.version_info.minor < contents.target.minor:
            return None  # Lambda's newer Python may understand it.
        raise BundleError(
            f'Handler "{source.path}": syntax error in {contents.own[name]}, '
            f"line {error.lineno}: {error.msg}."
        ) from None


@functools.lru_cache(maxsize=256)
def _imports_in(code: bytes) -> list[_Import] | None:
    """List a module's imports, or return None if it changes where Python looks for them."""
    tree = parse(code)
    for node in ast.walk(tree):
        match node:
            case (
                ast.Attribute(ast.Name("sys"), "path" | "modules" | "meta_path")
                | ast.ImportFrom("sys", [ast.alias("path")])
                | ast.Attribute(attr="addsitedir")
                | ast.Name("__path__", ast.Store())
            ):
                return None
    return list(_unconditional(tree.body, is_in_function=False))


def _unconditional(body: list[ast.stmt], is_in_function: bool) -> Iterator[_Import]:
    """Yield the imports that are under no `if`, `try` or `with`."""
    for node in body:
        match node:
            case ast.Import():
                for alias in node.names:
                    yield _Import(node.lineno, 0, alias.name, (), is_in_function)
            case ast.ImportFrom():
                names = tuple(alias.name for alias in node.names)
                yield _Import(node.lineno, node.level, node.module or "", names, is_in_function)
            case ast.ClassDef():
                yield from _unconditional(node.body, is_in_function)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                yield from _unconditional(node.body, is_in_function=True)


def _advice(source: Source, contents: Contents, module: str) -> str:
    top = module.partition(".")[0]
    if not top or top == source.root.name:
        return f"Only {source.root} is bundled"
    for above in source.root.parents[:3]:
        if (above / top).is_dir() or (above / f"{top}.py").is_file():
            inner = source.folder.relative_to(above).parts
            dotted = ".".join([*inner, source.module, source.function])
            return f'To bundle {above / top} too, name the handler "{above}/{dotted}"'
    if contents.declared:
        return contents.declared.how_to_add
    return f"Add its package to {source.folder / 'requirements.txt'}, or to a pyproject.toml"
