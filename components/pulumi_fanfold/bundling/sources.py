"""A handler's folder: which of its files are source, and where a handler lives among them."""

import ast
import difflib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

# Hidden names cover .env, .git, credentials, and what editors and tools leave behind.
LEFT_OUT = (
    *(".*", "*.env", "Pulumi.yaml", "Pulumi.yml", "Pulumi.*.yaml", "Pulumi.*.yml"),
    *("__pycache__", "*.pyc", "*.egg-info", "node_modules", "*~", "Thumbs.db"),
)
# A folder that holds one of these is a virtual environment or a cache, whatever its name.
LEFT_OUT_MARKS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
PROJECT = ("pyproject.toml", "Pulumi.yaml", "Pulumi.yml", ".git")


class BundleError(ValueError):
    """A folder that cannot be made into a Lambda function's code."""


class HandlerNotFoundError(BundleError):
    """A handler's path that leads to no function."""


@dataclass(frozen=True)
class Source:
    """Where a handler is on this machine."""

    folder: Path
    """The folder that the handler's path names, and its working directory."""
    module: str
    function: str

    @property
    def path(self) -> str:
        """The absolute path from which `locate` finds it again."""
        return f"{self.folder}/{self.module}.{self.function}"

    @property
    def root(self) -> Path:
        """The folder that is bundled."""
        return package_root(self.folder)

    @property
    def wired(self) -> list[str]:
        """The value of `Wiring.handler`. Its folder is relative to the one that holds `root`."""
        return [self.folder.relative_to(self.root.parent).as_posix(), self.module, self.function]


def package_root(folder: Path) -> Path:
    """Return the outermost package that holds the folder, or else the folder itself."""
    while (
        folder.name.isidentifier()
        and (folder.parent / "__init__.py").is_file()
        # A stray `__init__.py` does not make a whole project a package.
        and not any((each / mark).exists() for each in (folder, folder.parent) for mark in PROJECT)
    ):
        folder = folder.parent
    return folder


def locate(path: str) -> Source:
    """Find a handler such as "app/feeds.fetch", without importing it."""
    where, name = os.path.split(path)
    module, _, function = name.rpartition(".")
    if not (where and module and function):
        raise HandlerNotFoundError(
            f'Handler "{path}" is not of the form "folder/module.function", '
            'such as "app/feeds.fetch" for fetch() in app/feeds.py.'
        )

    def missing(what: str, wanted: str, known: Iterable[str]) -> HandlerNotFoundError:
        nearest = difflib.get_close_matches(wanted, sorted(known), n=1)
        hint = f' Did you mean "{nearest[0]}"?' if nearest else ""
        return HandlerNotFoundError(f'Handler "{path}": {what}.{hint}')

    folder = Path(where).resolve()
    if not folder.is_dir():
        siblings = [sibling.name for sibling in folder.parent.glob("*") if sibling.is_dir()]
        raise missing(f"there is no folder {folder}", folder.name, siblings)

    # Names come from the listing, since Lambda minds case even where the host does not.
    # A package sorts after a module of the same name, and so wins, as it does on import.
    modules = {
        name.removesuffix(".py").removesuffix("/__init__").replace("/", "."): file
        for name, file in sorted(source_files(folder).items())
        if name.endswith(".py")
    }
    if module not in modules:
        stem = module.replace(".", "/")
        raise missing(f"{folder} has no {stem}.py or {stem}/__init__.py", module, modules)

    file = modules[module]
    try:
        names = set(_bound_names(ast.parse(file.read_bytes(), file)))
    except SyntaxError as error:
        raise BundleError(
            f'Handler "{path}": syntax error in {file}, line {error.lineno}: {error.msg}.'
        ) from None
    if not names & {function, "*", "__getattr__"}:
        raise missing(f'{file} defines no "{function}"', function, names)
    return Source(folder, module, function)


def _bound_names(node: ast.AST) -> Iterator[str]:
    """Yield the names that a module binds, also under `if`, `try` and `with`."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            yield node.name
        case ast.alias():
            yield node.asname or node.name.partition(".")[0]
        case ast.Name(ctx=ast.Store()):
            yield node.id
        case ast.comprehension() | ast.AnnAssign(value=None):
            pass
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _bound_names(child)


def source_files(folder: Path) -> dict[str, Path]:
    """List the files to ship, by their POSIX path within the folder."""
    root = folder.resolve()

    def walk(here: Path, above: tuple[Path, ...]) -> Iterator[Path]:
        for path in here.iterdir():
            if _left_out(path):
                continue
            if path.is_symlink():
                _check_link(path, root, above)
            if path.is_dir():
                yield from walk(path, (*above, path.resolve()))
            elif path.is_file():
                yield path

    return {file.relative_to(root).as_posix(): file for file in walk(root, (root,))}


def _left_out(path: Path) -> bool:
    return any(fnmatchcase(path.name, pattern) for pattern in LEFT_OUT) or any(
        os.path.exists(path / mark) for mark in LEFT_OUT_MARKS
    )


def _check_link(link: Path, root: Path, above: tuple[Path, ...]) -> None:
    """Refuse a link that is unsafe to follow: skipping it would fail only once deployed."""
    target = Path(os.path.realpath(link))
    if not os.path.exists(target):
        fault = "leads nowhere"
    elif not target.is_relative_to(root):
        fault = f"leads outside the folder, to {target}"
    elif target in above:
        fault = "leads back to a folder that holds it"
    elif any(_left_out(part) for part in (target, *target.parents) if root in part.parents):
        fault = f"leads to {target}, which is never bundled"
    else:
        return
    raise BundleError(f"The link {link} {fault}. Remove it, or put a copy in its place.")
