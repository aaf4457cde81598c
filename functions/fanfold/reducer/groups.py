"""What every strategy shares: a group's head row, its timer, and closing it once.

A group goes from open to closing to emitted, and never back. Only once it is closing are its
pages frozen, which saves each to the bucket for good. A result that arrives after that still
counts if it reached the frozen page, and otherwise it is late.
Every step can be repeated, and whoever finds a group closing finishes the job.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

from fanfold.aws.table import Key, Row, Table, key_of
from fanfold.contract.codec import digest, dumps, loads
from fanfold.contract.configs import JoinConfig
from fanfold.contract.errors import Refused
from fanfold.contract.limits import SQS_MAX_DELAY
from fanfold.contract.message import DROPPED, FAILED, Message, Scope
from fanfold.contract.storage import HEAD_ROWS, OPEN_INDEX
from fanfold.contract.tasks import Freeze, Notice, Rescan, Task, Tend, with_task
from fanfold.delivery.timers import Timers
from fanfold.execution.outcomes import Failure
from fanfold.execution.runtime import Runtime
from fanfold.gathered import pages, reduced

OPEN, CLOSING, EMITTED = "open", "closing", "emitted"
# A timer goes off at least this long before its group expires.
_LAST_CALL_SECONDS = 6 * 3600


def head_key(group: str) -> Key:
    return HEAD_ROWS + group, "head"


def group_of(head: Row) -> str:
    return str(head["pk"].removeprefix(HEAD_ROWS))


def _tally_name(section: range) -> str:
    return f"tally_{section.start}_{section.stop}"


class Groups(ABC):
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.config: JoinConfig[str, Any] = runtime.config(JoinConfig)
        self.sizes = runtime.cloud.sizes
        self.queue = runtime.peers["queue"]
        self.handler = runtime.peers["handler"]
        self.table = Table(runtime.cloud, self.queue.table)
        self._timers = Timers(runtime, self.config.schedule_group, self.config.schedule_role)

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
        for subject, its_rows in self._by_subject(rows).items():
            try:
                self.notice_subject(subject, its_rows)
            except Exception as error:
                again = Message(loads(its_rows[0]["about"])["chain"], subject)
                self.runtime.log(again, 0, outcome="failed", error=Failure.of(error).kind)
                task = Notice([key_of(row) for row in its_rows])
                self.runtime.sender.post(self.queue, with_task(again, task))

    def perform(self, task: Task) -> None:
        match task:
            case Rescan(after):
                self._rescan(after)
            case Notice(keys):
                rows = [row for pk, sk in keys if (row := self.table.get((pk, sk)))]
                # A keyed message that has been placed since has left no row, but may leave work.
                subject = self.subject_of({"pk": keys[0][0]})
                self.notice_subject(subject, rows)
            case Freeze():
                self._freeze_section(task)
            case Tend():
                self._tend(task)
            case _:
                raise Refused(f"_fanfold.task is not a reducer's: {type(task).__name__}")

    def later(self, head: Row, task: Task) -> None:
        self.runtime.sender.post(self.queue, with_task(self._about(head), task))

    def _by_subject(self, rows: Sequence[Row]) -> dict[str, list[Row]]:
        by_subject = defaultdict(list)
        for row in rows:
            by_subject[self.subject_of(row)].append(row)
        return by_subject

    def _head(self, group: str) -> Row:
        head = self.table.get(head_key(group))
        # Redrives can put a deadline off for longer than the rows are kept.
        if head is None or (head["state"] == OPEN and head["expires"] <= self.runtime.cloud.now()):
            raise Refused("the group has expired with its members, and can no longer be closed")
        return head

    def _tend(self, task: Tend) -> None:
        head = self._head(task.group)
        if task.do == "abandon" or self.is_cancelled(head, afresh=True):
            head = self.close(head, abandoned=1)
        if head["state"] == OPEN:
            if (caught_up := self.catch_up(head, task)) is None:
                return
            head = caught_up
        if head["state"] == OPEN:
            match task.do:
                case "extend":
                    head = self._extend(head)
                case "watch":
                    self._watch_run(head)
                case "time out":
                    head = self._time_out(head)
                case "close":
                    head = self.close(head)
        self.settle(head)

    def is_cancelled(self, head: Row, *, afresh: bool = False) -> bool:
        return self.runtime.runs.is_cancelled(loads(head["about"])["chain"], afresh=afresh)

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

    def close(self, head: Row, **more: int) -> Row:
        key = key_of(head)
        closed = self.table.update(key, values={"state": CLOSING, **more}, expect={"state": OPEN})
        return closed or self.table.get(key) or head

    def settle(self, head: Row) -> None:
        """Make sure that an open group has its timer, and a closing one is emitted."""
        if head["state"] == CLOSING:
            self._finish(head)
        elif head["state"] == OPEN and "timer" not in head:
            self._start_timer(head)
            self._watch_run(head)
            self._update_if_open(head, timer=1)

    def report_failure(self, head: Row, error: str) -> None:
        """Tell an outer `All` that tolerates failures that this group stays open."""
        cause = f"{self.runtime.wiring.component}: {error}"
        self.runtime.sender.send([self.handler], [self._about(head).ended(FAILED, cause)])

    def unmatched(self, message: Message, error: str) -> None:
        queue = self.runtime.peers["unmatched"]
        self.runtime.dead_letter(message, error, queue=queue, function="unmatched")

    def late(self, message: Message) -> None:
        if self.config.late == "dismiss":
            self.runtime.count_metric("LateMessages")
        elif not self.runtime.runs.is_cancelled(message.chain, afresh=True):
            self.unmatched(
                message,
                "Late: the message's group had closed, so a redrive cannot add it. "
                "Discard it with `fanfold dlq drop`, or set late='dismiss'.",
            )

    def _about(self, head: Row) -> Message:
        """A message that stands for the whole group, in the scopes around it."""
        about = loads(head["about"])
        scopes = tuple(Scope(*scope) for scope in about.get("scopes", ())[:-1])
        return Message(about["chain"], group_of(head), scopes=scopes, hops=about["hops"])

    def _finish(self, head: Row) -> None:
        sections = self.sizes.sections(head["total"])
        if "abandoned" in head:
            self.runtime.log(self._about(head)._replace(scopes=()), 0, outcome="abandoned")
            self.runtime.sender.send([self.handler], [self._about(head).ended(DROPPED)])
        elif len(sections) <= 1:
            self._emit(head, self._freeze(head, range(self.sizes.page_count(head["total"]))))
        elif tally := self._whole_tally(head):
            self._emit(head, tally)
        else:
            for section in sections:
                if _tally_name(section) not in head:
                    self.later(head, Freeze(group_of(head), [section.start, section.stop]))
            return
        self.table.update(key_of(head), values={"state": EMITTED, OPEN_INDEX: None})

    def _freeze(self, head: Row, section: range) -> pages.Tally:
        tally, total = pages.Tally(section.start), head["total"]
        for page in section:
            frozen = pages.freeze(self.table, self.runtime.objects, group_of(head), page)
            tally = tally.plus(frozen, len(self.sizes.positions(page, total)))
        return tally

    def _freeze_section(self, task: Freeze) -> None:
        """Each section adds its tally to the head, so the last one finds all of them there."""
        head: Row | None = self._head(task.closing)
        section = range(*task.pages)
        if head and head["state"] == CLOSING and _tally_name(section) not in head:
            tally = {_tally_name(section): dumps(self._freeze(head, section))}
            head = self.table.update(key_of(head), values=tally, expect={"state": CLOSING})
        if head and self._whole_tally(head):
            self.settle(head)

    def _whole_tally(self, head: Row) -> pages.Tally | None:
        names = [_tally_name(section) for section in self.sizes.sections(head["total"])]
        if not all(name in head for name in names):
            return None
        return reduce(pages.Tally.then, (pages.Tally(*loads(head[name])) for name in names))

    def _emit(self, head: Row, tally: pages.Tally) -> None:
        runtime, group, total = self.runtime, group_of(head), head["total"]
        message, started = self._about(head), runtime.cloud.now()
        event = reduced.build(
            runtime.objects, runtime.wiring.component, message.chain, group, total, tally
        )
        runtime.sender.post(self.handler, message._replace(payload=event))
        seconds = runtime.cloud.now() - started
        runtime.log(message._replace(scopes=()), seconds, outcome="closed", items=tally.members)

    def _extend(self, head: Row) -> Row:
        """Give an overdue group its whole deadline again, as far as its rows last."""
        due = self.runtime.cloud.now() + self.config.deadline
        due = min(due, head["expires"] - _LAST_CALL_SECONDS)
        head = self._update_if_open(head, due=int(due * 1000), overdue=None)
        self._start_timer(head)
        return head

    def _time_out(self, head: Row) -> Row:
        if self.runtime.cloud.now() < head["due"] / 1000:  # the timer has come early
            self._start_timer(head)
            return head
        choice = self.config.on_deadline
        if self.config.strategy == "window" or choice == "partial":
            return self.close(head)
        error = f"DeadlineExceeded: the group is still open, with {self.progress(head)}"
        if choice == "dismiss":
            self.runtime.count_metric("ExpiredGroups")
        else:
            group = group_of(head)
            letter = self._about(head)._replace(payload={"group": group}, scopes=())
            self.runtime.dead_letter(with_task(letter, Tend(group, "extend")), error)
        self.report_failure(head, error)
        # A run counts as failed while one of its groups is past its deadline.
        return self._update_if_open(head, overdue=dumps(error)) if self.queue.runs else head

    def _update_if_open(self, head: Row, **values: str | int | None) -> Row:
        return self.table.update(key_of(head), values=values, expect={"state": OPEN}) or head

    def _watch_run(self, head: Row) -> None:
        """Look now and then whether the run is cancelled, in case no item comes to say so."""
        now = self.runtime.cloud.now()
        # The pauses double, so that a group which is open for a year looks 16 times.
        due = now + max(SQS_MAX_DELAY, now - head["opened"])
        if self.queue.runs and due < head["expires"] - _LAST_CALL_SECONDS:
            task = Tend(group_of(head), "watch")
            self._timers.set(with_task(self._about(head), task), due)

    def _start_timer(self, head: Row) -> None:
        task = Tend(group_of(head), "time out")
        self._timers.set(with_task(self._about(head), task), head["due"] / 1000)

    def _rescan(self, after: Mapping[str, Any] | None) -> None:
        """The stream gave up on some records. The rows are still there, so read them all again."""
        rows, after = self.table.scan_page(after)
        self.notice([row for row in rows if "about" in row and pages.has_entries(row)])
        for row in rows:
            if row["pk"].startswith(HEAD_ROWS):
                self.settle(row)
        if after:
            name = digest(after)
            self.runtime.sender.post(self.queue, with_task(Message(name, name), Rescan(after)))
