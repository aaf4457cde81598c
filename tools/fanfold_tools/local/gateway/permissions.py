"""IAM for what AWS does on a stack's behalf. MiniStack checks only the requests it is sent."""

import json
from dataclasses import dataclass
from typing import Any

from fanfold_tools.local.gateway.formats import Refused, scope, service_of
from fanfold_tools.local.gateway.ministack_internals import iam, iam_evaluator


@dataclass(frozen=True)
class Actor:
    """A service acting for the resource `source`: through a role, or else in its own name."""

    service: str
    source: str
    role: str | None = None

    def check(self, action: str, resource: str) -> None:
        if not self.may(action, resource):
            who = self.role or f"{self.service}.amazonaws.com"
            message = f"{who} is not authorized to perform: {action} on resource: {resource}"
            raise Refused("AccessDeniedException", message, 403)

    def may(self, action: str, resource: str) -> bool:
        with scope(resource):
            policy = iam_evaluator._resource_policy(service_of(resource), resource)
        if self.role is None:
            return policy is not None and self._admitted(policy[0], action, resource)
        return self.is_trusted() and role_may(self.role, action, resource, policy)

    def is_trusted(self) -> bool:
        assert self.role
        role = iam._roles.get_scoped(_account(self.role), None, _name(self.role))
        if role is None:
            return False
        statements = json.loads(role["AssumeRolePolicyDocument"])["Statement"]
        statements = statements if isinstance(statements, list) else [statements]
        trust = {"Statement": [{**each, "Resource": "*"} for each in statements]}
        return self._admitted(trust, "sts:AssumeRole", self.role)

    def _admitted(self, policy: Any, action: str, resource: str) -> bool:
        account = _account(self.source)
        keys = {
            "aws:sourcearn": self.source,
            "aws:sourceaccount": account,
            "aws:sourceowner": account,
        }
        region = self.source.split(":")[3]
        context = iam_evaluator.EvalContext(
            "*", "Service", "", action, resource, region, service_context=keys
        )
        verdict = iam_evaluator.evaluate_resource_policy(
            policy, context, f"{self.service}.amazonaws.com"
        )
        return bool(verdict.decision == "Allow")


def role_may(role: str, action: str, resource: str, resource_policy: Any = None) -> bool:
    account, name = _account(role), _name(role)
    session = f"arn:aws:sts::{account}:assumed-role/{name}/service"
    region = resource.split(":")[3]
    context = iam_evaluator.EvalContext(session, "AssumedRole", account, action, resource, region)
    limits = iam_evaluator._permissions_boundary(iam._roles, name, account)
    verdict = iam_evaluator.evaluate(
        context, iam_evaluator._gather_role_policies(name, account), *limits
    )
    if resource_policy:
        verdict = iam_evaluator.combine_resource_policy(
            verdict, context, *resource_policy, limits=limits
        )
    return bool(verdict.decision == "Allow")


def anyone_may(action: str, resource: str, keys: dict[str, str]) -> bool:
    """Whether a resource's policy admits a request that is not signed."""
    with scope(resource):
        policy = iam_evaluator._resource_policy(service_of(resource), resource)
    known = {key.lower(): value for key, value in keys.items()}
    context = iam_evaluator.EvalContext(
        "*", "Anonymous", "", action, resource, resource.split(":")[3], service_context=known
    )
    verdict = iam_evaluator.evaluate_resource_policy(policy and policy[0], context)
    return bool(verdict.decision == "Allow")


def _account(arn: str) -> str:
    return arn.split(":")[4]


def _name(role: str) -> str:
    return role.rpartition("/")[2]
