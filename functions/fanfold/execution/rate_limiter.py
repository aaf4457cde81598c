"""Holds a handler to its `rate` for each key, across all of its invocations.

A key's row holds the time of the next slot that nobody has reserved. A slot may be used from its
time until a little after. One that is missed is lost, so that late calls cannot bunch up.

Only a slot allows a call. Where the rate does not limit how many invocations wait for one, a
message waits outside Lambda instead, with a place in its key's line (`rate_line.py`).
"""

import math
from bisect import insort
from collections.abc import Callable, Sequence
from contextlib import suppress

from fanfold.aws.table import Row
from fanfold.contract.errors import Refused
from fanfold.contract.failure import Failure
from fanfold.contract.message import Message
from fanfold.execution.charges import cost_of, key_of
from fanfold.execution.outcomes import Outcome
from fanfold.execution.rate_line import Line
from fanfold.execution.rate_table import BLOCKED, NEXT, Bounds, RateTable, time_in
from fanfold.execution.runtime import Runtime

# The bounds of how long after its time a slot may be used, in seconds.
_LEAST_SLACK, _MOST_SLACK = 0.1, 0.5
# SQS's delays are whole seconds, so a second's worth of messages leaves the line at once. Their
# slots begin _HEAD_START seconds in the past, so that most need not sleep in Lambda. The slack is
# _LEAST_TO_SPARE longer, so that the first slot can still be used.
_HEAD_START, _LEAST_TO_SPARE = 0.65, 0.15
# Slots are reserved in bulk for about this long, without a line and with one.
_BULK_SECONDS, _BULK_SECONDS_IN_LINE = 2, 1
# With a line, these are the seconds that a message may sleep in Lambda: a new one, one that has
# waited in the line, and any message at most.
_NEW_WAIT, _DUE_WAIT, _LONGEST_WAIT = 0.25, 1, 5
# This long before its slot, a message is checked for cancellation and age. The check may be slow,
# and must not make it miss the slot.
_LAST_LOOK_SECONDS = 0.5
# Before a call, the key's row is read again for a block, unless it was read this recently.
_TRUST_SECONDS = 0.7
# A loop waits in Step Functions. Wake it this early, to allow for a cold start.
_EARLY_SECONDS = 2
# No slot is reserved further ahead, so that a change of rate soon takes effect.
_HORIZON_SECONDS = 900


