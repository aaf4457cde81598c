"""The work in hand. It all runs on one event loop, so that "idle" is exact."""

import asyncio
import functools
import threading
import traceback
from collections import Counter
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from typing import Any, TypeVar

from fanfold_tools.local.gateway.ministack_internals import app

T = TypeVar("T")

working: Counter[str] = Counter()
faults: list[str] = []
lineage: ContextVar[str] = ContextVar("lineage", default="")
"""The trace header of the work in hand, by which Lambda detects loops."""
_tasks: set[asyncio.Task[None]] = set()


def start(label: str, work: Coroutine[Any, Any, None]) -> None:
    """Run work in the background. From this moment until it ends, the stack is not idle."""

    def finished(task: asyncio.Task[None]) -> None:
        _tasks.remove(task)
        working[label] -= 1
        if not task.cancelled() and (error := task.exception()):
            faults.append("".join(traceback.format_exception(error)))

    working[label] += 1
    _tasks.add(task := asyncio.create_task(work))
    task.add_done_callback(finished)


def from_thread(work: Coroutine[Any, Any, T]) -> T:
    return asyncio.run_coroutine_threadsafe(work, app._MAIN_LOOP).result()


def on_loop(function: Callable[..., T]) -> Callable[..., T]:
    """Make a function safe to call from the threads in which MiniStack runs state machines."""

    @functools.wraps(function)
    def anywhere(*args: Any, **kwargs: Any) -> T:
        async def call() -> T:
            return function(*args, **kwargs)

        if threading.current_thread() is threading.main_thread():
            return function(*args, **kwargs)
        return from_thread(call())

    return anywhere
