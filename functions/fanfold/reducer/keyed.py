"""`Count`, `Window`, `Quiet` and `When`: messages that share a key, and get their positions here.

A message waits in its key's inbox. One transaction moves it into the key's current group and
marks its id as seen, on condition that the group has not changed since it was read.
"""

import math
from collections import deque
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from fanfold.aws.table import Key, Row, key_of
from fanfold.contract.codec import digest, dumps, loads
from fanfold.contract.errors import Failed, Refused, ReusedId
from fanfold.contract.failure import Failure
from fanfold.contract.kinds import DROPPED, Payload
from fanfold.contract.limits import FORMAT_1, LONGEST_MEMORY, MAX_ITEMS, MAX_STORED
from fanfold.contract.message import Body, GivenId, Message
from fanfold.contract.tasks import Drain, GroupAction, Rescan, Task
from fanfold.contract.wiring import Policy
from fanfold.execution.asking import ask
from fanfold.execution.failure_path import FailurePath
from fanfold.execution.outcomes import Later
from fanfold.execution.runtime import Runtime
from fanfold.gathered import pages
from fanfold.reducer.groups import Groups
from fanfold.reducer.heads import CLOSING, OPEN, group_of, head_key, pointer_key
from fanfold.transport.join_table import NO_CHAIN, group_key, name_of_key, waiting_partition

_RULE_KEY = "rule", "current"
_MAX_CONFLICTS = 8
_MAX_CONDITION_PAUSE = 5


class _Current(NamedTuple):
    """A key's latest group. `head` is None if there has been none, or it has expired."""

    pointer: str | None
    head: Row | None


