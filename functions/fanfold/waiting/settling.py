"""The `settle` function of a `Callback`, which acts on a token's outcome.

Each of its messages is a request to look at one token. If the token has no outcome yet, the
request goes to a timer, and comes back at the deadline.
"""

from collections.abc import Callable, Sequence
from typing import Any, cast

from fanfold.contract.configs import TimersConfig
from fanfold.contract.errors import Refused
from fanfold.contract.formats import read_failure
from fanfold.contract.kinds import DROPPED, Marker, Payload, Recovery, Result, Status
from fanfold.contract.message import Message
from fanfold.contract.tasks import Settle
from fanfold.delivery.sqs_batch import SqsBatch
from fanfold.delivery.timers import Timers
from fanfold.execution.runner import Runner
from fanfold.execution.runtime import Runtime
from fanfold.execution.work import Work, each_alone
from fanfold.transport.services import Failures
from fanfold.waiting.sorting import Way, each_its_way
from fanfold.waiting.tokens import WAS_DROPPED, Tokens


def start(runtime: Runtime) -> Callable[[Any], Any]:
    runner = Runner(Settling(runtime))
    return lambda event: SqsBatch(runner).consume(event)


class Settling(Work):
    keeps_results = False  # the token's row keeps it

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        _, group, role = runtime.config(TimersConfig)
        self._timers = Timers(runtime, group, role)
        self._tokens = Tokens(runtime.cloud, runtime.peers["queue"])

    def produce_without_handler(self, message: Message) -> Message:
        tokens, task = self._tokens, message.body
        token = tokens.find(message)
        if not (isinstance(task, Settle) and token and token.is_waiting):
            raise Refused("the message names no token that is waiting; it may have expired")
        token = tokens.fail_if_due(token)
        if not token.outcome:
            return message.afresh().with_attempts(round=0)
        if not tokens.claim(token, task.request):
            return message.with_body(Payload())
        if token.error:
            failed = Recovery(tokens.given(token), read_failure(token.error), attempts=1)
            return token.envelope.with_body(failed).with_attempts(failed=1)
        result = {"input": tokens.started(token), "result": tokens.result(token)}
        return (
            token.envelope.finished(result)
            ._replace(attributes={})
            .with_attempts(reached=message.attempts.reached)
        )

    def hand_on(self, finished: Sequence[Message]) -> Failures:
        return each_its_way(self._way_of, finished)

    def log_fields(self, finished: Message) -> dict[str, Any]:
        outcomes = {Settle: "waiting", Recovery: "unanswered", Payload: "settled before"}
        return {"outcome": outcomes.get(type(finished.body), "ok")}

    def _way_of(self, finished: Message) -> Way:
        match finished.body:
            case Marker(kind) if kind == DROPPED:
                return self._drop
            case Marker() | Status() | Result():
                return super().hand_on
            case Recovery():
                return self._return_to_start
            case Settle():
                return self._sleep
        return _do_nothing

    def _drop(self, markers: Sequence[Message]) -> Failures:
        failures = each_alone(lambda each: self._tokens.close(each, WAS_DROPPED), markers)
        return failures | super().hand_on(markers)

    def _return_to_start(self, failed: Sequence[Message]) -> Failures:
        """`start` calls `on_error`, and has the DLQ from which a redrive starts a new job."""
        queue = self.runtime.sender.transport(self.runtime.peers["start"])
        return queue.send(dict(enumerate(failed)))

    def _sleep(self, requests: Sequence[Message]) -> Failures:
        return self._timers.try_set(requests, lambda request: cast(Settle, request.body).deadline)


def _do_nothing(requests: Sequence[Message]) -> Failures:
    return {}
