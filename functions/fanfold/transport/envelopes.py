"""Turns what AWS delivers into messages. What comes from outside is only ever data."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote_plus

from fanfold.contract.codec import digest, json_or_text, search
from fanfold.contract.limits import MAX_ID_CHARACTERS
from fanfold.contract.message import Message, decode, is_ours

# A router's own events name their chain and id in `resources`, where no pattern minds them.
ORIGIN = "fanfold:"


def outside(payload: Any, delivery_id: str, **fields: Any) -> Message:
    """A message that starts a chain, unless it is a CloudEvent that names one."""
    if not (isinstance(payload, dict) and "specversion" in payload):
        return Message(delivery_id, delivery_id, payload, **fields)
    # Siblings may share an `id`, so only the whole content tells them apart.
    content_id = digest(payload)
    match payload:
        case {"chainid": str(chain)} | {"data": {"chainId": str(chain)}} if chain:
            chain = chain if len(chain) <= MAX_ID_CHARACTERS else digest(chain)
            return Message(chain, content_id, payload, **fields)
    return Message(content_id, content_id, payload, **fields)


def from_invocation(event: Any, request_id: str, options: Mapping[str, Any]) -> Message:
    """The message of a function that is invoked with one event."""
    match event:
        case {"Records": [{"Sns": envelope}]} if options.get("subscribed"):
            return _from_own_topic(envelope)
        case {"Type": "Notification"} if options.get("subscribed"):
            return _from_own_topic(event)  # as a subscription's DLQ holds it
        case {"id": str(), "detail": detail} if "transform" in options and not is_ours(event):
            fields = {name: search(path, event) for name, path in options["transform"].items()}
            return _from_bus(event, fields or detail)
    if is_ours(event):
        return decode(event, request_id)
    if "steps" not in options:
        return outside(event, request_id)
    if isinstance(event, dict) and "_compose" in event:
        return decode(event, request_id)
    return outside(event, request_id, alone=True)


def from_record(record: Mapping[str, Any], *, trusted: bool) -> list[Message]:
    """The messages in an SQS record. Only a queue of ours is trusted to hold bookkeeping."""
    body = json_or_text(record["body"])
    attributes = {
        name: _attribute(value["dataType"], value.get("stringValue") or value.get("binaryValue"))
        for name, value in (record.get("messageAttributes") or {}).items()
    }
    lane = record.get("attributes", {}).get("MessageGroupId", "")
    if trusted and is_ours(body):
        messages = [decode(body, record["messageId"])]
    else:
        messages = unwrap(body, record["messageId"])
    return [
        message._replace(attributes={**attributes, **message.attributes}, lane=message.lane or lane)
        if attributes or lane
        else message
        for message in messages
    ]


def unwrap(body: Any, delivery_id: str) -> list[Message]:
    """One message for each payload in an AWS event, however it is wrapped."""
    match body:
        case {"Type": "Notification", "TopicArn": str(topic), "Message": str(), "MessageId": str()}:
            attributes = _topic_attributes(body)
            inner = unwrap(json_or_text(body["Message"]), body["MessageId"])
            return [m._replace(attributes=attributes, task={"topic": topic}) for m in inner]
        case {"Service": "Amazon S3", "Event": "s3:TestEvent"}:
            return []
        case {"Records": [_, *_] as records}:
            objects = [_notified_object(record) for record in records]
            if all(objects):
                return [outside(each, f"{delivery_id}-{n}") for n, each in enumerate(objects)]
        case {"version": "0", "id": str(), "source": source, "detail-type": kind, "detail": detail}:
            if (source, kind) == ("aws.s3", "Object Created"):
                # Unlike S3's own notifications, EventBridge carries the key as it is.
                detail = _object(detail) or detail
            return [_from_bus(body, detail)]
    return [outside(body, delivery_id)]


def _object(detail: Any) -> dict[str, Any] | None:
    match detail:
        case {"bucket": {"name": str(bucket)}, "object": {"key": str(key), **rest}}:
            return {"bucket": bucket, "key": key, "size": rest.get("size")}
    return None


def _notified_object(record: Any) -> dict[str, Any] | None:
    match record:
        case {"eventSource": "aws:s3", "s3": detail} if found := _object(detail):
            return {**found, "key": unquote_plus(found["key"])}
    return None


def _from_bus(event: Mapping[str, Any], payload: Any) -> Message:
    attributes = {name: event.get(name) for name in ("source", "detail-type")}
    message = outside(payload, event["id"], attributes=attributes)
    match event.get("resources"):
        case [str(origin)] if origin.startswith(ORIGIN):
            match json_or_text(origin.removeprefix(ORIGIN)):
                case [str(chain), str(message_id), int(hops)]:
                    return message._replace(chain=chain, id=message_id, hops=hops)
    return message


def _from_own_topic(envelope: Mapping[str, Any]) -> Message:
    body = json_or_text(envelope["Message"])
    message = (decode if is_ours(body) else outside)(body, envelope["MessageId"])
    return message._replace(attributes=_topic_attributes(envelope))


def _topic_attributes(envelope: Mapping[str, Any]) -> dict[str, Any]:
    attributes = envelope.get("MessageAttributes") or {}
    return {name: _attribute(value["Type"], value["Value"]) for name, value in attributes.items()}


def _attribute(kind: str, text: str) -> Any:
    return json_or_text(text) if kind.startswith(("Number", "String.Array")) else text
