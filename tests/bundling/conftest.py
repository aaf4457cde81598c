import os

import pulumi
import pytest

from bundling.projects import wheel, write


@pytest.fixture
def app(tmp_path, monkeypatch):
    """A folder with one handler, on a machine with no network and no pip or uv settings."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    for name in ("XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"):
        monkeypatch.setenv(name, str(tmp_path / "config"))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.chdir(tmp_path)
    write(tmp_path, {"app/feeds.py": "def fetch(event, context):\n    return event\n"})
    wheel(tmp_path / "wheels", "plain")
    return tmp_path / "app"


@pytest.fixture
def warnings(monkeypatch):
    given = []
    monkeypatch.setattr(pulumi.log, "warn", given.append)
    return given
