"""Event source mappings, which give a function batches from a queue or from a table's stream."""

import base64
import json
import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import count, islice, takewhile
from typing import Any

from fanfold.contract.codec import json_or_text
from fanfold.contract.limits import BATCH_ENTRIES, DAY, SYNC_BYTES
from fanfold_tools.formatting import moment
from fanfold_tools.memory.backbone import Backbone
from fanfold_tools.memory.blueprint import Function, Json
from fanfold_tools.memory.errors import AwsError
from fanfold_tools.memory.faults import delivering
from fanfold_tools.memory.services.patterns import matches
from fanfold_tools.memory.services.queue import Queue, Queued
from fanfold_tools.memory.services.s3 import S3
from fanfold_tools.memory.services.streams import Stream, age_of, shard_of
from fanfold_tools.memory.world import Turn
from fanfold_tools.testing.aws_rules import kept_batch

# Lambda reads a queue with 5 invocations at first, and adds up to 300 a minute.
_FIRST_CONSUMERS, _MORE_EACH_SECOND = 5, 5
_LONGEST_STREAM_BACKOFF = 60
_DELETING_SECONDS = 5

# Invokes a function with an event, and gives its answer and its error.
Run = Callable[[Function, Json], tuple[Any, Json | None]]


class Mapping:
    _usual_size = 100

    def __init__(self, account: Backbone, function: Function, outputs: Json, run: Run) -> None:
        self.account, self.world, self._run = account, account.world, run
        self.uuid: str = outputs.get("uuid") or outputs["id"]
        self.source: str = outputs["eventSourceArn"]
        self.is_enabled = False
        self.last_result = "No records processed"
        self.configure(function, outputs)

    def configure(self, function: Function, outputs: Json) -> None:
        self.function, self.outputs, self.modified = function, outputs, self.world.now
        self.window: int = outputs.get("maximumBatchingWindowInSeconds", 0)
        self._size: int = outputs.get("batchSize", self._usual_size)
        self._limit = (outputs.get("scalingConfig") or {}).get("maximumConcurrency", math.inf)
        filters = outputs.get("filterCriteria", {}).get("filters", ())
        self._patterns = [json.loads(each["pattern"]) for each in filters]

    def enable(self, is_enabled: bool) -> None:
        self.is_enabled = is_enabled

    def delete(self) -> None:
        self.enable(False)

    def _wants(self, record: Json) -> bool:
        return not self._patterns or any(matches(each, record) for each in self._patterns)

    def _failures(self, records: list[Json], everything: set[str]) -> set[str]:
        """Invoke the function, and give the ids of the records that failed."""
        answer, error = self._run(self.function, {"Records": records})
        self.last_result = "PROBLEM: Function call failed" if error else "OK"
        if error:
            return everything
        if "ReportBatchItemFailures" not in self.outputs.get("functionResponseTypes", ()):
            return set()
        failed = {each["itemIdentifier"] for each in (answer or {}).get("batchItemFailures") or ()}
        return failed if failed <= everything else everything

    def _batch_size(self, most: int) -> int:
        if self.account.pace.full_batches:
            return most
        return min(most, self.world.random.choice((1, 2, 3, most)))


