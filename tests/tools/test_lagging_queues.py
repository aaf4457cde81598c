"""On AWS, SQS's counts are a minute old, a poll can be falsely empty, and readers hide messages."""

import itertools

import pytest
from greenlet import getcurrent, greenlet

import pulumi_fanfold as ff
from fanfold_tools.operations import Lag
from fanfold_tools.operations.dead_letter_queues import DeadLetterQueues, Selection
from support import sink, work
from tools.letters import plant_letters


def program():
    ff.BufferedWorker("jobs", work("obey"), retries=0, to=sink("out"))


@pytest.fixture
def failed(operate):
    """Gives the command, once so many letters wait whose failure has since passed."""

    def plant(payloads):
        fanfold, stack = operate(program)
        fanfold.lag = Lag.AWS
        plant_letters(stack, payloads)
        return fanfold

    return plant


def counting(count):
    def intercept(operation, request, call):
        answer = call()
        if operation == "get_queue_attributes":
            answer["Attributes"]["ApproximateNumberOfMessages"] = str(count)
            answer["Attributes"]["ApproximateNumberOfMessagesNotVisible"] = "0"
        return answer

    return intercept


def empty_polls(numbers, then=lambda operation, request, call: call()):
    polls = itertools.count()

    def intercept(operation, request, call):
        if operation == "receive_message" and next(polls) in numbers:
            return {}
        return then(operation, request, call)

    return intercept


def delivered(fanfold):
    fanfold.stack.wait()
    return sorted(fanfold.stack.received("out"))


@pytest.mark.parametrize("empty", [(), (0, 1), (1, 2)])
def test_letters_that_the_count_does_not_show_yet_are_listed_and_redriven(failed, empty):
    fanfold = failed(range(3))
    fanfold.intercept = empty_polls(empty, counting(0))

    assert [each["count"] for each in fanfold.json("dlq", "list")] == [3]
    assert fanfold.json("dlq", "redrive") == {"sent": 3}
    assert delivered(fanfold) == [0, 1, 2]


@pytest.mark.parametrize("empty", [[4], range(4, 12)])
def test_empty_polls_do_not_end_a_redrive(failed, empty):
    fanfold = failed(range(500))
    fanfold.intercept = empty_polls(empty)

    assert fanfold.json("dlq", "redrive") == {"sent": 500}
    assert delivered(fanfold) == list(range(500))


def test_two_thousand_are_each_sent_once_even_those_that_fail_again(failed):
    fanfold = failed([{"n": n, "do": "fail"} if n % 4 == 0 else n for n in range(2000)])

    def work_goes_on(operation, request, call):
        fanfold.stack.cloud.sleep(0.01)
        return call()

    fanfold.intercept = work_goes_on
    assert fanfold.json("dlq", "redrive") == {"sent": 2000}

    assert delivered(fanfold) == [n for n in range(2000) if n % 4]
    [failure] = fanfold.json("dlq", "list")
    assert (failure["count"], failure["error"]) == (500, "KeyError: 'no such thing'")
    assert {letter.messages[0].attempts.round for letter in fanfold.stack.dead_letters()} == {2}


def test_a_redrive_that_cannot_reach_the_rest_fails_and_says_how_many(failed):
    fanfold = failed(range(500))
    fanfold.intercept = empty_polls(range(4, 10**6))

    assert "40 were sent again. About 460 more dead letters" in fanfold.error("dlq", "redrive")


@pytest.mark.parametrize("command", ["list", "redrive"])
def test_a_count_that_is_too_high_ends_soon_and_says_so_while_letters_fail_again(failed, command):
    fanfold = failed([{"do": "fail"}] * 30)
    fanfold.intercept, began = counting(31), fanfold.stack.cloud.now()

    result = fanfold("dlq", command, status=int(command == "redrive"))

    assert "About 1 more dead letter may be there" in result.stderr
    assert fanfold.stack.cloud.now() - began < 30
    fanfold.stack.wait()
    rounds = [letter.messages[0].attempts.round for letter in fanfold.stack.dead_letters()]
    assert rounds == [2 if command == "redrive" else 1] * 30


@pytest.mark.parametrize("command", ["list", "redrive"])
def test_a_very_long_queue_is_hidden_for_minutes_and_not_past_sqss_12_hours(failed, command):
    fanfold, asked, count = failed(range(3)), [], counting(10_000_000)

    def intercept(operation, request, call):
        if operation == "receive_message":
            asked.append(request["VisibilityTimeout"])
            assert asked[-1] <= 12 * 3600
        return count(operation, request, call)

    fanfold.intercept = intercept
    result = fanfold("dlq", command, status=int(command == "redrive"))

    assert "9,999,997 more dead letters" in result.stderr
    assert max(asked) == 1210


def test_letters_that_never_stop_coming_do_not_keep_a_reading_going(failed):
    fanfold = failed(range(3))
    stack = fanfold.stack

    def intercept(operation, request, call):
        if operation == "receive_message":
            stack.send("jobs", {"do": "fail"})
            stack.cloud.sleep(0.5)
            assert stack.count_dead_letters() < 100
        return call()

    fanfold.intercept = intercept
    assert sum(each["count"] for each in fanfold.json("dlq", "list")) >= 3


@pytest.mark.parametrize("seed", range(5))
def test_two_readers_at_once_each_find_every_letter(failed, seed):
    fanfold = failed(range(200))
    cloud, test, wakes, found = fanfold.stack.cloud, getcurrent(), {}, []
    fanfold.stack.account.world.random.seed(seed)

    def sleep(seconds):
        wakes[getcurrent()] = cloud.now() + seconds
        test.switch()

    def intercept(operation, request, call):
        if operation != "receive_message":
            return call()
        request["WaitTimeSeconds"] = 0
        answer = call()
        sleep(0.05 if answer else 1)
        return answer

    def read():
        reader = fanfold.connect()
        reader.cloud.sleep = sleep
        found.append(DeadLetterQueues(reader, Selection()).read())

    fanfold.intercept = intercept
    wakes |= {greenlet(read): cloud.now(), greenlet(read): cloud.now()}
    while wakes:
        earliest = min(wakes, key=wakes.get)
        cloud.sleep(max(0, wakes.pop(earliest) - cloud.now()))
        earliest.switch()

    assert [(len(letters), unread) for letters, unread in found] == [(200, 0), (200, 0)]


def test_the_letters_that_a_killed_reader_had_hidden_are_waited_for(failed):
    fanfold = failed(range(50))
    assert fanfold.killed(12, "dlq", "list")
    url = fanfold.stack.manifest("jobs").dead_letter_queues["worker"].url
    counts = fanfold.stack.client("sqs").get_queue_attributes(QueueUrl=url)["Attributes"]
    assert counts["ApproximateNumberOfMessagesNotVisible"] != "0"

    assert fanfold.json("dlq", "redrive") == {"sent": 50}
