"""The records of one SQS batch: how they are read, left in their queue, or deleted."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from fanfold.contract.codec import json_or_text
from fanfold.contract.errors import Malformed, describe
from fanfold.contract.failure import Failure
from fanfold.contract.kinds import Payload
from fanfold.contract.limits import LONGEST_HIDING, LONGEST_IN_QUEUE
from fanfold.contract.message import Message
from fanfold.delivery.notes import read_note
from fanfold.execution.work import Work
from fanfold.transport.envelopes import from_record, unpacked

# A message that brings its whole function down would take its batch to the DLQ with it. So from
# this delivery on, a record is a suspect: it runs alone, its start is noted, and it is deleted as
# soon as it is dealt with. The next delivery then knows which one it was.
_SUSPECT_FROM = 3


class Record(NamedTuple):
    id: str
    receipt: str
    queue: str  # its ARN
    message_group: str  # empty unless the queue is FIFO
    receives: int
    is_own: bool  # whether the queue is the component's, and not the user's
    is_pack: bool
    is_left_behind: bool  # in the queue that an unfinished update is replacing
    is_bundle: bool = False  # of messages that have waited in the line of a `rate` together
    is_suspect: bool = False


class Delivery(NamedTuple):
    record: Record
    message: Message
    has_crashed: bool = False  # its last attempt began, and the function did not live to end it
    rate_key: str | None = None  # where it is known before the attempt
    # The pack that it came in, if it can still be sent back as part of one.
    pack: Message | None = None


def _without_suffix(arn: str) -> str:
    """A queue's ARN without Pulumi's random suffix, which changes when an update replaces it."""
    return arn.rpartition("-")[0]


class Records:
    """Make one for each invocation. `urls` are those of the user's queues, by ARN."""

    def __init__(self, work: Work, urls: Mapping[str, str]) -> None:
        self._failures = work.failures
        self._runtime = runtime = work.runtime
        own = [runtime.peers[name] for name in ("queue", "packs") if name in runtime.peers]
        self._own = {_without_suffix(queue.arn) for queue in own}
        self._users = urls
        self._packs = runtime.peers["packs"].arn if "packs" in runtime.peers else None
        self._urls = {**urls, **{queue.arn: queue.url for queue in own}}
        self.released: dict[str, None] = {}  # the ids of the records that stay in the queue
        self.blocked: dict[str, int] = {}  # FIFO groups that wait behind a retry, and how long
        self._undeleted_groups: set[str] = set()

    def read(self, raw: Mapping[str, Any]) -> list[Delivery]:
        """A record that cannot be read is dealt with here, and gives no deliveries."""
        attributes, queue = raw["attributes"], raw["eventSourceARN"]
        is_own = _without_suffix(queue) in self._own and queue not in self._users
        record = Record(
            raw["messageId"],
            raw["receiptHandle"],
            queue,
            attributes["MessageGroupId"] if queue.endswith(".fifo") else "",
            int(attributes["ApproximateReceiveCount"]),
            is_own=is_own,
            is_pack=queue == self._packs,
            is_left_behind=is_own and queue not in self._urls,
        )
        try:
            sent_as = self._decode(record, raw)
            messages, has_crashed = unpacked(sent_as), False
            if messages and record.receives > 1:
                messages, has_crashed = read_note(self._runtime, record.id, messages)
        except Exception:
            self.release(record)
            return []
        if self._runtime.wiring.handler and len(messages) == 1 and not record.is_pack:
            record = record._replace(is_suspect=record.receives >= _SUSPECT_FROM)
        if len(messages) > 1 and messages[0].attempts.place:
            record = record._replace(is_bundle=True)
        sent = int(attributes["SentTimestamp"]) // 1000
        not_after = sent + LONGEST_IN_QUEUE if record.message_group else 0
        dated = [each.waiting_since(sent).with_attempts(not_after=not_after) for each in messages]
        pack = None
        if record.is_pack and len(messages) > 1:
            pack = sent_as[0].with_attempts(since=dated[0].attempts.since)
        return [Delivery(record, message, has_crashed, pack=pack) for message in dated]

    def release(self, record: Record, delay: int | None = None) -> None:
        """Leave the record in its queue, to be delivered again after `delay` seconds.

        With no `delay`, as when one of fanfold's own calls has failed, it waits as for a first
        retry.
        """
        if record.id in self.released:
            return
        delay = min(self._failures.backoff(1) if delay is None else delay, LONGEST_HIDING)
        self.released[record.id] = None
        if record.message_group:
            self.blocked[record.message_group] = delay
        # If this fails, the record comes back when its visibility timeout ends.
        with suppress(Exception):
            self._runtime.cloud.client("sqs").change_message_visibility(
                QueueUrl=self._urls[record.queue],
                ReceiptHandle=record.receipt,
                VisibilityTimeout=delay,
            )

    def delete(self, record: Record) -> None:
        """If this fails, Lambda deletes the record when the invocation ends.

        The rest of its FIFO group is then left too, or a crash would repeat it last of all.
        """
        if record.message_group in self._undeleted_groups:
            return
        try:
            self._runtime.cloud.client("sqs").delete_message(
                QueueUrl=self._urls[record.queue], ReceiptHandle=record.receipt
            )
        except Exception:
            if record.message_group:
                self._undeleted_groups.add(record.message_group)

    def _decode(self, record: Record, raw: Mapping[str, Any]) -> list[Message]:
        try:
            return from_record(raw, trusted=record.is_own)
        except Exception as error:
            cause = error if isinstance(error, Malformed) else Malformed(describe(error))
        # It goes to the DLQ as it came, and a redrive sends it as it came.
        body = Payload(json_or_text(raw["body"]))
        message = Message(record.id, record.id, body, message_group=record.message_group)
        self._failures.set_aside(message, Failure.of(cause), {"raw": True})
        self._runtime.log(message, 0, outcome="failed", error=Malformed.__name__)
        return []
