"""How messages are stored, in every format. Nothing else knows these names.

A stored message is its payload, with `_compose` (the route) and `_fanfold` (the rest) beside it.
It gets the lowest format number whose readers would not misread it.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote, unquote

from fanfold.contract import tasks
from fanfold.contract.codec import dumps, loads
from fanfold.contract.errors import Malformed
from fanfold.contract.failure import Failure
from fanfold.contract.kinds import (
    DROPPED,
    EMPTY,
    FAILED,
    Marker,
    Payload,
    Recovery,
    Result,
    Status,
    Stored,
)
from fanfold.contract.limits import FORMAT_1, FORMAT_2, FORMAT_3, FORMATS, MAX_ITEMS
from fanfold.contract.message import (
    Attempts,
    Body,
    Cause,
    GivenId,
    Message,
    ReturnAddress,
    Scope,
    check_id,
)
from fanfold.contract.provenance import ListInput, Origin

Book = dict[str, Any]  # a message's bookkeeping, which is stored under `_fanfold`

# The stored name of each field that is stored as it is.
_ENVELOPE = {
    "attributes": "attributes",
    "message_group": "lane",
    "hops": "hops",
    "visit": "visit",
    "generation": "generation",
    "began": "began",
    "is_direct": "alone",
    "token": "token",
    "reminder": "reminder",
}
_ATTEMPTS = {
    "failed": "attempt",
    "throttled": "throttled",
    "since": "since",
    "ready": "ready",
    "not_before": "not_before",
    "batch_limit": "batch_limit",
    "place": "place",
    "line": "line",
    "round": "round",
    "reached": "reached",
}
_TYPES = {
    **dict.fromkeys(["hops", "visit", "generation", "began", "reminder", "item_throttles"], int),
    **dict.fromkeys(_ATTEMPTS.values(), int),
    **dict.fromkeys(["lane", "line", "token", "stored", "given_content"], str),
    **dict.fromkeys(["attributes", "task", "failure", "resent"], dict),
    **dict.fromkeys(["alone", "is_result", "cloud_event"], bool),
    **dict.fromkeys(["scopes", "reached", "completed", "origins", "inputs"], list),
}
# The stored names of each task's first fields. The first name says which task it is.
_TASKS: dict[Any, Sequence[str]] = {
    tasks.Release: ["release"],
    tasks.Report: ["step"],
    tasks.Publish: ["chunks", "pack_size", "scope"],
    tasks.Pack: ["pack", "start", "total"],
    tasks.Bundle: ["bundle"],
    tasks.Cursor: tasks.Cursor._fields[: tasks.Cursor._fields.index("failure")],
    tasks.GroupAction: ["group", "do"],
    tasks.Freeze: ["closing", "pages"],
    tasks.Renew: ["renewing", "pages"],
    tasks.Drain: ["inbox", "do"],
    tasks.Notice: ["rows"],
    tasks.Rescan: ["recover"],
    tasks.RunAction: ["of_runs", "do", "ticket"],
    tasks.Wake: ["due"],
    tasks.Settle: ["request", "deadline"],
    tasks.Offer: ["offer", "until", "outcome", "fingerprint"],
    tasks.Answer: ["answers", "nonce", "source", "kind", "text", "stored"],
}
_STARTED = {"started": True}


def is_ours(stored: Any) -> bool:
    return isinstance(stored, dict) and "_fanfold" in stored


def with_suffix(event_text: str, suffix: str) -> str:
    """A bucket's event, with how its key must end. EventBridge fills this in as a template."""
    return f'{{"_fanfold":{dumps({"v": FORMAT_3, "suffix": quote(suffix)})},"event":{event_text}}}'


def read_suffix(stored: Any) -> tuple[Any, str] | None:
    """The event and the suffix, if `with_suffix` wrote this."""
    match stored:
        case {"_fanfold": {"suffix": str(suffix)} as book, "event": event} if _checked(book):
            return event, unquote(suffix)
    return None


