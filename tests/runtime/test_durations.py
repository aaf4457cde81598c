from datetime import timedelta

import pytest

from fanfold.contract.durations import exact_seconds, seconds_between


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [
        (90, 90),
        ("90", 90),
        ("90s", 90),
        (" 5 min ", 300),
        ("5\N{NO-BREAK SPACE}min", 300),
        ("10 minutes", 600),
        ("10 Minutes", 600),
        ("1h 30m", 5400),
        ("1h30m", 5400),
        ("1 hour, 30 minutes", 5400),
        ("1 hour and 30 minutes", 5400),
        ("1.1h", 3960),
        (".5h", 1800),
        ("48H", 172_800),
        ("3 days", 259_200),
        ("2 weeks", 1_209_600),
        (timedelta(minutes=2), 120),
    ],
)
def test_a_duration_is_read_as_people_type_it(typed, seconds):
    assert seconds_between("wait", typed, 0, 10**7) == seconds


@pytest.mark.parametrize(
    "typed",
    [
        *("", "soon", "m", "1h 30", "1:30", "1,5h", "1,000s", "1..5h", "-5m", "1e3", "5m ago"),
        *("1M", "1 month", "1y", "500ms", "1h and"),
        *(True, None, [5], float("nan"), float("inf"), 1.5, "1.5s"),
    ],
    ids=repr,
)
def test_anything_else_is_refused_with_what_was_given_and_how_to_write_it(typed):
    with pytest.raises(ValueError, match='such as "90s"') as refusal:
        seconds_between("survey: wait", typed, 0, 10**7)
    assert str(refusal.value).startswith(f"survey: wait is {typed!r}, but")


@pytest.mark.parametrize("typed", [-1, "0s", "2m"])
def test_a_duration_out_of_range_is_refused_with_the_range(typed):
    with pytest.raises(ValueError, match="must be 1 to 60 seconds"):
        seconds_between("wait", typed, 1, 60)


def test_a_retry_may_give_part_of_a_second():
    assert exact_seconds("0.25 s") == exact_seconds(0.25) == 0.25
