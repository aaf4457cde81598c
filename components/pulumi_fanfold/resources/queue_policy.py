"""The policy that lets AWS services deliver to a component's queue."""

from collections.abc import Sequence

import pulumi_aws as aws
from pulumi import Input

from pulumi_fanfold.resources.context import Context
from pulumi_fanfold.wiring import grants
from pulumi_fanfold.wiring.outputs import when_known

Publisher = tuple[str, Input[str]]
"""A service's name, such as "sns", and the ARN of its resource that delivers."""


def admit(
    context: Context, name: Sequence[str], queue: "aws.sqs.Queue", publishers: Sequence[Publisher]
) -> "aws.sqs.QueuePolicy":
    """A queue has one policy, so this must name all of its publishers at once."""

    def arns_of(service: str) -> Input[list[str]]:
        return when_known(sorted, [arn for each, arn in publishers if each == service])

    services = sorted({service for service, _ in publishers})
    statements = [
        {
            "Effect": "Allow",
            "Principal": {"Service": f"{service}.amazonaws.com"},
            "Action": "sqs:SendMessage",
            "Resource": queue.arn,
            "Condition": {"ArnEquals": {"aws:SourceArn": arns_of(service)}},
        }
        for service in services
    ]
    policy = grants.document(statements)
    return context.add(aws.sqs.QueuePolicy, *name, queue_url=queue.url, policy=policy)
