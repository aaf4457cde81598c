"""Storage, topics and buses behave as AWS documents them, under a function's own role."""

import json
import time

import pulumi
import pulumi_aws as aws
import pytest
from botocore.exceptions import ClientError

from fanfold_tools import local_stack
from local_stack.lab import allow, call, fill, probe, queue, visits

ENCRYPTED = {"apply_server_side_encryption_by_default": {"sse_algorithm": "AES256"}}
CORS = [{"allowed_methods": ["PUT"], "allowed_origins": ["*"], "max_age_seconds": 60}]


def storage():
    bucket = aws.s3.Bucket("files")
    on = {"bucket": bucket.id}
    aws.s3.BucketVersioning("files", **on, versioning_configuration={"status": "Enabled"})
    aws.s3.BucketServerSideEncryptionConfiguration("files", **on, rules=[ENCRYPTED])
    aws.s3.BucketCorsConfiguration("files", **on, cors_rules=CORS)
    aws.s3.BucketOwnershipControls("files", **on, rule={"object_ownership": "BucketOwnerEnforced"})
    old = {
        "id": "old",
        "status": "Enabled",
        "transitions": [{"days": 30, "storage_class": "GLACIER"}],
        "noncurrent_version_expiration": {"noncurrent_days": 7},
    }
    aws.s3.BucketLifecycleConfiguration("files", **on, rules=[old])
    aws.s3.BucketNotification("files", **on, eventbridge=True)
    rule = aws.cloudwatch.EventRule("files", event_pattern='{"source": ["aws.s3"]}')
    aws.cloudwatch.EventTarget("files", rule=rule.name, arn=queue("notices", "events").arn)
    inline = aws.s3.Bucket(
        "inline",
        versioning={"enabled": True},
        cors_rules=CORS,
        server_side_encryption_configuration={"rule": ENCRYPTED},
    )
    table = aws.dynamodb.Table(
        "table",
        billing_mode="PAY_PER_REQUEST",
        hash_key="a",
        range_key="b",
        attributes=[{"name": name, "type": "S"} for name in "abc"],
        local_secondary_indexes=[{"name": "by-c", "range_key": "c", "projection_type": "ALL"}],
    )
    row = json.dumps({"a": {"S": "1"}, "b": {"S": "1"}, "c": {"S": "seeded"}})
    aws.dynamodb.TableItem("row", table_name=table.name, hash_key="a", range_key="b", item=row)
    aws.kms.Alias("key", target_key_id=aws.kms.Key("key").key_id)
    for name, value in {"files": bucket.id, "inline": inline.id, "table": table.name}.items():
        pulumi.export(name, value)
    return bucket, table


def program():
    bucket, table = storage()
    topic, bus = aws.sns.Topic("topic"), aws.cloudwatch.EventBus("bus")
    listener = probe("listener")
    grant = {"action": "lambda:InvokeFunction", "principal": "sns.amazonaws.com"}
    aws.lambda_.Permission("listener", function=listener.name, **grant)
    aws.sns.TopicSubscription("listener", topic=topic.arn, protocol="lambda", endpoint=listener.arn)
    for name in ("first", "second"):
        source = queue(name).arn
        made = aws.lambda_.EventSourceMapping(
            name, event_source_arn=source, function_name=listener.arn
        )
        pulumi.export(f"{name}-mapping", made.uuid)
    objects = pulumi.Output.concat(bucket.arn, "/*")
    probe("current", allow("s3:GetObject", objects))
    probe(
        "granted",
        allow(["s3:GetObject", "s3:GetObjectVersion"], objects),
        allow("sns:ListSubscriptionsByTopic", topic.arn),
        allow("dynamodb:UpdateItem", table.arn),
        allow("events:DescribeEventBus", bus.arn),
    )
    pulumi.export("topic", topic.arn)
    pulumi.export("bus", bus.name)


@pytest.fixture(scope="module")
def shared():
    with local_stack(program) as stack:
        yield stack


def error_of(stack, function, service, operation, **parameters):
    answer = call(stack, function, {"quiet": 1, "call": [service, operation, parameters]})
    return answer and answer["errorMessage"]


