"""The bytes that a program uploads. Paths are relative to the working directory."""

import base64
import io
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pulumi

from fanfold_tools.mock_engine.deployment import DeployError


def object_body(name: str, inputs: Mapping[str, Any]) -> bytes:
    """What a bucket's object holds, in whichever of the three ways it is given."""
    if source := inputs.get("source"):
        return content(name, source)
    text: str = inputs.get("content", "")
    return text.encode() or base64.b64decode(inputs.get("contentBase64", ""))


def content(name: str, source: Any) -> bytes:
    """An asset's bytes, or an archive as a zip. An error starts with `name`."""
    if isinstance(source, pulumi.StringAsset):
        return source.text.encode()
    if isinstance(source, pulumi.FileAsset) or _is_zip(source):
        return Path(source.path).read_bytes()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, data in _files(name, source, Path()):
            archive.writestr(path.as_posix(), data)
    return buffer.getvalue()


def _is_zip(source: Any) -> bool:
    return isinstance(source, pulumi.FileArchive) and zipfile.is_zipfile(source.path)


def _files(name: str, source: Any, at: Path) -> Iterator[tuple[Path, bytes]]:
    if isinstance(source, pulumi.StringAsset | pulumi.FileAsset):
        yield at, content(name, source)
    elif isinstance(source, pulumi.AssetArchive):
        for part, inner in source.assets.items():
            yield from _files(name, inner, at / part)
    elif isinstance(source, pulumi.FileArchive) and Path(source.path).is_dir():
        for path in sorted(Path(source.path).rglob("*")):
            if path.is_file():
                yield at / path.relative_to(source.path), path.read_bytes()
    elif _is_zip(source):
        with zipfile.ZipFile(source.path) as archive:
            for entry in archive.infolist():
                if not entry.is_dir():
                    yield at / entry.filename, archive.read(entry)
    else:
        where = getattr(source, "path", None) or getattr(source, "uri", source)
        raise DeployError(
            f"{name}: a stack on this machine cannot read {where}, which is neither a local "
            "folder nor a zip."
        )
