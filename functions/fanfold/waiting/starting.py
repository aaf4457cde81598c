"""The `start` function of a `Callback`. It begins the outside job, and deals with every failure."""

from collections.abc import Callable, Sequence
from typing import Any

from fanfold.contract.codec import as_payload, dumps, size
from fanfold.contract.configs import TimersConfig
from fanfold.contract.errors import Failed, Refused
from fanfold.contract.limits import ENTRY_BYTES
from fanfold.contract.message import Message
from fanfold.contract.tasks import Settle, with_task
from fanfold.delivery.sqs_batch import SqsBatch
from fanfold.delivery.timers import Timers
from fanfold.execution.current import current
from fanfold.execution.handler import Call
from fanfold.execution.outcomes import Outcome
from fanfold.execution.runner import Runner
from fanfold.execution.runtime import Runtime
from fanfold.execution.work import Work, each_alone
from fanfold.transport.services import Failures
from fanfold.waiting.tokens import DEADLINE_PASSED, Tokens, Waiting


def start(runtime: Runtime) -> Callable[[Any], Any]:
    runner = Runner(Starting(runtime))
    return lambda event: SqsBatch(runner).consume(event)


class _TooLate(Failed, Refused):
    """The deadline has passed while `start` was still being retried."""


class Starting(Work):
    """A finished message with a token is to wait. One without holds the result of a `Fallback`."""

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._deadline, group, role = runtime.config(TimersConfig)
        answers = runtime.peers["answers"]
        self._tokens = Tokens(runtime.cloud, answers)
        self._timers = Timers(runtime, answers, runtime.peers["answers_dlq"], group, role)

    def call(self, messages: Sequence[Message], call: Call) -> list[Outcome]:
        [message] = messages
        given, row = as_payload(message.payload), self._tokens.issue(message, self._deadline)
        if "waiting" in row:  # a duplicate, whose job has begun already
            started = self._tokens.waiting(row).started
        elif "outcome" not in row and self.runtime.cloud.now() * 1000 > row["due"]:
            raise _TooLate(DEADLINE_PASSED)
        else:
            current().token = row["token"]
            started = as_payload(call.result_for(message.payload))
        payload = {"given": given, "started": started}
        return [message.afresh()._replace(payload=payload, token=row["token"], is_result=True)]

    def produce(self, message: Message, result: Callable[[], Any]) -> Message:
        """A `Fallback` stands in for the answer, unless a real one has come."""
        started, answer = message.payload, as_payload(result())
        if row := self._tokens.of(message):
            row = self._tokens.answer(row, answer)
            answer = self._tokens.result(row) if self._tokens.has_result(row) else answer
            started = self._tokens.waiting(row).started if "waiting" in row else started
        payload = {"input": started, "result": answer}
        return message.afresh()._replace(payload=payload, token="", is_result=True)

    def hand_on(self, finished: Sequence[Message]) -> Failures:
        return each_alone(self._pass, finished)

    def give_up(self, message: Message, error: str, **details: Any) -> None:
        if not (message.marker or message.is_result):
            details |= self._close(message, error)
            message = message._replace(token="")
        super().give_up(message, error, **details)

    def log_fields(self, finished: Message) -> dict[str, Any]:
        return {} if finished.token else {"outcome": "fallback"}

    def _pass(self, message: Message) -> None:
        if message.token and not message.marker:
            self._wait(message)
            return
        if message.marker:
            self._close(message, "Dropped: the message ended before its job had begun")
        for error in super().hand_on([message]).values():
            raise error

    def _wait(self, message: Message) -> None:
        given = message._replace(payload=message.payload["given"])
        row = self._tokens.hold(message, Waiting(given, message.payload["started"]))
        if row is None:
            raise Refused("the callback's token has expired")
        if "settled" not in row:
            timer = message.afresh()._replace(payload=None, is_result=False, attributes={})
            self._timers.set(
                with_task(timer, Settle(is_due=True)), row["due"] / 1000, message.token
            )
            self._tokens.ask_to_settle(row)

    def _close(self, message: Message, error: str) -> dict[str, Any]:
        """Refuse any later answer. One that came early is returned, to stay in the dead letter."""
        row = self._tokens.of(message)
        if row is None or not self._tokens.has_result(
            row := self._tokens.fail(row, error, waiting=None)
        ):
            return {}
        text = dumps(answer := self._tokens.result(row))
        if size(text) <= ENTRY_BYTES:
            return {"answer": answer}
        return {"stored_answer": self.runtime.objects.store(text)}
