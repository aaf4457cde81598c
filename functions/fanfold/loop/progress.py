"""One pass through a loop: where its items and results are kept."""

from itertools import islice
from typing import Any

from fanfold.aws.table import Table
from fanfold.contract import ids
from fanfold.contract.codec import dumps, loads
from fanfold.contract.configs import LoopConfig
from fanfold.contract.message import Message, Recovery, encode
from fanfold.contract.tasks import Cursor, with_task
from fanfold.execution.runtime import Runtime
from fanfold.gathered import pages


class Progress:
    def __init__(self, runtime: Runtime, message: Message) -> None:
        self.runtime = runtime
        self.config: LoopConfig[str] = runtime.config(LoopConfig)
        self.message = Message(
            message.chain, message.id, scopes=message.scopes, lane=message.lane, hops=message.hops
        )
        self.group = ids.scope(message.id, runtime.wiring.bucket)
        self.table = Table(runtime.cloud, self.config.table)

    def state(
        self, cursor: Cursor, recovery: Recovery | None = None, reserved: float | None = None
    ) -> Any:
        """The execution's state, with what belongs to the item at the cursor.

        Its payload is the time that has been `reserved` for that item at the worker's `rate`.
        """
        message = with_task(self.message, cursor)._replace(recovery=recovery)
        return loads(encode(message, dumps(reserved)))

    def finish(self, outcome: Message) -> None:
        self.runtime.sender.send([self.runtime.peers["finish"]], [outcome])

    def entries(self, start: int, most: int) -> list[pages.Entry]:
        """The outcomes that are recorded from `start` on, within its page."""
        partition, first = pages.row_key(self.table, self.group, start)
        return pages.merge(islice(self.table.query(partition, start=first, page_size=most), most))

    def record(self, entry: pages.Entry) -> pages.Entry:
        """Keep an outcome. If another attempt was first, that one stands."""
        expires = int(self.runtime.cloud.now()) + self.config.keep
        row = {"entries": dumps([entry]), "expires": expires}
        if self.table.put_new(pages.row_key(self.table, self.group, entry.position), row):
            return entry
        return self.entries(entry.position, 1)[0]
