"""The billed units that fanfold's runtime uses for each thing that it does."""

from collections import defaultdict
from collections.abc import Mapping
from math import ceil
from typing import Any, NamedTuple

from fanfold.contract import limits
from fanfold.contract.limits import BATCH_ENTRIES, KB, PAGE_ITEMS, PUBLISHERS, ROW_ENTRIES
from fanfold.contract.wiring import Target
from fanfold.loop.turn import TURN_EVENTS

# How many rows a table's stream is taken to deliver at once. It depends on how fast they come.
STREAM_BATCH = 10
# Bytes of bookkeeping: in a message, beside each entry of a row, and in a row of each kind.
_ENVELOPE, _ENTRY, _MEMBER_ROW, _INBOX_ROW, _PLAIN_ROW = 170, 10, 230, 290, 80
_REFERENCE, _REDUCED_EVENT = 50, 330

INVOKE, GET, PUT = "lambda:Invoke", "s3:GetObject", "s3:PutObject"
READ, WRITE, TRANSITION = "dynamodb:ReadUnits", "dynamodb:WriteUnits", "states:StateTransition"


class Flow(NamedTuple):
    """The messages that go from one component to the next."""

    messages: float
    size: float
    together: float = 1  # how many a sender has in hand at once
    groups: tuple[float, ...] = ()  # how many groups each open scope has, outermost first
    objects: float = 0  # what each message refers to, and takes along to the next bucket


def _requests(size: float) -> int:
    return ceil(size / (64 * KB))


def _in_message(size: float) -> float:
    return _ENVELOPE + (size if size <= limits.HOP_BYTES else _REFERENCE)


def _in_row(size: float) -> float:
    return _ENTRY + (size if size <= limits.ENTRY_BYTES else _REFERENCE)


def _split(count: float, most: float) -> tuple[int, float]:
    """The number of batches, and their mean size."""
    batches = max(1, ceil(count / most - 1e-9))
    return batches, count / batches


