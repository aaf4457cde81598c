"""The gateway's end of the process that forks sandboxes, and cleans up after them."""

import json
import socket
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

# What Lambda's Python runtime holds, beyond the standard library.
RUNTIME_PACKAGES = ("boto3", "botocore", "dateutil", "jmespath", "s3transfer", "six", "urllib3")


class Forker:
    def open(self) -> None:
        packages = []
        for name in RUNTIME_PACKAGES:
            spec = find_spec(name)
            assert spec and spec.origin
            packages.append(spec.origin.removesuffix("/__init__.py"))
        self._socket, theirs = socket.socketpair()
        with theirs:
            script = str(Path(__file__).with_name("bootstrap.py"))
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-u", "-X", "utf8", script, *packages],
                stdin=theirs.fileno(),
            )
        with self._socket.makefile("rb") as answers:
            self.folder = Path(json.loads(answers.readline()))

    def order(self, order: dict[str, Any], files: Sequence[int] = ()) -> None:
        body = json.dumps(order).encode()
        socket.send_fds(self._socket, [len(body).to_bytes(4)], files)
        self._socket.sendall(body)

    def close(self) -> None:
        self._socket.close()
        self._process.wait()


forker = Forker()
