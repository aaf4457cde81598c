"""The function behind `ff.Stream`, which copies a table's changes before the stream forgets them.

It also reads a queue of its own. That holds the changes for a component which has no queue, the
redriven ones, and S3's notice of each batch that Lambda has given up.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from fanfold.aws.table import Table
from fanfold.contract.codec import digest, dumps, loads
from fanfold.contract.errors import Failed, error_code, raise_first
from fanfold.contract.failure import Failure
from fanfold.contract.limits import BATCH_ENTRIES, DAY
from fanfold.contract.message import Message
from fanfold.contract.streams import (
    BEHIND,
    CLOCK_MARGIN,
    COPIED_UP_TO,
    KEPT_BATCHES,
    StreamConfig,
    start_key,
    table_of,
)
from fanfold.delivery.changes import from_change
from fanfold.delivery.sqs_batch import SqsBatch
from fanfold.execution.runner import Runner
from fanfold.execution.runtime import Runtime
from fanfold.execution.work import Work
from fanfold.transport.envelopes import from_record

_Json = Mapping[str, Any]
# Lambda polls a stream four times a second, and a cold start takes about one.
_BEHIND_SECONDS = 10
# A stream can repeat a record for a day.
_REMEMBERED_SECONDS = 2 * DAY
_NOT_COPIED = Failure(
    "NotCopied",
    "Lambda gave up copying this change from the table's stream. Later changes of its record "
    "may have been delivered since",
)


def start(runtime: Runtime) -> Callable[[Any], Any]:
    work = Work(runtime)
    copier, runner = Copier(work), Runner(work)

    def handle(event: Any) -> Any:
        first = event["Records"][0]
        # This comes before any call, since one that hangs would leave no line.
        if _time_of(first) < runtime.cloud.now() - _BEHIND_SECONDS:
            _log_behind(runtime, first)
        if first["eventSource"] == "aws:dynamodb":
            return copier.copy(event["Records"])
        others, failed = [], []
        for record in event["Records"]:
            if not (key := _kept_batch_in(record)):
                others.append(record)
                continue
            _log_behind(runtime, record)
            if not copier.set_aside(key):
                failed.append({"itemIdentifier": record["messageId"]})
        answer = SqsBatch(runner).consume({"Records": others})
        return {"batchItemFailures": failed + answer["batchItemFailures"]}

    return handle


def _time_of(record: _Json) -> float:
    if "dynamodb" in record:
        return float(record["dynamodb"].get("ApproximateCreationDateTime", math.inf))
    return int(record["attributes"]["SentTimestamp"]) / 1000


def _log_behind(runtime: Runtime, record: _Json) -> None:
    runtime.cloud.log(dumps({"fanfold": BEHIND, "source": record["eventSourceARN"]}))


def _kept_batch_in(record: _Json) -> str | None:
    if KEPT_BATCHES in record["body"]:
        match [message.payload for message in from_record(record, trusted=True)]:
            case [{"bucket": _, "key": str(key)}]:
                return key
    return None


class Copier:
    def __init__(self, work: Work) -> None:
        self._work = work
        self._runtime = runtime = work.runtime
        self._copied = CopiedChanges(runtime, runtime.config(StreamConfig).copied)
        self._starts: dict[str, float] = {}  # by stream

    def copy(self, records: Sequence[_Json]) -> dict[str, Any]:
        """Stop at the first failure, from which Lambda then tries again."""
        for changes in _rounds(self._new_changes(records)):
            try:
                self._send(changes)
                self._copied.add(changes)
            except Exception as error:
                self._log_failure(changes[0], error)
                _log_behind(self._runtime, records[0])
                return {"batchItemFailures": [{"itemIdentifier": changes[0].payload["sequence"]}]}
        self._log_copied(records[-1])
        return {"batchItemFailures": []}

    def set_aside(self, key: str) -> bool:
        """Make dead letters of a batch that Lambda kept. Sent now, they would be out of order."""
        runtime = self._runtime
        try:
            if (kept := runtime.objects.get(key)) is not None:  # S3 may repeat its notice
                records = loads(loads(kept)["payload"])["Records"]
                for change in self._new_changes(records):
                    self._work.give_up(change, _NOT_COPIED)
                self._log_copied(records[-1])
                runtime.objects.delete(key)
        except Exception as error:
            self._log_failure(Message(key, key), error)
            return False
        return True

    def _new_changes(self, records: Sequence[_Json]) -> list[Message]:
        """The changes that were made since the trigger was created, and have not been copied.

        The event source mapping starts at TRIM_HORIZON, because LATEST can miss records.
        """
        start = self._start_of(records[0]["eventSourceARN"])
        changes = [from_change(record) for record in records]
        wanted = [each for each in changes if (each.attributes["time"] or start) >= start]
        return self._copied.without(wanted)

    def _start_of(self, stream: str) -> float:
        if stream not in self._starts:
            place = {"Bucket": self._runtime.wiring.bucket, "Key": start_key(table_of(stream))}
            try:
                written = self._runtime.cloud.client("s3").head_object(**place)["LastModified"]
            except Exception as error:
                if error_code(error) != "404":
                    raise
                return 0  # a repeat does less harm than a loss
            self._starts[stream] = written.timestamp() - CLOCK_MARGIN
        return self._starts[stream]

    def _send(self, changes: Sequence[Message]) -> None:
        runtime = self._runtime
        if runtime.wiring.to[0].kind != "queue":
            # A function takes one message a call, which would let a busy stream fall behind.
            raise_first(runtime.sender.try_send([runtime.peers["queue"]], changes))
            return
        for number, error in self._work.hand_on(changes).items():
            if not (failure := Failure.of(error)).is_final:
                raise error
            self._log_failure(changes[number], error)
            self._work.give_up(changes[number], failure)

    def _log_copied(self, last: _Json) -> None:
        stream, sequence = digest(last["eventSourceARN"]), last["dynamodb"]["SequenceNumber"]
        line = {"fanfold": COPIED_UP_TO, "stream": stream, "sequence": sequence}
        self._runtime.cloud.log(dumps(line))

    def _log_failure(self, message: Message, error: Exception) -> None:
        self._runtime.log(message, 0, outcome="failed", error=Failure.of(error).kind)


def _rounds(changes: Sequence[Message]) -> Iterator[list[Message]]:
    """The changes in batches with at most one for each item of the table.

    A batch that partly fails then cannot let a later change overtake an earlier one.
    """
    by_record: dict[str, Message] = {}
    for change in changes:
        if len(by_record) == BATCH_ENTRIES or change.message_group in by_record:
            yield list(by_record.values())
            by_record = {}
        by_record[change.message_group] = change
    if by_record:
        yield list(by_record.values())


class CopiedChanges:
    """The changes that a FIFO queue has been sent. With no table, it remembers none.

    SQS forgets each message five minutes after it came. A later replay would take a record back to
    an old state, and leave it there if SQS still knew the newer changes.
    """

    def __init__(self, runtime: Runtime, table: str) -> None:
        self._cloud, self._table = runtime.cloud, table

    def without(self, changes: list[Message]) -> list[Message]:
        if not (self._table and changes):
            return changes
        copied = Table(self._cloud, self._table).get_many([(each.id, "-") for each in changes])
        return [each for each in changes if (each.id, "-") not in copied]

    def add(self, changes: Sequence[Message]) -> None:
        if not self._table:
            return
        table = Table(self._cloud, self._table)
        row = {"expires": int(self._cloud.now()) + _REMEMBERED_SECONDS}
        items = [table.putting((each.id, "-"), row)["Put"]["Item"] for each in changes]
        writes = {self._table: [{"PutRequest": {"Item": item}} for item in items]}
        answer = self._cloud.client("dynamodb").batch_write_item(RequestItems=writes)
        if answer["UnprocessedItems"]:
            raise Failed("NotAccepted", f"{self._table} was throttled", code="Throttling")
