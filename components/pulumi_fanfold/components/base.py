"""The base of every component. It runs the steps of declaring one, in order."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pulumi
import pulumi_aws as aws
from pulumi import Input, Output

from fanfold.contract import ids
from fanfold.contract.limits import DATA_RETENTION, FORMAT_1, FORMAT_2, FORMAT_3
from fanfold.contract.names import KEEPER, child_name
from fanfold.contract.storage import DATA
from pulumi_fanfold.config.handler import HandlerLike, as_handler
from pulumi_fanfold.config.inheritance import ComponentSettings
from pulumi_fanfold.config.settings import SettingKeywords, read_settings
from pulumi_fanfold.program import Program
from pulumi_fanfold.resources.async_functions import AsyncFunctions
from pulumi_fanfold.resources.bucket import expire_data
from pulumi_fanfold.resources.children import Children
from pulumi_fanfold.resources.context import Context
from pulumi_fanfold.resources.dashboard import add_to_dashboard
from pulumi_fanfold.resources.discovery import publish_manifest
from pulumi_fanfold.resources.function import create_function
from pulumi_fanfold.resources.function_spec import FunctionSpec, time_for_calls
from pulumi_fanfold.resources.guard.removal import create_removal_check
from pulumi_fanfold.resources.guard.update import guarded
from pulumi_fanfold.resources.keeper import create_keeper
from pulumi_fanfold.resources.list_inputs import input_is_read
from pulumi_fanfold.triggers.base import Triggers, as_triggers
from pulumi_fanfold.triggers.intake import Entrance
from pulumi_fanfold.triggers.records import attach_triggers
from pulumi_fanfold.triggers.topic import fanout_access
from pulumi_fanfold.wiring import flows, grants
from pulumi_fanfold.wiring.downstream import Downstream, is_keyed, with_arns
from pulumi_fanfold.wiring.flows import Flow, Part
from pulumi_fanfold.wiring.grants import allow
from pulumi_fanfold.wiring.outputs import concat, when_known
from pulumi_fanfold.wiring.targets import Receiver, To, as_targets


class Component(pulumi.ComponentResource, Receiver):
    """What every component offers, and the arguments that every component takes.

    A subclass checks and keeps its own arguments, calls this constructor, and declares its own
    resources in `_declare`.

    :param to: Where results go: a component, a queue, topic, bus or function, or a list of them.
        By default they go nowhere.
    :param triggers: What starts the component, besides other components and `fanfold.send`.
    :param on_error: Gets `{"error", "cause", "input", "step"}` after a handler's last attempt.
        It may return `fanfold.Fallback(value)` or raise `fanfold.Drop`. Otherwise, as by default,
        the message is dead-lettered.
    :param settings: Such as `retries` or `memory`. docs/settings.md lists them.
    """

    functions: "dict[str, aws.lambda_.Function]"
    """By key: a step's name, "load", "worker"…"""
    dead_letter_queues: "dict[str, aws.sqs.Queue]"
    ref: Output[str]
    """Export this for other stacks' `ff.Remote`, or give it to `fanfold.send`."""
    url: Output[str] | None
    """Where its `ff.Http` trigger listens, if it has one."""

    def __init__(
        self,
        kind: str,
        name: str,
        *,
        to: To,
        triggers: Triggers,
        opts: pulumi.ResourceOptions | None,
        settings: SettingKeywords,
        on_error: HandlerLike | None = None,
        keep: int = DATA_RETENTION,
    ) -> None:
        """`kind` is part of the URN. `keep` is how many seconds the bucket keeps its data."""
        self._triggers, on_error = as_triggers(name, triggers), as_handler(on_error)
        keywords, targets = read_settings(settings, f"{name}: "), as_targets(name, to)
        program = Program.current()
        program.add_component(name)
        super().__init__(f"fanfold:index:{kind}", name, None, guarded(self, name, opts))

        inherited = ComponentSettings(name, keywords, program.config)
        context = Context(Children(self, name, opts), name, program, inherited, targets)
        self._context = context
        self.functions = context.functions
        self.dead_letter_queues = context.dead_letter_queues
        expire_data(context, keep)

        async_functions = AsyncFunctions(context)
        if on_error:
            own = inherited.for_helper("on_error", on_error)
            this = {"self": context.function_target("on_error")}
            spec = FunctionSpec("on_error", "on_error", own, on_error, peers=this, recursive=True)
            self._declare_on_error(context, async_functions, spec)
            context.on_error = own
        entrance = self._declare(context, async_functions)
        async_functions.finish()
        self._handling = [key for key in context.roles if key not in ("on_error", "condition")]
        attach_triggers(context, entrance, self._triggers)

        bucket = context.bucket.bucket
        publish_manifest(
            context, context.manifest.to_json(kind, bucket, entrance.target, entrance.start)
        )
        if program.config.dashboard:
            add_to_dashboard(context)
        self._keeper = create_keeper(context, entrance.target, *fanout_access(self._triggers))
        create_removal_check(context)
        self._offer_to_senders(entrance)

    def _declare(self, context: Context, async_functions: AsyncFunctions) -> Entrance:
        """Declare the component's own resources and links, and say how messages get in."""
        raise NotImplementedError

    def _as_flow(self, flow: Input[Flow]) -> Input[Flow]:
        """The flow that begins at this component.

        `flow` assumes that the component passes each message on once, and at once. A subclass that
        splits, joins or delays messages overrides this to say so.
        """
        return flow

    def _declare_on_error(
        self, context: Context, async_functions: AsyncFunctions, spec: FunctionSpec
    ) -> None:
        """`on_error` needs no DLQ, because the function that calls it keeps the message."""
        timeout = time_for_calls(context, spec.settings)
        create_function(context, spec, timeout=timeout, reserved=spec.settings["concurrency"])

    def grant_send(self, role: "aws.iam.Role") -> "aws.iam.RolePolicy":
        """Let a role of your own start this component with `fanfold.send`."""
        context = self._context
        return aws.iam.RolePolicy(
            child_name(context.name, "send", role.pulumi_resource_name),
            role=role.name,
            policy=grants.policy(context.name, [self._write_grant]),
            opts=context.children.options(),
        )

    def _as_part(self) -> Part:
        context = self._context
        keys = [key for key in (*self._handling, KEEPER) if key in context.roles]
        roles = {key: when_known(_role_with_path, context.roles[key]) for key in keys}
        id = when_known(ids.component, context.bucket.bucket)
        return Part(context.name, flows.this_stack(), id, roles, keeper=self._keeper)

    def _offer_to_senders(self, entrance: Entrance) -> None:
        """Set the target, `ref` and grants. Senders wait until all of its resources exist."""
        context = self._context
        flow = self._as_flow(
            when_known(flows.starting_with, self._as_part(), [each.flow for each in context.to])
        )
        flow = when_known(flows.reading_input, input_is_read(context), flow)
        self._target = replace(entrance.target.after(context.children.all), flow=flow)
        remote = (entrance.remote_target or entrance.target).after(context.children.all)
        grant = sum(context.sender_grants, remote.grant)
        ref = {
            "name": context.name,
            "entry": remote.wired,
            "grants": when_known(grants.flattened, grant.statements),
            "flow": when_known(flows.as_ref_fields, flow),
            **entrance.more_for_ref,
        }
        self.ref = Output.from_input(when_known(_ref_text, ref, with_arns(remote.downstream)))
        self._write_grant = grant
        self._read_grant = allow("s3:GetObject", concat(context.bucket.arn, f"/{DATA}*"))
        self.url = context.url
        self.register_outputs({"ref": self.ref, **({"url": self.url} if self.url else {})})


def _role_with_path(arn: str) -> str:
    return arn.partition(":role/")[2]


def _ref_text(fields: Mapping[str, Any], downstream: Downstream) -> str:
    # A ref has the lowest format whose readers can use it, and older readers refuse it. Format 1
    # cannot record runs, and format 2 cannot take a run's `run_by` key.
    version = FORMAT_3 if is_keyed(downstream) else FORMAT_2
    runs = {"fanfold": version, "runs": downstream["runs"]} if downstream["runs"] else {}
    whole = {"fanfold": FORMAT_1, **fields, "joins": downstream["joins"], **runs}
    if "rate_by" in fields["entry"]:  # an earlier sender would fail on the unknown field
        whole["fanfold"] = FORMAT_3
    return json.dumps(whole, separators=(",", ":"))
