"""Reads whatever fanfold or AWS has put in a dead-letter queue into one `Letter`."""

from base64 import b64encode
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from fanfold.contract.codec import json_or_text
from fanfold.contract.configs import StepConfig
from fanfold.contract.formats import decode, is_ours, with_suffix
from fanfold.contract.kinds import Payload
from fanfold.contract.manifest import Exit, Manifest
from fanfold.contract.message import Message
from fanfold.contract.names import RELAY
from fanfold.contract.tasks import Cursor, Release, Rescan, Resend
from fanfold.contract.wiring import Target
from fanfold.delivery.failure_records import failure_in, function_in, message_in
from fanfold.transport.envelopes import from_invocation, from_record, unpacked

_NO_CAUSE = "NotDelivered: AWS kept no cause; its delivery failed, or its function kept crashing"
# What SNS, EventBridge and Scheduler say of a failed delivery. The sender never set these.
_ADDED_BY_AWS = {
    *("ErrorCode", "ErrorMessage", "RequestID", "ERROR_CODE", "ERROR_MESSAGE", "RETRY_ATTEMPTS"),
    *("EXHAUSTED_RETRY_CONDITION", "RULE_ARN", "TARGET_ARN", "SCHEDULE_ARN", "SCHEDULED_TIME"),
    *("EXECUTION_ID", "IS_PAYLOAD_TRUNCATED"),
}


class Letter(NamedTuple):
    function: str  # its key
    error: str
    messages: list[Message]
    home: Target | None  # where a redrive sends it; None if its function is no longer deployed
    is_raw: bool  # whether the payload is a body that could not be read


def read_letter(manifest: Manifest, queue: str, received: Mapping[str, Any]) -> Letter:
    """`queue` is the key of the queue, and `received` is what ReceiveMessage gave."""
    reader = _Reader(manifest, queue, received)
    try:
        reader.read()
    except Exception:  # whatever else is in a DLQ is still shown, and sent back as it came
        reader.keep_raw(reader.body)
    return Letter(
        reader.function,
        reader.error,
        reader.messages or [Message(reader.id, reader.id, Payload(reader.body))],
        reader.home(),
        reader.is_raw or not reader.messages,
    )


def as_record(received: Mapping[str, Any], without: Collection[str] = ()) -> dict[str, Any]:
    """What ReceiveMessage gave, as Lambda would give it, `without` some attributes."""
    attributes = {
        name: {"dataType": value["DataType"], "stringValue": _text_of(value)}
        for name, value in received.get("MessageAttributes", {}).items()
        if name not in without
    }
    return {
        "messageId": received["MessageId"],
        "body": received["Body"],
        "attributes": received["Attributes"],
        "messageAttributes": attributes,
    }


def _text_of(attribute: Mapping[str, Any]) -> str:
    return attribute.get("StringValue") or b64encode(attribute["BinaryValue"]).decode()


