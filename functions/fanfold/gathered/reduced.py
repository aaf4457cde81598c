"""The reduced event: a CloudEvents 1.0 object that holds a group's members, or refers to them."""

import functools
from collections.abc import Iterator
from typing import Any

from fanfold.aws.bucket import Bucket
from fanfold.aws.cloud import Cloud
from fanfold.contract.codec import loads
from fanfold.contract.errors import Failed, error_code
from fanfold.contract.kinds import FAILED
from fanfold.contract.limits import MAX_LISTED
from fanfold.contract.names import slug
from fanfold.gathered import pages
from fanfold.gathered.references import Reference, page_key, references_in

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
    reference = Reference(objects.bucket, group, tally.pages)
    return {**event, "data": {**data, "reference": str(reference)}}


def is_reduced(payload: Any) -> bool:
    return isinstance(payload, dict) and payload.get("type") == TYPE


def members(event: Any, cloud: Cloud, own_bucket: str = "") -> Iterator[Any]:
    match event:
        case {"data": {"members": list(inline)}}:
            return iter(inline)
        case {"data": {"reference": str(text)}} if found := references_in(text):
            return _stored_members(found[0], cloud, own_bucket)
    raise TypeError(
        "fanfold.members() takes the reduced event of a Reducer or a loop, "
        f"with data.members or data.reference; this {type(event).__name__} has neither"
    )


def _stored_members(reference: Reference, cloud: Cloud, own_bucket: str) -> Iterator[Any]:
    # An event that came by `to=` has brought its members along. Any other has left them behind.
    objects = Bucket(cloud, own_bucket)
    first = objects.get(page_key(reference.group, 0)) if own_bucket else None
    if first is None:
        objects = Bucket(cloud, reference.bucket)

    def read(page: int) -> list[pages.Entry]:
        if page == 0 and first:
            return [pages.Entry(*entry) for entry in loads(first)["entries"]]
        return pages.read_frozen(objects, reference.group, page)

    try:
        yield from pages.payloads(read, reference.pages, objects)
    except Exception as error:
        if error_code(error) != "AccessDenied":
            raise
        raise Failed(
            "AccessDenied",
            f"the event's members are in the bucket {reference.bucket}. To read "
            "them, this code needs ff.read() of the reducer or loop that made the event. "
            "If it has that, the members have expired.",
        ) from None
