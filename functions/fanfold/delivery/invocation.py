"""Feeds an asynchronous invocation's event to the runner. Retries wait in the relay's queue."""

import json
import math
from typing import Any

from fanfold.contract.codec import dump_payload, dumps, size
from fanfold.contract.configs import StepConfig
from fanfold.contract.errors import raise_first
from fanfold.contract.failure import Failure
from fanfold.contract.formats import is_ours
from fanfold.contract.limits import ASYNC_BYTES, HOP_BYTES, KB, SQS_BYTES, SQS_MAX_DELAY, SYNC_BYTES
from fanfold.contract.message import Message
from fanfold.contract.names import function_name
from fanfold.contract.wiring import Target
from fanfold.execution.outcomes import NO_SLOT, Later
from fanfold.execution.runner import Runner
from fanfold.execution.runtime import Runtime
from fanfold.transport.envelopes import from_invocation, from_record, unpacked


class Invocations:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._runtime = runner.runtime
        self._config = runner.runtime.config(StepConfig)
        wiring = runner.runtime.wiring
        self._name = function_name(wiring.component, wiring.bucket, wiring.function)

    def handle(self, event: Any) -> Any:
        runtime = self._runtime
        if self._is_from_backlog(event):
            from fanfold.delivery.sqs_batch import SqsBatch

            return SqsBatch(self._runner).consume(event)
        if self._is_from_former_buffer(event):
            self._relay_records(event["Records"])
            return None
        message = from_invocation(event, runtime.context.aws_request_id, self._config)
        message = message.waiting_since(runtime.cloud.now())
        # Lambda loses a failure record that is too large, so such a payload moves to S3 first.
        is_bare = not (is_ours(event) or message.is_direct)
        is_exposed = is_bare and size(dumps(event)) > 2 * HOP_BYTES
        is_direct_call = bool(self._config.steps) and not is_ours(event)
        needs_a_slot = runtime.wiring.rate and self._runner.work.needs_handler(message)
        if needs_a_slot and not (message.is_direct and is_direct_call):
            runtime.sender.post(runtime.peers["queue"], message)
        elif is_exposed and "self" in runtime.peers:
            runtime.sender.post(runtime.peers["self"], message)
        elif is_direct_call:
            return self._answer(message, event)
        else:
            self._follow(self._runner.run(message))
        return None

    def _is_from_backlog(self, event: Any) -> bool:
        """A function with a `rate` keeps its backlog in a queue, and reads it at that rate."""
        match event:
            case {"_fanfold": _}:
                return False
            case {"Records": [{"eventSourceARN": arn}, *_]} if "queue" in self._runtime.peers:
                return bool(arn == self._runtime.peers["queue"].arn)
        return False

    def _is_from_former_buffer(self, event: Any) -> bool:
        """A fan-out's worker still reads its queues while an update takes its buffer away."""
        match event:
            case {"Records": [{"eventSource": "aws:sqs"}, *_]} if not is_ours(event):
                return self._config.subscribed
        return False

    def _relay_records(self, records: list[Any]) -> None:
        """Have the relay invoke this function for each item. An error brings the batch back."""
        items = (item for raw in records for item in unpacked(from_record(raw, trusted=True)))
        resends = {number: item.for_relay(self._name) for number, item in enumerate(items)}
        raise_first(self._runtime.sender.transport(self._runtime.peers["relay"]).send(resends))

    def _answer(self, message: Message, event: Any) -> Any:
        """Run a direct call, and return its result or raise its error.

        The caller may be waiting for either. If the invocation was asynchronous, Lambda sends the
        error to the relay.
        """
        from fanfold.delivery.notes import note_failure

        [attempt] = self._runner.attempt([message], may_linger=True)
        outcome = NO_SLOT if isinstance(attempt.outcome, Later) else attempt.outcome
        if isinstance(outcome, Failure):
            self._runtime.log(message, attempt.seconds, outcome="failed", error=outcome.kind)
            if _would_be_lost(event):
                self._runner.work.give_up(attempt.message, outcome)
            note_failure(self._runtime, self._runtime.context.aws_request_id, outcome)
            raise outcome.as_error()
        self._follow(*self._runner.conclude([attempt]))
        fits = message.is_direct or size(dump_payload(outcome.payload)) < SYNC_BYTES // 2
        return outcome.payload if fits else None

    def _follow(self, verdict: object) -> None:
        if isinstance(verdict, Exception):
            raise verdict
        if isinstance(verdict, Later):
            send_to_relay(self._runtime, self._runtime.peers["relay"], self._name, verdict)


def send_to_relay(runtime: Runtime, relay: Target, function: str, later: Later) -> None:
    """Have the relay invoke the function with the message, once its wait is over."""
    resend, delay = later.message.for_relay(function), min(later.seconds, SQS_MAX_DELAY)
    if delay and relay.holds_timers:
        # A delayed message would pass for a timer, which an update may delete. So the queue's
        # reader gets this one at once, and hides it until its time.
        resend, delay = resend.with_attempts(not_before=math.ceil(runtime.cloud.now() + delay)), 0
    runtime.sender.post(relay, resend, delay)


def _would_be_lost(event: Any) -> bool:
    """Whether it may have come asynchronously, yet is too large for Lambda's failure record."""
    return size(dumps(event)) <= ASYNC_BYTES and len(json.dumps(event)) > SQS_BYTES - 16 * KB
