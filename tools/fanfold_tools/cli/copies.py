"""Keeps a copy of whatever a command discards."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fanfold_tools.formatting import moment


class Copy:
    """A file of JSON lines, which only its owner can read. Nothing in it is ever overwritten."""

    def __init__(self, path: Path | None, subject: str, now: float) -> None:
        self.path = path or Path(f"fanfold-{subject}-{moment(now).replace(':', '')}.jsonl")

    def add(self, records: Iterable[Mapping[str, Any]]) -> None:
        """When this returns, the records are on the disk."""
        with open(self.path, "a", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.writelines(json.dumps(record) + "\n" for record in records)
            file.flush()
            os.fsync(file.fileno())
