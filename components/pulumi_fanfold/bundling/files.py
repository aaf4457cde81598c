"""Which folder is bundled for a handler, and which of its files."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from .errors import BundleError
from .pyproject import matcher

# Hidden names cover .env, .git, .aws, and what editors and tools leave behind.
_LEFT_OUT = (
    *(".*", "*.env", "Pulumi.yaml", "Pulumi.yml", "Pulumi.*.yaml", "Pulumi.*.yml"),
    *("__pycache__", "*.pyc", "*.egg-info", "node_modules", "*~", "Thumbs.db"),
)
_LEFT_OUT_NAME = re.compile("|".join(map(fnmatch.translate, _LEFT_OUT)))
# A folder that holds one of these is a virtual environment or a cache, whatever its name.
_LEFT_OUT_MARKS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
_PROJECT_MARKS = ("pyproject.toml", "Pulumi.yaml", "Pulumi.yml", ".git")


def package_root(folder: Path) -> Path:
    """Return the outermost package that holds the folder, or else the folder itself."""
    while (
        folder.name.isidentifier()
        and (folder.parent / "__init__.py").is_file()
        # A stray `__init__.py` does not make a whole project a package.
        and not (_is_project(folder) or _is_project(folder.parent))
    ):
        folder = folder.parent
    return folder


def _is_project(folder: Path) -> bool:
    return any((folder / mark).exists() for mark in _PROJECT_MARKS)


def source_files(folder: Path) -> dict[str, Path]:
    """List the files to ship, by their POSIX path within the folder."""
    root = folder.resolve()
    is_left_out = left_out_of(root)

    def walk(here: Path, above: tuple[Path, ...]) -> Iterator[Path]:
        for path in here.iterdir():
            if is_left_out(path):
                continue
            if path.is_symlink():
                _check_link(path, root, above, is_left_out)
            if path.is_dir():
                yield from walk(path, (*above, path.resolve()))
            elif path.is_file():
                yield path

    return {file.relative_to(root).as_posix(): file for file in walk(root, (root,))}


def left_out_of(root: Path) -> Callable[[Path], bool]:
    """Return a test of whether a path in the folder is left out, by default or by the user."""
    is_excluded = matcher(root, "exclude")
    return lambda path: is_never_source(path) or is_excluded(path)


def is_never_source(path: Path) -> bool:
    return bool(_LEFT_OUT_NAME.match(path.name)) or (
        os.path.isdir(path) and any(os.path.exists(path / mark) for mark in _LEFT_OUT_MARKS)
    )


def _check_link(
    link: Path, root: Path, above: tuple[Path, ...], is_left_out: Callable[[Path], bool]
) -> None:
    """Refuse a link that is unsafe to follow: skipping it would fail only once deployed."""
    target = Path(os.path.realpath(link))
    if not os.path.exists(target):
        fault = "leads nowhere"
    elif not target.is_relative_to(root):
        fault = f"leads outside the folder, to {target}"
    elif target in above:
        fault = "leads back to a folder that holds it"
    elif any(is_left_out(part) for part in (target, *target.parents) if root in part.parents):
        fault = f"leads to {target}, which is never bundled"
    else:
        return
    raise BundleError(f"The link {link} {fault}. Remove it, or put a copy in its place.")
