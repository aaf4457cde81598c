"""A loop's `load` function: starts a run, its successors and its redrives, and records failure."""

from typing import Any

from fanfold.contract.codec import dumps, json_or_text
from fanfold.contract.errors import Drop, describe_response, error_code
from fanfold.contract.message import DROPPED, FAILED, Message
from fanfold.execution.runtime import Runtime
from fanfold.gathered import pages
from fanfold.lists import saved as lists
from fanfold.lists.loading import first_state, saved_list
from fanfold.loop.progress import MORE, Cursor, Run


def handle(runtime: Runtime, event: Any) -> None:
    message = runtime.receive(event)
    if message is None:
        return
    run = Run(runtime, message)
    with runtime.logging(message) as line:
        if message.marker:
            runtime.sender.send([runtime.peers["finish"]], [message])
        elif "status" not in message.task:
            if not _begin(run, message):
                line["outcome"] = DROPPED
                dropped = run.message._replace(marker=message.mark(DROPPED))
                runtime.sender.send([runtime.peers["finish"]], [dropped])
        elif (cursor := Cursor(**message.task)).has_failed:
            line["outcome"] = "dead-lettered"
            _give_up(run, cursor)
        else:
            _execute(run, cursor._replace(leg=cursor.leg + 1))


def _begin(run: Run, message: Message) -> bool:
    """Start the run, unless `load` drops the message."""
    if run.until is None:
        saved = saved_list(run.runtime, message, run.group)
        dropped, total = saved.dropped, saved.total
    else:
        [first] = run.entries(0, 1) or [run.record(_first_entry(run.runtime, message))]
        dropped, total = first.kind == DROPPED, 0
    if not dropped:
        _execute(run, Cursor(total=total))
    return not dropped


def _first_entry(runtime: Runtime, message: Message) -> pages.Entry:
    try:
        return pages.member(0, first_state(runtime, message), runtime.objects)
    except Drop:
        return pages.Entry(0, DROPPED)


def _execute(run: Run, cursor: Cursor) -> None:
    try:
        run.runtime.cloud.client("stepfunctions").start_execution(
            stateMachineArn=run.runtime.options["machine"],
            # A name can be used once, which makes a second start harmless.
            name=f"{run.group}-{cursor.position}-{cursor.leg}-{cursor.redrives}",
            input=dumps(run.state(cursor._replace(status=MORE, events=0))),
        )
    except Exception as error:
        if error_code(error) != "ExecutionAlreadyExists":
            raise


def _give_up(run: Run, cursor: Cursor) -> None:
    runtime = run.runtime
    error = cursor.error
    if cursor.caught:
        cause = json_or_text(cursor.caught.get("Cause") or "")
        reported = isinstance(cause, dict) and "errorMessage" in cause
        error = describe_response(
            cause if reported else {"errorType": cursor.caught["Error"], "errorMessage": cause}
        )
    item = _item_at(run, cursor)
    letter = run.message._replace(payload=item, task=cursor.resumed()._asdict())
    runtime.dead_letter(letter, error, queue="worker_dlq", function="worker")
    marker = run.message.mark(FAILED, f"{runtime.wiring.component}.worker: {error}")
    runtime.sender.send([runtime.peers["finish"]], [run.message._replace(marker=marker)])
    if "on_error" in runtime.peers:
        kind, _, cause = error.partition(": ")
        report = runtime.leave(run.message, {"error": kind, "cause": cause, "input": item})
        runtime.sender.post(runtime.peers["on_error"], report._replace(scopes=()))


def _item_at(run: Run, cursor: Cursor) -> Any:
    if run.until is not None:
        return run.entries(cursor.position, 1)[0].payload(run.runtime.objects)
    if cursor.position < cursor.total:
        return lists.read(run.runtime.objects, run.group).item(cursor.position)
    return None
