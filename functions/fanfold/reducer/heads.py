"""A group's head row, which holds its state.

A group goes from open to closing to emitted, and never back.
"""

from collections.abc import Mapping
from typing import Any

from fanfold.aws.table import Key, Row, Table, key_of
from fanfold.contract.codec import dumps, loads
from fanfold.contract.configs import JoinConfig
from fanfold.contract.errors import Refused
from fanfold.contract.formats import read_provenance, read_return_address, read_scopes
from fanfold.contract.kinds import Payload
from fanfold.contract.message import Body, Message
from fanfold.contract.storage import HEAD_ROWS, OPEN_INDEX, WAITING_ROWS
from fanfold.contract.tasks import Task
from fanfold.execution.runtime import Runtime
from fanfold.gathered import pages

OPEN, CLOSING, EMITTED = "open", "closing", "emitted"
# The values of a head's "abandoned": the reducer gave the group up, as when its run was cancelled,
# or an operator did so and has a copy of its members.
BY_ITSELF, BY_OPERATOR = 1, 2
HAS_EXPIRED = "the group has expired with its members, and can no longer be closed"


def head_key(group: str) -> Key:
    return HEAD_ROWS + group, "head"


def pointer_key(inbox: str) -> Key:
    """The row that names a key's latest group."""
    return f"key#{inbox.removeprefix(WAITING_ROWS)}", "current"


def group_of(head: Row) -> str:
    return str(head["pk"].removeprefix(HEAD_ROWS))


def in_run_of(about: Mapping[str, Any], message_id: str, body: Body, **fields: Any) -> Message:
    """A message in the chain of a row's "about", with what leads to its run, or to its caller's."""
    return Message(
        about["chain"],
        message_id,
        body,
        generation=about.get("generation", 0),
        return_to=read_return_address(about.get("return_to")),
        **fields,
    )


def about_group(head: Row, body: Body | None = None) -> Message:
    """A message that stands for the whole group, in the scopes around it."""
    about = loads(head["about"])
    return in_run_of(
        about,
        group_of(head),
        body or Payload(),
        scopes=read_scopes(about.get("scopes", ())[:-1]),
        hops=about["hops"],
        began=head["opened"],
    )


def with_provenance(head: Row, first: pages.Page | None) -> Message:
    """`about_group`, with what the list's first item brought. That includes the list's input."""
    stored = (first and first.provenance) or loads(head["about"])  # an empty list has no page
    return about_group(head)._replace(**read_provenance(stored))


class Heads:
    """The heads of one reducer, and what its parts all need to know of it."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.config: JoinConfig[str, Any] = runtime.config(JoinConfig)
        self.queue = runtime.peers["queue"]
        self.handler = runtime.peers["handler"]
        self.table = Table(runtime.cloud, self.queue.table)
        # What decides which messages share a group, and when it closes.
        config = self.config
        self.rule = dumps([config.strategy, config.count, config.window, self.queue.group_by])

    def read(self, group: str) -> Row:
        head = self.table.get(head_key(group))
        if head is None or (head["state"] != EMITTED and self.has_expired(head)):
            raise Refused(HAS_EXPIRED)
        return head

    def has_expired(self, head: Row) -> bool:
        """Whether its members may be gone. DynamoDB may take days to delete the head itself."""
        return bool(head["expires"] <= self.runtime.cloud.now())

    def is_of_old_rule(self, head: Row) -> bool:
        """Whether a deploy has changed the rule, so that no more messages go to this group."""
        return bool(head.get("rule", self.rule) != self.rule)

    def closes_by_time(self, head: Row) -> bool:
        return loads(head.get("rule", self.rule))[0] in ("window", "quiet")

    def new_expiry(self) -> int:
        return int(self.runtime.cloud.now()) + self.queue.keep

    def new(self, group: str, about: Mapping[str, Any], due: float) -> Row:
        now = int(self.runtime.cloud.now())
        return {
            "state": OPEN,
            OPEN_INDEX: group,
            "about": dumps(about),
            "opened": now,
            "due": int(due * 1000),
            "expires": self.new_expiry(),
        }

    def update_if_open(self, head: Row, **values: str | int | None) -> Row:
        return self.table.update(key_of(head), values=values, expect={"state": OPEN}) or head

    def close(self, head: Row, **more: int) -> Row:
        key = key_of(head)
        closed = self.table.update(key, values={"state": CLOSING, **more}, expect={"state": OPEN})
        return closed or self.table.get(key) or head

    def close_unless_put_off(self, head: Row) -> Row:
        """Close the group, unless a new message has moved its `due` time since `head` was read."""
        key, unchanged = key_of(head), {"state": OPEN, "due": head["due"]}
        closed = self.table.update(key, values={"state": CLOSING}, expect=unchanged)
        return closed or self.read(group_of(head))

    def is_in_a_run(self, head: Row) -> bool:
        return self.runtime.runs.covers(about_group(head))

    def is_cancelled(self, head: Row, *, afresh: bool = False) -> bool:
        return self.runtime.runs.is_cancelled(about_group(head), afresh=afresh)

    def as_outer_item(self, head: Row) -> Message:
        """The group as an item of the list around it, for a marker that takes its event's place."""
        group = about_group(head)
        if not group.scopes:
            return group
        rows = self.table.query(pages.partition(group_of(head), 0))
        return with_provenance(head, pages.Page.of_rows(rows)).within(group.scopes)

    def later(self, head: Row, task: Task) -> None:
        """Queue a task about the group, for another invocation."""
        self.runtime.sender.post(self.queue, about_group(head, task))
