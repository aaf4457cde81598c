"""The narrowest grant that AWS accepts for a call works locally, on that resource alone."""

import json

import pulumi
import pulumi_aws as aws
import pytest

from fanfold_tools import local_stack
from local_stack.lab import allow, call, probe, queue, role


def resources(side):
    """Make one resource of each kind. Gives the grants for them, and the calls that use them."""
    inbox, topic, bus = queue(side), aws.sns.Topic(side), aws.cloudwatch.EventBus(side)
    bucket, function = aws.s3.Bucket(side), probe(f"{side}-function")
    group, passed = aws.scheduler.ScheduleGroup(side), role(f"{side}-passed", "scheduler")
    secret = aws.secretsmanager.Secret(side)
    version = aws.secretsmanager.SecretVersion(side, secret_id=secret.id, secret_string="s")
    parameter = aws.ssm.Parameter(side, name=f"/{side}/p", type="String", value="v")
    key = {"hash_key": "k", "attributes": [{"name": "k", "type": "S"}]}
    stream = {"stream_enabled": True, "stream_view_type": "KEYS_ONLY"}
    table = aws.dynamodb.Table(side, billing_mode="PAY_PER_REQUEST", **key, **stream)
    machine = aws.sfn.StateMachine(
        side,
        role_arn=role(f"{side}-machine", "states"),
        definition=json.dumps({"StartAt": "End", "States": {"End": {"Type": "Succeed"}}}),
    )
    schedules = group.arn.apply(lambda arn: arn.replace("schedule-group/", "schedule/") + "/*")
    grants = [
        allow(["sqs:SendMessage", "sqs:DeleteMessage", "sqs:ChangeMessageVisibility"], inbox.arn),
        allow("sns:Publish", topic.arn),
        allow("events:PutEvents", bus.arn),
        allow("s3:PutObject", pulumi.Output.concat(bucket.arn, "/data/*")),
        allow("s3:ListBucket", bucket.arn),
        allow("lambda:InvokeFunction", function.arn),
        allow(["scheduler:CreateSchedule", "scheduler:DeleteSchedule"], schedules),
        allow("iam:PassRole", passed),
        allow("secretsmanager:GetSecretValue", secret.arn),
        allow("ssm:GetParameter", parameter.arn),
        allow(["dynamodb:PutItem", "dynamodb:BatchWriteItem", "dynamodb:BatchGetItem"], table.arn),
        allow("dynamodb:DescribeStream", table.stream_arn),
        allow("states:StartExecution", machine.arn),
    ]
    url, item = {"QueueUrl": inbox.url}, {"k": {"S": "1"}}
    handle = {"Id": "0", "ReceiptHandle": "stale"}
    schedule = {"Name": "later", "GroupName": group.name}
    calls = {
        "sqs.send_message_batch": url | {"Entries": [{"Id": "0", "MessageBody": "1"}]},
        "sqs.delete_message_batch": url | {"Entries": [handle]},
        "sqs.change_message_visibility_batch": url | {"Entries": [handle]},
        "sns.publish_batch": {
            "TopicArn": topic.arn,
            "PublishBatchRequestEntries": [{"Id": "0", "Message": "1"}],
        },
        "events.put_events": {
            "Entries": [{"EventBusName": bus.arn, "Source": "s", "DetailType": "d", "Detail": "{}"}]
        },
        "s3.put_object": {"Bucket": bucket.id, "Key": "data/a b", "IfNoneMatch": "*"},
        "s3.list_objects_v2": {"Bucket": bucket.id},
        "lambda.invoke": {"FunctionName": function.arn},
        "scheduler.create_schedule": {
            **schedule,
            "ScheduleExpression": "at(2199-01-01T00:00:00)",
            "FlexibleTimeWindow": {"Mode": "OFF"},
            "Target": {"Arn": inbox.arn, "RoleArn": passed},
        },
        "scheduler.delete_schedule": schedule,
        "secretsmanager.get_secret_value": {"SecretId": version.secret_id},
        "ssm.get_parameter": {"Name": parameter.name},
        "dynamodb.transact_write_items": {
            "TransactItems": [{"Put": {"TableName": table.name, "Item": item}}]
        },
        "dynamodb.batch_write_item": {
            "RequestItems": table.name.apply(lambda name: {name: [{"PutRequest": {"Item": item}}]})
        },
        "dynamodb.batch_get_item": {
            "RequestItems": table.name.apply(lambda name: {name: {"Keys": [item]}})
        },
        "dynamodbstreams.describe_stream": {"StreamArn": table.stream_arn},
        "stepfunctions.start_execution": {"stateMachineArn": machine.arn},
    }
    pulumi.export(f"{side}-calls", calls)
    return grants


def program():
    probe("caller", *resources("mine"))
    resources("theirs")


@pytest.fixture(scope="module")
def shared():
    with local_stack(program) as stack:
        yield stack


def errors(stack, side):
    return {
        name: (call(stack, "caller", {"call": [*name.split("."), params]}) or {}).get(
            "errorMessage"
        )
        for name, params in sorted(stack.outputs[f"{side}-calls"].items())
    }


def test_each_call_is_allowed_on_the_resource_granted(shared):
    assert {name: error for name, error in errors(shared, "mine").items() if error} == {}


def test_each_call_is_denied_on_another_resource(shared):
    refused = errors(shared, "theirs")
    assert {name: e for name, e in refused.items() if "not authorized" not in str(e)} == {}
