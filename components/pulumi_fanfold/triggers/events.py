"""`ff.Events` and `ff.Bucket`: an EventBridge rule starts a component."""

import re
from typing import Any

import pulumi_aws as aws
from pulumi import Input

from fanfold.contract.codec import digest
from fanfold.contract.formats import with_suffix
from pulumi_fanfold.resources.role import create_role
from pulumi_fanfold.resources.rule import DELIVERY_RETRIES, bus_name, create_rule
from pulumi_fanfold.triggers.base import Trigger, identity
from pulumi_fanfold.triggers.bucket_notifications import check_sends_events
from pulumi_fanfold.triggers.intake import Intake
from pulumi_fanfold.wiring import patterns
from pulumi_fanfold.wiring.grants import allow
from pulumi_fanfold.wiring.outputs import attribute_of, when_known


class _Rule(Trigger):
    pattern: Input[str]
    bus: Input[str] | None = None
    suffix = ""
    """How an object's key must end, where the pattern cannot test that."""

    def attach(self, intake: Intake) -> None:
        context, queue = intake.context, intake.delivery_queue()
        pattern = self._if_nearby(context, self.pattern)
        rule = create_rule(context, self.key, pattern, self.bus, intake.state)
        queue.publishers.append(("events", rule.arn))
        transformer = None
        if self.suffix:
            transformer = {"input_template": with_suffix("<aws.events.event.json>", self.suffix)}
            context.manifest.suffixes.append((rule.arn, self.suffix))
        # When an edit replaces a rule, the queue's policy forgets the old one before the new one
        # delivers. With a role of its own, the old one delivers until it is deleted.
        sending = allow("sqs:SendMessage", queue.consumer.queue.arn)
        role, _ = create_role(context, self.key, "events", [sending], source_arn=rule.arn)
        intake.when_ready(
            lambda ready: context.add(
                aws.cloudwatch.EventTarget,
                self.key,
                rule=rule.name,
                event_bus_name=self.bus,
                arn=queue.consumer.queue.arn,
                role_arn=role.arn,
                input_transformer=transformer,
                retry_policy=DELIVERY_RETRIES,
                dead_letter_config={"arn": queue.consumer.dlq.arn},
                after=ready,
            )
        )


class Events(_Rule):
    """Starts the component with the `detail` of each EventBridge event that matches.

    Example:
        ff.Events({"source": ["shop"], "detail-type": ["OrderPlaced"]}, bus=company_bus)

    :param bus: A bus, or its name or ARN. The default is the account's default bus.
    :param name: A label. It also tells apart two triggers that differ only in an Output.
    """

    def __init__(
        self,
        pattern: patterns.Pattern,
        bus: "aws.cloudwatch.EventBus | Input[str] | None" = None,
        *,
        name: str | None = None,
    ) -> None:
        self.pattern = patterns.event_pattern("ff.Events: pattern", pattern)
        self.origin = bus
        self.bus = None if bus is None else bus_name("ff.Events: bus", bus)
        self.source = [self.pattern, "default" if self.bus is None else self.bus]
        super().__init__("default bus" if bus is None else identity(bus), [pattern, bus], name)


class Bucket(_Rule):
    """Starts the component with `{"bucket", "key", "size"}` for each new object.

    The bucket's owner must send its events to EventBridge, with
    `aws.s3.BucketNotification(…, eventbridge=True)`. The preview fails if the program declares
    the bucket without one.

    Example:
        ff.Bucket(uploads, prefix="incoming/", suffix=".csv")

    :param bucket: A bucket, or its name or ARN.
    :param prefix: How a key must start. By default any key does.
    :param suffix: How a key must end, in either case. By default any key does.
    :param name: A label. It also tells apart two triggers that differ only in an Output.
    """

    def __init__(
        self,
        bucket: "aws.s3.Bucket | Input[str]",
        prefix: str = "",
        suffix: str = "",
        *,
        name: str | None = None,
    ) -> None:
        self.bucket = bucket_name("ff.Bucket", bucket)
        self.origin = bucket
        detail: dict[str, Any] = {"bucket": {"name": [self.bucket]}}
        ending = suffix.lower()
        if prefix and suffix:
            detail["object"] = {"key": _candidates(prefix, ending)}
            self.suffix = ending
        elif prefix:
            detail["object"] = {"key": [{"prefix": prefix}]}
        elif suffix:
            detail["object"] = {"key": [{"suffix": {"equals-ignore-case": suffix}}]}
        self._matches = bucket if isinstance(bucket, str) else id(bucket), prefix, ending
        pattern = {"source": ["aws.s3"], "detail-type": ["Object Created"], "detail": detail}
        self.pattern = patterns.event_pattern("ff.Bucket", pattern)
        self.source = self.pattern
        super().__init__(identity(bucket), [bucket, prefix, suffix], name)
        if self.suffix:
            # A rule and its target cannot change at once, and one without the other would start
            # work on the wrong files. So a new prefix or suffix gets a new pair.
            self.key = f"{self.kind}-{digest(self.key, prefix, ending)[:8]}"
            self.is_edited_in_place = False

    def attach(self, intake: Intake) -> None:
        context = intake.context
        context.manifest.trigger_buckets.append(self.bucket)
        # With a rule each, ".csv" and ".CSV" would both start work on every file.
        rule = "bucket", context.name, intake.prefix, self._matches
        if context.program.shared(rule, lambda: self) is self:
            super().attach(intake)
            check_sends_events(context.program, context.name, self.origin)


def _candidates(prefix: str, suffix: str) -> list[dict[str, str]]:
    """Conditions for each key that may have both. The function checks the rest of the suffix.

    Only a wildcard can test both ends of a key. It minds case, and a rule may have only a few. The
    first one matches nothing more, but gives each suffix a pattern by which it is recognised.
    """
    endings = dict.fromkeys([suffix, suffix[-1], suffix[-1].upper()])
    return [{"wildcard": f"{_literal(prefix)}*{_literal(each)}"} for each in endings]


def _literal(text: str) -> str:
    return re.sub(r"([*\\])", r"\\\1", text)


def bucket_name(subject: str, bucket: "aws.s3.Bucket | Input[str]") -> Input[str]:
    """The name of a bucket that was given as a resource, a name or an ARN."""
    given = attribute_of(subject, bucket, (aws.s3.Bucket, aws.s3.BucketV2), "bucket")
    return when_known(lambda text: text.rpartition(":::")[2], given)
