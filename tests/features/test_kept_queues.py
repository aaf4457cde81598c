"""A queue exists only for a rate or for packs, and then stays, so that no edit loses a message."""

from functools import partial

import pulumi
import pulumi_aws as aws
import pytest

import pulumi_fanfold as ff
from fanfold.contract.sizes import Sizes
from fanfold_tools import memory_stack
from support import work

SAME = work("same")


def pipeline(name="it", opts=None, **settings):
    return lambda: ff.ComposablePipeline(name, {"step": SAME}, opts=opts, **settings)


def fanout(**settings):
    return lambda: ff.SprayFanout("it", worker=SAME, **settings)


def queues(stack, name="it"):
    """Whether each is polled."""
    found = stack.manifest(name).queues
    return {key: queue.is_read for key, queue in found.items() if key != "fanfold-relay"}


def alarms(stack):
    return {each.name for each in stack.deployment.of_type("MetricAlarm")}


def update_while_sending(stack, program, send):
    for _ in stack.updating(program):
        send()
        stack.advance(1, wait=False)


@pytest.mark.parametrize("seed", range(2))
def test_a_rate_comes_and_goes_while_messages_arrive(seed):
    sent = []

    def send():
        sent.append(len(sent))
        stack.send("it", sent[-1])

    with memory_stack(pipeline(), faults=seed) as stack:
        assert queues(stack) == {}

        update_while_sending(stack, pipeline(rate="2/m"), send)
        assert queues(stack) == {"step": True}

        for _ in range(2):  # the second update changes nothing
            update_while_sending(stack, pipeline(), send)
            assert queues(stack) == {"step": False}
            assert "it--step--unread" in alarms(stack)
        stack.wait()
        stack.redrive()
        stack.wait()

        assert set(stack.handled("it.step")) == set(sent)
        assert stack.dead_letters() == []


@pytest.mark.parametrize("seed", range(2))
def test_packing_comes_and_goes_while_lists_arrive(seed):
    limited, sent = fanout(attributes={"n": "@"}), []

    def send():
        sent.extend(range(len(sent), len(sent) + 300))
        stack.send("it", sent[-300:])

    with memory_stack(limited, faults=seed) as stack:
        assert queues(stack) == {"worker": True}

        update_while_sending(stack, fanout(), send)
        update_while_sending(stack, limited, send)
        stack.wait()

        assert queues(stack) == {"worker": True, "worker-packs": True}
        assert set(stack.handled("it.worker")) == set(sent)
        assert stack.dead_letters() == []


def test_packs_that_wait_are_handled_after_packing_has_gone():
    with memory_stack(fanout(batch_size=10)) as stack:
        packs = stack.account.sqs.queue(stack.manifest("it").queues["worker-packs"].url)
        [mapping] = [r for r in stack.deployment.of_type("EventSourceMapping") if "packs" in r.name]
        switch = partial(stack.client("lambda").update_event_source_mapping, UUID=mapping.id)
        switch(Enabled=False)
        stack.send("it", list(range(2000)))
        stack.advance(5, wait=False)

        stack.update(fanout(batch_size=10, concurrency=2))
        assert packs.messages
        switch(Enabled=True)
        stack.wait()

        assert set(stack.handled("it.worker")) == set(range(2000))


def test_a_rename_keeps_the_queue():
    with memory_stack(pipeline(rate="1/s")) as stack:
        before = stack.manifest("it").queues["step"].url
        stack.update(pipeline("new", pulumi.ResourceOptions(aliases=[pulumi.Alias(name="it")])))

        assert stack.manifest("new").queues["step"].url == before


@pytest.mark.parametrize(
    ("before", "after", "name", "left"),
    [
        (pipeline(rate="1/s"), pipeline(), "it.step", {}),
        (fanout(), fanout(concurrency=2), "it.worker", {"worker": True}),
    ],
)
def test_discard_lets_a_queue_go_for_good(before, after, name, left):
    with memory_stack(before) as stack:
        update = partial(stack.update, after)
        update()
        update(config={"fanfold:discard": [name]})
        assert queues(stack) == left
        assert not [each for each in stack.deployment.warnings if "discard" in each]

        update()
        assert queues(stack) == left
        assert not [each for each in alarms(stack) if "unread" in each]


def test_a_change_of_buffer_that_stops_and_is_rolled_back_leaves_the_worker_subscribed():
    with memory_stack(fanout(buffer=False)) as stack:
        for buffer in (False, True):
            steps = stack.updating(fanout(buffer=not buffer))
            next(each for each in steps if each.type.endswith(":TopicSubscription"))

            stack.update(fanout(buffer=buffer))
            stack.send("it", [f"buffer={buffer}"])
            stack.wait()

            assert stack.handled("it.worker")[-1:] == [f"buffer={buffer}"]
            assert len(stack.deployment.of_type("TopicSubscription")) == 1
            if not buffer:
                stack.update(fanout(buffer=True))


@pytest.mark.parametrize("worker", [SAME, None], ids=["handler", "no handler"])
@pytest.mark.parametrize("buffer", [True, False])
@pytest.mark.parametrize("seed", range(2))
def test_lists_arrive_whole_at_each_step_of_a_change_of_buffer(worker, buffer, seed):
    def program(buffer):
        join = ff.Reducer("all", ff.All(), to=aws.sqs.Queue("out"))
        ff.SprayFanout("it", worker=worker, buffer=buffer, to=join)

    sent = []
    with memory_stack(lambda: program(not buffer)) as stack:
        stack.account.world.random.seed(seed)
        stack.account.sizes = Sizes(least_packs=2)
        for step, _ in enumerate(stack.updating(lambda: program(buffer))):
            for numbers in ([step], [step] * 4):  # the longer may travel in packs
                sent.append(numbers)
                stack.send("it", numbers)
            stack.wait()

        assert sorted(each["data"]["members"] for each in stack.received("out")) == sent
        stack.redrive()  # the old subscription may have put copies into a queue with no reader
        stack.wait()
        assert len(stack.received("out")) == len(sent)
        assert stack.dead_letters() == []
