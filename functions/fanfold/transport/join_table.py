"""Writes messages straight into a reducer's table. The table's stream wakes the reducer."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from fanfold.aws.bucket import Bucket
from fanfold.aws.cloud import Cloud
from fanfold.aws.table import Table
from fanfold.contract import ids
from fanfold.contract.codec import digest, dumps, search
from fanfold.contract.message import EMPTY, Message
from fanfold.contract.storage import WAITING_ROWS
from fanfold.contract.wiring import Target
from fanfold.gathered import pages

# The key of the messages that bring no chain of their own. No chain is empty.
NO_CHAIN = ""
# A write, and the numbers of the messages that it carries.
_Write = tuple[Sequence[int], Callable[[], None]]


def group_key(target: Target, message: Message) -> Any:
    """What the message is grouped by, or None if it fits no group."""
    if message.task:
        return None
    if target.open:
        passing = message.marker and message.marker.depth < len(message.scopes)
        return message.scopes[-1].group if message.scopes and not passing else None
    if not target.group_by:
        # The chain began with this very message, at the reducer's queue or at its intake.
        began_here = message.id in (message.chain, ids.leaving(message.chain, target.bucket))
        return NO_CHAIN if began_here else message.chain
    try:
        return ids.normal_key(search(target.group_by, message.payload))
    except ValueError:  # a JMESPath function met a value of the wrong type
        return None


def waiting_partition(key: Any) -> str:
    return WAITING_ROWS + ids.of_key(key)


class JoinTable:
    def __init__(self, cloud: Cloud, target: Target) -> None:
        self._target = target
        self._sizes = cloud.sizes
        self._table = Table(cloud, target.table, target.region)
        self._objects = Bucket(cloud, target.bucket, target.region)
        self._expires = int(cloud.now()) + target.keep

    def write(
        self, messages: Mapping[int, Message], failures: dict[int, Exception]
    ) -> dict[int, Message]:
        """Write those that fit a group. Return the rest, for the reducer's own function."""
        rest: dict[int, Message] = {}
        members: list[tuple[int, Any, Message, pages.Entry | None]] = []
        for number, message in messages.items():
            try:
                if (key := group_key(self._target, message)) is None:
                    rest[number] = message
                else:
                    members.append((number, key, message, self._entry(message)))
            except Exception as error:
                failures[number] = error
        for numbers, write in self._writes(members):
            try:
                write()
            except Exception as error:
                failures.update(dict.fromkeys(numbers, error))
        return rest

    def _entry(self, message: Message) -> pages.Entry | None:
        position = message.scopes[-1].position if self._target.open else 0
        if message.marker is None:
            return pages.member(position, message.payload, self._objects)
        kind, _, error = message.marker
        return None if kind == EMPTY else pages.Entry(position, kind, error)

    def _writes(
        self, members: Sequence[tuple[int, Any, Message, pages.Entry | None]]
    ) -> Iterator[_Write]:
        if not self._target.open:
            for number, key, message, entry in members:
                yield [number], partial(self._write_waiting, key, message, entry)
            return
        # Items of one page share a row, because a write is billed by the whole kilobyte.
        by_page = defaultdict(list)
        for number, key, message, entry in members:
            page = self._sizes.page_of(message.scopes[-1].position)
            by_page[key, page, message.round].append((number, message, entry))
        for sharing in by_page.values():
            for start in range(0, len(sharing), self._sizes.row_entries):
                row = sharing[start : start + self._sizes.row_entries]
                entries = [entry for _, _, entry in row if entry]
                yield (
                    [number for number, _, _ in row],
                    partial(self._write_items, row[0][1], entries),
                )

    def _write_items(self, first: Message, entries: Sequence[pages.Entry]) -> None:
        group = ids.joined(first.scopes[-1].group, self._target.bucket)
        content = digest([entry[:2] for entry in entries], first.round)[:16]
        about = {
            "chain": first.chain,
            "scopes": first.scopes,
            "hops": first.hops,
            "round": first.round,
        }
        self._table.put_new(
            pages.row_key(self._table, group, first.scopes[-1].position, f"#{content}"),
            {"entries": dumps(entries), "about": dumps(about), "expires": self._expires},
        )

    def _write_waiting(self, key: Any, message: Message, entry: pages.Entry | None) -> None:
        arrived = int(self._table.cloud.now() * 1e6)
        about = {
            "chain": message.chain,
            "id": message.id,
            "hops": message.hops,
            "key": (key if isinstance(key, str) else dumps(key))[:200],
        }
        row = {"entries": dumps([entry]), "about": dumps(about), "at": arrived}
        self._table.put_new(
            (waiting_partition(key), f"{arrived:018}#{digest(message.id)}"),
            {**row, "expires": self._expires},
        )
