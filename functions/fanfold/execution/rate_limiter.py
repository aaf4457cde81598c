"""Holds a handler to its `rate`, across all of its invocations.

One row holds the time of the next slot that nobody has reserved. A slot may be used from its time
until a little after. One that is missed is lost, so that late calls cannot bunch up.
"""

import math
from bisect import insort
from collections.abc import Callable

from fanfold.aws.table import Table
from fanfold.execution.runtime import Runtime

_MICROSECONDS = 1_000_000
# The bounds of how long after its time a slot may be used, in seconds.
_LEAST_SLACK, _MOST_SLACK = 0.1, 0.5
# Slots are reserved in bulk for about this long.
_BULK_SECONDS = 2
# A message is looked at again this long before its slot, so that a slow look costs no slot.
_LAST_LOOK_SECONDS = 0.5
# A loop waits in Step Functions. Wake it this early, to allow for a cold start.
_EARLY_SECONDS = 2
# No slot is reserved further ahead, so that a change of rate soon takes effect.
_HORIZON_SECONDS = 900


class RateLimiter:
    def __init__(self, runtime: Runtime) -> None:
        rate = runtime.wiring.rate
        self._runtime = runtime
        self._cloud = runtime.cloud
        self._table = Table(runtime.cloud, runtime.wiring.rate_table)
        self._key = f"rate#{runtime.wiring.function}", "next"
        # Calls may exceed the rate by one second's worth, or one call. That pays for the slack,
        # except at a low rate, where the slots must be further apart instead.
        free_slack = max(rate - 1, 0) / rate
        self._slack = min(max(free_slack, _LEAST_SLACK), _MOST_SLACK)
        self._gap = 1 / rate + max(self._slack - free_slack, 0)
        self._slots: list[float] = []  # those that this sandbox holds, earliest first
        self._call_seconds: float | None = None  # how long the last call took

    def wait_for_slot(
        self, calls_ahead: int = 1, has_lapsed: Callable[[], bool] = lambda: False
    ) -> bool:
        """Sleep until a slot comes. False if the invocation's time ran out, or the call lapsed."""
        # A second is kept back, so that a slot that is used late leaves the handler all its time.
        latest = self._cloud.now() + max(self._runtime.spare_seconds() - 1, 0)
        while (slot := self._next_slot(calls_ahead, latest)) <= latest:
            self._sleep_until(slot - _LAST_LOOK_SECONDS)
            if has_lapsed():
                return False
            self._sleep_until(slot)
            if self._cloud.now() <= slot + self._slack:
                del self._slots[0]
                return True
        # Returning at once would only churn through the queue's backlog.
        self._sleep_until(latest + 1)
        return False

    def put_off(self, reserved: float | None) -> tuple[int, float | None]:
        """Reserve a slot for a loop, which waits in Step Functions. Return (seconds, slot).

        The loop passes that slot back as `reserved`. With 0 seconds, it can call the handler now.
        """
        if reserved:
            insort(self._slots, reserved)
        slot = self._next_slot(1, self._cloud.now() + _HORIZON_SECONDS)
        if slot == math.inf:
            return int(_HORIZON_SECONDS * (1 + self._cloud.chance()) / 2), None
        seconds = int(slot - self._cloud.now() - _EARLY_SECONDS)
        return (seconds, self._slots.pop(0)) if seconds > _EARLY_SECONDS else (0, None)

    def note_call(self, seconds: float) -> None:
        self._call_seconds = seconds

    def _sleep_until(self, time: float) -> None:
        if (seconds := time - self._cloud.now()) > 0:
            self._cloud.sleep(seconds)

    def _next_slot(self, calls_ahead: int, latest: float) -> float:
        """Infinity if this sandbox holds none, and others hold every one until `latest`."""
        while True:
            while self._slots and self._slots[0] + self._slack < self._cloud.now():
                del self._slots[0]
            if self._slots:
                return self._slots[0]
            if not self._reserve(self._usable(calls_ahead), latest):
                return math.inf

    def _usable(self, calls_ahead: int) -> int:
        """How many slots in a row this handler is quick enough to use."""
        if self._call_seconds is None:
            return 1
        most = min(calls_ahead, 1 + int(_BULK_SECONDS / self._gap))
        falling_behind = self._call_seconds - self._gap
        if falling_behind > 0:
            most = min(most, 1 + int(self._slack / 2 / falling_behind))
        return most

    def _reserve(self, count: int, latest: float) -> bool:
        """False if every slot until `latest` is taken."""
        span, limit = int(count * self._gap * _MICROSECONDS) + 1, int(latest * _MICROSECONDS)
        row = self._table.update(self._key, add={"next": span}, at_most={"next": limit})
        if row is None:
            if (row := self._table.get(self._key)) is None:
                self._table.put_new(self._key, {"next": 0})
            return row is None or row["next"] <= limit
        first, now = (row["next"] - span) / _MICROSECONDS, self._cloud.now()
        if first + self._slack / 2 < now:
            # Nobody has called for a while, so the row moves up to the present, unless someone
            # else has reserved a slot there meanwhile.
            present = int(now * _MICROSECONDS)
            is_free = {"next": max(row["next"], present)}
            if self._table.update(self._key, values={"next": present + span}, at_most=is_free):
                first = now
        self._slots += [first + number * self._gap for number in range(count)]
        return True
