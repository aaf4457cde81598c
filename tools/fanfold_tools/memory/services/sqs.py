"""SQS: standard and FIFO queues, with delays, visibility and redrive policies."""

import hashlib
import json
import re
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from email.utils import formatdate
from typing import TYPE_CHECKING, Any

from fanfold.contract.limits import BATCH_ENTRIES, DAY, KB, SQS_BYTES, SQS_MAX_DELAY
from fanfold_tools.memory.blueprint import Blueprint, Function, Json
from fanfold_tools.memory.errors import AwsError, Invalid, require
from fanfold_tools.memory.world import Kind, Turn

if TYPE_CHECKING:
    from fanfold_tools.memory.account import Account

Caller = Function | None
_DEDUPLICATION_SECONDS = 300
_COUNTS_LAG = 60
_POLL_SECONDS = 0.002
_LONGEST_VISIBILITY = 12 * 3600
_INVALID = "InvalidParameterValue"
# SQS and SNS take only the characters of XML.
_ILLEGAL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_COUNTS = [f"ApproximateNumberOfMessages{state}" for state in ("", "NotVisible", "Delayed")]


@dataclass(eq=False, slots=True)
class Queued:
    id: str
    body: str
    sent: float
    attributes: Mapping[str, Json]
    group: str = ""
    receives: int = 0
    receipt: str = ""  # of the latest receive
    is_hidden: bool = False
    reveal: Turn | None = None  # what will end its hiding

    def system_attributes(self) -> dict[str, str]:
        return {
            "SentTimestamp": str(int(self.sent * 1000)),
            "ApproximateReceiveCount": str(self.receives),
            **({"MessageGroupId": self.group} if self.group else {}),
        }

    def as_received(self) -> Json:
        return {
            "MessageId": self.id,
            "ReceiptHandle": self.receipt,
            "Body": self.body,
            "Attributes": self.system_attributes(),
            **({"MessageAttributes": dict(self.attributes)} if self.attributes else {}),
        }


