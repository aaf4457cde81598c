"""An `All` decides whether dead letters keep its group from closing, and tells the group's run.

Each item's dead letters and redrives reach the group as statuses, in the rows of the item's page.
The head has a count for each page that has had one, so a new status costs one page's read.
"""

from collections import defaultdict
from collections.abc import Sequence

from fanfold.aws.table import Row, Table, key_of
from fanfold.contract.codec import dumps, loads
from fanfold.contract.message import FAILED, Message
from fanfold.contract.wiring import Target
from fanfold.execution.runtime import Runtime
from fanfold.gathered import pages
from fanfold.transport.run_table import Status, is_stuck

_DEAD = "dead_"  # with a page's number, it names [rows read, items that are dead letters]
_NOT_SURE = -1


class RunStatus:
    def __init__(self, runtime: Runtime, table: Table, handler: Target) -> None:
        self._runtime = runtime
        self._table = table
        self._handler = handler

    def count_dead_items(self, head: Row, rows: Sequence[Row]) -> Row:
        """The head, once it takes account of these new rows."""
        names = {row["pk"]: _DEAD + row["pk"].rpartition("#")[2] for row in rows}
        changed = {
            row["pk"] for row in rows if "statuses" in row or _count(head.get(names[row["pk"]]))
        }
        for partition in sorted(changed):
            head = self._count_page(head, partition, names[partition])
        return head

    def tell(self, head: Row, group: Message, allowed: int | None) -> None:
        """Send a status if the group has become stuck, or is moving again. `group` stands for it.

        `told` is what the last status said. It is unsure until that status has been sent, so that
        whoever comes next sends one after a crash.
        """
        key = key_of(head)
        while head.get("told", 0) != bool(self._trouble(head, allowed)):
            unsure = self._table.update(key, values={"told": _NOT_SURE}, add={"tellings": 1})
            assert unsure is not None
            turn, error = unsure["tellings"], self._trouble(unsure, allowed)
            status = Status.of(group.id, turn, error)
            self._runtime.sender.send([self._handler], [status.about(group)])
            told = {"told": int(bool(error))}
            if not (sure := self._table.update(key, values=told, expect={"tellings": turn})):
                return  # a later status is on its way
            head = sure

    def _trouble(self, head: Row, allowed: int | None) -> str:
        """What keeps the group from closing. With no `allowed`, its deadline will close it."""
        if head["state"] != "open" or allowed is None:
            return ""
        name = self._runtime.wiring.component
        dead = sum(_count(value) for field, value in head.items() if field.startswith(_DEAD))
        if dead > allowed:
            cause = loads(head["cause"])
            summary = f"{name}: TooManyFailures: more than {allowed:,} of {head['total']:,} items"
            return f"{summary}, such as {cause}" if allowed else cause
        return f"{name}: {loads(head['overdue'])}" if "overdue" in head else ""

    def _count_page(self, head: Row, partition: str, name: str) -> Row:
        while True:
            rows = list(self._table.query(partition))
            errors = _dead_items(rows)
            cause = {"cause": dumps(errors[0])} if errors else {}
            # The number of rows makes each count differ, so that an older one cannot replace it.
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
            status = Status.read(text)
            by_source[position, status.source].append(status)
    latest = {key: max(statuses) for key, statuses in by_source.items() if key[0] not in ended}
    errors = {at: each.error for (at, _), each in latest.items() if is_stuck(each.version)}
    return [errors[position] for position in sorted(errors)]
