"""Where AWS does something that is easy to forget, the in-memory services do it too."""

import json
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

import pulumi
import pulumi_aws as aws
import pytest
from botocore.exceptions import ClientError

import pulumi_fanfold as ff
from fanfold.contract.limits import DAY
from fanfold_tools.memory.services.cron import firings
from fanfold_tools.memory.services.patterns import matches
from fanfold_tools.operations import Lag

ECHO = f"{Path(__file__).parent}/sample/handlers.echo"
RECIPROCAL = f"{Path(__file__).parent}/sample/handlers.reciprocal"


def program():
    table = aws.dynamodb.Table("table", hash_key="id", attributes=[{"name": "id", "type": "S"}])
    bucket = aws.s3.Bucket("bucket")
    versioning = {"status": "Enabled"}
    aws.s3.BucketVersioning("versions", bucket=bucket.bucket, versioning_configuration=versioning)
    states = {"Nap": {"Type": "Wait", "Seconds": 200 * DAY, "Next": "Nap"}}
    definition = json.dumps({"StartAt": "Nap", "States": states})
    machine = aws.sfn.StateMachine(
        "machine", role_arn="arn:aws:iam::1:role/r", definition=definition
    )
    ff.BufferedWorker("limited", ECHO, concurrency=3, batch_size=1)
    ff.BufferedWorker("unlimited", ECHO, batch_size=1)
    ff.BufferedWorker("divide", RECIPROCAL, retries=0)
    pulumi.export("queue", aws.sqs.Queue("queue").url)
    pulumi.export("topic", aws.sns.Topic("topic").arn)
    pulumi.export("bus", aws.cloudwatch.EventBus("bus").name)
    pulumi.export("table", table.name)
    pulumi.export("bucket", bucket.bucket)
    pulumi.export("machine", machine.arn)


@pytest.fixture
def stack(fanfold_stack):
    return fanfold_stack(program)


def refusal(call, **request):
    with pytest.raises(ClientError) as raised:
        call(**request)
    return raised.value.response


def test_a_queues_count_can_lag_by_a_minute_and_a_poll_can_be_falsely_empty(stack):
    sqs, queue = stack.client("sqs"), {"QueueUrl": stack.outputs["queue"]}
    stack.account.faults.rates = {"stale count": 1, "empty poll": 1}
    sqs.send_message(**queue, MessageBody="here")

    def count():
        answer = sqs.get_queue_attributes(**queue, AttributeNames=["All"])
        return answer["Attributes"]["ApproximateNumberOfMessages"]

    assert (count(), sqs.receive_message(**queue)) == ("0", {})
    stack.advance("61s")
    assert count() == "1"
    assert sqs.receive_message(**queue, WaitTimeSeconds=20)["Messages"][0]["Body"] == "here"


@pytest.mark.parametrize("seed", range(5))
def test_an_operator_reads_and_redrives_every_letter_despite_that(fanfold_stack, seed):
    stack = fanfold_stack(program)
    for _ in range(35):
        stack.send("divide", 0)
    stack.wait()
    stack.lag = Lag.AWS
    stack.account.world.random.seed(seed)
    stack.account.faults.rates = {"stale count": 1, "empty poll": 0.2}
    assert len(stack.dead_letters("divide")) == 35
    assert stack.redrive("divide") == 35


@pytest.mark.parametrize(
    "kind, text", [("String", "ok 🙂"), ("String.Array", '[{"a": 1}]'), ("String", "")]
)
def test_sns_refuses_some_attributes(stack, kind, text):
    attributes = {"tag": {"DataType": kind, "StringValue": text}}
    entries = [
        {"Id": "0", "Message": "m"},
        {"Id": "1", "Message": "m", "MessageAttributes": attributes},
    ]
    publish, topic = stack.client("sns").publish_batch, stack.outputs["topic"]
    answer = refusal(publish, TopicArn=topic, PublishBatchRequestEntries=entries)
    assert answer["Error"]["Code"] == "ParameterValueInvalid"
    assert stack.received("topic") == []


