"""`Reducer`: gathers messages into groups, and emits one event for each group."""

import json
from dataclasses import replace
from typing import Literal, Unpack

import pulumi
import pulumi_aws as aws
from pulumi import Input

from fanfold.contract import manifest
from fanfold.contract.configs import JoinConfig
from fanfold.contract.durations import Duration, seconds_between
from fanfold.contract.limits import DATA_RETENTION, DAY, LAMBDA_MAX_TIMEOUT, SQS_RETENTION
from fanfold.contract.storage import OPEN_INDEX, PAGE_ROWS, WAITING_ROWS
from pulumi_fanfold.bundling import check_condition
from pulumi_fanfold.components.base import Component
from pulumi_fanfold.components.checks import check_choice
from pulumi_fanfold.components.reducer.strategies import LONGEST_CONDITION, All, Strategy, When
from pulumi_fanfold.config.handler import HandlerLike, as_handler
from pulumi_fanfold.config.settings import SettingKeywords, Settings
from pulumi_fanfold.resources.async_functions import AsyncFunctions
from pulumi_fanfold.resources.context import Context
from pulumi_fanfold.resources.dead_letters import dead_letter_queue, redrive_to
from pulumi_fanfold.resources.function import create_function
from pulumi_fanfold.resources.function_spec import FunctionSpec, time_for_calls
from pulumi_fanfold.resources.table import create_table, map_stream, reading_stream
from pulumi_fanfold.resources.timers import create_timers, timer_queue
from pulumi_fanfold.triggers.base import Triggers
from pulumi_fanfold.triggers.intake import Entrance
from pulumi_fanfold.triggers.topic import fanout_access
from pulumi_fanfold.wiring import flows
from pulumi_fanfold.wiring.downstream import Downstream, Join, before_all, nothing_waits, stack_name
from pulumi_fanfold.wiring.flows import Flow
from pulumi_fanfold.wiring.grants import allow
from pulumi_fanfold.wiring.outputs import when_known
from pulumi_fanfold.wiring.patterns import check_key
from pulumi_fanfold.wiring.targets import PlannedTarget, To

_LONGEST_DEADLINE = 365 * DAY
_TABLE_ACTIONS = ("GetItem", "BatchGetItem", "Query", "Scan", "PutItem", "UpdateItem", "DeleteItem")
# What one round of placing messages may take, beside a condition's own time.
_ROUND_SECONDS = 30


