"""`ff.Queue`: an SQS queue of the user's starts a component."""

import pulumi_aws as aws

from fanfold.contract.limits import BATCH_ENTRIES
from pulumi_fanfold.resources.connections import connect
from pulumi_fanfold.triggers.base import Trigger, identity
from pulumi_fanfold.triggers.intake import Intake


class Queue(Trigger):
    """Starts the component for each message in an SQS queue of your own.

    Example:
        ff.Queue(aws.sqs.Queue("orders", visibility_timeout_seconds=360))

    :param name: A label. By default it is the queue's name.
    """

    is_polled = True
    is_exclusive = True

    def __init__(self, queue: "aws.sqs.Queue", *, name: str | None = None) -> None:
        if not isinstance(queue, aws.sqs.Queue):
            raise TypeError(
                f"ff.Queue takes a Queue, not a {type(queue).__name__}. "
                "Look up an existing one with aws.sqs.Queue.get(name, url)."
            )
        super().__init__(identity(queue), queue, name)
        self.queue = self.origin = queue
        self.source = queue.arn

    def attach(self, intake: Intake) -> None:
        context, added = intake.context, intake.added_queue()
        added.polled.append(self.queue)
        intake.when_ready(
            lambda ready: connect(
                context,
                aws.lambda_.EventSourceMapping,
                self.key,
                {
                    "event_source_arn": self._if_nearby(context, self.queue.arn),
                    "function_name": context.functions[added.consumer.key].arn,
                },
                batch_size=BATCH_ENTRIES,
                function_response_types=["ReportBatchItemFailures"],
                enabled=context.triggers_enabled,
                tags=context.tags(),
                after=ready,
            )
        )
