"""When a Scheduler expression fires: `at(…)`, `rate(…)` or AWS's six-field `cron(…)`."""

import calendar
import itertools
import re
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

_UNITS = {"minute": 60, "hour": 3600, "day": 86_400}
_MONTHS = "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC"
_DAYS = "SUN MON TUE WED THU FRI SAT"
_LAST_YEAR = 2199


def firings(expression: str, timezone: str, after: float) -> Iterator[float]:
    """The times at which it fires. A rate first fires one period after `after`."""
    kind, _, text = expression.removesuffix(")").partition("(")
    zone = ZoneInfo(timezone)
    if kind == "at":
        return iter([datetime.fromisoformat(text).replace(tzinfo=zone).timestamp()])
    if kind == "rate":
        count, unit = text.split()
        period = int(count) * _UNITS[unit.removesuffix("s")]
        return itertools.count(after + period, period)
    return (each for each in _cron(text.upper(), zone, after) if each > after)


def _cron(text: str, zone: ZoneInfo, after: float) -> Iterator[float]:
    minutes, hours, of_month, months, of_week, years = text.split()
    times = [time(h, m) for h in _values(hours, 0, 23) for m in _values(minutes, 0, 59)]
    of_week = _as_numbers(of_week, _DAYS)
    first_year = datetime.fromtimestamp(after, zone).year
    for year in (each for each in _values(years, 1970, _LAST_YEAR) if each >= first_year):
        for month in _values(_as_numbers(months, _MONTHS), 1, 12):
            length = calendar.monthrange(year, month)[1]
            days = [date(year, month, 1) + timedelta(number) for number in range(length)]
            chosen = _by_weekday(of_week, days) if of_month == "?" else _by_number(of_month, days)
            for day, moment in itertools.product(chosen, times):
                firing = datetime.combine(day, moment, zone).timestamp()
                # A time that the change to summer time skips does not fire.
                if datetime.fromtimestamp(firing, zone).time() == moment:
                    yield firing


def _as_numbers(field: str, words: str) -> str:
    return re.sub("[A-Z]{3}", lambda word: str(words.split().index(word[0]) + 1), field)


def _values(field: str, low: int, high: int) -> list[int]:
    values: set[int] = set()
    for part in field.split(","):
        span, _, step = part.partition("/")
        first, _, last = (f"{low}-{high}" if span == "*" else span).partition("-")
        start, end = int(first), int(last or (high if step else first))
        # A range such as FRI-MON goes round the end.
        among = (
            [*range(start, high + 1), *range(low, end + 1)]
            if end < start
            else range(start, end + 1)
        )
        values.update(among[:: int(step or 1)])
    return sorted(values)


def _by_number(field: str, days: list[date]) -> list[date]:
    if field.endswith("W"):  # the weekday that is nearest to that day, within the month
        wanted = len(days) if field == "LW" else int(field[:-1])
        weekdays = [day for day in days if day.weekday() < 5 and wanted <= len(days)]
        return sorted(weekdays, key=lambda day: abs(day.day - wanted))[:1]
    if field.startswith("L"):
        return [day for day in days if day.day == len(days) + int(field[1:] or 0)]
    numbers = _values(field, 1, 31)
    return [day for day in days if day.day in numbers]


def _by_weekday(field: str, days: list[date]) -> list[date]:
    weekdays, _, nth = ("7" if field == "L" else field).partition("#")
    numbers = _values(weekdays.removesuffix("L"), 1, 7)
    found = [day for day in days if day.isoweekday() % 7 + 1 in numbers]
    if weekdays.endswith("L"):
        return found[-1:]
    return found[int(nth) - 1 : int(nth)] if nth else found
