"""A Lambda function with its role and logs, declared in the order that AWS needs."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pulumi
import pulumi_aws as aws
from pulumi import Input, Output

from fanfold.contract import manifest
from fanfold.contract.configs import as_options
from fanfold.contract.limits import (
    DAY,
    HANDOVER_SECONDS,
    LAMBDA_MAX_TIMEOUT,
)
from fanfold.contract.names import RESERVED
from fanfold.contract.storage import (
    DATA,
)
from fanfold.contract.wiring import Policy, Wiring
from pulumi_fanfold import bundling
from pulumi_fanfold.config.batch import Batch
from pulumi_fanfold.config.handler import Handler
from pulumi_fanfold.config.settings import Settings, calls_per_second
from pulumi_fanfold.resources.bucket import put_object
from pulumi_fanfold.resources.context import Context
from pulumi_fanfold.resources.environment import checked_environment
from pulumi_fanfold.resources.role import create_role, use_given_role
from pulumi_fanfold.resources.table import create_table
from pulumi_fanfold.wiring.grants import Grant, allow
from pulumi_fanfold.wiring.outputs import concat, json_text, when_known
from pulumi_fanfold.wiring.targets import Target

# What a `load` gets on top of its own timeout, for saving and publishing the list.
PUBLISH_SECONDS = 300
_LONGEST_RATED_CALL = 14 * 60
# Whoever calls these waits for the answer, and deals with a failure.
_ANSWERING_ENTRIES = ("condition", "on_error", "http")
# Lambda needs these on every resource, or it refuses to create the function.
_NETWORK = allow(
    [
        "ec2:CreateNetworkInterface",
        "ec2:DescribeNetworkInterfaces",
        "ec2:DescribeSubnets",
        "ec2:DeleteNetworkInterface",
        "ec2:AssignPrivateIpAddresses",
        "ec2:UnassignPrivateIpAddresses",
    ],
    "*",
)


@dataclass(frozen=True)
class FunctionSpec:
    """What a function is for."""

    key: str  # its name within the component, such as "load" or a step's name
    entry: str  # which module of the runtime serves it; see `fanfold.entries`
    settings: Settings
    handler: Handler | None = None
    to: Sequence[Target] = ()
    peers: Mapping[str, Target] = field(default_factory=dict)
    config: tuple[Any, ...] | None = None  # the entry's type in `fanfold.contract.configs`
    grants: Sequence[Grant] = ()
    # Lambda stops a chain that visits one function 16 times, unless told that it is meant.
    recursive: bool = False
    item_timeout: int | None = None  # where it is not the setting
    # Keys of functions, already declared, that an update must finish before it changes this one.
    routes_to: Sequence[str] = ()
    # Fields of `manifest.Function` that only the component knows, such as `invoked_with`.
    described_as: Mapping[str, Any] = field(default_factory=dict)
    backoff: float = 2  # where no setting gives one
    max_receives: int = 0  # of its own queue

    @property
    def options(self) -> dict[str, Any]:
        return {} if self.config is None else as_options(self.config)


def time_for_calls(context: Context, settings: Settings, calls: int = 1) -> int:
    """A function's timeout: for the handler's calls, for its import, and for handing on."""
    longest = max(settings["timeout"] * calls, _on_error_seconds(context))
    return longest + 2 * HANDOVER_SECONDS


def _on_error_seconds(context: Context) -> int:
    return context.on_error["timeout"] + 2 * HANDOVER_SECONDS if context.on_error else 0


def _calls_on_error(context: Context, spec: FunctionSpec) -> bool:
    # A loop's control function stands in for a worker whose whole function crashed.
    runs_users_code = bool(spec.handler) or spec.entry == "loop_control"
    return bool(context.on_error) and runs_users_code and spec.entry not in _ANSWERING_ENTRIES


def policy_of(context: Context, spec: FunctionSpec) -> Policy:
    settings, advanced = spec.settings, context.program.config.advanced
    built_in = advanced.backoff if "backoff" in advanced.model_fields_set else spec.backoff
    on_error = context.on_error if _calls_on_error(context, spec) else None
    return Policy(
        settings["retries"],
        built_in if settings["backoff"] is None else settings["backoff"],
        tuple(settings["never_retry"]),
        on_error["retries"] if on_error else None,
    )


def create_function(
    context: Context, spec: FunctionSpec, *, timeout: Input[int], reserved: int | None = None
) -> "aws.lambda_.Function":
    settings, name = spec.settings, context.physical_name(spec.key)
    if spec.key in context.functions:
        raise ValueError(f"{context.name}: two of its functions are named {spec.key!r}.")
    if isinstance(spec.handler, Batch) and not spec.options.get("batch"):
        raise ValueError(
            f"{context.name}.{spec.key}: an ff.Batch can only be the worker of a BufferedWorker or "
            "a SprayFanout, behind a standard queue. Use ff.Handler here."
        )
    if spec.handler and spec.handler.list_reader and spec.entry not in ("split", "loop_control"):
        raise ValueError(
            f"{context.name}.{spec.key}: {spec.handler.list_reader} can only be the load= of a "
            "SprayFanout or a LoopingStateMachine."
        )
    context.program.functions[context.name].append(spec.key)
    if _calls_on_error(context, spec):
        on_error = context.function_target("on_error").after([context.functions["on_error"]])
        spec = replace(spec, peers={**spec.peers, "on_error": on_error})
        if spec.handler:
            context.manifest.link(spec.key, "on_error", "failure")
    if _rate(context, spec):
        turns = allow(
            [f"dynamodb:{verb}Item" for verb in ("Get", "Put", "Update")], _turns(context).arn
        )
        spec = replace(spec, grants=[*spec.grants, turns])
    logs = context.add(
        aws.cloudwatch.LogGroup,
        spec.key,
        name=concat("/aws/lambda/", name),
        retention_in_days=settings["log_retention"] // DAY,
        tags=context.tags(settings),
    )
    layers = settings["layers"]
    role_arn, policy = _role(context, spec, logs)
    function = context.add(
        aws.lambda_.Function,
        spec.key,
        name=name,
        role=role_arn,
        handler="fanfold.main.handle",
        runtime=settings["runtime"],
        architectures=[settings["architecture"]],
        memory_size=settings["memory"],
        timeout=when_known(min, timeout, LAMBDA_MAX_TIMEOUT),
        ephemeral_storage={"size": settings["ephemeral_storage"]},
        reserved_concurrent_executions=reserved,
        layers=layers if isinstance(layers, Output) else layers or None,
        vpc_config=settings["vpc"],
        environment={"variables": _environment(context, spec)},
        tags=context.tags(settings),
        **_code(context, spec),
        after=[logs, policy, *context.whole_functions(spec.routes_to)],
    )
    context.function_configs[spec.key] = []
    if spec.recursive:
        configure(
            context, spec.key, aws.lambda_.FunctionRecursionConfig, function, recursive_loop="Allow"
        )
    context.triggers_enabled &= settings["triggers_enabled"]
    context.functions[spec.key] = function
    source = _source(spec.handler)
    path = "{}/{}.{}".format(*source) if source else ""
    rate = (settings["rate"] or "") if spec.handler else ""
    context.manifest.functions[spec.key] = when_known(
        lambda name, log_group, more: manifest.Function(name, log_group, path, rate=rate, **more),
        function.name,
        logs.name,
        spec.described_as,
    )
    return function


def configure(
    context: Context,
    key: str,
    kind: type[pulumi.Resource],
    function: "aws.lambda_.Function",
    **inputs: Any,
) -> None:
    # Lambda refuses two changes to a function at once, so each waits for those before it.
    earlier = context.function_configs[key]
    earlier.append(context.add(kind, key, function_name=function.name, after=earlier, **inputs))


def _role(
    context: Context, spec: FunctionSpec, logs: "aws.cloudwatch.LogGroup"
) -> "tuple[Input[str], aws.iam.RolePolicy]":
    streams = context.place.arn("logs", "log-group:", logs.name, ":*")
    allowed = [
        allow(["logs:CreateLogStream", "logs:PutLogEvents"], streams),
        allow(["s3:GetObject", "s3:PutObject"], concat(context.bucket.arn, f"/{DATA}*")),
        # Without it, S3 answers "denied" for an object that is merely absent.
        allow("s3:ListBucket", context.bucket.arn),
        *(target.grant for target in [*spec.to, *spec.peers.values()]),
        *spec.grants,
        *(spec.handler.grants if spec.handler else ()),
        *([_NETWORK] if spec.settings["vpc"] else ()),
    ]
    given = spec.handler.role if spec.handler else None
    if given is None:
        role, policy = create_role(context, spec.key, "lambda", allowed, settings=spec.settings)
        return role.arn, policy
    return use_given_role(context, spec.key, given, allowed)


def _source(handler: Handler | None) -> list[str]:
    return handler.source.wired if handler else []


def _rate(context: Context, spec: FunctionSpec) -> float:
    rate, timeout = spec.settings["rate"], spec.settings["timeout"]
    if not (rate and spec.handler):
        return 0
    if max(timeout, _on_error_seconds(context)) > _LONGEST_RATED_CALL:
        raise ValueError(
            f"{context.name}.{spec.key}: with a rate, its timeout and that of on_error can be 14 "
            "minutes at most, because the function also needs time to wait for a turn."
        )
    return calls_per_second(rate)


def _turns(context: Context) -> "aws.dynamodb.Table":
    """The table in which a component's rated functions reserve their turns. It holds no message."""
    return context.program.shared(
        ("turns", context.name), lambda: create_table(context, name=f"{RESERVED}turns")
    )


