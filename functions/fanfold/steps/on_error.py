"""A component's `on_error`, which a function calls and waits for after a last failed attempt."""

from collections.abc import Callable, Sequence
from typing import Any

from fanfold.contract.codec import as_payload, loads
from fanfold.contract.message import Message, decode
from fanfold.contract.steering import Fallback
from fanfold.contract.tasks import Report, task_of, with_task
from fanfold.execution.asking import ANSWER_BYTES, Answerer, returning_errors
from fanfold.execution.handler import Call
from fanfold.execution.outcomes import Outcome
from fanfold.execution.runtime import Runtime


def start(runtime: Runtime) -> Callable[[Any], Any]:
    answerer = Answerer(runtime, _call)

    def handle(event: Any) -> Any:
        """A message with the fallback or with a drop's marker, or None to dead-letter."""
        message = runtime.open(decode(event, runtime.context.aws_request_id))
        verdict = answerer.answer(_with_report(message))
        if not (verdict.marker or verdict.is_result):
            return None
        # Well under the limit, because Lambda writes the answer again, with its own escapes.
        return loads(runtime.sender.body(runtime.peers["self"], verdict, ANSWER_BYTES // 6))

    return returning_errors(handle)


def _with_report(message: Message) -> Message:
    task = task_of(message)
    if not (isinstance(task, Report) and message.recovery):
        return message  # a dead letter of format 1, whose payload is the report
    kind, _, cause = message.recovery.error.partition(": ")
    report = {"error": kind, "cause": cause, "input": message.payload, "step": task.step}
    return with_task(message, None)._replace(payload=report)


def _call(messages: Sequence[Message], call: Call) -> list[Outcome]:
    [message] = messages
    returned = call(message.payload)
    if isinstance(returned, Fallback):
        return [message._replace(payload=as_payload(returned.value), is_result=True)]
    return [message._replace(payload=None)]
