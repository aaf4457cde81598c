"""Turns what AWS delivers into messages. What comes from outside is only ever data."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import unquote_plus

from fanfold.contract import ids
from fanfold.contract.codec import as_payload, digest, dumps, json_or_text, loads, search
from fanfold.contract.configs import StepConfig
from fanfold.contract.errors import Refused
from fanfold.contract.formats import decode, is_ours, read_suffix
from fanfold.contract.kinds import Payload, is_cloud_event
from fanfold.contract.limits import EVENT_RESOURCE_CHARACTERS, MAX_ID_CHARACTERS
from fanfold.contract.message import Attempts, GivenId, Message, Scope, check_id
from fanfold.contract.tasks import Bundle, Pack
from fanfold.contract.wiring import Target

# A router's own events carry their chain and id in `resources`, which keeps them out of the
# `detail` that event patterns match.
ORIGIN = "fanfold:"
# A plain topic, queue or bus is told a message's hops under this name, so that a cycle ends.
HOPS = "fanfold.hops"
# The prefix of a MessageGroupId that is only for SQS's fair queues. It says nothing about order, so
# it is not passed on to a FIFO queue.
_FAIR_GROUP = "fanfold-rate:"


def outside(payload: Any, delivery_id: str, **fields: Any) -> Message:
    """A message that starts a chain, unless it is a CloudEvent that names one."""
    if not is_cloud_event(payload):
        return Message(delivery_id, delivery_id, Payload(payload), **fields)
    # Siblings may share an `id`, so only the whole content tells them apart.
    content_id = digest(payload)
    match payload:
        case {"chainid": str(chain)} | {"data": {"chainId": str(chain)}} if chain:
            chain = chain if len(chain) <= MAX_ID_CHARACTERS else digest(chain)
            return Message(chain, content_id, Payload(payload), **fields)
    return Message(content_id, content_id, Payload(payload), **fields)


def from_sender(target: Target, payload: Any, message_id: str, *, is_chosen: bool) -> Message:
    """A message from code outside any handler. `is_chosen` says that the code gave the id."""
    message = outside(as_payload(payload), check_id("id", message_id))
    if is_chosen:
        content = digest(message.payload)
        message = message._replace(id=message_id, given_id=GivenId(message_id, content, content))
    # Each message is a run of its own, even if it is a CloudEvent that names a chain.
    return message._replace(chain=message.id) if target.runs else message


def from_invocation(event: Any, request_id: str, config: StepConfig) -> Message:
    """The message of a function that is invoked with one event."""
    match event:
        # This comes first, because a payload's fields are beside ours, and may be any at all.
        case {"_fanfold": _}:
            return decode(event, request_id)
        case {"Records": [{"Sns": envelope}]} if config.subscribed:
            return _from_own_topic(envelope)
        case {"Type": "Notification"} if config.subscribed:
            return _from_own_topic(event)  # as a subscription's DLQ holds it
        case {"id": str(), "detail": detail} if config.transform is not None:
            fields = {name: search(path, event) for name, path in config.transform.items()}
            return _from_bus(event, fields or detail)
    if not config.steps:
        return outside(event, request_id)
    if isinstance(event, dict) and "_compose" in event:
        routed = decode(event, request_id)
        return outside(event, request_id, route=routed.route).with_body(routed.body)
    return outside(event, request_id, is_direct=True)


def from_record(record: Mapping[str, Any], *, trusted: bool) -> list[Message]:
    """The messages in an SQS record. Only a queue of ours is trusted to hold bookkeeping."""
    body = json_or_text(record["body"])
    if trusted and (wanted := read_suffix(body)):
        event, suffix = wanted
        messages = unwrap(event, record["messageId"])
        messages = [each for each in messages if each.payload["key"].lower().endswith(suffix)]
    elif trusted and is_ours(body):
        messages = _unbundled(decode(body, record["messageId"]))
    else:
        messages = unwrap(body, record["messageId"])
    if attributes := {
        name: _attribute(value["dataType"], value.get("stringValue") or value.get("binaryValue"))
        for name, value in (record.get("messageAttributes") or {}).items()
    }:
        messages = [_with_attributes(message, attributes) for message in messages]
    group = record.get("attributes", {}).get("MessageGroupId")
    if group and not group.startswith(_FAIR_GROUP):
        messages = [each._replace(message_group=each.message_group or group) for each in messages]
    return messages


def _unbundled(message: Message) -> list[Message]:
    if isinstance(message.body, Bundle):
        return [decode(loads(text), message.id) for text in message.payload]
    return [message]


def fair_group(target: Target, message: Message) -> str:
    """The message group by which a standard queue keeps one key from holding up the others.

    It is empty if there is no key to be seen. Whoever gets the message says what is wrong with it.
    """
    if isinstance(message.body, Bundle):
        return message.body.group
    if not (target.rate_by and isinstance(message.body, Payload | Pack)) or message.is_stored:
        return ""
    # Few functions need JMESPath, so few pay for the import.
    from fanfold.contract.keys import read_key

    try:
        return _FAIR_GROUP + ids.of_key(read_key("rate_by", target.rate_by, unpacked([message])[0]))
    except Refused:
        return ""


def unpacked(messages: Sequence[Message]) -> list[Message]:
    """The messages, with a pack's items in its place."""
    match messages:
        case [Message(body=Pack(scope, start, total, items)) as pack]:
            waited = Attempts(since=pack.attempts.since, ready=pack.attempts.ready)
            return [
                pack.rows(n).item(Scope(scope, start + n, total), each)._replace(attempts=waited)
                for n, each in enumerate(items)
            ]
    return list(messages)


