"""One schedule: a seed picks the scenario, the sizes and the faults, and the story is played."""

import traceback
from collections import Counter
from typing import NamedTuple

from fanfold.contract.sizes import Sizes
from simulation import checks
from simulation.app.handlers import Script
from simulation.aws import Aws
from simulation.scenarios import SCENARIOS, deployed
from simulation.world import HARMFUL, HARMLESS, Violation, World, require

# Small values, so that a few items cross every boundary.
_SMALL = {
    "page_items": (1, 2, 3, 4),
    "row_entries": (1, 2, 3),
    "pages_at_a_time": (1, 2),
    "entry_bytes": (100, 1000),
    "inline_members_bytes": (0, 500),
    "hop_bytes": (1500,),
    "publishers": (1, 2),
}
_LONGEST_WINDOW = 3600
_PAST_THE_DEADLINE = 49 * 3600
_REDRIVES = 6


class Outcome(NamedTuple):
    seed: int
    violation: str
    faults: Counter
    sites: set


def scenario_of(seed):
    return list(SCENARIOS)[seed % len(SCENARIOS)]


def play(seed, trace=None):
    name, world = scenario_of(seed), World(seed, trace)
    random, deployment = world.random, deployed(name)
    _choose_faults(world, deployment)
    script = Script(world, random.choice((0, 0.1, 0.3)), (0, 1, 2, 3, 4, 5, 6, 8, 11))
    aws = Aws(
        world,
        deployment,
        script,
        consumers=random.randint(1, 4),
        shards=random.randint(1, 4),
        full_batches=random.random() < 0.3,
    )
    sizes = {name: random.choice(small) for name, small in _SMALL.items() if random.random() < 0.6}
    world.note(f"scenario {name!r}, sizes {sizes}, fault rates {world.rates}")
    aws.sizes, violation = Sizes(**sizes), ""
    try:
        _tell(SCENARIOS[name].story(aws))
    except Violation as broken:
        violation = str(broken)
        if broken.__cause__:
            world.note(*traceback.format_exception(broken.__cause__))
        world.note("VIOLATION", violation)
    return Outcome(seed, violation, world.faults, aws.sites)


def _choose_faults(world, deployment):
    """Each schedule has only some kinds, since one kind can keep another from showing."""
    random = world.random
    world.latency = random.choice((0.01, 0.1))
    world.lag = random.choice((0.02, 0.3, 2))
    world.rates = {kind: random.choice((0, 0.05, 0.25)) for kind in HARMLESS}
    world.rates |= {kind: random.choice((0, 0, 0.005, 0.03)) for kind in HARMFUL}
    world.budget = random.choice((0, 1, 2, 4, 10, 40))
    world.victim = random.choice(list(deployment.functions.values()))


def _tell(story):
    aws, world, random = story.aws, story.world, story.random

    def rest(seconds=0):
        world.run(seconds)
        world.run(_LONGEST_WINDOW)
        letters = aws.dead_letters()
        world.note("at rest, with", letters or "no dead letters")
        story.letters += letters
        story.has_deadline_passed |= world.now - began > _PAST_THE_DEADLINE - 3600
        checks.each_group_has_one_membership(aws.script)
        checks.no_group_is_forgotten(aws, letters, story.letters)
        checks.each_letter_is_explained(aws, letters)
        story.at_rest(letters)
        return letters

    began = world.now
    rest()
    if random.random() < 0.3:
        rest(_PAST_THE_DEADLINE)
    # The first redrive may come too soon: the faults go on, and the handlers may still be broken.
    aws.script.is_mended = random.random() < 0.7
    if aws.redrive(lambda letter: random.random() < 0.8):
        rest()
    aws.script.is_mended, world.budget = True, 0
    for _ in range(_REDRIVES):
        if aws.redrive(checks.is_failure):
            rest()
    aws.redrive(checks.is_unmatched)
    letters = rest()
    require(not any(map(checks.is_failure, letters)), f"no redrive clears {letters}")
    story.in_the_end(letters)
    # The timers that are left must change nothing that has closed.
    story.in_the_end(rest(_PAST_THE_DEADLINE))


def replay_command(seed):
    return f"PYTHONPATH=tests python -m simulation --seed {seed}"
