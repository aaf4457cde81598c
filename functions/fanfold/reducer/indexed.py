"""`All`: the items of a fan-out, each of which knows its position and the total."""

import math
from collections.abc import Sequence
from fractions import Fraction

from fanfold.aws.table import Row, key_of
from fanfold.contract import ids
from fanfold.contract.codec import dumps, loads
from fanfold.contract.failure import Failure
from fanfold.contract.formats import read_scopes
from fanfold.contract.kinds import FAILED, Payload
from fanfold.contract.limits import DAY, FORMAT_1, LONGEST_MEMORY
from fanfold.contract.message import Attempts
from fanfold.contract.provenance import Origin
from fanfold.contract.storage import OPEN_INDEX
from fanfold.contract.tasks import GroupAction, Task
from fanfold.execution.runtime import Runtime
from fanfold.gathered import pages
from fanfold.reducer.closing import freezes_pages
from fanfold.reducer.groups import Groups
from fanfold.reducer.heads import (
    BY_ITSELF,
    CLOSING,
    EMITTED,
    OPEN,
    about_group,
    group_of,
    head_key,
    in_run_of,
)
from fanfold.reducer.lifetimes import renew_pages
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
        self._run = RunStatus(self.heads)

    def subject_of(self, row: Row) -> str:
        return pages.group_of_row(row)

    def notice_subject(self, subject: str, rows: Sequence[Row]) -> None:
        if not (rows := [row for row in rows if not pages.has_only_the_input(row)]):
            return
        head = self._count_rows(subject, rows)
        if head["state"] == OPEN and self.heads.has_expired(head):
            head = self.heads.close(head, abandoned=BY_ITSELF)
        if head["state"] == OPEN and self.heads.is_in_a_run(head):
            head = self._run.count_dead_items(head, rows)
        if head["state"] != OPEN:
            self._find_late(head, rows)
        elif self.heads.is_cancelled(head):
            head = self.heads.close(head, abandoned=BY_ITSELF)
        # "hint" is a running count of items. The stream may repeat a row, so the count can be too
        # high, and `catch_up` checks the pages themselves.
        elif head["hint"] >= head["total"]:
            head = self.catch_up(head, GroupAction(subject, "check")) or head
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
                return self.heads.close(head)
            if "reported" not in head:
                failure = Failure("TooManyFailures", f"more than {allowed} of {total} items")
                self.deadlines.failures.tell_join(self.heads.as_outer_item(head), failure)
                self.table.update(key_of(head), values={"reported": 1})
        failing = sorted(page for page in {*failing, *failures} if failures.get(page, 1))
        if (full, failing) != before:
            self.table.update(key_of(head), values={"checked": dumps([full, failing])})
        if full - unchecked.start == self.sizes.checked_pages and full < unchecked.stop:
            self.heads.later(head, task)
            return None
        return head

    def settle(self, head: Row) -> None:
        if self.heads.is_in_a_run(head):
            allowed = allowed_failures(self.config.tolerate or 0, head["total"])
            closes_anyway = self.config.on_deadline == "partial"
            self._run.tell(head, None if closes_anyway else allowed)
        super().settle(head)

    def progress(self, head: Row) -> str:
        return f"items missing or failed among its {head['total']:,}"

    def _count_rows(self, group: str, rows: Sequence[Row]) -> Row:
        """Add the rows' items to the group's "hint", and return its head, which may be new."""
        about, now = loads(rows[0]["about"]), self.runtime.cloud.now()
        scope, _, total = about["scopes"][-1]
        defaults = self.heads.new(group, about, now + self.config.deadline)
        defaults |= {"total": total, "v": FORMAT_1}
        if (ids.date_of(scope) or now) < now - LONGEST_MEMORY:
            defaults["state"] = EMITTED  # it may have closed so long ago that its head is gone
        hint = {"hint": sum(map(pages.count_entries, rows))}
        listed = defaults.pop(OPEN_INDEX)
        head = self.table.update(head_key(group), defaults=defaults, add=hint)
        assert head is not None
        if head["state"] == OPEN and OPEN_INDEX not in head:
            if (ids.date_of(scope) or now) < now - 2 * DAY:
                # The list's input may have been here since the list was made.
                renew_pages(self.table, self.runtime.objects, group, [0], self.heads.new_expiry())
            self._let_run_count(head, scope)
            self.table.update(key_of(head), values={OPEN_INDEX: listed}, expect={"state": OPEN})
        return head

    def _let_run_count(self, head: Row, scope: str) -> None:
        """Tell the run where this list's finished items are counted, so it can show progress."""
        if head["total"] and self.runtime.runs.shows(group := about_group(head)):
            from fanfold.transport.run_notes import Counter, counting

            counter = Counter(self.heads.queue.region, self.table.name, group.id)
            self.runtime.runs.note(group, counting(scope, counter))

    def _find_late(self, head: Row, rows: Sequence[Row]) -> None:
        """A result of a closed group is late unless its page was frozen with it."""
        if "abandoned" in head and self.heads.is_cancelled(head):
            return
        objects, group, kept_page, kept = self.runtime.objects, group_of(head), -1, set[int]()
        for row in sorted(rows, key=key_of):
            about = loads(row["about"])
            *outer, scope = read_scopes(about["scopes"])
            members = [entry for entry in pages.entries_of(row) if entry.is_member]
            if members and (page := self.sizes.page_of(members[0].position)) != kept_page:
                frozen = self._frozen(head, page)
                kept_page, kept = page, {e.position for e in frozen.entries if e.kind != FAILED}
            for entry in pages.unbundled([e for e in members if e.position not in kept], objects):
                message = in_run_of(
                    about,
                    ids.item(group, entry.position),
                    Payload(entry.payload(objects)),
                    scopes=(*outer, scope._replace(position=entry.position)),
                    attempts=Attempts(round=about["round"]),
                )
                if frozen.file and (line := frozen.line(entry.position)):
                    message = message._replace(origins=(Origin(0, lines=[line], **frozen.file),))
                self.late(message)

    def _frozen(self, head: Row, page: int) -> pages.Page:
        if head["state"] == CLOSING and freezes_pages(head):
            return pages.freeze(self.table, self.runtime.objects, group_of(head), page)
        return pages.find_frozen(self.runtime.objects, group_of(head), page)


def _failures(entries: Sequence[pages.Entry]) -> int:
    return sum(entry.kind == FAILED for entry in entries)
