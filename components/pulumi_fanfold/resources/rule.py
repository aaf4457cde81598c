"""EventBridge rules, which triggers and routers share."""

from typing import Any

import pulumi_aws as aws
from pulumi import Input

from fanfold.contract.limits import DAY
from pulumi_fanfold.resources.context import Context
from pulumi_fanfold.wiring.outputs import attribute_of, when_known

# The most that EventBridge and Scheduler allow.
DELIVERY_RETRIES = {"maximum_event_age_in_seconds": DAY, "maximum_retry_attempts": 185}


def bus_name(subject: str, bus: Any) -> Input[str]:
    name_or_arn = attribute_of(subject, bus, (aws.cloudwatch.EventBus,), "name")
    return when_known(lambda text: text.rpartition(":event-bus/")[2], name_or_arn)


def create_rule(
    context: Context, name: str, pattern: Input[str], bus: Input[str] | None, state: str = "ENABLED"
) -> "aws.cloudwatch.EventRule":
    return context.add(
        aws.cloudwatch.EventRule,
        name,
        event_pattern=pattern,
        event_bus_name=bus,
        state=state,
        tags=context.tags(),
    )
