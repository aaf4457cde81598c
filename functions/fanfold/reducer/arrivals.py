"""Writes messages into a reducer's table. Its stream does the rest."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from fanfold.aws.bucket import Bucket
from fanfold.aws.table import Table
from fanfold.contract.codec import digest, dumps, search
from fanfold.contract.message import EMPTY, Message
from fanfold.contract.storage import WAITING_ROWS
from fanfold.contract.wiring import Target
from fanfold.gathered import pages


def group_key(target: Target, message: Message) -> Any:
    """What the message is grouped by, or None if it fits no group."""
    if message.task:
        return None
    if target.open:
        passing = message.marker and message.marker.depth < len(message.scopes)
        return message.scopes[-1].group if message.scopes and not passing else None
    if not target.group_by:
        return message.chain
    try:
        return search(target.group_by, message.payload)
    except ValueError:  # a JMESPath function met a value of the wrong type
        return None


def writes(
    table: Table, objects: Bucket, target: Target, keyed: Sequence[tuple[int, Any, Message]]
) -> Iterator[tuple[list[int], Callable[[], object]]]:
    """Each write to make, with the numbers of the messages that it carries."""
    sizes, expires = table.cloud.sizes, int(table.cloud.now()) + target.keep
    if not target.open:
        for number, key, message in keyed:
            yield [number], partial(_write_waiting, table, objects, key, message, expires)
        return
    # Items of one page share a row, since a write is billed by the whole kilobyte.
    packs: dict[Any, list[tuple[int, Message]]] = defaultdict(list)
    for number, key, message in keyed:
        page = sizes.page_of(message.scopes[-1].position)
        packs[key, page, message.round].append((number, message))
    for pack in packs.values():
        for start in range(0, len(pack), sizes.row_entries):
            numbers, messages = zip(*pack[start : start + sizes.row_entries], strict=True)
            yield list(numbers), partial(_write_items, table, objects, messages, expires)


def _write_items(table: Table, objects: Bucket, messages: Sequence[Message], expires: int) -> None:
    first = messages[0]
    entries = []
    for message in messages:
        position = message.scopes[-1].position
        if message.marker is None:
            entries.append(pages.member(position, message.payload, objects))
        elif message.marker.kind != EMPTY:
            entries.append(pages.Entry(position, message.marker.kind, message.marker.error))
    group = digest(first.scopes[-1].group, objects.bucket)
    content = digest([entry[:2] for entry in entries], first.round)[:16]
    about = {"chain": first.chain, "scopes": first.scopes, "hops": first.hops, "round": first.round}
    table.put_new(
        pages.row_key(table, group, first.scopes[-1].position, f"#{content}"),
        {"entries": dumps(entries), "about": dumps(about), "expires": expires},
    )


def _write_waiting(table: Table, objects: Bucket, key: Any, message: Message, expires: int) -> None:
    arrived = int(table.cloud.now() * 1e6)
    about = {
        "chain": message.chain,
        "id": message.id,
        "hops": message.hops,
        "key": (key if isinstance(key, str) else dumps(key))[:200],
    }
    entries = [pages.member(0, message.payload, objects)]
    table.put_new(
        (WAITING_ROWS + digest(key), f"{arrived:018}#{digest(message.id)}"),
        {"entries": dumps(entries), "about": dumps(about), "at": arrived, "expires": expires},
    )