class KeyedGroups(Groups):
    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._knows_rule = False
        self._former_keys: list[str] = []  # each `group_by` that the reducer has had before
        self._stored: tuple[str, list[Any]] = "", []
        policy = Policy(self.config.condition_retries, runtime.wiring.backoff)
        self._condition = FailurePath(runtime, function="condition", policy=policy)

    def _notice_new_rule(self) -> None:
        """After a deploy that changed the rule, look at every group. Once a sandbox is enough."""
        if not self._knows_rule:
            row = self.table.get(_RULE_KEY)
            had = {*loads(row.get("former", "[]")), loads(row["rule"])[-1]} if row else set()
            self._former_keys = sorted(had - {self.heads.queue.group_by})
            if row and row["rule"] != self.heads.rule:
                name = digest(self.heads.rule)
                self.runtime.sender.post(self.heads.queue, Message(name, name, Rescan(None)))
            if not row or row["rule"] != self.heads.rule:
                self.table.update(
                    _RULE_KEY, values={"rule": self.heads.rule, "former": dumps(self._former_keys)}
                )
            self._knows_rule = True

    def settle(self, head: Row) -> None:
        # No more messages join a group of an old rule, so close it now, unless a time will close
        # it.
        is_stranded = self.heads.is_of_old_rule(head) and not self.heads.closes_by_time(head)
        super().settle(self.heads.close(head) if is_stranded and head["state"] == OPEN else head)

    def subject_of(self, row: Row) -> str:
        return str(row["pk"])

    def notice_subject(self, subject: str, rows: Sequence[Row]) -> None:
        self._drain(subject, Drain(subject))

    def perform(self, task: Body) -> None:
        if isinstance(task, Drain):
            self._drain(task.inbox, task)
            return
        if isinstance(task, GroupAction) and (head := self.heads.read(task.group))["state"] != OPEN:
            # An earlier attempt at this task may have opened the key's next group, and ended
            # before it could set that group's timer.
            inbox = loads(head["about"])["inbox"]
            self._drain(inbox, Drain(inbox))
        super().perform(task)

    def catch_up(self, head: Row, task: Task) -> Row | None:
        drained = self._drain(loads(head["about"])["inbox"], task)
        return self.table.get(key_of(head)) if drained else None

    def progress(self, head: Row) -> str:
        goal = f" of {self.config.count:,}" if self.config.count else ""
        return f"{head['total']:,}{goal} messages"

    def _drain(self, inbox: str, task: Task) -> bool:
        """Place every waiting message. If time runs out, queue `task` and return False."""
        self._notice_new_rule()
        most = 1 if self.config.strategy == "when" else self.sizes.row_entries
        refused: deque[_Current] = deque(maxlen=_MAX_CONFLICTS)
        while self.runtime.has_time_for_an_item():
            waiting = list(islice(self.table.query(inbox, page_size=most), most))
            # Read the group before the ids that have been seen. If it has closed by now, it takes
            # no more messages, so the ids of all its members will be among those.
            current = self._current(inbox)
            if current.head:
                self.settle(current.head)
            if not waiting:
                return True
            if self._place(inbox, current, self._keyed_by_current_rule(self._unseen(waiting))):
                refused.clear()
                continue
            refused.append(current)
            # If the group keeps changing, another invocation is at work, which is no failure.
            if refused.count(current) == _MAX_CONFLICTS:
                raise Failed("Conflict", "the table refused a group's transaction again and again")
            self.runtime.cloud.sleep(0.02 * 2 ** len(refused) * self.runtime.cloud.chance())
        self.runtime.sender.post(self.heads.queue, Message(inbox, inbox, task))
        return False

    def _current(self, inbox: str) -> _Current:
        pointer = self.table.get(pointer_key(inbox))
        if pointer is None:
            return _Current(None, None)
        head = self.table.get(head_key(pointer["group"]))
        alive = head is not None and not self.heads.has_expired(head)
        return _Current(pointer["group"], head if alive else None)

    def _unseen(self, waiting: Sequence[Row]) -> list[Row]:
        places = [[_seen_key(row), *self._former_seen_keys(row)] for row in waiting]
        seen = self.table.get_many(list(dict.fromkeys(key for keys in places for key in keys)))
        unseen: dict[Key, Row] = {}
        for row, keys in zip(waiting, places, strict=True):
            earlier = next((seen[k] for k in keys if k in seen and _is_taken(seen[k], row)), None)
            if earlier is None:
                unseen.setdefault(_seen_key(row), row)
                continue
            given, first = _given_id(row), _earlier_given_id(earlier)
            if given and first and not given.is_repeat_of(first):
                self.unmatched.give_up(self._message(row), Failure.of(ReusedId(given.id)))
            self.table.delete(key_of(row))
        return list(unseen.values())

    def _former_seen_keys(self, row: Row) -> list[Key]:
        """Where the row's id would be marked as seen under each earlier `group_by`.

        A duplicate may arrive after a deploy has changed the key.
        """
        targets = [self.heads.queue._replace(group_by=each) for each in self._former_keys]
        keys = [group_key(target, self._message(row)) for target in targets]
        return [_seen_key({**row, "pk": waiting_partition(key)}) for key in keys if key is not None]

    def _keyed_by_current_rule(self, rows: Sequence[Row]) -> list[Row]:
        """The rows that were keyed by today's `group_by`.

        A sender that has not been deployed yet still uses the old one. Its rows are posted to the
        reducer's queue, to be keyed again.
        """
        ours, kept = name_of_key(self.heads.queue), []
        for row in rows:
            if loads(row["about"]).get("by", ours) == ours:
                kept.append(row)
            else:
                self.runtime.sender.post(self.heads.queue, self._message(row))
                self.table.delete(key_of(row))
        return kept

    def _place(self, inbox: str, current: _Current, rows: Sequence[Row]) -> bool:
        """Make some progress with the first rows. False if someone else changed the group."""
        head = current.head
        if not rows:
            return True
        if head and self.heads.is_of_old_rule(head):
            head = None
        if head and head["state"] != OPEN:
            if self.config.late != "reopen" and inbox != waiting_partition(NO_CHAIN):
                for row in rows:
                    self.late(self._message(row))
                    self.table.delete(key_of(row))
                return True
            head = None
        is_new = head is None
        head = head or self._first_head(inbox, rows[0])
        total = head["total"]
        goal = self.config.count or MAX_ITEMS
        room_in_page = self.sizes.page_items - total % self.sizes.page_items
        rows = rows[: min(goal - total, room_in_page)]
        if self.heads.closes_by_time(head):
            rows, head = self._in_time(head, rows)
        if not rows:
            self.heads.close_unless_put_off(head)
            return True
        closes = total + len(rows) == goal
        if self.config.strategy == "when":
            verdict = self._judge(head, rows[0])
            if verdict is None:
                return True
            closes = verdict
        return self._commit(inbox, current, head, is_new, rows, closes)

    def _in_time(self, head: Row, rows: Sequence[Row]) -> tuple[Sequence[Row], Row]:
        """The rows that came before the group was due, and the head as they would leave it."""
        for number, row in enumerate(rows):
            if row["at"] > head["due"] * 1000:
                return rows[:number], head
            if "latest_due" in head:
                quiet_at = math.ceil(row["at"] / 1000) + self.config.window * 1000
                head = head | {"due": min(max(head["due"], quiet_at), head["latest_due"])}
        return rows, head

    def _first_head(self, inbox: str, row: Row) -> Row:
        cloud, config = self.runtime.cloud, self.config
        group, own = cloud.token(), {"total": 0, "rule": self.heads.rule}
        if config.strategy == "quiet":
            own["latest_due"] = math.ceil(row["at"] / 1000) + config.deadline * 1000
        if config.window:
            due = row["at"] / 1e6 + config.window + config.jitter * cloud.chance()
        else:
            due = cloud.now() + config.deadline
        about = {**loads(row["about"]), "inbox": inbox}
        key = dict(zip(("pk", "sk"), head_key(group), strict=True))
        return {**self.heads.new(group, about, due), **key, **own}

    def _commit(
        self,
        inbox: str,
        current: _Current,
        head: Row,
        is_new: bool,
        rows: Sequence[Row],
        closes: bool,
    ) -> bool:
        table, group, total = self.table, group_of(head), head["total"]
        changes = {"total": total + len(rows), "state": CLOSING if closes else OPEN}
        if "latest_due" in head:
            changes["due"] = head["due"]
        lasting = {"expires": self.heads.new_expiry()}
        if is_new:
            writes = [
                table.putting(key_of(head), head | changes),
                table.updating(
                    pointer_key(inbox),
                    values={"group": group, **lasting},
                    expect={"group": current.pointer},
                ),
            ]
        else:
            unchanged = {"state": OPEN, "total": total}
            writes = [table.updating(key_of(head), values=changes, expect=unchanged)]
        entries = [
            pages.entries_of(row)[0]._replace(position=position)
            for position, row in enumerate(rows, total)
        ]
        members = {"entries": dumps(entries), **lasting}
        writes.append(table.putting(pages.row_key(self.table, group, total), members))
        for row in rows:
            given = {"given": dumps(sender) if (sender := _given_id(row)) else None}
            # A message that began after "taken_until" is new work with the same id. The row is kept
            # much longer, because a true duplicate can be held up for months.
            times = {"taken_until": row["expires"], "expires": row["expires"] + LONGEST_MEMORY}
            writes.append(table.updating(_seen_key(row), values={"v": FORMAT_1, **times, **given}))
            writes.append(table.deleting(key_of(row)))
        return table.transact(writes)

    def _message(self, row: Row) -> Message:
        about = loads(row["about"])
        payload = pages.entries_of(row)[0].payload(self.runtime.objects)
        return Message(
            about["chain"],
            about["id"],
            Payload(payload),
            hops=about["hops"],
            given_id=_given_id(row),
            began=_began(row),
        )

    def _judge(self, head: Row, row: Row) -> bool | None:
        """The condition's verdict; None if it failed or dropped the message."""
        runtime, message = self.runtime, self._message(row)
        try:
            verdict = self._ask(head, message)
        except Refused as error:
            verdict = Failure.of(error)
        if isinstance(verdict, Failure):
            tried = message.with_attempts(failed=row.get("attempts", 0))
            tried = tried.with_attempts(throttled=row.get("throttles", 0))
            verdict = self._condition.follow(tried, verdict)
            if isinstance(verdict, Later):
                again = verdict.message.attempts
                attempts = {"attempts": again.failed, "throttles": again.throttled}
                self.table.update(key_of(row), values=attempts, expect={"at": row["at"]})
                # The key's other messages wait behind this one, so the pause is short.
                runtime.cloud.sleep(min(verdict.seconds, _MAX_CONDITION_PAUSE))
                return None
            verdict = DROPPED
        if verdict == DROPPED:
            self.table.delete(key_of(row))
            return None
        return bool(verdict)

    def _ask(self, head: Row, message: Message) -> Any:
        if head["total"] >= MAX_STORED:
            raise Refused(f"the group holds {MAX_STORED:,} messages, the most that `When` allows")
        question = {"event": message.payload, "stored": self._earlier(head)}
        return ask(self.runtime, self.runtime.peers["condition"], message.with_payload(question))

    def _earlier(self, head: Row) -> list[Any]:
        """The group's payloads so far. Those that were read for the last verdict are kept."""
        group, total = group_of(head), head["total"]
        if self._stored[0] != group:
            self._stored = group, []
        stored = self._stored[1]
        while len(stored) < total:
            partition, start = pages.row_key(self.table, group, len(stored))
            entries = pages.merge(self.table.query(partition, start=start))
            if not entries:
                raise Refused("the group's earlier messages have expired")
            stored += [entry.payload(self.runtime.objects) for entry in entries]
        return stored[:total]


def _is_taken(seen: Row, row: Row) -> bool:
    """Whether the row's message counts as sent while its id was taken.

    A copy of the same sending counts from when its work began, however long it was held up. Any
    other counts from its arrival, because one long job may use an id again.
    """
    given, earlier = _given_id(row), _earlier_given_id(seen)
    is_a_copy = not (given and earlier) or given.sender == earlier.sender
    sent = _began(row) if is_a_copy else row["at"] // 10**6
    return bool(sent <= (seen.get("taken_until") or seen["expires"]))


def _earlier_given_id(seen: Row) -> GivenId | None:
    return GivenId(*loads(seen["given"])) if "given" in seen else None


def _began(row: Row) -> int:
    return int(loads(row["about"]).get("began") or row["at"] // 10**6)


def _given_id(row: Row) -> GivenId | None:
    given = loads(row["about"]).get("given")
    return GivenId(*given) if given else None


def _seen_key(row: Row) -> Key:
    return f"seen#{digest(row['pk'], row['sk'].partition('#')[2])}", "seen"
