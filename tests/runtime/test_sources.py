import json

import pytest

from fanfold.aws.table import read_row
from fanfold.contract.configs import StepConfig
from fanfold.transport.envelopes import from_invocation, from_record, unwrap
from support import SHARED_DATA

EVENTS = SHARED_DATA / "aws-events"
HELLO = {"message": "hello world", "username": "lessa"}


def sample(name):
    if not EVENTS.is_dir():
        pytest.skip("the sample events are not beside this checkout")
    return json.loads((EVENTS / f"{name}.json").read_text())


def payloads(messages):
    return [message.payload for message in messages]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("sqsEvent", ["Test message.", {"message": "foo1"}]),
        ("sqsDlqTriggerEvent", ["hello world"]),
        ("snsSqsEvent", [HELLO]),
        ("snsSqsFifoEvent", [HELLO]),
        ("s3SqsEvent", [{"bucket": "xxx", "key": "test.pdf", "size": 104681}]),
    ],
)
def test_queue_records_unwrap(name, expected):
    records = sample(name)["Records"]
    assert payloads(m for r in records for m in from_record(r, trusted=False)) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("eventBridgeEvent", {"instance_id": "i-1234567890abcdef0", "state": "terminated"}),
        ("s3EventDecodedKey", {"bucket": "sourcebucket", "key": "Happy Face.jpg", "size": 1024}),
        (
            "s3EventBridgeNotificationObjectCreatedEvent",
            {"bucket": "example-bucket", "key": "IMG_m7fzo3.jpg", "size": 184662},
        ),
        (
            "s3Event",
            {
                "bucket": "lambda-artifacts-deafc19498e3f2df",
                "key": "b21b84d653bb07b05b1e6b33684dc11b",
                "size": 1305107,
            },
        ),
    ],
)
def test_events_unwrap(name, expected):
    assert payloads(unwrap(sample(name), "delivery")) == [expected]


def test_a_topics_own_invocation_unwraps_with_its_attributes_and_id():
    message = from_invocation(sample("snsEvent"), "request", StepConfig(subscribed=True))
    assert (message.payload, message.attributes["Test"]) == ("Hello from SNS!", "TestString")
    assert message.id == "95df01b4-ee98-5cb9-9903-4c221d41eb5e"


def test_ids_attributes_and_groups_come_from_the_delivery():
    [fifo] = from_record(sample("snsSqsFifoEvent")["Records"][0], trusted=True)
    assert (fifo.id, fifo.message_group) == (
        "a7c9d2fa-77fa-5184-9de9-89391027cc7d",
        "powertools-test",
    )
    [plain] = from_record(sample("sqsEvent")["Records"][0], trusted=True)
    assert plain.attributes == {"testAttr": 100}


def test_a_stream_record_reads_as_a_row():
    image = sample("dynamoStreamEvent")["Records"][0]["dynamodb"]["NewImage"]
    assert read_row(image) == {"Message": "New item!", "Id": 101}


def test_s3_gives_one_decoded_payload_for_each_object_and_its_test_event_none():
    def record(key):
        return {"eventSource": "aws:s3", "s3": {"bucket": {"name": "b"}, "object": {"key": key}}}

    messages = unwrap({"Records": [record("a+b%2B%C3%A9"), record("c")]}, "delivery")
    assert [payload["key"] for payload in payloads(messages)] == ["a b+é", "c"]
    assert messages[0].id != messages[1].id
    assert unwrap({"Service": "Amazon S3", "Event": "s3:TestEvent"}, "delivery") == []


@pytest.mark.parametrize(
    "lookalike",
    [
        {"Records": [{"eventSource": "aws:s3", "s3": {"object": {}}}]},
        {
            "Records": [
                {"eventSource": "aws:s3", "s3": {"bucket": {"name": "b"}, "object": {"key": "k"}}},
                1,
            ]
        },
        {"version": "0", "id": "1", "source": "shop", "detail-type": "no detail"},
    ],
)
def test_a_payload_that_only_resembles_an_aws_event_arrives_whole(lookalike):
    assert payloads(unwrap(lookalike, "delivery")) == [lookalike]
