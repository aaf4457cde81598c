"""One message becomes two on different paths, and the two must never be taken for duplicates."""

import os
from collections import defaultdict
from functools import partial
from unittest.mock import patch

import fanfold
import pulumi_fanfold as ff
from fanfold.contract import ids
from simulation.checks import is_unmatched
from simulation.script import ONLY_FAILURES, playing, require
from simulation.story import START, Sabotage, Scenario, Story, handler

SIDES = ("buyer", "seller")


class Forks(Story):
    """Each chain must reach the end once for each side. `in_pairs`: as one group of two."""

    def __init__(self, aws, in_pairs=False):
        super().__init__(aws)
        self.in_pairs = in_pairs
        self.ids = defaultdict(set)  # what `current().id` was, by place and chain and side
        self.groups = defaultdict(dict)  # the members, by chain and group
        for number in range(self.random.randint(1, 3)):
            name = f"c{number}"
            self.send(self.world.delay(), name, {"name": name} | {side: side for side in SIDES})

    def at_rest(self, letters):
        for key, seen in self.ids.items():
            require(len(seen) == 1, f"a retry of {key} had another id")
        require(len(set().union(*self.ids.values())) == len(self.ids), "two paths share an id")
        require(not any(map(is_unmatched, letters)), f"a duplicate came late: {letters}")
        for chain in self.sent.keys() - {letter.chain for letter in letters}:
            # A reducer's own dead letter may hold up other chains than its own.
            if self.in_pairs and not any(letter.component == "end" for letter in letters):
                sizes = [len(members) for members in self.groups[chain].values()]
                require(sizes == [2], f"{chain} has groups of {sizes}, where one pair was due")
            elif not self.in_pairs:
                lost = [side for side in SIDES if ("end", chain, side) not in self.ids]
                require(not lost, f"{chain} lost its {lost}")


def _note(place, side):
    script, current = playing(), fanfold.current()
    script.meet(current.chain, ONLY_FAILURES)
    script.story.ids[place, current.chain, side].add(current.id)


def named(side):
    return {"name": fanfold.current().chain, "side": side}


def listed(event, context):
    return [named(event["side"])]


def end(event, context):
    _note("end", event["side"])


def pair(event, context):
    script, members = playing(), list(fanfold.members(event))
    script.meet(event["id"], ONLY_FAILURES)
    script.story.groups[fanfold.current().chain][event["id"]] = members


def begin(event, context):
    playing().meet(event["name"], ONLY_FAILURES)
    return event


def take_side(event, context):
    _note("fork", os.environ["SIDE"])
    return named(os.environ["SIDE"])


def send_the_same(event, context):
    """Both sides send one payload, and fail only afterwards, so that a retry sends it again."""
    fanfold.send(os.environ["END"], {"name": event["name"]})
    _note("fork", os.environ["SIDE"])


ENDS = {
    "fan-out": lambda: ff.SprayFanout("end", handler(listed), handler(end)),
    "loop": lambda: ff.LoopingStateMachine("end", handler(end), handler(listed)),
    "fifo": lambda: ff.BufferedWorker("end", handler(end), fifo=True),
    "count": lambda: ff.Reducer("end", ff.Count(2), handler(pair)),
}


def by_routes(make_end):
    to, everything = make_end(), {"source": ["fanfold"]}
    routes = {
        side: ff.Route(everything, to, {"name": "$.detail.name", "side": f"$.detail.{side}"})
        for side in SIDES
    }
    ff.EventRouter(START, routes)


def by_targets(make_end):
    to = make_end()
    sides = [
        ff.BufferedWorker(side, ff.Handler(handler(take_side), env={"SIDE": side}), to=to)
        for side in SIDES
    ]
    ff.BufferedWorker(START, handler(begin), to=sides)


def by_sending(make_end):
    to = make_end()

    def sender(side):
        env = {"SIDE": side, "END": to.ref}
        return ff.Handler(handler(send_the_same), env=env, grants=[ff.write(to)])

    sides = [ff.BufferedWorker(side, sender(side)) for side in SIDES]
    ff.BufferedWorker(START, handler(begin), to=sides)


def forked(fork, ending):
    return Scenario(partial(fork, ENDS[ending]), partial(Forks, in_pairs=ending == "count"))


SCENARIOS = {
    **{f"two routes to a {ending}": forked(by_routes, ending) for ending in ENDS},
    "two targets to a count": forked(by_targets, "count"),
    "two targets to a fan-out": forked(by_targets, "fan-out"),
    "two sends to a count": forked(by_sending, "count"),
}


def _without_the_route():
    leaving = ids.leaving
    return patch.object(
        ids, "leaving", lambda message_id, bucket, route="": leaving(message_id, bucket)
    )


def _without_the_receiver():
    return patch.object(ids, "forked", lambda message_id, receiver: message_id)


SABOTAGE = {
    "route-in-id": Sabotage(_without_the_route, "two routes to a fan-out", "lost its"),
    "receiver-in-id": Sabotage(
        _without_the_receiver, "two sends to a count", "two paths share an id"
    ),
}
