"""SQS cannot change a record, so what its messages have become is noted in the bucket."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from fanfold.contract.codec import digest, loads
from fanfold.contract.message import Message, decode
from fanfold.contract.storage import DATA
from fanfold.execution.runtime import Runtime

_STARTED = {"started": True}


class Note(NamedTuple):
    messages: list[Message]
    was_started: bool = False  # an attempt began, and its function did not live to end it


def read_note(runtime: Runtime, record_id: str, as_sent: list[Message]) -> Note:
    match loads(runtime.objects.get(_key(record_id)) or "null"):
        case list(bodies):
            messages = [decode(body, record_id) for body in bodies]
            was_started = any(each.failure == _STARTED for each in messages)
            return Note([each._replace(failure={}) for each in messages], was_started)
        case int(attempts):  # format 1 noted only this
            return Note([message._replace(attempt=attempts) for message in as_sent])
    return Note(as_sent)


def write_note(
    runtime: Runtime, record_id: str, messages: Sequence[Message], *, is_started: bool = False
) -> None:
    queue, failure = runtime.peers["queue"], _STARTED if is_started else {}
    with suppress(Exception):  # without the note, it is only tried once more than it should be
        bodies = [runtime.sender.body(queue, each._replace(failure=failure)) for each in messages]
        runtime.objects.put(_key(record_id), f"[{','.join(bodies)}]")


def _key(record_id: str) -> str:
    return f"{DATA}attempts/{digest(record_id)}"
