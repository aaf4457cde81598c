"""Makes uv look for packages where the user's pip would, and obey only the right project."""

import configparser
import json
import os
import sys
from pathlib import Path
from typing import Any

from .declared import Declared
from .pyproject import pyprojects, tool

_OVERRULING = {"override-dependencies", "exclude-dependencies"}
_ABOUT_INDEXES = {
    *("index", "index-url", "extra-index-url", "no-index", "find-links", "index-strategy"),
    *("keyring-provider", "native-tls", "system-certs", "allow-insecure-host", "exclude-newer"),
    *("offline", "pip"),
}


def pip_settings() -> dict[str, str]:
    """Read pip's files and `PIP_*` variables, of which uv reads none. Later ones win."""
    parser = configparser.RawConfigParser(strict=False)
    parser.read(_pip_files(), encoding="utf-8-sig")
    sections = [parser[name] for name in ("global", "install") if name in parser]
    variables = {name[4:]: value for name, value in os.environ.items() if name.startswith("PIP_")}
    return {
        name.lower().replace("_", "-"): value
        for settings in (*sections, variables)
        for name, value in settings.items()
        if value
    }


def _pip_files() -> list[Path]:
    named = os.environ.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return []
    home = Path.home()
    if sys.platform == "win32":
        name = "pip.ini"
        system = [Path(os.environ.get("PROGRAMDATA", "C:/ProgramData"), "pip")]
        user = [home / "pip", Path(os.environ.get("APPDATA", home), "pip")]
    else:
        name, mac = "pip.conf", "Library/Application Support/pip"
        shared = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
        system = [*(Path(each, "pip") for each in shared), Path("/etc"), Path("/", mac)]
        config = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
        user = [home / ".pip", config / "pip", home / mac]
    if os.path.isfile(named):
        return [*(each / name for each in (*system, Path(sys.prefix))), Path(named)]
    return [each / name for each in (*system, *user, Path(sys.prefix))]


def as_requirement_lines(pip: dict[str, str]) -> list[str]:
    """Say where pip looks, as a requirements file does. uv's own settings outrank such lines."""
    is_off = pip.get("no-index", "").lower() in ("1", "true", "yes", "on")
    options = ("find-links",) if is_off else ("index-url", "extra-index-url", "find-links")
    lines = [
        f"--{option} {Path(place).resolve().as_uri() if os.path.exists(place) else place}"
        for option in options
        for place in pip.get(option, "").split()
        # pip passes over a folder that is missing, and uv would stop.
        if option == "index-url" or "://" in place or os.path.exists(place)
    ]
    return [*lines, "--no-index"] if is_off else lines


def as_variables(pip: dict[str, str]) -> dict[str, str]:
    """Return the settings of pip's that a requirements file cannot hold, as uv's variables."""
    variables = {"SSL_CERT_FILE": pip["cert"]} if "cert" in pip else {}
    if "extra-index-url" in pip:
        # Choose among pip's indexes as pip does. uv would take a name from the extra index alone,
        # which is often the public one, or a partial mirror.
        variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"
    return variables


def shield_from_other_projects(declared: Declared, scratch: Path) -> list[str]:
    """Return options that keep a project higher up from overruling the declared versions.

    uv takes its settings from the nearest project, whichever file it installs. Where those
    replace or remove packages, it gets a stand-in project with only the settings about indexes.
    """
    above = [(file, tool(content, "uv")) for file, content in pyprojects(declared.file.parent)]
    workspaces = [(file, table) for file, table in above if "workspace" in table]
    file, table = next((each for each in workspaces + above if each[1]), (declared.file, {}))
    is_own = file == declared.file or (declared.is_project and workspaces)
    if is_own or not table.keys() & _OVERRULING:
        return []
    kept = {name: table[name] for name in table.keys() & _ABOUT_INDEXES}
    (scratch / "pyproject.toml").write_text(f"tool.uv = {_toml(kept, file.parent)}", "utf-8")
    return [f"--project={scratch}"]


def _toml(value: Any, base: Path, key: str = "") -> str:
    """Write settings on one line, with the paths in them made absolute."""
    if isinstance(value, dict):
        pairs = (f"{json.dumps(name)} = {_toml(each, base, name)}" for name, each in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list):
        return f"[{', '.join(_toml(each, base, key) for each in value)}]"
    if key.endswith(("url", "find-links")) and "://" not in value:
        value = str(base / value)
    return json.dumps(value, ensure_ascii=False, default=str)
