"""Reads a table's stream beside Lambda, which tells nobody how far it has got."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

Change = Mapping[str, Any]

# An open shard has no end, and an empty reply may come before more records. So this many in a row
# are taken for its end.
_EMPTY_REPLIES = 100


class Stream:
    def __init__(self, client: Any, arn: str) -> None:
        self._client, self._arn = client, arn
        self._parents = {each["ShardId"]: each.get("ParentShardId") for each in self._shards()}
        self.newest_shards = sorted(self._parents.keys() - self._parents.values())
        """Lambda reads each in order, and only after its ancestors."""

    def end_of(self, shard: str) -> str:
        """A position from which `read` gives the changes that are made from now on."""
        return self._position(shard, "LATEST")

    def read(
        self, position: str | None, until: float, empty_replies: int = _EMPTY_REPLIES
    ) -> Iterator[Change]:
        left = empty_replies
        while position and left:
            reply = self._client.get_records(ShardIterator=position)
            position = reply.get("NextShardIterator")
            left = empty_replies if reply["Records"] else left - 1
            for change in reply["Records"]:
                if time_of(change) > until:
                    return
                yield change

    def last_change(
        self, shard: str | None, until: float, is_wanted: Callable[[Change], bool] = bool
    ) -> Change | None:
        """The last of the shard, or else of its nearest ancestor that has one."""
        while shard and shard in self._parents:
            changes = self.read(self._position(shard, "TRIM_HORIZON"), until)
            if last := deque(filter(is_wanted, changes), maxlen=1):
                return last[0]
            shard = self._parents[shard]
        return None

    def _position(self, shard: str, kind: str) -> str:
        request = {"StreamArn": self._arn, "ShardId": shard, "ShardIteratorType": kind}
        return str(self._client.get_shard_iterator(**request)["ShardIterator"])

    def _shards(self) -> Iterator[Mapping[str, Any]]:
        """botocore has no paginator for this."""
        start: dict[str, str] = {}
        while True:
            page = self._client.describe_stream(StreamArn=self._arn, **start)["StreamDescription"]
            yield from page["Shards"]
            if not page.get("LastEvaluatedShardId"):
                return
            start = {"ExclusiveStartShardId": page["LastEvaluatedShardId"]}


def time_of(change: Change) -> float:
    return float(change["dynamodb"]["ApproximateCreationDateTime"].timestamp())


def sequence_of(change: Change) -> str:
    return str(change["dynamodb"]["SequenceNumber"])