def _wiring(context: Context, spec: FunctionSpec) -> dict[str, Any]:
    rate = _rate(context, spec)
    # These hold Outputs and JSON where the runtime will find their values.
    unresolved: dict[str, Any] = {
        "bucket": context.bucket.bucket,
        "to": tuple(target.wired for target in spec.to),
        "peers": {name: target.wired for name, target in spec.peers.items()},
        "rate_table": _turns(context).name if rate else "",
    }
    wiring = Wiring(
        entry=spec.entry,
        component=context.name,
        function=spec.key,
        handler=tuple(_source(spec.handler)),
        timeout=spec.settings["timeout"] if spec.item_timeout is None else spec.item_timeout,
        options=spec.options,
        on_error_timeout=_on_error_seconds(context) if _calls_on_error(context, spec) else 0,
        max_age=spec.settings["max_age"] or 0,
        max_receives=spec.max_receives,
        rate=rate,
        **policy_of(context, spec)._asdict(),
        **unresolved,
    )
    return as_options(wiring)


def _environment(context: Context, spec: FunctionSpec) -> dict[str, Input[str]]:
    own, wiring = spec.handler.env if spec.handler else {}, json_text(_wiring(context, spec))
    checked = checked_environment(f"{context.name}.{spec.key}", own, wiring)
    if spec.handler and context.program.config.advanced.build_for != "lambda":
        checked[bundling.SOURCE_VARIABLE] = spec.handler.source.path
    return checked


