"""The function of a `Delay`. A message visits it once to set its timer, and once to go on."""

from collections.abc import Callable, Sequence
from typing import Any

from fanfold.contract.configs import TimersConfig
from fanfold.contract.message import Message
from fanfold.contract.tasks import Wake, task_of, with_task
from fanfold.delivery.sqs_batch import SqsBatch
from fanfold.delivery.timers import Timers
from fanfold.execution.runner import Runner
from fanfold.execution.runtime import Runtime
from fanfold.execution.work import Work, each_alone
from fanfold.transport.services import Failures


def start(runtime: Runtime) -> Callable[[Any], Any]:
    runner = Runner(Delaying(runtime))
    return lambda event: SqsBatch(runner).consume(event)


class Delaying(Work):
    """A finished message that still has its `Wake` task goes to a timer, and any other to `to`."""

    keeps_results = False

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._seconds, group, role = runtime.config(TimersConfig)
        self._timers = Timers(runtime, runtime.peers["queue"], runtime.peers["dlq"], group, role)

    def produce_without_handler(self, message: Message) -> Message:
        now, task = self.runtime.cloud.now(), task_of(message)
        wake = task if isinstance(task, Wake) else Wake(now + self._seconds)
        return with_task(message, wake if now < wake.due else None)

    def hand_on(self, finished: Sequence[Message]) -> Failures:
        return each_alone(self._pass, finished)

    def log_fields(self, finished: Message) -> dict[str, Any]:
        return {"outcome": "waiting"} if finished.task else {}

    def _pass(self, message: Message) -> None:
        task = task_of(message)
        if isinstance(task, Wake) and not message.marker:
            # The time is in the name, so that no two messages can ever share a timer.
            self._timers.set(message.afresh(), task.due, [message.id, task.due])
            return
        for error in super().hand_on([message]).values():
            raise error
