"""An event that a route could not pass to another bus is sent again only where it can arrive."""

import json

import pytest
from botocore.exceptions import ClientError

import pulumi_fanfold as ff

BUS = "arn:aws:events:eu-west-1:210987654321:event-bus/audit"


def program():
    ff.EventRouter("router", {"audit": ff.Route({"source": [{"prefix": ""}]}, to=BUS)})


@pytest.fixture
def undelivered(operate):
    """Gives the command, which notes in `put` the events that the bus accepts."""

    def plant(source, looking_up=None):
        fanfold, stack = operate(program)
        event = {"id": "e1", "source": source, "detail-type": "t", "detail": {"n": 1}}
        notes = {"RULE_ARN": "rule", "TARGET_ARN": BUS, "ERROR_CODE": "NO_PERMISSIONS"}
        stack.client("sqs").send_message(
            QueueUrl=stack.manifest("router").dead_letter_queues["audit"].url,
            MessageBody=json.dumps(event),
            MessageAttributes={
                name: {"DataType": "String", "StringValue": text} for name, text in notes.items()
            },
        )

        def intercept(operation, request, call):
            if operation == "describe_event_bus" and looking_up:
                raise ClientError({"Error": {"Code": looking_up}}, operation)
            answer = call()
            if operation == "put_events" and not answer["FailedEntryCount"]:
                fanfold.put += [
                    (fanfold.regions["events"], e["Source"]) for e in request["Entries"]
                ]
            return answer

        fanfold.put, fanfold.intercept = [], intercept
        return fanfold

    return plant


@pytest.mark.parametrize("looking_up", [None, "AccessDeniedException"])
def test_it_goes_to_the_buss_own_region(undelivered, looking_up):
    fanfold = undelivered("shop", looking_up)
    assert fanfold.json("dlq", "redrive") == {"sent": 1}
    assert fanfold.put == [("eu-west-1", "shop")]


def test_it_stays_a_dead_letter_if_the_bus_has_gone(undelivered):
    fanfold = undelivered("shop", "ResourceNotFoundException")
    assert f"{BUS} does not exist" in fanfold.error("dlq", "redrive")
    assert fanfold.put == [] and len(fanfold.stack.dead_letters()) == 1


def test_an_event_from_aws_stays_until_it_is_given_another_source(undelivered):
    fanfold = undelivered("aws.s3")
    assert "only AWS may put events from aws.s3" in fanfold.error("dlq", "redrive")
    [letter] = fanfold.json("dlq", "show")
    correct = "dlq", "redrive", "--id", letter["id"], "--payload"

    assert "must be a whole event" in fanfold.error(*correct, '{"n": 1}')
    fanfold(*correct, json.dumps(letter["payload"] | {"source": "replayed.s3"}))

    assert fanfold.put == [("eu-west-1", "replayed.s3")] and not fanfold.stack.dead_letters()
