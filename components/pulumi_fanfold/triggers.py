"""What can start a component. Each is checked here, and connected in `intake`."""

import json
import re
import zoneinfo
from typing import Any, Literal

import pulumi
import pulumi_aws as aws
from pulumi import Input, Output

from fanfold.contract.codec import digest, dumps
from fanfold.contract.limits import FORMAT, HOP_BYTES
from fanfold.contract.suggest import suggest
from pulumi_fanfold import patterns
from pulumi_fanfold.schedules import check_expression


class Trigger:
    """`key` names the trigger's resources, so that reordering a list changes nothing."""

    source: Any = None  # the resource, name or ARN that was given

    def __init__(self, label: str, content: Any, name: str | None) -> None:
        kind = type(self).__name__.lower()
        self.label = f"{kind}: {name or label}"
        identity = name or json.dumps(content, sort_keys=True, default=_identity)
        self.key = f"{kind}-{digest(identity)[:8]}"


def _identity(value: Any) -> str:
    """What is known of a value before anything is deployed."""
    if isinstance(value, pulumi.Resource):
        return value.pulumi_resource_name
    return value if isinstance(value, str) else "…"


def _attribute(subject: str, given: Any, kinds: tuple[type, ...], attribute: str) -> Output[str]:
    if isinstance(given, str | Output):
        return Output.from_input(given)
    if not isinstance(given, kinds):
        raise TypeError(
            f"{subject} takes a {kinds[0].__name__} or its {attribute}, not a "
            f"{type(given).__name__}."
        )
    value: Output[str] = getattr(given, attribute)
    return value


def bus_name(subject: str, bus: Any) -> Output[str]:
    name_or_arn = _attribute(subject, bus, (aws.cloudwatch.EventBus,), "name")
    return name_or_arn.apply(lambda text: text.rpartition(":event-bus/")[2])


class Schedule(Trigger):
    """Starts the component with `payload` at `rate(…)`, `cron(…)` or `at(…)`."""

    def __init__(
        self,
        expression: str,
        payload: Any = None,
        timezone: str = "UTC",
        *,
        name: str | None = None,
    ) -> None:
        check_expression(expression)
        try:
            zoneinfo.ZoneInfo(timezone)
        except (KeyError, ValueError, OSError):
            hint = suggest(timezone, zoneinfo.available_timezones())
            example = hint if hint.startswith("Did") else "Use a name such as 'Europe/Paris'."
            raise ValueError(f"ff.Schedule: {timezone!r} is no timezone. {example}") from None
        super().__init__(expression, [expression, payload, timezone], name)
        self.expression = expression
        self.timezone = timezone
        self.input = Output.from_input({} if payload is None else payload).apply(self._message)

    def _message(self, payload: Any) -> str:
        text = dumps({"_fanfold": {"v": FORMAT, "payload": payload}})
        if len(text.encode()) > HOP_BYTES:
            raise ValueError(
                f"ff.Schedule({self.expression!r}): its payload is over {HOP_BYTES:,} bytes. "
                "Have `load` fetch it instead."
            )
        return text


class Topic(Trigger):
    """Starts the component for each message of an SNS topic that passes `filter`."""

    def __init__(
        self,
        topic: "aws.sns.Topic | Input[str]",
        filter: patterns.Pattern | None = None,
        filter_on: Literal["attributes", "body"] = "attributes",
        *,
        name: str | None = None,
    ) -> None:
        if filter_on not in ("attributes", "body"):
            raise ValueError(f'ff.Topic: filter_on is {filter_on!r}; use "attributes" or "body".')
        self.topic = self.source = topic
        self.arn = _attribute("ff.Topic", topic, (aws.sns.Topic,), "arn").apply(_topic_arn)
        # Not the filter: SNS allows a queue one subscription to a topic, and can edit its filter.
        super().__init__(_identity(topic), topic, name)
        self.subscription: dict[str, Any] = {}
        if filter is not None:
            on_body = filter_on == "body"
            self.subscription = {
                "filter_policy": patterns.topic_filter("ff.Topic: filter", filter, on_body=on_body),
                "filter_policy_scope": "MessageBody" if on_body else "MessageAttributes",
            }


def _topic_arn(text: str) -> str:
    if not re.fullmatch(r"arn:[a-z-]+:sns:[a-z0-9-]+:\d{12}:[\w-]+(\.fifo)?", text):
        raise ValueError(f"ff.Topic takes a Topic or its ARN, and {text!r} is neither.")
    return text


class Queue(Trigger):
    """Starts the component for each message in an SQS queue of your own."""

    def __init__(self, queue: "aws.sqs.Queue", *, name: str | None = None) -> None:
        if not isinstance(queue, aws.sqs.Queue):
            raise TypeError(
                f"ff.Queue takes a Queue, not a {type(queue).__name__}. "
                "Look up an existing one with aws.sqs.Queue.get(name, url)."
            )
        super().__init__(_identity(queue), queue, name)
        self.queue = self.source = queue


class Rule(Trigger):
    pattern: Input[str]
    bus: Output[str] | None = None


class Events(Rule):
    """Starts the component with the `detail` of each EventBridge event that matches."""

    def __init__(
        self,
        pattern: patterns.Pattern,
        bus: "aws.cloudwatch.EventBus | Input[str] | None" = None,
        *,
        name: str | None = None,
    ) -> None:
        self.pattern = patterns.event_pattern("ff.Events: pattern", pattern)
        self.source = bus
        self.bus = None if bus is None else bus_name("ff.Events: bus", bus)
        super().__init__("default bus" if bus is None else _identity(bus), [pattern, bus], name)


class Bucket(Rule):
    """Starts the component with `{"bucket", "key", "size"}` for each new object.

    The bucket's owner must send its events to EventBridge, with
    `aws.s3.BucketNotification(…, eventbridge=True)`.
    """

    def __init__(
        self,
        bucket: "aws.s3.Bucket | Input[str]",
        prefix: str = "",
        suffix: str = "",
        *,
        name: str | None = None,
    ) -> None:
        names = [_attribute("ff.Bucket", bucket, (aws.s3.Bucket, aws.s3.BucketV2), "bucket")]
        # A pattern with a bucket's ARN in it would never match.
        names = [each.apply(lambda text: text.rpartition(":::")[2]) for each in names]
        self.source = bucket
        detail: dict[str, Any] = {"bucket": {"name": names}}
        if prefix and suffix:
            # Two conditions on one field would mean either, not both.
            escaped = [re.sub(r"([*\\])", r"\\\1", text) for text in (prefix, suffix)]
            detail["object"] = {"key": [{"wildcard": "*".join(escaped)}]}
        elif prefix or suffix:
            detail["object"] = {"key": [{"prefix": prefix} if prefix else {"suffix": suffix}]}
        pattern = {"source": ["aws.s3"], "detail-type": ["Object Created"], "detail": detail}
        self.pattern = patterns.event_pattern("ff.Bucket", pattern)
        super().__init__(_identity(bucket), [bucket, prefix, suffix], name)
