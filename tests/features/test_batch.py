"""`ff.Batch`: many payloads in one call, of which each succeeds or fails alone."""

from functools import cache

import pulumi_aws as aws
import pydantic
import pytest

import fanfold
import pulumi_fanfold as ff
from fanfold.execution import current
from fanfold_tools.memory.sandbox import EXITED
from fanfold_tools.mock_engine.mocks import mock_program
from features.places import HANDLER, NAME, ON_ERROR, PASSING, deployed, now

EIGHT = list(range(8))


@cache
def program_for(kind, on_error=None):
    def program():
        join = ff.Reducer("join", ff.All(tolerate="100%"), to=aws.sqs.Queue("out"))
        batch = ff.Batch(HANDLER, batch_size=8, batch_window="1m", retries=1, backoff=0)
        options = {"to": join, "on_error": on_error, "never_retry": ["LookupError"]}
        if kind == "SprayFanout":
            ff.SprayFanout(NAME, worker=batch, **options)
        else:
            ff.SprayFanout(NAME, to=ff.BufferedWorker("write", batch, **options))

    return program


class Joined:
    def __init__(self, kind, handler, items=EIGHT, on_error=None):
        with deployed(program_for(kind, on_error and ON_ERROR), handler, on_error) as stack:
            stack.send(NAME, items)
            stack.wait()
            [event] = stack.received("out")
            self.errors = {letter.index: letter.error for letter in stack.dead_letters()}
        self.members, self.dropped = event["data"]["members"], event["data"]["dropped"]
        assert {failure["index"] for failure in event["data"]["failed"]} == set(self.errors)


@pytest.fixture(params=["SprayFanout", "BufferedWorker"])
def kind(request):
    return request.param