class RateLimiter:
    def __init__(self, runtime: Runtime) -> None:
        # `items_in_flight` replaces this with a sleep that may raise. The slot is then kept for the
        # next wait.
        self.sleep: Callable[[float], None] = runtime.cloud.sleep
        self._wiring = wiring = runtime.wiring
        self._runtime = runtime
        self._cloud = runtime.cloud
        self._table = RateTable(runtime)
        is_lined = bool(wiring.rate_by or wiring.rate_cost)
        self.line = Line(runtime, self._table, self._seconds_for) if is_lined else None
        # The slack lets calls bunch up, and they may exceed the rate by one second's worth, or by
        # one call. A low rate has too little room for that, so its slots are padded further apart
        # instead.
        free_slack = max(wiring.rate - 1, 0) / wiring.rate
        most_slack = _HEAD_START + _LEAST_TO_SPARE if is_lined else _MOST_SLACK
        self._slack = min(max(free_slack, _LEAST_SLACK), most_slack)
        self._head_start = max(self._slack - _LEAST_TO_SPARE, 0) if is_lined else 0
        self._padding = max(self._slack - free_slack, 0)
        # The slots that this sandbox holds, earliest first, with their key and their length.
        self._slots: list[float] = []
        self._key, self._gap = "", 0.0
        self._call_seconds: float | None = None  # how long the last call took

    def wait_for_slot(
        self,
        call: Sequence[Message],
        calls_ahead: int = 1,
        has_lapsed: Callable[[], bool] = lambda: False,
        *,
        may_linger: bool = False,
    ) -> bool:
        """Sleep until a slot comes. False if none comes in time, or the call has lapsed.

        The messages have one key. `may_linger` says that a wait in Lambda holds up no other.
        """
        self._switch_to_key_of(call)
        # A second is kept back, so that a slot that is used late leaves the handler all its time.
        latest = last = self._cloud.now() + max(self._runtime.spare_seconds() - 1, 0)
        row = None
        if self.line:
            is_new = not any(map(_has_waited, call))
            patience = _NEW_WAIT if is_new else min(max(2 * self._gap, _DUE_WAIT), _LONGEST_WAIT)
            patience = _LONGEST_WAIT if may_linger else patience
            if is_new and not self._slots:
                row = self.line.row_if_shorter(self._key, patience)
                if row is None:
                    return False
            latest = min(self._cloud.now() + patience, last)
        while (slot := self._next_slot(calls_ahead, latest, row)) <= last:
            row = None
            self._sleep_until(slot - _LAST_LOOK_SECONDS)
            if has_lapsed():
                return False
            if self._is_blocked_at(slot):
                continue
            self._sleep_until(slot)
            if self._cloud.now() <= slot + self._slack:
                del self._slots[0]
                return True
        if not self.line:  # returning at once would only churn through the queue's backlog
            self._sleep_until(last + 1)
        return False

    def put_off(self, item: Message, reserved: float | None) -> tuple[int, float | None]:
        """Reserve a slot for a loop, which waits in Step Functions. Return (seconds, slot).

        The loop passes that slot back as `reserved`. With 0 seconds, it can make its attempt now.
        """
        try:
            self._switch_to_key_of([item])
        except Refused:  # the attempt will fail for the same reason
            return 0, None
        if reserved:
            insort(self._slots, reserved)
        slot = self._next_slot(1, self._cloud.now() + _HORIZON_SECONDS)
        if slot == math.inf:
            return int(_HORIZON_SECONDS * (1 + self._cloud.chance()) / 2), None
        seconds = int(slot - self._cloud.now() - _EARLY_SECONDS)
        return (seconds, self._slots.pop(0)) if seconds > _EARLY_SECONDS else (0, None)

    def note_call(
        self, call: Sequence[Message], seconds: float, answer: list[Outcome] | Failure
    ) -> None:
        """Learn from a call that has ended."""
        self._call_seconds, now = seconds, self._cloud.now()
        outcomes = answer if isinstance(answer, list) else [answer]
        failures = [each for each in outcomes if isinstance(each, Failure)]
        if waits := [each.least_wait(now) for each in failures if each.is_api_throttle]:
            self._switch_to_key_of(call)
            self._slots.clear()
            # If this fails, the next call is throttled too, and tries again.
            with suppress(Exception):
                self._table.block(self._key, max(waits), self._gap)

    def _seconds_for(self, call: Sequence[Message]) -> float:
        return cost_of(self._wiring, call) / self._wiring.rate + self._padding

    def _switch_to_key_of(self, call: Sequence[Message]) -> None:
        wanted = key_of(self._wiring, call[0]), self._seconds_for(call)
        if wanted != (self._key, self._gap):
            (self._key, self._gap), self._slots = wanted, []
        self._drop_missed_slots()

    def _sleep_until(self, time: float) -> None:
        if (seconds := time - self._cloud.now()) > 0:
            self.sleep(seconds)

    def _is_blocked_at(self, slot: float) -> bool:
        row = self._table.last_seen(self._key)
        # A plain rate whose handler has never been throttled does not pay for this look.
        if self.line or BLOCKED in row:
            trusted = max(slot, self._cloud.now()) - _TRUST_SECONDS
            row = self._table.read(self._key, unless_seen_after=trusted)
        return slot < time_in(row, BLOCKED)

    def _drop_missed_slots(self) -> None:
        blocked = time_in(self._table.last_seen(self._key), BLOCKED)
        while self._slots and self._slots[0] < max(self._cloud.now() - self._slack, blocked):
            del self._slots[0]

    def _next_slot(self, calls_ahead: int, latest: float, row: Row | None = None) -> float:
        """The time of this sandbox's next slot, which it reserves if it holds none.

        It is infinity if other sandboxes hold every slot until `latest`.
        """
        self._drop_missed_slots()
        while not self._slots:
            count = self._slots_to_reserve(calls_ahead)
            earliest = self._cloud.now() - self._head_start
            bounds = Bounds(earliest, latest, leeway=(self._slack - self._head_start) / 2)
            first = self._table.take(self._key, NEXT, count * self._gap, bounds, row)
            if first is None:
                return math.inf
            self._slots, row = [first + number * self._gap for number in range(count)], None
            self._drop_missed_slots()
            if not self._slots:
                self.sleep(0)  # a slow table can keep this going, while calls in flight end
        return self._slots[0]

    def _slots_to_reserve(self, calls_ahead: int) -> int:
        """How many slots in a row this handler is quick enough to use."""
        if self._call_seconds is None or self._wiring.rate_cost:
            return 1
        seconds = _BULK_SECONDS_IN_LINE if self.line else _BULK_SECONDS
        most = min(calls_ahead, 1 + int(seconds / self._gap))
        falling_behind = self._call_seconds - self._gap
        if falling_behind > 0:
            most = min(most, 1 + int((self._slack - self._head_start) / 2 / falling_behind))
        return most


def _has_waited(message: Message) -> bool:
    """A retry does not go to the end of the line again."""
    attempts = message.attempts
    return bool(attempts.place or attempts.failed or attempts.throttled)
