"""What every strategy shares: a group's head row, its timer, and closing it once.

A group goes from open to closing to emitted, and never back. Only once it is closing are its
pages frozen, so a row is either in its frozen page or seen by the stream to have missed it.
Every step can be repeated, and whoever finds a group closing finishes the job.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from fanfold.aws.table import Key, Row, Table, key_of
from fanfold.contract.codec import digest, dumps, loads
from fanfold.contract.errors import Refused, error_code
from fanfold.contract.limits import SQS_MAX_DELAY
from fanfold.contract.message import FAILED, Message, Scope
from fanfold.contract.storage import HEAD_ROWS, OPEN_INDEX
from fanfold.execution.runtime import Runtime
from fanfold.gathered import pages, reduced

OPEN, CLOSING, EMITTED = "open", "closing", "emitted"
# A timer goes off at least this long before its group expires.
_LAST_CALL_SECONDS = 6 * 3600


def head_key(group: str) -> Key:
    return HEAD_ROWS + group, "head"


def group_of(head: Row) -> str:
    return str(head["pk"].removeprefix(HEAD_ROWS))


class Groups(ABC):
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.options = runtime.options
        self.sizes = runtime.cloud.sizes
        self.queue = runtime.peers["queue"]
        self.handler = runtime.peers["handler"]
        self.table = Table(runtime.cloud, self.queue.table)

    @abstractmethod
    def notice(self, rows: Sequence[Row]) -> None:
        """Act on rows that senders wrote. Seeing one again does no harm."""

    @abstractmethod
    def catch_up(self, head: Row, task: Mapping[str, Any]) -> Row | None:
        """Close the group if what has arrived completes it. None if `task` goes on later."""

    @abstractmethod
    def progress(self, head: Row) -> str:
        """How far an open group has come, in words."""

    def perform(self, task: Mapping[str, Any]) -> None:
        if "recover" in task:
            self._recover(task["recover"])
            return
        if "group" not in task:
            raise Refused(f"_fanfold.task is not a reducer's: {sorted(task)}")
        head = self.table.get(head_key(task["group"]))
        # Redrives can put a deadline off for longer than the rows are kept.
        if head is None or (head["state"] == OPEN and head["expires"] <= self.runtime.cloud.now()):
            raise Refused("the group has expired with its members, and can no longer be closed")
        if head["state"] == OPEN and (head := self.catch_up(head, task)) is None:
            return
        if head["state"] == OPEN and task["do"] == "extend":
            due = self.runtime.cloud.now() + self.options["deadline"]
            last = head["expires"] - _LAST_CALL_SECONDS
            self._start_timer(head, min(due, last), self.runtime.cloud.token())
        elif head["state"] == OPEN and task["do"] == "time out":
            head = self._time_out(head)
        self.settle(head)

    def later(self, head: Row, task: Mapping[str, Any]) -> None:
        self.runtime.sender.post(self.queue, self._about(head)._replace(task=task))

    def new_head(self, group: str, about: Mapping[str, Any], due: float) -> Row:
        now = int(self.runtime.cloud.now())
        return {
            "state": OPEN,
            OPEN_INDEX: group,
            "about": dumps(about),
            "opened": now,
            "due": int(due * 1000),
            "expires": now + self.queue.keep,
        }

    def close(self, head: Row) -> Row:
        key = key_of(head)
        closed = self.table.update(key, values={"state": CLOSING}, expect={"state": OPEN})
        return closed or self.table.get(key) or head

    def settle(self, head: Row) -> None:
        """Make sure that an open group has its timer, and a closing one is emitted."""
        if head["state"] == CLOSING:
            self._finish(head)
        elif head["state"] == OPEN and "timer" not in head:
            self._start_timer(head, head["due"] / 1000, group_of(head))
            self.table.update(key_of(head), values={"timer": 1}, expect={"state": OPEN})

    def report_failure(self, head: Row, error: str) -> None:
        """Tell an outer `All` that this group stays open, if it tolerates failures."""
        message = self._about(head)
        marker = message.mark(FAILED, f"{self.runtime.wiring.component}: {error}")
        self.runtime.sender.send([self.handler], [message._replace(marker=marker)])

    def unmatched(self, message: Message, error: str) -> None:
        self.runtime.dead_letter(message, error, queue="unmatched", function="unmatched")

    def late(self, message: Message) -> None:
        if self.options["late"] == "dismiss":
            self._count("LateMessages")
        else:
            self.unmatched(message, "Late: the message's group had closed")

    def _about(self, head: Row) -> Message:
        about = loads(head["about"])
        scopes = tuple(Scope(*scope) for scope in about.get("scopes", ())[:-1])
        return Message(about["chain"], group_of(head), scopes=scopes, hops=about["hops"])

    def _finish(self, head: Row) -> None:
        runtime, group, total = self.runtime, group_of(head), head["total"]
        tally = pages.Tally(*loads(head.get("tally", "[]")))
        remaining = range(tally.pages, self.sizes.page_count(total))
        for page in remaining[: self.sizes.pages_at_a_time]:
            frozen = pages.freeze(self.table, runtime.objects, group, page)
            tally = tally.plus(frozen, len(self.sizes.positions(page, total)))
        if len(remaining) > self.sizes.pages_at_a_time:
            # If another closer has moved the tally on, it may have crashed just after: go on too.
            unchanged = {"tally": head.get("tally")}
            self.table.update(key_of(head), values={"tally": dumps(tally)}, expect=unchanged)
            self.later(head, {"do": "finish", "group": group})
            return
        message = self._about(head)
        with runtime.logging(message._replace(scopes=())) as line:
            line |= {"outcome": "closed", "items": tally.members}
            event = reduced.build(
                runtime.objects, runtime.wiring.component, message.chain, group, total, tally
            )
            runtime.sender.post(self.handler, message._replace(payload=event))
        self.table.update(key_of(head), values={"state": EMITTED, OPEN_INDEX: None})

    def _time_out(self, head: Row) -> Row:
        choice = self.options["on_deadline"]
        if self.options["strategy"] == "window" or choice == "partial":
            return self.close(head)
        error = f"DeadlineExceeded: the group is still open, with {self.progress(head)}"
        if choice == "dismiss":
            self._count("ExpiredGroups")
        else:
            group = group_of(head)
            letter = self._about(head)._replace(
                payload={"group": group}, scopes=(), task={"do": "extend", "group": group}
            )
            self.runtime.dead_letter(letter, error)
        self.report_failure(head, error)
        return head

    def _start_timer(self, head: Row, due: float, name: str) -> None:
        runtime = self.runtime
        timer = self._about(head)._replace(task={"do": "time out", "group": group_of(head)})
        delay = max(0, math.ceil(due - runtime.cloud.now()))
        if delay <= SQS_MAX_DELAY:
            runtime.sender.post(self.queue, timer, delay)
            return
        try:
            runtime.cloud.client("scheduler").create_schedule(
                Name=digest(name),
                GroupName=self.options["schedule_group"],
                ScheduleExpression=f"at({datetime.fromtimestamp(math.ceil(due), UTC):%FT%T})",
                FlexibleTimeWindow={"Mode": "OFF"},
                ActionAfterCompletion="DELETE",
                Target={
                    "Arn": self.queue.arn,
                    "RoleArn": self.options["schedule_role"],
                    "Input": runtime.sender.body(self.queue, timer),
                    "DeadLetterConfig": {"Arn": runtime.peers["dlq"].arn},
                },
            )
        except Exception as error:
            if error_code(error) != "ConflictException":
                raise

    def _recover(self, after: Row | None) -> None:
        """The stream gave up on some records. The rows are still there, so read them all again."""
        rows, after = self.table.scan_page(after)
        self.notice([row for row in rows if "about" in row and "entries" in row])
        for row in rows:
            if row["pk"].startswith(HEAD_ROWS):
                self.settle(row)
        if after:
            name = digest(after)
            self.runtime.sender.post(self.queue, Message(name, name, task={"recover": after}))

    def _count(self, metric: str) -> None:
        """CloudWatch makes a metric of a log line in this format."""
        definition = {
            "Namespace": "fanfold",
            "Dimensions": [["FunctionName"]],
            "Metrics": [{"Name": metric, "Unit": "Count"}],
        }
        now = int(self.runtime.cloud.now() * 1000)
        line = {
            "_aws": {"Timestamp": now, "CloudWatchMetrics": [definition]},
            "FunctionName": self.runtime.context.function_name,
            metric: 1,
        }
        self.runtime.cloud.log(dumps(line))
