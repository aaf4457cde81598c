"""A handler behind a queue."""

from typing import Any

from fanfold.contract.errors import Drop
from fanfold.contract.message import DROPPED, Message
from fanfold.execution.runtime import Runtime
from fanfold.steps.intake import from_fanout
from fanfold.transport.sqs_batch import Batch


def handle(runtime: Runtime, event: Any) -> Any:
    def work(message: Message) -> Message:
        if message.marker:
            return runtime.leave(message, marker=message.marker)
        message = from_fanout(runtime, message)
        try:
            return runtime.leave(message, runtime.call_apart(message))
        except Drop:
            return runtime.leave(message, marker=message.mark(DROPPED))

    return Batch(runtime, work, runtime.wiring.to).consume(event)
