"""A handler that steers its own retries, and an `on_error` that decides what follows the last."""

from collections import defaultdict
from functools import partial
from unittest.mock import patch

import fanfold
import pulumi_fanfold as ff
from fanfold.execution.failure_path import FailurePath
from fanfold_tools.memory.sandbox import EXITED
from simulation.checks import name_of
from simulation.script import ONLY_FAILURES, playing, require
from simulation.story import START, Sabotage, Scenario, Story, handler, sink

RETRIES, AFTER = 2, 400
WAYS = ("as scripted", "as scripted", "gives up", "is declined", "asks to wait", "crashes")
REMEDIES = ("fallback", "drop", "none")


class Declined(Exception):
    pass


class Recovery(Story):
    """Each message ends as a result, a fallback, a drop or a dead letter.

    A duplicate repeats an attempt, and a fault may use one up. So the promises about attempts are
    about their numbers, and hold only until a fault has struck.
    """

    def __init__(self, aws, as_list=False, in_order=False):
        super().__init__(aws)
        aws.expected_errors |= {"Declined", "Fail", "Retry"}
        self.in_order = in_order
        self.names = [f"c0/{number}" for number in range(self.random.randint(1, 6))]
        self.ways = {name: self.random.choice(WAYS) for name in self.names}
        self.remedies = {name: self.random.choice(REMEDIES) for name in self.names}
        self.ids = {}
        self.started = defaultdict(dict)  # when each attempt was first made, by name and number
        self.reported = set()
        payloads = [self.script.answer(name=name, key="k") for name in self.names]
        if as_list:
            self.send(0, "c0", {"name": "c0", "items": payloads})
        for number, payload in enumerate([] if as_list else payloads):
            self.send(number / 100, payload["name"], payload)

    @property
    def is_unharmed(self):
        return not self.aws.faults.harm.total()

    def settled(self):
        results = [each if isinstance(each, list) else [each] for each in self.aws.results()]
        return {each["name"]: each for some in results for each in some}

    def check_attempt(self, name, current, now):
        require(self.ids.setdefault(name, current.id) == current.id, f"{name} has two ids")
        self.started[name].setdefault(current.attempt, now)
        if self.in_order:
            ended = {*self.settled(), *self.script.dropped}
            ended |= {letter.chain for letter in self.letters + self.aws.dead_letters()}
            earlier = set(self.names[: self.names.index(name)])
            require(earlier <= ended, f"{name} overtook {earlier - ended}")
        if current.attempt == 1 or not self.is_unharmed:
            return
        require(current.attempt <= RETRIES + 1, f"{name} had attempt {current.attempt}")
        require(current.attempt - 1 in self.started[name], f"{name} skipped an attempt")
        if not self.script.is_mended:
            way, waited = self.ways[name], now - self.started[name][current.attempt - 1]
            require(way not in ("gives up", "is declined"), f"{name} {way}, and was retried")
            require(way != "asks to wait" or waited >= AFTER, f"{name} was retried too soon")

    def check_report(self, report, current):
        name = report["input"]["name"]
        require(report["input"] in self.script.answers[name], f"on_error got another {name}")
        require(self.ids.get(name, current.id) == current.id, f"on_error has another id for {name}")
        is_final = self.ways[name] in ("gives up", "is declined")
        is_due = name in self.started and (is_final or RETRIES + 1 in self.started[name])
        require(is_due or not self.is_unharmed, f"on_error ran while {name} had attempts left")
        self.reported.add(name)

    def at_rest(self, letters):
        settled, held = self.settled(), {letter.chain for letter in letters}
        for name in self.names:
            is_kept = name in settled or name in self.script.dropped or held & {name, "c0"}
            require(is_kept, f"{name} is lost")
        for name, result in settled.items():
            require(name in self.reported or "fallback" not in result, f"{name} fell back unasked")
        for letter in letters if self.is_unharmed else ():
            require(name_of(letter) in self.reported, f"on_error never heard of {letter}")


def items(event):
    return event["items"]


def attempt(event):
    script, name = playing(), event["name"]
    story, key = script.story, (str(script.sandbox.function), name)
    story.check_attempt(name, fanfold.current(), script.sandbox.now())
    way = "as scripted" if script.is_mended else story.ways[name]
    if way == "as scripted":
        script.meet(name, ("flaky", "broken", "hangs"))
        return event
    script.failures[key] += 1
    if way == "crashes":  # the whole function, as when it runs out of memory
        script.aws.faults.charge(script.sandbox.function)
        script.sandbox.crash(EXITED)
    if way == "asks to wait":
        raise fanfold.Retry(after=AFTER)
    script.final_failures.add(key)
    raise fanfold.Fail("no") if way == "gives up" else Declined


def recover(report):
    if report["step"] not in ("worker", "a"):  # faults have used up the attempts of another handler
        return None
    script, name = playing(), report["input"]["name"]
    script.story.check_report(report, fanfold.current())
    script.meet(name, ONLY_FAILURES)
    if script.story.remedies[name] == "drop":
        script.dropped.add(name)
        raise fanfold.Drop
    if script.story.remedies[name] == "fallback":
        return fanfold.Fallback({"name": name, "fallback": True})
    return None


def collect(event):
    return [{"name": each["name"]} for each in fanfold.members(event)]


def recovering(component, *arguments, story=Recovery, **options):
    def program():
        settings = {"retries": RETRIES, "never_retry": ["Declined"], **options}
        component(START, *arguments, on_error=handler(recover), to=sink(), **settings)

    return Scenario(program, story)


ATTEMPT, ITEMS = handler(attempt), handler(items)
_AS_LIST = partial(Recovery, as_list=True)

SCENARIOS = {
    "on_error, worker": recovering(ff.BufferedWorker, ATTEMPT),
    "on_error, fifo": recovering(
        ff.BufferedWorker,
        ATTEMPT,
        fifo=True,
        group_by="key",
        story=partial(Recovery, in_order=True),
    ),
    "on_error, pipeline": recovering(ff.ComposablePipeline, {"a": ATTEMPT}),
    "on_error, fan-out": recovering(ff.SprayFanout, ITEMS, ATTEMPT, story=_AS_LIST),
    "on_error, loop": recovering(
        ff.LoopingStateMachine, ATTEMPT, ITEMS, handler(collect), story=_AS_LIST
    ),
}


def _without_retry_after():
    decide = FailurePath.decide

    def at_once(self, message, failure):
        return decide(self, message, failure._replace(after=0))

    return patch.object(FailurePath, "decide", at_once)


SABOTAGE = {"retry-after": Sabotage(_without_retry_after, "on_error, worker", "too soon")}
