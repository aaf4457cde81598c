"""A Lambda function with its role and logs, declared in the order that AWS needs."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pulumi
import pulumi_aws as aws
from pulumi import Input, Output

from fanfold.contract import manifest
from fanfold.contract.limits import (
    DAY,
    KB,
    LAMBDA_MAX_TIMEOUT,
)
from fanfold.contract.storage import (
    DATA,
)
from fanfold.contract.wiring import VARIABLE
from pulumi_fanfold import bundling
from pulumi_fanfold.config.handler import Handler
from pulumi_fanfold.config.settings import Settings
from pulumi_fanfold.resources.bucket import put_object
from pulumi_fanfold.resources.context import Context
from pulumi_fanfold.resources.role import attach_policy, create_role
from pulumi_fanfold.wiring.grants import Grant, allow
from pulumi_fanfold.wiring.outputs import after_checks, concat, json_text, when_known
from pulumi_fanfold.wiring.targets import Target

# What a `load` gets on top of its own timeout, for saving and publishing the list.
PUBLISH_SECONDS = 300
_ENVIRONMENT_BYTES = 4 * KB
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
    options: Mapping[str, Any] = field(default_factory=dict)
    grants: Sequence[Grant] = ()
    # Lambda stops a chain that visits one function 16 times, unless told that it is meant.
    recursive: bool = False
    item_timeout: int | None = None  # where it is not the setting
    # Fields of `manifest.Function` that only the component knows, such as `invoked_with`.
    described_as: Mapping[str, Any] = field(default_factory=dict)


def create_function(
    context: Context, spec: FunctionSpec, *, timeout: Input[int], reserved: int | None = None
) -> "aws.lambda_.Function":
    settings, name = spec.settings, context.physical_name(spec.key)
    if spec.key in context.functions:
        raise ValueError(f"{context.name}: two of its functions are named {spec.key!r}.")
    context.program.functions[context.name].append(spec.key)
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
        after=[logs, policy],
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
    context.manifest.functions[spec.key] = when_known(
        lambda name, log_group: manifest.Function(name, log_group, path, **spec.described_as),
        function.name,
        logs.name,
    )
    context.manifest.format1[spec.key] = {
        "entry": spec.entry,
        "handler": source,
        "options": spec.options,
        "memory": settings["memory"],
        "batch_size": settings["batch_size"],
        "retries": settings["retries"],
    }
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
    arn = given.arn if isinstance(given, aws.iam.Role) else Output.from_input(given)
    return arn, attach_policy(context, spec.key, arn.apply(lambda a: a.rpartition("/")[2]), allowed)


def _source(handler: Handler | None) -> list[str]:
    return handler.source.wired if handler else []


def _environment(context: Context, spec: FunctionSpec) -> dict[str, Input[str]]:
    item_timeout = spec.settings["timeout"] if spec.item_timeout is None else spec.item_timeout
    wiring = {
        "entry": spec.entry,
        "component": context.name,
        "function": spec.key,
        "bucket": context.bucket.bucket,
        "handler": _source(spec.handler),
        "to": [target.wired for target in spec.to],
        "peers": {name: target.wired for name, target in spec.peers.items()},
        "retries": spec.settings["retries"],
        "timeout": item_timeout,
        "backoff": context.program.config.advanced.backoff,
        "options": spec.options,
    }
    variables: dict[str, Input[str]] = {
        **(spec.handler.env if spec.handler else {}),
        VARIABLE: json_text(wiring),
    }

    def check(known: Any) -> None:
        size = sum(len(f'"{name}":"{value}",'.encode()) for name, value in known.items())
        # Lambda measures the variables as JSON, in which each quote is escaped.
        size += sum(str(value).count('"') for value in known.values())
        if size > _ENVIRONMENT_BYTES:
            raise ValueError(
                f"{context.name}.{spec.key}: its environment has {size:,} bytes, and Lambda holds "
                f"{_ENVIRONMENT_BYTES:,}. Shorten env=, or give the component fewer targets."
            )

    checked = {
        **variables,
        VARIABLE: after_checks(variables[VARIABLE], when_known(check, variables)),
    }
    if spec.handler and context.program.config.advanced.build_for != "lambda":
        checked[bundling.SOURCE_VARIABLE] = spec.handler.source.path
    return checked


def _code(context: Context, spec: FunctionSpec) -> dict[str, Any]:
    build_for = context.program.config.advanced.build_for
    if build_for == "none":
        return {"code": pulumi.AssetArchive({})}
    folder = spec.handler.source.folder if spec.handler else None
    runtime, architecture = spec.settings["runtime"], spec.settings["architecture"]
    for_host = build_for == "host"
    zipped = context.program.shared(
        ("bundle", folder, runtime, architecture),
        lambda: bundling.build(
            folder, runtime=runtime, architecture=architecture, for_host=for_host
        ),
    )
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
