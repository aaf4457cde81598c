"""The parts that a program is made of. To add one, write its class and put it in `SHAPES`.

A shape says how it is drawn at random, what it declares, and what may come out of it.
"""

from dataclasses import dataclass

import pulumi_fanfold as ff
from simulation.generated import handlers
from simulation.generated.handlers import LOAD, RECOVER, STEP
from simulation.generated.model import then, values
from simulation.generated.record import Mishap

MINUTE, HOUR, DAY = 60, 3600, 86_400


class Shape:
    has_a_list = False
    wait = 0  # the longest that it may rightly hold a message in silence, apart from its parts
    deadline = 0

    def declare(self, to):
        """Declare its components, and give the first."""
        raise NotImplementedError

    def outcomes(self, given, model):
        """What may come out, when it is given this value."""
        raise NotImplementedError

    def inner(self):
        return [value for value in vars(self).values() if isinstance(value, Shape)]

    def walk(self):
        """Itself, and every shape within it."""
        yield self
        for part in self.inner():
            yield from part.walk()

    def describe(self):
        """One line for each component."""
        own = {name: value for name, value in vars(self).items() if value not in self.inner()}
        name, own = own.pop("name"), own.pop("options", {}) | own
        settings = (key if key == "on_error" else f"{key}={value}" for key, value in own.items())
        yield f"{type(self).__name__} {name} {' '.join(settings)}"
        yield from (f"  {line}" for part in self.inner() for line in part.describe())

    def find(self, name):
        return next(each for each in self.walk() if getattr(each, "name", "") == name)

    @property
    def longest_silence(self):
        return sum(each.wait for each in self.walk())


@dataclass
class Sequence(Shape):
    parts: list[Shape]

    def inner(self):
        return self.parts

    def describe(self):
        return (line for part in self.parts for line in part.describe())

    def declare(self, to):
        for part in reversed(self.parts):
            to = part.declare(to)
        return to

    def outcomes(self, given, model):
        outcomes = {given}
        for part in self.parts:
            outcomes = then(outcomes, lambda value, part=part: part.outcomes(value, model))
        return outcomes


@dataclass
class Component(Shape):
    name: str
    options: dict  # its keywords


def _failing(draw, **more):
    """Keywords for a component that has handlers."""
    return draw.options(retries=(0, 1), on_error=(RECOVER, RECOVER), **more)


class Worker(Component):
    @classmethod
    def draw(cls, draw):
        return cls(draw.name("worker"), _failing(draw, fifo=(True,), rate=("1/m",)))

    def declare(self, to):
        return ff.BufferedWorker(self.name, STEP, to=to, **self.options)

    def outcomes(self, given, model):
        return model.call(self.name, "worker", given)


@dataclass
class Fork(Worker):
    """A worker whose results also take a side path, which is no part of any join or run."""

    side: Worker

    @classmethod
    def draw(cls, draw):
        return cls(draw.name("fork"), _failing(draw), Worker(draw.name("side"), _failing(draw)))

    def declare(self, to):
        return super().declare([to, self.side.declare(None)])

    def outcomes(self, given, model):
        outcomes = super().outcomes(given, model)
        for value in values(outcomes):
            self.side.outcomes(value, model)
        return outcomes


@dataclass
class Pipeline(Component):
    steps: str

    @classmethod
    def draw(cls, draw):
        return cls(draw.name("pipeline"), _failing(draw), draw.choice(("a", "ab")))

    def declare(self, to):
        steps = dict.fromkeys(self.steps, STEP)
        return ff.ComposablePipeline(self.name, steps, to=to, **self.options)

    def outcomes(self, given, model):
        outcomes = {given}
        for step in self.steps:
            outcomes = then(outcomes, lambda value, step=step: model.call(self.name, step, value))
        return outcomes


@dataclass
class Delay(Shape):
    name: str
    wait: int

    @classmethod
    def draw(cls, draw):
        return cls(draw.name("delay"), draw.choice((MINUTE, 2 * HOUR, 3 * DAY, 20 * DAY)))

    def declare(self, to):
        return ff.Delay(self.name, self.wait, to=to)

    def outcomes(self, given, model):
        return {given} | model.mishaps(self.name)


@dataclass
class Callback(Component):
    deadline: int
    wait = property(lambda self: self.deadline)

    @classmethod
    def draw(cls, draw):
        return cls(draw.name("ask"), _failing(draw), draw.choice((HOUR, 3 * DAY, 20 * DAY)))

    def declare(self, to):
        return ff.Callback(self.name, handlers.START_JOB, self.deadline, to=to, **self.options)

    def outcomes(self, given, model):
        answers = ("answer", "spare") if "on_error" in self.options else ("answer",)
        started = model.call(self.name, "start", given)
        return then(started, lambda value: {f"{answer}({value})" for answer in answers})