class _Reader:
    def __init__(self, manifest: Manifest, queue: str, received: Mapping[str, Any]) -> None:
        self.manifest = manifest
        self.received = received
        self.id: str = received["MessageId"]
        self.body = json_or_text(received["Body"])
        self.function = queue
        self.messages: list[Message] = []
        self.is_raw = False
        self.target: Target | None = None
        attributes = received.get("MessageAttributes", {})
        self.notes = {name: value.get("StringValue", "") for name, value in attributes.items()}
        code = self.notes.get("ERROR_CODE") or self.notes.get("ErrorCode")
        cause = self.notes.get("ERROR_MESSAGE") or self.notes.get("ErrorMessage")
        self.error = f"{code}: {cause}" if code else _NO_CAUSE

    def home(self) -> Target | None:
        return self.target or self.manifest.homes.get(self.function)

    def keep_raw(self, body: Any) -> None:
        group = self.received["Attributes"].get("MessageGroupId", "")
        self.messages = [Message(self.id, self.id, Payload(body), message_group=group)]
        self.is_raw = True

    def read(self) -> None:
        match self.body:
            # This comes first, because a payload's fields are beside ours, and may be any at all.
            case _ if is_ours(self.body):
                self._read_ours(decode(self.body, self.id))
            case {"requestContext": {"functionArn": _}, "DDBStreamBatchInfo": _}:
                self.error = "StreamFailure: the reducer kept failing on some of its rows"
                self.messages = [Message(self.id, self.id, Rescan(None))]
            case {"requestContext": {"functionArn": _, "requestId": _}, "requestPayload": _}:
                self._read_failure_record(self.body)
            case _ if suffix := self.manifest.suffixes.get(self.notes.get("RULE_ARN", "")):
                # EventBridge has kept the event as it was before the rule's template.
                text = with_suffix(self.received["Body"], suffix)
                self.received, self.body = {**self.received, "Body": text}, json_or_text(text)
                self._read_record()
            case _ if "RULE_ARN" in self.notes and self._is_of_a_route():
                self._read_routed()
            case {"Payload": text} | {"MessageBody": text} if "SCHEDULE_ARN" in self.notes:
                self.messages = [decode(json_or_text(text), self.id)]
            case _ if (home := self.home()) and home.kind == "function":
                self._read_invocation()
            case _:
                self._read_record()

    def _read_ours(self, message: Message) -> None:
        match message:
            case Message(cause=cause) if cause:
                self.function, self.error = cause.function, str(cause.failure)
                self.messages, self.is_raw = [message], "raw" in cause.details
            case Message(body=Resend(function)):
                self.function = self._key_of(function)
                self.error = "NotRetried: it was waiting for a retry that never came"
                self.messages = [message.from_relay()]
            case Message(body=Release()):
                self.function, self.messages = RELAY, [message]
            case Message(body=Cursor() as cursor):
                self._read_cursor(message, cursor)
            case _:
                self._read_record()

    def _read_record(self) -> None:
        record = as_record(self.received, () if self.error == _NO_CAUSE else _ADDED_BY_AWS)
        self.messages = unpacked(from_record(record, trusted=True))

    def _is_of_a_route(self) -> bool:
        return any(link.to == self.function for link in self.manifest.links_from(""))

    def _key_of(self, name: str) -> str:
        functions = self.manifest.functions.items()
        return next((key for key, function in functions if function.name == name), name)

    def _read_failure_record(self, record: Mapping[str, Any]) -> None:
        self.function = self._key_of(function_in(record))
        self.error, self.body = str(failure_in(record)), record["requestPayload"]
        self.messages = [message_in(record, self._config())]

    def _read_invocation(self) -> None:
        self.messages = [from_invocation(self.body, self.id, self._config())]

    def _config(self) -> StepConfig:
        function = self.manifest.functions.get(self.function)
        caller = function.invoked_with if function else "message"
        transform = function.transform if function and caller == "event" else None
        return StepConfig(self.manifest.steps, caller == "notification", transform)

    def _read_cursor(self, message: Message, cursor: Cursor) -> None:
        self.error = "Unreachable: the state machine could not call its `load` function"
        if cursor.has_failed:
            # Sent as it is, it would only record its failure, and need a second redrive.
            self.error += f", after {cursor.failure or cursor.caught['Error']}"
            message = message.with_body(cursor.resumed())
        # Whichever queue it is in, it is the worker's to resume.
        self.function, self.messages = "worker", [message]

    def _read_routed(self) -> None:
        """EventBridge could not deliver to one of a route's targets."""
        links = self.manifest.links_from(self.function)
        targets = [link.to.target for link in links if isinstance(link.to, Exit)]
        direct = next((t for t in targets if t.arn == self.notes.get("TARGET_ARN")), None)
        if direct is None:
            self._read_invocation()
            return
        self.target = direct
        match self.body:
            case {"id": str(event_id), "detail-type": _, "detail": detail}:
                payload = self.body if self.target.kind == "bus" else detail
                self.messages = [Message(event_id, event_id, Payload(payload))]
            case _:
                self.messages = [Message(self.id, self.id, Payload(self.body))]
