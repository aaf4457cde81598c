"""The handlers of every scenario. They misbehave as a script says, and tell it what they saw.

A payload is named for its place: "c0" starts a chain, "c0/2" is its third item, and so on.
No two answers are alike, so a retry always answers differently.
"""

import itertools
from collections import Counter, defaultdict
from typing import NamedTuple

import fanfold

FATES = ("flaky", "broken", "hangs", "drops", "wavers")


class ScriptedError(Exception):
    pass


class Hang(BaseException):
    """Stands for a handler that never returns."""


class Emission(NamedTuple):
    component: str
    name: str
    event: dict
    members: list
    at: float


class Script:
    def __init__(self, world, trouble=0.0, lengths=(3,)):
        self.world = world
        self.trouble = trouble  # the share of payloads that a handler has trouble with
        self.lengths = lengths
        self.is_mended = False
        self.fates = {}
        self.failures = Counter()
        self.dropped = set()
        self.answers = defaultdict(list)
        self.lists = defaultdict(dict)  # lengths, by name and version
        self.emissions = []
        self.verdicts = set()
        self.on_start = lambda event, wiring: None
        self._serial = itertools.count()

    def meet(self, name, context, fates=FATES):
        """Take some time, then fail or drop if that is the payload's fate in this function."""
        random, key = self.world.random, (str(context.function), name)
        if key not in self.fates:
            self.fates[key] = random.choice(fates) if random.random() < self.trouble else "healthy"
        fate = self.fates[key]
        self.world.note(context, "handles", name, f"({fate})")
        context.sleep(random.random() * self.world.latency * 5)
        lasting = fate in ("broken", "hangs") and not self.is_mended
        if lasting or (fate == "flaky" and self.failures[key] < 2 and random.random() < 0.7):
            self.failures[key] += 1
            self.world.faults["handler fails"] += 1
            raise Hang if fate == "hangs" else ScriptedError(name)
        if fate == "drops" or (fate == "wavers" and random.random() < 0.5):
            self.dropped.add(name)
            self.world.faults["handler drops"] += 1
            raise fanfold.Drop

    def answer(self, **fields):
        padding = "x" * self.world.random.choice((0, 0, 0, 200, 2000))
        answer = {**fields, "serial": next(self._serial), "padding": padding}
        self.answers[answer["name"]].append(answer)
        return answer


def load(event, context):
    script, name = context.script, event["name"]
    script.meet(name, context, FATES if "/" in name else ("flaky", "flaky", "broken"))
    version = len(script.lists[name])
    script.lists[name][version] = length = script.world.random.choice(script.lengths)
    for index in range(length):
        yield script.answer(name=f"{name}/{index}", version=version)


def work(event, context):
    context.script.on_start(event, context.function.wiring)
    context.script.meet(event["name"], context)
    trail = [*event.get("trail", ()), context.function.wiring.function]
    if event.get("detour") == len(trail):
        fanfold.current().route.insert(0, "a")
    return context.script.answer(**{**event, "trail": trail})


def branch(event, context):
    current = fanfold.current()
    context.script.lists[event["name"]][0] = current.total
    return work({"name": f"{event['name']}/{current.index}", "version": 0}, context)


def count_down(event, context):
    script, left = context.script, event["left"]
    script.on_start(event, context.function.wiring)
    script.meet(event["name"], context, ("flaky", "broken", "hangs"))
    name = f"{fanfold.current().chain}/{len(event['history']) + 1}"
    return script.answer(name=name, left=left - 1, history=[*event["history"], event["serial"]])


def is_last(event, stored):
    # A condition is given no context.
    context = fanfold.execution.current.handling.runtime.context
    script = context.script
    script.meet(event["name"], context)
    verdict = script.world.random.random() < 0.3
    script.verdicts.add((event["serial"], tuple(each["serial"] for each in stored), verdict))
    return verdict


def gather(event, context):
    script, current = context.script, fanfold.current()
    name = current.chain if current.index is None else f"{current.chain}/{current.index}"
    members = list(fanfold.members(event))
    component = context.function.wiring.component
    script.emissions.append(Emission(component, name, event, members, script.world.now))
    script.world.note(context, "gathers", event["id"], [member["name"] for member in members])
    script.meet(event["id"], context, ("flaky", "flaky", "broken"))
    return script.answer(name=name, group=event["id"])


def report(event, context):
    context.script.world.note(context, "hears of", event["error"])


def plenty(event, context):
    """For the benchmark: items of 200 bytes as JSON."""
    for index in range(event["items"]):
        yield {"index": f"{index:07}", "text": "x" * 171}


def echo(event, context):
    return event


def count_in_order(event, context):
    count = 0
    for count, member in enumerate(fanfold.members(event), 1):
        assert int(member["index"]) == count - 1
    return {"count": count}