def encode(message: Message, payload_text: str) -> str:
    """The message as JSON. `payload_text` is its payload as JSON, unless that is `Stored`."""
    book = _book(message)
    body = message.body.body if isinstance(message.body, tasks.Resend) else message.body
    if isinstance(body, tasks.Cursor) and body.slot:
        payload_text = dumps(body.slot)
    route = "" if message.route is None else f',"_compose":{dumps(message.route)}'
    head = f'{{"_fanfold":{dumps(book)[:-1]}'
    if "stored" in book or payload_text == "{}":
        return f"{head}}}{route}}}"
    if payload_text[0] == "{" and not any(
        key in payload_text for key in ('"_fanfold"', '"_compose"')
    ):
        return f"{head}}}{route},{payload_text[1:]}"
    return f'{head},"payload":{payload_text}}}{route}}}'


def decode(stored: dict[str, Any], delivery_id: str) -> Message:
    book = _checked(stored.get("_fanfold", {"v": FORMAT_1}))
    message_id = check_id("_fanfold.id", book.get("id", delivery_id))
    value: Any
    if "stored" in book:
        value = Stored(book["stored"], "cloud_event" in book)
    elif "payload" in book:
        value = book["payload"]
    else:
        value = {key: each for key, each in stored.items() if key not in ("_fanfold", "_compose")}
    task, attempts = book.get("task", {}), _read_attempts(book)
    if "retry" in task:
        resent = {**book, "recovery": None, "task": {}, **task, **book.get("resent", {})}
        task = resent["task"]
        inner = Message("", "", _read_body(resent, value), attempts=_read_attempts(resent))
        body = inner.for_relay(resent["retry"]).body
    else:
        body = _read_body(book, value)
    return Message(
        check_id("_fanfold.chain", book.get("chain", message_id)),
        message_id,
        body,
        read_scopes(book.get("scopes", ())),
        _read_route(stored["_compose"]) if "_compose" in stored else None,
        completed=tuple(book.get("completed", ())),
        return_to=read_return_address(book.get("return_to")),
        given_id=_read_given_id(book) if "given_id" in book else None,
        broadcast=task.get("topic"),
        **read_provenance(book),
        attempts=attempts,
        cause=_read_cause(book["failure"]) if book.get("failure") else None,
        **{field: book[name] for field, name in _ENVELOPE.items() if name in book},
    )


def identity(message: Message) -> list[Any]:
    """What tells a message from its own tasks and markers, which share its id.

    Stored statuses and timers are named after this, so it must not change.
    """
    fields = _body_fields(message.body, message.broadcast)
    return [message.id, fields.get("task", {}), fields.get("marker")]


def read_failure(text: str) -> Failure:
    """A failure is stored as "Kind: why"."""
    kind, _, why = text.partition(": ")
    return Failure(kind, why)


def status_text(status: Status) -> str:
    return dumps([status.source, status.version, status.error])


def read_status(text: str, depth: int = 0) -> Status:
    source, version, error = loads(text)
    return Status(source, version, error, depth)


def note_text(encoded: Sequence[str], *, was_started: bool) -> str:
    """A note of what an SQS record's messages have become."""
    if was_started:
        return dumps([_with_book(loads(text), failure=_STARTED) for text in encoded])
    return f"[{','.join(encoded)}]"


def read_note(text: str, as_sent: Sequence[Message]) -> tuple[list[Message], bool]:
    """The note's messages, and whether the function crashed during their last attempt."""
    note = loads(text)
    if isinstance(note, int):  # format 1 noted only the failed attempts
        return [message.with_attempts(failed=note) for message in as_sent], False
    was_started = any(each["_fanfold"].get("failure") == _STARTED for each in note)
    return [decode(_with_book(each, failure={}), "") for each in note], was_started


def _with_book(stored: dict[str, Any], **changes: Any) -> dict[str, Any]:
    return {**stored, "_fanfold": {**stored["_fanfold"], **changes}}


# Writing


def _book(message: Message) -> Book:
    given, cause = message.given_id, message.cause
    fields = {
        "scopes": message.scopes,
        "completed": message.completed,
        "return_to": message.return_to,
        **provenance_fields(message),
        **{name: getattr(message, field) for field, name in _ENVELOPE.items()},
        **_attempts_fields(message.attempts),
        **_body_fields(message.body, message.broadcast),
        "stored": message.is_stored and message.payload.name,
        "cloud_event": message.is_stored and message.payload.is_cloud_event,
        "given_id": given and [given.id, given.sender],
        "given_content": given and given.content != given.sender and given.content,
        "failure": cause and _cause_fields(cause),
    }
    is_new = message.return_to or message.reminder
    version = FORMAT_3 if is_new else _format(message.body, message.attempts)
    head = {"v": version, "chain": message.chain, "id": message.id}
    return head | {name: value for name, value in fields.items() if value}


