"""Durations: seconds, a timedelta, or text such as "90s", "10m", "48h" or "30d"."""

import re
from datetime import timedelta

Duration = float | timedelta | str
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}


def to_seconds(value: object) -> int:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    elif isinstance(value, str) and (text := re.fullmatch(r"\s*(\d+\.?\d*)\s*([smhd]?)\s*", value)):
        value = round(float(text[1]) * _UNITS[text[2]], 6)
    if isinstance(value, bool) or not isinstance(value, int | float) or value % 1:
        raise ValueError('a duration is whole seconds, a timedelta, or text such as "90s" or "10m"')
    return int(value)


def seconds_between(subject: str, value: Duration, least: int, most: int) -> int:
    try:
        seconds = to_seconds(value)
    except ValueError as error:
        raise ValueError(f"{subject} is {value!r}, but {error}.") from None
    if not least <= seconds <= most:
        raise ValueError(f"{subject} is {value!r}, but must be {least} to {most:,} seconds.")
    return seconds
