"""What a message can be about, apart from a task. A `value` is JSON, or `Stored`."""

from typing import Any, NamedTuple

from fanfold.contract.failure import Failure

# The kinds of marker.
DROPPED, FAILED, EMPTY = "dropped", "failed", "empty"
# This marker is never sent. It ends the attempt of a message that has been saved in the bucket,
# because its run is queued.
KEPT = "queued"
# A flow's answer ends its visit with a result, a drop or a failure that is left to the caller.
RETURNED, GAVE_UP = "returned", "gave up"
# The other kinds of answer leave the visit open, and report a dead letter in the flow. They are
# FAILED, a STATUS for the `All` around the caller, and a RUN_STATUS for the run itself, which is
# sent when no `All` can close without the message.
STATUS, RUN_STATUS = "status", "run status"


class Stored(NamedTuple):
    """Stands for a large value in the receiver's bucket, until it is fetched."""

    name: str
    is_cloud_event: bool = False  # a run needs this of a message that may be too large to read


def is_cloud_event(value: Any) -> bool:
    if isinstance(value, Stored):
        return value.is_cloud_event
    return isinstance(value, dict) and "specversion" in value


class Payload(NamedTuple):
    """It has yet to be given to the handler."""

    value: Any = None


class Result(NamedTuple):
    """The handler has run, and only handing on is left to do."""

    value: Any = None


class Recovery(NamedTuple):
    """The handler has failed for good on `value`, and `on_error` has yet to say what follows."""

    value: Any
    failure: Failure
    attempts: int


class Marker(NamedTuple):
    """Travels in place of a result, to the `All` that closes scope number `depth`.

    At depth 0, it speaks of the whole run.
    """

    kind: str
    depth: int
    error: str = ""


class Status(NamedTuple):
    """Says that `source`, a message or a group, holds up its run, or no longer does.

    It travels as a marker does, but ends no item. Statuses arrive in any order, and more than
    once, so for each source the highest version counts.
    """

    source: str
    version: int
    error: str
    depth: int = 0


def is_stuck(version: int) -> bool:
    """Whether a status of this version says that its source holds up the run."""
    return version % 2 == 1
