"""Counts requests in the units that AWS bills."""

import math
from collections import defaultdict

from fanfold_tools.local.gateway.formats import KB, Json

calls: defaultdict[str, float] = defaultdict(float)


def bill(operation: str, size: int = 1) -> None:
    """Count a request, once for each 64 KB begun."""
    calls[operation] += max(1, math.ceil(size / (64 * KB)))


def message_size(body: str, attributes: Json | None) -> int:
    """A message's size as SQS and SNS count it."""
    parts = [body]
    for name, attribute in (attributes or {}).items():
        parts += [name, *(value for value in attribute.values() if isinstance(value, str))]
    return sum(len(part.encode(errors="replace")) for part in parts)
