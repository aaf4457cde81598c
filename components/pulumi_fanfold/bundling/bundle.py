"""Build the zip that Lambda runs: the runtime, a folder of handlers, and its requirements."""

import base64
import hashlib
import importlib.resources
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
import time
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from .sources import BundleError, HandlerNotFoundError, Source, locate, package_root, source_files

__all__ = ["Bundle", "BundleError", "HandlerNotFoundError", "Source", "build", "locate"]

MAX_DIRECT_UPLOAD = 50_000_000
MAX_UNZIPPED = 250 * 2**20
CPUS = {"arm64": "aarch64", "x86_64": "x86_64"}
KEEP_UNUSED_ZIPS_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True)
class Bundle:
    """A zip in the cache. Pulumi compares a `FileArchive` or `FileAsset` by content, not path."""

    path: Path
    sha256: str
    """In base64, as Lambda reports it."""
    size: int
    needs_s3: bool


def build(folder: Path | None, *, runtime: str, architecture: str, for_host: bool) -> Bundle:
    """Bundle a folder of handlers, or with `None` the runtime alone."""
    platform = _lambda_platform(runtime, architecture)
    files = _under("fanfold", Path(str(importlib.resources.files("fanfold"))))
    installed: dict[str, Path] = {}
    if folder is not None:
        if not folder.is_dir():
            raise BundleError(f"There is no folder {folder} to bundle.")
        root = package_root(folder.resolve())
        files |= _under(f"handlers/{root.name}", root)
        requirements = folder.absolute() / "requirements.txt"
        if requirements.is_file():
            site = _install(requirements, [] if for_host else platform)
            installed = {f.relative_to(site).as_posix(): f for f in site.rglob("*") if f.is_file()}
            if clashes := sorted(files.keys() & installed.keys()):
                raise BundleError(
                    f"{requirements} installs {clashes[0]}, which every bundle already has. "
                    "Remove that requirement."
                )
    _check_size(folder, files | installed)

    # Read once, so that an edit during the build cannot be cached under the older key.
    code = {name: file.read_bytes() for name, file in sorted(files.items())}
    key = _key(
        [Path(__file__).read_bytes()],
        (part for name, data in code.items() for part in (name.encode(), data)),
        map(os.fsencode, sorted(installed.values())),
    )
    path = _cache("zips") / f"{key}.zip"
    try:
        os.utime(path)
    except FileNotFoundError:
        _write_zip(path, code | {name: file.read_bytes() for name, file in installed.items()})
        _prune(path.parent)
    with path.open("rb") as stream:
        sha256 = base64.b64encode(hashlib.file_digest(stream, "sha256").digest()).decode()
    size = path.stat().st_size
    return Bundle(path, sha256, size, needs_s3=size > MAX_DIRECT_UPLOAD)


def _under(prefix: str, folder: Path) -> dict[str, Path]:
    return {f"{prefix}/{name}": file for name, file in source_files(folder).items()}


def _lambda_platform(runtime: str, architecture: str) -> list[str]:
    version = re.fullmatch(r"python3\.(\d+)", runtime)
    if not version:
        raise BundleError(f'runtime is "{runtime}", but must be a Python, such as "python3.13".')
    if architecture not in CPUS:
        raise BundleError(f'architecture is "{architecture}", but must be "arm64" or "x86_64".')
    # From 3.12 Lambda runs Amazon Linux 2023. Before, glibc is 2.26, and uv's next below is 2.17.
    glibc = "2_34" if int(version[1]) >= 12 else "2_17"
    return [
        f"--python-version=3.{version[1]}",
        f"--python-platform={CPUS[architecture]}-manylinux_{glibc}",
    ]


def _install(requirements: Path, platform: list[str]) -> Path:
    """Return a cached folder of the requirements, installed for `platform` or else the host."""
    target = platform or [sys.version, sysconfig.get_platform()]
    site = _cache("requirements") / _key(map(str.encode, target), _inputs(requirements, set()))
    if site.is_dir():
        return site
    with tempfile.TemporaryDirectory(dir=site.parent) as scratch:
        fresh = Path(scratch, "site")
        fresh.mkdir()
        command = [
            *(find_uv_bin(), "pip", "install", "--quiet", "--color=never", *platform),
            *("--only-binary=:all:", "--no-installer-metadata", "--link-mode=copy"),
            *(f"--python={sys.executable}", f"--target={fresh}", "-r", requirements.name),
        ]
        done = subprocess.run(
            command, cwd=requirements.parent, capture_output=True, encoding="utf-8", check=False
        )
        if done.returncode:
            where = " ".join(flag.partition("=")[2] for flag in platform) or "on this machine"
            raise BundleError(
                f"Cannot install {requirements} from wheels for Python {where}:\n{done.stderr}"
            )
        _remove_host_traces(fresh)
        try:
            fresh.rename(site)
        except OSError:
            if not site.is_dir():  # Otherwise a concurrent build got there first.
                raise
    return site