class QueueMapping(Mapping):
    _usual_size = BATCH_ENTRIES

    def __init__(
        self, account: Backbone, function: Function, outputs: Json, run: Run, queue: Queue
    ) -> None:
        super().__init__(account, function, outputs, run)
        self._queue = queue
        self._queue.has_a_mapping = True
        self._consumers = 0
        self._starting = 0  # of the consumers, those that have yet to ask for a batch
        self._busy_since = 0.0
        self._growing: Turn | None = None  # when one more consumer will be allowed
        self._gathering: Turn | None = None  # the end of the batching window
        self._has_window_ended = False

    def enable(self, is_enabled: bool) -> None:
        if is_enabled != self.is_enabled:
            self.is_enabled = is_enabled
            (self._queue.add_reader if is_enabled else self._queue.readers.remove)(self._wake)
            self._wake()

    def _wake(self) -> None:
        """Start a consumer, if there is a batch for it and Lambda would allow one more."""
        world = self.world
        if self._consumers >= min(self._limit, self.account.pace.most_consumers):
            return
        # With no lag, one that is starting would take the batch first, and then wake the next.
        if (self._starting and not world.lag) or not self._is_due():
            return
        if not self._consumers:
            self._busy_since = world.now
        more = round(_MORE_EACH_SECOND * (world.now - self._busy_since))
        if self._consumers < _FIRST_CONSUMERS + more:
            self._consumers += 1
            self._starting += 1
            world.spawn(world.delay(), self._consume)
        elif not (self._growing and self._growing.action):
            self._growing = world.later(1 / _MORE_EACH_SECOND, self._wake)

    def _is_due(self) -> bool:
        available = self._queue.available() if self.is_enabled else 0
        if not available:
            return False
        if not self.window or self._has_window_ended or available >= self._size:
            return True
        self._gathering = self._gathering or self.world.later(self.window, self._end_window)
        return False

    def _end_window(self) -> None:
        self._gathering, self._has_window_ended = None, True
        self._wake()

    def _consume(self) -> None:
        self._starting -= 1
        while self._is_due():
            batch = self._queue.receive(self._batch_size(self._size), SYNC_BYTES)
            self.world.cancel(self._gathering)
            self._gathering, self._has_window_ended = None, False
            if batch:
                self._wake()
                self._deliver(batch)
            self.world.sleep(self.world.delay() / 10)
        self._consumers -= 1

    def _deliver(self, batch: Sequence[Queued]) -> None:
        account, queue, received = self.account, self._queue, self.world.now
        receipts = [message.receipt for message in batch]
        for start in range(0, len(batch), BATCH_ENTRIES):
            some = batch[start : start + BATCH_ENTRIES]
            account.bill("sqs:ReceiveMessage", sum(len(each.body) for each in some), self.source)
        records = [self._record(message) for message in batch]
        if self._patterns:  # Lambda deletes what its filters reject
            records = [r for r in records if self._wants({**r, "body": json_or_text(r["body"])})]
        failed = self._failures(records, {r["messageId"] for r in records}) if records else set()
        deleted = 0
        for message, receipt in zip(batch, receipts, strict=True):
            if message.id not in failed:
                queue.delete(message)
                deleted += 1
            elif queue.holder_of(receipt) and message.is_hidden and not message.reveal:
                queue.hide(message, received + queue.visibility - self.world.now)
        # A mapping that has taken this one's place may be waiting for the end of a FIFO batch.
        for wake in () if self.is_enabled else queue.readers:
            wake()
        for _ in range(0, deleted, BATCH_ENTRIES):
            account.bill("sqs:DeleteMessageBatch", queue=self.source)

    def _record(self, message: Queued) -> Json:
        return {
            "eventSource": "aws:sqs",
            "eventSourceARN": self.source,
            "messageId": message.id,
            "receiptHandle": message.receipt,
            "body": message.body,
            "attributes": message.system_attributes(),
            "messageAttributes": {
                name: _attribute(value) for name, value in message.attributes.items()
            },
        }


def _attribute(value: Json) -> Json:
    if "BinaryValue" in value:
        encoded = base64.b64encode(value["BinaryValue"]).decode()
        return {"dataType": value["DataType"], "binaryValue": encoded}
    return {"dataType": value["DataType"], "stringValue": value["StringValue"]}


