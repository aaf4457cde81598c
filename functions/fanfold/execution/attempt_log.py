"""Writes the log line of each attempt, from which `fanfold status` tells a message's path."""

from collections.abc import Sequence
from itertools import groupby

from fanfold.contract.failure import Failure
from fanfold.contract.kinds import Marker
from fanfold.execution.outcomes import Attempt, Later, Outcome
from fanfold.execution.work import Work

_SUCCEEDED: dict[str, object] = {"outcome": "ok"}


def log_attempts(work: Work, attempts: Sequence[Attempt], *, in_bulk: bool) -> None:
    """With `in_bulk`, a pack's items that succeed one after another share a line."""
    described = [(attempt, _fields(work, attempt.outcome)) for attempt in attempts]
    for is_shared, adjacent in groupby(described, lambda each: in_bulk and each[1] == _SUCCEEDED):
        lines = list(adjacent)
        if is_shared and len(lines) > 1:
            first, seconds = lines[0][0].message, sum(each.seconds for each, _ in lines)
            scope = first.scopes[-1].group if first.scopes else None
            work.runtime.log(first, seconds, **_SUCCEEDED, messages=len(lines), scope=scope)
        else:
            for attempt, fields in lines:
                work.runtime.log(attempt.message, attempt.seconds, **fields)


def _fields(work: Work, outcome: Outcome) -> dict[str, object]:
    if isinstance(outcome, Failure):
        # Only the kind is logged, because an error's text may quote the payload.
        return {"outcome": "failed", "error": outcome.kind}
    if isinstance(outcome, Later):
        return {"outcome": "waiting"}
    if signal := outcome.signal:
        return {"outcome": signal.kind if isinstance(signal, Marker) else "status"}
    return {**_SUCCEEDED, **work.log_fields(outcome)}
