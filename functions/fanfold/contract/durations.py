"""Durations: seconds, a timedelta, or text such as "90s", "5 min", "48h" or "30 days"."""

import re
from datetime import timedelta

Duration = float | timedelta | str
_HOW_TO_WRITE = 'a duration is whole seconds, a timedelta, or text such as "90s" or "10m"'
_SPELLINGS = {
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3600: "h hr hrs hour hours",
    86_400: "d day days",
    604_800: "w week weeks",
}
UNITS = {word: seconds for seconds, words in _SPELLINGS.items() for word in words.split()}
_PART = r"(\d+(?:\.\d*)?|\.\d+)\s*([a-z]+)\s*"
_BETWEEN_PARTS = r"(?<=[a-z])(?:,? and |, ?)"


def exact_seconds(value: object) -> float:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    # A capital M alone could mean months.
    if isinstance(value, str) and not re.search(r"M\b", value):
        words = re.sub(r"^([\d.]+)$", r"\1s", value.strip().lower())
        words = re.sub(_BETWEEN_PARTS, " ", words)
        parts = re.findall(_PART, words)
        if re.fullmatch(f"({_PART})+", words) and all(unit in UNITS for _, unit in parts):
            return round(sum(float(amount) * UNITS[unit] for amount, unit in parts), 6)
    raise ValueError(_HOW_TO_WRITE)


def to_seconds(value: object) -> int:
    seconds = exact_seconds(value)
    if seconds % 1:
        raise ValueError(_HOW_TO_WRITE)
    return int(seconds)


def seconds_between(subject: str, value: Duration, least: int, most: int) -> int:
    try:
        seconds = to_seconds(value)
    except ValueError as error:
        raise ValueError(f"{subject} is {value!r}, but {error}.") from None
    if not least <= seconds <= most:
        raise ValueError(f"{subject} is {value!r}, but must be {least} to {most:,} seconds.")
    return seconds
