"""An `All` decides whether dead letters keep its group from closing, and tells the group's run.

Each item's dead letters and redrives reach the group as statuses, in the rows of the item's page.
The head has a count for each page that has had one, so a new status costs one page's read.
"""

from collections import defaultdict
from collections.abc import Sequence

from fanfold.aws.table import Row, key_of
from fanfold.contract.codec import dumps, loads
from fanfold.contract.formats import read_status
from fanfold.contract.kinds import FAILED, is_stuck
from fanfold.gathered import pages
from fanfold.reducer.heads import OPEN, Heads, about_group
from fanfold.transport.run_table import status_of

_DEAD = "dead_"  # the head's "dead_<page>" holds [rows read, items that are dead letters]
# The head's names for whether its last status said "stuck", and for how many it has begun to send.
_REPORTED_STUCK, _REPORTS = "told", "tellings"
_NOT_SURE = -1


class RunStatus:
    def __init__(self, heads: Heads) -> None:
        self._runtime = heads.runtime
        self._table = heads.table
        self._handler = heads.handler

    def count_dead_items(self, head: Row, rows: Sequence[Row]) -> Row:
        """The head, once it takes account of these new rows."""
        names = {row["pk"]: _DEAD + row["pk"].rpartition("#")[2] for row in rows}
        changed = {
            row["pk"] for row in rows if "statuses" in row or _count(head.get(names[row["pk"]]))
        }
        for partition in sorted(changed):
            head = self._count_page(head, partition, names[partition])
        return head

    def tell(self, head: Row, allowed: int | None) -> None:
        """Send a status if the group has become stuck, or is moving again.

        While one is being sent, the head says "not sure". If this function crashes then, whoever
        comes next sends another.
        """
        key, group = key_of(head), about_group(head)
        while head.get(_REPORTED_STUCK, 0) != bool(self._trouble(head, allowed)):
            unsure = self._table.update(key, values={_REPORTED_STUCK: _NOT_SURE}, add={_REPORTS: 1})
            assert unsure is not None
            number, error = unsure[_REPORTS], self._trouble(unsure, allowed)
            self._runtime.sender.send(self._handler, status_of(group, group.id, number, error))
            reported = {_REPORTED_STUCK: int(bool(error))}
            if not (sure := self._table.update(key, values=reported, expect={_REPORTS: number})):
                return  # a later status is on its way
            head = sure

    def _trouble(self, head: Row, allowed: int | None) -> str:
        """What keeps the group from closing.

        With no `allowed`, its deadline will close it, unless that passed under another setting.
        """
        if head["state"] != OPEN:
            return ""
        name = self._runtime.wiring.component
        dead = sum(_count(value) for field, value in head.items() if field.startswith(_DEAD))
        if allowed is not None and dead > allowed:
            cause = loads(head["cause"])
            summary = f"{name}: TooManyFailures: more than {allowed:,} of {head['total']:,} items"
            return f"{summary}, such as {cause}" if allowed else cause
        return f"{name}: {loads(head['overdue'])}" if "overdue" in head else ""

    def _count_page(self, head: Row, partition: str, name: str) -> Row:
        while True:
            rows = list(self._table.query(partition))
            errors = _dead_items(rows)
            cause = {"cause": dumps(errors[0])} if errors else {}
            # The number of rows only grows, so each count is different from the last, and the
            # condition keeps an older count from replacing a newer one.
            values = {name: dumps([len(rows), len(errors)]), **cause}
            key, unchanged = key_of(head), {name: head.get(name)}
            if counted := self._table.update(key, values=values, expect=unchanged):
                return counted
            head = self._table.get(key) or {**head, name: None}


def _count(text: str | None) -> int:
    return int(loads(text)[1]) if text else 0


def _dead_items(rows: Sequence[Row]) -> list[str]:
    """An error for each item of the page that is stuck, and has not ended in another way."""
    ended = {entry.position for entry in pages.merge(rows) if entry.kind != FAILED}
    by_source = defaultdict(list)
    for row in rows:
        for position, text in loads(row.get("statuses", "[]")):
            status = read_status(text)
            by_source[position, status.source].append(status)
    latest = {key: max(statuses) for key, statuses in by_source.items() if key[0] not in ended}
    errors = {at: each.error for (at, _), each in latest.items() if is_stuck(each.version)}
    return [errors[position] for position in sorted(errors)]
