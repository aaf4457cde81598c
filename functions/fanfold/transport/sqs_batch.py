"""Consumes a batch of SQS records so that each one succeeds, retries or fails alone."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from fanfold.contract.codec import digest, dumps, json_or_text
from fanfold.contract.errors import Malformed, Refused, describe
from fanfold.contract.limits import MB
from fanfold.contract.message import FAILED, Message
from fanfold.contract.storage import DATA
from fanfold.contract.wiring import Target
from fanfold.execution.runtime import Runtime, failure_fields
from fanfold.transport.envelopes import from_record

Record = Mapping[str, Any]
# Gives what to send on, if anything.
Handle = Callable[[Message], Message | None]


@dataclass
class _Item:
    record: Record
    message: Message
    result: Message | None = None
    error: Exception | None = None
    seconds: float = 0
    size: int = 0
    failure: dict[str, Any] = field(default_factory=dict)


class Batch:
    def __init__(self, runtime: Runtime, handle: Handle, to: Sequence[Target]) -> None:
        self.runtime = runtime
        self.handle = handle
        self.to = to
        self.unsent: list[_Item] = []
        self.returned: dict[str, None] = {}  # ids of the records that go back to the queue
        self.blocked: dict[str, int] = {}  # FIFO groups that wait behind a retry, and how long

    def consume(self, event: Mapping[str, Any]) -> dict[str, Any]:
        weight = 0
        for number, record in enumerate(event["Records"]):
            lane = _lane(record)
            if lane in self.blocked:
                self._release(record, self.blocked[lane])
            elif number and not self.runtime.has_time_for_an_item():
                self._put_back(record)
            else:
                items = self._run(record)
                self.unsent += items
                weight += sum(item.size for item in items)
                # In a FIFO group, nothing may start until the item before it has been handed on.
                if lane or weight > MB:
                    self._flush()
                    weight = 0
        self._flush()
        return {"batchItemFailures": [{"itemIdentifier": name} for name in self.returned]}

    def _is_own(self, record: Record) -> bool:
        return bool(record["eventSourceARN"] == self.runtime.peers["queue"].arn)

    def _run(self, record: Record) -> list[_Item]:
        try:
            messages = from_record(record, trusted=self._is_own(record))
        except Exception as error:
            # It goes to the DLQ as it came, and a redrive sends it as it came.
            name = record["messageId"]
            body = Message(name, name, json_or_text(record["body"]), lane=_lane(record))
            cause = error if isinstance(error, Malformed) else Malformed(describe(error))
            return [_Item(record, body, error=cause, failure={"raw": True})]
        items = [_Item(record, message) for message in messages]
        for item in items:
            started = self.runtime.cloud.now()
            try:
                self._check_history(record)
                result = self.handle(self.runtime.open(item.message))
                item.size = len(dumps(result.payload)) if result else 0
                item.result = result
            except Exception as error:
                item.error = error
            item.seconds = self.runtime.cloud.now() - started
        return items

    def _check_history(self, record: Record) -> None:
        options, attributes = self.runtime.options, record["attributes"]
        age = self.runtime.cloud.now() - int(attributes["SentTimestamp"]) / 1000
        if "max_age" in options and age > options["max_age"]:
            raise Refused(f"the message is older than max_age, {options['max_age']} seconds")
        # The redrive policy would take it next, with no cause and no word to an `All`.
        receives = int(attributes["ApproximateReceiveCount"])
        if self._is_own(record) and receives >= options["max_receives"]:
            raise Refused(
                f"{receives - 1} deliveries did not finish; "
                "the function may be out of memory or throttled"
            )

    def _flush(self) -> None:
        items, self.unsent = self.unsent, []
        results = [(item, item.result) for item in items if item.result]
        failures = self.runtime.sender.try_send(self.to, [result for _, result in results])
        for number, error in failures.items():
            results[number][0].error = error
        failed: dict[str, list[tuple[_Item, Exception]]] = {}
        for item in items:
            marker = item.result and item.result.marker
            fields = {"outcome": marker.kind if marker else "ok"}
            if item.error:
                fields = failure_fields(item.error)
                failed.setdefault(item.record["messageId"], []).append((item, item.error))
            self.runtime.log(item.message, item.seconds, fields)
        for same_record in failed.values():
            record = same_record[0][0].record
            try:
                self._fail(record, same_record)
            except Exception:
                self._release(record, self.runtime.backoff(1))

    def _fail(self, record: Record, items: Sequence[tuple[_Item, Exception]]) -> None:
        runtime = self.runtime
        if runtime.wiring.retries and not all(isinstance(error, Refused) for _, error in items):
            # SQS counts deliveries, which also include throttles and waiting behind a neighbour.
            key = f"{DATA}attempts/{digest(record['messageId'])}"
            first = record["attributes"]["ApproximateReceiveCount"] == "1"
            attempts = 1 + (0 if first else int(runtime.objects.get(key) or 0))
            if attempts <= runtime.wiring.retries:
                runtime.objects.put(key, str(attempts))
                self._release(record, runtime.backoff(attempts))
                return
        for item, error in items:
            message = item.message
            runtime.dead_letter(message, describe(error), **item.failure)
            if not message.marker:
                cause = f"{runtime.wiring.component}.{runtime.wiring.function}: {describe(error)}"
                runtime.send_on([runtime.leave(message, marker=message.mark(FAILED, cause))])

    def _put_back(self, record: Record) -> None:
        """There is no time to start it. As a new message, it loses none of its deliveries."""
        if self._is_own(record) and not _lane(record):
            with suppress(Exception):
                for message in from_record(record, trusted=True):
                    self.runtime.sender.post(self.runtime.peers["queue"], message)
                return
        self._release(record, 0)

    def _release(self, record: Record, delay: int) -> None:
        self.returned[record["messageId"]] = None
        if lane := _lane(record):
            self.blocked[lane] = delay
        source = record["eventSourceARN"]
        url = self.runtime.options.get("queues", {}).get(source) or self.runtime.peers["queue"].url
        # If this fails, the record comes back when its visibility timeout ends.
        with suppress(Exception):
            self.runtime.cloud.client("sqs").change_message_visibility(
                QueueUrl=url, ReceiptHandle=record["receiptHandle"], VisibilityTimeout=delay
            )


def _lane(record: Record) -> str:
    is_fifo = record["eventSourceARN"].endswith(".fifo")
    return str(record["attributes"]["MessageGroupId"]) if is_fifo else ""
