import json

import pulumi
import pulumi_aws as aws
import pytest

import pulumi_fanfold as ff
from support import BOTH_STACKS, Props, letters, mend, sink, take


def program():
    props, out = Props(), sink("out")
    obey = props.handler("obey")
    batch = ff.BufferedWorker("batch", obey, retries=1, to=out)
    ff.BufferedWorker("lanes", obey, fifo=True, group_by="lane", retries=2, to=out)
    ff.BufferedWorker("once", obey, fifo=True, dedupe_by="order", to=out)
    ordered = aws.sns.Topic("ordered", fifo_topic=True, content_based_deduplication=True)
    ff.BufferedWorker("ordered", obey, fifo=True, triggers=[ff.Topic(ordered)], to=out)
    pulumi.export("batch", batch.queue.url)
    pulumi.export("ordered", ordered.arn)


@pytest.fixture(scope="module", params=BOTH_STACKS)
def stack(request):
    with request.param(program) as stack:
        yield stack


def put(stack, bodies):
    entries = [{"Id": str(n), "MessageBody": body} for n, body in enumerate(bodies)]
    stack.client("sqs").send_message_batch(QueueUrl=stack.outputs["batch"], Entries=entries)


def test_text_that_is_not_json_reaches_the_handler_as_text(stack):
    put(stack, ["plain <text>", "NaN"])
    assert sorted(take(stack, "out")) == ["NaN", "plain <text>"]


def test_malformed_bookkeeping_in_a_queue_gives_one_letter_with_all_of_the_body(stack):
    body = {"a": 1, "_fanfold": {"v": 1, "scopes": 3}}
    put(stack, [json.dumps(body)])

    [letter] = letters(stack, "batch")
    assert (letter.function, letter.payload) == ("worker", body)
    assert letter.error == "Malformed: _fanfold.scopes must be a list"


def test_fifo_keeps_a_groups_order_through_a_failure(stack):
    items = [{"lane": "é a"[n % 2 * 2], "note": n} for n in range(6)]
    items[2] |= {"do": "fail until mended", "switch": "lanes"}
    items[4] |= {"do": "fail"}
    for item in items:
        stack.send("lanes", item)

    notes = [note["note"] for note in sorted(take(stack, "notes"), key=lambda note: note["at"])]
    # Item 4 waits behind item 2, and still has all of its own attempts.
    assert [n for n in notes if n % 2 == 0] == [0, 2, 2, 2, 4, 4, 4]
    assert [n for n in notes if n % 2] == [1, 3, 5]
    assert len(take(stack, "out")) == 4

    mend(stack, "lanes")
    assert stack.redrive("lanes") == 2
    assert take(stack, "out") == [items[2]]
    assert [letter.payload for letter in letters(stack, "lanes")] == [items[4]]
    take(stack, "notes")


def test_dedupe_by_makes_two_messages_one(stack):
    for order, copy in [(1, "a"), (1, "b"), (2, "c")]:
        stack.send("once", {"order": order, "copy": copy})
    assert [item["copy"] for item in take(stack, "out")] == ["a", "c"]


def test_a_fifo_topics_order_reaches_a_fifo_worker(stack):
    for n in range(15):
        stack.client("sns").publish(
            TopicArn=stack.outputs["ordered"], Message=str(n), MessageGroupId="g"
        )
    assert take(stack, "out") == list(range(15))
