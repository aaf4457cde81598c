"""Dead-letter queues, and the alarms that tell someone."""

import shlex
from collections.abc import Mapping, Sequence

import pulumi
import pulumi_aws as aws
from pulumi import Input, Output

from fanfold.contract.codec import digest
from fanfold.contract.limits import SQS_BYTES, SQS_RETENTION
from fanfold.contract.names import child_name
from pulumi_fanfold import grants
from pulumi_fanfold.outputs import concat
from pulumi_fanfold.parts import Parts
from pulumi_fanfold.targets import Target

# A service's name, and the ARN of its resource that sends.
Source = tuple[str, Input[str]]


def dead_letter_queue(parts: Parts, role: str, *, fifo: Input[bool] = False) -> "aws.sqs.Queue":
    queue = parts.add(
        aws.sqs.Queue,
        role,
        "dlq",
        fifo_queue=fifo,
        message_retention_seconds=SQS_RETENTION,
        max_message_size=SQS_BYTES,
        sqs_managed_sse_enabled=True,
        tags=parts.tags(),
    )
    alarm(
        parts,
        (role, "dlq"),
        "AWS/SQS",
        "ApproximateNumberOfMessagesVisible",
        {"QueueName": queue.name},
        f"{role} has dead letters",
        "dlq list",
    )
    parts.dead_letter_queues[role] = queue
    parts.manifest["dead_letter_queues"][role] = {"name": queue.name, "url": queue.url}
    return queue


def redrive_to(parts: Parts, role: str, home: Target) -> None:
    """Say where a dead letter of this function goes when it is redriven."""
    parts.manifest.setdefault("homes", {})[role] = home.wired


def alarm(
    parts: Parts,
    name: Sequence[str],
    namespace: str,
    metric: str,
    dimensions: Mapping[str, Input[str]],
    problem: str,
    command: str,
    threshold: int = 1,
) -> None:
    where = ["--project", pulumi.get_project(), "--stack", pulumi.get_stack(), "--aws"]
    next_step = shlex.join(["fanfold", *command.split(), *where])
    text = f"{f'{parts.name}: {problem}'[:600]}. Run: {next_step}"
    parts.manifest["alarms"] += 1
    parts.add(
        aws.cloudwatch.MetricAlarm,
        *name,
        alarm_description=concat(text, " --region ", parts.region),
        namespace=namespace,
        metric_name=metric,
        dimensions=dimensions,
        statistic="Maximum",
        period=60,
        evaluation_periods=1,
        comparison_operator="GreaterThanOrEqualToThreshold",
        threshold=threshold,
        treat_missing_data="notBreaching",
        alarm_actions=[parts.program.shared(("alarms", parts.provider), lambda: _topic(parts))],
        tags=parts.tags(),
    )


def _topic(parts: Parts) -> Output[str]:
    config = parts.program.config
    if given := config.alarms.topic:
        return parts.region.apply(lambda region: _in_region(given, region))
    name, opts = parts.stack_wide("alarms")
    topic = aws.sns.Topic(name, tags=config.defaults.tags, opts=opts)
    emails = [("email", address) for address in config.alarms.emails]
    others = [(each.protocol, each.endpoint) for each in config.alarms.subscriptions]
    is_secret = pulumi.runtime.config.is_config_secret("fanfold:alarms")
    for protocol, endpoint in dict.fromkeys([*emails, *others]):
        aws.sns.TopicSubscription(
            # An endpoint may hold a token, which a resource's name would show.
            child_name(name, protocol, digest(endpoint)[:8]),
            topic=topic.arn,
            protocol=protocol,
            endpoint=Output.secret(endpoint) if is_secret or "http" in protocol else endpoint,
            opts=pulumi.ResourceOptions(parent=topic),
        )
    return topic.arn


def _in_region(topic: str, region: str) -> str:
    if topic.split(":")[3] != region:
        raise ValueError(
            f"fanfold:alarms.topic is {topic}, but an alarm in {region} needs a topic in {region}."
        )
    return topic


def admit(
    parts: Parts, name: Sequence[str], queue: "aws.sqs.Queue", sources: Sequence[Source]
) -> "aws.sqs.QueuePolicy":
    """A queue has one policy, so this must name all of its sources at once."""
    services = sorted({service for service, _ in sources})
    statements = [
        {
            "Effect": "Allow",
            "Principal": {"Service": f"{service}.amazonaws.com"},
            "Action": "sqs:SendMessage",
            "Resource": queue.arn,
            "Condition": {
                "ArnEquals": {
                    "aws:SourceArn": Output.all(*(a for s, a in sources if s == service)).apply(
                        sorted
                    )
                }
            },
        }
        for service in services
    ]
    policy = grants.document(statements)
    return parts.add(aws.sqs.QueuePolicy, *name, queue_url=queue.url, policy=policy)
