"""An update that would delete a stream's mapping waits until its changes have been read."""

from contextlib import contextmanager
from itertools import count, islice, takewhile
from unittest.mock import patch

import pytest

import pulumi_fanfold as ff
from deploy_check.reading import allowed, one
from fanfold.keeper.streams import Stream
from fanfold.steps.stream import Copier
from features.places import HANDLER
from features.test_stream import indexed, numbers, put, sqs_down, table, with_triggers

UNREAD = r"index\.fanfold-stream-orders may not have read all of its table's changes"
DISCARD_BOTH = {"fanfold:discard": ["index.fanfold-stream-orders", "index.fanfold-stream-other"]}
WITH, WITHOUT = with_triggers(ff.Stream), with_triggers(lambda orders: [])


@contextmanager
def throttled(stack, place=("index", "fanfold-stream")):
    function = {"FunctionName": stack.manifest(place[0]).functions[place[1]].name}
    stack.client("lambda").put_function_concurrency(**function, ReservedConcurrentExecutions=0)
    yield
    stack.client("lambda").delete_function_concurrency(**function)


@contextmanager
def turned_off(stack):
    stack.update(lambda: indexed(triggers_enabled=False))
    yield
    stack.update(WITH)


@contextmanager
def stalled(stack, shards=range(8)):
    """Lambda stops reading these shards, and reports nothing."""
    mappings = [m for m in stack.account.lambda_.mappings.values() if ":dynamodb:" in m.source]
    stack.wait()
    for each in mappings:
        each._being_read.update(shards)
    yield
    for each in mappings:
        each._being_read.clear()
        each.enable(True)


@pytest.mark.parametrize(
    ("trouble", "after"),
    [
        (stalled, WITHOUT),
        (stalled, with_triggers(ff.Stream, "NEW_IMAGE")),
        (stalled, table),
        (sqs_down, WITHOUT),
        (throttled, WITHOUT),
        (turned_off, WITHOUT),
        (sqs_down, with_triggers(ff.Stream, "NEW_IMAGE")),
        (sqs_down, with_triggers(lambda orders: ff.Stream(table("other")))),
        (throttled, table),
    ],
    ids=[
        *("stalled", "stalled, view type", "stalled, component"),
        *("failing", "throttled", "off", "view type", "another table", "component"),
    ],
)
def test_it_is_refused_until_the_copy_has_caught_up(operate, trouble, after):
    stack = operate(WITH)
    with trouble(stack):
        put(stack, "a", 1)
        stack.advance("10m", wait=False)
        with pytest.raises(ValueError, match=UNREAD):
            stack.update(after)
    assert numbers(stack) == [1]
    stack.update(after)


@pytest.mark.parametrize("stalled_for", ["1s", "3h", "20h"])
def test_one_stalled_shard_is_found_while_the_others_are_copied(operate, stalled_for):
    stack = operate(WITHOUT)
    stack.account.pace = stack.account.pace._replace(shards=2)
    stack.update(WITH)
    for key in "abcdefgh":
        put(stack, key, 1)
    with stalled(stack, [0]):
        for key in "abcdefgh":
            put(stack, key, 2)
        stack.advance(stalled_for, wait=False)
        assert 8 < len(stack.handled("index.worker")) < 16
        with pytest.raises(ValueError, match=UNREAD):
            stack.update(WITHOUT)
    assert sorted(numbers(stack)) == [1] * 8 + [2] * 8
    stack.update(WITHOUT)


def test_a_busy_shard_is_not_read_from_its_start(operate):
    stack = operate(WITH)
    for number in range(300):
        stack.account.world.later(number * 3, put, stack, str(number), number)
    stack.advance("5m", wait=False)

    with patch.object(Stream, "last_change", side_effect=AssertionError):
        stack.update(WITHOUT)

    assert not stack.deployment.of_type("BucketNotification")


def test_a_copy_that_works_but_is_behind_is_waited_for(operate):
    stack, copy = operate(WITH), Copier.copy

    def slowly(self, records):
        self._runtime.cloud.sleep(30)
        return copy(self, records)

    with patch.object(Copier, "copy", slowly):
        for number in range(2000):
            put(stack, "a", number)
        stack.advance("3m", wait=False)
        with pytest.raises(ValueError, match=UNREAD):
            stack.update(WITHOUT)


def test_a_healthy_stream_is_removed_after_one_wait_while_its_table_is_busy(operate):
    def steps(*streams):
        return lambda: ff.ComposablePipeline(
            "index", {"worker": HANDLER}, triggers=[s(o) for o in [table()] for s in streams]
        )

    stack = operate(steps(ff.Stream))
    stack.advance("5m")
    for number in range(100):
        stack.account.world.later(number * 3, put, stack, "a", number)
    stack.advance("61s", wait=False)
    began = stack.now

    stack.update(steps())

    assert (stack.now - began).total_seconds() == 70
    assert sorted(numbers(stack)) == list(range(44))


def test_discarding_unread_changes_keeps_the_dead_letters_guarded(operate):
    stack = operate(lambda: indexed(triggers_enabled=False))
    dlq = stack.manifest("index").dead_letter_queues["fanfold-stream"].url
    config = {"fanfold:discard": ["index.fanfold-stream-orders"]}
    stack.client("sqs").send_message(QueueUrl=dlq, MessageBody="1")
    with pytest.raises(
        ValueError, match=r"work:\n  - index\.fanfold-stream has 1 dead letter.*\nD"
    ):
        stack.update(WITHOUT, config=config)
    stack.cli("dlq", "drop", "index")
    stack.update(WITHOUT, config=config)


