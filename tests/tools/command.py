"""Runs the `fanfold` command as a user does: in a process of its own."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

from fanfold_tools.local import ACCOUNT
from fanfold_tools.local.connection import SECRET
from support import eventually

REPOSITORY = Path(__file__).parents[2]
NOBODY = "http://127.0.0.1:1"
AS_INSTALLED = ["-m", "fanfold_tools.cli"]
WITHOUT_LAG = [
    "-c",
    "from fanfold_tools import cli, operations as o; o.Operations.lag = o.Lag.NONE; cli.main()",
]


class Shell:
    """With `aws`, a local stack stands in for AWS: the command finds only its endpoint.

    Unless it is `lagging`, the command then skips the waits for AWS's counts and logs.
    """

    def __init__(self, folder, aws=None, lagging=False):
        self.launcher = WITHOUT_LAG if aws and not lagging else AS_INSTALLED
        self.folder = folder
        self.env = os.environ | {
            "XDG_STATE_HOME": str(folder / ".state"),
            "AWS_ENDPOINT_URL": aws.endpoint if aws else NOBODY,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": ACCOUNT,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_MAX_ATTEMPTS": "1",
        }

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(textwrap.dedent(text))

    def start(self, *words, **streams):
        return subprocess.Popen(
            [sys.executable, "-P", *self.launcher, *map(str, words)],
            cwd=self.folder,
            env=self.env,
            # A shell leaves SIGINT ignored in its background jobs.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            **streams,
        )

    def __call__(self, *words, status=0, stdin=b""):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with self.start(*words, **pipes) as process:
            try:
                out, err = (each.decode() for each in process.communicate(stdin, timeout=240))
            finally:
                process.kill()
        assert "Traceback" not in err, err
        assert process.returncode == status, out + err
        return subprocess.CompletedProcess(words, status, out, err)

    def json(self, *words, **options):
        return json.loads(self(*words, "--json", **options).stdout)

    def error(self, *words, **options):
        return self(*words, status=1, **options).stderr

    @contextmanager
    def background(self, *words, ready):
        """Gives the process, whose `output()` is what it has printed so far."""
        log = self.folder / ".output"
        with log.open("wb") as file, self.start(*words, stdout=file, stderr=file) as process:
            process.output = log.read_text
            try:
                eventually(lambda: ready in log.read_text() or process.poll() is not None)
                assert ready in log.read_text(), log.read_text()
                yield process
            finally:
                process.terminate()
