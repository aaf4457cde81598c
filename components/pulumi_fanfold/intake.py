"""Connects a component's triggers: through a queue, so that nothing floods it or is lost."""

import weakref
from collections.abc import Sequence
from typing import Any

import pulumi
import pulumi_aws as aws
from pulumi import Input, Output

from fanfold.contract.limits import BATCH_ENTRIES, DAY
from fanfold.contract.names import RESERVED
from fanfold.contract.storage import PAYLOADS
from pulumi_fanfold import grants
from pulumi_fanfold.failures import Source
from pulumi_fanfold.grants import Grant, allow
from pulumi_fanfold.inbox import QUEUE_RETRIES, Inbox
from pulumi_fanfold.outputs import after_checks, concat, json_text, when_known
from pulumi_fanfold.parts import Parts
from pulumi_fanfold.targets import SENDING, Target
from pulumi_fanfold.triggers import Queue, Rule, Schedule, Topic, Trigger
from pulumi_fanfold.worker import Job

INTAKE = f"{RESERVED}intake"
# The most that EventBridge and Scheduler allow.
DELIVERY_RETRIES = {"maximum_event_age_in_seconds": DAY, "maximum_retry_attempts": 185}
_TIMEOUT = 60
_DEFAULT_VISIBILITY = 30

# The bucket behind each fan-out's topic, for components that subscribe to it.
FANOUT_BUCKETS: "weakref.WeakKeyDictionary[aws.sns.Topic, aws.s3.Bucket]" = (
    weakref.WeakKeyDictionary()
)


def checked(component: str, given: Sequence[Trigger] | Trigger | None) -> list[Trigger]:
    triggers: list[Any] = (
        list(given) if isinstance(given, list | tuple) else [] if given is None else [given]
    )
    keys = set()
    for trigger in triggers:
        if not isinstance(trigger, Trigger):
            raise TypeError(
                f"{component}: triggers= takes ff.Schedule, ff.Topic, ff.Queue, ff.Bucket or "
                f"ff.Events, not a {type(trigger).__name__}."
            )
        if trigger.key in keys:
            raise ValueError(
                f"{component}: two triggers look alike ({trigger.label}). If their sources differ, "
                'give each a name=. For two filters on one topic, join them with "$or".'
            )
        keys.add(trigger.key)
    return sorted(triggers, key=lambda trigger: trigger.key)


def fanout_access(triggers: Sequence[Trigger]) -> tuple[dict[str, Any], list[Grant]]:
    """The options and grants with which a function reads the items on fan-outs' topics."""
    topics = [t.topic for t in triggers if isinstance(t, Topic)]
    buckets = {
        t: FANOUT_BUCKETS[t]
        for t in topics
        if isinstance(t, pulumi.Resource) and t in FANOUT_BUCKETS
    }
    if not buckets:
        return {}, []
    pairs = [[topic.arn, bucket.bucket] for topic, bucket in buckets.items()]
    payloads = [concat(bucket.arn, f"/{PAYLOADS}*") for bucket in buckets.values()]
    return {"fanouts": when_known(dict, pairs)}, [allow("s3:GetObject", payloads)]


def connect(
    parts: Parts,
    triggers: Sequence[Trigger],
    entry: Target,
    *,
    entry_dlq: "aws.sqs.Queue | None" = None,
    inbox: Inbox | None = None,
    fifo: bool = False,
) -> None:
    """`inbox` is the entry's own, if services can deliver to it; else an intake stands between.

    With `entry_dlq`, schedules call the entry directly, so that no queue is polled for them.
    """
    parts.manifest["triggers"] = [trigger.label for trigger in triggers]
    entry = entry.after(parts.resources)
    schedules = [t for t in triggers if isinstance(t, Schedule)]
    queues = [t for t in triggers if isinstance(t, Queue)]
    delivered = [t for t in triggers if isinstance(t, Topic | Rule)]
    if fifo:
        # Only a FIFO queue keeps a FIFO topic's order, and a standard topic cannot feed one.
        for topic in [t for t in delivered if isinstance(t, Topic)]:
            delivered.remove(topic)
            # The provider adds ".fifo" to a name only if it can see that the queue is one.
            is_fifo = Output.unsecret(topic.arn.apply(lambda arn: arn.endswith(".fifo")))
            _deliver(
                parts, [topic], _intake(parts, f"{INTAKE}-{topic.key}", entry, [topic], is_fifo)
            )
    entry_dlq = inbox.dlq if inbox else entry_dlq
    if queues or (delivered and not inbox) or (schedules and not entry_dlq):
        intake = _intake(parts, INTAKE, entry, queues if inbox else [*queues, *delivered])
        inbox = inbox or intake
        if not entry_dlq:
            entry, entry_dlq = intake.target.after(parts.resources), intake.dlq
    if inbox:
        _deliver(parts, delivered, inbox)
    if schedules and entry_dlq:
        _schedule(parts, schedules, entry, entry_dlq)


