"""A generator fan-out, a worker and an `All`, at growing sizes, in the memory stack.

Run it as `python benchmarks/million.py [items …]`.
"""

import io
import pickle
import sys
import tracemalloc
from collections import Counter
from functools import partial
from pathlib import Path

import pulumi_aws as aws
from rich import print as show
from rich.table import Table

import fanfold
import pulumi_fanfold as ff
from fanfold_tools.memory.account import Account
from fanfold_tools.memory.blueprint import blueprint_of
from fanfold_tools.memory.errors import AwsError
from fanfold_tools.memory.sandbox import InProcessHost, Sandbox
from fanfold_tools.memory.services.mappings import Pace
from fanfold_tools.memory.stack import MemoryStack

SIZES = (1_000, 10_000, 100_000, 1_000_000)
# Tracing is slow, and a fan-out's invocations are alike: after this many, one in this many.
SAMPLE = 50


def plenty(event, context):
    """Items of 200 bytes as JSON."""
    for index in range(event["items"]):
        yield {"index": f"{index:07}", "text": "x" * 171}


def echo(event, context):
    return event


def count_in_order(event, context):
    count = 0
    for count, member in enumerate(fanfold.members(event), 1):
        assert int(member["index"]) == count - 1
    return {"count": count}


def program():
    here = Path(__file__).with_suffix("")
    join = ff.Reducer("join", ff.All(), f"{here}.count_in_order", to=aws.sqs.Queue("results"))
    ff.SprayFanout("fanout", f"{here}.plenty", f"{here}.echo", to=join)


class Figures:
    def __init__(self):
        self.invocations, self.calls, self.peaks = Counter(), Counter(), Counter()
        self.most_published = 0


class ForgetfulHost(InProcessHost):
    def completed(self, message):
        """Keeping each payload for `handled` would count as the function's memory."""


class Measured(Sandbox):
    """Runs without interruption, so that what is allocated meanwhile is its own."""

    host_class = ForgetfulHost

    def __init__(self, figures, *arguments):
        super().__init__(*arguments)
        self._figures = figures

    def log(self, line):
        pass

    def invoke(self, event, request_id):
        figures, name = self._figures, str(self.function)
        self._published = self._services = 0
        figures.invocations[name] += 1
        number = figures.invocations[name]
        if name.startswith("fanout") and number > SAMPLE and number % SAMPLE:
            return super().invoke(event, request_id)
        packed = pickle.dumps(event)
        tracemalloc.start()
        try:
            return super().invoke(pickle.loads(packed), request_id)
        finally:
            self._note_peak()
            tracemalloc.stop()

    def call(self, service, operation, request):
        self._figures.calls[f"{service}:{operation}"] += 1
        self._published += len(request.get("PublishBatchRequestEntries", ()))
        self._figures.most_published = max(self._figures.most_published, self._published)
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

    def _serve(self, service, operation, request):
        """Copies both ways, as a network does, so that the two sides share no memory."""
        try:
            answer = super().call(service, operation, pickle.loads(pickle.dumps(request)))
        except AwsError as error:
            return pickle.dumps((None, error.response["Error"]["Code"]))
        if "Body" in answer:
            answer["Body"] = io.BytesIO(answer["Body"].read())
        return pickle.dumps((answer, ""))

    def _note_peak(self):
        peaks, name = self._figures.peaks, str(self.function)
        peaks[name] = max(peaks[name], tracemalloc.get_traced_memory()[1] - self._services)


def measure(blueprint, items):
    account, figures = Account(), Figures()
    account.world.lag, account.pace = 1, Pace(most_consumers=1000, shards=4)
    account.sandbox_class = partial(Measured, figures)
    stack = MemoryStack(account, blueprint)
    stack.send("fanout", {"items": items})
    account.world.settle()
    assert stack.received("results") == [{"count": items}] and not stack.dead_letters()
    writes = max(max(table.writes.values()) for table in account.dynamodb.tables.values())
    calls = {f"  {name}": f"{count / items:.4f}" for name, count in sorted(figures.calls.items())}
    return {
        "AWS calls per item": f"{figures.calls.total() / items:.3f}",
        **calls,
        "invocations per item": f"{figures.invocations.total() / items:.3f}",
        "most messages published by one invocation": f"{figures.most_published:,}",
        "most writes on one partition key": f"{writes:,}",
        **{f"peak MB, {name}": f"{peak / 2**20:.2f}" for name, peak in figures.peaks.items()},
    }


def main():
    sizes = [int(size) for size in sys.argv[1:]] or SIZES
    blueprint = blueprint_of(program)
    measure(blueprint, 2_000)  # so that no import counts as a function's memory
    columns = [measure(blueprint, size) for size in sizes]
    table = Table("items", *(f"{size:,}" for size in sizes), box=None)
    for row in columns[-1]:
        table.add_row(row, *(column.get(row, "0") for column in columns))
    show(table)


if __name__ == "__main__":
    main()
