"""The handler of a `When`, which the reducer calls and waits for."""

from collections.abc import Callable, Sequence
from typing import Any

from fanfold.contract.failure import Failure
from fanfold.contract.formats import decode
from fanfold.contract.kinds import DROPPED
from fanfold.contract.message import Message
from fanfold.execution.asking import Answerer, as_answer
from fanfold.execution.handler import Call
from fanfold.execution.outcomes import Outcome
from fanfold.execution.runtime import Runtime


def start(runtime: Runtime) -> Callable[[Any], Any]:
    answerer = Answerer(runtime, _call)

    def handle(event: Any) -> Any:
        verdict = answerer.answer(runtime.open(decode(event, runtime.context.aws_request_id)))
        if isinstance(verdict, Failure):
            return as_answer(verdict)
        return DROPPED if verdict.signal else verdict.payload

    return handle


def _call(messages: Sequence[Message], call: Call) -> list[Outcome]:
    [message] = messages
    closes = call(message.payload["event"], message.payload["stored"])
    return [message.finished(bool(closes))]
