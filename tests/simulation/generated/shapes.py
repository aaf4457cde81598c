"""The parts that a program is made of. To add one, write its class and put it in `SHAPES`.

A shape says how it is drawn at random, what it declares, and what may come out of it. An edit
draws it again, and takes some of the new fields.
"""

import math
from dataclasses import dataclass

import pulumi_aws as aws

import pulumi_fanfold as ff
from simulation.generated import handlers
from simulation.generated.handlers import FLOW, LOAD, RECOVER, STEP
from simulation.generated.model import then, values
from simulation.generated.record import Mishap

MINUTE, HOUR, DAY = 60, 3600, 86_400


class Shape:
    has_a_list = False
    wait = 0  # the longest that it may rightly hold a message in silence, apart from its parts
    deadline = 0
    editable = ()  # the fields that an edit may change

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
    editable = ("options",)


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
    is_in_a_flow: bool  # where a second component with no `to=` would be a second end
    wait = property(lambda self: int(self.is_in_a_flow))  # in the `Delay` that may end its flow

    @classmethod
    def draw(cls, draw):
        name, options = draw.name("fork"), _failing(draw)
        return cls(name, options, Worker(draw.name("side"), _failing(draw)), draw.is_in_a_flow)

    def declare(self, to):
        if not self.is_in_a_flow:
            return super().declare([to, self.side.declare(None)])
        side = self.side.declare(aws.sqs.Queue(f"{self.side.name}-out"))
        return super().declare([side, to or ff.Delay(f"{self.name}-end", self.wait)])

    def outcomes(self, given, model):
        outcomes = super().outcomes(given, model)
        for value in values(outcomes):
            self.side.outcomes(value, model)
        return outcomes


@dataclass
class Detour(Worker):
    """A worker, and then perhaps a second one, which an edit can add or take away."""

    second: Worker
    is_taken: bool
    editable = ("is_taken",)

    @classmethod
    def draw(cls, draw):
        return cls(draw.name("detour"), {}, Worker.draw(draw), draw.choice((True, False)))

    def declare(self, to):
        return super().declare(self.second.declare(to) if self.is_taken else to)

    def outcomes(self, given, model):
        direct = super().outcomes(given, model)
        through = then(direct, lambda value: self.second.outcomes(value, model))
        return set().union(*(through if v.is_taken else direct for v in model.versions(self)))


@dataclass
class Pipeline(Component):
    steps: str
    editable = ("options", "steps", "steps")

    @classmethod
    def draw(cls, draw):
        return cls(
            draw.name("pipeline"), _failing(draw), draw.choice(("a", "b", "ab", "ba", "abc"))
        )

    def declare(self, to):
        steps = dict.fromkeys(self.steps, STEP)
        return ff.ComposablePipeline(self.name, steps, to=to, **self.options)

    def outcomes(self, given, model):
        outcomes = set()
        for route in dict.fromkeys(version.steps for version in model.versions(self)):
            reached = {given}
            for step in route:
                reached = then(reached, lambda value, step=step: model.call(self.name, step, value))
                if Mishap.REROUTED in model.job.mishaps[self.name]:
                    outcomes |= then(reached, lambda value: self.outcomes(value, model))
            outcomes |= reached
        return outcomes


@dataclass
class Delay(Shape):
    name: str
    wait: int
    editable = ("wait",)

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
    editable = ("options", "deadline")

    @classmethod
    def draw(cls, draw):
        return cls(draw.name("ask"), _failing(draw), draw.choice((HOUR, 3 * DAY, 20 * DAY)))

    def declare(self, to):
        return ff.Callback(self.name, handlers.START_JOB, self.deadline, to=to, **self.options)

    def outcomes(self, given, model):
        may_fall_back = any("on_error" in version.options for version in model.versions(self))
        answers = ("answer", "spare") if may_fall_back else ("answer",)
        started = model.call(self.name, "start", given)
        return then(started, lambda value: {f"{answer}({value})" for answer in answers})


