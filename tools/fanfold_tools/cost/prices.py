"""The one price table: us-east-1 list prices, not confirmed against AWS's price list."""

from collections.abc import Mapping

Calls = Mapping[str, float]

# Dollars for a million units. A service's own entry covers its operations that have none.
PER_MILLION = {
    "dynamodb": 0.0,  # billed in units instead
    "dynamodb:ReadUnits": 0.125,
    "dynamodb:WriteUnits": 0.625,
    "events:DescribeEventBus": 0.0,
    "events:PutEvents": 1.0,
    "lambda:GBSeconds": 13.33,  # arm64
    "lambda:Invoke": 0.20,
    "logs:Megabytes": 500.0,
    "s3:GetObject": 0.40,
    "s3:PutObject": 5.0,
    "scheduler:CreateSchedule": 0.0,
    "scheduler:Invocation": 1.0,
    "sns": 0.50,
    "sqs": 0.40,
    "states:ExpressGBSeconds": 16.67,
    "states:ExpressRequest": 1.0,
    "states:StartExecution": 0.0,
    "states:StateTransition": 25.0,
}
ALARM_PER_MONTH = 0.10


def dollars(calls: Calls) -> float:
    """The price of billed units, named as `LocalStack.calls` names them."""
    return sum(units * _per_million(name) for name, units in calls.items()) / 1e6


def _per_million(operation: str) -> float:
    for name in (operation, operation.partition(":")[0]):
        if name in PER_MILLION:
            return PER_MILLION[name]
    raise LookupError(f"{operation} has no price. Add it to PER_MILLION in {__name__}.")
