"""The reduced event: a CloudEvents 1.0 object that holds a group's members, or refers to them."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from fanfold.aws.bucket import REFERENCE, Bucket
from fanfold.contract.limits import MAX_LISTED
from fanfold.contract.message import FAILED
from fanfold.contract.names import slug
from fanfold.contract.storage import MEMBERS
from fanfold.gathered import pages

TYPE = "fanfold.reduced"


def build(
    objects: Bucket, component: str, chain: str, group: str, total: int, tally: pages.Tally
) -> dict[str, Any]:
    """Made from frozen pages alone, so that it is the same each time."""
    sizes = objects.cloud.sizes
    read = functools.lru_cache(1)(functools.partial(pages.read_frozen, objects, group))
    failed: list[dict[str, Any]] = []
    missing: list[int] = []
    for page in tally.troubled:
        entries = read(page)
        present = {entry.position for entry in entries}
        failed += [{"index": e.position, "error": e.content} for e in entries if e.kind == FAILED]
        missing += [index for index in sizes.positions(page, total) if index not in present]
        del failed[MAX_LISTED:], missing[MAX_LISTED:]
    data = {
        "count": tally.members,
        "total": total,
        "dropped": tally.dropped,
        "failed": failed,
        "missing": missing,
    }
    event = {
        "specversion": "1.0",
        "type": TYPE,
        "source": f"/fanfold/{slug(component, 64)}",
        "id": group,
        "chainid": chain,
        "datacontenttype": "application/json",
    }
    if tally.bytes <= sizes.inline_members_bytes:
        return {**event, "data": {**data, "members": [*pages.payloads(read, tally.pages, objects)]}}
    reference = f"s3://{objects.bucket}/{MEMBERS}{group}/?pages={tally.pages}"
    return {**event, "data": {**data, "reference": reference}}


def is_reduced(payload: Any) -> bool:
    return isinstance(payload, dict) and payload.get("type") == TYPE


def members(event: Any, open_bucket: Callable[[str], Bucket]) -> Iterator[Any]:
    match event:
        case {"data": {"members": list(inline)}}:
            return iter(inline)
        case {"data": {"reference": str(text)}} if reference := REFERENCE.fullmatch(text):
            objects = open_bucket(reference[1])
            read = functools.partial(pages.read_frozen, objects, reference[2])
            return pages.payloads(read, int(reference[3]), objects)
    raise TypeError(
        "fanfold.members() takes the reduced event of a Reducer or a loop, "
        f"with data.members or data.reference; this {type(event).__name__} has neither"
    )
