"""Reads through an SQS queue, leaving in it whatever is not deleted."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

from fanfold.contract.limits import BATCH_ENTRIES

Received = dict[str, Any]
# What a reader that is killed keeps from others. It grows with the queue, to last the reading.
_LEAST_HIDDEN_SECONDS = 10
_READ_PER_SECOND = 100


class Depth(NamedTuple):
    waiting: int
    in_flight: int
    delayed: int
    at: float  # by AWS's clock, to the second below

    @property
    def total(self) -> int:
        return self.waiting + self.in_flight + self.delayed


def depth(sqs: Any, url: str) -> Depth:
    names = [f"ApproximateNumberOfMessages{kind}" for kind in ("", "NotVisible", "Delayed")]
    answer = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=names)
    waiting, in_flight, delayed = (int(answer["Attributes"].get(name, 0)) for name in names)
    date = parsedate_to_datetime(answer["ResponseMetadata"]["HTTPHeaders"]["date"])
    return Depth(waiting, in_flight, delayed, date.timestamp())


class Reading:
    def __init__(self, sqs: Any, url: str, before: float) -> None:
        self._sqs = sqs
        self._url = url
        self._before = before
        self._held: dict[str, str] = {}

    def __iter__(self) -> Iterator[Received]:
        first, seen, found = depth(self._sqs, self._url), set[str](), 0
        expected = first.waiting + first.in_flight
        hidden = _LEAST_HIDDEN_SECONDS + expected // _READ_PER_SECOND
        patience = time.monotonic() + hidden + 1
        while expected:
            batch = self._sqs.receive_message(
                QueueUrl=self._url,
                MaxNumberOfMessages=BATCH_ENTRIES,
                VisibilityTimeout=hidden,
                # A short poll asks only some of SQS's servers, and may miss what is there.
                WaitTimeSeconds=1 if found < expected else 0,
                MessageSystemAttributeNames=["All"],
                MessageAttributeNames=["All"],
            ).get("Messages", [])
            self._held |= {each["MessageId"]: each["ReceiptHandle"] for each in batch}
            new = [each for each in batch if each["MessageId"] not in seen]
            seen.update(each["MessageId"] for each in new)
            for each in new:
                if int(each["Attributes"]["SentTimestamp"]) / 1000 < self._before:
                    found += 1
                    yield each
            if not new and (found >= expected or not (batch or self._others_hold_some(patience))):
                return

    def _others_hold_some(self, until: float) -> bool:
        """What another reader has hidden, or had when it was killed, will come back."""
        return time.monotonic() < until and depth(self._sqs, self._url).in_flight > len(self._held)

    def delete(self, message_id: str) -> None:
        self._sqs.delete_message(QueueUrl=self._url, ReceiptHandle=self._held.pop(message_id))

    def release(self) -> None:
        entries = [
            {"Id": str(number), "ReceiptHandle": handle, "VisibilityTimeout": 0}
            for number, handle in enumerate(self._held.values())
        ]
        for start in range(0, len(entries), BATCH_ENTRIES):
            batch = entries[start : start + BATCH_ENTRIES]
            self._sqs.change_message_visibility_batch(QueueUrl=self._url, Entries=batch)


@contextmanager
def reading(sqs: Any, url: str, before: float = math.inf) -> Iterator[Reading]:
    """Each message sent before that time, once. They stay hidden until the block ends."""
    messages = Reading(sqs, url, before)
    try:
        yield messages
    finally:
        messages.release()