@pytest.mark.parametrize("name", ["files", "inline"])
def test_a_buckets_settings_work_and_it_keeps_versions(stack, name):
    s3, bucket = stack.client("s3"), {"Bucket": stack.outputs[name]}
    first, _ = (s3.put_object(**bucket, Key="kept", Body=body) for body in (b"one", b"two"))
    s3.delete_object(**bucket, Key="kept")
    assert (
        s3.get_object(**bucket, Key="kept", VersionId=first["VersionId"])["Body"].read() == b"one"
    )
    assert s3.get_bucket_cors(**bucket)["CORSRules"][0]["AllowedMethods"] == ["PUT"]
    assert "AES256" in str(s3.get_bucket_encryption(**bucket))
    assert stack.deployment.stand_ins == []
    assert [each.label for each in stack.resources if each.unapplied] == []


def test_part_of_one_version_can_be_read_if_it_has_not_changed(stack):
    s3, place = stack.client("s3"), {"Bucket": stack.outputs["files"], "Key": "parts"}
    old, new = (s3.put_object(**place, Body=body) for body in (b"0123456789", b"abcdefghij"))
    version = {**place, "VersionId": old["VersionId"]}
    part = s3.get_object(**version, IfMatch=old["ETag"], Range="bytes=2-4")
    assert (part["Body"].read(), part["ContentRange"]) == (b"234", "bytes 2-4/10")
    # S3's events give the tag without its quotes.
    latest = s3.get_object(**place, IfMatch=new["ETag"].strip('"'), Range="bytes=8-")
    assert latest["Body"].read() == b"ij"
    for stale in (place | {"IfMatch": old["ETag"]}, version | {"IfMatch": new["ETag"]}):
        with pytest.raises(ClientError, match="PreconditionFailed"):
            s3.get_object(**stale)
    assert error_of(stack, "granted", "s3", "get_object", **version) is None
    assert "s3:GetObjectVersion" in error_of(stack, "current", "s3", "get_object", **version)


def test_a_buckets_event_names_the_version_and_the_etag(stack):
    made = stack.client("s3").put_object(Bucket=stack.outputs["files"], Key="new", Body=b"1")
    described = stack.received("notices")[-1]["detail"]["object"]
    assert (described["version-id"], described["etag"]) == (made["VersionId"], made["ETag"][1:-1])


def test_a_table_has_its_items_and_adds_under_a_condition(stack):
    table = {"TableName": stack.outputs["table"]}
    adding = table | {
        "Key": {"a": {"S": "1"}, "b": {"S": "1"}},
        "UpdateExpression": "ADD n :two, tags :tag",
        "ConditionExpression": "attribute_not_exists(n) OR n <= :two",
        "ExpressionAttributeValues": {":two": {"N": "2"}, ":tag": {"SS": ["x"]}},
    }
    errors = [error_of(stack, "granted", "dynamodb", "update_item", **adding) for _ in range(3)]
    assert errors[:2] == [None, None]
    assert "ConditionalCheckFailed" in errors[2]
    assert "AccessDenied" in error_of(stack, "current", "dynamodb", "update_item", **adding)
    [row] = stack.client("dynamodb").scan(**table, IndexName="by-c")["Items"]
    assert (row["c"], row["n"], row["tags"]) == ({"S": "seeded"}, {"N": "4"}, {"SS": ["x"]})


def test_listing_a_topics_subscribers_needs_its_permission(stack):
    listing, topic = ("sns", "list_subscriptions_by_topic"), {"TopicArn": stack.outputs["topic"]}
    assert error_of(stack, "granted", *listing, **topic) is None
    assert "ListSubscriptionsByTopic" in error_of(stack, "current", *listing, **topic)
    [listed] = stack.client("sns").list_subscriptions_by_topic(**topic)["Subscriptions"]
    assert listed["Endpoint"].endswith(stack.outputs["listener"])


def test_one_of_a_functions_two_mappings_can_be_disabled_and_enabled(stack):
    def seen():
        return [r["body"] for v in visits(stack, "listener") for r in v["event"]["Records"]]

    functions, mapping = stack.client("lambda"), {"UUID": stack.outputs["first-mapping"]}
    functions.update_event_source_mapping(**mapping, Enabled=False)
    assert functions.get_event_source_mapping(**mapping)["State"] == "Disabled"
    fill(stack, "first", [{"n": 1}])
    fill(stack, "second", [{"n": 2}])
    assert seen() == ['{"n": 2}']
    functions.update_event_source_mapping(**mapping, Enabled=True)
    assert seen() == ['{"n": 1}']
    listed = functions.list_event_source_mappings(FunctionName=stack.outputs["listener"])
    assert [each["State"] for each in listed["EventSourceMappings"]] == ["Enabled"] * 2