def _inputs(requirements: Path, seen: set[Path]) -> Iterator[bytes]:
    """Yield a requirements file's content, and that of the local files that it names."""
    seen.add(requirements.resolve())
    content = requirements.read_bytes()
    yield content
    # Only ASCII matters here, and dropping NULs lets it show through UTF-16.
    text = re.sub(r"(^|\s)#.*", "", os.fsdecode(content.replace(b"\0", b"")))
    if editable := re.search(r"(?<![\w.-])(-e|--editable)[ =].*", text):
        raise BundleError(
            f'{requirements}: "{editable[0].strip()}" would point at this machine. '
            "Name a wheel instead."
        )
    for word in re.findall(r"[\w./\\+:-]+", text):
        path = requirements.parent / re.sub(r"^(file:(//)?|-[rcf])", "", word)
        if os.path.isdir(path):
            yield from (wheel.read_bytes() for wheel in sorted(path.glob("*.whl")))
        elif os.path.isfile(path) and path.resolve() not in seen:
            yield from [path.read_bytes()] if path.suffix == ".whl" else _inputs(path, seen)


def _remove_host_traces(site: Path) -> None:
    """Remove bytecode, uv's lock, and launchers, which name the installing interpreter."""
    launchers = [f for f in site.glob("bin/*") if f.is_file() and f.read_bytes()[:2] == b"#!"]
    for file in {*launchers, *site.glob("bin/*.exe"), *site.glob(".lock"), *site.rglob("*.pyc")}:
        file.unlink()
    for record in site.glob("*.dist-info/RECORD"):
        rows = record.read_bytes().splitlines()
        kept = [row for row in rows if (site / row.rsplit(b",", 2)[0].decode()).is_file()]
        record.write_bytes(b"".join(row + b"\n" for row in sorted(kept)))


def _check_size(folder: Path | None, files: dict[str, Path]) -> None:
    sizes: dict[str, int] = {}
    for name, file in files.items():
        part = "/".join(name.split("/")[: 3 if name.startswith("handlers/") else 1])
        sizes[part] = sizes.get(part, 0) + file.stat().st_size
    if (total := sum(sizes.values())) > MAX_UNZIPPED:
        largest = sorted(sizes, key=lambda part: -sizes[part])[:3]
        raise BundleError(
            f"The bundle of {folder} is {total / 2**20:.1f} MB, but Lambda allows "
            f"{MAX_UNZIPPED // 2**20} MB unzipped. Its largest parts: "
            + ", ".join(f"{part} ({sizes[part] / 2**20:.1f} MB)" for part in largest)
            + ". Move data to S3, or give handlers with heavy requirements a folder each."
        )


def _write_zip(path: Path, contents: dict[str, bytes]) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        fresh = Path(scratch, path.name)
        # Stored, not deflated: zlib and zlib-ng compress the same input to different bytes.
        with zipfile.ZipFile(fresh, "w", zipfile.ZIP_STORED) as archive:
            for name in sorted(contents):
                entry = zipfile.ZipInfo(name, date_time=(1980, 1, 1, 0, 0, 0))
                # One Unix mode for all, since a Windows checkout cannot say what is executable.
                entry.create_system, entry.external_attr = 3, 0o100755 << 16
                archive.writestr(entry, contents[name])
        fresh.replace(path)


def _prune(zips: Path) -> None:
    for old in zips.glob("*.zip"):
        with suppress(FileNotFoundError):
            if old.stat().st_mtime < time.time() - KEEP_UNUSED_ZIPS_SECONDS:
                old.unlink()


def _key(*groups: Iterable[bytes]) -> str:
    digests = (hashlib.sha256(part).digest() for group in groups for part in group)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:32]


def _cache(name: str) -> Path:
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "fanfold"
    (root / name).mkdir(parents=True, exist_ok=True)
    # Keeps the cache out of backups, and out of bundles where it lies within the project.
    if not (tag := root / "CACHEDIR.TAG").exists():
        tag.write_text("Signature: 8a477f597d28d172789f06886806bc55\n")
    return root / name
