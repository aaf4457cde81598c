"""The clock, chance, and whose turn it is. One seed decides everything."""

import heapq
import itertools
import random
from collections import Counter

from greenlet import getcurrent, greenlet

from fanfold.execution import current as handlers

START = 1_900_000_000.0
# Duplicates of duplicates would otherwise multiply without end.
_MOST_OF_A_KIND = 30
# These cost no message an attempt, so they never explain a dead letter.
HARMLESS = ("duplicate", "repeated call", "replay", "short page", "slow call", "unprocessed keys")
HARMFUL = (
    "conflict",
    "crash after",
    "crash before",
    "failed entry",
    "lost answer",
    "out of time",
    "stream gives up",
    "throttle",
    "waited too long",
)


class Violation(BaseException):
    """A broken promise. Not an Exception, which the runtime would catch and retry."""


def require(holds, complaint):
    if not holds:
        raise Violation(complaint)


class AwsError(Exception):
    def __init__(self, code):
        super().__init__(code)
        self.response = {"Error": {"Code": code}}


class World:
    def __init__(self, seed, trace=None, most_turns=200_000):
        self.random = random.Random(seed)
        self.now = START
        self.trace = trace
        self.rates = {}  # by kind of fault; with none, nothing goes wrong
        self.budget = 0  # harmful faults still to come
        self.victim = None  # a function that has more than its share
        self.latency = 0.0  # with none, an invocation is never interrupted
        self.lag = 1.0  # of a delivery
        self.faults = Counter()
        self.harm = Counter()  # by component
        self._most_turns = most_turns
        self._agenda = []
        self._order = itertools.count()
        self._work = 0

    def note(self, *words):
        if self.trace is not None:
            self.trace.append(f"{self.now - START:12.3f}  " + " ".join(map(str, words)))

    def token(self):
        return f"{self.random.getrandbits(128):032x}"

    def fault(self, kind, function=None, weight=1):
        """Whether to inject this fault now."""
        rate = self.rates.get(kind)
        if not rate or self.faults[kind] == _MOST_OF_A_KIND:
            return False
        harmful = kind in HARMFUL
        if harmful and function is self.victim:
            rate *= 8
        if self.random.random() >= rate * weight or (harmful and self.budget <= 0):
            return False
        if harmful:
            self.budget -= 1
            self.harm[function.wiring.component] += 1
        self.faults[kind] += 1
        self.note(f"FAULT {kind}", function or "")
        return True

    def delay(self):
        return self.random.random() * self.lag

    def later(self, seconds, action, *arguments, is_work=True):
        self._work += is_work
        entry = self.now + max(seconds, 0), next(self._order), is_work, action, arguments
        heapq.heappush(self._agenda, entry)

    def spawn(self, seconds, process, *arguments):
        """Start something that can `sleep`."""
        self.later(seconds, self._start, process, arguments)

    def _start(self, process, arguments):
        greenlet(process).switch(*arguments)

    def sleep(self, seconds):
        # On Lambda, each invocation has this global to itself.
        handling, handlers.handling = handlers.handling, None
        self.later(seconds, getcurrent().switch)
        getcurrent().parent.switch()
        handlers.handling = handling

    def run(self, seconds=0):
        """Let that much time pass, and go on until nothing is left but Scheduler's jobs."""
        end = self.now + seconds
        while self._agenda and (self._work or self._agenda[0][0] <= end):
            self.now, turn, is_work, action, arguments = heapq.heappop(self._agenda)
            require(turn < self._most_turns, "the work never ends")
            self._work -= is_work
            action(*arguments)
        self.now = max(self.now, end)
