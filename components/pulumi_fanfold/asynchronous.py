"""A component's asynchronously invoked functions, and where their failures go."""

from dataclasses import replace
from typing import Any

import pulumi_aws as aws
from pulumi import Input

from fanfold.contract import limits
from fanfold.contract.names import RESERVED
from fanfold.contract.storage import RELAY_KEY
from pulumi_fanfold import scopes
from pulumi_fanfold.failures import alarm, dead_letter_queue, redrive_to
from pulumi_fanfold.grants import allow
from pulumi_fanfold.inbox import QUEUE_RETRIES, Inbox
from pulumi_fanfold.outputs import concat, json_text, when_known
from pulumi_fanfold.parts import Parts
from pulumi_fanfold.scopes import Joins
from pulumi_fanfold.targets import Target
from pulumi_fanfold.worker import Job, configure, create_function

RELAY = f"{RESERVED}relay"
_LEAST_MAX_AGE = 60


class AsyncFunctions:
    """`add` each function, then `finish`."""

    def __init__(self, parts: Parts) -> None:
        self.parts = parts
        self._retries: Inbox | None = None
        self._relayed: list[tuple[Target, Target, dict[str, Any]]] = []

    def add(self, job: Job, joins: Input[Joins], *, timeout: int | None = None) -> Target:
        """`joins` are the `All`s that wait for what enters this function."""
        parts, settings = self.parts, job.settings
        _check_max_age(f"{parts.name}.{job.role}", settings.max_age)
        dlq = dead_letter_queue(parts, job.role)
        # Made whatever the settings, so that changing them never deletes a message.
        self._retries = self._retries or Inbox(
            parts, RELAY, parts.plumbing_settings(RELAY, retries=QUEUE_RETRIES), timeout=60, dlq=dlq
        )
        patient = bool(settings.concurrency and not settings.max_age)
        many_retries = settings.retries > limits.LAMBDA_MAX_RETRIES
        relayed = many_retries or patient or scopes.any_remote_or_tolerant([joins])
        failures = self._retries.queue if relayed else dlq
        job = replace(
            job,
            grants=[*job.grants, allow("sqs:SendMessage", failures.arn)],
            recursive=job.recursive or relayed,
        )
        function = create_function(
            parts, job, timeout=timeout or settings.timeout, reserved=settings.concurrency
        )
        configure(
            parts,
            job.role,
            aws.lambda_.FunctionEventInvokeConfig,
            function,
            maximum_retry_attempts=0 if many_retries else settings.retries,
            maximum_event_age_in_seconds=settings.max_age or limits.LAMBDA_MAX_EVENT_AGE,
            destination_config={"on_failure": {"destination": failures.arn}},
        )
        alarm(
            parts,
            (job.role, "undelivered"),
            "AWS/Lambda",
            "DestinationDeliveryFailures",
            {"FunctionName": function.name},
            f"Lambda could not keep a failure of {job.role}",
            "status",
        )
        target = replace(parts.function_target(job.role), joins=joins)
        redrive_to(parts, job.role, target)
        if relayed:
            description = {
                "name": job.role,
                "options": job.options,
                "retries": settings.retries if many_retries else 0,
                "patient": patient,
                "tolerant": when_known(scopes.is_tolerant, joins),
            }
            self._relayed.append((target, parts.queue_target(dlq), description))
        return target

    def finish(self) -> None:
        if not (self._relayed and self._retries):
            return
        parts = self.parts
        described = [
            {**description, "self": function.wired, "dlq": dlq.wired}
            for function, dlq, description in self._relayed
        ]
        by_name = when_known(lambda fs: {f["self"]["arn"].split(":")[6]: f for f in fs}, described)
        table = parts.object(RELAY_KEY, content=json_text(by_name))
        grants = [
            allow("s3:GetObject", concat(parts.bucket.arn, "/", RELAY_KEY)),
            *(function.grant + dlq.grant for function, dlq, _ in self._relayed),
        ]
        settings = self._retries.settings
        job = Job(RELAY, "relay", settings, grants=grants, recursive=True, item_timeout=0)
        self._retries.consume(job, after=[table])


def _check_max_age(subject: str, max_age: int | None) -> None:
    if max_age and not _LEAST_MAX_AGE <= max_age <= limits.LAMBDA_MAX_EVENT_AGE:
        raise ValueError(
            f"{subject}: max_age is {max_age} seconds, but Lambda holds an event for "
            f"{_LEAST_MAX_AGE} seconds to 6 hours. For longer, use a worker behind a queue."
        )
