"""`All`: the items of a fan-out, each of which knows its position and the total."""

import math
from collections.abc import Sequence
from fractions import Fraction

from fanfold.aws.table import Row, key_of
from fanfold.contract import ids
from fanfold.contract.codec import dumps, loads
from fanfold.contract.limits import FORMAT
from fanfold.contract.message import FAILED, Message, Scope
from fanfold.contract.storage import OPEN_INDEX
from fanfold.contract.tasks import Task, Tend
from fanfold.execution.runtime import Runtime
from fanfold.gathered import pages
from fanfold.reducer.groups import OPEN, Groups, group_of, head_key
from fanfold.reducer.run_status import RunStatus


def allowed_failures(tolerate: int | str, total: int) -> int:
    if isinstance(tolerate, int):
        return tolerate
    return math.floor(Fraction(tolerate.removesuffix("%")) * total / 100)


def checked_pages(head: Row) -> tuple[int, list[int]]:
    """How many of the first pages have no gap, and which of those may hold a failure.

    That stays true for good, so it does not matter whose record of it is written last.
    """
    full, failing = loads(head.get("checked", "[0,[]]"))
    return full, failing


class IndexedGroups(Groups):
    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._run = RunStatus(runtime, self.table, self.handler) if self.queue.runs else None

    def subject_of(self, row: Row) -> str:
        return str(row["pk"].split("#")[1])

    def notice_subject(self, subject: str, rows: Sequence[Row]) -> None:
        if not rows:
            return
        head = self._count_rows(subject, rows)
        if self._run and head["state"] == OPEN:
            head = self._run.count_dead_items(head, rows)
        if head["state"] != OPEN:
            if "abandoned" not in head:
                self._find_late(subject, rows)
        elif self.is_cancelled(head):
            head = self.close(head, abandoned=1)
        # The stream may repeat a row, so the hint can be too high. `catch_up` counts properly.
        elif head["hint"] >= head["total"]:
            head = self.catch_up(head, Tend(subject, "check")) or head
        self.settle(head)

    def catch_up(self, head: Row, task: Task) -> Row | None:
        group, total = group_of(head), head["total"]
        full, failing = before = checked_pages(head)
        unchecked = range(full, self.sizes.page_count(total))
        failures: dict[int, int] = {}
        for page in unchecked[: self.sizes.checked_pages]:
            entries = pages.read_live(self.table, group, page)
            if len(entries) < len(self.sizes.positions(page, total)):
                break
            full += 1
            if count := _failures(entries):
                failures[page] = count
        allowed = allowed_failures(self.config.tolerate or 0, total)
        if full == unchecked.stop:
            # A redrive may have mended earlier failures.
            for page in list(failing):
                if sum(failures.values()) > allowed:
                    break
                failures[page] = _failures(pages.read_live(self.table, group, page))
            if sum(failures.values()) <= allowed:
                return self.close(head)
            if "reported" not in head:
                self.report_failure(head, f"TooManyFailures: more than {allowed} of {total} items")
                self.table.update(key_of(head), values={"reported": 1})
        failing = sorted(page for page in {*failing, *failures} if failures.get(page, 1))
        if (full, failing) != before:
            self.table.update(key_of(head), values={"checked": dumps([full, failing])})
        if full - unchecked.start == self.sizes.checked_pages and full < unchecked.stop:
            self.later(head, task)
            return None
        return head

    def settle(self, head: Row) -> None:
        if self._run:
            allowed = allowed_failures(self.config.tolerate or 0, head["total"])
            closes_anyway = self.config.on_deadline == "partial"
            self._run.tell(head, self._about(head), None if closes_anyway else allowed)
        super().settle(head)

    def progress(self, head: Row) -> str:
        return f"items missing or failed among its {head['total']:,}"

    def _count_rows(self, group: str, rows: Sequence[Row]) -> Row:
        about = loads(rows[0]["about"])
        due = self.runtime.cloud.now() + self.config.deadline
        defaults = {
            **self.new_head(group, about, due),
            "total": about["scopes"][-1][2],
            "v": FORMAT,
        }
        hint = {"hint": sum(map(pages.count_entries, rows))}
        listed = defaults.pop(OPEN_INDEX)
        head = self.table.update(head_key(group), defaults=defaults, add=hint)
        assert head is not None
        if head["state"] == OPEN and OPEN_INDEX not in head:
            self.table.update(key_of(head), values={OPEN_INDEX: listed}, expect={"state": OPEN})
        return head

    def _find_late(self, group: str, rows: Sequence[Row]) -> None:
        """A result of a closed group is late only if its page was frozen without it."""
        objects, kept_page, kept = self.runtime.objects, -1, set[int]()
        for row in sorted(rows, key=key_of):
            about = loads(row["about"])
            *outer, (scope_group, _, total) = about["scopes"]
            members = [entry for entry in pages.entries_of(row) if entry.is_member]
            if members and (page := self.sizes.page_of(members[0].position)) != kept_page:
                frozen = pages.freeze(self.table, objects, group, page)
                kept_page, kept = page, {e.position for e in frozen if e.kind != FAILED}
            for entry in pages.unbundled([e for e in members if e.position not in kept], objects):
                scopes = (*outer, (scope_group, entry.position, total))
                message = Message(
                    about["chain"],
                    ids.item(group, entry.position),
                    entry.payload(objects),
                    scopes=tuple(Scope(*scope) for scope in scopes),
                    round=about["round"],
                )
                self.late(message)


def _failures(entries: Sequence[pages.Entry]) -> int:
    return sum(entry.kind == FAILED for entry in entries)
