"""A table's stream, whose records are as Lambda gives them to a function."""

import base64
import zlib
from collections import deque
from collections.abc import Callable
from typing import Any

from fanfold.contract.codec import digest
from fanfold.contract.limits import DAY
from fanfold_tools.memory.blueprint import Json
from fanfold_tools.memory.world import World

_IMAGES = {
    "KEYS_ONLY": [],
    "NEW_IMAGE": ["NewImage"],
    "OLD_IMAGE": ["OldImage"],
    "NEW_AND_OLD_IMAGES": ["NewImage", "OldImage"],
}
_BY_EXPIRY = {"userIdentity": {"type": "Service", "principalId": "dynamodb.amazonaws.com"}}
# AWS's have 21 to 40 digits. These soon gain one, so that comparing them as text goes wrong.
_FIRST_SEQUENCE = 10**21 - 5


class Stream:
    def __init__(self, world: World, arn: str, view: str) -> None:
        self._world, self._arn, self._view = world, arn, view
        self._records: deque[Json] = deque()
        self.sequence = _FIRST_SEQUENCE
        self.readers: list[Callable[[Json], None]] = []

    def add(self, keys: Json, old: Json | None, new: Json | None, *, has_expired: bool) -> None:
        self.sequence += 1
        images = {"NewImage": new, "OldImage": old}
        items = {"Keys": keys} | {n: item for n in _IMAGES[self._view] if (item := images[n])}
        record = {
            "eventID": digest(self._arn, self.sequence),
            "eventName": "REMOVE" if new is None else "MODIFY" if old else "INSERT",
            "eventVersion": "1.1",
            "eventSource": "aws:dynamodb",
            "awsRegion": self._arn.split(":")[3],
            "dynamodb": {
                "ApproximateCreationDateTime": float(int(self._world.now)),
                **_as_json(items),
                "SequenceNumber": str(self.sequence),
                "SizeBytes": sum(map(item_size, items.values())),
                "StreamViewType": self._view,
            },
            **(_BY_EXPIRY if has_expired else {}),
            "eventSourceARN": self._arn,
        }
        self.kept().append(record)
        for read in self.readers:
            read(record)

    def kept(self) -> deque[Json]:
        """The records of the last 24 hours."""
        while self._records and age_of(self._records[0], self._world.now) > DAY:
            self._records.popleft()
        return self._records


def age_of(record: Json, now: float) -> float:
    return float(now - record["dynamodb"]["ApproximateCreationDateTime"])


def shard_of(record: Json, shards: int) -> int:
    return zlib.crc32(repr(record["dynamodb"]["Keys"]).encode()) % shards


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        if type(value.get("S", value.get("N"))) is str:  # as nearly all are
            return value.copy()
        return {name: _as_json(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_as_json(each) for each in value]
    return base64.b64encode(value).decode() if isinstance(value, bytes | bytearray) else value


def item_size(item: Json | None) -> int:
    return sum(map(len, item)) + sum(map(_value_size, item.values())) if item else 0


def _value_size(value: Json) -> int:
    if "S" in value:
        text = value["S"]
        return len(text) if text.isascii() else len(text.encode(errors="replace"))
    if "N" in value:
        return (len(value["N"]) + 1) // 2 + 1
    [(kind, content)] = value.items()
    match kind:
        case "B":
            return len(content)
        case "M":
            return 3 + item_size(content) + len(content)
        case "L":
            return 3 + sum(_value_size(each) + 1 for each in content)
        case "SS" | "NS" | "BS":
            return sum(_value_size({kind[0]: each}) for each in content)
    return 1
