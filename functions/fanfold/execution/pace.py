"""Holds a handler to its `rate`, across all of its invocations.

One row holds the time of the next turn that nobody has reserved. A turn may be used from its time
until a little after. One that is missed is lost, so that late calls cannot bunch up.
"""

from collections import deque

from fanfold.aws.table import Table
from fanfold.execution.outcomes import Failure
from fanfold.execution.runtime import Runtime

# For a caller who is waiting, and so cannot be put off.
NO_TURN = Failure("TooManyRequests: no turn came in time at the handler's rate")
_MICROSECONDS = 1_000_000
_LEAST_SLACK, _MOST_SLACK = 0.1, 0.5


class Pace:
    def __init__(self, runtime: Runtime) -> None:
        rate = runtime.wiring.rate
        self._runtime = runtime
        self._cloud = runtime.cloud
        self._table = Table(runtime.cloud, runtime.wiring.rate_table)
        self._key = f"rate#{runtime.wiring.function}", "next"
        # Calls may exceed the rate by one second's worth, or one call. That pays for the slack,
        # except at a low rate, where the turns must be further apart instead.
        free_slack = max(rate - 1, 0) / rate
        self._slack = min(max(free_slack, _LEAST_SLACK), _MOST_SLACK)
        self._gap = 1 / rate + max(self._slack - free_slack, 0)
        self._turns: deque[float] = deque()
        self._call_seconds: float | None = None  # how long the last call took

    def wait_for_turn(self, calls_ahead: int) -> bool:
        """Sleep until a turn comes. False if this invocation's time ran out first."""
        while True:
            now = self._cloud.now()
            while self._turns and self._turns[0] + self._slack < now:
                self._turns.popleft()
            if self._turns and self._turns[0] <= now:
                self._turns.popleft()
                return True
            spare = max(self._runtime.spare_seconds(), 0)
            if not self._turns and self._reserve(self._usable(calls_ahead), now + spare):
                continue
            if not self._turns or self._turns[0] > now + spare + self._slack:
                # Returning at once would only churn through the queue's backlog.
                self._cloud.sleep(spare)
                return False
            self._cloud.sleep(max(self._turns[0] - now, 0.001))

    def note_call(self, seconds: float) -> None:
        self._call_seconds = seconds

    def _usable(self, calls_ahead: int) -> int:
        """How many turns in a row this handler is quick enough to use, within a few seconds."""
        if self._call_seconds is None:
            return 1
        most = min(calls_ahead, 1 + int(2 / self._gap))
        falling_behind = self._call_seconds - self._gap
        if falling_behind > 0:
            most = min(most, 1 + int(self._slack / 2 / falling_behind))
        return max(most, 1)

    def _reserve(self, count: int, latest: float) -> bool:
        """False if every turn until `latest` is taken."""
        span, limit = int(count * self._gap * _MICROSECONDS) + 1, int(latest * _MICROSECONDS)
        row = self._table.update(self._key, add={"next": span}, at_most={"next": limit})
        if row is None:
            if (row := self._table.get(self._key)) is None:
                self._table.put_new(self._key, {"next": 0})
            return row is None or row["next"] <= limit
        first, now = (row["next"] - span) / _MICROSECONDS, self._cloud.now()
        if first + self._slack / 2 < now:
            # Nobody has called for a while. Whoever added last moves the row up to the present.
            present = {"next": int(now * _MICROSECONDS) + span}
            if self._table.update(self._key, values=present, expect={"next": row["next"]}):
                first = now
        self._turns.extend(first + number * self._gap for number in range(count))
        return True
