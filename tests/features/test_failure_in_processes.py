"""What the memory stack cannot show of failure and pace: timeouts, crashes, real time and IAM."""

from pathlib import Path

import pulumi_aws as aws
import pytest

import pulumi_fanfold as ff
from fanfold_tools import local_stack
from features.places import excess


def real(name):
    return f"{Path(__file__).parent}/real/handlers.{name}"


def queue(name):
    return aws.sqs.Queue(name)


def program():
    obey, stand_in = ff.Handler(real("obey"), timeout=1, retries=1), real("stand_in")
    end = ff.BufferedWorker("end", real("shorten"), to=queue("ends"))
    ff.ComposablePipeline("step", {"a": obey}, on_error=stand_in, to=end)
    ff.BufferedWorker("fifo", obey, fifo=True, on_error=stand_in, to=end)
    ff.LoopingStateMachine("loop", obey, on_error=stand_in, to=end)
    ff.BufferedWorker("both", obey, on_error=ff.Handler(real("hang_too"), timeout=1, retries=0))

    batch = ff.Batch(real("obey_all"), batch_size=8, batch_window=1, timeout=1, retries=0)
    ff.SprayFanout("batch", worker=batch, to=queue("written"))

    stamp = ff.Handler(real("stamp"), rate="4/s")
    ff.ComposablePipeline("rated-step", {"a": stamp}, to=queue("rated-step-times"))
    ff.BufferedWorker("rated-worker", stamp, to=queue("rated-worker-times"))
    slowly = ff.Handler(real("stamp"), rate="10/m")
    ff.LoopingStateMachine("rated-loop", slowly, to=queue("rated-loop-times"))


@pytest.fixture(scope="module")
def stack():
    """Everything is sent at once, because most of its time is spent in waiting."""
    with local_stack(program) as stack:
        for payload in ("hang", "crash", "large"):
            stack.send("step", payload)
            stack.send("fifo", payload)
            stack.send("loop", [payload])
        stack.send("both", "crash")
        stack.send("batch", [0, 1, "crash", 3, 4, 5, "hang", 7])
        stack.send("rated-loop", [1, 2])
        for number in range(16):
            stack.send("rated-step", number)
            stack.send("rated-worker", number)
        stack.wait(timeout=240)
        yield stack


@pytest.mark.parametrize("error", ["TimeoutError", "Crash"])
def test_a_timeout_or_a_crash_reaches_on_error_after_the_last_attempt(stack, error):
    assert stack.received("ends").count(f"{error} on attempt 2") == 3


def test_a_fallback_may_be_larger_than_a_functions_answer(stack):
    assert stack.received("ends").count(3_500_000) == 3


def test_when_on_error_times_out_the_letter_has_both_causes(stack):
    [letter] = stack.dead_letters("both")
    assert letter.error.startswith("Crash: the handler's process ended with status -9")
    assert letter.error.endswith("too: TimeoutError: the handler timed out after 1 seconds)")


def test_an_item_that_crashes_or_hangs_a_batch_fails_alone(stack):
    assert sorted(stack.received("written")) == [0, 1, 3, 4, 5, 7]
    errors = {letter.payload: letter.error.split(":")[0] for letter in stack.dead_letters("batch")}
    assert errors == {"crash": "Crash", "hang": "TimeoutError"}


@pytest.mark.parametrize("name", ["rated-step", "rated-worker"])
def test_a_rate_holds(stack, name):
    times = stack.received(f"{name}-times")
    assert len(times) == 16
    assert excess(times, 4) <= 4


def test_a_loop_comes_back_for_its_turn(stack):
    [event] = stack.received("rated-loop-times")
    first, second = event["data"]["members"]
    # A busy machine may start the first call late, after its turn was taken.
    assert second - first > 5