def test_put_events_refuses_some_entries_and_drops_those_for_no_bus(stack):
    events = stack.client("events")
    good = {"EventBusName": stack.outputs["bus"], "Source": "s", "DetailType": "t", "Detail": "{}"}
    changes = [{}, {"Source": "aws.s3"}, {"Detail": "[]"}, {"EventBusName": "absent"}]
    answer = events.put_events(Entries=[good | change for change in changes])
    codes = [each.get("ErrorCode") for each in answer["Entries"]]
    assert codes == [None, "NotAuthorizedForSourceException", "MalformedDetail", None]
    assert stack.received("bus") == [{}]
    for change in {"EventBusName": "aws.partner/a/b"}, {"Resources": ["x" * 2049]}:
        answer = refusal(events.put_events, Entries=[good | change])
        assert answer["Error"]["Code"] == "ValidationException"


def test_a_cancelled_transaction_gives_a_reason_for_each_write_and_makes_none(stack):
    dynamodb, table = stack.client("dynamodb"), stack.outputs["table"]
    dynamodb.put_item(TableName=table, Item={"id": {"S": "old"}})
    put = {"TableName": table, "ConditionExpression": "attribute_not_exists(id)"}
    writes = [{"Put": put | {"Item": {"id": {"S": name}}}} for name in ("new", "old")]
    reasons = refusal(dynamodb.transact_write_items, TransactItems=writes)["CancellationReasons"]
    assert [each["Code"] for each in reasons] == ["None", "ConditionalCheckFailed"]
    assert dynamodb.scan(TableName=table)["Count"] == 1


def test_an_update_follows_its_expressions(stack):
    update, row = stack.client("dynamodb").update_item, {"Key": {"id": {"S": "a"}}}
    request = row | {
        "TableName": stack.outputs["table"],
        "UpdateExpression": "SET #t = if_not_exists(#t, :one) + :nine ADD calls :one",
        "ConditionExpression": "attribute_not_exists(#t) OR (#t <= :ten AND NOT calls = :nine)",
        "ExpressionAttributeNames": {"#t": "turn"},
        "ExpressionAttributeValues": {":one": {"N": "1"}, ":nine": {"N": "9"}, ":ten": {"N": "10"}},
        "ReturnValues": "UPDATED_NEW",
    }
    assert update(**request)["Attributes"] == {"turn": {"N": "10"}, "calls": {"N": "1"}}
    assert update(**request)["Attributes"] == {"turn": {"N": "19"}, "calls": {"N": "2"}}
    assert refusal(update, **request)["Error"]["Code"] == "ConditionalCheckFailedException"
    unused = request | {"ConditionExpression": "attribute_exists(#t)"}
    assert refusal(update, **unused)["Error"]["Code"] == "ValidationException"


def test_an_object_is_read_by_version_or_only_if_unchanged_and_listed_in_pages(stack):
    s3, where = stack.client("s3"), {"Bucket": stack.outputs["bucket"], "Key": "a"}
    first = s3.put_object(**where, Body=b"one\ntwo\n")
    s3.put_object(**where, Body=b"later")
    body = s3.get_object(**where, VersionId=first["VersionId"])["Body"]
    assert list(body.iter_lines()) == [b"one", b"two"]
    changed = refusal(s3.get_object, **where, IfMatch=first["ETag"])
    assert changed["Error"]["Code"] == "PreconditionFailed"
    for key in "cb":
        s3.put_object(**where | {"Key": key})
    pages = s3.get_paginator("list_objects_v2").paginate(Bucket=where["Bucket"], MaxKeys=2)
    assert [[each["Key"] for each in page["Contents"]] for page in pages] == [["a", "b"], ["c"]]


