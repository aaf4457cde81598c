"""The table of an `ff.Runs`: one row for each run, written when it starts, fails and ends."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from fanfold.aws.cloud import Cloud
from fanfold.aws.table import Key, Row, Table
from fanfold.contract.codec import digest, dumps, loads
from fanfold.contract.limits import MAX_RUN_SECONDS, NEWEST_FORMAT
from fanfold.contract.message import DROPPED, FAILED, STATUS, Marker, Message
from fanfold.contract.storage import RUN_ROWS
from fanfold.contract.wiring import Target

RUNNING, DONE, CANCELLED = "running", "done", "cancelled"
# Only an outage gives a run this many dead letters that no `All` counts. They must fit its row.
_MOST_SOURCES = 2000


class Status(NamedTuple):
    """Says that `source`, a message or a group, holds up its run, or no longer does.

    Statuses arrive in any order, and more than once. For each source the highest version counts.
    An odd version says that it is stuck, and an even one that it is moving again.
    """

    source: str
    version: int
    error: str

    @classmethod
    def of(cls, source: object, turn: int, error: str) -> "Status":
        """Within one `turn`, a status with an error is later than one without."""
        return cls(digest(source)[:16], 2 * turn + bool(error), error)

    @classmethod
    def read(cls, text: str) -> "Status":
        return cls(*loads(text))

    def about(self, message: Message) -> Message:
        """A marker for the `All` that waits for the message, or else for its run."""
        marker = Marker(STATUS, len(message.scopes), dumps(self))
        # It has an id of its own, or a FIFO queue would take it for a duplicate of the message.
        own_id = digest(self.source, self.version)
        return Message(message.chain, own_id, scopes=message.scopes, marker=marker)


def is_stuck(version: int) -> bool:
    return version % 2 == 1


def run_key(chain: str) -> Key:
    # A chain may be longer than a key, and may hold any character.
    return RUN_ROWS + digest(chain), "run"


class RunTable:
    """A row that has `ended` does not change again until it has expired."""

    def __init__(self, cloud: Cloud, target: Target) -> None:
        self._cloud = cloud
        self._target = target
        self.table = Table(cloud, target.runs.rpartition("/")[2], target.runs.split(":")[3])

    def get(self, chain: str) -> Row | None:
        row = self.table.get(run_key(chain))
        # DynamoDB may take days to delete a row that has expired.
        return row if row and row["expires"] > self._cloud.now() else None

    def start(self, chain: str) -> Row:
        """Make sure that the run has a row. Its sender and its first function both call this."""
        now = self._cloud.now()
        new = {
            "v": NEWEST_FORMAT,
            "chain": dumps(chain),
            "state": RUNNING,
            "started": int(now * 1000),
            "paths": self._target.run_paths,
            "expires": int(now) + MAX_RUN_SECONDS + self._target.keep_runs,
        }
        return self.claim(run_key(chain), new)

    def claim(self, key: Key, new: Row) -> Row:
        """The row at `key`, which becomes `new` if it is absent or has expired."""
        while True:
            row = self.table.update(key, defaults=new)
            assert row is not None
            if row["expires"] > self._cloud.now():
                return row
            cleared = dict.fromkeys(row.keys() - {"pk", "sk"})
            self.table.update(key, values={**cleared, **new}, expect={"expires": row["expires"]})

    def end(self, chain: str, state: str, **more: Any) -> bool:
        """End the run for good. False if it had ended already."""
        values, running = {**self._ending(state), **more}, {"ended": None, "v": NEWEST_FORMAT}
        return self.table.update(run_key(chain), values=values, expect=running) is not None

    def record_markers(self, messages: Mapping[int, Message]) -> dict[int, Exception]:
        """A marker that no `All` waits for speaks of the whole run."""
        failures = {}
        for number, message in messages.items():
            try:
                match message.marker:
                    case Marker(kind, 0, text) if kind == STATUS:
                        self.record_status(message.chain, Status.read(text))
                    case Marker(kind, 0) if kind == DROPPED:
                        self._record_drop(message)
            except Exception as error:
                failures[number] = error
        return failures

    def record_status(self, chain: str, status: Status, *, if_known: bool = False) -> None:
        def changes(row: Row) -> Row:
            versions = loads(row.get("versions", "{}"))
            if status.source not in versions and (if_known or len(versions) >= _MOST_SOURCES):
                return {}
            if status.version <= versions.get(status.source, -1):
                return {}
            versions[status.source] = status.version
            if not any(map(is_stuck, versions.values())):
                return {"versions": dumps(versions), "state": RUNNING, "error": None}
            error = dumps(status.error) if status.error else row["error"]
            return {"versions": dumps(versions), "state": FAILED, "error": error}

        self._revise(chain, changes)

    def _record_drop(self, message: Message) -> None:
        """Where several paths lead to the `Runs`, the run goes on while any of them does."""

        def changes(row: Row) -> Row:
            drops = loads(row.get("drops", "{}"))
            drops[digest(message.id, self._target.arn)[:16]] = self._target.run_paths
            is_last = sum(drops.values()) >= row["paths"]
            return self._ending(DROPPED) if is_last else {"drops": dumps(drops)}

        self._revise(message.chain, changes)

    def _revise(self, chain: str, changes: Callable[[Row], Row]) -> None:
        """Change a run that has not ended, reading it again if another writer comes first."""
        while (row := self.get(chain)) and "ended" not in row and (values := changes(row)):
            unchanged = {name: row.get(name) for name in ("ended", "v", "revision")}
            if self.table.update(
                run_key(chain), values=values, add={"revision": 1}, expect=unchanged
            ):
                return

    def _ending(self, state: str) -> Row:
        now = self._cloud.now()
        # A cancelled run's messages may wait a year in a `Delay`, and must then find it cancelled.
        keep = MAX_RUN_SECONDS if state == CANCELLED else self._target.keep_runs
        return {"state": state, "ended": int(now * 1000), "expires": int(now) + keep, "error": None}