class Reducer(Component):
    """Joins messages, and sends one reduced event through `handler` to `to`.

    Example:
        ff.Reducer("digest", ff.Window("10m"), handler="app/mail.digest", group_by="customer")

    :param strategy: `ff.All()`, `ff.Count(n)`, `ff.Window("10m")`, `ff.Quiet("30s")` or
        `ff.When(handler)`.
    :param handler: Gets the reduced event. By default the event goes straight to `to`.
    :param group_by: A JMESPath to the group's key. By default a chain is a group.
    :param deadline: How long after its first message a group may stay open. The default is 48h.
    :param on_deadline: "fail", the default, raises the alarm and leaves the group open; "partial"
        closes it; "dismiss" only counts it.
    :param late: For a message whose group has closed: "keep", the default, puts it in the
        "unmatched" DLQ; "reopen", the default with `group_by`, starts the next group; "dismiss"
        only counts it.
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
        to: To = None,
        triggers: Triggers = (),
        on_error: HandlerLike | None = None,
        opts: pulumi.ResourceOptions | None = None,
        **settings: Unpack[SettingKeywords],
    ) -> None:
        late = late or ("reopen" if group_by else "keep")
        _check(name, strategy, group_by, on_deadline, late)
        seconds = seconds_between(f"{name}: deadline", deadline, 1, _LONGEST_DEADLINE)
        if strategy.kind == "quiet" and strategy.window > seconds:
            raise ValueError(
                f"{name}: ff.Quiet waits for longer than the deadline, {deadline!r}, at which "
                "every group would close. Give a longer deadline, or use ff.Window."
            )
        self._deadline, self._on_deadline, self._late = seconds, on_deadline, late
        self._open_for = max(seconds, strategy.window + strategy.jitter)
        self._strategy, self._handler, self._group_by = strategy, as_handler(handler), group_by
        keep = self._open_for + DATA_RETENTION
        super().__init__(
            "Reducer",
            name,
            to=to,
            triggers=triggers,
            opts=opts,
            settings=settings,
            on_error=on_error,
            keep=keep,
        )

    def _as_flow(self, flow: Input[Flow]) -> Input[Flow]:
        if isinstance(self._strategy, All):
            return when_known(flows.gathering, flow)
        return flows.not_one_for_one(self._context.name, f"the {type(self._strategy).__name__}")

    def _declare(self, context: Context, async_functions: AsyncFunctions) -> Entrance:
        strategy, handler = self._strategy, self._handler
        downstream = _downstream(context, strategy, self._deadline, self._on_deadline)
        settings = (
            context.settings.for_handler("handler", handler)
            if handler
            else context.settings.for_helper("handler", None)
        )
        consumer = timer_queue(context, "join", LAMBDA_MAX_TIMEOUT, memory=512)
        # Lambda's record of a failure has no format number. If the stack went back to 0.2.0, an
        # `All` would set it aside, but another strategy would take it for a member.
        if isinstance(strategy, All):
            async_functions.share_queue(consumer)
        spec = FunctionSpec("handler", "step", settings, handler, context.to)
        peers = {"handler": async_functions.add(spec, context.downstream)}

        table = _table(context)
        remote_target = consumer.target.leading_to(downstream)
        target = replace(
            remote_target, grant=remote_target.grant + allow("dynamodb:PutItem", table.arn)
        ).having(
            table=table.name, group_by=self._group_by, keep=self._open_for + SQS_RETENTION + DAY
        )
        # For an `All` these are not urgent: their list has closed or never existed, so none waits.
        unmatched = dead_letter_queue(context, "unmatched", is_urgent=not isinstance(strategy, All))
        peers |= {"queue": target, "unmatched": context.queue_target(unmatched)}
        redrive_to(context, "unmatched", target)
        round_seconds, condition_retries = _ROUND_SECONDS, 0
        if isinstance(strategy, When):
            peers["condition"], condition = _condition(context, strategy)
            redrive_to(context, "condition", target)
            condition_retries = condition["retries"]
            round_seconds += min(condition["timeout"], LONGEST_CONDITION)

        schedule_group, schedule_role, timer_grants = create_timers(context, consumer)
        fanouts, fanout_grants = fanout_access(self._triggers)
        config = JoinConfig(
            strategy.kind,
            self._deadline,
            self._on_deadline,
            self._late,
            schedule_group,
            schedule_role,
            strategy.tolerate,
            strategy.count,
            strategy.window,
            strategy.jitter,
            condition_retries,
            fanouts,
        )
        join = FunctionSpec(
            "join",
            "join",
            consumer.settings,
            peers=peers,
            config=config,
            grants=[
                allow([f"dynamodb:{action}" for action in _TABLE_ACTIONS], table.arn),
                reading_stream(table),
                *timer_grants,
                *fanout_grants,
            ],
            recursive=True,
            item_timeout=round_seconds,
        )
        consumer.consume(async_functions.with_relays_job(join))
        _read_stream(context, table, PAGE_ROWS if isinstance(strategy, All) else WAITING_ROWS)
        self._describe(context, table)
        return Entrance(target, "join", consumer, remote_target=remote_target)

    def _describe(self, context: Context, table: "aws.dynamodb.Table") -> None:
        strategy = self._strategy
        closes_when_due = bool(strategy.window) or self._on_deadline == "partial"
        rule = strategy.kind, strategy.count, strategy.tolerate or 0, closes_when_due
        context.manifest.join = when_known(manifest.Join, "join", table.name, *rule)
        context.manifest.takes_late_messages = self._late != "keep"
        context.manifest.link("join", "handler", "group")
        if "condition" in context.functions:
            context.manifest.link("join", "condition", "question")
        context.manifest.link_exits("handler")


def _read_stream(context: Context, table: "aws.dynamodb.Table", prefix: str) -> None:
    """Invoke the join function with each new row whose partition key starts with `prefix`."""
    written = {"pk": {"S": [{"prefix": prefix}]}}
    new_rows = {"eventName": ["INSERT"], "dynamodb": {"Keys": written}}
    map_stream(
        context,
        "join",
        table,
        batch_size=1000,
        # Each invocation costs a request and a write, and with no window it gets few rows.
        maximum_batching_window_in_seconds=1,
        filter_criteria={"filters": [{"pattern": json.dumps(new_rows)}]},
    )


def _check(
    name: str, strategy: Strategy, group_by: str | None, on_deadline: str, late: str
) -> None:
    if not isinstance(strategy, Strategy):
        raise TypeError(
            f"{name}: strategy must be ff.All(), ff.Count(n), ff.Window(duration), "
            f"ff.Quiet(duration) or ff.When(handler), not {strategy!r}."
        )
    check_choice(f"{name}: on_deadline", on_deadline, ("fail", "partial", "dismiss"))
    check_choice(f"{name}: late", late, ("keep", "reopen", "dismiss"))
    if isinstance(strategy, All) and (group_by is not None or late == "reopen"):
        raise ValueError(
            f"{name}: ff.All groups by fan-out, and each fan-out closes once, so it takes neither "
            'group_by nor late="reopen". Use Count, Window, Quiet or When for those.'
        )
    if group_by is not None:
        check_key(f"{name}: group_by", group_by)


def _downstream(
    context: Context, strategy: Strategy, deadline: int, on_deadline: str
) -> Input[Downstream]:
    if not isinstance(strategy, All):
        what = f"its {type(strategy).__name__}"
        return when_known(nothing_waits, context.name, what, context.downstream)
    this = Join(
        name=context.name,
        stack=stack_name(),
        tolerant=strategy.is_tolerant,
        deadline=deadline,
        partial=on_deadline == "partial",
    )
    return when_known(lambda outer: before_all(this, outer), context.downstream)


def _table(context: Context) -> "aws.dynamodb.Table":
    key = [{"attribute_name": OPEN_INDEX, "key_type": "HASH"}]
    return create_table(
        context,
        OPEN_INDEX,
        stream_enabled=True,
        stream_view_type="NEW_IMAGE",
        global_secondary_indexes=[
            {"name": OPEN_INDEX, "key_schemas": key, "projection_type": "KEYS_ONLY"}
        ],
    )


def _condition(context: Context, strategy: When) -> tuple[PlannedTarget, Settings]:
    given = strategy.condition
    if given.source:
        check_condition(given.source)
    settings = context.settings.for_helper("condition", given)
    spec = FunctionSpec("condition", "condition", settings, given, recursive=True)
    timeout = time_for_calls(context, settings)
    create_function(context, spec, timeout=timeout, reserved=settings["concurrency"])
    return context.function_target("condition"), settings
