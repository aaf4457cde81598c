"""Whether a function has left changes unread in a table's stream.

Its mapping and its log show at once that it is off, failing or slow. But Lambda may also stop
reading and report nothing, so the last census before a deletion looks into the stream itself.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from fanfold.aws.table import key_of, read_row
from fanfold.contract.codec import digest, loads
from fanfold.contract.storage import PAGE_ROWS, WAITING_ROWS
from fanfold.contract.streams import BEHIND, CLOCK_MARGIN, COPIED_UP_TO, COPIER, table_of
from fanfold.gathered import pages
from fanfold.keeper.region import Region
from fanfold.keeper.streams import Change, Stream, sequence_of, time_of
from fanfold.reducer.heads import head_key

# The changes of the last minute or so are near a shard's end.
_EMPTY_REPLIES_NEAR_THE_END = 5


def has_been_behind(region: Region, name: str, since: float) -> bool:
    """A mapping that has just been changed may not have begun to read.

    One that has failed says so until its next batch, even if the last is accounted for by now.
    """
    stream, function = name.split()
    ours = {"EventSourceArn": stream, "FunctionName": function}
    return any(
        mapping["State"] != "Enabled"
        or mapping["LastModified"].timestamp() > since
        or any(region.logged(f"/aws/lambda/{function}", since, BEHIND, stream))
        or (_has_failed(mapping) and watch_stream(region, name)())
        for mapping in region.listed(
            "lambda", "list_event_source_mappings", "EventSourceMappings", **ours
        )
    )


def _has_failed(mapping: Mapping[str, Any]) -> bool:
    return str(mapping.get("LastProcessingResult")).startswith("PROBLEM")


def watch_stream(region: Region, name: str) -> Callable[[], bool]:
    """Returns a function to call later, which tells whether a change made by now is unread."""
    arn, function = name.split()
    if function.endswith(f"-{COPIER}"):
        return _watch_copier(region, arn, f"/aws/lambda/{function}")
    return lambda: _join_has_unread_rows(region, arn)


def _watch_copier(region: Region, arn: str, log_group: str) -> Callable[[], bool]:
    """The copier logs the last change of each batch, which proves all of its shard's before it."""
    stream = Stream(region.client("dynamodbstreams"), arn)
    ends = {shard: stream.end_of(shard) for shard in stream.newest_shards}
    began = region.cloud.now()

    def copied(since: float, *terms: str) -> set[str]:
        lines = region.logged(log_group, since - CLOCK_MARGIN, COPIED_UP_TO, digest(arn), *terms)
        return {loads(line)["sequence"] for line in lines}

    def is_behind(shard: str, copied_lately: set[str]) -> bool:
        # This spares reading a busy shard from its start.
        later = stream.read(ends[shard], region.cloud.now(), _EMPTY_REPLIES_NEAR_THE_END)
        if not copied_lately.isdisjoint(map(sequence_of, later)):
            return False
        last = stream.last_change(shard, began)
        return bool(last and sequence_of(last) not in copied(time_of(last), sequence_of(last)))

    def has_unread_changes() -> bool:
        copied_lately = copied(began)
        return any(is_behind(shard, copied_lately) for shard in ends)

    return has_unread_changes


def _join_has_unread_rows(region: Region, arn: str) -> bool:
    """A join that has read a row has moved it into a group, or has opened its group.

    A timer can do that too, so one row proves nothing about those before it.
    """
    stream = Stream(region.client("dynamodbstreams"), arn)
    table = region.table(table_of(arn).rpartition("/")[2])
    has_row = cache(lambda key: table.get(key) is not None)

    def is_unread(change: Change) -> bool:
        if not _is_an_arrival(change):
            return False
        key = read_row(change["dynamodb"]["Keys"])
        if key["pk"].startswith(WAITING_ROWS):
            return has_row(key_of(key))
        return not has_row(head_key(pages.group_of_row(key)))

    now = region.cloud.now()
    return any(stream.last_change(shard, now, is_unread) for shard in stream.newest_shards)


def _is_an_arrival(change: Change) -> bool:
    if change["eventName"] != "INSERT":
        return False
    row = read_row(change["dynamodb"]["NewImage"])
    is_of_a_sender = row["pk"].startswith((PAGE_ROWS, WAITING_ROWS)) and "about" in row
    return is_of_a_sender and not pages.has_only_the_input(row)
