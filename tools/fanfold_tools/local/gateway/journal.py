"""Keeps what `handled` and `received` report. It is on disk, so a long run uses no more memory."""

import hashlib
import json
from pathlib import Path
from typing import Any

from fanfold_tools.local.gateway.functions.forker import forker

watched: set[str] = set()
"""The ARNs of the queues, topics and buses whose messages are noted."""


def path(arn: str) -> Path:
    """A file of JSON lines, for a function or a destination."""
    return forker.folder / f"{hashlib.sha256(arn.encode()).hexdigest()}.jsonl"


def note(arn: str, body: str) -> None:
    if arn in watched:
        with path(arn).open("a") as file:
            print(json.dumps(body), file=file)


def read(arn: str) -> list[Any]:
    path(arn).touch()
    # What follows the last newline is a line that a sandbox is still writing.
    return [json.loads(line) for line in path(arn).read_bytes().split(b"\n")[:-1]]
