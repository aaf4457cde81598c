"""Checks a Scheduler expression before anything is deployed."""

import re
from datetime import datetime

_MONTHS = "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC"
_DAYS = "SUN MON TUE WED THU FRI SAT"
# Each field's name, range, words, and forms of its own.
_FIELDS = (
    ("minute", 0, 59, "", ""),
    ("hour", 0, 23, "", ""),
    ("day of month", 1, 31, "", r"\?|LW?|L-\d\d?|([1-9]|[12]\d|3[01])W"),
    ("month", 1, 12, _MONTHS, ""),
    ("day of week", 1, 7, _DAYS, rf"\?|L|([1-7]|{_DAYS.replace(' ', '|')})(L|#[1-5])"),
    ("year", 1970, 2199, "", ""),
)


def check_expression(expression: str) -> None:
    if problem := _problem(expression):
        raise ValueError(
            f"ff.Schedule({expression!r}): {problem}. Examples: "
            '"rate(1 day)", "cron(0 7 ? * MON-FRI *)", "at(2030-01-31T07:00:00)".'
        )


def _problem(expression: str) -> str | None:
    parsed = re.fullmatch(r"(rate|cron|at)\((.*)\)", expression)
    if not parsed:
        return "it must be rate(…), cron(…) or at(…)"
    kind, text = parsed.groups()
    if kind == "rate":
        is_rate = re.fullmatch(r"[1-9]\d* (minute|hour|day)s?", text)
        return None if is_rate else "a rate is a whole number of minutes, hours or days"
    if kind == "at":
        try:
            moment = datetime.strptime(text, "%Y-%m-%dT%H:%M:%S")
        except ValueError as error:
            return str(error)
        return None if moment.isoformat() == text else f"write the time as {moment.isoformat()}"
    fields = text.upper().split()
    if len(fields) != len(_FIELDS):
        return f"AWS's cron has six fields: {', '.join(name for name, *_ in _FIELDS)}"
    if (fields[2] == "?") == (fields[4] == "?"):
        return "exactly one of day of month and day of week must be ?"
    for field, (name, low, high, words, special) in zip(fields, _FIELDS, strict=True):
        is_special = special and re.fullmatch(special, field)
        if not is_special and not all(_is_range(p, low, high, words) for p in field.split(",")):
            return f"the {name} is {field}, and must be within {low} to {high}"
    return None


def _is_range(text: str, low: int, high: int, words: str) -> bool:
    parsed = re.fullmatch(r"(?:\*|(\w+)(?:-(\w+))?)(?:/[1-9]\d*)?", text)
    return bool(parsed) and all(
        end in words.split() or (end.isdecimal() and low <= int(end) <= high)
        for end in (parsed.groups() if parsed else ())
        if end
    )
