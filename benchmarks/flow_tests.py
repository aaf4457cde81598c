"""How long a test of a flow takes on each stack, and how many items the memory stack carries.

Run it as `python benchmarks/flow_tests.py`. It prints the time on the clock, and the CPU time of
this process and all that it started, which a busy machine disturbs far less.
"""

import ctypes
import os
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pulumi_aws as aws
from report import Goal, table

import pulumi_fanfold as ff
from fanfold_tools import Stack, local_stack, memory_stack

FEW, MANY = 20, 50_000
_PR_SET_CHILD_SUBREAPER = 36
Deploy = Callable[..., AbstractContextManager[Stack]]


class Times(NamedTuple):
    clock: float
    cpu: float


def program() -> None:
    handlers = Path(__file__).parent / "flow_app/sums"
    join = ff.Reducer("join", ff.All(), f"{handlers}.total", to=aws.sqs.Queue("totals"))
    ff.SprayFanout("numbers", worker=f"{handlers}.double", to=join)


def whole_test(deploy: Deploy, items: int) -> None:
    with deploy(program) as stack:
        stack.send("numbers", list(range(items)))
        stack.wait(timeout=600)
        assert stack.received("totals") == [items * (items - 1)]
        assert stack.dead_letters() == []


def cpu_seconds() -> float:
    with suppress(ChildProcessError):
        while os.wait():  # a process's time counts only once it has been waited for
            pass
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def timed(test: Callable[[], None], repeats: int) -> Times:
    """The medians of so many runs."""
    runs = []
    for _ in range(repeats):
        cpu, clock = cpu_seconds(), time.perf_counter()
        test()
        runs.append((time.perf_counter() - clock, cpu_seconds() - cpu))
    return Times(*map(statistics.median, zip(*runs, strict=True)))


def main() -> bool:
    if sys.platform == "linux":  # so that the emulator's own children are waited for here
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    first = timed(partial(whole_test, memory_stack, FEW), 1)
    memory = timed(partial(whole_test, memory_stack, FEW), 21)
    many = timed(partial(whole_test, memory_stack, MANY), 3)
    whole_test(local_stack, FEW)
    local = timed(partial(whole_test, local_stack, FEW), 3)
    rows = {
        f"`memory_stack`, {FEW} items, the first test": first,
        f"`memory_stack`, {FEW} items, a later test": memory,
        f"`local_stack`, {FEW} items, a later test": local,
        f"`memory_stack`, {MANY:,} items": many,
    }
    table(
        "A fan-out, a worker and a join",
        ["a whole test", "seconds on the clock", "CPU seconds"],
        [[name, f"{each.clock:.3f}", f"{each.cpu:.3f}"] for name, each in rows.items()],
    )
    goals = [
        Goal("times less CPU than `local_stack`", local.cpu / memory.cpu, "{:,.0f}", 20, 100, True),
        Goal("items for each CPU second", MANY / many.cpu, "{:,.0f}", 2_500, 20_000, True),
    ]
    table("Goals", ["measure", "measured", "must", "aim"], [goal.row() for goal in goals])
    return all(goal.reaches(goal.must) for goal in goals)


if __name__ == "__main__":
    sys.exit(not main())
