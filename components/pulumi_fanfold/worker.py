"""A function with its role and logs, made in the order that AWS needs."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pulumi
import pulumi_aws as aws
from pulumi import Input, Output

from fanfold.contract.limits import DAY, KB, LAMBDA_MAX_TIMEOUT
from fanfold.contract.storage import DATA
from fanfold.contract.wiring import VARIABLE
from pulumi_fanfold.bundling import bundle
from pulumi_fanfold.config.settings import Settings
from pulumi_fanfold.grants import Grant, allow
from pulumi_fanfold.handler import Handler
from pulumi_fanfold.outputs import after_checks, concat, json_text, when_known
from pulumi_fanfold.parts import Parts
from pulumi_fanfold.targets import Target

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
class Job:
    """What a function is for."""

    role: str
    entry: str  # a module of `fanfold.entries`
    settings: Settings
    handler: Handler | None = None
    to: Sequence[Target] = ()
    peers: Mapping[str, Target] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
    grants: Sequence[Grant] = ()
    # Lambda stops a chain that visits one function 16 times, unless told that it is meant.
    recursive: bool = False
    item_timeout: int | None = None  # where it is not the setting


def create_function(
    parts: Parts, job: Job, *, timeout: Input[int], reserved: int | None = None
) -> "aws.lambda_.Function":
    settings, name = job.settings, parts.physical_name(job.role)
    if job.role in parts.functions:
        raise ValueError(f"{parts.name}: two of its functions are named {job.role!r}.")
    parts.program.functions[parts.name].append(job.role)
    logs = parts.add(
        aws.cloudwatch.LogGroup,
        job.role,
        name=concat("/aws/lambda/", name),
        retention_in_days=settings.log_retention // DAY,
        tags=parts.tags(settings),
    )
    role_arn, policy = _role(parts, job, logs)
    function = parts.add(
        aws.lambda_.Function,
        job.role,
        name=name,
        role=role_arn,
        handler="fanfold.main.handle",
        runtime=settings.runtime,
        architectures=[settings.architecture],
        memory_size=settings.memory,
        timeout=when_known(min, timeout, LAMBDA_MAX_TIMEOUT),
        ephemeral_storage={"size": settings.ephemeral_storage},
        reserved_concurrent_executions=reserved,
        layers=settings.layers if isinstance(settings.layers, Output) else settings.layers or None,
        vpc_config=dict(settings.vpc) if settings.vpc else None,
        environment={"variables": _environment(parts, job)},
        tags=parts.tags(settings),
        **_code(parts, job),
        after=[logs, policy],
    )
    parts.configuring[job.role] = []
    if job.recursive:
        configure(
            parts, job.role, aws.lambda_.FunctionRecursionConfig, function, recursive_loop="Allow"
        )
    parts.triggers_enabled &= settings.triggers_enabled
    parts.functions[job.role] = function
    parts.manifest["functions"][job.role] = {
        "name": function.name,
        "log_group": logs.name,
        "entry": job.entry,
        "handler": _source(job.handler),
        "options": job.options,
        "memory": settings.memory,
        "retries": settings.retries,
    }
    return function


def configure(
    parts: Parts,
    role: str,
    kind: type[pulumi.Resource],
    function: "aws.lambda_.Function",
    **inputs: Any,
) -> None:
    earlier = parts.configuring[role]
    earlier.append(parts.add(kind, role, function_name=function.name, after=earlier, **inputs))


def _role(
    parts: Parts, job: Job, logs: "aws.cloudwatch.LogGroup"
) -> "tuple[Input[str], aws.iam.RolePolicy]":
    streams = parts.arn("logs", "log-group:", logs.name, ":*")
    allowed = [
        allow(["logs:CreateLogStream", "logs:PutLogEvents"], streams),
        allow(["s3:GetObject", "s3:PutObject"], concat(parts.bucket.arn, f"/{DATA}*")),
        # Without it, S3 answers "denied" for an object that is merely absent.
        allow("s3:ListBucket", parts.bucket.arn),
        *(target.grant for target in [*job.to, *job.peers.values()]),
        *job.grants,
        *(job.handler.grants if job.handler else ()),
        *([_NETWORK] if job.settings.vpc else ()),
    ]
    given = job.handler.role if job.handler else None
    if given is None:
        role, policy = parts.role(job.role, "lambda", allowed, settings=job.settings)
        return role.arn, policy
    arn = given.arn if isinstance(given, aws.iam.Role) else Output.from_input(given)
    return arn, parts.role_policy(job.role, arn.apply(lambda a: a.rpartition("/")[2]), allowed)


def _source(handler: Handler | None) -> list[str]:
    if handler is None:
        return []
    return [handler.source.folder.name, handler.source.module, handler.source.function]


def _environment(parts: Parts, job: Job) -> dict[str, Input[str]]:
    item_timeout = job.settings.timeout if job.item_timeout is None else job.item_timeout
    wiring = {
        "entry": job.entry,
        "component": parts.name,
        "function": job.role,
        "bucket": parts.bucket.bucket,
        "handler": _source(job.handler),
        "to": [target.wired for target in job.to],
        "peers": {name: target.wired for name, target in job.peers.items()},
        "retries": job.settings.retries,
        "timeout": item_timeout,
        "backoff": parts.program.config.advanced.backoff,
        "options": job.options,
    }
    variables: dict[str, Input[str]] = {
        **(job.handler.env if job.handler else {}),
        VARIABLE: json_text(wiring),
    }

    def check(known: Any) -> None:
        size = sum(len(f'"{name}":"{value}",'.encode()) for name, value in known.items())
        # Lambda measures the variables as JSON, in which each quote is escaped.
        size += sum(str(value).count('"') for value in known.values())
        if size > _ENVIRONMENT_BYTES:
            raise ValueError(
                f"{parts.name}.{job.role}: its environment has {size:,} bytes, and Lambda holds "
                f"{_ENVIRONMENT_BYTES:,}. Shorten env=, or give the component fewer targets."
            )

    return {**variables, VARIABLE: after_checks(variables[VARIABLE], when_known(check, variables))}


def _code(parts: Parts, job: Job) -> dict[str, Any]:
    folder = job.handler.source.folder if job.handler else None
    runtime, architecture = job.settings.runtime, job.settings.architecture
    for_host = parts.program.config.advanced.build_for == "host"
    zipped = parts.program.shared(
        ("bundle", folder, runtime, architecture),
        lambda: bundle.build(folder, runtime=runtime, architecture=architecture, for_host=for_host),
    )
    if not zipped.needs_s3:
        return {"code": pulumi.FileArchive(str(zipped.path)), "source_code_hash": zipped.sha256}
    content = base64.b64decode(zipped.sha256).hex()[:32]
    uploaded = parts.program.shared(
        ("upload", parts.name, content),
        lambda: parts.object(f"code/{content}.zip", source=pulumi.FileAsset(str(zipped.path))),
    )
    return {"s3_bucket": uploaded.bucket, "s3_key": uploaded.key, "source_code_hash": zipped.sha256}
