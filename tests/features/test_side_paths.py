"""What happens on one path of a `to=` list, or to a run, leaves the other paths right."""

import pulumi_aws as aws
import pytest

import fanfold
import pulumi_fanfold as ff
from features.operating import errors, state
from features.places import HANDLER, PASSING

TOO_LARGE_FOR_A_TOPIC = "x" * 300_000


def with_audit():
    wait = ff.Delay("wait", "1d", to=ff.Runs("jobs"))
    ff.BufferedWorker("it", HANDLER, to=[wait, aws.sns.Topic("audit")])


def test_a_side_paths_letter_neither_fails_the_run_nor_ends_it_when_dropped(operate):
    stack = operate(with_audit)
    chain = stack.send("it", TOO_LARGE_FOR_A_TOPIC)
    stack.wait()
    assert (errors(stack), state(stack, chain)) == ([("worker", "Refused")], "running")
    stack.cli("dlq", "drop")
    stack.advance("2d")
    assert state(stack, chain) == "done"


def test_a_redrive_goes_only_to_the_targets_that_lack_the_result(operate):
    results = iter(["x" * 263_000, "short"])

    def program():
        out = aws.sqs.Queue("out", max_message_size=2**20)
        ff.BufferedWorker("it", HANDLER, to=[out, aws.sns.Topic("audit")])

    stack = operate(program, lambda event: next(results))
    stack.send("it", 1)
    stack.wait()
    stack.redrive()
    stack.wait()
    assert ([len(each) for each in stack.received("out")], errors(stack)) == ([263_000], [])
    assert stack.received("audit") == ["short"]


def test_dropping_a_side_paths_letter_does_not_take_the_item_from_its_join(operate):
    def program():
        wait = ff.Delay("wait", "1h", to=ff.Reducer("all", ff.All(), to=aws.sqs.Queue("out")))
        ff.SprayFanout("it", worker=HANDLER, to=[wait, aws.sns.Topic("audit")])

    stack = operate(program)
    stack.send("it", [TOO_LARGE_FOR_A_TOPIC])
    stack.wait()
    stack.cli("dlq", "drop")
    stack.advance("2h")
    assert [event["data"]["count"] for event in stack.received("out")] == [1]
    assert errors(stack) == []


def test_a_cancel_leaves_no_side_join_waiting(operate):
    def program():
        main = ff.Reducer("main", ff.All(), to=ff.Runs("jobs"))
        side = ff.Reducer("side", ff.All(), to=aws.sqs.Queue("out"))
        ff.SprayFanout("it", load=HANDLER, worker=PASSING, to=[main, side], batch_size=20)

    stack = operate(program, lambda count: range(count))
    stack.account.world.latency = 0.3  # so that the cancel comes in mid-list
    stack.account.sizes = stack.account.sizes._replace(page_items=20, pack_publishers=1)
    chain = stack.send("it", 1000)
    assert any(stack.advance(1, wait=False) or stack.handled("it.worker") for _ in range(600))
    stack.cancel("jobs", chain)
    stack.advance("3d")

    [event] = stack.received("out")
    assert errors(stack) == []
    assert 0 < event["data"]["dropped"] == 1000 - event["data"]["count"]


@pytest.mark.parametrize("is_early", [False, True])
def test_an_answer_for_a_cancelled_run_is_told_so(operate, is_early):
    def start(payload):
        tokens.append(fanfold.current().token)
        if is_early:
            raise fanfold.Retry(after="1d")

    def program():
        ff.Callback("ok", HANDLER, "3d", to=ff.Runs("jobs"))

    tokens, stack = [], operate(program, start)
    chain = stack.send("ok", {})
    stack.advance("1m", wait=False)
    stack.cancel("jobs", chain)
    assert stack.resume("ok", tokens[0], True) is False
    stack.advance("4d")
    assert (state(stack, chain), errors(stack)) == ("cancelled", [])


def _through_topic():
    topic = aws.sns.Topic("round")
    return topic, ff.Topic(topic)


def _through_queue():
    queue = aws.sqs.Queue("round", visibility_timeout_seconds=360)
    return queue, ff.Queue(queue)


def _through_bus():
    bus = aws.cloudwatch.EventBus("round")
    return bus, ff.Events({"source": ["fanfold"]}, bus)


@pytest.mark.parametrize("way", [_through_topic, _through_queue, _through_bus])
def test_a_cycle_through_a_plain_resource_ends(operate, way):
    def program():
        to, trigger = way()
        ff.BufferedWorker("it", HANDLER, to=to, triggers=[trigger])

    def handler(event):
        assert not any("hops" in name for name in fanfold.current().attributes)
        return event

    stack = operate(program, handler)
    stack.send("it", {"n": 1})
    stack.wait(20)
    [letter] = stack.dead_letters()
    assert "more than 250 hops" in letter.error and len(stack.handled("it.worker")) <= 251


def test_a_run_that_is_cancelled_while_a_function_is_stopped_comes_to_rest(operate):
    def program():
        join = ff.Reducer("all", ff.All(), to=ff.Runs("jobs"))
        ff.Parallel("it", {"a": HANDLER, "b": HANDLER}, to=join)

    stack = operate(program)
    name = stack.manifest("it").functions["a"].name
    stack.client("lambda").put_function_concurrency(
        FunctionName=name, ReservedConcurrentExecutions=0
    )
    chain = stack.send("it", 1)
    stack.advance("6h", wait=False)
    stack.cancel("jobs", chain)
    stack.advance("6h", wait=False)
    calls = stack.calls()["lambda:Invoke"]
    stack.advance("1d", wait=False)
    assert (errors(stack), stack.calls()["lambda:Invoke"]) == ([], calls)
