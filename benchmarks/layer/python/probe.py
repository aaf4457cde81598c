"""Wraps a function's entry point, and logs what each invocation used. It needs Linux."""

import json
import os
import resource
import time
from pathlib import Path
from typing import Any

from fanfold import main


def cpu_seconds() -> float:
    """With those of the handler's process, which is still running."""
    children = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
    nanoseconds = (Path(f"/proc/{pid}/schedstat").read_text().split()[0] for pid in children)
    return time.process_time() + sum(map(int, nanoseconds)) / 1e9


def handle(event: Any, context: Any) -> Any:
    before = cpu_seconds()
    try:
        return main.handle(event, context)
    finally:
        peak_kb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print("PROBE", json.dumps({"cpu": cpu_seconds() - before, "peak_kb": peak_kb}))
