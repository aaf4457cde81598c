"""A group's members, a page at a time: first as rows, then frozen in the bucket for good."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from fanfold.aws.bucket import Bucket
from fanfold.aws.table import Row, Table
from fanfold.contract.codec import check_depth, dump_payload, dumps, loads, size
from fanfold.contract.kinds import DROPPED, FAILED
from fanfold.contract.limits import FORMAT_1, FORMAT_2, MAX_DEPTH
from fanfold.contract.storage import PAGE_ROWS
from fanfold.gathered.references import page_key

VALUE, STORED, BUNDLED = "v", "s", "b"
_MEMBERS = (VALUE, STORED, BUNDLED)


class Entry(NamedTuple):
    """`content` is the payload, the [name, size] of a stored one, or a failure's error.

    A batch's results may share one object, a bundle, and `content` is then its name. Only rows
    refer to bundles: a frozen page holds what was in them.
    """

    position: int
    kind: str  # VALUE, STORED, BUNDLED, DROPPED or FAILED
    content: Any = None

    @property
    def is_member(self) -> bool:
        return self.kind in _MEMBERS

    @property
    def has_error(self) -> bool:
        """Whether the item failed, or was dropped with a reason."""
        return self.kind == FAILED or (self.kind == DROPPED and bool(self.content))

    def payload(self, objects: Bucket) -> Any:
        [entry] = unbundled([self], objects) if self.kind == BUNDLED else [self]
        return objects.fetch(entry.content[0]) if entry.kind == STORED else entry.content


class Page(NamedTuple):
    entries: list[Entry]
    provenance: Mapping[str, Any]  # on the first page, what the list's first item brought
    file: Mapping[str, str] | None  # the bucket and the key, if the items are rows of one
    lines: Mapping[str, int]  # by position, of the items that have an error

    @classmethod
    def of_rows(cls, rows: Iterable[Row]) -> "Page":
        rows = list(rows)
        # The row of the list's first item has the fullest provenance, so take the longest.
        provenance = loads(
            max((row.get("provenance", "{}") for row in rows), key=len, default="{}")
        )
        located = [loads(row["located"]) for row in rows if "located" in row]
        lines = {position: line for _, lines in located for position, line in lines.items()}
        return cls(merge(rows), provenance, located[0][0] if located else None, lines)

    @classmethod
    def of_frozen(cls, stored: Mapping[str, Any]) -> "Page":
        entries = [Entry(*entry) for entry in stored["entries"]]
        provenance, lines = stored.get("provenance", {}), stored.get("lines", {})
        return cls(entries, provenance, stored.get("file"), lines)

    def line(self, position: int) -> int | None:
        return self.lines.get(str(position))

    def described(self, entry: Entry) -> dict[str, Any]:
        """An entry that has an error, as a reduced event lists it."""
        fields, line = {"index": entry.position, "error": entry.content}, self.line(entry.position)
        return {**fields, "line": line} if line else fields


class Tally(NamedTuple):
    """What the first `pages` frozen pages hold."""

    pages: int = 0
    members: int = 0
    dropped: int = 0
    bytes: int = 0
    troubled: Sequence[int] = ()  # the pages with a failed or missing item

    def plus(self, entries: Sequence[Entry], expected: int) -> "Tally":
        """This tally with the next page, which has `expected` positions."""
        members = [entry for entry in entries if entry.is_member]
        dropped = sum(entry.kind == DROPPED for entry in entries)
        whole = len(members) + dropped == expected
        weight = size(dumps([entry.content for entry in members])) + sum(
            entry.content[1] for entry in members if entry.kind == STORED
        )
        return Tally(
            self.pages + 1,
            self.members + len(members),
            self.dropped + dropped,
            self.bytes + weight,
            self.troubled if whole else [*self.troubled, self.pages],
        )

    def then(self, section: "Tally") -> "Tally":
        """This tally with that of the next pages, which was begun as `Tally(self.pages)`."""
        return Tally(
            section.pages,
            self.members + section.members,
            self.dropped + section.dropped,
            self.bytes + section.bytes,
            [*self.troubled, *section.troubled],
        )


def member(position: int, payload: Any, objects: Bucket) -> Entry:
    text = dump_payload(payload)
    # A member may itself be a reduced event, which is a few levels deeper than what it holds.
    check_depth(payload, text, 2 * MAX_DEPTH)
    if size(text) <= objects.cloud.sizes.entry_bytes:
        return Entry(position, VALUE, payload)
    return Entry(position, STORED, [objects.store(text), size(text)])


def partition(group: str, page: int) -> str:
    return f"{PAGE_ROWS}{group}#{page}"


def group_of_row(row: Row) -> str:
    return str(row["pk"].split("#")[1])


def row_key(table: Table, group: str, position: int, suffix: str = "") -> tuple[str, str]:
    return partition(group, table.cloud.sizes.page_of(position)), f"{position:09}{suffix}"


def bundle(members: Sequence[Entry], text: str, objects: Bucket) -> Row:
    """Store `text`, the members as JSON. Return a row's fields, which list only their positions."""
    spans: list[list[int]] = []
    for position in sorted(entry.position for entry in members):
        if spans and position <= spans[-1][1]:
            spans[-1][1] = position + 1
        else:
            spans.append([position, position + 1])
    return {"v": FORMAT_2, "bundle": objects.store(text), "spans": dumps(spans)}


