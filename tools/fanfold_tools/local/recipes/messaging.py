"""Recipes for queues, topics, buses and schedules."""

from typing import Any

from fanfold_tools.local.creation import Creation, Recipe, one_call


def rule(c: Creation) -> None:
    keys = "eventBusName eventPattern scheduleExpression description roleArn state"
    _bus_by_name(c)
    c.call("events.put_rule", keys, name=c.name(), tags=c.tags())


def rule_target(c: Creation) -> None:
    target = c.pick(
        "arn roleArn input inputPath retryPolicy deadLetterConfig sqsParameters=sqsTarget"
    )
    if given := c.take("inputTransformer"):
        target["inputTransformer"] = {
            "inputPathsMap": given.get("inputPaths"),
            "inputTemplate": given["inputTemplate"],
        }
    _bus_by_name(c)
    c.call("events.put_targets", "rule eventBusName", targets=[{"id": c.name(), **target}])


def _bus_by_name(c: Creation) -> None:
    # AWS takes a bus's ARN too; MiniStack would store it, and match no event.
    c.left["eventBusName"] = c.take("eventBusName", "default").rpartition("event-bus/")[2]


def _attributes(c: Creation, keys: str) -> dict[str, Any]:
    return {key[0].upper() + key[1:]: value for key, value in c.pick(keys).items()}


def queue(c: Creation) -> None:
    # The provider's default, a quarter of AWS's own.
    attributes = {"MaximumMessageSize": 262_144} | _attributes(
        c,
        """delaySeconds maximumMessageSize=maxMessageSize policy redrivePolicy redriveAllowPolicy
        messageRetentionPeriod=messageRetentionSeconds visibilityTimeout=visibilityTimeoutSeconds
        receiveMessageWaitTimeSeconds=receiveWaitTimeSeconds sqsManagedSseEnabled kmsMasterKeyId
        kmsDataKeyReusePeriodSeconds fifoQueue contentBasedDeduplication deduplicationScope
        fifoThroughputLimit""",
    )
    url = c.call("sqs.create_queue", queueName=c.name(), attributes=attributes, tags=c.tags())
    c.outputs |= {"id": url["QueueUrl"], "url": url["QueueUrl"]}


def queue_attribute(key: str) -> Recipe:
    return lambda c: c.call("sqs.set_queue_attributes", "queueUrl", attributes=_attributes(c, key))


def topic(c: Creation) -> None:
    keys = """displayName policy kmsMasterKeyId fifoTopic contentBasedDeduplication
        fifoThroughputScope tracingConfig"""
    c.call("sns.create_topic", name=c.name(), attributes=_attributes(c, keys), tags=c.tags())


def topic_policy(c: Creation) -> None:
    c.call("sns.set_topic_attributes", "topicArn=arn attributeValue=policy", attributeName="Policy")


def subscription(c: Creation) -> None:
    attributes = _attributes(c, "rawMessageDelivery filterPolicy filterPolicyScope redrivePolicy")
    made = c.call("sns.subscribe", "topicArn=topic protocol endpoint", attributes=attributes)
    c.outputs |= {"id": made["SubscriptionArn"], "arn": made["SubscriptionArn"]}


RECIPES: dict[str, Recipe] = {
    "cloudwatch:EventBus": one_call(
        "events.create_event_bus", "description", name="name", tags=True
    ),
    "cloudwatch:EventBusPolicy": one_call("events.put_permission", "eventBusName policy"),
    "cloudwatch:EventRule": rule,
    "cloudwatch:EventTarget": rule_target,
    "scheduler:Schedule": one_call(
        "scheduler.create_schedule",
        """groupName description scheduleExpression scheduleExpressionTimezone state startDate
        endDate flexibleTimeWindow target actionAfterCompletion""",
        name="name",
    ),
    "scheduler:ScheduleGroup": one_call("scheduler.create_schedule_group", name="name", tags=True),
    "sns:Topic": topic,
    "sns:TopicPolicy": topic_policy,
    "sns:TopicSubscription": subscription,
    "sqs:Queue": queue,
    "sqs:QueuePolicy": queue_attribute("policy"),
    "sqs:RedriveAllowPolicy": queue_attribute("redriveAllowPolicy"),
    "sqs:RedrivePolicy": queue_attribute("redrivePolicy"),
}
