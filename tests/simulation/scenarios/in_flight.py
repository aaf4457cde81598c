"""`items_in_flight`, whose items share a process and still succeed or fail alone."""

import asyncio
from functools import partial
from unittest.mock import patch

import fanfold
import pulumi_fanfold as ff
from fanfold.delivery.overlapping_batch import OverlappingBatch
from fanfold.execution.awaiting import Awaiter
from fanfold.execution.flight import Flight
from fanfold_tools.memory.sandbox import EXITED
from simulation.checks import is_stuck
from simulation.handlers import work
from simulation.scenarios import fifo, rates
from simulation.script import Exit, Hang, ScriptedError, playing, require
from simulation.story import START, Sabotage, Scenario, Story, handler, sink

IN_FLIGHT = 4
FLAWS = ("raises", "waits for ever", "blocks", "blocks for ever", "exits", "ends its function")
# A handler's own limit on a request, which another's block outlasts.
REQUEST_SECONDS, BLOCK_SECONDS = 20, 21


class Requests(Story):
    """A list whose items each wait for an answer. A few of them are bad neighbours."""

    def __init__(self, aws):
        super().__init__(aws)
        self.names = [f"c0/{index}" for index in range(self.random.randint(1, 20))]
        bad = self.random.sample(self.names, min(len(self.names), self.random.randint(0, 3)))
        self.flaws = {name: self.random.choice(FLAWS) for name in bad}
        items = [self.script.answer(name=name) for name in self.names]
        self.send(0, "c0", {"name": "c0", "items": items})

    def at_rest(self, letters):
        results = [each for joined in self.aws.results() for each in joined]
        for each in results:
            require(each["name"] == f"c0/{each['index']}", f"{each} is another item's result")
        if "c0" not in {letter.chain for letter in letters} and not is_stuck("join", letters):
            require(
                sorted(self.names) == sorted({each["name"] for each in results}), "some are lost"
            )


async def request(event):
    script, name = playing(), event["name"]
    story, sandbox = script.story, script.sandbox
    key, flaw = (str(sandbox.function), name), not script.is_mended and story.flaws.get(name)
    script.world.note(sandbox, "begins", name, flaw or "")
    used = script.failures[key] + script.aws.faults.harm.total()
    require(fanfold.current().attempt <= used + 1, f"{name} was charged for a neighbour's fault")
    script.failures[key] += flaw in ("raises", "waits for ever", "blocks for ever", "exits")
    async with asyncio.timeout(REQUEST_SECONDS):
        for _ in range(2):
            await asyncio.sleep(story.random.choice((0, 0.2, 1)))
    match flaw:
        case "raises":
            raise ScriptedError(name)
        case "waits for ever":
            await asyncio.Event().wait()
        case "blocks":
            sandbox.sleep(BLOCK_SECONDS)
        case "blocks for ever":
            raise Hang
        case "exits":
            raise Exit
        case "ends its function":
            script.aws.faults.charge(sandbox.function)
            sandbox.crash(EXITED)
    return script.answer(name=name, index=fanfold.current().index)


def collect(event):
    return [{"name": each["name"], "index": each["index"]} for each in fanfold.members(event)]


async def in_order(event, context):
    await asyncio.sleep(playing().world.random.choice((0, 0.1, 2)))
    return work(event, context)


async def rated(event):
    rates.call(event)
    await asyncio.sleep(2)


async def rated_by_key(event):
    rates.call_for_a_customer(event)
    await asyncio.sleep(2)


def overlapping(function, **settings):
    return ff.Handler(handler(function), items_in_flight=IN_FLIGHT, **settings)


def joined():
    join = ff.Reducer("join", ff.All(), handler(collect), to=sink())
    ff.SprayFanout(START, handler(rates.items), overlapping(request, retries=1), to=join)


def ordered():
    to = sink(fifo_queue=True)
    ff.BufferedWorker(START, overlapping(in_order), fifo=True, group_by="key", to=to)


def keyed(make):
    settings = {"rate": "3/s", "rate_by": "customer"}
    return Scenario(
        lambda: make(overlapping(rated_by_key, **settings)), partial(rates.Keyed, rate=3)
    )


SCENARIOS = {
    "in flight": Scenario(joined, Requests),
    "in flight, FIFO": Scenario(ordered, fifo.Lanes),
    "in flight, rate": Scenario(
        lambda: rates.fan_out(overlapping(rated, rate="3/s")), partial(rates.Rated, rate=3)
    ),
    "in flight, keyed rate": keyed(rates.fan_out),
    "in flight, keyed rate, FIFO": keyed(rates.fifo),
}


def _charging_every_call_that_was_under_way():
    end = Flight._end
    return patch.object(
        Flight, "_end", lambda it, answer: end(it, answer._replace(was_blocked=False))
    )


def _without_noticing_a_block():
    return patch.object(Awaiter, "_note_any_block", lambda _: None)


def _without_minding_groups():
    return patch.object(
        OverlappingBatch, "_bring_one_forward", lambda it: it.waiting and it._flight.has_room
    )


SABOTAGE = {
    "again-alone": Sabotage(
        _charging_every_call_that_was_under_way, "in flight", "a neighbour's", first_seed=38
    ),
    "blocked-loop": Sabotage(
        _without_noticing_a_block, "in flight", "a neighbour's", first_seed=217
    ),
    "one-of-a-group": Sabotage(_without_minding_groups, "in flight, FIFO", "overtook"),
}
