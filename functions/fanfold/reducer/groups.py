"""What every strategy shares: acting on new rows and on the reducer's own tasks."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from fanfold.aws.table import Row, key_of
from fanfold.contract.codec import digest, loads
from fanfold.contract.errors import Refused
from fanfold.contract.failure import Failure
from fanfold.contract.message import Body, Message
from fanfold.contract.storage import HEAD_ROWS
from fanfold.contract.tasks import Freeze, GroupAction, Notice, Renew, Rescan, Task
from fanfold.execution.failure_path import unmatched_path
from fanfold.execution.runtime import Runtime
from fanfold.gathered import pages
from fanfold.reducer.closing import Closer
from fanfold.reducer.deadlines import Deadlines
from fanfold.reducer.heads import BY_ITSELF, BY_OPERATOR, CLOSING, OPEN, Heads, in_run_of

_LATE = Failure(
    "Late",
    "the message's group had closed, so a redrive cannot add it. "
    "Discard it with `fanfold dlq drop`, or set late='dismiss'.",
)


class Groups(ABC):
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.sizes = runtime.cloud.sizes
        self.heads = heads = Heads(runtime)
        self.config, self.table = heads.config, heads.table
        self.closer, self.deadlines = Closer(heads), Deadlines(heads)
        self.unmatched = unmatched_path(runtime)

    @abstractmethod
    def subject_of(self, row: Row) -> str:
        """The group, or the key, that a new row belongs to. Its rows are noticed together."""

    @abstractmethod
    def notice_subject(self, subject: str, rows: Sequence[Row]) -> None:
        """Act on rows that senders wrote. Seeing one again does no harm."""

    @abstractmethod
    def catch_up(self, head: Row, task: Task) -> Row | None:
        """Close the group if what has arrived completes it. None if `task` goes on later."""

    @abstractmethod
    def progress(self, head: Row) -> str:
        """How far an open group has come, in words."""

    def notice(self, rows: Sequence[Row]) -> None:
        """A subject that fails is retried through the queue, so that it holds up no other."""
        by_subject = defaultdict(list)
        for row in rows:
            by_subject[self.subject_of(row)].append(row)
        for subject, its_rows in by_subject.items():
            try:
                self.notice_subject(subject, its_rows)
            except Exception as error:
                task = Notice([key_of(row) for row in its_rows])
                again = in_run_of(loads(its_rows[0]["about"]), subject, task)
                self.runtime.log(again, 0, outcome="failed", error=Failure.of(error).kind)
                self.runtime.sender.post(self.heads.queue, again)

    def perform(self, task: Body) -> None:
        match task:
            case Rescan(after):
                self._rescan(after)
            case Notice(keys):
                rows = [row for pk, sk in keys if (row := self.table.get((pk, sk)))]
                # A keyed message that has been placed since has left no row, but may leave work.
                self.notice_subject(self.subject_of({"pk": keys[0][0]}), rows)
            case Freeze():
                if head := self.closer.freeze_section(task):
                    self.settle(head)
            case Renew():
                self.deadlines.renew_section(task)
            case GroupAction():
                self._act(task)
            case _:
                raise Refused(f"_fanfold.task is not a reducer's: {type(task).__name__}")

    def settle(self, head: Row) -> None:
        """Make sure that an open group has its timers, and a closing one is emitted."""
        if head["state"] == CLOSING:
            self.closer.finish(head)
        elif head["state"] == OPEN:
            self.deadlines.attend(head)

    def late(self, message: Message) -> None:
        if self.config.late == "dismiss":
            self.runtime.count_metric("LateMessages")
        elif not self.runtime.runs.is_cancelled(message, afresh=True):
            self.unmatched.set_aside(message, _LATE)

    def _act(self, task: GroupAction) -> None:
        head = self.heads.read(task.group)
        if self.heads.is_cancelled(head, afresh=True):
            head = self.heads.close(head, abandoned=BY_ITSELF)
        elif task.do == "abandon":
            head = self.heads.close(head, abandoned=BY_OPERATOR)
        if head["state"] == OPEN:
            if (caught_up := self.catch_up(head, task)) is None:
                return
            head = caught_up
        if head["state"] == OPEN:
            match task.do:
                case "extend":
                    head = self.deadlines.extend(head)
                case "watch":
                    self.deadlines.watch_run(head)
                case "time out":
                    head = self.deadlines.time_out(head, self.progress(head))
                case "close":
                    head = self.heads.close(head)
        self.settle(head)

    def _rescan(self, after: Mapping[str, Any] | None) -> None:
        """Read a page of the table again, after Lambda gave up on some stream records."""
        rows, after = self.table.scan_page(after)
        self.notice([row for row in rows if "about" in row and pages.has_entries(row)])
        for row in rows:
            if row["pk"].startswith(HEAD_ROWS) and not self.heads.has_expired(row):
                self.settle(row)
        if after:
            name = digest(after)
            self.runtime.sender.post(self.heads.queue, Message(name, name, Rescan(after)))