@dataclass
class Join(Component):
    tolerate: int
    deadline: int

    @classmethod
    def after(cls, body, draw):
        least = sum(each.deadline or each.wait for each in body.walk())
        options = _failing(draw, on_deadline=("partial",))
        deadline = least + draw.choice((HOUR, 2 * DAY))
        return cls(draw.name("join"), options, draw.choice((0, 0, 1)), deadline)

    @property
    def wait(self):
        return self.deadline if "on_deadline" in self.options else 0

    def declare(self, to):
        strategy = ff.All(self.tolerate)
        return ff.Reducer(self.name, strategy, STEP, None, self.deadline, to=to, **self.options)

    def gather(self, items, body, model):
        ends = [then(item, lambda value: body.outcomes(value, model)) for item in items]
        return model.join(self.name, "handler", ends, self.tolerate, self.wait or None)


@dataclass
class FanOut(Component):
    has_a_worker: bool
    body: Sequence
    join: Join
    has_a_list = True

    @classmethod
    def draw(cls, draw):
        has_a_worker = draw.choice((True, True, False))
        options = _failing(draw, buffer=(False,) * has_a_worker)
        name, body = draw.name("fanout"), draw.body()
        return cls(name, options, has_a_worker, body, Join.after(body, draw))

    def declare(self, to):
        to, worker = self.body.declare(self.join.declare(to)), STEP if self.has_a_worker else None
        return ff.SprayFanout(self.name, LOAD, worker, to=to, **self.options)

    def outcomes(self, given, model):
        def work(item):
            if self.has_a_worker:
                return model.call(self.name, "worker", item)
            return {item} | model.mishaps(self.name)

        return then(
            model.call(self.name, "load", given),
            lambda loaded: self.join.gather(map(work, model.items(loaded)), self.body, model),
        )


@dataclass
class Parallel(Component):
    body: Sequence
    join: Join
    has_a_list = True

    @classmethod
    def draw(cls, draw):
        name, body = draw.name("parallel"), draw.body()
        return cls(name, _failing(draw), body, Join.after(body, draw))

    def declare(self, to):
        to = self.body.declare(self.join.declare(to))
        return ff.Parallel(self.name, {"a": STEP, "b": STEP}, to=to, **self.options)

    def outcomes(self, given, model):
        branches = [model.call(self.name, branch, given) for branch in "ab"]
        return self.join.gather(branches, self.body, model) | model.mishaps(self.name)


class Loop(Component):
    @classmethod
    def draw(cls, draw):
        return cls(draw.name("loop"), _failing(draw, wait=(MINUTE, HOUR), items_per_step=(2,)))

    def declare(self, to):
        return ff.LoopingStateMachine(self.name, STEP, LOAD, STEP, to=to, **self.options)

    def outcomes(self, given, model):
        def walk(loaded):
            items = [model.call(self.name, "worker", item) for item in model.items(loaded)]
            return model.join(self.name, "finish", items)

        return then(model.call(self.name, "load", given), walk)


class Until(Component):
    @classmethod
    def draw(cls, draw):
        return cls(draw.name("until"), draw.options(retries=(0, 1), wait=(MINUTE,)))

    def declare(self, to):
        turn, until = handlers.TURN, {"done": True}
        return ff.LoopingStateMachine(self.name, turn, STEP, until=until, to=to, **self.options)

    def outcomes(self, given, model):
        outcomes = model.call(self.name, "load", given)
        for _ in range(handlers.TURNS):
            outcomes = then(outcomes, lambda state: model.call(self.name, "worker", state))
        return outcomes


@dataclass
class Keyed(Component):
    """A reducer that gathers the results of different jobs, and so can only end a program."""

    strategy: str
    deadline: int
    wait = property(lambda self: self.deadline)

    @classmethod
    def draw(cls, draw):
        options = draw.options(retries=(0, 1), group_by=("key", "key"))
        strategy = draw.choice(("Count", "When", "Window"))
        if strategy != "Window":
            options |= draw.options(on_deadline=("partial", "partial"))
        return cls(draw.name("keyed"), options, strategy, draw.choice((HOUR, 2 * DAY)))

    def declare(self, to):
        if self.strategy == "Window":
            return ff.Reducer(self.name, ff.Window(self.deadline), STEP, **self.options)
        strategy = ff.Count(2) if self.strategy == "Count" else ff.When(handlers.IS_PAIR)
        return ff.Reducer(self.name, strategy, STEP, deadline=self.deadline, **self.options)

    def outcomes(self, given, model):
        if self.strategy == "Window":
            return model.gathered(self.name, given)
        size = {2} if "on_deadline" not in self.options else {1, 2}
        if Mishap.CLOSED in model.job.mishaps[self.name]:
            size = {1, 2}
        return model.gathered(self.name, given, size)


SHAPES = (Worker, Fork, Pipeline, Delay, Callback, FanOut, FanOut, FanOut, Parallel, Loop, Until)