def test_an_execution_lasts_a_year_at_most(stack):
    states, began = stack.client("stepfunctions"), stack.now
    arn = states.start_execution(stateMachineArn=stack.outputs["machine"])["executionArn"]
    stack.wait()
    assert states.describe_execution(executionArn=arn)["status"] == "TIMED_OUT"
    assert (stack.now - began).days == 365


@pytest.mark.parametrize("name, at_first, later", [("limited", 3, 3), ("unlimited", 5, 20)])
def test_consumers_scale_out_up_to_the_mappings_limit(stack, name, at_first, later):
    started = []

    def slow(event, context):
        started.append(event)
        stack.account.surroundings.running.sleep(10)

    stack.account.handlers = lambda function: slow
    for number in range(100):
        stack.send(name, number)
    stack.cloud.sleep(0.1)
    assert len(started) == at_first
    stack.cloud.sleep(3)
    assert len(started) == later


def test_a_disabled_mapping_leaves_its_messages_until_it_is_enabled(stack):
    functions, name = stack.client("lambda"), stack.manifest("limited").functions["worker"].name
    [mapping] = functions.list_event_source_mappings(FunctionName=name)["EventSourceMappings"]
    functions.update_event_source_mapping(UUID=mapping["UUID"], Enabled=False)
    stack.send("limited", 1)
    stack.wait()
    assert stack.handled("limited.worker") == []
    functions.update_event_source_mapping(UUID=mapping["UUID"], Enabled=True)
    stack.wait()
    assert stack.handled("limited.worker") == [1]


@pytest.mark.parametrize(
    "expression, expected",
    [
        ("rate(5 minutes)", ["01-01 00:05", "01-01 00:10"]),
        ("cron(0/20 9 * * ? *)", ["01-01 14:00", "01-01 14:20"]),
        ("cron(0 0 L FEB,APR ? *)", ["02-28 05:00", "04-30 04:00"]),
        ("cron(0 0 1W JUN,SEP ? *)", ["06-03 04:00", "09-02 04:00"]),
        ("cron(0 0 ? * 6L *)", ["01-25 05:00", "02-22 05:00"]),
        ("cron(0 0 ? * MON#2 *)", ["01-14 05:00", "02-11 05:00"]),
        ("cron(0 0 ? * SAT-SUN *)", ["01-05 05:00", "01-06 05:00"]),
        ("cron(30 2 10-11 MAR ? 2030)", ["03-11 06:30"]),  # summer time skips the 10th's
        ("at(2030-03-01T12:00:00)", ["03-01 17:00"]),
    ],
)
def test_a_schedule_in_new_york_fires_at_these_times_in_utc(expression, expected):
    start = datetime(2030, 1, 1, tzinfo=UTC).timestamp()
    times = islice(firings(expression, "America/New_York", start), 2)
    assert [f"{datetime.fromtimestamp(each, UTC):%m-%d %H:%M}" for each in times] == expected


@pytest.mark.parametrize(
    "choice, matching, other",
    [
        (5, 5.0, "5"),
        (True, True, 1),
        (None, None, ""),
        ("a", ["b", "a"], []),
        ({"prefix": {"equals-ignore-case": "AB"}}, "abc", "cab"),
        ({"wildcard": r"a*\*"}, "abc*", "abc"),
        ({"anything-but": {"suffix": ".txt"}}, "a.csv", "a.txt"),
        ({"anything-but": [1, 2]}, 3, 2),
        ({"numeric": [">", 0, "<=", 5]}, 5, "5"),
        ({"cidr": "10.0.0.0/24"}, "10.0.0.9", "10.0.1.9"),
        ({"exists": False}, {"leaf": 1}, None),
    ],
)
def test_a_pattern_matches_one_value_and_not_another(choice, matching, other):
    pattern = {"$or": [{"a": {"b": [choice]}}, {"c": ["never"]}]}
    assert matches(pattern, {"a": {"b": matching}})
    assert not matches(pattern, {"a": {"b": other}})
