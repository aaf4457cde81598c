"""A component's `on_error`, which a function calls and waits for after a last failed attempt."""

from collections.abc import Callable, Sequence
from typing import Any

from fanfold.contract.codec import as_payload, loads
from fanfold.contract.failure import Failure
from fanfold.contract.formats import decode
from fanfold.contract.kinds import Payload
from fanfold.contract.message import Message
from fanfold.contract.steering import Fallback
from fanfold.contract.tasks import Report
from fanfold.execution.asking import ANSWER_BYTES, Answerer, as_answer
from fanfold.execution.current import edited_route
from fanfold.execution.handler import Call
from fanfold.execution.outcomes import Outcome
from fanfold.execution.runtime import Runtime


def start(runtime: Runtime) -> Callable[[Any], Any]:
    answerer = Answerer(runtime, _call)

    def handle(event: Any) -> Any:
        """A message with the fallback or with a drop's marker, or None to dead-letter."""
        message = runtime.open(decode(event, runtime.context.aws_request_id))
        verdict = answerer.answer(_as_report(message))
        if isinstance(verdict, Failure):
            if isinstance(message.body, Report):
                return as_answer(verdict)
            raise verdict.as_error()  # nobody is waiting, so it must reach the relay
        if isinstance(verdict.body, Payload):
            return None
        # Well under the limit, because Lambda writes the answer again, with its own escapes.
        return loads(runtime.sender.body(runtime.peers["self"], verdict, ANSWER_BYTES // 6))

    return handle


def _as_report(message: Message) -> Message:
    if not isinstance(message.body, Report):
        return message  # a redriven dead letter of a loop's `on_error`, whose payload is the report
    step, failure, attempts, value = message.body
    report = {"error": failure.kind, "cause": failure.why, "input": value, "step": step}
    return message.with_body(Payload(report)).with_attempts(failed=attempts - 1)


def _call(messages: Sequence[Message], call: Call) -> list[Outcome]:
    [message] = messages
    returned = call(message.payload)
    if isinstance(returned, Fallback):
        return [edited_route(message).finished(as_payload(returned.value))]
    return [message.with_payload(None)]
