"""`LoopingStateMachine`: one item or turn at a time, for as long as it takes."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

import pulumi
import pulumi_aws as aws
from pulumi import Output

from fanfold.contract.durations import Duration, seconds_between
from fanfold.contract.limits import DAY, MAX_ITEMS, PAGE_ITEMS
from fanfold.contract.names import RESERVED
from pulumi_fanfold import intake, machine
from pulumi_fanfold.asynchronous import AsyncFunctions
from pulumi_fanfold.component import Component
from pulumi_fanfold.config.settings import SettingKeywords
from pulumi_fanfold.failures import dead_letter_queue, redrive_to
from pulumi_fanfold.fanout import PUBLISH_SECONDS
from pulumi_fanfold.grants import allow
from pulumi_fanfold.handler import HandlerLike, as_handler
from pulumi_fanfold.inbox import time_for_items
from pulumi_fanfold.tables import create_table
from pulumi_fanfold.triggers import Trigger
from pulumi_fanfold.worker import Job, create_function

_UNTIL_STEPS = 1000
_LONGEST_WAIT = 7 * DAY
# A run reads its list and its first results until it ends, however slowly it goes.
_KEEP_SECONDS = 400 * DAY


class LoopingStateMachine(Component):
    """Gives a list's items to `worker` in order or, with `until`, repeats it on one state.

    :param load: Gives the list, or the first state. Without it, the payload is that.
    :param finish: Gets the outcome: a reduced event of the results, or the last state.
    :param on_error: Gets `{"error", "cause", "input"}` when the run is dead-lettered.
    :param until: Fields and the values at which to stop, such as `{"Complete": True}`.
    :param wait: The pause between steps.
    :param items_per_step: Items, or turns, for each invocation of the worker.
    :param max_steps: Where a run is stopped. With `until`, 1,000 turns unless given.
    """

    state_machine: "aws.sfn.StateMachine"

    def __init__(
        self,
        name: str,
        worker: HandlerLike,
        load: HandlerLike | None = None,
        finish: HandlerLike | None = None,
        on_error: HandlerLike | None = None,
        until: Mapping[str, Any] | None = None,
        wait: Duration = 0,
        items_per_step: int = 1,
        max_steps: int | None = None,
        *,
        to: Any = None,
        triggers: Sequence[Trigger] = (),
        opts: pulumi.ResourceOptions | None = None,
        **settings: Unpack[SettingKeywords],
    ) -> None:
        _check(name, until, items_per_step, max_steps)
        pause = seconds_between(f"{name}: wait", wait, 0, _LONGEST_WAIT)
        work, load = as_handler(worker), as_handler(load)
        finish, on_error = as_handler(finish), as_handler(on_error)
        triggers = intake.checked(name, triggers)
        parts = self._begin("LoopingStateMachine", name, to, settings, opts, keep=_KEEP_SECONDS)

        table = create_table(parts)
        rows = allow(["dynamodb:PutItem", "dynamodb:Query"], table.arn)
        machine_name = parts.physical_name("machine")
        machine_arn = parts.arn("states", "stateMachine:", machine_name)
        options = {"table": table.name, "keep": _KEEP_SECONDS, "until": until}
        worker_dlq = dead_letter_queue(parts, "worker")

        functions = AsyncFunctions(parts)
        job = Job("finish", "step", parts.helper_settings("finish", finish), finish, parts.to)
        ending = {"finish": functions.add(job, parts.joins)}
        peers = {
            "self": parts.function_target("load"),
            "worker_dlq": parts.queue_target(worker_dlq),
        }
        if on_error:
            job = Job("on_error", "step", parts.helper_settings("on_error", on_error), on_error)
            peers["on_error"] = functions.add(job, [])
        load_settings = parts.helper_settings("load", load)
        entry = functions.add(
            Job(
                "load",
                "loop_control",
                load_settings,
                load,
                peers=peers | ending,
                options={**options, "machine": machine_arn},
                grants=[rows, allow("states:StartExecution", machine_arn)],
                recursive=True,
            ),
            parts.joins,
            timeout=load_settings.timeout + PUBLISH_SECONDS,
        )
        functions.finish()

        own = parts.settings_for("worker", work)
        turns = {
            "wait": pause,
            "items_per_step": items_per_step,
            "max_steps": max_steps or (_UNTIL_STEPS if until else None),
            "hand_over_events": parts.program.config.advanced.loop_hand_over_events,
        }
        job = Job(
            "worker", "loop_turn", own, work, peers=ending, options=options | turns, grants=[rows]
        )
        timeout = time_for_items(own, items_per_step)
        turn = create_function(parts, job, timeout=timeout, reserved=own.concurrency)
        redrive_to(parts, "worker", replace(entry, joins=[]))

        called = [turn.arn, self.functions["load"].arn]
        allowed = [allow("lambda:InvokeFunction", called), allow("sqs:SendMessage", worker_dlq.arn)]
        role, policy = parts.role(f"{RESERVED}machine", "states", allowed, source_arn=machine_arn)
        self.state_machine = parts.add(
            aws.sfn.StateMachine,
            "machine",
            name=machine_name,
            role_arn=role.arn,
            definition=Output.all(*called, worker_dlq.url).apply(
                lambda known: json.dumps(machine.definition(*known))
            ),
            tags=parts.tags(),
            after=[policy],
        )
        parts.manifest["machine"] = self.state_machine.arn
        intake.connect(parts, triggers, entry, entry_dlq=self.dead_letter_queues["load"])
        self._finish(entry)


def _check(name: str, until: Any, items_per_step: int, max_steps: int | None) -> None:
    if until is not None and not (isinstance(until, Mapping) and until):
        raise ValueError(
            f'{name}: until is {until!r}; give a field and its value, such as {{"Complete": True}}.'
        )
    for option, given, most in (
        ("items_per_step", items_per_step, PAGE_ITEMS),
        ("max_steps", 1 if max_steps is None else max_steps, MAX_ITEMS),
    ):
        if type(given) is not int or not 1 <= given <= most:
            raise ValueError(f"{name}: {option} is {given!r}, but must be 1 to {most:,}.")
