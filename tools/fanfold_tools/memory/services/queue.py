"""One SQS queue, standard or FIFO, with its delays, visibility and redrive policy."""

import hashlib
import json
import re
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fanfold.contract.limits import DAY, KB, SQS_MAX_DELAY
from fanfold_tools.memory.backbone import Backbone
from fanfold_tools.memory.blueprint import Json
from fanfold_tools.memory.errors import NotModelled, only, require
from fanfold_tools.memory.services.fair_queue import FairQueue
from fanfold_tools.memory.world import Kind, Turn
from fanfold_tools.testing.aws_rules import message_size

_DEDUPLICATION_SECONDS = 300
_ALL = ("All",)
_SYSTEM_ATTRIBUTES = "SentTimestamp", "ApproximateReceiveCount", "MessageGroupId"
_FIFO_FIELDS = "MessageGroupId", "MessageDeduplicationId"
INVALID = "InvalidParameterValue"
# SQS takes only the characters of XML.
_ILLEGAL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def asked_for(attributes: Mapping[str, Any], names: Sequence[str]) -> Json:
    """A name may be "All", or a prefix and then ".*"."""
    prefixes = tuple(name.removesuffix(".*") for name in names if name.endswith(".*"))
    return {
        name: value
        for name, value in attributes.items()
        if "All" in names or name in names or name.startswith(prefixes)
    }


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

    def as_received(self, system: Sequence[str] = _ALL, own: Sequence[str] = _ALL) -> Json:
        """With those of SQS's attributes, and of the sender's own, that are asked for."""
        if unknown := {*system} - {*_ALL, *_SYSTEM_ATTRIBUTES}:
            raise NotModelled(f"The memory stack does not keep {', '.join(sorted(unknown))}.")
        kinds = {
            "Attributes": asked_for(self.system_attributes(), system),
            "MessageAttributes": asked_for(self.attributes, own),
        }
        return {
            "MessageId": self.id,
            "ReceiptHandle": self.receipt,
            "Body": self.body,
            **{kind: attributes for kind, attributes in kinds.items() if attributes},
        }


class Queue:
    def __init__(self, account: Backbone, outputs: Json, find: Callable[[str], "Queue"]) -> None:
        """`find` gives another queue by its ARN."""
        self.account, self.world, self._find = account, account.world, find
        self.arn: str = outputs["arn"]
        self.is_fifo = self.arn.endswith(".fifo")
        self.redrive: Json = {}
        self.configure(outputs)
        self.messages: dict[Queued, None] = {}  # an ordered set
        self.last_arrival = self.world.now
        # The mappings that read it. With none, no message in it counts as work.
        self.readers: list[Callable[[], None]] = []
        self.has_a_mapping = False  # even one that is switched off
        self._visible: FairQueue[Queued] = FairQueue()  # of a standard queue
        self._groups: dict[str, deque[Queued]] = {}  # of a FIFO queue
        self._in_flight: Counter[str] = Counter()  # by FIFO group
        self._receipts: dict[str, Queued] = {}
        self._seen: dict[str, float] = {}  # when each deduplication id was first sent

    def configure(self, outputs: Json) -> None:
        self._outputs = outputs
        self._holds_timers = (outputs.get("tags") or {}).get("fanfold:delayed") == "timers"
        self.visibility: int = outputs.get("visibilityTimeoutSeconds", 30)
        self.redrive = json.loads(outputs.get("redrivePolicy") or "{}") or self.redrive

    def send(self, entry: Json) -> str:
        only(entry, "Id", "MessageBody", "MessageAttributes", "DelaySeconds", *_FIFO_FIELDS)
        body, attributes = entry["MessageBody"], entry.get("MessageAttributes") or {}
        for each in attributes.values():
            only(each, "DataType", "StringValue", "BinaryValue")
        delay, group = entry.get("DelaySeconds", 0), entry.get("MessageGroupId", "")
        most = self._outputs.get("maxMessageSize", 256 * KB)
        require(0 < message_size(body, attributes) <= most, f"It takes 1 to {most} bytes.", INVALID)
        require(not _ILLEGAL.search(body), "Invalid binary character.", "InvalidMessageContents")
        require(type(delay) is int and 0 <= delay <= SQS_MAX_DELAY, "Bad DelaySeconds.", INVALID)
        message = Queued(self.world.token(), body, self.world.now, attributes, group)
        if self.is_fifo:
            require(group and not delay, "A FIFO queue needs a group, and no delay.", INVALID)
            if self._is_repeat(entry):
                return message.id
        else:
            require("MessageDeduplicationId" not in entry, "It is no FIFO queue.", INVALID)
        self.add(
            message, delay if "DelaySeconds" in entry else self._outputs.get("delaySeconds", 0)
        )
        return message.id

    def _is_repeat(self, entry: Json) -> bool:
        identity = entry.get("MessageDeduplicationId", "")
        if not identity:
            by_content = self._outputs.get("contentBasedDeduplication")
            require(by_content, "A FIFO queue needs a MessageDeduplicationId.", INVALID)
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
        self.last_arrival = self.world.now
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

    def add_reader(self, wake: Callable[[], None]) -> None:
        """What was hidden while nothing read the queue is waited for from now on."""
        self.readers.append(wake)
        for message in self.messages:
            if message.reveal and (message.receives or not self._holds_timers):
                self.world.count_as_work(message.reveal)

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
        else:
            self._visible.note(message, is_in_flight=is_hidden and bool(message.receipt))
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
            if message not in self.messages or self._expires(message) or self._is_spent(message):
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

    def _expires(self, message: Queued) -> bool:
        """Remove a message that has been kept too long."""
        retention = self._outputs.get("messageRetentionSeconds", 4 * DAY)
        is_kept = self.account.keeps_dead_letters and not self.has_a_mapping
        if is_kept or self.world.now - message.sent <= retention:
            return False
        self.world.note("SQS expires", message.id, "in", self.arn)
        self.delete(message)
        return True

    def _is_spent(self, message: Queued) -> bool:
        """Move a message that has been received too often to the dead-letter queue."""
        if self.redrive and message.receives >= int(self.redrive["maxReceiveCount"]):
            self.delete(message)
            # In a standard queue it keeps its age, and so has less time left as a dead letter.
            sent = self.world.now if self.is_fifo else message.sent
            moved = replace(message, receipt="", reveal=None, sent=sent)
            self._find(self.redrive["deadLetterTargetArn"]).add(moved)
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
        for message in list(self.messages):
            self._expires(message)
        hidden = [each for each in self.messages if each.is_hidden]
        in_flight = sum(each.receives > 0 for each in hidden)
        return [len(self.messages) - len(hidden), in_flight, len(hidden) - in_flight]
