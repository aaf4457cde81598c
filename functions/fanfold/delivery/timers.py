"""Brings a message back to a function's own queue at a given time."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from fanfold.contract.codec import digest
from fanfold.contract.errors import error_code, raise_first
from fanfold.contract.formats import identity
from fanfold.contract.limits import KB, SQS_MAX_DELAY
from fanfold.contract.message import Message
from fanfold.execution.runtime import Runtime
from fanfold.transport.services import Failures

# Scheduler takes 256 KB, and an escape can make one character into six.
_INPUT_BYTES = 32 * KB
_OVER_QUOTA = ("ThrottlingException", "ServiceQuotaExceededException")


class Timers:
    """A short wait is SQS's own delay. A long one is a job in the component's schedule group.

    A message may come back early, and its reader must then set the timer again.
    """

    def __init__(self, runtime: Runtime, group: str, role: str) -> None:
        self._runtime = runtime
        self._queue = runtime.peers["queue"]
        self._dlq = runtime.peers["dlq"]
        self._group = group
        self._role = role

    def set(self, message: Message, due: float) -> None:
        raise_first(self.try_set([message], lambda _: due))

    def try_set(self, messages: Sequence[Message], due_of: Callable[[Message], float]) -> Failures:
        """Set a timer for each message, and say which could not be set."""
        failures: Failures = {}
        by_delay: dict[int, dict[int, Message]] = defaultdict(dict)
        for number, message in enumerate(messages):
            due = due_of(message)
            if (delay := self._seconds_until(due)) <= SQS_MAX_DELAY:
                by_delay[delay][number] = message
                continue
            try:
                self._schedule(message, due)
            except Exception as error:
                if error_code(error) in _OVER_QUOTA:
                    # Scheduler may take only 250 jobs a second, so a large fan-out would use up
                    # its retries. Waiting in the queue uses none, and spreads the requests out.
                    pause = math.ceil(SQS_MAX_DELAY * self._runtime.cloud.chance())
                    by_delay[pause][number] = message
                else:
                    failures[number] = error
        for delay, together in by_delay.items():
            failures |= self._runtime.sender.transport(self._queue).send(together, delay)
        return failures

    def _seconds_until(self, due: float) -> int:
        return max(0, math.ceil(due - self._runtime.cloud.now()))

    def _schedule(self, message: Message, due: float) -> None:
        body = self._runtime.sender.body(self._queue, message, _INPUT_BYTES)
        try:
            self._runtime.cloud.client("scheduler").create_schedule(
                # Setting the same timer again finds its name taken, and does nothing.
                Name=digest(*identity(message)[:2], due, *(message.given_id or ())),
                GroupName=self._group,
                ScheduleExpression=f"at({datetime.fromtimestamp(math.ceil(due), UTC):%FT%T})",
                FlexibleTimeWindow={"Mode": "OFF"},
                ActionAfterCompletion="DELETE",
                Target={
                    "Arn": self._queue.arn,
                    "RoleArn": self._role,
                    # Scheduler would replace a keyword such as <aws.scheduler.attempt-number>.
                    "Input": body.replace("<", "\\u003c"),
                    "DeadLetterConfig": {"Arn": self._dlq.arn},
                },
            )
        except Exception as error:
            if error_code(error) != "ConflictException":
                raise
