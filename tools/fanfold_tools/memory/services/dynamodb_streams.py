"""DynamoDB Streams: the calls by which a stream is read without Lambda."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from itertools import islice

from fanfold.contract.limits import DAY
from fanfold_tools.memory.backbone import Backbone
from fanfold_tools.memory.blueprint import Blueprint, Caller, Json
from fanfold_tools.memory.errors import AwsError, NotModelled
from fanfold_tools.memory.services.streams import Stream, shard_of

# After about this long, AWS closes a shard and gives it a child.
_SHARD_SECONDS = 4 * 3600
# A reply covers only a part of a shard, so it can be empty though there are later records.
_REPLY_SECONDS = 3600
_MOST_RECORDS, _MOST_SHARDS = 1000, 100


class DynamoDBStreams:
    """A shard's id has its place among those that are open together, and its generation."""

    def __init__(self, account: Backbone, streams: Mapping[str, Stream]) -> None:
        self.account, self.world, self._streams = account, account.world, streams

    def deploy(self, blueprint: Blueprint) -> None:
        """A stream is made with its table."""

    def remove(self, blueprint: Blueprint) -> None:
        """A stream can still be read when its table has gone."""

    def describe_stream(
        self, caller: Caller, StreamArn: str, ExclusiveStartShardId: str = ""
    ) -> Json:
        if StreamArn not in self._streams:
            raise AwsError("ResourceNotFoundException", f"There is no stream {StreamArn}.")
        oldest, newest = (int((self.world.now - age) // _SHARD_SECONDS) for age in (DAY, 0))
        shards = [
            {"ShardId": f"{generation}-{place:03}", "ParentShardId": f"{generation - 1}-{place:03}"}
            for generation in range(oldest, newest + 1)
            for place in range(self.account.pace.shards)
            if f"{generation}-{place:03}" > ExclusiveStartShardId
        ]
        size = 1 if self.account.faults.strikes("short page") else _MOST_SHARDS
        more = {"LastEvaluatedShardId": shards[size - 1]["ShardId"]} if shards[size:] else {}
        return {"StreamDescription": {"StreamArn": StreamArn, "Shards": shards[:size], **more}}

    def get_shard_iterator(
        self, caller: Caller, StreamArn: str, ShardId: str, ShardIteratorType: str
    ) -> Json:
        generation, place = map(int, ShardId.split("-"))
        opened, closed = generation * _SHARD_SECONDS, (generation + 1) * _SHARD_SECONDS
        match ShardIteratorType:
            case "TRIM_HORIZON":
                time, after = opened, 0
            case "LATEST":
                time, after = int(self.world.now), self._streams[StreamArn].sequence
            case _:
                raise NotModelled(f"The memory stack has no {ShardIteratorType} iterator.")
        return {"ShardIterator": json.dumps([StreamArn, place, closed, time, after])}

    def get_records(self, caller: Caller, ShardIterator: str) -> Json:
        arn, place, closed, start, after = json.loads(ShardIterator)
        stop = min(start + _REPLY_SECONDS, closed)
        found = (
            each
            for each in self._streams[arn].kept()
            if start <= _time(each) < stop and int(each["dynamodb"]["SequenceNumber"]) > after
            if shard_of(each, self.account.pace.shards) == place
        )
        if records := list(islice(found, _MOST_RECORDS)):
            time, after = _time(records[-1]), int(records[-1]["dynamodb"]["SequenceNumber"])
        else:
            time = min(stop, int(self.world.now))
        position = json.dumps([arn, place, closed, time, after])
        more = {"NextShardIterator": position} if time < closed else {}
        return {"Records": [_as_boto_gives(each) for each in records], **more}


def _time(record: Json) -> int:
    return int(record["dynamodb"]["ApproximateCreationDateTime"])


def _as_boto_gives(record: Json) -> Json:
    made = {"ApproximateCreationDateTime": datetime.fromtimestamp(_time(record), UTC)}
    return {**record, "dynamodb": record["dynamodb"] | made}
