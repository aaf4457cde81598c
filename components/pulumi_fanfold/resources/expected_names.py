"""What the names and ARNs of new resources will look like.

A first preview does not know them, yet they make up most of a policy and of an environment.
Each text here is as long as the real one, so that both can be measured against AWS's limits.
"""

from typing import Any

import pulumi
from pulumi import Input

from pulumi_fanfold.resources.place import Place
from pulumi_fanfold.wiring.outputs import concat, expect

# Pulumi adds a dash and seven random characters to a name that it is not given.
_SUFFIX = "-0000000"
_ARNS = {
    "Function": ("lambda", "function:"),
    "LogGroup": ("logs", "log-group:"),
    "Queue": ("sqs", ""),
    "ScheduleGroup": ("scheduler", "schedule-group/"),
    "Table": ("dynamodb", "table/"),
    "Topic": ("sns", ""),
}


def expect_names(resource: pulumi.Resource, given_name: Input[str] | None, place: Place) -> None:
    if not pulumi.runtime.is_dry_run():
        return
    name = resource.pulumi_resource_name + _SUFFIX if given_name is None else given_name
    made: Any = resource
    kind = type(resource).__name__
    if kind == "Bucket":
        expect(made.bucket, name)
        expect(made.arn, "arn:", place.partition, ":s3:::", name)
    elif kind == "Role":
        expect(made.arn, "arn:", place.partition, ":iam::", place.account, ":role/", name)
    elif kind in _ARNS:
        expect(made.name, name)
        expect(made.arn, place.arn(*_ARNS[kind], name))
    if kind == "Queue":
        host = concat("https://sqs.", place.region, ".amazonaws.com/")
        expect(made.url, host, place.account, "/", name)