def provenance_fields(message: Message) -> Book:
    """An earlier release ignores these, so they need no format of their own."""
    fields = {"origins": message.origins, "inputs": message.inputs}
    return {name: value for name, value in fields.items() if value}


def _format(body: Body, attempts: Attempts) -> int:
    """The lowest format whose readers would not misread this body and these attempts."""
    match body:
        case _ if attempts.not_before or attempts.reached:
            return FORMAT_3
        case tasks.Resend():
            return _format(body.body, body.attempts)
        case tasks.Bundle() | tasks.Renew() | tasks.RunAction() | tasks.Answer() | tasks.Offer():
            return FORMAT_3
        case tasks.Release():
            return FORMAT_3
        case tasks.Publish() if body.scope:
            return FORMAT_3
        case Result() | Recovery() | tasks.Report() | tasks.Pack():
            return FORMAT_2
        case tasks.Cursor() if body.recovery:
            return FORMAT_2
    return FORMAT_1


def _attempts_fields(attempts: Attempts) -> Book:
    return {name: getattr(attempts, field) for field, name in _ATTEMPTS.items()}


def _cause_fields(cause: Cause) -> Book:
    where = {"component": cause.component, "function": cause.function}
    return {**where, "error": str(cause.failure), **cause.details}


def _body_fields(body: Body, broadcast: str | None) -> Book:
    fields: Book = {} if broadcast is None else {"task": {"topic": broadcast}}
    match body:
        case Payload():
            return fields
        case Result():
            return fields | {"is_result": True}
        case Recovery():
            return fields | {"recovery": [str(body.failure), body.attempts]}
        case Marker():
            return fields | {"marker": body}
        case Status():
            return fields | {"marker": ["status", body.depth, status_text(body)]}
        case tasks.Resend():
            return _resend_fields(body, broadcast)
    task = dict(zip(_TASKS[type(body)], body, strict=False))
    match body:
        case tasks.Report():
            return {"task": task, "recovery": [str(body.failure), body.attempts]}
        case tasks.Cursor():
            fields = _body_fields(body.recovery or Payload(), None)
            task["error"] = str(body.failure or "")
            return fields | {"task": task, "item_throttles": body.throttles}
        case tasks.Publish(scope=""):
            del task["scope"]
    return {"task": task}


def _resend_fields(resend: tasks.Resend, broadcast: str | None) -> Book:
    fields, attempts = _body_fields(resend.body, broadcast), _attempts_fields(resend.attempts)
    task = {
        "retry": resend.function,
        "task": fields.pop("task", {}),
        "attempt": attempts["attempt"],
        "recovery": fields.pop("recovery", None),
    }
    more = {name: attempts[name] for name in ("throttled", "not_before", "reached")}
    return fields | {"task": task, "resent": more if any(more.values()) else {}}


# Reading


def _checked(book: Any) -> Book:
    if not isinstance(book, dict) or "v" not in book:
        raise Malformed("_fanfold must be an object with a format version in 'v'")
    if book["v"] not in FORMATS:
        raise Malformed(
            f"_fanfold has format {book['v']!r}, and this function reads up to "
            f"format {FORMATS[-1]}. Deploy it with a newer fanfold, then redrive."
        )
    for name, value in book.items():
        if name in _TYPES and type(value) is not _TYPES[name]:
            raise Malformed(f"_fanfold.{name} must be a {_TYPES[name].__name__}")
    if "stored" in book and not re.fullmatch("[0-9a-f]{32}", book["stored"]):
        raise Malformed("_fanfold.stored names no stored payload")
    return book


def _read_attempts(book: Book) -> Attempts:
    fields = {field: book[name] for field, name in _ATTEMPTS.items() if name in book}
    if "reached" in fields:
        fields["reached"] = tuple(fields["reached"])
    return Attempts(**fields)


