"""A handler with a `rate`, which its invocations keep to between them."""

from functools import partial
from unittest.mock import patch

import fanfold
import pulumi_fanfold as ff
from fanfold.execution.rate_limiter import RateLimiter
from simulation.script import playing, require
from simulation.story import START, Sabotage, Scenario, Story, handler, sink


class Rated(Story):
    """Two lists, with a pause between them in which no turns may be saved up."""

    def __init__(self, aws, rate):
        super().__init__(aws)
        self.rate, self.calls, self.done, self.names = rate, [], set(), {}
        for chain, seconds in ("c0", 0), ("c1", self.random.choice((0, 20, 1000))):
            self.names[chain] = [f"{chain}/{n}" for n in range(self.random.randint(1, 10))]
            items = [self.script.answer(name=name) for name in self.names[chain]]
            self.send(seconds, chain, {"name": chain, "items": items})

    def at_rest(self, letters):
        # Over any period, the calls exceed the rate by at most one second's worth, or one call.
        calls, allowance = sorted(self.calls), max(self.rate, 1)
        for first, start in enumerate(calls):
            for count, end in enumerate(calls[first:], 1):
                is_kept = count <= self.rate * (end - start) + allowance + 1e-3
                require(is_kept, f"{count} calls in {end - start:.3f} s break the rate")
        for chain in self.names.keys() - {letter.chain for letter in letters}:
            lost = set(self.names[chain]) - self.done
            require(not lost, f"{lost} are lost")


def items(event):
    return event["items"]


def call(event):
    script, name = playing(), event["name"]
    script.story.calls.append(script.sandbox.now())
    used = script.failures[str(script.sandbox.function), name] + script.aws.faults.harm.total()
    require(fanfold.current().attempt <= used + 1, f"waiting used one of {name}'s attempts")
    script.meet(name, ("flaky", "broken", "hangs"))
    script.story.done.add(name)


def rated(make, rate, per_second):
    return Scenario(
        lambda: make(ff.Handler(handler(call), rate=rate)), partial(Rated, rate=per_second)
    )


def fan_out(worker):
    ff.SprayFanout(START, handler(items), worker, to=sink())


def pipeline(step):
    ff.SprayFanout(START, handler(items), to=ff.ComposablePipeline("steps", {"a": step}))


def loop(worker):
    ff.LoopingStateMachine(START, worker, handler(items), items_per_step=3)


SCENARIOS = {
    "rate, fan-out": rated(fan_out, "3/s", 3),
    "rate, slow fan-out": rated(fan_out, "1/m", 1 / 60),
    "rate, pipeline": rated(pipeline, "1/s", 1),
    "rate, loop": rated(loop, "30/m", 0.5),
}


def _without_losing_missed_slots():
    make = RateLimiter.__init__

    def keep_them(self, runtime):
        make(self, runtime)
        self._slack = 100

    return patch.object(RateLimiter, "__init__", keep_them)


SABOTAGE = {
    "missed-slots": Sabotage(_without_losing_missed_slots, "rate, fan-out", "break the rate")
}
