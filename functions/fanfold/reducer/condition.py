"""The handler of a `When`, which the reducer calls and waits for."""

from collections.abc import Callable, Sequence
from typing import Any

from fanfold.contract.message import DROPPED, Message, decode
from fanfold.execution.asking import Answerer, returning_errors
from fanfold.execution.handler import Call
from fanfold.execution.outcomes import Outcome
from fanfold.execution.runtime import Runtime


def start(runtime: Runtime) -> Callable[[Any], Any]:
    answerer = Answerer(runtime, _call)

    def handle(event: Any) -> Any:
        verdict = answerer.answer(runtime.open(decode(event, runtime.context.aws_request_id)))
        return DROPPED if verdict.marker else verdict.payload

    return returning_errors(handle)


def _call(messages: Sequence[Message], call: Call) -> list[Outcome]:
    [message] = messages
    closes = call(message.payload["event"], message.payload["stored"])
    return [message._replace(payload=bool(closes))]
