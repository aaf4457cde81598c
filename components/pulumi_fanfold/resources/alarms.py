"""Alarms, and the topic through which they tell someone."""

import shlex
from collections.abc import Mapping, Sequence

import pulumi
import pulumi_aws as aws
from pulumi import Input, Output

from fanfold.contract.codec import digest
from fanfold.contract.names import child_name
from pulumi_fanfold import pulumi_internals
from pulumi_fanfold.resources.context import Context
from pulumi_fanfold.wiring.outputs import concat


def alarm(
    context: Context,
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
    text = f"{f'{context.name}: {problem}'[:600]}. Run: {next_step}"
    context.manifest.alarms += 1
    context.add(
        aws.cloudwatch.MetricAlarm,
        *name,
        alarm_description=concat(text, " --region ", context.place.region),
        namespace=namespace,
        metric_name=metric,
        dimensions=dimensions,
        statistic="Maximum",
        period=60,
        evaluation_periods=1,
        comparison_operator="GreaterThanOrEqualToThreshold",
        threshold=threshold,
        treat_missing_data="notBreaching",
        alarm_actions=[
            context.program.shared(("alarms", context.place.provider), lambda: _topic(context))
        ],
        tags=context.tags(),
    )


def _topic(context: Context) -> Output[str]:
    config = context.program.config
    if given := config.alarms.topic:
        return context.place.region.apply(lambda region: _in_region(given, region))
    name, opts = context.stack_wide("alarms")
    topic = aws.sns.Topic(name, tags=config.defaults.get("tags", {}), opts=opts)
    emails = [("email", address) for address in config.alarms.emails]
    others = [(each.protocol, each.endpoint) for each in config.alarms.subscriptions]
    if not (emails or others) and pulumi.runtime.is_dry_run():
        pulumi.log.warn(
            "Nobody is subscribed to fanfold's alarms, and SQS deletes a dead letter after 14 "
            "days. Run: pulumi config set --path 'fanfold:alarms.emails[0]' you@example.com",
            topic,
        )
    is_secret = pulumi_internals.is_config_secret("fanfold:alarms")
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
    if (its_region := topic.split(":")[3]) != region:
        raise ValueError(
            f"fanfold:alarms.topic is in {its_region}, but an alarm in {region} needs a topic in "
            f"{region}."
        )
    return topic
