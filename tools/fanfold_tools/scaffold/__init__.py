"""Writes a new project from the files in `template`."""

import json
import keyword
import re
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path
from string import Template

from fanfold_tools.operations import OperationError

_TEMPLATE = Path(__file__).with_name("template")


def write_project(folder: Path) -> list[Path]:
    """Write every file, or none if one is in the way. The project is named after its folder."""
    name = "-".join(re.findall(r"[a-z0-9]+", folder.resolve().name.lower()))[:40].strip("-")
    values = {"name": name or "flows", "package": _package(name), "fanfold": _requirement()}
    files = {}
    for source in sorted(_TEMPLATE.rglob("*.template")):
        # Packaging tools leave out hidden files, so the template's names spell the dot out.
        inside = source.relative_to(_TEMPLATE).with_suffix("").as_posix().replace("dot-", ".")
        text = Template(source.read_text()).substitute(values)
        files[folder / inside.replace("package", values["package"])] = text
    # A repository's own .gitignore is no reason to stop.
    if (folder / ".gitignore").exists():
        del files[folder / ".gitignore"]
    if taken := [str(path) for path in files if path.exists()]:
        raise OperationError(
            f"Nothing was written, because these exist already: {', '.join(taken)}. "
            "Give a new folder, as in: fanfold init flows"
        )
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    return list(files)


def _package(name: str) -> str:
    """A name that Python can import, and that hides no other module."""
    package = name.replace("-", "_")
    if not package.isidentifier() or keyword.iskeyword(package):
        return "flows"
    return f"{package}_flows" if package in ("src", "tests") or find_spec(package) else package


def _requirement() -> str:
    """fanfold, from where this copy was installed, as a TOML string."""
    installed = distribution("pulumi-fanfold")
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    if vcs := origin.get("vcs_info"):
        source = f" @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    else:
        source = f" @ {origin['url']}" if origin else f">={installed.version}"
    return json.dumps(f"pulumi-fanfold[local]{source}", ensure_ascii=False)
