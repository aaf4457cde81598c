"""What a function needs in order to send itself a message later than SQS can delay it."""

import pulumi_aws as aws
from pulumi import Input

from fanfold.contract.names import RESERVED
from pulumi_fanfold.resources.context import Context
from pulumi_fanfold.resources.queue_consumer import QUEUE_RETRIES, QueueConsumer
from pulumi_fanfold.resources.role import create_role
from pulumi_fanfold.wiring.grants import Grant, allow


def timer_queue(context: Context, key: str, timeout: int = 300, memory: int = 256) -> QueueConsumer:
    """A queue whose delayed messages are timers, for a function that runs no code of the user's."""
    settings = context.settings.for_plumbing(key, retries=QUEUE_RETRIES, memory=memory)
    return QueueConsumer(context, key, settings, timeout=timeout, delayed="timers")


def create_timers(
    context: Context, consumer: QueueConsumer
) -> tuple[Input[str], Input[str], list[Grant]]:
    """The group, role and grants with which a function schedules messages to `consumer`."""
    # The group is the component's own, so that destroying the stack removes its schedules.
    group = context.add(aws.scheduler.ScheduleGroup, "timers", tags=context.tags())
    sending = allow("sqs:SendMessage", [consumer.queue.arn, consumer.dlq.arn])
    role, _ = create_role(
        context, f"{RESERVED}timers", "scheduler", [sending], source_arn=group.arn
    )
    jobs = context.place.arn("scheduler", "schedule/", group.name, "/*")
    to_scheduler = {"StringEquals": {"iam:PassedToService": "scheduler.amazonaws.com"}}
    return (
        group.name,
        role.arn,
        [
            allow("scheduler:CreateSchedule", jobs),
            allow("iam:PassRole", role.arn, condition=to_scheduler),
        ],
    )
