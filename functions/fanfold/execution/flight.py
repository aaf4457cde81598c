"""The calls that one invocation has under way together, for the setting `items_in_flight`.

A call that fails is charged the attempt only if nothing else can be to blame. When the process
crashes, or its event loop is blocked, nobody knows which call did it. So those that were under way
are made again alone, with no attempt used, and only the culprit fails a second time.
"""

import math
from itertools import count

from fanfold.contract.errors import Failed
from fanfold.contract.failure import Failure
from fanfold.contract.limits import HANDOVER_SECONDS
from fanfold.contract.message import Message
from fanfold.execution.awaiting import Answer, Request
from fanfold.execution.caller import GRACE_SECONDS, Caller
from fanfold.execution.child import Child
from fanfold.execution.handler import Handler, timed_out
from fanfold.execution.host import OutOfTime
from fanfold.execution.outcomes import Attempt, Later
from fanfold.execution.overlap import InProcess, OverlappingChild
from fanfold.execution.work import Work


class CallEnded(BaseException):
    """Cuts a wait short. It is no Exception, which would be taken for a message's failure."""


class Flight(Caller):
    """`call` still makes a call alone, and may be used while none is under way."""

    def __init__(self, work: Work) -> None:
        self._work = work
        self._calls: OverlappingChild | InProcess = InProcess(work, self._imported)
        self._numbers = count()
        self._under_way: dict[int, Request] = {}  # oldest first
        self._ended: dict[int, Attempt] = {}
        self._lone: int | None = None  # a call that has had the process to itself
        self._has_leftovers = False  # a call has timed out, and its threads may still be at work
        self._heard_at = 0.0
        self.has_many_chains = False
        super().__init__(work.runtime, work.call)

    def _new_child(self) -> Child:
        self._calls = OverlappingChild(self._work, self._imported, self._import, self._attempt)
        return self._calls

    def _imported(self) -> Handler:
        assert self._handler
        return self._handler

    @property
    def has_room(self) -> bool:
        most = self._runtime.wiring.items_in_flight
        return len(self._under_way) < most and not self._has_leftovers

    def prepare(self) -> Failure | None:
        if self._under_way:
            return None
        return super().prepare() if self._child or self._handler else self._import()

    def start(self, message: Message) -> int:
        """Begin a call, and return the number under which `take_ended` will give its attempt."""
        runtime, now = self._runtime, self._runtime.cloud.now()
        seconds = min(runtime.wiring.timeout, self._time_left())
        request = Request(next(self._numbers), message, now, seconds)
        if not self._under_way:
            self._calls.open(self.has_many_chains)
        self._lone = None if self._under_way else request.number
        self._under_way[request.number] = request
        self._calls.start(request)
        while self._under_way and self._calls.is_sending:
            self._listen(math.inf)
        # A slot, or a look for a cancellation, is good only for now, so the call begins at once.
        if self._under_way and (runtime.wiring.rate or runtime.runs.covers(message)):
            self._listen(now)
        return request.number

    def take_ended(self, *, waits: bool) -> dict[int, Attempt]:
        """The calls that have ended since the last time. With `waits`, there is at least one."""
        if waits:
            self._wait(math.inf)
        elif self._runtime.wiring.rate:  # many messages may be refused a slot before one starts
            self._wait(self._runtime.cloud.now())
        ended, self._ended = self._ended, {}
        return ended

    def sleep(self, seconds: float) -> None:
        """Sleep, but raise `CallEnded` if a call ends first, since it may have been throttled."""
        cloud = self._runtime.cloud
        if not (self._under_way or self._ended):
            return cloud.sleep(seconds)
        self._wait(cloud.now() + seconds)
        if self._ended:
            raise CallEnded

    def abandon(self) -> None:
        """The invocation has failed, so SQS will deliver its messages again."""
        if self._under_way:
            self._calls.abandon()
        self._under_way, self._ended, self._has_leftovers = {}, {}, False

    def _wait(self, until: float) -> None:
        while self._under_way and not self._ended and self._listen(until):
            pass

    def _listen(self, until: float) -> bool:
        """Take in what happens next. False if nothing has, by then."""
        now, oldest = self._runtime.cloud.now(), next(iter(self._under_way.values()))
        # The process times its own calls out. If it falls silent instead, it is blocked.
        heard_at = min(self._heard_at, now + self._runtime.remaining() - HANDOVER_SECONDS)
        limit = max(oldest.started + oldest.seconds, heard_at) + GRACE_SECONDS
        try:
            answers = self._calls.answers(max(min(until, limit) - now, 0))
        except Failed as crash:
            self._end_all(crash)
        except OutOfTime:
            self._end_all(timed_out(oldest.seconds))
        else:
            if answers is not None:
                self._take(answers)
            elif until < limit:
                return False
            else:
                self._end_all(timed_out(oldest.seconds))
        return True

    def _take(self, answers: list[Answer]) -> None:
        self._heard_at = self._runtime.cloud.now()
        for answer in answers:
            self._has_leftovers |= answer.has_timed_out
            self._end(answer)
        if not self._under_way:
            self._calls.close()
            if self._has_leftovers:
                self._calls.abandon()
            self._has_leftovers = False

    def _end_all(self, error: Exception) -> None:
        self._calls.abandon()
        self._has_leftovers = False
        failure, now = self._failure(error), self._runtime.cloud.now()
        for number in [*self._under_way]:
            self._end(Answer(number, failure, now, was_blocked=True))

    def _end(self, answer: Answer) -> None:
        number, message, started, _ = self._under_way.pop(answer.number)
        outcome = answer.outcome
        if answer.was_blocked and number != self._lone:
            outcome = Later(message.with_attempts(batch_limit=1))
        elif isinstance(outcome, Message) and not outcome.signal:
            self._runtime.host.completed(message)
        self._ended[number] = Attempt(message, outcome, answer.ended - started)
