"""A component's asynchronously invoked functions, and where their failures go."""

from dataclasses import replace
from typing import Any

import pulumi_aws as aws
from pulumi import Input

from fanfold.contract import limits
from fanfold.contract.names import RESERVED
from fanfold.contract.storage import RELAY_KEY
from pulumi_fanfold.resources.alarms import alarm
from pulumi_fanfold.resources.bucket import put_object
from pulumi_fanfold.resources.context import Context
from pulumi_fanfold.resources.dead_letters import dead_letter_queue, redrive_to
from pulumi_fanfold.resources.function import FunctionSpec, configure, create_function
from pulumi_fanfold.resources.queue_consumer import QUEUE_RETRIES, QueueConsumer
from pulumi_fanfold.wiring.grants import allow
from pulumi_fanfold.wiring.joins import Joins, any_remote_or_tolerant, is_tolerant
from pulumi_fanfold.wiring.outputs import concat, json_text, when_known
from pulumi_fanfold.wiring.targets import Target

RELAY = f"{RESERVED}relay"
_LEAST_MAX_AGE = 60


class AsyncFunctions:
    """A component adds each such function here. Its base class then calls `finish`."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self._retries: QueueConsumer | None = None
        self._relayed: list[tuple[Target, Target, dict[str, Any]]] = []

    def add(self, spec: FunctionSpec, joins: Input[Joins], *, timeout: int | None = None) -> Target:
        """`joins` are the `All`s that wait for what enters this function."""
        context, settings = self.context, spec.settings
        _check_max_age(f"{context.name}.{spec.key}", settings["max_age"])
        dlq = dead_letter_queue(context, spec.key)
        # Made whatever the settings, so that changing them never deletes a message.
        self._retries = self._retries or QueueConsumer(
            context,
            RELAY,
            context.settings.for_plumbing(RELAY, retries=QUEUE_RETRIES),
            timeout=60,
            dlq=dlq,
        )
        patient = bool(settings["concurrency"] and not settings["max_age"])
        many_retries = settings["retries"] > limits.LAMBDA_MAX_RETRIES
        relayed = many_retries or patient or any_remote_or_tolerant([joins])
        failures = self._retries.queue if relayed else dlq
        spec = replace(
            spec,
            grants=[*spec.grants, allow("sqs:SendMessage", failures.arn)],
            recursive=spec.recursive or relayed,
        )
        function = create_function(
            context, spec, timeout=timeout or settings["timeout"], reserved=settings["concurrency"]
        )
        configure(
            context,
            spec.key,
            aws.lambda_.FunctionEventInvokeConfig,
            function,
            maximum_retry_attempts=0 if many_retries else settings["retries"],
            maximum_event_age_in_seconds=settings["max_age"] or limits.LAMBDA_MAX_EVENT_AGE,
            destination_config={"on_failure": {"destination": failures.arn}},
        )
        alarm(
            context,
            (spec.key, "undelivered"),
            "AWS/Lambda",
            "DestinationDeliveryFailures",
            {"FunctionName": function.name},
            f"Lambda could not keep a failure of {spec.key}",
            "status",
        )
        target = replace(context.function_target(spec.key), joins=joins)
        redrive_to(context, spec.key, target)
        if relayed:
            description = {
                "name": spec.key,
                "options": spec.options,
                "retries": settings["retries"] if many_retries else 0,
                "patient": patient,
                "tolerant": when_known(is_tolerant, joins),
            }
            self._relayed.append((target, context.queue_target(dlq), description))
        return target

    def finish(self) -> None:
        if not (self._relayed and self._retries):
            return
        context = self.context
        described = [
            {**description, "self": function.wired, "dlq": dlq.wired}
            for function, dlq, description in self._relayed
        ]
        by_name = when_known(lambda fs: {f["self"]["arn"].split(":")[6]: f for f in fs}, described)
        table = put_object(context, RELAY_KEY, content=json_text(by_name))
        grants = [
            allow("s3:GetObject", concat(context.bucket.arn, "/", RELAY_KEY)),
            *(function.grant + dlq.grant for function, dlq, _ in self._relayed),
        ]
        settings = self._retries.settings
        spec = FunctionSpec(RELAY, "relay", settings, grants=grants, recursive=True, item_timeout=0)
        self._retries.consume(spec, after=[table])


def _check_max_age(subject: str, max_age: int | None) -> None:
    if max_age and not _LEAST_MAX_AGE <= max_age <= limits.LAMBDA_MAX_EVENT_AGE:
        raise ValueError(
            f"{subject}: max_age is {max_age} seconds, but Lambda holds an event for "
            f"{_LEAST_MAX_AGE} seconds to 6 hours. For longer, use a worker behind a queue."
        )
