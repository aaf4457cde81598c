"""A long list through a fan-out, a worker and an `All`, in the memory stack.

With no arguments, it plays a million items at each batch size, which takes several minutes.
"""

import argparse
import io
import pickle
import sys
import tracemalloc
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Any

import baselines
import rig
from report import Goal, print_goals, table

import pulumi_fanfold as ff
from fanfold_tools.cost.prices import dollars
from fanfold_tools.memory.account import Account
from fanfold_tools.memory.blueprint import blueprint_of
from fanfold_tools.memory.errors import AwsError
from fanfold_tools.memory.sandbox import InProcessHost, Sandbox
from fanfold_tools.memory.services.mappings import Pace
from fanfold_tools.memory.stack import MemoryStack

MILLION = 1_000_000
BATCH_SIZES = (10, 100, 1000)
CALL_SECONDS = 0.02
# Each delivery takes up to this long, so messages are shuffled and batches are short.
LAG_SECONDS = 1
# What fanfold 0.1.0 took for a million items in its own simulation, with the same two times.
RELEASED_SECONDS = 793
# Tracing is slow, and a fan-out's invocations are alike: after this many, one in this many.
SAMPLE = 50


class Figures:
    def __init__(self) -> None:
        self.calls = 0  # by fanfold's functions
        self.waiting_gb_seconds = 0.0
        self.seconds = 0.0  # until the reducer's handler starts
        self.billed: Counter[str] = Counter()
        self.invocations: Counter[str] = Counter()
        self.peaks: Counter[str] = Counter()


class ForgetfulHost(InProcessHost):
    def completed(self, message: Any) -> None:
        """Keeping each payload for `handled` would count as the function's memory."""


