"""One run of a loop: where its items and results are kept, and the cursor into them."""

from itertools import islice
from typing import Any, NamedTuple

from fanfold.aws.table import Table
from fanfold.contract.codec import digest, dumps, loads
from fanfold.contract.message import Message, encode
from fanfold.execution.runtime import Runtime
from fanfold.gathered import pages

MORE, HAND_OVER, DONE, FAILING, RESUME = "more", "hand over", "done", "failing", "resume"


class Cursor(NamedTuple):
    """All that an execution's state holds, beside the message's ids and scopes."""

    status: str = MORE
    position: int = 0
    total: int = 0
    wait: int = 0
    attempts: int = 0  # failed ones, of the item at `position`
    events: int = 0  # in this execution's history, at most
    leg: int = 0  # executions so far
    redrives: int = 0
    tally: Any = ()
    error: str = ""
    caught: Any = None  # what the state machine itself caught

    @property
    def has_failed(self) -> bool:
        return self.status == FAILING or bool(self.caught)

    def resumed(self) -> "Cursor":
        """Where a redrive takes up a failed run."""
        return self._replace(
            status=RESUME, attempts=0, wait=0, redrives=self.redrives + 1, error="", caught=None
        )


class Run:
    def __init__(self, runtime: Runtime, message: Message) -> None:
        self.runtime = runtime
        self.message = Message(
            message.chain, message.id, scopes=message.scopes, lane=message.lane, hops=message.hops
        )
        self.group = digest(message.id, runtime.wiring.bucket)
        self.table = Table(runtime.cloud, runtime.options["table"])
        self.until: dict[str, Any] | None = runtime.options.get("until")

    def state(self, cursor: Cursor) -> Any:
        return loads(encode(self.message._replace(task=cursor._asdict()), "null"))

    def entries(self, start: int, most: int) -> list[pages.Entry]:
        """The outcomes that are recorded from `start` on, within its page."""
        partition, first = pages.row_key(self.table, self.group, start)
        return pages.merge(islice(self.table.query(partition, start=first, page_size=most), most))

    def record(self, entry: pages.Entry) -> pages.Entry:
        """Keep an outcome. If another attempt was first, that one stands."""
        expires = int(self.runtime.cloud.now()) + self.runtime.options["keep"]
        row = {"entries": dumps([entry]), "expires": expires}
        if self.table.put_new(pages.row_key(self.table, self.group, entry.position), row):
            return entry
        return self.entries(entry.position, 1)[0]
