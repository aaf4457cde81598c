"""`SprayFanout` and `Parallel`: the components that open a scope for an `All` to close."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import pulumi
import pulumi_aws as aws
from pulumi import Input

from fanfold.contract.names import RESERVED
from pulumi_fanfold import intake, scopes
from pulumi_fanfold.asynchronous import AsyncFunctions
from pulumi_fanfold.component import Component
from pulumi_fanfold.config.settings import SettingKeywords
from pulumi_fanfold.failures import admit
from pulumi_fanfold.handler import Handler, HandlerLike, as_handler
from pulumi_fanfold.inbox import QUEUE_RETRIES, Inbox
from pulumi_fanfold.names import check_names
from pulumi_fanfold.outputs import json_text, when_known
from pulumi_fanfold.parts import Parts
from pulumi_fanfold.patterns import check_jmespath
from pulumi_fanfold.targets import own_target
from pulumi_fanfold.triggers import Trigger
from pulumi_fanfold.worker import Job

# On top of `load`'s own timeout, for saving and publishing the list.
PUBLISH_SECONDS = 300
_MAX_ATTRIBUTES = 10
_SPLIT = f"{RESERVED}split"


class SprayFanout(Component):
    """Gives each item of a list to `worker`, in parallel.

    :param load: Returns or yields the items. Without it, the payload is the list.
    :param worker: Handles one item. Without it, the items go straight to `to`.
    :param buffer: Whether a queue stands between the topic and the worker.
    :param attributes: SNS attributes, each a JMESPath into the item, for other subscribers.
    """

    topic: "aws.sns.Topic"

    def __init__(
        self,
        name: str,
        load: HandlerLike | None = None,
        worker: HandlerLike | None = None,
        buffer: bool = True,
        attributes: Mapping[str, str] | None = None,
        *,
        to: Any = None,
        triggers: Sequence[Trigger] = (),
        opts: pulumi.ResourceOptions | None = None,
        **settings: Unpack[SettingKeywords],
    ) -> None:
        load, worker = as_handler(load), as_handler(worker)
        _check_attributes(name, attributes or {})
        triggers = intake.checked(name, triggers)
        parts = self._begin("SprayFanout", name, to, settings, opts)

        self.topic = parts.add(aws.sns.Topic, "topic", tags=parts.tags())
        intake.FANOUT_BUCKETS[self.topic] = parts.bucket
        functions = AsyncFunctions(parts)
        topic = own_target(name, "topic", self.topic.arn, parts.bucket)
        load_settings = parts.helper_settings("load", load)
        entry = functions.add(
            Job(
                "load",
                "split",
                load_settings,
                load,
                to=parts.to,
                peers={"self": parts.function_target("load"), "topic": topic},
                options={"attributes": dict(attributes or {})},
                recursive=True,
            ),
            _outer_joins(parts),
            timeout=load_settings.timeout + PUBLISH_SECONDS,
        )
        if buffer:
            self._subscribe_queue(parts, worker)
        else:
            self._subscribe_function(parts, functions, worker)
        functions.finish()
        intake.connect(parts, triggers, entry, entry_dlq=self.dead_letter_queues["load"])
        self._finish(entry)

    def _subscribe_queue(self, parts: Parts, worker: Handler | None) -> None:
        settings = parts.settings_for("worker", worker, retries=QUEUE_RETRIES)
        inbox = Inbox(parts, "worker", settings, timeout=None if worker else 300)
        job = Job(
            "worker", "worker", settings, worker, parts.to, item_timeout=None if worker else 0
        )
        inbox.consume(job)
        policies = inbox.admit([("sns", self.topic.arn)])
        self._subscribe(parts, "sqs", inbox.queue.arn, policies, raw_message_delivery=True)

    def _subscribe_function(
        self, parts: Parts, functions: AsyncFunctions, worker: Handler | None
    ) -> None:
        settings = parts.settings_for("worker", worker)
        job = Job("worker", "step", settings, worker, parts.to, options={"subscribed": True})
        functions.add(job, parts.joins)
        parts.add(
            aws.lambda_.Permission,
            "worker",
            action="lambda:InvokeFunction",
            function=self.functions["worker"].name,
            principal="sns.amazonaws.com",
            source_arn=self.topic.arn,
            after=parts.configuring["worker"],
        )
        admit(
            parts, ("worker", "dlq"), self.dead_letter_queues["worker"], [("sns", self.topic.arn)]
        )
        self._subscribe(parts, "lambda", self.functions["worker"].arn, list(parts.resources))

    def _subscribe(
        self,
        parts: Parts,
        protocol: str,
        endpoint: Input[str],
        after: Sequence[pulumi.Resource],
        **inputs: Any,
    ) -> None:
        redrive = {"deadLetterTargetArn": self.dead_letter_queues["worker"].arn}
        parts.add(
            aws.sns.TopicSubscription,
            "worker",
            topic=self.topic.arn,
            protocol=protocol,
            endpoint=endpoint,
            redrive_policy=json_text(redrive),
            **inputs,
            after=after,
        )


class Parallel(Component):
    """Gives the same payload to every branch. An `All` gets the results in the order declared."""

    def __init__(
        self,
        name: str,
        branches: Mapping[str, HandlerLike],
        *,
        to: Any = None,
        triggers: Sequence[Trigger] = (),
        opts: pulumi.ResourceOptions | None = None,
        **settings: Unpack[SettingKeywords],
    ) -> None:
        check_names(name, "branches", branches)
        handlers = {branch: as_handler(handler) for branch, handler in branches.items()}
        triggers = intake.checked(name, triggers)
        parts = self._begin("Parallel", name, to, settings, opts)

        functions = AsyncFunctions(parts)
        parts.manifest["branches"] = list(branches)
        entry = functions.add(
            Job(
                _SPLIT,
                "split",
                parts.helper_settings(_SPLIT, None),
                to=parts.to,
                peers={"self": parts.function_target(_SPLIT)},
                options={"branches": list(branches)},
                grants=[parts.function_target(branch).grant for branch in branches],
            ),
            _outer_joins(parts),
        )
        for branch, handler in handlers.items():
            job = Job(branch, "step", parts.settings_for(branch, handler), handler, parts.to)
            functions.add(job, parts.joins)
        functions.finish()
        intake.connect(parts, triggers, entry, entry_dlq=self.dead_letter_queues[_SPLIT])
        self._finish(entry)


def _outer_joins(parts: Parts) -> Input[scopes.Joins]:
    """The innermost `All` closes this component's own scope."""
    return when_known(lambda joins: joins[1:], parts.joins)


def _check_attributes(component: str, attributes: Mapping[str, str]) -> None:
    if len(attributes) > _MAX_ATTRIBUTES:
        raise ValueError(
            f"{component}: it has {len(attributes)} attributes, and SNS delivers {_MAX_ATTRIBUTES}."
        )
    for name, expression in attributes.items():
        legal = re.fullmatch(r"(?!aws\.|amazon\.)[\w-]+(\.[\w-]+)*", name, re.ASCII | re.IGNORECASE)
        if not legal or len(name) > 256:
            raise ValueError(
                f"{component}: the attribute name {name!r} may hold only letters, digits, _, - "
                "and single dots, and not start with AWS. or Amazon."
            )
        check_jmespath(f"{component}: attributes[{name!r}]", expression)
