"""The one way to send: it knows each kind of target's limits, and retries failed entries."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from fanfold.aws.bucket import Bucket
from fanfold.aws.cloud import Cloud
from fanfold.contract import limits
from fanfold.contract.codec import digest, dump_payload, dumps, search, size
from fanfold.contract.errors import Failed, Refused
from fanfold.contract.message import FAILED, Message, encode
from fanfold.contract.wiring import Target
from fanfold.transport.envelopes import ORIGIN

Failures = dict[int, Exception]
_ENTRY_ATTEMPTS = 4
_BYTES = {
    "function": limits.ASYNC_BYTES,
    "queue": limits.SQS_BYTES,
    "topic": limits.SNS_BYTES,
    "bus": limits.EVENT_BYTES,
}


class _Entry(NamedTuple):
    number: int
    fields: dict[str, Any]
    size: int


def wants(target: Target, message: Message) -> bool:
    """A marker goes only where an `All` is waiting for it."""
    if message.marker is None:
        return True
    reaches = target.open > len(message.scopes) - message.marker.depth and message.marker.depth > 0
    return reaches and (target.tolerant or message.marker.kind != FAILED)


class Sender:
    def __init__(self, cloud: Cloud, name: str, bucket: str = "") -> None:
        self.cloud = cloud
        self.name = name
        self.bucket = bucket

    def send(self, targets: Sequence[Target], messages: Sequence[Message]) -> None:
        for error in self.try_send(targets, messages).values():
            raise error

    def try_send(self, targets: Sequence[Target], messages: Sequence[Message]) -> Failures:
        """Send what can be sent, and say which messages failed, by their place in the list."""
        failures: Failures = {}
        for target in targets:
            wanted = {n: m for n, m in enumerate(messages) if wants(target, m)}
            if target.table:
                wanted = self._write_members(target, wanted, failures)
            entries = self._entries(target, wanted, failures)
            for batch in _batches(target, entries):
                self._send_batch(target, batch, failures)
        return failures

    def post(self, target: Target, message: Message, delay: int = 0) -> None:
        """Send one message to a part of our own, whether or not an `All` waits for it."""
        failures: Failures = {}
        self._send_batch(target, [self._entry(0, target, message, delay)], failures)
        for error in failures.values():
            raise error

    def body(self, target: Target, message: Message, limit: int = 0) -> str:
        limit = limit or self.cloud.sizes.hop_bytes
        if message.stored:
            return encode(message, "")
        text = dump_payload(message.payload)
        if not target.bucket:
            return text
        self._carry_members(text, target)
        body = encode(message, text)
        if size(body) <= limit:
            return body
        return encode(message._replace(stored=self._objects(target).store(text)), "")

    def _objects(self, target: Target) -> Bucket:
        return Bucket(self.cloud, target.bucket, target.region)

    def _carry_members(self, text: str, target: Target) -> None:
        if self.bucket and "?pages=" in text:
            from fanfold.gathered.pages import carry_members

            carry_members(text, Bucket(self.cloud, self.bucket), self._objects(target))

    def _write_members(
        self, target: Target, messages: Mapping[int, Message], failures: Failures
    ) -> dict[int, Message]:
        """Write to a reducer's table, and return what only its own function can deal with."""
        # Imported here to spare every other function the time.
        from fanfold.aws.table import Table
        from fanfold.reducer import arrivals

        keyed, rest = [], {}
        for number, message in messages.items():
            try:
                key = arrivals.group_key(target, message)
                if key is None:
                    rest[number] = message
                    continue
                self._carry_members(dump_payload(message.payload), target)
                keyed.append((number, key, message))
            except Exception as error:
                failures[number] = error
        table = Table(self.cloud, target.table, target.region)
        for numbers, write in arrivals.writes(table, self._objects(target), target, keyed):
            try:
                write()
            except Exception as error:
                failures.update(dict.fromkeys(numbers, error))
        return rest

    def _entries(
        self, target: Target, messages: Mapping[int, Message], failures: Failures
    ) -> Iterator[_Entry]:
        for number, message in messages.items():
            try:
                entry = self._entry(number, target, message)
            except Exception as error:
                failures[number] = error
            else:
                yield entry

    def _entry(self, number: int, target: Target, message: Message, delay: int = 0) -> _Entry:
        fields: dict[str, Any]
        extra = 0
        if target.kind == "topic" and target.bucket:
            attributes = {name: _typed(value) for name, value in message.attributes.items()}
            extra = size(dumps(attributes))
            body = self.body(
                target, message._replace(attributes={}), max(self.cloud.sizes.hop_bytes - extra, 1)
            )
            fields = {"Message": body, "MessageAttributes": attributes}
        elif target.kind == "bus":
            # An event's detail has to be an object.
            body = self.body(target, message)
            body = body if body[0] == "{" else f'{{"value":{body}}}'
            origin = ORIGIN + dumps([message.chain, message.id, message.hops])
            fields = {
                "EventBusName": target.arn,
                "Source": "fanfold",
                "DetailType": self.name[:128],
                "Detail": body,
                "Resources": [origin] if target.router else [],
            }
            extra = size(origin) + size(self.name) + 32
        else:
            body = self.body(target, message)
            name = {"function": "Payload", "queue": "MessageBody", "topic": "Message"}[target.kind]
            fields = {name: body, **({"DelaySeconds": delay} if delay else {})}
        if target.fifo:
            fields |= _fifo_ids(target, message)
        if size(body) + extra > _BYTES[target.kind]:
            raise Refused(
                f"the payload has {size(body):,} bytes, and {target.arn} takes "
                f"{_BYTES[target.kind]:,}. Send it to a component, or pass the key of an object."
            )
        return _Entry(number, fields, size(body) + extra)

    def _send_batch(self, target: Target, batch: Sequence[_Entry], failures: Failures) -> None:
        call = self._caller(target)
        for attempt in range(_ENTRY_ATTEMPTS):
            if attempt:
                self.cloud.sleep(0.05 * 2**attempt)
            try:
                refused = call([entry.fields for entry in batch])
            except Exception as error:  # botocore has retried this already
                failures.update({entry.number: error for entry in batch})
                return
            batch, reasons = [batch[place] for place in refused], list(refused.values())
            if not batch:
                return
        for entry, reason in zip(batch, reasons, strict=True):
            failures[entry.number] = Failed(f"NotAccepted: {target.arn} answered {reason}")

    def _caller(self, target: Target) -> Callable[[list[dict[str, Any]]], dict[int, str]]:
        """A function that sends a batch, and gives the reason for each entry that failed."""
        service = {"function": "lambda", "queue": "sqs", "topic": "sns", "bus": "events"}
        client = self.cloud.client(service[target.kind], target.region)

        def call(entries: list[dict[str, Any]]) -> dict[int, str]:
            if target.kind == "function":
                client.invoke(FunctionName=target.arn, InvocationType="Event", **entries[0])
                return {}
            if target.kind == "bus":
                results = enumerate(client.put_events(Entries=entries)["Entries"])
                return {n: result["ErrorCode"] for n, result in results if result.get("ErrorCode")}
            entries = [{"Id": str(n), **entry} for n, entry in enumerate(entries)]
            if target.kind == "queue":
                answer = client.send_message_batch(QueueUrl=target.url, Entries=entries)
            else:
                answer = client.publish_batch(
                    TopicArn=target.arn, PublishBatchRequestEntries=entries
                )
            return {int(failed["Id"]): failed["Code"] for failed in answer.get("Failed", ())}

        return call


