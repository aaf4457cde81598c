"""What the local stack cannot show: time running out, age, and deliveries used up by AWS."""

import json
import time
from types import SimpleNamespace

import boto3
import pytest
from moto import mock_aws

from fanfold.aws.cloud import Cloud
from fanfold.contract.formats import decode, encode
from fanfold.contract.wiring import Target, Wiring
from fanfold.execution.host import Host
from fanfold.execution.runtime import Runtime
from fanfold.fanout import split
from fanfold.steps import worker


class Inline(Host):
    isolates = False

    def load(self, source):
        return self.handler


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
        wiring = Wiring("worker", "c", "worker", "ours", ("app", "m", "f"), (), peers, 1, 1)
        runtime = Runtime(wiring._replace(max_receives=8, max_age=3600), Cloud(), Inline())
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
    runtime.host.handler = handle
    answer = worker.start(runtime)({"Records": records})
    return [failure["itemIdentifier"] for failure in answer["batchItemFailures"]]


def queued(runtime, name):
    answer = boto3.client("sqs").receive_message(
        QueueUrl=runtime.peers[name].url, MaxNumberOfMessages=10
    )
    return [decode(json.loads(message["Body"]), "") for message in answer.get("Messages", [])]


def test_items_with_no_time_left_go_back_with_their_ids_and_all_their_deliveries(runtime):
    handled = []

    def use_up_the_time(payload):
        handled.append(payload)
        runtime.context.get_remaining_time_in_millis = lambda: 2000

    assert consume(runtime, use_up_the_time, *(record(runtime, name) for name in "abc")) == []
    assert handled == ["a"]
    assert [(m.id, m.payload) for m in queued(runtime, "queue")] == [("b", "b"), ("c", "c")]


def test_a_function_that_only_hands_on_takes_its_whole_batch_however_short_its_timeout(runtime):
    to = (runtime.peers["dlq"],)
    runtime.wiring = runtime.wiring._replace(timeout=0, handler=(), to=to)
    runtime.context.get_remaining_time_in_millis = lambda: 5000
    assert consume(runtime, None, *(record(runtime, name) for name in "abc")) == []
    assert [message.payload for message in queued(runtime, "dlq")] == ["a", "b", "c"]


def test_deliveries_lost_to_throttles_are_not_attempts(runtime):
    def fail(message):
        raise KeyError("x")

    assert consume(runtime, fail, record(runtime, "a", receives=4)) == []
    assert queued(runtime, "dlq") == []
    [again] = queued(runtime, "queue")
    assert consume(runtime, fail, {**record(runtime, "b", 5), "body": encode(again, '"a"')}) == []
    assert [str(letter.cause.failure) for letter in queued(runtime, "dlq")] == ["KeyError: 'x'"]


@pytest.mark.parametrize(
    ("history", "cause"), [({"age": 4000}, "max_age"), ({"receives": 8}, "did not finish")]
)
def test_an_old_or_exhausted_message_is_dead_lettered_with_the_cause(runtime, history, cause):
    handled = []
    consume(runtime, handled.append, record(runtime, "a", **history), record(runtime, "b"))

    [letter] = queued(runtime, "dlq")
    assert (letter.payload, handled) == ("a", ["b"])
    assert cause in str(letter.cause.failure)


def test_a_message_stays_in_its_queue_if_its_dead_letter_cannot_be_written(runtime):
    boto3.client("sqs").delete_queue(QueueUrl=runtime.peers["dlq"].url)
    assert consume(runtime, lambda payload: None, record(runtime, "a", age=4000)) == ["a"]


def test_a_generator_that_stalls_times_out_as_load(runtime):
    def stall(event, context):
        yield 1
        time.sleep(30)

    runtime.host.handler, runtime.context.aws_request_id = stall, "request"
    runtime.wiring = runtime.wiring._replace(retries=0)
    split.start(runtime)({})
    [letter] = queued(runtime, "dlq")
    assert str(letter.cause.failure) == "TimeoutError: the handler timed out after 1 seconds"
