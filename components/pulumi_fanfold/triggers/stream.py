"""`ff.Stream`: the changes of a DynamoDB table start a component."""

import re
from collections.abc import Sequence
from typing import Self

import pulumi
import pulumi_aws as aws
from pulumi import Input

from fanfold.contract.names import RESERVED
from fanfold.contract.streams import (
    COPIER,
    KEPT_BATCHES,
    STARTS,
    STREAM_BATCH,
    StreamConfig,
    start_key,
    table_of,
)
from pulumi_fanfold.pulumi_internals import value_or_none
from pulumi_fanfold.resources.alarms import alarm
from pulumi_fanfold.resources.bucket import object_inputs
from pulumi_fanfold.resources.connections import connect
from pulumi_fanfold.resources.guard.kept import tables_followed_before
from pulumi_fanfold.resources.table import LISTING_STREAMS, create_table, reading_streams_of
from pulumi_fanfold.triggers.base import Trigger, identity
from pulumi_fanfold.triggers.intake import DeliveryQueue, Intake
from pulumi_fanfold.wiring.grants import allow
from pulumi_fanfold.wiring.mistakes import call_deferred
from pulumi_fanfold.wiring.outputs import after_checks, attribute_of, awaited, concat, when_known

_STREAM_ARN = re.compile(r"arn:[a-z-]+:dynamodb:[a-z0-9-]+:\d{12}:table/[\w.-]+/stream/.+")
_HOUR = 3600
# A stream deletes a record after 24 hours. Lambda must give up before then, because only then does
# it save the batch in the on-failure destination.
_OLDEST_RECORD = 22 * _HOUR
_BOTH_IMAGES = 'stream_view_type="NEW_AND_OLD_IMAGES"'
_LACKING = {"KEYS_ONLY": '"old" and "new"', "NEW_IMAGE": '"old"', "OLD_IMAGE": '"new"'}


class Stream(Trigger):
    """Starts the component with `{"event", "keys", "old", "new", "sequence"}` for each change.

    A FIFO worker gets the changes of each record in order.

    Example:
        ff.Stream(orders)

    :param table: A table that has a stream, or the ARN of its stream.
    :param name: A label. It also tells apart two streams that are both given as Outputs.
    """

    is_exclusive = True
    arn: Input[str]
    table_arn: Input[str]

    def __init__(
        self, table: "aws.dynamodb.Table | Input[str]", *, name: str | None = None
    ) -> None:
        given = attribute_of("ff.Stream", table, (aws.dynamodb.Table,), "stream_arn")
        if isinstance(table, aws.dynamodb.Table):
            self.table_arn = table.arn
            self.arn = after_checks(given, awaited(_check_table(table)))
        else:
            self.arn = when_known(_stream_arn, table)
            self.table_arn = when_known(table_of, self.arn)
        self.origin, self.source = table, self.arn
        spelling = table_of(table) if isinstance(table, str) else table
        super().__init__(identity(spelling).rpartition(":table/")[2], spelling, name)

    def for_answers(self) -> Self:
        """Keep the key, so that a stream that moves from `triggers=` keeps its mapping.

        The key cannot clash, since `check_answers` refuses streams in both lists.
        """
        return self

    def attach(self, intake: Intake) -> None:
        context = intake.context
        queue = context.program.shared(("copier", context.name), lambda: _add_copier(intake))
        # Before those of the deployed streams, so that the next update gives the same policy.
        queue.grants.insert(0, reading_streams_of(self.table_arn))
        context.followed_tables.append(self.table_arn)
        start = {"key": when_known(start_key, self.table_arn)}
        connect(
            context, aws.s3.BucketObjectv2, self.key, start, content="", **object_inputs(context)
        )
        intake.when_ready(
            lambda _: connect(
                context,
                aws.lambda_.EventSourceMapping,
                self.key,
                {"event_source_arn": self._if_nearby(context, self.arn)},
                function_name=context.functions[COPIER].arn,
                starting_position="TRIM_HORIZON",
                batch_size=STREAM_BATCH,
                function_response_types=["ReportBatchItemFailures"],
                maximum_retry_attempts=-1,
                maximum_record_age_in_seconds=_OLDEST_RECORD,
                # A queue or a topic would be told only where the records were.
                destination_config={"on_failure": {"destination_arn": context.bucket.arn}},
                enabled=context.triggers_enabled,
                tags=context.tags(),
                after=list(context.children.all),  # the bucket's notification too
            )
        )


