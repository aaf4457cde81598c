"""Plausible outputs for AWS resources, to test a program with no emulator."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fanfold_tools.mock_engine import ACCOUNT
from fanfold_tools.mock_engine.engine import DeployError, Resource, Run, run_program
from fanfold_tools.mock_engine.project import Program

STACK_REFERENCE = "pulumi:pulumi:StackReference"


class Naming(NamedTuple):
    arn: str
    """What follows the partition."""
    allowed: str = r"[\w.-]{1,64}"
    key: str = "name"
    id: str = "name"


_HERE = "{region}:{account}"
NAMING = {
    "cloudwatch:Dashboard": Naming(
        "cloudwatch::{account}:dashboard/{name}", r"[\w-]{1,255}", "dashboardName"
    ),
    "cloudwatch:EventBus": Naming(f"events:{_HERE}:event-bus/{{name}}", r"[\w./-]{1,256}"),
    "cloudwatch:EventRule": Naming(f"events:{_HERE}:rule/{{bus}}{{name}}"),
    "cloudwatch:EventTarget": Naming("", key="targetId"),
    "cloudwatch:LogGroup": Naming(f"logs:{_HERE}:log-group:{{name}}", r"[\w./#-]{1,512}"),
    "cloudwatch:MetricAlarm": Naming(f"cloudwatch:{_HERE}:alarm:{{name}}", r".{1,255}"),
    "dynamodb:Table": Naming(f"dynamodb:{_HERE}:table/{{name}}", r"[\w.-]{3,255}"),
    "iam:Policy": Naming("iam::{account}:policy{path}{name}", r"[\w+=,.@-]{1,128}", id="arn"),
    "iam:Role": Naming("iam::{account}:role{path}{name}", r"[\w+=,.@-]{1,64}"),
    "iam:RolePolicy": Naming("", r"[\w+=,.@-]{1,128}"),
    "kms:Key": Naming(f"kms:{_HERE}:key/{{name}}", ".+", "keyId"),
    "lambda:Function": Naming(f"lambda:{_HERE}:function:{{name}}", r"[\w-]{1,64}"),
    "lambda:LayerVersion": Naming(f"lambda:{_HERE}:layer:{{name}}:1", ".+", "layerName", "arn"),
    "lambda:Permission": Naming("", r"[\w.-]{1,100}", "statementId"),
    "s3:Bucket": Naming("s3:::{name}", r"[a-z0-9][a-z0-9.-]{2,62}", "bucket"),
    "scheduler:Schedule": Naming(f"scheduler:{_HERE}:schedule/{{group}}/{{name}}"),
    "scheduler:ScheduleGroup": Naming(f"scheduler:{_HERE}:schedule-group/{{name}}"),
    "secretsmanager:Secret": Naming(
        f"secretsmanager:{_HERE}:secret:{{name}}-AbCdEf", r"[\w/+=.@-]{1,512}", id="arn"
    ),
    "sfn:StateMachine": Naming(f"states:{_HERE}:stateMachine:{{name}}", r"[\w-]{1,80}", id="arn"),
    "sns:Topic": Naming(f"sns:{_HERE}:{{name}}", r"(?=.{1,256}$)[\w-]+(\.fifo)?", id="arn"),
    "sqs:Queue": Naming(f"sqs:{_HERE}:{{name}}", r"(?=.{1,80}$)[\w-]+(\.fifo)?", id="url"),
    "ssm:Parameter": Naming(f"ssm:{_HERE}:parameter/{{name}}", r"[\w./-]{1,1011}"),
}


def mock_program(
    program: Program,
    config: Mapping[str, Any] | None = None,
    preview: bool = False,
    stack: str = "dev",
    references: Mapping[str, Mapping[str, Any]] | None = None,
    project: str = "project",
) -> Run:
    """Run a program against invented outputs. `references` holds other stacks' exports, by name."""

    def create(resource: Resource) -> dict[str, Any]:
        if resource.type == STACK_REFERENCE:
            name = resource.inputs["name"]
            if name not in (references or {}):
                raise LookupError(f"StackReference {name!r} is not among the references given.")
            return stack_reference(name, (references or {})[name])
        return dict(resource.inputs) if preview else invent(resource)

    return run_program(
        program,
        create=create,
        call=answer,
        project=project,
        stack=stack,
        config=config,
        preview=preview,
    )


def mock_beside(
    earlier: Sequence[Run], program: Program, config: Mapping[str, Any], stack: str
) -> Run:
    """Like `mock_program`, for a program whose StackReferences name earlier runs."""

    def create(resource: Resource) -> dict[str, Any]:
        if resource.type == STACK_REFERENCE:
            name = resource.inputs["name"]
            return stack_reference(name, referenced(name, earlier).exports)
        return invent(resource)

    return run_program(
        program,
        create=create,
        call=answer,
        stack=stack,
        config=config,
        config_defaults={"fanfold:advanced": {"build_for": "host"}},
    )


