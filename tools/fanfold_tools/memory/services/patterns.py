"""The pattern language of EventBridge's rules, SNS's filter policies and Lambda's filters."""

import ipaddress
import operator
import re
from collections.abc import Mapping
from typing import Any

_ABSENT = object()
_COMPARISONS = {
    "=": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def matches(pattern: Mapping[str, Any], event: Any) -> bool:
    if isinstance(event, list):
        return any(matches(pattern, each) for each in event or [{}])
    fields = event if isinstance(event, dict) else {}
    for name, wanted in pattern.items():
        if name == "$or":
            holds = any(matches(choice, fields) for choice in wanted)
        elif isinstance(wanted, dict):
            holds = matches(wanted, _field(fields, name))
        else:
            values = _leaves(_field(fields, name))
            holds = any(_admits(choice, values) for choice in wanted)
        if not holds:
            return False
    return True


def _field(fields: Mapping[str, Any], name: str) -> Any:
    """To EventBridge, "a.b" names both a field with a dot in it and a nested one."""
    if name in fields or "." not in name:
        return fields.get(name, _ABSENT)
    first, _, rest = name.partition(".")
    return _field(fields[first], rest) if isinstance(fields.get(first), dict) else _ABSENT


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, list):
        return [leaf for each in value for leaf in _leaves(each)]
    return [] if value is _ABSENT or isinstance(value, dict) else [value]


def _admits(choice: Any, values: list[Any]) -> bool:
    if isinstance(choice, dict) and "exists" in choice:
        return bool(values) is choice["exists"]
    return any(_fits(choice, value) for value in values)


def _fits(choice: Any, value: Any) -> bool:
    if not isinstance(choice, dict):
        return choice == value and isinstance(choice, bool) == isinstance(value, bool)
    [(test, operand)] = choice.items()
    if test == "anything-but":
        return not any(_fits(each, value) for each in _several(operand))
    if test == "numeric":
        limits = zip(operand[::2], operand[1::2], strict=True)
        return type(value) in (int, float) and all(_COMPARISONS[s](value, n) for s, n in limits)
    return isinstance(value, str) and any(_fits_text(test, e, value) for e in _several(operand))


def _fits_text(test: str, operand: Any, value: str) -> bool:
    if isinstance(operand, dict):
        operand, value = operand["equals-ignore-case"].lower(), value.lower()
    match test:
        case "prefix":
            return value.startswith(operand)
        case "suffix":
            return value.endswith(operand)
        case "equals-ignore-case":
            return bool(value.lower() == operand.lower())
        case "wildcard":
            parts = re.findall(r"\\.|.", operand, re.DOTALL)
            expression = "".join(".*" if part == "*" else re.escape(part[-1]) for part in parts)
            return bool(re.fullmatch(expression, value, re.DOTALL))
        case "cidr":
            try:
                return ipaddress.ip_address(value) in ipaddress.ip_network(operand, strict=False)
            except ValueError:
                return False
    raise ValueError(f"{test!r} is no operator of a pattern")


def _several(operand: Any) -> list[Any]:
    return operand if isinstance(operand, list) else [operand]
