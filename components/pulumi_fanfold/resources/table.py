"""A component's DynamoDB tables, and how a function reads the stream of one."""

from typing import Any

import pulumi_aws as aws
from pulumi import Input

from pulumi_fanfold.resources.context import Context
from pulumi_fanfold.wiring.grants import READING_A_STREAM, Grant, allow
from pulumi_fanfold.wiring.outputs import concat

LISTING_STREAMS = allow("dynamodb:ListStreams", "*")  # IAM has no narrower form of it


def create_table(
    context: Context, *attributes: str, name: str = "table", holds: str = "", **inputs: Any
) -> "aws.dynamodb.Table":
    return context.add(
        aws.dynamodb.Table,
        name,
        billing_mode="PAY_PER_REQUEST",
        hash_key="pk",
        range_key="sk",
        attributes=[{"name": name, "type": "S"} for name in ("pk", "sk", *attributes)],
        ttl={"attribute_name": "expires", "enabled": True},
        tags=context.tags(holds=holds) if holds else context.tags(),
        **inputs,
    )


def reading_stream(table: "aws.dynamodb.Table") -> Grant:
    return allow(READING_A_STREAM, table.stream_arn) + LISTING_STREAMS


def reading_streams_of(table_arn: Input[str]) -> Grant:
    """It covers a stream that the table has had, or will get."""
    return allow(READING_A_STREAM, concat(table_arn, "/stream/*"))


def map_stream(
    context: Context, key: str, table: "aws.dynamodb.Table", **inputs: Any
) -> "aws.lambda_.EventSourceMapping":
    """Invoke the function of this key with the table's changes."""
    dlq = context.dead_letter_queues[key]
    return context.add(
        aws.lambda_.EventSourceMapping,
        key,
        "stream",
        event_source_arn=table.stream_arn,
        function_name=context.functions[key].arn,
        starting_position="TRIM_HORIZON",
        # Giving up on a batch loses nothing: a redrive of its dead letter reads the table itself.
        maximum_retry_attempts=10,
        destination_config={"on_failure": {"destination_arn": dlq.arn}},
        tags=context.tags(),
        **inputs,
        after=context.function_configs[key],
    )
