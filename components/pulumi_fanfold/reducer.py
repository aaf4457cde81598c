"""`Reducer`: gathers messages into groups, and emits one event for each group."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, Unpack

import pulumi
import pulumi_aws as aws
from pulumi import Input

from fanfold.contract.durations import Duration, seconds_between
from fanfold.contract.limits import DAY, LAMBDA_MAX_TIMEOUT, SQS_RETENTION
from fanfold.contract.names import RESERVED
from fanfold.contract.storage import OPEN_INDEX, PAGE_ROWS, WAITING_ROWS
from fanfold.contract.suggest import suggest
from pulumi_fanfold import intake, scopes
from pulumi_fanfold.asynchronous import AsyncFunctions
from pulumi_fanfold.component import Component
from pulumi_fanfold.config.settings import SettingKeywords, Settings
from pulumi_fanfold.failures import dead_letter_queue, redrive_to
from pulumi_fanfold.grants import Grant, allow
from pulumi_fanfold.handler import Handler, HandlerLike, as_handler
from pulumi_fanfold.inbox import QUEUE_RETRIES, Inbox
from pulumi_fanfold.outputs import when_known
from pulumi_fanfold.parts import KEEP_SECONDS, Parts
from pulumi_fanfold.patterns import check_jmespath
from pulumi_fanfold.strategies import All, Strategy, When
from pulumi_fanfold.tables import create_table
from pulumi_fanfold.targets import Target, as_target
from pulumi_fanfold.triggers import Trigger
from pulumi_fanfold.worker import Job, create_function

_LONGEST_DEADLINE = 365 * DAY
_TABLE_ACTIONS = ("GetItem", "BatchGetItem", "Query", "Scan", "PutItem", "UpdateItem", "DeleteItem")
_STREAM_ACTIONS = ("DescribeStream", "GetRecords", "GetShardIterator")
# What one round of placing messages may take, beside a condition's own time.
_ROUND_SECONDS = 30
_LONGEST_CONDITION = 600


class Reducer(Component):
    """Joins messages, and sends one reduced event through `handler` to `to`.

    :param strategy: `ff.All()`, `ff.Count(n)`, `ff.Window("10m")` or `ff.When(handler)`.
    :param group_by: A JMESPath to the group's key. Without it, a chain is a group.
    :param deadline: How long after its first message a group may stay open.
    :param on_deadline: "fail" raises the alarm and leaves the group open; "partial" closes it;
        "dismiss" only counts it.
    :param late: For a message whose group has closed: "keep" puts it in the "unmatched" DLQ;
        "reopen", the default with `group_by`, starts the next group; "dismiss" only counts it.
    """

    def __init__(
        self,
        name: str,
        strategy: Strategy,
        handler: HandlerLike | None = None,
        group_by: str | None = None,
        deadline: Duration = "48h",
        on_deadline: Literal["fail", "partial", "dismiss"] = "fail",
        late: Literal["keep", "reopen", "dismiss"] | None = None,
        *,
        to: Any = None,
        triggers: Sequence[Trigger] = (),
        opts: pulumi.ResourceOptions | None = None,
        **settings: Unpack[SettingKeywords],
    ) -> None:
        late = late or ("reopen" if group_by else "keep")
        _check(name, strategy, group_by, on_deadline, late)
        seconds = seconds_between(f"{name}: deadline", deadline, 1, _LONGEST_DEADLINE)
        options = {
            **strategy.options,
            "deadline": seconds,
            "on_deadline": on_deadline,
            "late": late,
        }
        open_for = max(seconds, options.get("window", 0) + options.get("jitter", 0))
        handler = as_handler(handler)
        triggers = intake.checked(name, triggers)
        parts = self._begin("Reducer", name, to, settings, opts, keep=open_for + KEEP_SECONDS)
        joins = _joins(parts, strategy, seconds, on_deadline)

        functions = AsyncFunctions(parts)
        own = (
            parts.settings_for("handler", handler)
            if handler
            else parts.helper_settings("handler", None)
        )
        peers = {
            "handler": functions.add(Job("handler", "step", own, handler, parts.to), parts.joins)
        }
        functions.finish()

        table = _table(parts)
        join_settings = parts.plumbing_settings("join", retries=QUEUE_RETRIES, memory=512)
        inbox = Inbox(parts, "join", join_settings, timeout=LAMBDA_MAX_TIMEOUT, delayed="timers")
        shared_entry = replace(inbox.target, joins=joins)
        entry = replace(
            shared_entry, grant=shared_entry.grant + allow("dynamodb:PutItem", table.arn)
        ).having(table=table.name, group_by=group_by, keep=open_for + SQS_RETENTION + DAY)
        peers |= {
            "queue": entry,
            "unmatched": parts.queue_target(dead_letter_queue(parts, "unmatched")),
        }
        redrive_to(parts, "unmatched", entry)
        round_seconds = _ROUND_SECONDS
        if isinstance(strategy, When):
            peers["condition"], condition = _condition(parts, strategy)
            redrive_to(parts, "condition", entry)
            options["condition_retries"] = condition.retries
            round_seconds += min(condition.timeout, _LONGEST_CONDITION)

        timer_options, timer_grants = _timers(parts, inbox)
        fanout_options, fanout_grants = intake.fanout_access(triggers)
        function = inbox.consume(
            Job(
                "join",
                "join",
                join_settings,
                peers=peers,
                options=options | timer_options | fanout_options,
                grants=[
                    allow([f"dynamodb:{action}" for action in _TABLE_ACTIONS], table.arn),
                    allow([f"dynamodb:{action}" for action in _STREAM_ACTIONS], table.stream_arn),
                    allow("dynamodb:ListStreams", "*"),  # IAM has no narrower form of it
                    *timer_grants,
                    *fanout_grants,
                ],
                recursive=True,
                item_timeout=round_seconds,
            )
        )
        written = {
            "pk": {"S": [{"prefix": PAGE_ROWS if isinstance(strategy, All) else WAITING_ROWS}]}
        }
        new_rows = {"eventName": ["INSERT"], "dynamodb": {"Keys": written}}
        parts.add(
            aws.lambda_.EventSourceMapping,
            "join",
            "stream",
            event_source_arn=table.stream_arn,
            function_name=function.arn,
            starting_position="TRIM_HORIZON",
            batch_size=1000,
            # Each invocation costs a request and a write, and with no window it gets few rows.
            maximum_batching_window_in_seconds=1,
            filter_criteria={"filters": [{"pattern": json.dumps(new_rows)}]},
            # The rows outlive their records, so a redrive of this letter reads the table instead.
            maximum_retry_attempts=10,
            destination_config={"on_failure": {"destination_arn": inbox.dlq.arn}},
            tags=parts.tags(),
            after=parts.configuring["join"],
        )
        intake.connect(parts, triggers, entry, inbox=inbox)
        self._finish(entry, shared_entry)


def _check(
    name: str, strategy: Strategy, group_by: str | None, on_deadline: str, late: str
) -> None:
    if not isinstance(strategy, Strategy):
        raise TypeError(
            f"{name}: strategy must be ff.All(), ff.Count(n), ff.Window(duration) or "
            f"ff.When(handler), not {strategy!r}."
        )
    for option, given, choices in (
        ("on_deadline", on_deadline, ("fail", "partial", "dismiss")),
        ("late", late, ("keep", "reopen", "dismiss")),
    ):
        if given not in choices:
            raise ValueError(f"{name}: {option} is {given!r}. {suggest(str(given), choices)}")
    if isinstance(strategy, All) and (group_by is not None or late == "reopen"):
        raise ValueError(
            f"{name}: ff.All groups by fan-out, and each fan-out closes once, so it takes neither "
            'group_by nor late="reopen". Use Count, Window or When for those.'
        )
    if group_by is not None:
        check_jmespath(f"{name}: group_by", group_by)


def _joins(
    parts: Parts, strategy: Strategy, deadline: int, on_deadline: str
) -> Input[scopes.Joins]:
    if not isinstance(strategy, All):
        what = f"its {type(strategy).__name__}"
        return when_known(lambda joins: scopes.none_open(parts.name, what, joins), parts.joins)
    this = scopes.Join(
        name=parts.name,
        stack=f"{pulumi.get_project()}/{pulumi.get_stack()}",
        tolerant=strategy.is_tolerant,
        deadline=deadline,
        partial=on_deadline == "partial",
    )
    return when_known(lambda outer: scopes.closed_by(this, outer), parts.joins)


def _table(parts: Parts) -> "aws.dynamodb.Table":
    key = [{"attribute_name": OPEN_INDEX, "key_type": "HASH"}]
    return create_table(
        parts,
        OPEN_INDEX,
        stream_enabled=True,
        stream_view_type="NEW_IMAGE",
        global_secondary_indexes=[
            {"name": OPEN_INDEX, "key_schemas": key, "projection_type": "KEYS_ONLY"}
        ],
    )


def _condition(parts: Parts, strategy: When) -> tuple[Target, Settings]:
    given = strategy.condition
    if not isinstance(given, Handler):
        # Its timeout is not ours to know.
        settings = parts.settings.model_copy(update={"timeout": _LONGEST_CONDITION})
        return as_target(parts.name, given), settings
    settings = parts.helper_settings("condition", given)
    job = Job("condition", "condition", settings, given, recursive=True)
    create_function(parts, job, timeout=settings.timeout, reserved=settings.concurrency)
    return parts.function_target("condition"), settings


def _timers(parts: Parts, inbox: Inbox) -> tuple[dict[str, Any], list[Grant]]:
    """A schedule group of its own, so that destroying the stack removes the jobs in it."""
    group = parts.add(aws.scheduler.ScheduleGroup, "timers", tags=parts.tags())
    sending = allow("sqs:SendMessage", [inbox.queue.arn, inbox.dlq.arn])
    role, _ = parts.role(f"{RESERVED}timers", "scheduler", [sending], source_arn=group.arn)
    jobs = parts.arn("scheduler", "schedule/", group.name, "/*")
    to_scheduler = {"StringEquals": {"iam:PassedToService": "scheduler.amazonaws.com"}}
    return {"schedule_group": group.name, "schedule_role": role.arn}, [
        allow("scheduler:CreateSchedule", jobs),
        allow("iam:PassRole", role.arn, condition=to_scheduler),
    ]
