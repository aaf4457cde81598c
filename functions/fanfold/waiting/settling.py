"""The `settle` function of a `Callback`, which acts on a token's outcome."""

from collections.abc import Callable, Sequence
from typing import Any

from fanfold.contract.errors import Refused
from fanfold.contract.message import Message, Recovery
from fanfold.contract.tasks import Settle, task_of
from fanfold.delivery.sqs_batch import SqsBatch
from fanfold.execution.runner import Runner
from fanfold.execution.runtime import Runtime
from fanfold.execution.work import Work, each_alone
from fanfold.transport.services import Failures
from fanfold.waiting.tokens import DEADLINE_PASSED, Tokens


def start(runtime: Runtime) -> Callable[[Any], Any]:
    runner = Runner(Settling(runtime))
    return lambda event: SqsBatch(runner).consume(event)


class Settling(Work):
    """A finished message holds a result, or a failure as its `recovery`, or else needs nothing."""

    keeps_results = False  # the token's row keeps it

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._tokens = Tokens(runtime.cloud, runtime.peers["queue"])

    def produce_without_handler(self, message: Message) -> Message:
        task, row = task_of(message), self._tokens.of(message)
        if not isinstance(task, Settle) or row is None or "waiting" not in row:
            raise Refused("the message names no token that is waiting; it may have expired")
        if task.is_due:
            row = self._tokens.fail(row, DEADLINE_PASSED)
        if "settled" in row or "outcome" not in row:
            return message
        waiting, started = self._tokens.waiting(row)
        if error := self._tokens.error(row):
            return waiting._replace(attempt=1, recovery=Recovery(error, 1))
        result = {"input": started, "result": self._tokens.result(row)}
        return waiting._replace(payload=result, attributes={}, is_result=True)

    def hand_on(self, finished: Sequence[Message]) -> Failures:
        return each_alone(self._pass, finished)

    def log_fields(self, finished: Message) -> dict[str, Any]:
        if finished.is_result:
            return {}
        return {"outcome": "unanswered" if finished.recovery else "settled before"}

    def _pass(self, message: Message) -> None:
        if message.recovery:
            # There it goes to `on_error` or to the DLQ, from which a redrive starts the job again.
            self.runtime.sender.post(self.runtime.peers["start"], message)
        elif message.marker or message.is_result:
            for error in super().hand_on([message]).values():
                raise error
        if message.recovery or message.is_result:
            self._tokens.mark_settled(message.token)
