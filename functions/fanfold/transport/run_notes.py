"""What a run's row says of its outermost lists, and of its waits outside them.

A list's note holds no count, which would cost a write for each item. It says where the count is.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fanfold.aws.table import Row
from fanfold.contract.codec import digest, dumps, loads

# Every function of the run reads the row, so it must stay small. The oldest notes go first.
_MOST_NOTES = 30
_MOST_REPLACED = 10


class Counter(NamedTuple):
    """Where a list's finished items are counted."""

    region: str
    table: str
    group: str
    is_loop: bool = False


class ListNote(NamedTuple):
    component: str
    id: str
    total: int
    made: int
    counter: Counter | None = None  # an `All` gives it when its first item comes
    # Digests of the last lists that it has replaced in the same second, which `made` cannot order.
    replaced: Sequence[str] = ()


class WaitNote(NamedTuple):
    component: str
    id: str
    until: float  # 0 once it has ended early, so that a late duplicate cannot begin it again


Note = ListNote | WaitNote
Change = Callable[[list[Note], float], list[Note]]
"""Gives the new notes, from the present ones and the time. Making it twice changes nothing more."""


def notes_in(row: Row) -> list[Note]:
    return [
        WaitNote(*fields) if kind == "wait" else _list_note(*fields)
        for kind, *fields in loads(row.get("progress", "[]"))
    ]


def _list_note(*fields: Any) -> ListNote:
    note = ListNote(*fields)
    return note._replace(counter=note.counter and Counter(*note.counter))


def changed_fields(row: Row, change: Change, now: float) -> Row:
    before = notes_in(row)
    if (after := change(before, now)[-_MOST_NOTES:]) == before:
        return {}
    return {"progress": dumps([["wait" if isinstance(n, WaitNote) else "list", *n] for n in after])}


def adding_list(new: ListNote) -> Change:
    """It replaces the component's earlier list, since a route may go round 100,000 times."""

    def change(notes: list[Note], now: float) -> list[Note]:
        own = [n for n in notes if isinstance(n, ListNote) and n.component == new.component]
        if any(each.id == new.id or each.made > new.made for each in own):
            return notes
        rivals = [each for each in own if each.made == new.made]
        if any(digest(new.id)[:8] in each.replaced for each in rivals):
            return notes
        replaced = [name for each in rivals for name in (*each.replaced, digest(each.id)[:8])]
        note = new._replace(replaced=replaced[-_MOST_REPLACED:])
        return [*(each for each in notes if each not in own), note]

    return change


def counting(scope: str, counter: Counter) -> Change:
    def counted(note: Note) -> Note:
        if isinstance(note, ListNote) and note.id == scope and not note.counter:
            return note._replace(counter=counter)
        return note

    return lambda notes, now: [counted(each) for each in notes]


def adding_wait(new: WaitNote) -> Change:
    """It replaces its own earlier note, and those of the component's waits that are over."""

    def change(notes: list[Note], now: float) -> list[Note]:
        own = [n for n in notes if isinstance(n, WaitNote) and n.component == new.component]
        if new in own or new._replace(until=0) in own:
            return notes
        replaced = [each for each in own if each.id == new.id or each.until <= now]
        return [*(each for each in notes if each not in replaced), new]

    return change
