"""The handlers of flow_tests.py."""

from typing import Any

import fanfold


def double(number: int, context: object) -> int:
    return number * 2


def total(event: Any, context: object) -> int:
    return sum(fanfold.members(event))
