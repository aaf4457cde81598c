"""What the local stack cannot show: time running out, age, and deliveries used up by AWS."""

import json
import time
from types import SimpleNamespace

import boto3
import pytest
from moto import mock_aws

from fanfold.aws.cloud import Cloud
from fanfold.contract.message import Message, decode
from fanfold.contract.wiring import Target, Wiring
from fanfold.execution.runtime import Runtime
from fanfold.lists import loading
from fanfold.transport.sqs_batch import Batch

OPTIONS = {"max_receives": 8, "max_age": 3600}


@pytest.fixture
def runtime():
    with mock_aws():
        boto3.client("s3").create_bucket(Bucket="ours")
        peers = {
            name: Target(
                "queue",
                f"arn:aws:sqs:us-east-1:123456789012:{name}",
                boto3.client("sqs").create_queue(QueueName=name)["QueueUrl"],
                "ours",
            )
            for name in ("queue", "dlq")
        }
        wiring = Wiring(
            "worker", "c", "worker", "ours", ("app", "m", "f"), (), peers, 1, 1, 0, OPTIONS
        )
        runtime = Runtime(wiring, Cloud())
        runtime.context = SimpleNamespace(get_remaining_time_in_millis=lambda: 900_000)
        yield runtime


def record(runtime, name, receives=1, age=0):
    attributes = {
        "ApproximateReceiveCount": str(receives),
        "SentTimestamp": str(int((time.time() - age) * 1000)),
    }
    return {
        "messageId": name,
        "receiptHandle": name,
        "body": name,
        "attributes": attributes,
        "eventSourceARN": runtime.peers["queue"].arn,
    }


def consume(runtime, handle, *records):
    answer = Batch(runtime, handle, ()).consume({"Records": records})
    return [failure["itemIdentifier"] for failure in answer["batchItemFailures"]]


def queued(runtime, name):
    answer = boto3.client("sqs").receive_message(
        QueueUrl=runtime.peers[name].url, MaxNumberOfMessages=10
    )
    return [decode(json.loads(message["Body"]), "") for message in answer.get("Messages", [])]


def test_items_with_no_time_left_go_back_with_their_ids_and_all_their_deliveries(runtime):
    handled = []

    def use_up_the_time(message):
        handled.append(message.payload)
        runtime.context.get_remaining_time_in_millis = lambda: 2000

    assert consume(runtime, use_up_the_time, *(record(runtime, name) for name in "abc")) == []
    assert handled == ["a"]
    assert [(m.id, m.payload) for m in queued(runtime, "queue")] == [("b", "b"), ("c", "c")]


def test_a_function_that_only_hands_on_takes_its_whole_batch_however_short_its_timeout(runtime):
    runtime.wiring = runtime.wiring._replace(timeout=0)
    runtime.context.get_remaining_time_in_millis = lambda: 5000
    handled = []
    assert consume(runtime, handled.append, *(record(runtime, name) for name in "abc")) == []
    assert [message.payload for message in handled] == ["a", "b", "c"]


def test_deliveries_lost_to_throttles_are_not_attempts(runtime):
    def fail(message):
        raise KeyError("x")

    assert consume(runtime, fail, record(runtime, "a", receives=4)) == ["a"]
    assert queued(runtime, "dlq") == []
    assert consume(runtime, fail, record(runtime, "a", receives=5)) == []
    assert [letter.failure["error"] for letter in queued(runtime, "dlq")] == ["KeyError: 'x'"]


@pytest.mark.parametrize(
    ("history", "cause"), [({"age": 4000}, "max_age"), ({"receives": 8}, "did not finish")]
)
def test_an_old_or_exhausted_message_is_dead_lettered_with_the_cause(runtime, history, cause):
    handled = []
    consume(runtime, handled.append, record(runtime, "a", **history), record(runtime, "b"))

    [letter] = queued(runtime, "dlq")
    assert (letter.payload, [message.payload for message in handled]) == ("a", ["b"])
    assert cause in letter.failure["error"]


def test_a_message_stays_in_its_queue_if_its_dead_letter_cannot_be_written(runtime):
    boto3.client("sqs").delete_queue(QueueUrl=runtime.peers["dlq"].url)
    assert consume(runtime, print, record(runtime, "a", age=4000)) == ["a"]


def test_a_generator_that_stalls_times_out_as_load(runtime):
    def stall(event, context):
        yield 1
        time.sleep(30)

    runtime.handler = stall
    with pytest.raises(TimeoutError, match="`load` timed out"):
        loading.saved_list(runtime, Message("chain", "id"), "group")