def unwrap(body: Any, delivery_id: str) -> list[Message]:
    """One message for each payload in an AWS event, however it is wrapped."""
    match body:
        case {"Type": "Notification", "TopicArn": str(topic), "Message": str(), "MessageId": str()}:
            attributes = _topic_attributes(body)
            inner = unwrap(json_or_text(body["Message"]), body["MessageId"])
            return [_with_attributes(each, attributes)._replace(broadcast=topic) for each in inner]
        case {"Service": "Amazon S3", "Event": "s3:TestEvent"}:
            return []
        case {"Records": [_, *_] as records}:
            notices = [_s3_notice(each, f"{delivery_id}-{n}") for n, each in enumerate(records)]
            if all(notices):
                return [notice for notice in notices if notice]
        case {"version": "0", "id": str(), "source": source, "detail-type": kind, "detail": detail}:
            message = _from_bus(body, detail)._replace(broadcast="")
            # Unlike S3's own notifications, EventBridge carries the key as it is.
            if (source, kind) == ("aws.s3", "Object Created") and (found := _object(detail)):
                about = _about_object("ObjectCreated", detail["object"], "version-id", "etag")
                message = _with_attributes(message.with_payload(found), about)
            return [message]
    return [outside(body, delivery_id)]


def _object(detail: Any) -> dict[str, Any] | None:
    match detail:
        case {"bucket": {"name": str(bucket)}, "object": {"key": str(key), **rest}}:
            return {"bucket": bucket, "key": key, "size": rest.get("size")}
    return None


def _about_object(event: Any, fields: Mapping[str, Any], version: str, etag: str) -> dict[str, Any]:
    about = {"event": event, "version": fields.get(version), "etag": fields.get(etag)}
    return {name: value for name, value in about.items() if value}


def _s3_notice(record: Any, delivery_id: str) -> Message | None:
    match record:
        case {"eventSource": "aws:s3", "s3": detail} if found := _object(detail):
            about = _about_object(record.get("eventName"), detail["object"], "versionId", "eTag")
            payload = {**found, "key": unquote_plus(found["key"])}
            return outside(payload, delivery_id, attributes=about)
    return None


def origin_resources(message: Message, *, for_router: bool) -> list[str]:
    """An event's `resources`, in pieces that PutEvents takes. A plain bus gets only the hops."""
    whole = [message.chain, message.id, message.hops, *(message.given_id or ())]
    origin = whole if for_router else [message.hops]
    text, room = dumps(origin), EVENT_RESOURCE_CHARACTERS // 2 - len(ORIGIN)
    return [ORIGIN + text[start : start + room] for start in range(0, len(text), room)]


def _from_bus(event: Mapping[str, Any], payload: Any) -> Message:
    attributes = {name: event.get(name) for name in ("source", "detail-type")}
    message = outside(payload, event["id"], attributes=attributes)
    pieces = event.get("resources")
    if isinstance(pieces, list) and all(str(piece).startswith(ORIGIN) for piece in pieces):
        match json_or_text("".join(piece.removeprefix(ORIGIN) for piece in pieces)):
            case [str(chain), str(message_id), int(hops), *given]:
                given = [str(each) for each in given]
                # An event of format 2 has no digest of the content.
                given_id = GivenId(given[0], given[1], given[-1]) if len(given) > 1 else None
                return message._replace(chain=chain, id=message_id, hops=hops, given_id=given_id)
            case [int(hops)]:
                return message._replace(hops=hops)
    return message


def _from_own_topic(envelope: Mapping[str, Any]) -> Message:
    body = json_or_text(envelope["Message"])
    message = (decode if is_ours(body) else outside)(body, envelope["MessageId"])
    return _with_attributes(message, _topic_attributes(envelope))


def _with_attributes(message: Message, delivered: Mapping[str, Any]) -> Message:
    """The message with the attributes that came beside it. Its own are more exact."""
    attributes = {**delivered, **message.attributes}
    hops = attributes.pop(HOPS, None)
    hops = max(hops, message.hops) if type(hops) is int else message.hops
    return message._replace(attributes=attributes, hops=hops)


def _topic_attributes(envelope: Mapping[str, Any]) -> dict[str, Any]:
    attributes = envelope.get("MessageAttributes") or {}
    given = {name: _attribute(value["Type"], value["Value"]) for name, value in attributes.items()}
    return {"subject": envelope["Subject"], **given} if envelope.get("Subject") else given


def _attribute(kind: str, text: str) -> Any:
    return json_or_text(text) if kind.startswith(("Number", "String.Array")) else text