def _intake(
    parts: Parts, role: str, entry: Target, triggers: Sequence[Trigger], fifo: Input[bool] = False
) -> Inbox:
    settings = parts.plumbing_settings(role, retries=QUEUE_RETRIES)
    inbox = Inbox(parts, role, settings, fifo=fifo, timeout=_TIMEOUT)
    sources = [trigger for trigger in triggers if isinstance(trigger, Queue)]
    options, allowed = fanout_access(triggers)
    options["queues"] = when_known(dict, [[t.queue.arn, t.queue.url] for t in sources])
    allowed += [grants.read(trigger.queue) for trigger in sources]
    # Lambda refuses to read a queue whose visibility timeout is shorter than the function's.
    visibilities = Output.all(*(t.queue.visibility_timeout_seconds for t in sources))
    timeout = visibilities.apply(lambda known: _time_to_read(parts.name, known))
    job = Job(role, "intake", settings, to=[entry], options=options, grants=allowed, item_timeout=0)
    function = inbox.consume(job, timeout=timeout)
    for trigger in sources:
        parts.add(
            aws.lambda_.EventSourceMapping,
            trigger.key,
            event_source_arn=_nearby(parts, trigger, trigger.queue.arn),
            function_name=function.arn,
            batch_size=BATCH_ENTRIES,
            function_response_types=["ReportBatchItemFailures"],
            enabled=parts.triggers_enabled,
            tags=parts.tags(),
        )
    return inbox


def _time_to_read(component: str, visibilities: Sequence[int | None]) -> int:
    if 0 in visibilities:
        raise ValueError(
            f"{component}: a queue in ff.Queue has visibility_timeout_seconds=0, and Lambda "
            f"cannot read such a queue. Give it {6 * _TIMEOUT}."
        )
    return min([_TIMEOUT, *(int(each or _DEFAULT_VISIBILITY) for each in visibilities)])


def _nearby(parts: Parts, trigger: Trigger, value: Input[str]) -> Input[str]:
    return after_checks(value, parts.check_nearby(f"its trigger ({trigger.label})", trigger.source))


def _state(parts: Parts) -> str:
    return "ENABLED" if parts.triggers_enabled else "DISABLED"


def create_rule(
    parts: Parts, name: str, pattern: Input[str], bus: Input[str] | None, state: str = "ENABLED"
) -> "aws.cloudwatch.EventRule":
    return parts.add(
        aws.cloudwatch.EventRule,
        name,
        event_pattern=pattern,
        event_bus_name=bus,
        state=state,
        tags=parts.tags(),
    )


def _deliver(parts: Parts, triggers: Sequence[Topic | Rule], inbox: Inbox) -> None:
    topics = [trigger for trigger in triggers if isinstance(trigger, Topic)]
    rules = {
        t: create_rule(parts, t.key, _nearby(parts, t, t.pattern), t.bus, _state(parts))
        for t in triggers
        if isinstance(t, Rule)
    }
    sources: list[Source] = [("sns", topic.arn) for topic in topics]
    inbox.admit(sources + [("events", rule.arn) for rule in rules.values()])
    # When an edit replaces a rule, the queue's policy forgets the old one before the new one
    # delivers. With a role of its own, the old one delivers until it is deleted.
    sending = [allow("sqs:SendMessage", inbox.queue.arn)]
    roles = {t: parts.role(t.key, "events", sending, source_arn=r.arn)[0] for t, r in rules.items()}
    ready = list(parts.resources)
    # A subscription cannot be switched off, only removed.
    for topic in topics if parts.triggers_enabled else ():
        # Not raw delivery: the envelope marks the body as data, and keeps the message's id.
        parts.add(
            aws.sns.TopicSubscription,
            topic.key,
            # A subscription and its DLQ must share the topic's region.
            topic=_nearby(parts, topic, topic.arn),
            protocol="sqs",
            endpoint=inbox.queue.arn,
            redrive_policy=json_text({"deadLetterTargetArn": inbox.dlq.arn}),
            **topic.subscription,
            after=ready,
        )
    for trigger, rule in rules.items():
        parts.add(
            aws.cloudwatch.EventTarget,
            trigger.key,
            rule=rule.name,
            event_bus_name=trigger.bus,
            arn=inbox.queue.arn,
            role_arn=roles[trigger].arn,
            retry_policy=DELIVERY_RETRIES,
            dead_letter_config={"arn": inbox.dlq.arn},
            after=ready,
        )


def _schedule(
    parts: Parts, schedules: Sequence[Schedule], entry: Target, dlq: "aws.sqs.Queue"
) -> None:
    role, policy = parts.role(
        f"{RESERVED}scheduler",
        "scheduler",
        [allow(SENDING[entry.kind], entry.arn), allow("sqs:SendMessage", dlq.arn)],
        source_arn=parts.arn("scheduler", "schedule-group/default"),
    )
    for schedule in schedules:
        parts.add(
            aws.scheduler.Schedule,
            schedule.key,
            schedule_expression=schedule.expression,
            schedule_expression_timezone=schedule.timezone,
            flexible_time_window={"mode": "OFF"},
            state=_state(parts),
            target={
                "arn": entry.arn,
                "role_arn": role.arn,
                "input": schedule.input,
                "retry_policy": DELIVERY_RETRIES,
                "dead_letter_config": {"arn": dlq.arn},
            },
            after=[policy],
        )
