"""Which of a log stream's output belongs to a chain."""

import pytest

import pulumi_fanfold as ff
from fanfold.contract.codec import dumps
from fanfold_tools.operations import Lag
from fanfold_tools.operations.handler_output import HandlerOutput
from support import work

START = "START RequestId: 1 Version: $LATEST"


def line(chain):
    fields = {"fanfold": "message", "chain": chain, "id": "i", "duration_ms": 1, "outcome": "ok"}
    return dumps(fields | {"component": "jobs", "function": "worker"})


def owner(chain):
    return dumps({"fanfold": "output", "chain": chain})


def program():
    ff.BufferedWorker("jobs", work("same"))


@pytest.fixture
def log(operate):
    fanfold, stack = operate(program)
    fanfold.lag = Lag.AWS
    lines = stack.account.logs.lines[stack.manifest("jobs").functions["worker"].name]

    def write(*texts, ago=0):
        lines.extend((stack.cloud.now() - ago, text) for text in texts)
        return fanfold.connect()

    return write


def texts(output):
    return [printed.text for printed in output.read_new()]


@pytest.mark.parametrize(
    ("stream", "expected"),
    [
        (["x", line("b"), "1", "2", line("a"), "y", line("b")], ["1", "2"]),
        (["x" + line("b"), "1" + line("a"), "y" + line("b")], ["1"]),
        (["x", owner("b"), "1" + owner("a"), owner("b"), line("b"), line("a")], ["1"]),
        (["x", owner("b"), owner("a"), line("a"), line("b")], []),
        (["x", line("b"), "END RequestId: 0", START, line("a")], []),
        (["of an invocation that crashed", START, "1", line("a"), "y", line("ab")], ["1"]),
    ],
)
def test_output_belongs_to_the_next_line_of_fanfolds(log, stream, expected):
    assert texts(HandlerOutput(log(START, *stream), None, "a", 0)) == expected


@pytest.mark.parametrize("chain", ["a", None])
def test_following_gives_each_line_once_even_one_that_is_ten_minutes_late(log, chain):
    stack = log("first", line("a"))
    output = HandlerOutput(stack, None, chain, 0)
    assert texts(output) == ["first"]
    for _ in range(40):
        stack.cloud.sleep(60)
        assert texts(output) == []

    log("late", line("a"), ago=600)

    assert (texts(output), texts(output)) == (["late"], [])