class Counted(Sandbox):
    host_class = ForgetfulHost

    def __init__(self, figures: Figures, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._figures = figures

    def log(self, line: str) -> None:
        pass


class Timed(Counted):
    """Each call takes the same time, and the code between calls takes none."""

    def invoke(self, event: Any, request_id: str) -> Any:
        if self.function.wiring.function == "handler":
            self._figures.seconds = self.world.now - self.world.start
        return super().invoke(event, request_id)

    def call(self, service: str, operation: str, request: Any, weight: float = 1) -> Any:
        self._figures.calls += 1
        self._figures.waiting_gb_seconds += CALL_SECONDS * self.function.memory / 1024
        self.sleep(CALL_SECONDS)
        return super().call(service, operation, request)


class Traced(Counted):
    """Runs without interruption, so that what is allocated meanwhile is its own."""

    def invoke(self, event: Any, request_id: str) -> Any:
        name, self._services = self.function.wiring.function, 0
        self._figures.invocations[name] += 1
        number = self._figures.invocations[name]
        if name in ("load", "worker") and number > SAMPLE and number % SAMPLE:
            return super().invoke(event, request_id)
        packed = pickle.dumps(event)
        tracemalloc.start()
        try:
            return super().invoke(pickle.loads(packed), request_id)
        finally:
            self._note_peak()
            tracemalloc.stop()

    def call(self, service: str, operation: str, request: Any, weight: float = 1) -> Any:
        if not tracemalloc.is_tracing():
            return super().call(service, operation, request)
        self._note_peak()
        before = tracemalloc.get_traced_memory()[0]
        packed = self._serve(service, operation, request)
        self._services += tracemalloc.get_traced_memory()[0] - before - sys.getsizeof(packed)
        tracemalloc.reset_peak()
        answer, code = pickle.loads(packed)
        if code:
            raise AwsError(code)
        return answer

    def _serve(self, service: str, operation: str, request: Any) -> bytes:
        """Copies both ways, as a network does, so that the two sides share no memory."""
        try:
            answer = super().call(service, operation, pickle.loads(pickle.dumps(request)))
        except AwsError as error:
            return pickle.dumps((None, error.response["Error"]["Code"]))
        if "Body" in answer:
            answer["Body"] = io.BytesIO(answer["Body"].read())
        return pickle.dumps((answer, ""))

    def _note_peak(self) -> None:
        peaks, name = self._figures.peaks, self.function.wiring.function
        peaks[name] = max(peaks[name], tracemalloc.get_traced_memory()[1] - self._services)


def play(sandbox: type[Counted], items: int, batch_size: int) -> Figures:
    def program() -> None:
        join = ff.Reducer("join", ff.All(), rig.SUMMARISE, to=rig.results(), timeout="14m")
        # A handler that takes the whole batch makes the same calls, and is quicker to play.
        worker = ff.Batch(rig.STAMP_ALL, batch_size=batch_size)
        ff.SprayFanout("fanout", ff.Handler(rig.ITEMS, timeout="10m"), worker, to=join)

    account, figures = Account(), Figures()
    account.world.lag, account.pace = LAG_SECONDS, Pace(most_consumers=1000, shards=4)
    account.sandbox_class = partial(sandbox, figures)  # type: ignore[assignment]
    with closing(account.world):
        stack = MemoryStack(account, blueprint_of(program))
        _ = stack.manifests  # finding them is no part of a run's bill
        before = stack.calls()
        stack.send("fanout", items)
        account.world.settle()
        figures.billed = stack.calls() - before
        counts = [summary["count"] for summary in stack.received("results")]
        if counts != [items] or stack.dead_letters():
            raise RuntimeError(f"{items:,} items gave {counts}: {stack.dead_letters()[:3]}")
    return figures


def cost_and_time(items: int, batch_sizes: list[int]) -> Iterator[Goal]:
    runs = {size: play(Timed, items, size) for size in batch_sizes}
    price = {size: dollars(run.billed) * MILLION / items for size, run in runs.items()}
    theirs = {size: dollars(baselines.distributed_map(MILLION, size)) for size in runs}
    rows = {
        "dollars per million items": [f"{price[size]:.3f}" for size in runs],
        "Distributed Map's (derived)": [f"{theirs[size]:.3f}" for size in runs],
        "dollars per million for the time spent in calls": [
            f"{dollars({'lambda:GBSeconds': run.waiting_gb_seconds}) * MILLION / items:.3f}"
            for run in runs.values()
        ],
        "AWS calls per item": [f"{run.calls / items:.3f}" for run in runs.values()],
        "seconds to the reduced event": [f"{run.seconds:.0f}" for run in runs.values()],
    }
    header = ["`batch_size`", *(f"{size:,}" for size in runs)]
    table(f"{items:,} items", header, [[name, *row] for name, row in rows.items()])
    if items != MILLION:
        return
    if 10 in runs:
        yield Goal("Dollars per million items, at 10", price[10], "${:.2f}", 0.45, 0.35)
        yield Goal("Calls per item, at 10", runs[10].calls / items, "{:.3f}", 0.3, 0.15)
    for size, run in runs.items():
        must, aim = {100: (1, 0.5), 1000: (None, 1)}.get(size, (1, None))
        share = price[size] / theirs[size]
        yield Goal(f"Share of Distributed Map's price, at {size:,}", share, "{:.2f}", must, aim)
        yield Goal(f"Seconds, at {size:,}", run.seconds, "{:.0f}", RELEASED_SECONDS / 5, 60)


def memory(lengths: list[int], batch_size: int) -> None:
    play(Traced, 2_000, batch_size)  # so that no import counts as a function's memory
    peaks = [play(Traced, length, batch_size).peaks for length in lengths]
    table(
        f"The most MB that one invocation allocates, at `batch_size: {batch_size}`",
        ["items", *(f"{length:,}" for length in lengths)],
        [[f"`{name}`", *(f"{each[name] / 2**20:.1f}" for each in peaks)] for name in peaks[0]],
    )


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("items", type=int, nargs="*", default=[MILLION])
    parser.add_argument("--batch-size", type=int, action="append")
    parser.add_argument("--memory", action="store_true", help="trace memory instead")
    given = parser.parse_args()
    if given.memory:
        for batch_size in given.batch_size or [100]:
            memory(given.items, batch_size)
        return True
    sizes = given.batch_size or list(BATCH_SIZES)
    return print_goals([goal for items in given.items for goal in cost_and_time(items, sizes)])


if __name__ == "__main__":
    sys.exit(not main())
