"""The folder on this machine where zips, installed requirements and bytecode are kept."""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

KEEP_UNUSED_SECONDS = 7 * 24 * 3600


def key(parts: Iterable[bytes | str]) -> str:
    encoded = (part if isinstance(part, bytes) else os.fsencode(part) for part in parts)
    digests = b"".join(hashlib.sha256(part).digest() for part in encoded)
    return hashlib.sha256(digests).hexdigest()[:32]


def key_of_files(files: Mapping[str, bytes]) -> str:
    return key(part for name in sorted(files) for part in (name, files[name]))


def entry(kind: str, name: str, make: Callable[[Path], object]) -> Path:
    """Return a cached file or folder. If it is missing, `make` creates it at the path it gets."""
    path = _folder(kind) / name
    try:
        os.utime(path)
    except FileNotFoundError:
        with scratch() as work:
            fresh = Path(work, name)
            make(fresh)
            try:
                fresh.replace(path)
            except OSError:
                if not path.exists():  # Otherwise a concurrent build got there first.
                    raise
        _prune(path.parent)
    return path


def scratch() -> "tempfile.TemporaryDirectory[str]":
    """Return a temporary folder on the cache's disk, so that what is made there can be moved in."""
    return tempfile.TemporaryDirectory(dir=_folder("scratch"))


def _prune(folder: Path) -> None:
    for old in folder.iterdir():
        with suppress(FileNotFoundError):
            if old.stat().st_mtime < time.time() - KEEP_UNUSED_SECONDS:
                # It is moved out first, so that no build takes a half-deleted folder for whole.
                with scratch() as work:
                    shutil.move(old, work)


def _folder(kind: str) -> Path:
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "fanfold"
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    # It holds the user's code, which the machine's other users must not read.
    if root.stat().st_mode & 0o077:
        root.chmod(0o700)
    # Keeps the cache out of backups, and out of bundles where it lies within the project.
    if not (tag := root / "CACHEDIR.TAG").exists():
        tag.write_text("Signature: 8a477f597d28d172789f06886806bc55\n")
    (root / kind).mkdir(exist_ok=True)
    return root / kind
