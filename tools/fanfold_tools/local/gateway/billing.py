"""Counts requests in the units that AWS bills."""

from collections import defaultdict

from fanfold_tools.testing.aws_rules import billed_units

calls: defaultdict[str, float] = defaultdict(float)


def bill(operation: str, size: int = 1) -> None:
    calls[operation] += billed_units(size)
