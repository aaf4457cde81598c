"""`ff.Topic`: an SNS topic starts a component."""

import re
from collections.abc import Sequence
from typing import Any, Literal

import pulumi
import pulumi_aws as aws
from pulumi import Input, Output

from pulumi_fanfold.resources.connections import connect
from pulumi_fanfold.triggers.base import Trigger, identity
from pulumi_fanfold.triggers.intake import INTAKE, FanoutFeed, Intake, reading_fanouts
from pulumi_fanfold.wiring import patterns
from pulumi_fanfold.wiring.downstream import no_runs
from pulumi_fanfold.wiring.grants import Grant
from pulumi_fanfold.wiring.outputs import after_checks, attribute_of, json_text, when_known

# A fan-out's topic carries the bucket of its large items in this attribute, for subscribers.
_BUCKET = "_fanfold_bucket"


class Topic(Trigger):
    """Starts the component for each message of an SNS topic that passes `filter`.

    Example:
        ff.Topic(orders, filter={"country": ["FR", "DE"]})

    :param topic: A topic, or its ARN.
    :param filter: An SNS filter policy. By default every message passes.
    :param filter_on: What the filter reads: the message's "attributes" (the default) or "body".
    :param name: A label. It also tells apart two topics that are both given as Outputs.
    """

    is_exclusive = True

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
        self.origin = topic
        self.arn = when_known(_topic_arn, attribute_of("ff.Topic", topic, (aws.sns.Topic,), "arn"))
        self.source = self.arn
        bucket = vars(topic).get(_BUCKET) if isinstance(topic, pulumi.Resource) else None
        self.fanouts: list[FanoutFeed] = [(self.arn, bucket)] if bucket else []
        # The filter is no part of the key. SNS allows a queue one subscription to each topic,
        # and can edit that subscription's filter.
        super().__init__(identity(topic), topic, name)
        if name and not isinstance(topic, Output):
            self.key = self._key_for(topic)  # as release 0.2.0 does, so that a rollback keeps it
        self.subscription: dict[str, Any] = {}
        if filter is not None:
            on_body = filter_on == "body"
            self.subscription = {
                "filter_policy": patterns.topic_filter("ff.Topic: filter", filter, on_body=on_body),
                "filter_policy_scope": "MessageBody" if on_body else "MessageAttributes",
            }

    def attach(self, intake: Intake) -> None:
        context = intake.context
        if intake.entrance.is_fifo:
            # Only a FIFO queue keeps a FIFO topic's order, and a standard topic cannot feed one.
            # The provider adds ".fifo" to the queue's name only if the flag is not a secret.
            is_fifo = Output.unsecret(
                Output.from_input(when_known(str.endswith, self.arn, ".fifo"))
            )
            queue = intake.added_queue(f"{INTAKE}-{self.key}", is_fifo)
        else:
            queue = intake.delivery_queue()
        queue.publishers.append(("sns", self.arn))
        queue.fanouts += self.fanouts
        if self.fanouts:
            context.fanout_topics.add(self.origin.pulumi_resource_name)
        # A fan-out's items share one chain, so they would all be one run.
        what, after = "a fan-out's topic", context.downstream
        starts_runs = self.fanouts and not intake.is_for_answers
        check = when_known(no_runs, context.name, what, after) if starts_runs else None

        def subscribe(ready: Sequence[pulumi.Resource]) -> None:
            # Delivery is not raw: SNS's envelope marks the body as data, and keeps the message id.
            topic = after_checks(self._if_nearby(context, self.arn), check)
            connect(
                context,
                aws.sns.TopicSubscription,
                self.key,
                {"topic": topic, "endpoint": queue.consumer.queue.arn},
                protocol="sqs",
                redrive_policy=json_text({"deadLetterTargetArn": queue.consumer.dlq.arn}),
                **self.subscription,
                after=ready,
            )

        # A subscription cannot be switched off, only removed.
        if context.triggers_enabled:
            intake.when_ready(subscribe)


def mark_as_fanout(topic: "aws.sns.Topic", bucket: "aws.s3.Bucket") -> None:
    """Let an `ff.Topic` on this topic read the items that are too large for SNS."""
    setattr(topic, _BUCKET, bucket)


def fanout_access(triggers: Sequence[Trigger]) -> tuple[dict[str, Any], list[Grant]]:
    """The options and grants for a function that reads what these triggers deliver."""
    return reading_fanouts([feed for t in triggers if isinstance(t, Topic) for feed in t.fanouts])


def _topic_arn(text: str) -> str:
    if not re.fullmatch(r"arn:[a-z-]+:sns:[a-z0-9-]+:\d{12}:[\w-]+(\.fifo)?", text):
        # The text is not quoted, since it may come from a secret.
        raise ValueError(
            "ff.Topic takes a Topic or its ARN, such as arn:aws:sns:us-east-1:123456789012:news, "
            "and what it was given is neither."
        )
    return text
