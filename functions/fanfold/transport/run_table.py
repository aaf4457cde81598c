"""The table of an `ff.Runs`: one row for each run, written when it starts, fails and ends."""

from collections.abc import Mapping
from typing import Any

from fanfold.aws.cloud import Cloud
from fanfold.aws.table import Key, Row, Table
from fanfold.contract.codec import digest, dumps
from fanfold.contract.limits import MAX_RUN_SECONDS, NEWEST_FORMAT
from fanfold.contract.message import FAILED, Message
from fanfold.contract.storage import RUN_ROWS
from fanfold.contract.wiring import Target

RUNNING, DONE, DROPPED, CANCELLED = "running", "done", "dropped", "cancelled"


def run_key(chain: str) -> Key:
    # A chain may be longer than a key, and may hold any character.
    return RUN_ROWS + digest(chain), "run"


class RunTable:
    """A row that has `ended` never changes again."""

    def __init__(self, cloud: Cloud, target: Target) -> None:
        self._cloud = cloud
        self._keep = target.keep_runs
        self.table = Table(cloud, target.runs.rpartition("/")[2], target.runs.split(":")[3])

    def get(self, chain: str) -> Row | None:
        row = self.table.get(run_key(chain))
        # DynamoDB may take days to delete a row that has expired.
        return row if row and row["expires"] > self._cloud.now() else None

    def start(self, chain: str, **more: Any) -> Row:
        """Make sure that the run has a row. Any function may find first that it has none."""
        row = self.table.update(run_key(chain), defaults={**self._new_row(chain), **more})
        assert row is not None
        return row

    def end(self, chain: str, state: str, **more: Any) -> bool:
        """End the run for good. False if it had ended already."""
        now = self._cloud.now()
        ending = {"ended": int(now * 1000), "expires": int(now) + self._keep, "error": None}
        return self._change(chain, {"state": state, **ending, **more})

    def fail(self, chain: str, error: str) -> None:
        self._change(chain, {"state": FAILED, "error": dumps(error)})

    def mend(self, chain: str) -> None:
        """Note that a failed run is moving again."""
        changes = {"state": RUNNING, "error": None}
        self.table.update(run_key(chain), values=changes, expect={"state": FAILED})

    def record_endings(self, messages: Mapping[int, Message]) -> dict[int, Exception]:
        """A marker that no `All` waits for speaks of the whole run."""
        failures = {}
        for number, message in messages.items():
            if not message.marker or message.marker.depth:
                continue
            try:
                if message.marker.kind == FAILED:
                    self.fail(message.chain, message.marker.error)
                else:
                    self.end(message.chain, DROPPED)
            except Exception as error:
                failures[number] = error
        return failures

    def _change(self, chain: str, values: Mapping[str, Any]) -> bool:
        defaults = {name: v for name, v in self._new_row(chain).items() if name not in values}
        changes = {"values": values, "defaults": defaults, "expect": {"ended": None}}
        return self.table.update(run_key(chain), **changes) is not None

    def _new_row(self, chain: str) -> Row:
        now = self._cloud.now()
        return {
            "v": NEWEST_FORMAT,
            "chain": dumps(chain),
            "state": RUNNING,
            "started": int(now * 1000),
            "expires": int(now) + MAX_RUN_SECONDS + self._keep,
        }
