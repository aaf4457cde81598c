"""A loop's worker: takes the cursor, does one step's work, and returns the next cursor."""

import functools
from collections.abc import Callable
from typing import Any

from fanfold.contract.codec import digest, dumps
from fanfold.contract.errors import Drop, Refused, describe
from fanfold.contract.message import DROPPED, Message, Scope, decode
from fanfold.execution.runtime import Runtime
from fanfold.gathered import pages, reduced
from fanfold.lists import saved as lists
from fanfold.loop.progress import DONE, FAILING, HAND_OVER, MORE, Cursor, Run

# History events: five for the Task, two each for a Choice and a Wait, three for a retry.
TURN_EVENTS, _RETRY_EVENTS = 9, 3

# A saved list never changes, and the next turn usually needs the same chunk.
_read_list = functools.lru_cache(1)(lists.read)


class _ItemFailed(Exception):
    def __init__(self, cursor: Cursor, error: Exception) -> None:
        self.cursor = cursor
        self.error = error


def handle(runtime: Runtime, event: Any) -> Any:
    message = decode(event["state"], "")
    run, cursor = Run(runtime, message), Cursor(**message.task)
    try:
        cursor = (_list_step if run.until is None else _until_step)(run, cursor)
        cursor = cursor._replace(wait=runtime.options["wait"])
    except _ItemFailed as failed:
        cursor = failed.cursor._replace(attempts=failed.cursor.attempts + 1)
        if isinstance(failed.error, Refused) or cursor.attempts > runtime.wiring.retries:
            cursor = cursor._replace(status=FAILING, error=describe(failed.error))
        else:
            cursor = cursor._replace(wait=runtime.backoff(cursor.attempts))
    events = cursor.events + TURN_EVENTS + _RETRY_EVENTS * event["retries"]
    if cursor.status == MORE and events >= runtime.options["hand_over_events"]:
        cursor = cursor._replace(status=HAND_OVER)
    return run.state(cursor._replace(events=events))


def _list_step(run: Run, cursor: Cursor) -> Cursor:
    runtime, per_step = run.runtime, run.runtime.options["items_per_step"]
    start, tally = cursor.position, pages.Tally(*cursor.tally)
    page = runtime.cloud.sizes.positions(tally.pages, cursor.total)
    # After a crash, the items of this step that were finished do not run again.
    finished = {entry.position for entry in run.entries(start, per_step)}
    for position in range(start, min(start + per_step, page.stop)):
        if position > start and not runtime.has_time_for_an_item():
            break
        if position not in finished:
            _check_steps(run, cursor, position // per_step)
            item = _read_list(runtime.objects, run.group).item(position)
            _work(run, cursor, item, Scope(run.group, position, cursor.total), position)
        cursor = cursor._replace(position=position + 1, attempts=0)
    if page and cursor.position == page.stop:
        frozen = pages.freeze(run.table, runtime.objects, run.group, tally.pages)
        tally = tally.plus(frozen, len(page))
        cursor = cursor._replace(tally=tally)
    if cursor.position < cursor.total:
        return cursor
    event = reduced.build(
        runtime.objects, runtime.wiring.component, run.message.chain, run.group, cursor.total, tally
    )
    return _finish(run, cursor, run.message._replace(payload=event))


def _until_step(run: Run, cursor: Cursor) -> Cursor:
    """Entry n is the state after n turns."""
    runtime, until = run.runtime, run.until or {}

    def check_fields(state: Any) -> None:
        for name in until:
            if not isinstance(state, dict) or name not in state:
                raise Refused(f"the worker must return the whole state, with {name!r} in it")

    [entry] = run.entries(cursor.position, 1)
    turns = 0
    while entry.kind != DROPPED:
        state = entry.payload(runtime.objects)
        if isinstance(state, dict) and all(_is(state, *field) for field in until.items()):
            return _finish(run, cursor, run.message._replace(payload=state))
        if turns == runtime.options["items_per_step"] or (
            turns and not runtime.has_time_for_an_item()
        ):
            return cursor
        following = cursor.position + 1
        if recorded := run.entries(following, 1):
            [entry] = recorded
        else:
            _check_steps(run, cursor, cursor.position)
            entry = _work(run, cursor, state, None, following, check_fields)
        cursor = cursor._replace(position=following, attempts=0)
        turns += 1
    return _finish(run, cursor, run.message._replace(marker=run.message.mark(DROPPED)))


def _is(state: dict[str, Any], name: str, wanted: Any) -> bool:
    # To Python, 1 is True; to JSON it is not.
    same_kind = isinstance(state.get(name), bool) == isinstance(wanted, bool)
    return name in state and same_kind and bool(state[name] == wanted)


def _check_steps(run: Run, cursor: Cursor, steps: int) -> None:
    most = run.runtime.options.get("max_steps")
    if most and steps >= most * (cursor.redrives + 1):
        goal = f"until={dumps(run.until)} is not met" if run.until else "the list is not finished"
        error = Refused(f"{goal} after max_steps, {most}. A redrive allows as many again.")
        raise _ItemFailed(cursor, error)


def _work(
    run: Run,
    cursor: Cursor,
    payload: Any,
    scope: Scope | None,
    position: int,
    check: Callable[[Any], None] = lambda result: None,
) -> pages.Entry:
    runtime = run.runtime
    item = run.message._replace(
        id=digest(run.group, position),
        payload=payload,
        scopes=(scope,) if scope else run.message.scopes,
    )
    try:
        with runtime.logging(item) as line:
            try:
                result = runtime.call_apart(item)
                check(result)
            except Drop:
                line["outcome"] = DROPPED
    except Exception as error:
        raise _ItemFailed(cursor, error) from error
    if line["outcome"] == DROPPED:
        return run.record(pages.Entry(position, DROPPED))
    return run.record(pages.member(position, result, runtime.objects))


def _finish(run: Run, cursor: Cursor, outcome: Message) -> Cursor:
    run.runtime.sender.send([run.runtime.peers["finish"]], [outcome])
    return cursor._replace(status=DONE)
