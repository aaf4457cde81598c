"""SQS's operations."""

import json
from collections.abc import Callable, Sequence
from email.utils import formatdate
from typing import Any

from fanfold.contract.limits import BATCH_ENTRIES, SQS_BYTES
from fanfold_tools.memory.backbone import Backbone
from fanfold_tools.memory.blueprint import Blueprint, Caller, Json
from fanfold_tools.memory.errors import AwsError, Invalid, only, require
from fanfold_tools.memory.services.queue import INVALID, Queue, asked_for
from fanfold_tools.testing.aws_rules import message_size

COUNTS_LAG = 60
_POLL_SECONDS = 0.002
_LONGEST_VISIBILITY = 12 * 3600
_COUNTS = [f"ApproximateNumberOfMessages{state}" for state in ("", "NotVisible", "Delayed")]


class SQS:
    def __init__(self, account: Backbone) -> None:
        self.account, self.world = account, account.world
        self._queues: dict[str, Queue] = {}  # by name
        self._deleted: set[str] = set()
        self._counted: dict[Queue, tuple[float, list[int]]] = {}

    def deploy(self, blueprint: Blueprint) -> None:
        for outputs in blueprint.of_kind("sqs:Queue"):
            if queue := self._queues.get(outputs["name"]):
                queue.configure(outputs)
            else:
                self._queues[outputs["name"]] = Queue(self.account, outputs, self.queue)
            self._deleted.discard(outputs["name"])
        for policy in blueprint.of_kind("sqs:RedrivePolicy"):
            self.queue(policy["queueUrl"]).redrive = json.loads(policy["redrivePolicy"])

    def remove(self, blueprint: Blueprint) -> None:
        for policy in blueprint.of_kind("sqs:RedrivePolicy"):
            self.queue(policy["queueUrl"]).redrive = {}
        for outputs in blueprint.of_kind("sqs:Queue"):
            queue = self._queues.pop(outputs["name"])
            self._deleted.add(outputs["name"])
            for message in list(queue.messages):
                queue.delete(message)

    def queue(self, address: str) -> Queue:
        """The queue with this URL or ARN. One that no program made is taken to exist."""
        name = address.rpartition("/" if "/" in address else ":")[2]
        if name in self._deleted:
            raise AwsError("AWS.SimpleQueueService.NonExistentQueue", f"{name} does not exist.")
        if name not in self._queues:
            arn = address if address.startswith("arn:") else f"arn:aws:sqs:::{name}"
            outputs = {"arn": arn, "maxMessageSize": SQS_BYTES}
            self._queues[name] = Queue(self.account, outputs, self.queue)
        return self._queues[name]

    def send_message(self, caller: Caller, QueueUrl: str, **entry: Any) -> Json:
        self.account.bill("sqs:SendMessage", _entry_size(entry), QueueUrl)
        return {"MessageId": self.queue(QueueUrl).send(entry)}

    def send_message_batch(self, caller: Caller, QueueUrl: str, Entries: list[Json]) -> Json:
        size, queue = sum(map(_entry_size, Entries)), self.queue(QueueUrl)
        require(size <= SQS_BYTES, f"The batch has {size} bytes.", "BatchRequestTooLong")
        self.account.bill("sqs:SendMessageBatch", size, QueueUrl)
        return each_entry(self.account, caller, Entries, queue.send)

    def receive_message(
        self,
        caller: Caller,
        QueueUrl: str,
        MaxNumberOfMessages: int = 1,
        VisibilityTimeout: int | None = None,
        WaitTimeSeconds: int = 0,
        AttributeNames: Sequence[str] = (),
        MessageSystemAttributeNames: Sequence[str] = (),
        MessageAttributeNames: Sequence[str] = (),
    ) -> Json:
        require(0 < MaxNumberOfMessages <= BATCH_ENTRIES, "It takes 1 to 10 messages.", INVALID)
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
        names = [*AttributeNames, *MessageSystemAttributeNames], MessageAttributeNames
        return {"Messages": [message.as_received(*names) for message in batch]} if batch else {}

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
        require(is_legal, f"VisibilityTimeout is {VisibilityTimeout!r}.", INVALID)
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
        if queue not in self._counted and now - queue.last_arrival > COUNTS_LAG:
            self._counted[queue] = now, queue.counts()
        counted, counts = self._counted.get(queue, (now, [0, 0, 0]))
        if now - counted > COUNTS_LAG or not self.account.faults.strikes("stale count"):
            counted, counts = now, queue.counts()
        self._counted[queue] = counted, counts
        attributes = {
            **dict(zip(_COUNTS, map(str, counts), strict=True)),
            "QueueArn": queue.arn,
            "VisibilityTimeout": str(queue.visibility),
        }
        only(AttributeNames, "All", *attributes)
        attributes = asked_for(attributes, AttributeNames or ["All"])
        headers = {"date": formatdate(now, usegmt=True)}
        return {"Attributes": attributes, "ResponseMetadata": {"HTTPHeaders": headers}}


def _entry_size(entry: Json) -> int:
    return message_size(entry["MessageBody"], entry.get("MessageAttributes"))


def each_entry(
    account: Backbone, caller: Caller, entries: list[Json], accept: Callable[[Json], object]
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
