"""IAM roles, and the inline policies that fanfold gives them."""

from collections.abc import Sequence
from typing import Any

import pulumi_aws as aws
from pulumi import Input

from pulumi_fanfold.config.settings import Settings
from pulumi_fanfold.resources.context import Context
from pulumi_fanfold.wiring import grants
from pulumi_fanfold.wiring.grants import Grant


def create_role(
    context: Context,
    name: str,
    service: str,
    allowed: Sequence[Grant],
    *,
    settings: Settings | None = None,
    source_arn: Input[str] | None = None,
) -> "tuple[aws.iam.Role, aws.iam.RolePolicy]":
    trust: dict[str, Any] = {
        "Effect": "Allow",
        "Principal": {"Service": f"{service}.amazonaws.com"},
        "Action": "sts:AssumeRole",
    }
    if source_arn is not None:
        trust["Condition"] = {"ArnEquals": {"aws:SourceArn": source_arn}}
    role = context.add(
        aws.iam.Role,
        name,
        assume_role_policy=grants.document([trust]),
        permissions_boundary=(settings or context.settings.own)["permissions_boundary"],
        tags=context.tags(settings),
    )
    return role, attach_policy(context, name, role.name, allowed)


def attach_policy(
    context: Context, name: str, role: Input[str], allowed: Sequence[Grant]
) -> "aws.iam.RolePolicy":
    policy = grants.policy(f"{context.name}.{name}", allowed)
    return context.add(aws.iam.RolePolicy, name, role=role, policy=policy)