def _code(context: Context, spec: FunctionSpec) -> dict[str, Any]:
    build_for = context.program.config.advanced.build_for
    if build_for == "none":
        return {"code": pulumi.AssetArchive({})}
    folder = spec.handler.source.folder if spec.handler else None
    runtime, architecture = spec.settings["runtime"], spec.settings["architecture"]
    for_host, bytecode = build_for == "host", context.program.config.advanced.bytecode
    zipped = context.program.shared(
        ("bundle", folder, runtime, architecture),
        lambda: bundling.build(
            folder, runtime=runtime, architecture=architecture, for_host=for_host, bytecode=bytecode
        ),
    )
    if spec.handler:
        layers = spec.settings["layers"]
        has_more = isinstance(layers, Output) or bool(layers) or "PYTHONPATH" in spec.handler.env
        bundling.check_imports(spec.handler.source, zipped, has_more=has_more)
    if not zipped.needs_s3:
        return {"code": pulumi.FileArchive(str(zipped.path)), "source_code_hash": zipped.sha256}
    content = base64.b64decode(zipped.sha256).hex()[:32]
    uploaded = context.program.shared(
        ("upload", context.name, content),
        lambda: put_object(
            context, f"code/{content}.zip", source=pulumi.FileAsset(str(zipped.path))
        ),
    )
    return {"s3_bucket": uploaded.bucket, "s3_key": uploaded.key, "source_code_hash": zipped.sha256}
