"""The instructions that a component sends itself, in a message's `task`.

A task is stored as its fields, by `_asdict()`. The name of its first field is its tag.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from fanfold.contract.errors import Malformed
from fanfold.contract.message import Message, Recovery

MORE, HAND_OVER, DONE, FAILING, RESUME = "more", "hand over", "done", "failing", "resume"


class Broadcast(NamedTuple):
    """The message came from a topic or a bus, so other components may have got it too."""

    topic: str  # empty for a bus


class Resend(NamedTuple):
    """Asks the relay to invoke a function with the message as it was.

    The message's history is kept here, apart from the relay's own attempts to deliver it.
    """

    retry: str  # the function's name in AWS
    task: Mapping[str, Any]
    attempt: int | None = None  # format 1 has it on the message
    recovery: Sequence[Any] | None = None

    @classmethod
    def wrap(cls, message: Message, function_name: str) -> Message:
        task = cls(function_name, dict(message.task), message.attempt, message.recovery)
        return message._replace(task=task._asdict(), attempt=0, recovery=None)

    def unwrap(self, message: Message) -> Message:
        return message._replace(
            task=self.task,
            attempt=message.attempt if self.attempt is None else self.attempt,
            recovery=Recovery(*self.recovery) if self.recovery else None,
        )


class Report(NamedTuple):
    """Asks `on_error` what should become of a message that has failed for good."""

    step: str  # the function that it failed in


class Publish(NamedTuple):
    """Asks a fan-out to publish a range of its saved list's chunks."""

    chunks: Sequence[int]  # start, stop and step, as for `range`; format 1 has no step
    pack_size: int = 1


class Pack(NamedTuple):
    """The payload is a list of a fan-out's items, which follow each other from `start` on."""

    pack: str  # the id of their scope
    start: int
    total: int


class Cursor(NamedTuple):
    """How far a loop has come. It is the state of the loop's execution."""

    status: str = MORE
    position: int = 0
    total: int = 0
    wait: int = 0
    attempts: int = 0  # that have failed, for the item at `position`
    events: int = 0  # in this execution's history, at most
    leg: int = 0  # executions so far
    redrives: int = 0
    tally: Any = ()
    error: str = ""
    caught: Any = None  # the error that the state machine itself caught

    @property
    def has_failed(self) -> bool:
        return self.status == FAILING or bool(self.caught)

    def resumed(self) -> "Cursor":
        """Where a redrive takes up a failed loop."""
        return self._replace(
            status=RESUME, attempts=0, wait=0, redrives=self.redrives + 1, error="", caught=None
        )


class Tend(NamedTuple):
    """Asks a reducer to act on one group. An operator asks for "close" and "abandon"."""

    group: str
    do: Literal["check", "finish", "time out", "extend", "watch", "close", "abandon"]


class Freeze(NamedTuple):
    """Asks a reducer to freeze one section of a long group's pages, beside the other sections."""

    closing: str  # the group
    pages: Sequence[int]  # start and stop


class Drain(NamedTuple):
    """Asks a reducer to put the messages that wait under one key into their groups."""

    inbox: str
    do: str = "drain"


class Notice(NamedTuple):
    """Asks a reducer to deal with rows of one group, which failed when its stream showed them."""

    rows: Sequence[Sequence[str]]  # their keys


class Rescan(NamedTuple):
    """Asks a reducer to read its whole table again, because its stream gave up."""

    recover: Mapping[str, Any] | None  # the key to go on after


class Wake(NamedTuple):
    """The message waits in a `Delay` until this time."""

    due: float


class Settle(NamedTuple):
    """Asks a `Callback` to act on the outcome of the message's token."""

    request: str  # random, so that only one of several requests passes the outcome on
    deadline: float


Task = (
    Broadcast
    | Resend
    | Report
    | Publish
    | Pack
    | Cursor
    | Tend
    | Freeze
    | Drain
    | Notice
    | Rescan
    | Wake
    | Settle
)
_BY_TAG = {kind._fields[0]: kind for kind in Task.__args__}


def task_of(message: Message) -> Task | None:
    if not message.task:
        return None
    try:
        [kind] = [kind for tag, kind in _BY_TAG.items() if tag in message.task]
        task: Task = kind(**message.task)
    except (ValueError, TypeError):
        raise Malformed(f"_fanfold.task is of no known kind: {sorted(message.task)}") from None
    return task


def with_task(message: Message, task: Task | None) -> Message:
    return message._replace(task={} if task is None else task._asdict())
