"""An `All`'s handler is retried through the join's queue, so only one queue is polled."""

import json
from unittest.mock import patch

import pulumi
import pulumi_aws as aws
import pytest

import pulumi_fanfold as ff
from fanfold.contract.kinds import Payload
from fanfold.contract.message import Message, Scope
from fanfold_tools import memory_stack
from fanfold_tools.operations.pause import pause, unpause
from features.test_failure import refuse
from pulumi_fanfold.resources.async_functions import AsyncFunctions
from support import invoke, members, work

RELAY = "fanfold-relay"


def program():
    ff.SprayFanout("list", to=reducer(ff.All()))


def reducer(strategy, name="it", **options):
    out = aws.sqs.Queue("out")
    return ff.Reducer(name, strategy, work("same"), backoff=["10m"], to=out, **options)


def as_released():
    """With the relay that 0.2.0 gave a reducer."""
    with patch.object(AsyncFunctions, "share_queue"):
        program()


def results(stack):
    return [members(event) for event in stack.received("out")]


def fail_once(stack):
    """Leave a retry of the handler waiting."""

    def fail(event):
        raise KeyError("not yet")

    handlers, stack.account.handlers = stack.account.handlers, lambda function: fail
    stack.send("list", [1])
    stack.advance("1m", wait=False)
    stack.account.handlers = handlers


def test_it_polls_one_queue_and_a_retry_keeps_its_time():
    with memory_stack(program) as stack:
        assert list(stack.manifest("it").queues) == ["join"]
        fail_once(stack)
        stack.advance("8m", wait=False)
        assert results(stack) == []

        stack.wait()
        assert (results(stack), stack.dead_letters()) == ([[1]], [])


def test_a_waiting_retry_is_work_that_an_update_will_not_delete():
    with memory_stack(program) as stack:
        fail_once(stack)

        with pytest.raises(ValueError, match=r"it\.join has 1 queued message"):
            stack.update(lambda: None)


@pytest.mark.parametrize("strategy", [ff.Count(1), ff.Window("1m"), ff.Quiet("1m")])
def test_no_failure_record_waits_where_the_last_release_would_take_it_for_a_member(strategy):
    with memory_stack(lambda: reducer(strategy)) as stack:
        [config] = stack.deployment.of_type("FunctionEventInvokeConfig")
        destination = config.inputs["destinationConfig"]["onFailure"]["destination"]

        assert destination.endswith(stack.manifest("it").queues[RELAY].name)


def test_a_timer_is_not_taken_for_a_retry():
    def waiting(name, **options):
        return lambda: reducer(ff.All(), name, deadline="10m", on_deadline="partial", **options)

    with memory_stack(waiting("it")) as stack:
        item = Message("c", "c", Payload(1), (Scope("list", 0, 2),))
        stack.sender.post(stack.manifest("it").entry, item)
        stack.advance("2m")
        stack.update(waiting("new", opts=pulumi.ResourceOptions(aliases=[pulumi.Alias(name="it")])))
        stack.advance("10m")

        assert results(stack) == [[1]]


def test_a_payload_that_looks_like_a_failure_record_is_a_member():
    with memory_stack(lambda: reducer(ff.Count(1))) as stack:
        arn = stack.manifest("it").homes["handler"].arn
        about = {"functionArn": arn, "requestId": "r", "condition": "RetriesExhausted"}
        payload = {"requestContext": about, "requestPayload": 1}
        pause(stack, "it")
        stack.send("it", payload)
        stack.advance("5d")
        unpause(stack, "it")
        stack.advance("1h")

        assert results(stack) == [[payload]]


@pytest.mark.parametrize("name", ["it", "it.handler"])
def test_a_failure_record_outlasts_a_long_pause_and_is_no_member(name):
    with memory_stack(program) as stack:
        pause(stack, name)
        invoke(stack, "it", "handler", "direct")
        stack.advance("20d")
        assert stack.received("out") == []
        unpause(stack, name)
        stack.advance("1h")

        assert (stack.received("out"), stack.dead_letters()) == (["direct"], [])


def test_a_redriven_failure_record_is_no_member():
    with memory_stack(program) as stack:
        call, name = stack.account.call, stack.manifest("it").functions["handler"].name
        refuse(stack, lambda caller, request: request.get("Key", "").startswith("relay"))
        functions = stack.client("lambda")
        functions.put_function_concurrency(FunctionName=name, ReservedConcurrentExecutions=0)
        functions.invoke(FunctionName=name, InvocationType="Event", Payload=json.dumps("direct"))
        stack.wait()
        assert [letter.where for letter in stack.dead_letters()] == ["it.join"]

        stack.account.call = call
        functions.delete_function_concurrency(FunctionName=name)
        stack.redrive()
        stack.wait()
        assert (stack.received("out"), stack.dead_letters()) == (["direct"], [])


def test_a_deployed_relay_stays_until_it_is_discarded():
    with memory_stack(as_released) as stack:
        fail_once(stack)
        stack.update(program)
        assert set(stack.manifest("it").queues) == {"join", RELAY}
        stack.wait()
        assert results(stack) == [[1]]

        stack.update(program, config={"fanfold:discard": [f"it.{RELAY}"]})
        assert not [each for each in stack.deployment.warnings if "discard" in each]
        stack.update(program)
        assert list(stack.manifest("it").queues) == ["join"]
        fail_once(stack)
        stack.wait()
        assert (results(stack), stack.dead_letters()) == ([[1], [1]], [])
