"""A loop's `load` function. It starts each execution, and dead-letters a loop that has failed."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from fanfold.contract.codec import as_payload, dumps, json_or_text
from fanfold.contract.errors import Refused, describe_response, error_code
from fanfold.contract.message import DROPPED, FAILED, Message, Recovery, decode
from fanfold.contract.steering import Drop
from fanfold.contract.tasks import MORE, RESUME, Cursor, task_of, with_task
from fanfold.delivery.invocation import Invocations
from fanfold.execution.outcomes import is_crash
from fanfold.execution.runner import Runner
from fanfold.execution.runtime import Runtime
from fanfold.execution.work import each_alone
from fanfold.gathered import pages
from fanfold.lists import saved as lists
from fanfold.lists.loading import Loading
from fanfold.loop.progress import Progress
from fanfold.transport.services import Failures


def start(runtime: Runtime) -> Callable[[Any], Any]:
    invocations = Invocations(Runner(LoopLoading(runtime)))

    def handle(event: Any) -> Any:
        match event:
            case {"_fanfold": {"task": {"status": _}}}:
                # The state machine, or a redrive, is calling. An error is theirs to retry.
                return _follow_cursor(runtime, decode(event, runtime.context.aws_request_id))
        return invocations.handle(event)

    return handle


class LoopLoading(Loading):
    """Saves the list, or with `until` the first state, and starts the first execution."""

    def produce(self, message: Message, result: Callable[[], Any]) -> Message:
        progress = Progress(self.runtime, message)
        if progress.config.until is None:
            return super().produce(message, result)
        self.claim_id(message)
        [first] = progress.entries(0, 1) or [progress.record(self._first_state(result))]
        return message.ended(DROPPED) if first.kind == DROPPED else message._replace(payload={})

    def _first_state(self, result: Callable[[], Any]) -> pages.Entry:
        try:
            state = as_payload(result())
        except Drop:
            return pages.Entry(0, DROPPED)
        if state is None and self.runtime.wiring.handler:
            raise Refused("`load` must return the first state, but it returned None")
        return pages.member(0, state, self.runtime.objects)

    def hand_on(self, finished: Sequence[Message]) -> Failures:
        return each_alone(self._begin, finished)

    def _begin(self, message: Message) -> None:
        progress = Progress(self.runtime, message)
        if message.marker:
            progress.finish(progress.message._replace(marker=message.marker))
        else:
            _execute(progress, Cursor(total=message.payload.get("total", 0)))


def _follow_cursor(runtime: Runtime, message: Message) -> None:
    progress, cursor, started = Progress(runtime, message), task_of(message), runtime.cloud.now()
    assert isinstance(cursor, Cursor)
    outcome = "ok"
    if message.round:  # this very call was a dead letter, which its run has been told of
        to_finish = partial(runtime.sender.try_send, [runtime.peers["finish"]])
        runtime.runs.report(message, f"{runtime.wiring.component}.load", "", to_finish)
    if message.marker:  # an operator has dropped the loop's dead letter
        progress.finish(progress.message._replace(marker=message.marker))
    elif runtime.runs.is_cancelled(message.chain, afresh=True):
        outcome = DROPPED
        progress.finish(progress.message.ended(DROPPED))
    elif not cursor.has_failed:
        if cursor.status == RESUME:
            _tell_run(progress, cursor)
        _execute(progress, cursor._replace(leg=cursor.leg + 1), message.recovery)
    else:
        outcome = _after_failure(progress, cursor, message.recovery)
    runtime.log(message, runtime.cloud.now() - started, outcome=outcome)


def _after_failure(progress: Progress, cursor: Cursor, recovery: Recovery | None) -> str:
    """Give up, unless the worker's whole function crashed before it could call `on_error`."""
    position = _item_under_way(progress, cursor) if cursor.caught else None
    if position is not None and position != cursor.position:
        cursor, recovery = cursor._replace(position=position, attempts=0), None
    has_crashed = position is not None and is_crash(cursor.caught["Error"])
    if has_crashed and not recovery and progress.runtime.wiring.on_error_retries is not None:
        again = cursor._replace(leg=cursor.leg + 1, caught=None, attempts=cursor.attempts + 1)
        _execute(progress, again, Recovery(_error_of(cursor), again.attempts))
        return "ok"
    _give_up(progress, cursor, recovery)
    return "dead-lettered"


def _item_under_way(progress: Progress, cursor: Cursor) -> int | None:
    """A step that never returned has not moved the cursor, but has recorded what it finished."""
    config, sizes = progress.config, progress.runtime.cloud.sizes
    stop = cursor.position + config.items_per_step
    if config.until is None:
        stop = min(stop, sizes.positions(pages.Tally(*cursor.tally).pages, cursor.total).stop)
    offset = 0 if config.until is None else 1  # with `until`, entry 0 is the first state
    step = range(cursor.position, stop)
    return next((each for each in step if not progress.entries(each + offset, 1)), None)


def _execute(progress: Progress, cursor: Cursor, recovery: Recovery | None = None) -> None:
    try:
        progress.runtime.cloud.client("stepfunctions").start_execution(
            stateMachineArn=progress.config.machine,
            # A name can be used once, which makes a second start harmless.
            name=f"{progress.group}-{cursor.position}-{cursor.leg}-{cursor.redrives}",
            input=dumps(progress.state(cursor._replace(status=MORE, events=0), recovery)),
        )
    except Exception as error:
        if error_code(error) != "ExecutionAlreadyExists":
            raise


def _error_of(cursor: Cursor) -> str:
    if not cursor.caught:
        return cursor.error
    cause = json_or_text(cursor.caught.get("Cause") or "")
    is_reported = isinstance(cause, dict) and "errorMessage" in cause
    return describe_response(
        cause if is_reported else {"errorType": cursor.caught["Error"], "errorMessage": cause}
    )


def _give_up(progress: Progress, cursor: Cursor, recovery: Recovery | None) -> None:
    runtime, error = progress.runtime, _error_of(cursor)
    if cursor.caught and recovery:
        error = f"{recovery.error} (on_error failed too: {error})"
    letter = with_task(progress.message, cursor.resumed())._replace(payload=_item(progress, cursor))
    runtime.dead_letter(letter, error, queue=runtime.peers["worker_dlq"], function="worker")
    progress.finish(progress.message.ended(FAILED, f"{runtime.wiring.component}.worker: {error}"))
    _tell_run(progress, cursor, error)


def _tell_run(progress: Progress, cursor: Cursor, error: str = "") -> None:
    """Report that the loop has failed or, with no error, that it has been redriven."""
    runtime, loop = progress.runtime, progress.message._replace(round=cursor.redrives)
    place = f"{runtime.wiring.component}.worker"
    runtime.runs.report(loop, place, error, lambda markers: each_alone(progress.finish, markers))


def _item(progress: Progress, cursor: Cursor) -> Any:
    objects = progress.runtime.objects
    if progress.config.until is not None:
        return progress.entries(cursor.position, 1)[0].payload(objects)
    if cursor.position < cursor.total:
        return lists.read(objects, progress.group).item(cursor.position)
    return None
