"""A component's relay, whose queue holds the retries of its asynchronous functions.

The queue also gets Lambda's record of each invocation that crashed or never ran. For those, the
relay decides what the function could not.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from fanfold.contract.configs import RelayedFunction, StepConfig, read_config
from fanfold.contract.errors import Malformed, Refused
from fanfold.contract.message import DROPPED, FAILED, Message, is_ours
from fanfold.contract.storage import RELAY_KEY
from fanfold.contract.tasks import Resend, task_of
from fanfold.contract.wiring import Policy, Target
from fanfold.delivery.sqs_batch import SqsBatch
from fanfold.execution.outcomes import Failure, Later, decide, is_crash
from fanfold.execution.run_watch import RunWatch
from fanfold.execution.runner import Runner
from fanfold.execution.runtime import Runtime
from fanfold.execution.work import Work, each_alone
from fanfold.transport.envelopes import from_invocation
from fanfold.transport.services import Failures

# How long an event waits to be offered again to a function whose concurrency is 0.
_PAUSED_SECONDS = 5
_ANY_CALLER = StepConfig(subscribed=True, transform={})


def start(runtime: Runtime) -> Callable[[Any], Any]:
    runner = Runner(Relay(runtime))
    return lambda event: SqsBatch(runner).consume(event)


def describe_record(record: Mapping[str, Any]) -> str:
    """The cause in one of Lambda's failure records."""
    if response := record.get("responsePayload"):
        return Failure.reported(response).error
    return f"{record['requestContext']['condition']}: Lambda gave up on the event"


class Relay(Work):
    is_cancellable = False

    def give_up(self, message: Message, error: str, **details: Any) -> None:
        """A failure record has no chain of its own, so its dead letter takes its message's."""
        match message.payload:
            case {"requestContext": {"requestId": request_id}, "requestPayload": event}:
                with suppress(Malformed):
                    chain = from_invocation(event, request_id, _ANY_CALLER).chain
                    message = message if message.task else message._replace(chain=chain)
        super().give_up(message, error, **details)

    def hand_on(self, finished: Sequence[Message]) -> Failures:
        # It is read each time, because a deploy can add a step without restarting the relay.
        functions: dict[str, Any] = {}

        def relay(message: Message) -> None:
            functions.update(functions or self.runtime.objects.read(RELAY_KEY))
            if isinstance(task := task_of(message), Resend):
                target = Target(**functions[task.retry]["self"])
                self.runtime.sender.post(target, task.unwrap(message))
            else:
                name = message.payload["requestContext"]["functionArn"].split(":")[6]
                self._judge(name, RelayedFunction(**functions[name]), message.payload)

        return each_alone(relay, finished)

    def _judge(self, name: str, function: RelayedFunction[Any], record: Any) -> None:
        runtime, dlq = self.runtime, Target(**function.dlq)
        request_id, config = record["requestContext"]["requestId"], function.options
        event = record["requestPayload"]
        try:
            message = from_invocation(event, request_id, read_config(StepConfig, config))
        except Malformed:
            raw, error = Message(request_id, request_id, event), describe_record(record)
            runtime.dead_letter(raw, error, queue=dlq, function=function.name, raw=True)
            return
        failure = _failure_in(record, function, message)
        policy = Policy(**function.policy)
        verdict = (
            decide(policy, message, failure, runtime.cloud.chance())
            if failure
            else Later(message, _PAUSED_SECONDS)
        )
        if isinstance(verdict, Later):
            waiting = Resend.wrap(verdict.message, name)
            runtime.sender.post(runtime.peers["queue"], waiting, verdict.seconds)
            return
        this = Target(**function.self)
        runs = RunWatch(runtime.cloud, [this])
        if not (message.marker or message.alone or runs.admits(message)):
            runtime.sender.send([this], [message.ended(DROPPED)])
            return
        runtime.dead_letter(message, verdict.error, queue=dlq, function=function.name)
        # A marker skips the handler, and the function knows the way from there.
        place = f"{runtime.wiring.component}.{function.name}"
        if not (message.marker or message.alone):
            runtime.sender.send([this], [message.ended(FAILED, f"{place}: {verdict.error}")])
        runs.report(message, place, verdict.error, partial(runtime.sender.try_send, [this]))


def _failure_in(record: Any, function: RelayedFunction[Any], message: Message) -> Failure | None:
    """None if the event never ran, and should simply wait."""
    response = record.get("responsePayload")
    condition = record["requestContext"]["condition"]
    if condition == "EventAgeExceeded":
        return None if function.patient else Failure(describe_record(record), is_final=True)
    if condition == "ZeroReservedConcurrency":
        return None
    failure = Failure.reported(response) if response else Failure(describe_record(record))
    # A function raises its handler's error only after a direct call, whose caller may be waiting.
    is_direct_call = bool(function.options.get("steps")) and not is_ours(record["requestPayload"])
    ran_handler = not (message.marker or message.is_result or message.task)
    is_final = failure.kind in (Refused.__name__, *function.policy.get("never_retry", ()))
    return failure._replace(
        is_final=failure.is_final or is_final,
        by_handler=ran_handler and (is_crash(failure.kind) or is_direct_call),
    )