def given_up_by_lambda(operate, trouble):
    """A stack whose only change has failed for longer than Lambda tries."""
    stack = operate(WITH)
    with trouble(stack):
        put(stack, "a", 1)
        stack.advance("30h")
    stack.advance("7h")
    return stack


def test_a_batch_that_lambda_kept_is_work_even_if_its_notice_is_gone(operate):
    stack = given_up_by_lambda(operate, sqs_down)
    stack.cli("dlq", "drop", "index")
    with pytest.raises(ValueError, match=r"fanfold-stream has 1 uncopied batch file.*aws/lambda/"):
        stack.update(WITHOUT)


def test_a_failure_that_is_over_does_not_keep_the_stream_of_a_quiet_table(operate):
    stack = given_up_by_lambda(operate, throttled)
    while stack.dead_letters():
        stack.redrive()
        stack.wait()
    assert numbers(stack) == [1]
    mappings = stack.account.lambda_.mappings.values()
    assert any(each.last_result.startswith("PROBLEM") for each in mappings)

    stack.update(WITHOUT)

    assert not stack.deployment.of_type("BucketNotification")


def test_a_mapping_that_a_stopped_update_left_beside_its_successor_is_still_checked(operate):
    stack, after = operate(WITH), with_triggers(ff.Stream, "NEW_IMAGE")
    with throttled(stack):
        put(stack, "a", 1)
        steps = stack.updating(after, config=DISCARD_BOTH)
        next(each for each in steps if ":dynamodb:" in each.inputs.get("eventSourceArn", ""))
        stack.advance("10m", wait=False)
        with pytest.raises(ValueError, match=UNREAD):
            stack.update(after)
    assert numbers(stack) == [1]
    stack.update(after)


@pytest.mark.parametrize("last", ["orders", "other"])
def test_a_move_to_another_table_can_stop_anywhere_and_go_either_way(operate, last):
    def following(name):
        def program():
            tables = {each: table(each) for each in ("orders", "other")}
            ff.BufferedWorker("index", HANDLER, triggers=ff.Stream(tables[name].stream_arn))

        return program

    def stops_after(steps):
        stack = operate(following("orders"))
        with throttled(stack):
            put(stack, "a", 1)
            stack.advance("10m", wait=False)
            for step in islice(stack.updating(following("other"), config=DISCARD_BOTH), steps):
                if step.urn not in {each.urn for each in stack.deployment.resources}:
                    return False  # it has begun to delete
            for _ in stack.updating(following(last), config=DISCARD_BOTH):
                stack.advance("1s", wait=False)
        stack.advance("1h")
        put(stack, "b", 2, table=last)
        assert sorted(numbers(stack)) == ([1, 2] if last == "orders" else [2])
        return True

    assert len(list(takewhile(stops_after, count(1)))) > 3


def test_a_removed_triggers_stream_can_be_read_until_its_mapping_has_gone(operate):
    def program(*names):
        def declare():
            tables = {name: table(name) for name in ("orders", "other", "third")}
            ff.BufferedWorker("index", HANDLER, triggers=[ff.Stream(tables[n]) for n in names])

        return declare

    def policy():
        return one(stack.deployment, "iam:RolePolicy", "index--fanfold-stream")

    stack = operate(program("orders", "other", "third"))
    first = policy().inputs["policy"]
    stack.update(program("orders", "other", "third"))
    assert policy().inputs["policy"] == first
    for streams in (3, 2):
        stack.update(program("orders", "third"))
        assert len(allowed(policy())["dynamodb:GetRecords"]) == streams


def test_a_reducer_is_kept_while_its_stream_has_rows_that_open_a_group(operate):
    def program(has_reducer=True):
        join = ff.Reducer("join", ff.Count(2), HANDLER) if has_reducer else None
        ff.BufferedWorker("feed", HANDLER, to=join)

    stack = operate(program)
    with throttled(stack, ("join", "join")):
        stack.send("feed", 1)
        stack.advance("10s", wait=False)
        with pytest.raises(ValueError, match=r"join\.join may not have read all"):
            stack.update(lambda: program(has_reducer=False))


@pytest.mark.parametrize("strategy", [ff.All(), ff.Count(2)])
def test_a_reducer_is_kept_while_lambda_has_silently_stopped_reading_its_rows(operate, strategy):
    def program(has_reducer=True):
        join = ff.Reducer("join", strategy, HANDLER) if has_reducer else None
        ff.SprayFanout("feed", worker=HANDLER, to=join)

    stack = operate(program)
    with stalled(stack):
        stack.send("feed", [1, 2])
        stack.advance("5h", wait=False)
        with pytest.raises(ValueError, match=r"join\.join may not have read all"):
            stack.update(lambda: program(has_reducer=False))
    stack.wait()
    assert len(stack.handled("join.handler")) == 1
    stack.advance("1h")
    stack.update(lambda: program(has_reducer=False))


def test_an_unread_row_is_found_although_a_timer_has_taken_in_a_later_one(operate):
    def program(has_reducer=True):
        join = has_reducer and ff.Reducer("join", ff.Window("1h"), HANDLER, group_by="shop")
        ff.BufferedWorker("feed", HANDLER, to=join or None)

    stack = operate(program, lambda event: event)
    stack.send("feed", {"shop": "open"})
    with stalled(stack):
        for shop in ("unread", "open"):
            stack.send("feed", {"shop": shop})
            stack.advance("1m", wait=False)
        stack.advance("5h", wait=False)
        with pytest.raises(ValueError, match=r"join\.join may not have read all"):
            stack.update(lambda: program(has_reducer=False))