def _read_body(book: Book, value: Any) -> Body:
    if "marker" in book:
        return _read_marker(book["marker"])
    if book.get("is_result"):
        return Result(value)
    recovery = _read_recovery(book["recovery"]) if book.get("recovery") else None
    if (task := book.get("task")) and "topic" not in task:
        try:
            return _read_task(dict(task), value, recovery, book)
        except (ValueError, TypeError, KeyError):
            raise Malformed(f"_fanfold.task is of no known kind: {sorted(task)}") from None
    return recovery._replace(value=value) if recovery else Payload(value)


def _read_task(task: Book, value: Any, recovery: Recovery | None, book: Book) -> Body:
    [(kind, names)] = [(kind, names) for kind, names in _TASKS.items() if names[0] in task]
    more = {"value": value} if "value" in kind._fields else {}
    if kind is tasks.Report and recovery:
        more |= {"failure": recovery.failure, "attempts": recovery.attempts}
    if kind is tasks.Cursor:
        error = task.pop("error", "")
        more = {
            "value" if task["status"] == tasks.RESUME else "slot": value,
            "failure": read_failure(error) if error else None,
            "recovery": recovery,
            "throttles": book.get("item_throttles", 0),
        }
    fields = dict(zip(names, kind._fields, strict=False))
    body: Body = kind(**{fields[name]: each for name, each in task.items()}, **more)
    return body


def _read_marker(marker: Any) -> Marker | Status:
    match marker:
        case [str(kind), int(depth), str(error)] if kind in (DROPPED, FAILED, EMPTY):
            return Marker(kind, depth, error)
        case ["status", int(depth), str(text)]:
            return read_status(text, depth)
    raise Malformed("_fanfold.marker must be [kind, depth, error]")


def _read_recovery(recovery: Any) -> Recovery:
    match recovery:
        case [str(error), int(attempts)]:
            return Recovery(None, read_failure(error), attempts)
    raise Malformed("_fanfold.recovery must be [error, attempts]")


def _read_cause(failure: Mapping[str, Any]) -> Cause:
    details = dict(failure)
    component, function = details.pop("component", ""), details.pop("function", "")
    return Cause(component, function, read_failure(str(details.pop("error", ""))), details)


def _read_given_id(book: Book) -> GivenId:
    match book["given_id"]:
        case [str(message_id), str(sender)]:
            return GivenId(message_id, sender, book.get("given_content", sender))
    raise Malformed("_fanfold.given_id must be [id, fingerprint]")


def read_return_address(fields: Any) -> ReturnAddress | None:
    match fields:
        case None:
            return None
        case [str(), str(), str(), str(), bool(), str(), str(), bool(), bool()]:
            return ReturnAddress(*fields)
    raise Malformed("_fanfold.return_to is not a return address")


def read_provenance(book: Mapping[str, Any]) -> Book:
    """The `Message` fields that `provenance_fields` stored."""
    return {
        "origins": tuple(map(_read_origin, book.get("origins", ()))),
        "inputs": tuple(map(_read_input, book.get("inputs", ()))),
    }


def _read_origin(fields: Any) -> Origin:
    match fields:
        case [int(depth), str(bucket), str(key), [_, *_] as lines]:
            if all(type(line) is int for line in lines):
                return Origin(depth, bucket, key, tuple(lines))
    raise Malformed("_fanfold.origins must hold [depth, bucket, key, lines]")


def _read_input(fields: Any) -> ListInput:
    match fields:
        case [int(depth), dict(about), bool(is_wanted)]:
            return ListInput(depth, about, is_wanted)
    raise Malformed("_fanfold.inputs must hold [depth, fields, is wanted]")


def _read_route(steps: Any) -> tuple[str, ...]:
    if not isinstance(steps, list) or not all(isinstance(step, str) for step in steps):
        raise Malformed('_compose must be a list of step names, such as ["tagger", "persistor"]')
    return tuple(steps)


def read_scopes(scopes: Sequence[Any]) -> tuple[Scope, ...]:
    for scope in scopes:
        match scope:
            case [str(), int(index), int(total)] if 0 <= index < max(total, 1) <= MAX_ITEMS:
                continue
        raise Malformed("_fanfold.scopes must hold [group, index, total], with index below total")
    return tuple(Scope(*scope) for scope in scopes)
