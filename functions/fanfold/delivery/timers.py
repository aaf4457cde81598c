"""Brings a message back to a function's own queue at a given time, and never sooner."""

import math
from datetime import UTC, datetime

from fanfold.contract.codec import digest
from fanfold.contract.errors import error_code
from fanfold.contract.limits import SQS_MAX_DELAY
from fanfold.contract.message import Message
from fanfold.contract.wiring import Target
from fanfold.execution.runtime import Runtime

# Scheduler takes 256 KB, and this leaves room for its escapes.
_INPUT_BYTES = 32 * 1024


class Timers:
    """A short wait is SQS's own delay. A long one is a job in the component's schedule group."""

    def __init__(self, runtime: Runtime, queue: Target, dlq: Target, group: str, role: str) -> None:
        self._runtime = runtime
        self._queue = queue
        self._dlq = dlq
        self._group = group
        self._role = role

    def set(self, message: Message, due: float, name: object) -> None:
        """Setting a long timer again under the same `name` does nothing."""
        runtime = self._runtime
        delay = max(0, math.ceil(due - runtime.cloud.now()))
        if delay <= SQS_MAX_DELAY:
            runtime.sender.post(self._queue, message, delay)
            return
        try:
            runtime.cloud.client("scheduler").create_schedule(
                Name=digest(name),
                GroupName=self._group,
                ScheduleExpression=f"at({datetime.fromtimestamp(math.ceil(due), UTC):%FT%T})",
                FlexibleTimeWindow={"Mode": "OFF"},
                ActionAfterCompletion="DELETE",
                Target={
                    "Arn": self._queue.arn,
                    "RoleArn": self._role,
                    # Scheduler would replace a keyword such as <aws.scheduler.attempt-number>.
                    "Input": runtime.sender.body(self._queue, message, _INPUT_BYTES).replace(
                        "<", "\\u003c"
                    ),
                    "DeadLetterConfig": {"Arn": self._dlq.arn},
                },
            )
        except Exception as error:
            if error_code(error) != "ConflictException":
                raise
