"""CloudWatch alarms, their SNS topic, and the metrics that a keeper checks to save alarms."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import pulumi
import pulumi_aws as aws
from pulumi import Input, Output

from fanfold.contract.codec import digest
from fanfold.contract.configs import SWEEP_MINUTES
from fanfold.contract.manifest import Watch
from fanfold.contract.names import KEEPER, child_name
from pulumi_fanfold import pulumi_internals
from pulumi_fanfold.resources.children import secret_outputs
from pulumi_fanfold.resources.context import Context
from pulumi_fanfold.resources.stack_wide import Site, aliases, site_of
from pulumi_fanfold.wiring.outputs import concat, when_known


def alarm(
    context: Context,
    name: Sequence[str],
    namespace: str,
    metric: str,
    dimensions: Mapping[str, Input[str]],
    problem: str,
    command: str,
    threshold: int = 1,
    minutes: int = 1,
) -> None:
    """It goes off once the metric has been at the threshold or over it for so many `minutes`."""
    if not context.program.config.alarms.enabled:
        return
    context.manifest.alarms += 1
    _create_alarm(
        context,
        name,
        problem,
        command,
        namespace=namespace,
        metric_name=metric,
        dimensions=dimensions,
        threshold=threshold,
        # With one-minute periods, a metric that skips a minute would never breach them all.
        period=60 * min(minutes, 5),
        evaluation_periods=-(-minutes // 5),
        treat_missing_data="notBreaching",
        # A replaced queue stays until its update has finished, and so does the alarm on it.
        replace_on_changes=["dimensions"],
    )


def watch(
    context: Context,
    namespace: str,
    metric: str,
    dimensions: Mapping[str, Input[str]],
    problem: str,
    threshold: int = 1,
) -> None:
    """For a problem that can wait for the keeper's next sweep, which raises the keeper's alarm.

    CloudWatch bills each metric of an alarm, so joining them with metric math would save nothing.
    """
    if context.program.config.alarms.enabled:
        described = problem, namespace, metric, dimensions, threshold
        context.manifest.watches.append(when_known(Watch, *described))


def alarm_on_keeper(context: Context, keeper: "aws.lambda_.Function") -> None:
    """Alarm when a sweep fails, or when none has run.

    A sweep that passes reports 0 errors, so missing data means that there was no sweep.
    """
    _create_alarm(
        context,
        [KEEPER],
        concat(
            "its keeper has found a problem, has failed or has not run. The log /aws/lambda/",
            keeper.name,
            " says which",
        ),
        "status",
        namespace="AWS/Lambda",
        metric_name="Errors",
        dimensions={"FunctionName": keeper.name},
        threshold=1,
        period=(SWEEP_MINUTES + 60) * 60,
        evaluation_periods=1,
        # A new alarm starts in this state, and "breaching" would go off before the first sweep.
        treat_missing_data="missing",
        insufficient_data_actions=_actions(context),
    )


def _create_alarm(
    context: Context, name: Sequence[str], problem: Input[str], command: str, **inputs: Any
) -> None:
    where = ["--project", pulumi.get_project(), "--stack", pulumi.get_stack(), "--aws"]
    next_step = shlex.join(["fanfold", *command.split(), *where])

    def describe(problem: str, region: str) -> str:
        return f"{f'{context.name}: {problem}'[:600]}. Run: {next_step} --region {region}"

    context.add(
        aws.cloudwatch.MetricAlarm,
        *name,
        **inputs,
        alarm_description=when_known(describe, problem, context.place.region),
        statistic="Maximum",
        comparison_operator="GreaterThanOrEqualToThreshold",
        alarm_actions=_actions(context),
        tags=context.tags(),
    )


def _actions(context: Context) -> list[Input[str]]:
    return [context.program.shared(("alarm action", context.name), lambda: _topic_arn(context))]


def _topic_arn(context: Context) -> Input[str]:
    program = context.program
    if given := program.config.alarms.topic:
        return when_known(_in_region, _as_configured(given), context.place.region)
    if program.is_hosted:
        name = child_name(context.name, "alarms")
        return _create_topic(context, [name], context.children.options()).arn

    def topic_at(site: Site, region: str | None = None) -> "aws.sns.Topic":
        opts = pulumi.ResourceOptions(provider=site.provider)
        return program.shared(
            ("alarms", site.suffix),
            lambda: _create_topic(context, site.names("alarms"), opts, region),
        )

    def near_the_component(site: Site) -> Input[str]:
        topic = topic_at(site)

        # A component's own transform moves its alarms, and not the topic that they share.
        def choose(topics_region: str, region: str, account: str) -> Any:
            elsewhere = Site(site.provider, (region, account))
            return topic.arn if region == topics_region else topic_at(elsewhere, region).arn

        return when_known(choose, topic.region, context.bucket.region, context.place.account)

    return site_of(context).apply(near_the_component)


def _create_topic(
    context: Context, names: list[str], opts: pulumi.ResourceOptions, region: str | None = None
) -> "aws.sns.Topic":
    """`names` has the topic's name, and then those that it may have had."""
    config = context.program.config
    tags = config.defaults.get("tags", {})
    opts.aliases, opts.additional_secret_outputs = aliases(names), secret_outputs(tags)
    topic = aws.sns.Topic(names[0], tags=tags, region=region, opts=opts)
    emails = [("email", address) for address in config.alarms.emails]
    others = [(each.protocol, each.endpoint) for each in config.alarms.subscriptions]
    if not (emails or others) and pulumi.runtime.is_dry_run():
        pulumi.log.warn(
            "Nobody is subscribed to fanfold's alarms, and SQS deletes a dead letter after 14 "
            "days. Run: pulumi config set --path 'fanfold:alarms.emails[0]' you@example.com",
            topic,
        )
    for protocol, endpoint in dict.fromkeys([*emails, *others]):
        # An endpoint may hold a token, which a resource's name would show.
        own_names = [child_name(name, protocol, digest(endpoint)[:8]) for name in names]
        aws.sns.TopicSubscription(
            own_names[0],
            topic=topic.arn,
            protocol=protocol,
            endpoint=Output.secret(endpoint) if "http" in protocol else _as_configured(endpoint),
            region=region,
            opts=pulumi.ResourceOptions(parent=topic, aliases=aliases(own_names)),
        )
    return topic


def _as_configured(text: str) -> Input[str]:
    return Output.secret(text) if pulumi_internals.is_config_secret("fanfold:alarms") else text


def _in_region(topic: str, region: str) -> str:
    if (its_region := topic.split(":")[3]) != region:
        raise ValueError(
            f"fanfold:alarms.topic is in {its_region}, but an alarm in {region} needs a topic in "
            f"{region}."
        )
    return topic
