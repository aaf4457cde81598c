"""Reads the members of one open group, and asks its reducer to close or abandon it."""

from collections.abc import Iterator
from typing import Any, Literal

from fanfold.aws.bucket import Bucket
from fanfold.aws.table import Row, Table
from fanfold.contract.message import Message
from fanfold.contract.tasks import GroupAction
from fanfold.gathered import pages
from fanfold.reducer.heads import OPEN, head_key
from fanfold_tools.operations.errors import OperationError
from fanfold_tools.operations.joins import OpenJoin
from fanfold_tools.operations.stack import Operations

_ANSWER_SECONDS = 120


class Group:
    def __init__(self, stack: Operations, join: OpenJoin) -> None:
        self._stack = stack
        self._join = join
        self._manifest = stack.manifest(join.component)
        assert self._manifest.join
        self._table = Table(stack.cloud, self._manifest.join.table)

    def members(self) -> Iterator[tuple[int, Any]]:
        """Each member's index and payload, in order."""
        objects = Bucket(self._stack.cloud, self._manifest.bucket)
        for page in range(self._stack.cloud.sizes.page_count(self._head()["total"])):
            entries = pages.read_live(self._table, self._join.group, page)
            for entry in pages.unbundled(entries, objects):
                if entry.is_member:
                    yield entry.position, entry.payload(objects)

    def ask_to(self, action: Literal["close", "abandon"]) -> bool:
        """Wait until the group is no longer open. False if it has ended in the other way.

        Only the reducer changes a group, so that this cannot race with a message that arrives.
        """
        name, cloud = self._manifest.name, self._stack.cloud
        group = self._join.group
        request = Message(self._join.chain, group, GroupAction(group, action))
        self._stack.sender.post(self._manifest.entry, request)
        end = cloud.now() + _ANSWER_SECONDS
        while (head := self._head())["state"] == OPEN:
            if cloud.now() > end:
                raise OperationError(
                    f"{name} has not answered in {_ANSWER_SECONDS} s. The request stays in its "
                    "queue. See `fanfold status` for whether it is paused or failing."
                )
            cloud.sleep(0.5)
        return ("abandoned" in head) == (action == "abandon")

    def _head(self) -> Row:
        if (head := self._table.get(head_key(self._join.group))) is None:
            raise OperationError(f"The group {self._join.group} has expired.")
        return head
