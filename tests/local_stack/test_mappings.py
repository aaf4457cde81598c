import json

import pulumi
import pulumi_aws as aws
import pytest
from botocore.exceptions import ClientError

from fanfold_tools import local_stack
from fanfold_tools.mock_engine.deployment import DeployError
from local_stack.lab import allow, bodies, fill, most_at_once, probe, queue, visits

PARTIAL = ["ReportBatchItemFailures"]


def program():
    reader, dead = probe("reader"), queue("dead")

    def mapped(name, source, **options):
        aws.lambda_.EventSourceMapping(
            name,
            event_source_arn=source,
            function_name=reader.name,
            function_response_types=PARTIAL,
            **options,
        )

    redrive = pulumi.Output.json_dumps({"deadLetterTargetArn": dead.arn, "maxReceiveCount": 3})
    mapped("narrow", queue("narrow").arn, batch_size=1, scaling_config={"maximum_concurrency": 6})
    mapped("wide", queue("wide").arn, batch_size=150, maximum_batching_window_in_seconds=1)
    mapped("retried", queue("retried", redrive_policy=redrive, visibility_timeout_seconds=900).arn)
    mapped("ordered", queue("ordered", fifo_queue=True, content_based_deduplication=True).arn)
    mapped("timers", queue("timers", tags={"fanfold:delayed": "timers"}).arn)
    either = {"body": {"$or": [{"a": [1]}, {"b": [{"exists": True}]}]}}
    filters = {"filters": [{"pattern": json.dumps(either)}]}
    mapped("picky", queue("picky").arn, filter_criteria=filters)
    mapped("paused", queue("paused").arn, enabled=False)
    table = aws.dynamodb.Table(
        "table",
        billing_mode="PAY_PER_REQUEST",
        hash_key="group",
        range_key="key",
        attributes=[{"name": "group", "type": "S"}, {"name": "key", "type": "S"}],
        stream_enabled=True,
        stream_view_type="NEW_IMAGE",
    )
    wanted = {"dynamodb": {"Keys": {"group": {"S": [{"prefix": "seen"}]}}}}
    mapped(
        "stream",
        table.stream_arn,
        starting_position="TRIM_HORIZON",
        maximum_retry_attempts=2,
        filter_criteria={"filters": [{"pattern": json.dumps(wanted)}]},
        destination_config={"on_failure": {"destination_arn": dead.arn}},
    )
    pulumi.export("table", table.name)


@pytest.fixture(scope="module")
def shared():
    with local_stack(program) as stack:
        yield stack


def records(stack):
    return [record for visit in visits(stack, "reader") for record in visit["event"]["Records"]]


def put(stack, group, key, **more):
    item = {name: {"S": value} for name, value in {"group": group, "key": key, **more}.items()}
    return {"TableName": stack.outputs["table"], "Item": item}


def test_batches_run_in_parallel_up_to_the_maximum_concurrency(stack):
    fill(stack, "narrow", [{"sleep": 1}] * 9)
    assert most_at_once(visits(stack, "reader")) == 6


def test_a_large_batch_size_is_reached_and_billed_by_tens(stack):
    client = stack.client("lambda")
    [mapping] = [r.id for r in stack.resources if r.name == "wide" and "Mapping" in r.type]
    client.update_event_source_mapping(UUID=mapping, Enabled=False)
    fill(stack, "wide", [{"n": n} for n in range(200)])
    before = stack.calls()
    client.update_event_source_mapping(UUID=mapping, Enabled=True)
    stack.wait()
    spent = stack.calls() - before
    assert [spent[f"sqs:{op}"] for op in ("ReceiveMessage", "DeleteMessageBatch")] == [20, 20]
    assert spent["lambda:Invoke"] == 2
    assert sorted(len(visit["event"]["Records"]) for visit in visits(stack, "reader")) == [50, 150]


def test_a_failed_item_comes_back_alone_after_the_visibility_that_the_function_set(stack):
    fill(stack, "retried", [{"n": 0}, {"refuse": 1, "back": 1}])
    first, second = visits(stack, "reader")
    [again] = second["event"]["Records"]
    assert again["attributes"]["ApproximateReceiveCount"] == "2"
    assert second["span"][0] - first["span"][0] >= 1


def test_an_item_that_keeps_failing_is_redriven_after_its_last_receive(stack):
    fill(stack, "retried", [{"refuse": 9}])
    assert len(records(stack)) == 3
    assert bodies(stack, "dead") == [{"refuse": 9}]


def test_a_crashed_batch_does_not_wait_out_the_visibility_timeout(stack):
    fill(stack, "retried", [{"exit": 1}])
    assert bodies(stack, "dead") == [{"exit": 1}]