def _batches(target: Target, entries: Iterator[_Entry]) -> Iterator[list[_Entry]]:
    # In a FIFO batch, an entry that is retried would fall behind those after it.
    most = 1 if target.kind == "function" or target.fifo else limits.BATCH_ENTRIES
    batch: list[_Entry] = []
    for entry in entries:
        if len(batch) == most or sum(e.size for e in batch) + entry.size > _BYTES[target.kind]:
            yield batch
            batch = []
        batch.append(entry)
    if batch:
        yield batch


def _typed(value: Any) -> dict[str, str]:
    if isinstance(value, list):
        return {"DataType": "String.Array", "StringValue": dumps(value)}
    kind = "Number" if type(value) in (int, float) else "String"
    return {"DataType": kind, "StringValue": value if isinstance(value, str) else dumps(value)}


def _fifo_ids(target: Target, message: Message) -> dict[str, str]:
    def pick(option: str, expression: str) -> Any:
        value = search(expression, message.payload)
        if value is None:
            raise Refused(f"{option}={expression!r} finds nothing in the payload")
        return value

    has_payload = not (message.marker or message.stored)
    lane: Any = message.lane or "fanfold"
    if message.failure:
        lane = message.id  # so that one dead letter never hides another from a reader
    elif target.serial:
        lane = "fanfold"
    elif target.group_by and has_payload:
        lane = pick("group_by", target.group_by)
    # A marker has the id of the item that it stands for, and a redrive that of its first try.
    identity = [message.id, message.round, message.marker]
    if target.dedupe_by and has_payload and not message.round and not message.scopes:
        identity = [pick("dedupe_by", target.dedupe_by)]
    legal = isinstance(lane, str) and re.fullmatch("[!-~]{1,128}", lane)
    return {
        "MessageGroupId": lane if legal else digest(lane),
        "MessageDeduplicationId": digest(identity),
    }