class Queue:
    def __init__(self, account: "Account", outputs: Json) -> None:
        self.account, self.world = account, account.world
        self.arn: str = outputs["arn"]
        self.is_fifo = self.arn.endswith(".fifo")
        self.visibility: int = outputs.get("visibilityTimeoutSeconds", 30)
        self.redrive: Json = json.loads(outputs.get("redrivePolicy") or "{}")
        self.messages: dict[Queued, None] = {}  # an ordered set
        # The mappings that read it. With none, no message in it counts as work.
        self.readers: list[Callable[[], None]] = []
        self._outputs = outputs
        self._holds_timers = (outputs.get("tags") or {}).get("fanfold:delayed") == "timers"
        self._visible: deque[Queued] = deque()  # of a standard queue
        self._groups: dict[str, deque[Queued]] = {}  # of a FIFO queue
        self._in_flight: Counter[str] = Counter()  # by FIFO group
        self._receipts: dict[str, Queued] = {}
        self._seen: dict[str, float] = {}  # when each deduplication id was first sent

    def send(self, entry: Json) -> str:
        body, attributes = entry["MessageBody"], entry.get("MessageAttributes") or {}
        delay, group = entry.get("DelaySeconds", 0), entry.get("MessageGroupId", "")
        most = self._outputs.get("maxMessageSize", 256 * KB)
        require(
            0 < message_size(body, attributes) <= most, f"It takes 1 to {most} bytes.", _INVALID
        )
        require(not _ILLEGAL.search(body), "Invalid binary character.", "InvalidMessageContents")
        require(type(delay) is int and 0 <= delay <= SQS_MAX_DELAY, "Bad DelaySeconds.", _INVALID)
        message = Queued(self.world.token(), body, self.world.now, attributes, group)
        if self.is_fifo:
            require(group and not delay, "A FIFO queue needs a group, and no delay.", _INVALID)
            if self._is_repeat(entry):
                return message.id
        else:
            require("MessageDeduplicationId" not in entry, "It is no FIFO queue.", _INVALID)
        self.add(
            message, delay if "DelaySeconds" in entry else self._outputs.get("delaySeconds", 0)
        )
        return message.id

    def _is_repeat(self, entry: Json) -> bool:
        identity = entry.get("MessageDeduplicationId", "")
        if not identity:
            by_content = self._outputs.get("contentBasedDeduplication")
            require(by_content, "A FIFO queue needs a MessageDeduplicationId.", _INVALID)
            identity = hashlib.sha256(entry["MessageBody"].encode()).hexdigest()
        if self._outputs.get("deduplicationScope") == "messageGroup":
            identity += f" {entry['MessageGroupId']}"
        if (
            identity in self._seen
            and self.world.now < self._seen[identity] + _DEDUPLICATION_SECONDS
        ):
            return True
        self._seen[identity] = self.world.now
        return False

    def add(self, message: Queued, delay: float = 0) -> None:
        self.messages[message] = None
        self.account.note_arrival(self.arn, message.body)
        if self.is_fifo:
            self._groups.setdefault(message.group, deque()).append(message)
        elif delay and self._holds_timers:
            message.is_hidden = True
            seconds = delay + self.world.delay()
            message.reveal = self.world.later(seconds, self._reveal, message, kind=Kind.TIMER)
            return
        elif self.readers:
            delay += self.world.delay()  # this is what reorders a standard queue
        self.hide(message, delay)

    def hide(self, message: Queued, seconds: float) -> None:
        """Make it visible after so long, whatever was to happen before."""
        self.world.cancel(message.reveal)
        if seconds <= 0:
            self._reveal(message)
            return
        self._set_hidden(message, True)
        kind = Kind.WORK if self.readers else Kind.PASSIVE
        message.reveal = self.world.later(seconds, self._reveal, message, kind=kind)

    def _set_hidden(self, message: Queued, is_hidden: bool) -> None:
        if self.is_fifo:
            self._in_flight[message.group] += is_hidden - message.is_hidden
        message.is_hidden = is_hidden

    def _reveal(self, message: Queued) -> None:
        self._set_hidden(message, False)
        message.reveal = None
        if not self.is_fifo:
            self._visible.append(message)
        for wake in self.readers:
            wake()

    def available(self) -> int:
        """How many could be received now. Of a FIFO queue, 1 stands for any number."""
        if self.is_fifo:
            return int(any(not self._in_flight[group] for group in self._groups))
        return len(self._visible)

    def receive(self, most: int, most_bytes: float = float("inf")) -> list[Queued]:
        """Take messages, which stay hidden until the caller deletes them or calls `hide`."""
        batch: list[Queued] = []
        ready = self._next_in_order(most) if self.is_fifo else self._visible
        while ready and len(batch) < most and (most_bytes := most_bytes - len(ready[0].body)) > 0:
            message = ready.popleft()
            if message not in self.messages or self._is_spent(message):
                continue
            self._receipts.pop(message.receipt, None)
            message.receives += 1
            message.receipt = self.world.token()
            self._receipts[message.receipt] = message
            self._set_hidden(message, True)
            batch.append(message)
            if self.readers and not self.is_fifo and self.account.faults.strikes("duplicate"):
                copy = replace(message, receives=message.receives - 1, receipt="")
                self.messages[copy] = None
                self.hide(copy, self.world.delay())
        return batch

    def _next_in_order(self, most: int) -> deque[Queued]:
        ready: deque[Queued] = deque()
        for group, messages in self._groups.items():
            if not self._in_flight[group]:
                ready += [messages[place] for place in range(min(most, len(messages)))]
            if len(ready) >= most:
                break
        return ready

    def _is_spent(self, message: Queued) -> bool:
        """Remove a message that has been received too often, or kept too long."""
        retention = self._outputs.get("messageRetentionSeconds", 4 * DAY)
        # A dead letter stays, so that a test that skips a month still finds it.
        if self.readers and self.world.now - message.sent > retention:
            self.world.note("SQS expires", message.id, "in", self.arn)
            self.delete(message)
            return True
        if self.redrive and message.receives >= int(self.redrive["maxReceiveCount"]):
            self.delete(message)
            moved = replace(message, receipt="", reveal=None)
            self.account.sqs.queue(self.redrive["deadLetterTargetArn"]).add(moved)
            return True
        return False

    def delete(self, message: Queued) -> None:
        if message not in self.messages:
            return
        del self.messages[message]
        self._receipts.pop(message.receipt, None)
        self.world.cancel(message.reveal)
        self._set_hidden(message, False)
        if self.is_fifo:
            self._groups[message.group].remove(message)
            if not self._groups[message.group]:
                del self._groups[message.group]

    def holder_of(self, receipt: str) -> Queued | None:
        return self._receipts.get(receipt)

    def counts(self) -> list[int]:
        """How many are visible, in flight and delayed."""
        states = Counter(each.is_hidden * (1 if each.receives else 2) for each in self.messages)
        return [states[state] for state in range(3)]