def beside_entries(provenance: Mapping[str, Any], origins: Mapping[int, Any]) -> Row:
    """The row's fields that hold its provenance and its items' lines, for `Page.of_rows`."""
    row: Row = {"provenance": dumps(provenance)} if provenance else {}
    if first := next(iter(origins.values()), None):
        lines = {position: origin["line"] for position, origin in origins.items()}
        row["located"] = dumps([{"bucket": first["bucket"], "key": first["key"]}, lines])
    return row


def has_entries(row: Row) -> bool:
    return "entries" in row or "bundle" in row


def count_entries(row: Row) -> int:
    if "bundle" in row:
        return sum(stop - start for start, stop in loads(row["spans"]))
    return len(loads(row["entries"]))


def has_only_the_input(row: Row) -> bool:
    """Whether the row brings only the list's input.

    Such a row does not open its group, because the deadline counts from the first item to arrive.
    """
    return "provenance" in row and "statuses" not in row and not count_entries(row)


def entries_of(row: Row) -> list[Entry]:
    if name := row.get("bundle"):
        return [Entry(at, BUNDLED, name) for span in loads(row["spans"]) for at in range(*span)]
    return [Entry(*entry) for entry in loads(row["entries"])]


def unbundled(entries: Iterable[Entry], objects: Bucket) -> list[Entry]:
    """The same entries with their own contents. Each bundle is read once."""

    @cache
    def read(name: str) -> dict[int, Entry]:
        return {entry[0]: Entry(*entry) for entry in objects.fetch(name)}

    return [read(each.content)[each.position] if each.kind == BUNDLED else each for each in entries]


def merge(rows: Iterable[Row]) -> list[Entry]:
    """One entry for each position, in order. A result outranks a drop, and a drop a failure."""
    chosen: dict[int, Entry] = {}
    for row in rows:
        for entry in entries_of(row):
            known = chosen.get(entry.position)
            if known is None or known.kind == FAILED or (entry.is_member and not known.is_member):
                chosen[entry.position] = entry
    return [chosen[position] for position in sorted(chosen)]


def read_live(table: Table, group: str, page: int) -> list[Entry]:
    return merge(table.query(partition(group, page)))


def freeze(table: Table, objects: Bucket, group: str, page: int) -> Page:
    """Fix a page's membership. Whoever is first decides, and everyone else reads that."""

    def make() -> str:
        live = Page.of_rows(table.query(partition(group, page)))
        fields = {name: value for name, value in live._asdict().items() if value}
        return dumps({"v": FORMAT_1, **fields, "entries": unbundled(live.entries, objects)})

    return Page.of_frozen(objects.once(page_key(group, page), make))


def find_frozen(objects: Bucket, group: str, page: int) -> Page:
    """The frozen page, or an empty one if it was never frozen or has expired."""
    text = objects.get(page_key(group, page))
    return Page.of_frozen(loads(text)) if text else Page.of_rows([])


def read_frozen(objects: Bucket, group: str, page: int) -> Page:
    return Page.of_frozen(objects.read(page_key(group, page)))