@pytest.mark.parametrize("length", [20, 500], ids=["single", "packed"])
def test_it_gets_up_to_batch_size_payloads_and_each_keeps_its_place(kind, length):
    sizes, ids = [], set()

    def handler(numbers):
        sizes.append(len(numbers))
        assert [item.index for item in fanfold.current().batch] == numbers
        ids.update(item.id for item in fanfold.current().batch)
        return [-number for number in numbers]

    assert Joined(kind, handler, list(range(length))).members == [-n for n in range(length)]
    assert (max(sizes), len(sizes), len(ids)) == (8, -(-length // 8), length)


def test_returning_nothing_passes_each_input_on(kind):
    def handler(numbers):
        numbers.clear()

    assert Joined(kind, handler).members == EIGHT


def test_it_may_be_async_or_a_generator(kind):
    async def awaited(numbers):
        return [None] * len(numbers)

    def yielding(numbers):
        yield from map(str, numbers)

    assert Joined(kind, awaited).members == [None] * 8
    assert Joined(kind, yielding).members == list("01234567")


def test_an_exception_in_the_list_is_for_that_item_alone(kind):
    calls = []
    results = {
        1: ValueError("retried"),
        2: fanfold.Fail("final"),
        3: KeyError("listed"),
        4: fanfold.Drop(),
        5: fanfold.Drop,
        6: {"a set"},
    }

    def handler(numbers):
        calls.append(numbers)
        return [results.get(number, number) for number in numbers]

    joined = Joined(kind, handler)
    assert calls == [EIGHT, [1]]
    assert (joined.members, joined.dropped) == ([0, 7], 2)
    assert joined.errors == {
        1: "ValueError: retried",
        2: "Fail: final",
        3: "KeyError: 'listed'",
        6: "Refused: JSON cannot hold the payload: it contains a value of type set",
    }


@pytest.mark.parametrize(("returned", "found"), [([1, 2], "2"), ({}, "dict"), ("12345678", "str")])
def test_another_length_fails_them_all_with_no_retry(kind, returned, found):
    calls = []
    joined = Joined(kind, lambda numbers: calls.append(numbers) or returned)
    [error] = set(joined.errors.values())
    assert (calls, len(joined.errors)) == ([EIGHT], 8)
    assert error.endswith(f"for each of its 8 payloads, but it returned {found}")


@pytest.mark.parametrize(
    ("error", "calls", "failed"),
    [(fanfold.Drop(), 1, 0), (fanfold.Fail(), 1, 8), (fanfold.Retry(after="10m"), 2, 8)],
    ids=["Drop", "Fail", "Retry"],
)
def test_retry_fail_and_drop_apply_to_the_whole_batch(kind, error, calls, failed):
    times = []

    def handler(numbers):
        assert numbers == EIGHT
        times.append(now())
        raise error

    joined = Joined(kind, handler)
    assert (len(times), len(joined.errors), joined.dropped) == (calls, failed, 8 - failed)
    assert times[-1] - times[0] >= 600 * (calls - 1)


@pytest.mark.parametrize(("error", "attempts"), [(ValueError, 2), (KeyError, 1)])
def test_after_the_last_attempt_each_half_is_called_once(kind, error, attempts):
    calls = []

    def handler(numbers):
        calls.append(numbers)
        if 5 in numbers:
            raise error(5)

    joined = Joined(kind, handler)
    assert calls == [*[EIGHT] * attempts, [0, 1, 2, 3], [4, 5, 6, 7], [4, 5], [4], [5], [6, 7]]
    assert (joined.members, list(joined.errors)) == ([0, 1, 2, 3, 4, 6, 7], [5])


def test_an_item_that_crashes_the_whole_function_fails_alone(kind):
    def handler(numbers):
        if 5 in numbers:
            current.handling.runtime.cloud.crash(EXITED)

    joined = Joined(kind, handler)
    assert (joined.members, list(joined.errors)) == ([0, 1, 2, 3, 4, 6, 7], [5])
    assert joined.errors[5].startswith("Crash: the whole function ended")


def test_on_error_hears_of_the_bad_item_alone(kind):
    def on_error(report):
        return fanfold.Fallback([report["input"], fanfold.current().index, report["error"]])

    joined = Joined(kind, lambda numbers: [1 // (n - 2) for n in numbers], [0, 2, 3], on_error)
    assert joined.members == [-1, [2, 1, "ZeroDivisionError"], 1]


def test_a_passing_outage_costs_one_more_call_and_no_item(kind):
    attempts = []

    def handler(numbers):
        attempts.append(fanfold.current().attempt)
        if len(attempts) == 1:
            raise ConnectionError

    assert (Joined(kind, handler).members, attempts) == (EIGHT, [1, 2])


def test_a_list_of_models_is_validated_and_an_invalid_item_fails_alone(kind):
    class Row(pydantic.BaseModel):
        count: int

    def handler(rows: list[Row]):
        return [row.count for row in rows]

    joined = Joined(kind, handler, [{"count": "1"}, {"count": "many"}, {"count": 3}])
    assert (joined.members, list(joined.errors)) == ([1, 3], [1])
    assert joined.errors[1].startswith("ValidationError")


@pytest.mark.parametrize(
    "build",
    [
        lambda batch: ff.ComposablePipeline(NAME, {"a": batch}),
        lambda batch: ff.Parallel(NAME, {"a": batch}),
        lambda batch: ff.BufferedWorker(NAME, batch, fifo=True),
        lambda batch: ff.BufferedWorker(NAME, PASSING, on_error=batch),
        lambda batch: ff.SprayFanout(NAME, batch, PASSING),
        lambda batch: ff.SprayFanout(NAME, worker=batch, buffer=False),
        lambda batch: ff.LoopingStateMachine(NAME, batch),
        lambda batch: ff.Reducer(NAME, ff.Count(2), batch),
    ],
    ids=["step", "branch", "fifo", "on_error", "load", "unbuffered", "loop", "reducer"],
)
def test_anywhere_else_it_is_refused(build):
    with pytest.raises(ValueError, match=r"it\.\w+: an ff.Batch can only be the worker of"):
        mock_program(lambda: build(ff.Batch(HANDLER)))


@pytest.mark.parametrize("retries", [0, 2])
def test_many_items_that_crash_the_function_use_up_no_neighbours_deliveries(retries):
    def program():
        ff.BufferedWorker(NAME, HANDLER, retries=retries, to=aws.sqs.Queue("out"))

    def handler(number):
        if number < 8:
            current.handling.runtime.cloud.crash(EXITED)

    with deployed(program, handler) as stack:
        for number in range(10):
            stack.send(NAME, number)
        stack.wait()
        errors = {letter.payload: letter.error[:5] for letter in stack.dead_letters()}
        assert set(stack.received("out")) == {8, 9}
    assert errors == dict.fromkeys(range(8), "Crash")
