"""A function behind a queue: a worker, or an intake that passes a trigger's messages on."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fanfold.contract.configs import StepConfig, WorkerConfig
from fanfold.contract.errors import Refused
from fanfold.contract.failure import Failure
from fanfold.contract.kinds import DROPPED
from fanfold.contract.message import Message
from fanfold.contract.steering import Drop, Fail, reason_for
from fanfold.delivery.broadcasts import as_plain, for_handler
from fanfold.delivery.sqs_batch import SqsBatch
from fanfold.execution.handler import Call
from fanfold.execution.outcomes import Outcome
from fanfold.execution.runner import Runner
from fanfold.execution.runtime import Runtime
from fanfold.execution.work import Work
from fanfold.transport.envelopes import from_invocation


def start(runtime: Runtime) -> Callable[[Any], Any]:
    consume = _consumer(runtime)

    def handle(event: Any) -> Any:
        match event:
            case {"_fanfold": _} | {"Records": [{"Sns": _}]}:
                # A fan-out's worker is still invoked like this while an update gives it a buffer.
                request, config = runtime.context.aws_request_id, StepConfig(subscribed=True)
                runtime.sender.post(runtime.peers["queue"], from_invocation(event, request, config))
                return None
        return consume(event)

    return handle


def _consumer(runtime: Runtime) -> Callable[[Any], Any]:
    config = runtime.config(WorkerConfig)
    if runtime.wiring.items_in_flight > 1:
        from fanfold.delivery.overlapping_batch import OverlappingBatch
        from fanfold.execution.flight_runner import FlightRunner

        overlapping = FlightRunner(Worker(runtime))
        return lambda event: OverlappingBatch(overlapping, config.queues).consume(event)
    runner = Runner((BatchWorker if config.batch else Worker)(runtime))
    return lambda event: SqsBatch(runner, config.queues).consume(event)


class Worker(Work):
    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        config = runtime.config(WorkerConfig)
        self.batch = config.batch
        self._fanouts = config.fanouts

    def admit(self, message: Message) -> Message:
        admit = for_handler if self.runtime.wiring.handler else as_plain
        return admit(self.runtime, message, self._fanouts)

    def give_up(self, message: Message, failure: Failure) -> None:
        """After a crash the message is as it was delivered, but its run knows it as admitted."""
        super().give_up(self.admit(message) if self.runtime.runs.is_on else message, failure)


class BatchWorker(Worker):
    """Its handler is an `ff.Batch`, which takes a list of payloads."""

    def call(self, messages: Sequence[Message], call: Call) -> list[Outcome]:
        payloads = [message.payload for message in messages]
        returned = call(list(payloads))
        results = payloads if returned is None else returned
        results = list(results) if isinstance(results, Iterator) else results
        if not isinstance(results, list | tuple) or len(results) != len(messages):
            found = len(results) if isinstance(results, list | tuple) else type(results).__name__
            raise Fail(
                f"an ff.Batch must return nothing, or a list with one result for each of its "
                f"{len(messages)} payloads, but it returned {found}"
            )
        return [self._outcome(*each) for each in zip(messages, results, strict=True)]

    def _outcome(self, message: Message, result: Any) -> Outcome:
        if isinstance(result, type) and issubclass(result, Exception):
            result = result()
        if isinstance(result, Drop):
            return message.ended(DROPPED, reason_for(result))
        if not isinstance(result, Exception):
            try:
                return self.produce(message, lambda: result)
            except Refused as error:
                result = error
        self.runtime.host.raised(message, result)
        return Failure.of(result, self.runtime.wiring.never_retry, by_handler=True)
