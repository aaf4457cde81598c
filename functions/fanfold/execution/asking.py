"""Invokes a function of the same component, such as `on_error`, and waits for its answer."""

from collections.abc import Callable
from typing import Any

from fanfold.contract.codec import json_or_text, size
from fanfold.contract.errors import Refused
from fanfold.contract.limits import KB, SYNC_BYTES
from fanfold.contract.message import Message
from fanfold.contract.wiring import Target
from fanfold.execution.caller import Caller, Job
from fanfold.execution.outcomes import NO_TURN, Failure
from fanfold.execution.pace import Pace
from fanfold.execution.runtime import Runtime

ANSWER_BYTES = SYNC_BYTES - 64 * KB
_FAILED = "_fanfold_failure"


def ask(runtime: Runtime, function: Target, message: Message) -> Any:
    """The function's answer, or the `Failure` that it ended with."""
    body = runtime.sender.body(function, message._replace(alone=True), ANSWER_BYTES)
    if size(body) > ANSWER_BYTES:
        raise Refused(f"the payloads exceed the 6 MB that {function.arn} can be given")
    response = runtime.cloud.client("lambda", function.region).invoke(
        FunctionName=function.arn, Payload=body
    )
    answer = json_or_text(response["Payload"].read().decode())
    if isinstance(answer, dict) and _FAILED in answer:
        return Failure.reported(answer[_FAILED])
    return Failure.reported(answer) if "FunctionError" in response else answer


def returning_errors(serve: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Lambda logs the text of an error that is raised, and that text may quote the payload.

    An asker of format 1 does not set `alone`, and would take a returned error for an answer.
    """

    def handle(event: Any) -> Any:
        try:
            return serve(event)
        except Exception as error:
            match event:
                case {"_fanfold": {"alone": True}}:
                    report = {"errorType": type(error).__name__, "errorMessage": str(error)}
                    return {_FAILED: report}
            raise

    return handle


class Answerer:
    """The other side of `ask`. Whoever asks does the retrying, so a failure is raised."""

    def __init__(self, runtime: Runtime, job: Job) -> None:
        self._runtime = runtime
        self._caller = Caller(runtime, job)
        self._pace = Pace(runtime) if runtime.wiring.rate else None

    def answer(self, message: Message) -> Message:
        runtime, started = self._runtime, self._runtime.cloud.now()
        answer = self._caller.prepare() or self._no_turn() or self._caller.call([message])
        outcome = answer[0] if isinstance(answer, list) else answer
        seconds = runtime.cloud.now() - started
        if isinstance(outcome, Failure):
            runtime.log(message, seconds, outcome="failed", error=outcome.kind)
            raise outcome.as_error()
        assert isinstance(outcome, Message)
        runtime.log(message, seconds, outcome=outcome.marker.kind if outcome.marker else "ok")
        return outcome

    def _no_turn(self) -> Failure | None:
        return NO_TURN if self._pace and not self._pace.wait_for_turn() else None