@dataclass
class Join(Component):
    tolerate: int
    deadline: int
    editable = ("options", "tolerate")

    @classmethod
    def draw(cls, draw, body=None):
        least = sum(each.deadline or each.wait for each in body.walk()) if body else 0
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
        versions = model.versions(self)
        partial_after = min((each.wait for each in versions if each.wait), default=None)
        tolerate = max(each.tolerate for each in versions)
        return model.join(self.name, "handler", ends, tolerate, partial_after)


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
        return cls(name, options, has_a_worker, body, Join.draw(draw, body))

    def declare(self, to):
        to, worker = self.body.declare(self.join.declare(to)), STEP if self.has_a_worker else None
        return ff.SprayFanout(self.name, LOAD, worker, to=to, **self.options)

    def outcomes(self, given, model):
        def work(item):
            if self.has_a_worker:
                return model.call(self.name, "worker", item)
            return {item} | model.mishaps(self.name)

        def gather(loaded):
            return self.join.gather(map(work, model.items(loaded)), self.body, model)

        # `load` may save a list and then crash, so that `on_error` drops the message after all.
        loads = model.call(self.name, "load", given)
        return model.following(loads, lambda: then(loads, gather))


@dataclass
class Parallel(Component):
    body: Sequence
    join: Join
    has_a_list = True

    @classmethod
    def draw(cls, draw):
        name, body = draw.name("parallel"), draw.body()
        return cls(name, _failing(draw), body, Join.draw(draw, body))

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
class Visit(Component):
    """A pipeline whose first step is a flow."""

    flow: Sequence
    has_a_list = True  # which keeps it from nesting for ever

    @classmethod
    def draw(cls, draw):
        return cls(draw.name("visit"), _failing(draw), draw.flow())

    def declare(self, to):
        steps = {FLOW: self.flow.declare(None), "b": STEP}
        return ff.ComposablePipeline(self.name, steps, to=to, **self.options)

    def visit(self, given, model):
        """The step's own outcomes are those of `on_error`, and of its dead letters."""
        flow = model.following(model.mishaps(self.name), lambda: self.flow.outcomes(given, model))
        return flow | model.call(self.name, FLOW, given)

    def outcomes(self, given, model):
        return then(self.visit(given, model), lambda value: model.call(self.name, "b", value))


@dataclass
class Branches(Visit):
    """A `Parallel` whose first branch is a flow."""

    join: Join

    @classmethod
    def draw(cls, draw):
        name, flow = draw.name("branches"), draw.flow()
        return cls(name, _failing(draw), flow, Join.draw(draw, flow))

    def declare(self, to):
        branches = {FLOW: self.flow.declare(None), "b": STEP}
        return ff.Parallel(self.name, branches, to=self.join.declare(to), **self.options)

    def outcomes(self, given, model):
        branches = [self.visit(given, model), model.call(self.name, "b", given)]
        return self.join.gather(branches, Sequence([]), model) | model.mishaps(self.name)


@dataclass
class Keyed(Component):
    """A reducer that gathers the results of different jobs, and so can only end a program."""

    strategy: str
    deadline: int
    wait = property(lambda self: self.deadline)
    editable = ("options", "strategy", "strategy")

    @classmethod
    def draw(cls, draw):
        options = draw.options(retries=(0, 1), group_by=("key", "key"))
        strategy = draw.choice(("Count 2", "Count 3", "When", "Window"))
        options |= draw.options(on_deadline=("partial", "partial"))
        return cls(draw.name("keyed"), options, strategy, draw.choice((HOUR, 2 * DAY)))

    def declare(self, to):
        if self.strategy == "Window":
            options = self.options | {"on_deadline": "fail"}
            return ff.Reducer(self.name, ff.Window(self.deadline), STEP, **options)
        strategy = ff.When(handlers.IS_PAIR) if self.strategy == "When" else ff.Count(self.size)
        return ff.Reducer(self.name, strategy, STEP, deadline=self.deadline, **self.options)

    @property
    def size(self):
        return {"Count 3": 3, "Window": math.inf}.get(self.strategy, 2)

    def outcomes(self, given, model):
        versions = model.versions(self)
        is_cut_short = len(versions) > 1 or Mishap.CLOSED in model.job.mishaps[self.name]
        may_be_short = is_cut_short or self.strategy == "Window" or "on_deadline" in self.options
        most = max(each.size for each in versions)
        return model.gathered(self.name, given, 1 if may_be_short else most, most)


SHAPES = (Worker, Fork, Detour, Pipeline, Delay, Callback, Parallel, Loop, Until, *[FanOut] * 3)
WITH_FLOWS = (*SHAPES, *[Visit] * 4, *[Branches] * 2)