def _add_copier(intake: Intake) -> DeliveryQueue:
    """One function, with its queue, serves all of a component's streams."""
    context, queue = intake.context, intake.added_queue(COPIER)
    bucket = context.bucket
    queue.publishers.append(("s3", bucket.arn))
    queue.grants += [
        LISTING_STREAMS,
        # An old mapping must catch up before it is deleted, even if its trigger has gone.
        *map(reading_streams_of, tables_followed_before(context)),
        # Lambda refuses a destination unless the role may write anywhere in the bucket.
        allow("s3:PutObject", concat(bucket.arn, "/*")),
        allow("s3:GetObject", concat(bucket.arn, f"/{STARTS}*")),
        allow(["s3:GetObject", "s3:DeleteObject"], concat(bucket.arn, f"/{KEPT_BATCHES}*")),
    ]
    copied: Input[str] = ""
    if intake.entrance.is_fifo:
        table = create_table(context, name=f"{RESERVED}copied")
        queue.grants.append(allow(["dynamodb:BatchGetItem", "dynamodb:BatchWriteItem"], table.arn))
        copied = table.name
    queue.entry, queue.config = "stream", StreamConfig(copied)

    def watch(ready: Sequence[pulumi.Resource]) -> None:
        alarm(
            context,
            (COPIER, "behind"),
            "AWS/Lambda",
            "IteratorAge",
            {"FunctionName": context.functions[COPIER].name},
            "a table's changes have waited an hour to be copied, and its stream keeps them for 24",
            "status",
            threshold=_HOUR * 1000,
            # A new mapping is behind for a moment, while it skips the stream's last 24 hours.
            minutes=15,
        )
        kept = {"events": ["s3:ObjectCreated:*"], "filter_prefix": KEPT_BATCHES}
        context.add(
            aws.s3.BucketNotification,
            COPIER,
            bucket=bucket.bucket,
            queues=[{"queue_arn": queue.consumer.queue.arn, **kept}],
            after=ready,
        )

    intake.when_ready(watch)
    return queue


async def _check_table(table: "aws.dynamodb.Table") -> None:
    # A preview does not know a new table's ARN. If it knows `hash_key`, it knows the other inputs.
    if await value_or_none(table.hash_key) is None:
        return
    name, view = table.pulumi_resource_name, await value_or_none(table.stream_view_type)
    if not await table.stream_enabled.future(with_unknowns=True):
        call_deferred(_refuse, name)
    if view in _LACKING:
        pulumi.log.warn(
            f"ff.Stream: the stream of {name} is {view}, so {_LACKING[view]} will be null in every "
            f"payload. For both images, give the table {_BOTH_IMAGES}.",
            table,
        )


def _refuse(table: str) -> None:
    raise ValueError(
        f"ff.Stream: the table {table} has no stream. Give it stream_enabled=True and "
        f"{_BOTH_IMAGES}."
    )


def _stream_arn(text: str | None) -> str:
    if not _STREAM_ARN.fullmatch(text or ""):
        # The text is not quoted, since it may come from a secret.
        raise ValueError(
            "ff.Stream takes a Table or the ARN of its stream, and what it was given is neither. "
            "Look up an existing table with aws.dynamodb.Table.get(name, table_name). A table has "
            f"a stream if it has stream_enabled=True and {_BOTH_IMAGES}."
        )
    return str(text)
