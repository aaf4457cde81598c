"""The handler of a `When`, which the reducer calls and waits for."""

from typing import Any

from fanfold.contract.errors import Drop
from fanfold.contract.message import DROPPED, decode
from fanfold.execution.current import Handling
from fanfold.execution.runtime import Runtime


def handle(runtime: Runtime, event: Any) -> Any:
    message = runtime.open(decode(event, runtime.context.aws_request_id))
    with runtime.logging(message) as line, Handling(runtime, message):
        try:
            return bool(
                runtime.host.run(
                    lambda: runtime.handler(message.payload["event"], message.payload["stored"]),
                    runtime.wiring.timeout,
                )
            )
        except Drop:
            line["outcome"] = DROPPED
            return DROPPED