class SQS:
    def __init__(self, account: "Account") -> None:
        self.account, self.world = account, account.world
        self._queues: dict[str, Queue] = {}  # by name
        self._counted: dict[Queue, tuple[float, list[int]]] = {}

    def deploy(self, blueprint: Blueprint) -> None:
        for outputs in blueprint.of_kind("sqs:Queue"):
            self._queues[outputs["name"]] = Queue(self.account, outputs)
        for policy in blueprint.of_kind("sqs:RedrivePolicy"):
            self.queue(policy["queueUrl"]).redrive = json.loads(policy["redrivePolicy"])

    def queue(self, address: str) -> Queue:
        """The queue with this URL or ARN. One that no program made is taken to exist."""
        name = address.rpartition("/" if "/" in address else ":")[2]
        if name not in self._queues:
            arn = address if address.startswith("arn:") else f"arn:aws:sqs:::{name}"
            self._queues[name] = Queue(self.account, {"arn": arn, "maxMessageSize": SQS_BYTES})
        return self._queues[name]

    def send_message(self, caller: Caller, QueueUrl: str, **entry: Any) -> Json:
        self.account.bill("sqs:SendMessage", _entry_size(entry))
        return {"MessageId": self.queue(QueueUrl).send(entry)}

    def send_message_batch(self, caller: Caller, QueueUrl: str, Entries: list[Json]) -> Json:
        size, queue = sum(map(_entry_size, Entries)), self.queue(QueueUrl)
        require(size <= SQS_BYTES, f"The batch has {size} bytes.", "BatchRequestTooLong")
        self.account.bill("sqs:SendMessageBatch", size)
        return each_entry(self.account, caller, Entries, queue.send)

    def receive_message(
        self,
        caller: Caller,
        QueueUrl: str,
        MaxNumberOfMessages: int = 1,
        VisibilityTimeout: int | None = None,
        WaitTimeSeconds: int = 0,
        **attribute_names: Any,
    ) -> Json:
        require(0 < MaxNumberOfMessages <= BATCH_ENTRIES, "It takes 1 to 10 messages.", _INVALID)
        queue = self.queue(QueueUrl)
        # On a clock that stood still, a reader could not tell what it has sent again from the rest.
        self.world.now += _POLL_SECONDS
        if WaitTimeSeconds and not queue.available():
            self.world.pass_time(WaitTimeSeconds, timers=False)
        # A poll asks only some of SQS's servers at first, so a short one may miss what is there.
        if WaitTimeSeconds < 5 and self.account.faults.strikes("empty poll"):
            return {}
        batch = queue.receive(MaxNumberOfMessages)
        for message in batch:
            queue.hide(
                message, queue.visibility if VisibilityTimeout is None else VisibilityTimeout
            )
        return {"Messages": [message.as_received() for message in batch]} if batch else {}

    def delete_message(
        self, caller: Caller, QueueUrl: str, ReceiptHandle: str, Id: str = ""
    ) -> Json:
        queue = self.queue(QueueUrl)
        # With any receipt but the latest, the call succeeds and the message may stay.
        if message := queue.holder_of(ReceiptHandle):
            queue.delete(message)
            for wake in queue.readers:
                wake()
        return {}

    def delete_message_batch(self, caller: Caller, QueueUrl: str, Entries: list[Json]) -> Json:
        return each_entry(
            self.account, caller, Entries, lambda e: self.delete_message(caller, QueueUrl, **e)
        )

    def change_message_visibility(
        self,
        caller: Caller,
        QueueUrl: str,
        ReceiptHandle: str,
        VisibilityTimeout: int,
        Id: str = "",
    ) -> Json:
        is_legal = type(VisibilityTimeout) is int and 0 <= VisibilityTimeout <= _LONGEST_VISIBILITY
        require(is_legal, f"VisibilityTimeout is {VisibilityTimeout!r}.", _INVALID)
        queue = self.queue(QueueUrl)
        message = queue.holder_of(ReceiptHandle)
        if not (message and message.is_hidden):
            raise AwsError("MessageNotInflight")
        queue.hide(message, VisibilityTimeout)
        return {}

    def change_message_visibility_batch(
        self, caller: Caller, QueueUrl: str, Entries: list[Json]
    ) -> Json:
        def change(entry: Json) -> Json:
            return self.change_message_visibility(caller, QueueUrl, **entry)

        return each_entry(self.account, caller, Entries, change)

    def get_queue_attributes(
        self, caller: Caller, QueueUrl: str, AttributeNames: Sequence[str] = ()
    ) -> Json:
        queue, now = self.queue(QueueUrl), self.world.now
        counted, counts = self._counted.get(queue, (now, [0, 0, 0]))
        if now - counted > _COUNTS_LAG or not self.account.faults.strikes("stale count"):
            counted, counts = now, queue.counts()
        self._counted[queue] = counted, counts
        attributes = {
            **dict(zip(_COUNTS, map(str, counts), strict=True)),
            "QueueArn": queue.arn,
            "VisibilityTimeout": str(queue.visibility),
        }
        headers = {"date": formatdate(now, usegmt=True)}
        return {"Attributes": attributes, "ResponseMetadata": {"HTTPHeaders": headers}}


