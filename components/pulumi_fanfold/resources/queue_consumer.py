"""A queue with its dead-letter queue, its policy, and the function that reads it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pulumi
import pulumi_aws as aws
from pulumi import Input

from fanfold.contract import limits, manifest
from pulumi_fanfold.config.settings import Settings
from pulumi_fanfold.resources.alarms import alarm
from pulumi_fanfold.resources.context import Context
from pulumi_fanfold.resources.dead_letters import dead_letter_queue, redrive_to
from pulumi_fanfold.resources.function import FunctionSpec, create_function
from pulumi_fanfold.resources.queue_policy import Publisher, admit
from pulumi_fanfold.wiring.grants import CONSUMING, allow
from pulumi_fanfold.wiring.outputs import json_text, when_known

QUEUE_RETRIES = 4
_LONG_POLL = 20
_MAX_CONCURRENCY = 1000
# Deliveries for throttles and crashes, and a last one in which to write the dead letter.
_SPARE_RECEIVES = 3


def time_for_items(settings: Settings, items: int) -> int:
    """A function's timeout: for its items, for starting the handler, and for handing on."""
    return settings["timeout"] * items + 2 * limits.HANDOVER_SECONDS


class QueueConsumer:
    """The queue exists from the start, for others to send to. `consume` adds its reader."""

    def __init__(
        self,
        context: Context,
        key: str,
        settings: Settings,
        *,
        fifo: Input[bool] = False,
        timeout: int | None = None,
        dlq: "aws.sqs.Queue | None" = None,
        **tags: str,
    ) -> None:
        _check(f"{context.name}.{key}", settings, fifo is True)
        self.context, self.key, self.settings = context, key, settings
        needed = timeout or time_for_items(settings, settings["batch_size"])
        self.timeout = min(needed, limits.LAMBDA_MAX_TIMEOUT)
        # A function that runs out of time puts the rest of its batch back as new messages.
        self._may_put_back = needed > self.timeout
        self.window = settings["batch_window"] or int(settings["batch_size"] > limits.BATCH_ENTRIES)
        # In a FIFO batch, each failure of an item also uses up a delivery of those behind it.
        neighbours = 1 if fifo is False else settings["batch_size"]
        self.max_receives = max(5, (settings["retries"] + 1) * neighbours + _SPARE_RECEIVES)
        if self.max_receives > limits.SQS_MAX_RECEIVES:
            raise ValueError(
                f"{context.name}.{key}: retries is {settings['retries']}, which needs "
                f"{self.max_receives} deliveries, and SQS allows {limits.SQS_MAX_RECEIVES}. "
                "Lower retries or batch_size."
            )
        self.dlq = dlq or dead_letter_queue(context, key, fifo=fifo)
        redrive = {"deadLetterTargetArn": self.dlq.arn, "maxReceiveCount": self.max_receives}
        self.queue = context.add(
            aws.sqs.Queue,
            key,
            "queue",
            fifo_queue=fifo,
            visibility_timeout_seconds=6 * self.timeout + self.window,
            receive_wait_time_seconds=_LONG_POLL,
            message_retention_seconds=limits.SQS_RETENTION,
            max_message_size=limits.SQS_BYTES,
            sqs_managed_sse_enabled=True,
            redrive_policy=json_text(redrive),
            tags=context.tags(**tags),
        )
        # SQS deletes what is too old, without a dead letter.
        alarm(
            context,
            (key, "backlog"),
            "AWS/SQS",
            "ApproximateAgeOfOldestMessage",
            {"QueueName": self.queue.name},
            f"a message has waited 7 days for {key}, and is lost after 14",
            "status",
            threshold=limits.SQS_RETENTION // 2,
        )
        self.target = context.queue_target(self.queue)
        context.queues[key] = self.queue
        self._record(is_read=False)

    def _record(self, *, is_read: bool) -> None:
        described = when_known(manifest.Queue, self.queue.name, self.queue.url, is_read)
        self.context.manifest.queues[self.key] = described

    def admit(self, publishers: Sequence[Publisher]) -> list[pulumi.Resource]:
        """Let services deliver here, and to the DLQ when that fails. Call it once."""
        if not publishers:
            return []
        return [
            admit(self.context, (self.key, "queue"), self.queue, publishers),
            admit(self.context, (self.key, "dlq"), self.dlq, publishers),
        ]

    def consume(
        self,
        spec: FunctionSpec,
        *,
        timeout: Input[int] | None = None,
        after: Sequence[pulumi.Resource] = (),
    ) -> "aws.lambda_.Function":
        options: dict[str, Any] = {**spec.options, "max_receives": self.max_receives}
        if self.settings["max_age"]:
            options["max_age"] = self.settings["max_age"]
        peers = {"queue": self.target, "dlq": self.context.queue_target(self.dlq), **spec.peers}
        spec = replace(
            spec,
            peers=peers,
            options=options,
            grants=[*spec.grants, allow(CONSUMING, self.queue.arn)],
            recursive=spec.recursive or self._may_put_back,
        )
        function = create_function(self.context, spec, timeout=timeout or self.timeout)
        redrive_to(self.context, self.key, peers["queue"])
        self._record(is_read=True)
        # Reserved concurrency would throttle, and so use up the deliveries of healthy messages.
        concurrency = self.settings["concurrency"]
        self.context.add(
            aws.lambda_.EventSourceMapping,
            self.key,
            "queue",
            event_source_arn=self.queue.arn,
            function_name=function.arn,
            batch_size=self.settings["batch_size"],
            maximum_batching_window_in_seconds=self.window or None,
            function_response_types=["ReportBatchItemFailures"],
            scaling_config={"maximum_concurrency": max(concurrency, 2)} if concurrency else None,
            tags=self.context.tags(),
            after=[*after, *self.context.function_configs[self.key]],
        )
        return function


def _check(subject: str, settings: Settings, fifo: bool) -> None:
    concurrency, batch_size = settings["concurrency"] or 2, settings["batch_size"]
    if concurrency == 1 and not fifo:
        raise ValueError(
            f"{subject}: concurrency is 1, but behind a standard queue Lambda's least is 2. For "
            "one at a time, use ff.LoopingStateMachine, or ff.BufferedWorker with fifo=True."
        )
    if concurrency > _MAX_CONCURRENCY:
        raise ValueError(
            f"{subject}: concurrency is {concurrency}, but behind a queue the most is "
            f"{_MAX_CONCURRENCY}. Leave it out for no limit."
        )
    if fifo and (batch_size > limits.BATCH_ENTRIES or settings["batch_window"]):
        raise ValueError(
            f"{subject}: a FIFO queue allows a batch_size of at most {limits.BATCH_ENTRIES}, and "
            f"no batch_window; they are {batch_size} and {settings['batch_window'] or 0}."
        )
    if batch_size > limits.BATCH_ENTRIES and settings["batch_window"] == 0:
        raise ValueError(
            f"{subject}: a batch_size over {limits.BATCH_ENTRIES} needs a batch_window of at "
            "least 1 second. Leave batch_window out, or raise it."
        )