class StreamMapping(Mapping):
    """Each shard has one consumer. Only the records of one item are sure to share a shard."""

    def __init__(
        self, account: Backbone, function: Function, outputs: Json, run: Run, stream: Stream, s3: S3
    ) -> None:
        super().__init__(account, function, outputs, run)
        self._stream, self._s3 = stream, s3
        self._shards: list[deque[Json]] = [deque() for _ in range(account.pace.shards)]
        self._being_read: set[int] = set()
        stream.readers.append(self._record)
        for record in stream.kept() if outputs["startingPosition"] == "TRIM_HORIZON" else ():
            self._record(record)

    def delete(self) -> None:
        self._stream.readers.remove(self._record)
        if self._being_read:
            # An update takes no time here. On AWS, the reading goes on while it runs.
            self.world.later(_DELETING_SECONDS, super().enable, False)

    def enable(self, is_enabled: bool) -> None:
        self.is_enabled = is_enabled
        for shard in range(len(self._shards)):
            self._wake(shard)

    def _shard_of(self, record: Json) -> int:
        return shard_of(record, len(self._shards))

    def _record(self, record: Json) -> None:
        if self._wants(record):
            self._shards[shard := self._shard_of(record)].append(record)
            self._wake(shard)

    def _wake(self, shard: int) -> None:
        if self.is_enabled and self._shards[shard] and shard not in self._being_read:
            self._being_read.add(shard)
            self.world.spawn(self.world.delay(), self._consume, shard)

    def _consume(self, shard: int) -> None:
        records = self._shards[shard]
        while records and self.is_enabled:
            if age_of(records[0], self.world.now) > DAY:  # the stream has forgotten it
                records.popleft()
                continue
            size = self._batch_size(self._size)
            if len(records) < size:
                self.world.sleep(self.window)
            batch = _within_a_request(islice(records, size))
            with delivering({"Records": batch}):
                done = self._deliver(batch)
            self.world.sleep(self.world.delay() / 4)
            if self.account.faults.strikes("replay"):
                self.world.sleep(self.account.pace.replay_seconds)
            else:
                for _ in range(done):
                    records.popleft()
        self._being_read.remove(shard)

    def _deliver(self, batch: list[Json]) -> int:
        """How many of the records have succeeded, or have been given up."""
        account, left = self.account, batch
        retries = self.outputs.get("maximumRetryAttempts", -1)
        if account.faults.strikes("stream gives up", self.function, weight=2):
            attempts = DAY // _LONGEST_STREAM_BACKOFF if retries < 0 else retries + 1
            account.faults.charge(self.function, attempts)
            self._give_up(batch, "RetryAttemptsExhausted", attempts)
            return len(batch)
        for attempt in count():
            if old := list(takewhile(self._is_too_old, left)):
                self._give_up(old, "RecordAgeExceeded", attempt)
                left = left[len(old) :]
            if not (left and self.is_enabled) or age_of(left[0], self.world.now) > DAY:
                break
            if not (left := self._invoke(left)):
                break
            self.world.sleep(
                min((self.world.delay() or 0.1) * 2 ** min(attempt, 20), _LONGEST_STREAM_BACKOFF)
            )
            if attempt == retries:
                self._give_up(left, "RetryAttemptsExhausted", attempt + 1)
                return len(batch)
        return len(batch) - len(left)

    def _is_too_old(self, record: Json) -> bool:
        oldest: int = self.outputs.get("maximumRecordAgeInSeconds", -1)
        return 0 <= oldest < age_of(record, self.world.now)

    def _invoke(self, records: list[Json]) -> list[Json]:
        """The records from the first failure on."""
        ids = [record["dynamodb"]["SequenceNumber"] for record in records]
        failed = self._failures(records, set(ids))
        return records[min(map(ids.index, failed), default=len(ids)) :]

    def _give_up(self, batch: list[Json], condition: str, attempts: int) -> None:
        if not (on_failure := self.outputs.get("destinationConfig", {}).get("onFailure")):
            return
        first, last, now = batch[0]["dynamodb"], batch[-1]["dynamodb"], self.world.now
        shard = f"shardId-{self._shard_of(batch[0]):020}-00000000"
        record = {
            "requestContext": {
                "requestId": self.world.token(),
                "functionArn": self.function.arn,
                "condition": condition,
                "approximateInvokeCount": attempts,
            },
            "version": "1.0",
            "timestamp": moment(now),
            "DDBStreamBatchInfo": {
                "shardId": shard,
                "startSequenceNumber": first["SequenceNumber"],
                "endSequenceNumber": last["SequenceNumber"],
                "approximateArrivalOfFirstRecord": moment(first["ApproximateCreationDateTime"]),
                "approximateArrivalOfLastRecord": moment(last["ApproximateCreationDateTime"]),
                "batchSize": len(batch),
                "streamArn": self.source,
            },
        }
        destination = on_failure["destinationArn"]
        if bucket := destination.partition(":s3:::")[2]:
            key, body = kept_batch(self.uuid, record, batch, now, self.world.token())
            self._s3.put_object(None, bucket, key, body)
        else:
            with suppress(AwsError):  # Lambda loses a record that its destination refuses
                self.account.deliver(destination, json.dumps(record))


def _within_a_request(records: Iterable[Json]) -> list[Json]:
    batch: list[Json] = []
    size = 0
    for record in records:
        size += record["dynamodb"]["SizeBytes"]
        if batch and size > SYNC_BYTES:
            break
        batch.append(record)
    return batch