def message_size(body: str, attributes: Mapping[str, Json]) -> int:
    """A message's size as SQS and SNS count it."""
    size = len(body) if body.isascii() else len(body.encode(errors="replace"))
    for name, attribute in attributes.items():
        parts = name, *attribute.values()
        size += sum(len(p.encode(errors="replace") if isinstance(p, str) else p) for p in parts)
    return size


def _entry_size(entry: Json) -> int:
    return message_size(entry["MessageBody"], entry.get("MessageAttributes") or {})


def each_entry(
    account: "Account", caller: Caller, entries: list[Json], accept: Callable[[Json], object]
) -> Json:
    """The answer to a batch of SQS's or SNS's, in which each entry can fail alone."""
    require(entries, "The batch is empty.", "EmptyBatchRequest")
    require(len(entries) <= BATCH_ENTRIES, "It takes 10 entries.", "TooManyEntriesInBatchRequest")
    successful, failed = [], []
    for entry in entries:
        try:
            if account.faults.strikes("failed entry", caller, weight=4):
                raise AwsError("InternalError")
            successful.append({"Id": entry["Id"], "MessageId": accept(entry)})
        except AwsError as error:
            is_own_fault = isinstance(error, Invalid)
            failed.append(
                {"Id": entry["Id"], "SenderFault": is_own_fault, **error.response["Error"]}
            )
    return {"Successful": successful, "Failed": failed}
