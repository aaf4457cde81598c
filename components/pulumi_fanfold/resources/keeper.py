"""A component's keeper: the function that sweeps its queues, and the schedule that starts it."""

from collections.abc import Mapping, Sequence
from typing import Any

import pulumi_aws as aws
from pulumi import Input, Output

from fanfold.contract.configs import (
    SWEEP_EVENT,
    SWEEP_MINUTES,
    SWEEP_MINUTES_WITH_RUNS,
    KeeperConfig,
)
from fanfold.contract.limits import LAMBDA_MAX_TIMEOUT
from fanfold.contract.manifest import Queue
from fanfold.contract.names import KEEPER, RESERVED
from fanfold.contract.storage import MANIFEST_KEY, PAUSED_KEY
from pulumi_fanfold.resources.alarms import alarm_on_keeper
from pulumi_fanfold.resources.context import Context
from pulumi_fanfold.resources.function import create_function
from pulumi_fanfold.resources.function_spec import FunctionSpec
from pulumi_fanfold.resources.guard.census_grant import census_grant
from pulumi_fanfold.resources.guard.removal import reading_waivers
from pulumi_fanfold.resources.left_open import close_what_was_left_open
from pulumi_fanfold.resources.pauses import ending_pauses
from pulumi_fanfold.resources.queued_runs import keepers_tags, let_runs_queue, resending_queued_runs
from pulumi_fanfold.resources.role import create_scheduler_role
from pulumi_fanfold.wiring.downstream import NOTHING, Downstream
from pulumi_fanfold.wiring.grants import CONSUMING, Grant, allow
from pulumi_fanfold.wiring.outputs import concat, optional, when_known
from pulumi_fanfold.wiring.targets import PlannedTarget

_READING_METRICS = allow("cloudwatch:GetMetricStatistics", "*")  # IAM has no narrower form of it


def create_keeper(
    context: Context, entry: PlannedTarget, fanouts: Any, reading_fanouts: Sequence[Grant]
) -> Input[str] | None:
    """Call it once the manifest is published, because the keeper reads that and is not in it.

    It is a separate function, because it must still work when the others, even the relay, do not.
    Returns its ARN, if it sweeps.
    """
    if not (context.queues or context.dead_letter_queues):
        return None
    let_runs_queue(context, entry.downstream)
    homes = [home.fields for home in context.manifest.homes.values()]
    tables = context.place.arn("dynamodb", "table/")
    is_runs = isinstance(entry.downstream, dict) and entry.downstream["runs"] and not context.to
    keys = [concat(context.bucket.arn, "/", key) for key in (MANIFEST_KEY, PAUSED_KEY)]
    settings = context.settings.for_plumbing(KEEPER)
    settings["tags"] = {**settings["tags"], **keepers_tags(context, entry.downstream)}
    spec = FunctionSpec(
        KEEPER,
        "keeper",
        settings,
        to=[target for target in context.to if _may_wait(target)],
        peers={"self": context.function_target(KEEPER), **({"runs": entry} if is_runs else {})},
        config=KeeperConfig(fanouts, context.visits.name if context.visits else ""),
        grants=[
            allow("s3:GetObject", keys),
            _sweeping(context),
            Grant(when_known(_reaching_homes, homes, tables)),
            *reading_fanouts,
            *([allow("dynamodb:GetItem", context.visits.arn)] if context.visits else ()),
            resending_queued_runs(context),
            census_grant(context),
            reading_waivers(context),
            ending_pauses(context),
            close_what_was_left_open(context),
            _reading_metrics(context),
        ],
        item_timeout=0,
    )
    function = create_function(context, spec, timeout=LAMBDA_MAX_TIMEOUT)
    if not context.queues:
        return None  # a router of plain routes cannot be paused, and leads to no `Runs`
    schedule_sweeps(context, f"{RESERVED}sweeps", {KEEPER: function.arn}, entry.downstream)
    if context.manifest.watches:
        alarm_on_keeper(context, function)
    return function.arn


def schedule_sweeps(
    context: Context, role_key: str, keepers: Mapping[str, Input[str]], after: Input[Downstream]
) -> None:
    """Start keepers as often as `after` needs. `keepers` has each ARN by its schedule's key."""
    invoking = allow("lambda:InvokeFunction", list(keepers.values()))
    role = create_scheduler_role(context, role_key, [invoking])
    for key, arn in keepers.items():
        context.add(
            aws.scheduler.Schedule,
            key,
            schedule_expression=when_known(_sweep_schedule, after),
            flexible_time_window={"mode": "OFF"},
            target={"arn": arn, "role_arn": role.arn, "input": SWEEP_EVENT},
            after=list(context.children.all),
        )


def _may_wait(target: PlannedTarget) -> bool:
    """Whether an `All` or a `Runs` may be behind it. The keeper sends nothing to any other."""
    return isinstance(target.downstream, Output) or target.downstream != NOTHING


def _reading_metrics(context: Context) -> Grant:
    """Even with no alarms, a keeper needs the age of a FIFO queue's oldest message."""
    if context.manifest.watches:
        return _READING_METRICS
    fifo = [optional(queue, "fifo_queue") for queue in context.queues.values()]
    return Grant(when_known(lambda known: _READING_METRICS.statements * any(known), fifo))


def _sweeping(context: Context) -> Grant:
    """Access to DLQs and polled queues. A queue that nothing polls is left to `fanfold dlq`."""

    def statements(dlqs: list[str], queues: list[tuple[str, Queue]]) -> Any:
        read = [arn for arn, queue in queues if queue.is_read]
        return allow([*CONSUMING, "sqs:SendMessage"], [*dlqs, *read]).statements

    dlqs = [dlq.arn for dlq in context.dead_letter_queues.values()]
    queues = [(queue.arn, context.manifest.queues[key]) for key, queue in context.queues.items()]
    return Grant(when_known(statements, dlqs, queues))


def _reaching_homes(homes: Sequence[Mapping[str, Any]], tables: str) -> Any:
    """Let the keeper redrive a cancelled run's dead letters, and renew groups and tokens.

    A home is the target to which a function's dead letters are redriven.
    """
    grant = Grant([])
    for home in homes:
        if home["kind"] == "function":
            grant += allow("lambda:InvokeFunction", home["arn"])
        if table := home.get("table") or home.get("tokens"):
            verbs = ["GetItem", "UpdateItem", *(["Query"] if "table" in home else [])]
            grant += allow([f"dynamodb:{verb}" for verb in verbs], tables + table)
    return grant.statements


def _sweep_schedule(after: Downstream) -> str:
    return f"rate({SWEEP_MINUTES_WITH_RUNS if after['runs'] else SWEEP_MINUTES} minutes)"
