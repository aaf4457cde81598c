"""A duplicate stays one for as long as it is held, in whichever way it came."""

import json

import pulumi
import pulumi_aws as aws
import pytest

import pulumi_fanfold as ff
from fanfold.transport.envelopes import from_sender
from fanfold_tools.memory.sandbox import EXITED
from features.operating import errors
from features.places import HANDLER, PASSING

EVENT = {"specversion": "1.0", "id": "order", "source": "shop", "type": "placed"}
LARGE_EVENT = EVENT | {"data": "x" * 300_000}

# Each calls HANDLER first, and makes a list of what that returns.
FIRST_COMPONENTS = {
    "worker": lambda to, **more: ff.BufferedWorker("it", HANDLER, to=spray(to), **more),
    "FIFO": lambda to, **more: ff.BufferedWorker("it", HANDLER, fifo=True, to=spray(to), **more),
    "pipeline": lambda to, **more: ff.ComposablePipeline(
        "it", {"step": HANDLER, "next": PASSING}, to=spray(to), **more
    ),
    "fan-out": lambda to, **more: ff.SprayFanout("it", HANDLER, to=to, **more),
}


def spray(to):
    return ff.SprayFanout("list", to=to)


def sending(payload, *, has_id=False):
    def send(stack):
        entry = stack.manifest("it").entry
        stack.sender.start(entry, from_sender(entry, payload, "order", is_chosen=has_id))

    return send


def invoking(event):
    def invoke(stack):
        function, text = stack.manifest("it").entry.arn, json.dumps(event)
        stack.client("lambda").invoke(FunctionName=function, InvocationType="Event", Payload=text)

    return invoke


def publish(stack):
    stack.client("sns").publish(TopicArn=stack.outputs["topic"], Message=json.dumps(EVENT))


def put_event(stack):
    entry = {"Source": "shop", "DetailType": "Placed", "Detail": json.dumps(EVENT)}
    stack.client("events").put_events(Entries=[entry])


WAYS = {
    "id": sending([1, 2], has_id=True),
    "large event": sending(LARGE_EVENT),
    "invoked": invoking(EVENT),
    "invoked, large": invoking(LARGE_EVENT),
    "routed": invoking(EVENT | {"_compose": ["step", "next"]}),
    "topic": publish,
    "bus": put_event,
}


def flow(first, has_runs=True, **options):
    def program():
        topic = aws.sns.Topic("events")
        pulumi.export("topic", topic.arn)
        jobs = ff.Runs("jobs", **options) if has_runs else None
        join = ff.Reducer("all", ff.All(), PASSING, to=jobs)
        FIRST_COMPONENTS[first](join, triggers=[ff.Topic(topic), ff.Events({"source": ["shop"]})])

    return program


@pytest.mark.parametrize(
    ("way", "first", "paused"),
    [
        ("id", "worker", "it"),
        ("id", "FIFO", "it"),
        ("id", "pipeline", "it"),
        ("id", "pipeline", "it.step"),
        ("large event", "worker", "it"),
        ("large event", "fan-out", "it.load"),
        ("invoked", "fan-out", "it"),
        ("invoked, large", "fan-out", "it.load"),
        ("routed", "pipeline", "it.step"),
        ("topic", "worker", "it"),
        ("bus", "pipeline", "it"),
    ],
)
@pytest.mark.parametrize("has_runs", [True, False])
def test_one_that_is_paused_for_months_makes_no_second_group(operate, way, first, paused, has_runs):
    stack = operate(flow(first, has_runs), lambda event: [1, 2])
    WAYS[way](stack)
    stack.advance("10m")
    stack.cli("pause", paused)
    WAYS[way](stack)
    stack.advance("60d")
    stack.cli("unpause", "it")
    stack.redrive()
    stack.wait()

    assert len(stack.handled("all.handler")) == 1
    assert errors(stack) == []


@pytest.mark.parametrize(
    ("way", "first"),
    [("topic", "worker"), ("bus", "FIFO"), ("large event", "worker"), ("large event", "pipeline")],
)
def test_one_that_crashes_its_function_for_months_starts_no_second_run(operate, way, first):
    def handler(event):
        if crashes:
            stack.account.surroundings.running.crash(EXITED)
        return [1, 2]

    crashes, stack = False, operate(flow(first), handler)
    WAYS[way](stack)
    stack.advance("10m")
    crashes = True
    WAYS[way](stack)
    for _ in range(4):
        stack.advance("10d")
        assert stack.redrive() == 1
    crashes = False
    stack.wait()

    assert len(stack.handled("all.handler")) == 1
    assert errors(stack) == []


def test_one_event_that_is_given_two_routes_is_two_messages(operate):
    stack = operate(flow("pipeline"), lambda event: [1, 2])
    for route in (["step"], ["step", "next"], ["step"]):
        invoking(EVENT | {"_compose": route})(stack)
    stack.wait()

    assert len(stack.handled("all.handler")) == 2
    assert errors(stack) == []