def referenced(name: str, earlier: Sequence[Run]) -> Run:
    *path, stack = name.split("/")
    runs = [run for run in earlier if run.stack == stack]
    if path:
        # A program with no project file to name it can stand in for any project.
        exact = [run for run in runs if run.project == path[-1]]
        runs = exact or [run for run in runs if not run.is_named]
    if not runs:
        known = ", ".join(f"{run.project}/{run.stack}" for run in earlier) or "none"
        raise DeployError(f"StackReference {name!r} names no stack deployed so far ({known}).")
    return runs[-1]


def stack_reference(name: str, exports: Mapping[str, Any]) -> dict[str, Any]:
    return {"id": name, "name": name, "outputs": dict(exports), "secretOutputNames": []}


def kind(resource: Resource) -> str:
    """Shorten "aws:sqs/queue:Queue" to "sqs:Queue"."""
    return re.sub(r"^aws:(\w+)/\w+", r"\1", resource.type)


def partition(region: str) -> str:
    return {"cn": "aws-cn", "us-gov": "aws-us-gov"}.get(region.rsplit("-", 2)[0], "aws")


def invent(resource: Resource) -> dict[str, Any]:
    """The outputs that AWS would give. A name that AWS would refuse is refused."""
    inputs, region = resource.inputs, resource.region
    suffix = hashlib.sha256(resource.urn.encode()).hexdigest()[:7]
    outputs = {"id": resource.id or f"{resource.name}-{suffix}", "region": region, **inputs}
    if kind(resource) in ("s3:BucketObject", "s3:BucketObjectv2"):
        outputs.setdefault("key", resource.name)
    if not (naming := NAMING.get(kind(resource))):
        return outputs

    name = inputs.get(naming.key) or _auto_name(resource, naming, suffix)
    if not re.fullmatch(naming.allowed, name, re.ASCII):
        raise ValueError(
            f"{resource.name}: AWS would refuse {name!r} ({len(name)} characters) as the name "
            f"of a {kind(resource)}. It must match {naming.allowed}."
        )
    outputs[naming.key] = name
    bus = inputs.get("eventBusName", "default").rpartition("event-bus/")[2]
    if naming.arn:
        outputs["arn"] = f"arn:{partition(region)}:" + naming.arn.format(
            region=region,
            account=ACCOUNT,
            name=name.lstrip("/") if kind(resource) == "ssm:Parameter" else name,
            path=inputs.get("path", "/"),
            group=inputs.get("groupName", "default"),
            bus="" if bus == "default" else f"{bus}/",
        )
    if kind(resource) == "sqs:Queue":
        domain = _dns_suffix(region)
        outputs["url"] = f"https://sqs.{region}.{domain}/{ACCOUNT}/{name}"
    if inputs.get("streamEnabled"):
        outputs["streamArn"] = f"{outputs['arn']}/stream/2025-01-01T00:00:00.000"
    return outputs | {"id": resource.id or outputs.get(naming.id) or name}


def _auto_name(resource: Resource, naming: Naming, suffix: str) -> str:
    if resource.read:
        return re.split("[:/]", resource.id)[-1]
    inputs = resource.inputs
    name = inputs.get(f"{naming.key}Prefix", f"{resource.name}-") + suffix
    if inputs.get("fifoQueue") or inputs.get("fifoTopic"):
        name += ".fifo"
    return str(name.lower() if naming.key == "bucket" else name)


def _dns_suffix(region: str) -> str:
    return "amazonaws.com.cn" if partition(region) == "aws-cn" else "amazonaws.com"


def answer(token: str, args: dict[str, Any], region: str) -> dict[str, Any]:
    """Answer the invokes that need no account."""
    match token.rpartition(":")[2]:
        case "getCallerIdentity":
            arn = f"arn:{partition(region)}:iam::{ACCOUNT}:root"
            return {"id": ACCOUNT, "accountId": ACCOUNT, "userId": ACCOUNT, "arn": arn}
        case "getRegion":
            return {"id": region, "name": region, "region": region}
        case "getPartition":
            name = partition(region)
            return {"id": name, "partition": name, "dnsSuffix": _dns_suffix(region)}
        case "getPolicyDocument" if args.keys() <= {"statements", "version"}:
            statements = [_statement(each) for each in args.get("statements", [])]
            text = json.dumps({"Version": "2012-10-17", "Statement": statements})
            return {"id": "policy", "json": text, "minifiedJson": text}
    raise NotImplementedError(f"{token}({', '.join(args)}) cannot be answered without AWS.")


def _statement(given: dict[str, Any]) -> dict[str, Any]:
    statement: dict[str, Any] = {"Effect": "Allow"}
    for key, value in given.items():
        field = key[0].upper() + key[1:].removesuffix("s")
        if field.endswith("Principal"):
            principals: dict[str, list[str]] = {}
            for each in value:
                principals.setdefault(each["type"], []).extend(each["identifiers"])
            value = "*" if "*" in principals else principals
        elif field == "Condition":
            tests: dict[str, dict[str, list[str]]] = {}
            for each in value:
                tests.setdefault(each["test"], {})[each["variable"]] = each["values"]
            value = tests
        statement[field] = value
    return statement