def test_a_failure_blocks_its_fifo_group_and_no_other(stack):
    fill(stack, "ordered", [{"refuse": 1, "back": 1}], MessageGroupId="a")
    fill(stack, "ordered", [{"n": n} for n in range(15)], MessageGroupId="a")
    stack.client("sqs").send_message(
        QueueUrl=stack.outputs["ordered"], MessageBody='{"other": 1}', MessageGroupId="b"
    )
    seen = [json.loads(record["body"]) for record in records(stack)]
    retry = max(n for n, body in enumerate(seen) if "refuse" in body)
    assert {"other": 1} in seen[:retry]
    assert seen[retry + 1 :] == [{"n": n} for n in range(15)]


def test_messages_that_no_filter_wants_are_dropped(stack):
    fill(stack, "picky", [{"a": 1}, {"a": 2}, {"b": 3}, "text"])
    assert [json.loads(record["body"]) for record in records(stack)] == [{"a": 1}, {"b": 3}]


def test_wait_covers_delayed_messages_but_not_timers_or_unread_queues(stack):
    fill(stack, "timers", [{"timer": 1}], DelaySeconds=600)
    fill(stack, "paused", [{"paused": 1}])
    fill(stack, "retried", [{"delayed": 1}], DelaySeconds=1)
    assert [record["body"] for record in records(stack)] == ['{"delayed": 1}']


def test_a_stream_is_filtered_and_keeps_its_order(stack):
    for n in range(20):
        stack.client("dynamodb").put_item(**put(stack, "seen" if n % 2 else "unseen", str(n)))
    keys = [record["dynamodb"]["Keys"]["key"]["S"] for record in records(stack)]
    assert keys == [str(n) for n in range(1, 20, 2)]


def test_a_stream_retries_from_the_failure_then_reports_and_moves_on(stack):
    items = [put(stack, "seen", "good"), put(stack, "seen", "bad", fail="yes")]
    stack.client("dynamodb").transact_write_items(TransactItems=[{"Put": i} for i in items])
    seen = [record["dynamodb"] for record in records(stack)]
    assert [each["Keys"]["key"]["S"] for each in seen] == ["good", "bad", "bad", "bad"]
    [report] = bodies(stack, "dead")
    assert report["requestContext"]["condition"] == "RetryAttemptsExhausted"
    assert report["DDBStreamBatchInfo"]["startSequenceNumber"] == seen[1]["SequenceNumber"]
    stack.client("dynamodb").put_item(**put(stack, "seen", "next"))
    assert len(records(stack)) == 1


def test_table_units_follow_item_sizes_and_transactions_count_double(stack):
    table, before = stack.client("dynamodb"), stack.calls()
    assert "ConsumedCapacity" not in table.put_item(**put(stack, "bill", "a", text="x" * 9000))
    once = put(stack, "bill", "b") | {"ConditionExpression": "attribute_not_exists(#k)"}
    once["ExpressionAttributeNames"] = {"#k": "key"}
    table.transact_write_items(TransactItems=[{"Put": once}])
    with pytest.raises(ClientError, match="ConditionalCheckFailed"):
        table.put_item(**once)
    with pytest.raises(ClientError, match="TransactionCanceled"):
        table.transact_write_items(TransactItems=[{"Put": once}])
    key = put(stack, "bill", "a")
    table.get_item(TableName=key["TableName"], Key=key["Item"])
    table.query(
        TableName=key["TableName"],
        KeyConditionExpression="#g = :g",
        ExpressionAttributeNames={"#g": "group"},
        ExpressionAttributeValues={":g": {"S": "bill"}},
        Select="COUNT",
        ConsistentRead=True,
    )
    spent = stack.calls() - before
    assert spent["dynamodb:WriteUnits"] == 9 + 2 + 1 + 2
    assert spent["dynamodb:ReadUnits"] == 1.5 + 3

    before, keys = stack.calls(), [put(stack, "bill", name)["Item"] for name in "ayz"]
    table.batch_get_item(RequestItems={key["TableName"]: {"Keys": keys, "ConsistentRead": True}})
    assert (stack.calls() - before)["dynamodb:ReadUnits"] == 3 + 1 + 1


@pytest.mark.parametrize(
    ("function", "mapping", "cause"),
    [
        ({}, {"batch_size": 11}, "needs a batching window"),
        ({"timeout": 31}, {}, "visibility timeout"),
        ({"grants": [allow("sqs:ReceiveMessage")]}, {}, "sqs:DeleteMessage"),
    ],
)
def test_a_mapping_that_lambda_refuses_is_refused(stack, function, mapping, cause):
    def refused():
        reader = probe("other", *function.pop("grants", []), **function)
        aws.lambda_.EventSourceMapping(
            "other", event_source_arn=queue("other").arn, function_name=reader.name, **mapping
        )

    with pytest.raises(DeployError, match=cause):
        stack.deploy(refused)
