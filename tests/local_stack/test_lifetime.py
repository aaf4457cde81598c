import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from fanfold_tools import local_stack
from fanfold_tools.mock_engine.deployment import DeployError
from support import living_members

OWNER = """
import os, sys, time
from fanfold_tools import local_stack
from local_stack.lab import cast, probe

with local_stack(lambda: probe("hung", timeout=900)) as stack:
    cast(stack, "hung", {"fork": "child", "touch": sys.argv[1], "sleep": 900})
    while not os.path.exists(sys.argv[1]):
        time.sleep(0.02)
    print(stack._emulator.process.pid, flush=True)
    if input() == "raise":
        raise RuntimeError
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("end", ["return", "raise", "SIGINT", "SIGTERM", "SIGKILL", "emulator"])
def test_no_process_or_file_outlives_the_run(tmp_path, end):
    temporary = tmp_path / "tmp"
    temporary.mkdir()
    with subprocess.Popen(
        [sys.executable, "-c", OWNER, tmp_path / "started"],
        env=os.environ | {"TMPDIR": str(temporary), "PYTHONPATH": str(Path(__file__).parents[1])},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        # A shell leaves SIGINT ignored in its background jobs.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as owner:
        emulator = int(owner.stdout.readline())
        assert len(living_members(emulator)) == 4
        assert list(temporary.iterdir())
        if end.startswith("SIG"):
            owner.send_signal(getattr(signal, end))
        elif end == "emulator":
            os.kill(emulator, signal.SIGKILL)
        else:
            print(end, file=owner.stdin, flush=True)
        deadline = time.time() + 20
        while living_members(emulator):
            assert time.time() < deadline
            time.sleep(0.02)
    assert list(temporary.iterdir()) == []


def test_without_the_emulator_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "ministack", None)
    with pytest.raises(DeployError, match=r"pulumi-fanfold\[local\]"), local_stack(print):
        pass