def test_wait_covers_a_delayed_message(stack):
    sent = time.time()
    fill(stack, "second", [{}], DelaySeconds=1)
    [visit] = visits(stack, "listener")
    assert visit["span"][0] >= sent + 1


def attribute(data_type, value, name="tag"):
    return {name: {"DataType": data_type, "StringValue": value}}


@pytest.mark.parametrize(
    "attributes",
    [
        attribute("String", "party \N{PARTY POPPER}"),
        attribute("String.Array", '[{"a": 1}]'),
        attribute("String.Array", "[[1]]"),
        attribute("String", ""),
        attribute("String", "x", name="AWS.own"),
    ],
)
def test_sns_refuses_a_bad_attribute_with_its_whole_batch(stack, attributes):
    sns, topic = stack.client("sns"), {"TopicArn": stack.outputs["topic"]}
    before = stack.received("topic")
    with pytest.raises(ClientError, match="ParameterValueInvalid"):
        sns.publish(**topic, Message="1", MessageAttributes=attributes)
    entries = [
        {"Id": "a", "Message": "1"},
        {"Id": "b", "Message": "2", "MessageAttributes": attributes},
    ]
    with pytest.raises(ClientError, match="ParameterValueInvalid"):
        sns.publish_batch(**topic, PublishBatchRequestEntries=entries)
    assert stack.received("topic") == before


def test_lambda_gets_every_attribute_as_text(stack):
    given = attribute("Number", "7", "n") | attribute("String.Array", '["é", 1, null]', "list")
    stack.client("sns").publish(
        TopicArn=stack.outputs["topic"], Message="hi", MessageAttributes=given
    )
    [visit] = visits(stack, "listener")
    assert visit["event"]["Records"][0]["Sns"]["MessageAttributes"] == {
        "n": {"Type": "String", "Value": "7"},
        "list": {"Type": "String", "Value": '["é", 1, null]'},
    }
    assert stack.received("topic")[-1] == "hi"


def test_a_bus_is_described_by_its_name_or_its_arn(stack):
    events = stack.client("events")
    arn = events.describe_event_bus(Name=stack.outputs["bus"])["Arn"]
    for name in (stack.outputs["bus"], arn):
        assert error_of(stack, "granted", "events", "describe_event_bus", Name=name) is None
        assert "AccessDenied" in error_of(
            stack, "current", "events", "describe_event_bus", Name=name
        )
    with pytest.raises(ClientError, match="ResourceNotFoundException"):
        events.describe_event_bus(Name=f"{arn}-gone")


def put(stack, **fields):
    entry = {
        "EventBusName": stack.outputs["bus"],
        "Source": "shop",
        "DetailType": "a",
        "Detail": "{}",
    }
    return stack.client("events").put_events(Entries=[entry | fields])


@pytest.mark.parametrize(
    "fields",
    [
        {"Source": "s" * 257},
        {"DetailType": "d" * 129},
        {"Resources": ["r" * 2049]},
        {"EventBusName": "aws.partner/shop.example/orders"},
    ],
)
def test_put_events_refuses_a_field_past_its_limit(stack, fields):
    with pytest.raises(ClientError, match=f"ValidationException.*{next(iter(fields))}"):
        put(stack, **fields)


def test_a_bus_takes_no_event_in_the_name_of_aws_and_a_missing_bus_drops_all(stack):
    [refused] = put(stack, Source="aws.s3")["Entries"]
    assert refused["ErrorCode"] == "NotAuthorizedForSourceException"
    assert put(stack, EventBusName="missing")["FailedEntryCount"] == 0
    longest = {"Source": "s" * 256, "DetailType": "d" * 128, "Resources": ["r" * 2048]}
    assert put(stack, Detail='{"n": 1}', **longest)["FailedEntryCount"] == 0
    assert stack.received("bus") == [{"n": 1}]