class Meter:
    """Adds up one component's units."""

    def __init__(self) -> None:
        self.calls: defaultdict[str, float] = defaultdict(float)

    def add(self, times: float, units: Mapping[str, float]) -> None:
        for name, each in units.items():
            self.calls[name] += times * each

    def send(self, target: Target, flow: Flow) -> None:
        """A function's invocation is counted here, and not where it runs."""
        if target.bucket:
            self.add(flow.messages * flow.objects, {GET: 1, PUT: 1})
        if target.table:
            self._write_rows(target, flow)
            return
        size = flow.size
        if target.bucket:
            self.add(flow.messages * (size > limits.HOP_BYTES), {PUT: 1, GET: 1})
            size = _in_message(size)
        if target.kind == "function":
            self.add(flow.messages, {INVOKE: 1})
        elif target.kind == "bus":
            self.add(flow.messages, {"events:PutEvents": _requests(size)})
        else:
            name, room = {
                "queue": ("sqs:SendMessageBatch", limits.SQS_BYTES),
                "topic": ("sns:PublishBatch", limits.SNS_BYTES),
            }[target.kind]
            most = 1 if target.fifo else min(BATCH_ENTRIES, max(1, room // size))
            batches, each = _split(flow.together, most)
            self.add(flow.messages / flow.together * batches, {name: _requests(each * size)})

    def invoke(self, flow: Flow) -> None:
        """Hand each message to another function of the same component."""
        self.send(Target("function", "", bucket="own"), flow._replace(objects=0))

    def deliver(self, flow: Flow) -> None:
        """A topic or a rule puts each message in a queue, one request at a time."""
        self.add(flow.messages, {"sqs:SendMessage": _requests(_in_message(flow.size))})

    def consume(self, flow: Flow, batch_size: int) -> Flow:
        """A mapping reads a queue. Gives the same flow, in the worker's batches."""
        size = _in_message(flow.size)
        batches, each = _split(flow.messages, min(batch_size, limits.SYNC_BYTES // (size + KB)))
        receives, in_one = _split(each, BATCH_ENTRIES)
        requests = {
            "sqs:ReceiveMessage": receives * _requests(in_one * size),
            "sqs:DeleteMessageBatch": receives,
        }
        self.add(batches, {INVOKE: 1, **requests})
        return flow._replace(together=each)

    def publish(self, lists: float, items: Flow) -> None:
        """Save each list, and put its items on the topic."""
        length = items.messages / lists
        chunks = self._save_list(lists, length, items.size)
        if chunks > 1:
            # An invocation for each chunk, which reads the index and the chunk.
            self.add(lists * chunks, {INVOKE: 1, GET: 2})
            self.add(lists * max(0, chunks - PUBLISHERS), {GET: 1, PUT: 1})
        self.send(Target("topic", "", bucket="own"), items._replace(together=length / chunks))

    def _save_list(self, lists: float, length: float, size: float) -> int:
        chunks, _ = _split(length, min(PAGE_ITEMS, limits.MB // size + 1))
        self.add(lists, {GET: 1, PUT: 1 + (chunks if chunks > 1 else 0)})
        return chunks

    def _write_rows(self, target: Target, flow: Flow) -> None:
        self.add(flow.messages * (flow.size > limits.ENTRY_BYTES), {PUT: 1})
        rows, size = _rows(flow) if target.open else (flow.messages, _waiting(flow))
        self.add(rows, {WRITE: ceil(size / KB)})

    def join_all(self, flow: Flow, deadline: int) -> Flow:
        groups = flow.groups[-1]
        rows, size = _rows(flow)
        batches, _ = _split(rows, STREAM_BATCH)
        self.add(batches, {INVOKE: 1})
        self.add(max(batches, groups), {WRITE: 1})
        # Listing the group and closing it; and one read to confirm the count.
        self.add(groups, {WRITE: 3, READ: ceil(rows * size / groups / (4 * KB))})
        if batches > groups:
            self._time(groups, deadline)
        return self._emit(flow, groups, rows * size)._replace(groups=flow.groups[:-1])

    def join_keyed(self, flow: Flow, options: Mapping[str, Any]) -> Flow:
        groups = max(1, flow.messages // options.get("count", flow.messages))
        batches, _ = _split(flow.messages, STREAM_BATCH)
        rounds = max(batches, groups)
        if options["strategy"] == "when":
            rounds = flow.messages
            self.add(flow.messages, {INVOKE: 1, READ: 1})
        each = flow.messages / rounds
        row = _PLAIN_ROW + each * _in_row(flow.size)
        # A transaction's writes count twice: the seen id, the inbox's row, the head, the members.
        self.add(flow.messages, {READ: 1, WRITE: 2 + 2 * ceil(_waiting(flow) / KB)})
        self.add(
            rounds,
            {READ: 2 + ceil(each * _waiting(flow) / (4 * KB)), WRITE: 2 + 2 * ceil(row / KB)},
        )
        self.add(batches, {INVOKE: 1, READ: 3})
        self.add(groups, {WRITE: 3})
        if rounds > groups or "window" in options:
            self._time(groups, options.get("window", options["deadline"]))
        return self._emit(flow, groups, rounds * row)

    def _time(self, groups: float, seconds: int) -> None:
        """A group that stays open gets a timer, which rings even if it has closed by then."""
        self.add(groups * (seconds > limits.SQS_MAX_DELAY), {"scheduler:Invocation": 1})
        ringing = {"sqs:SendMessage": 1, "sqs:ReceiveMessage": 1, "sqs:DeleteMessageBatch": 1}
        self.add(groups, {**ringing, INVOKE: 1, READ: 1, WRITE: 1})

    def _emit(self, flow: Flow, groups: float, row_bytes: float) -> Flow:
        self.add(groups, {WRITE: 2})
        return self._reduce(flow, groups, row_bytes)

    def _reduce(self, flow: Flow, groups: float, row_bytes: float) -> Flow:
        """Freeze each page, and invoke the function that gets the reduced event."""
        members = flow.messages / groups
        pages, _ = _split(members, PAGE_ITEMS)
        objects = pages + members * (flow.size > limits.ENTRY_BYTES)
        reads = ceil(row_bytes / groups / (4 * KB))
        self.add(groups, {GET: pages, PUT: pages, READ: reads, INVOKE: 1})
        if members * flow.size > limits.INLINE_MEMBERS_BYTES:
            return Flow(groups, _REDUCED_EVENT, objects=objects)
        self.add(groups, {GET: objects})
        return Flow(groups, _REDUCED_EVENT + members * flow.size)

    def read_members(self, flow: Flow) -> None:
        self.add(flow.messages, {GET: flow.objects})

    def loop(self, runs: float, items: Flow, options: Mapping[str, Any]) -> Flow:
        length, row = items.messages / runs, _PLAIN_ROW + _in_row(items.size)
        steps, _ = _split(length, options["items_per_step"])
        executions, _ = _split(steps, ceil(options["hand_over_events"] / TURN_EVENTS))
        states = 3 if options["wait"] else 2
        self.add(runs * steps, {TRANSITION: states, INVOKE: 1, READ: 1})
        # Its start and end, the first Choice and Succeed; and a Task to start the next.
        self.add(runs * executions, {TRANSITION: 4})
        self.add(runs * (executions - 1), {TRANSITION: 1, INVOKE: 1})
        is_large = items.size > limits.ENTRY_BYTES
        self.add(items.messages, {WRITE: ceil(row / KB), PUT: is_large})
        if options.get("until"):
            self.add(items.messages, {READ: 1, GET: 2 * is_large})
            self.add(runs, {WRITE: ceil(row / KB), READ: 1, INVOKE: 1})
            return Flow(runs, items.size)
        self.add(runs, {GET: self._save_list(runs, length, items.size)})
        return self._reduce(items, runs, items.messages * row)


def _rows(flow: Flow) -> tuple[float, float]:
    """How many rows hold these items of a fan-out, and the size of one."""
    length = flow.messages / flow.groups[-1] if flow.groups else flow.messages
    _, each = _split(min(flow.together, length), ROW_ENTRIES)
    return flow.messages / each, _MEMBER_ROW + each * _in_row(flow.size)


def _waiting(flow: Flow) -> float:
    return _INBOX_ROW + _in_row(flow.size)
