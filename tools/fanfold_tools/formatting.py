"""Formats text, counts and times, for the terminal and for pictures."""

from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import groupby, islice

_MOST_RANGES = 10


def plain(text: str) -> str:
    """Spell out whatever could move the cursor, turn the line around, or hide."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def at_least(count: int, may_be_more: bool) -> str:
    return f"at least {count:,}" if may_be_more else f"{count:,}"


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def span(seconds: int) -> str:
    """In the largest unit that keeps it whole, such as "3d" or "90m"."""
    units = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
    return next(f"{seconds // size}{unit}" for unit, size in units.items() if seconds % size == 0)


def ranges(numbers: Iterable[int]) -> str:
    """Such as "4, 17, 20-99"."""
    runs = groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0])
    words = []
    for _, pairs in islice(runs, _MOST_RANGES + 1):
        run = [number for _, number in pairs]
        words.append(f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)))
    return ", ".join(words[:_MOST_RANGES] + ["…"] * (len(words) > _MOST_RANGES))
