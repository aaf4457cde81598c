"""`ff.Batch`, whose items share a call and still succeed or fail alone."""

from unittest.mock import patch

import fanfold
import pulumi_fanfold as ff
from fanfold.execution.runner import Runner
from fanfold_tools.memory.sandbox import EXITED
from simulation.checks import is_failure, is_stuck, name_of
from simulation.script import Hang, ScriptedError, playing, require
from simulation.story import START, Sabotage, Scenario, Story, handler, sink

BATCH_SIZE = 7
# What a bad row does to the call that it is in.
FLAWS = ("is refused", "is dropped", "raises", "raises", "hangs", "crashes")


class Rows(Story):
    """Rows for a database, which may be down for a while. A few of them are bad."""

    def __init__(self, aws):
        super().__init__(aws)
        self.names = [f"c0/{index}" for index in range(self.random.randint(1, 24))]
        bad = self.random.sample(self.names, min(len(self.names), self.random.randint(0, 2)))
        self.flaws = {name: self.random.choice(FLAWS) for name in bad}
        self.down_until = self.world.now + self.random.choice((0, 0, 5, 10_000))
        self.blamed = set()  # the rows that have failed with no other row to blame
        self.ids = {}
        self.send(0, "c0", {"name": "c0", "rows": [self.script.answer(name=n) for n in self.names]})

    def check_call(self, names, batch):
        require(len(names) == len(batch) <= BATCH_SIZE, f"a call had {len(names)} rows")
        for name, item in zip(names, batch, strict=True):
            require(name == f"c0/{item.index}", f"{name} was given the index {item.index}")
            require(self.ids.setdefault(name, item.id) == item.id, f"{name} has two ids")

    def at_rest(self, letters):
        results = [each if isinstance(each, list) else [each] for each in self.aws.results()]
        stored = {each["name"] for some in results for each in some}
        for each in (each for some in results for each in some):
            require(each["stored"] == each["name"], f"{each['name']} got another row's result")
        if "c0" not in {letter.chain for letter in letters} and not is_stuck("join", letters):
            lost = set(self.names) - stored - self.script.dropped
            require(not lost, f"{lost} are lost")
        if not self.aws.faults.harm.total():
            innocent = set(map(name_of, filter(is_failure, letters))) - self.blamed
            require(not innocent, f"{innocent} were dead-lettered for a neighbour's fault")


def rows(event):
    return event["rows"]


def insert(batch):
    script, names = playing(), [row["name"] for row in batch]
    story, sandbox = script.story, script.sandbox
    story.check_call(names, fanfold.current().batch)
    flaws = {} if script.is_mended else {n: story.flaws[n] for n in names if n in story.flaws}
    is_down = not script.is_mended and sandbox.now() < story.down_until
    script.world.note(sandbox, "inserts", names, flaws, "while the database is down" * is_down)
    if "crashes" in flaws.values():
        script.aws.faults.charge(sandbox.function)
        sandbox.crash(EXITED)
    if is_down or {"raises", "hangs"} & set(flaws.values()):
        script.failures.update((str(sandbox.function), name) for name in names)
        story.blamed.update(names if len(names) == 1 else ())
        raise Hang if "hangs" in flaws.values() else ScriptedError
    return [_result(name, flaws.get(name)) for name in names]


def _result(name, flaw):
    script = playing()
    if flaw == "is dropped":
        script.dropped.add(name)
        return fanfold.Drop()
    if flaw == "is refused":
        script.failures[str(script.sandbox.function), name] += 1
        script.story.blamed.add(name)
        return ScriptedError(name)
    return script.answer(name=name, stored=name)


def collect(event):
    return [{"name": each["name"], "stored": each["stored"]} for each in fanfold.members(event)]


def batch():
    return ff.Batch(handler(insert), batch_size=BATCH_SIZE, batch_window=1, retries=2)


def behind_a_fan_out():
    join = ff.Reducer("join", ff.All(), handler(collect), to=sink())
    ff.SprayFanout(START, handler(rows), to=ff.BufferedWorker("write", batch(), to=join))


SCENARIOS = {
    "batch, as a fan-out's worker": Scenario(
        lambda: ff.SprayFanout(START, handler(rows), batch(), to=sink()), Rows
    ),
    "batch, before a join": Scenario(behind_a_fan_out, Rows),
}


def _without_halving():
    return patch.object(
        Runner, "_share_blame", lambda _, messages, failure: [failure] * len(messages)
    )


SABOTAGE = {"halving": Sabotage(_without_halving, "batch, before a join", "a neighbour's fault")}
