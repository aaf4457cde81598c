"""One schedule: a seed picks the sizes and the faults, and a scenario's story is played."""

import shlex
import traceback
import zlib
from collections import Counter
from functools import cache, lru_cache
from typing import NamedTuple

from fanfold.contract.errors import Refused
from fanfold.contract.sizes import Sizes
from fanfold_tools.memory.backbone import Pace
from fanfold_tools.memory.blueprint import blueprint_of
from fanfold_tools.memory.errors import NotModelled
from fanfold_tools.memory.faults import HARMFUL, HARMLESS
from simulation import checks
from simulation.aws import Aws
from simulation.generated import EDITED, GENERATED, NESTED, SEEDS_A_PROGRAM
from simulation.generated.history import History
from simulation.generated.programs import program_of
from simulation.scenarios import SCENARIOS
from simulation.script import Violation, require

# A loop hands over every three turns.
_CONFIG = {"fanfold:advanced": {"loop_hand_over_events": 27}}
# Small values, so that a few items cross every boundary.
_SMALL = {
    "page_items": (1, 2, 3, 4),
    "row_entries": (1, 2, 3),
    "pages_at_a_time": (1, 2),
    "checked_pages": (1, 2),
    "section_pages": (1, 2),
    "entry_bytes": (100, 1000),
    "inline_members_bytes": (0, 500),
    "hop_bytes": (1500,),
    "publishers": (1, 2),
    "least_packs": (1, 2),
    "pack_seconds": (0.01, 1),
}
_LONGEST_WINDOW = 3600
_PAST_THE_DEADLINE = 49 * 3600
_REDRIVES = 6


class Outcome(NamedTuple):
    scenario: str
    seed: int
    violation: str
    faults: Counter
    checks: Counter
    sites: set
    story: list  # of a generated program: what the operator did and saw

    @property
    def replay_command(self):
        return (
            f"PYTHONPATH=tests python -m simulation {shlex.quote(self.scenario)} --seed {self.seed}"
        )


@cache
def deployed(scenario):
    return blueprint_of(SCENARIOS[scenario].program, _CONFIG)


@lru_cache(1)
def _generated(*drawn):
    return blueprint_of(program_of(*drawn).declare, _CONFIG)


def play(scenario, seed, trace=None):
    # With the name in it, each scenario meets other faults than its neighbours do.
    aws = Aws(zlib.crc32(scenario.encode()) + seed)
    world, random, script = aws.world, aws.world.random, aws.script
    world.trace = trace
    script.trouble, script.lengths = random.choice((0, 0.1, 0.3)), (0, 1, 2, 3, 4, 5, 6, 8, 11)
    aws.pace = Pace(random.randint(1, 4), random.randint(1, 4), random.random() < 0.3)
    sizes = {name: random.choice(small) for name, small in _SMALL.items() if random.random() < 0.6}
    aws.sizes, violation = Sizes(**sizes), ""
    is_generated, edits, story = scenario in (GENERATED, EDITED, NESTED), scenario == EDITED, []
    # Each edit runs the Pulumi program again, so those programs are small, and none is shared.
    drawn = (seed, True) if edits else (seed // SEEDS_A_PROGRAM, False, scenario == NESTED)
    blueprint = _generated(*drawn) if is_generated else deployed(scenario)
    # Half of the histories meet no faults, so that a plain bug has a plain story.
    if not is_generated or seed % 2:
        _choose_faults(aws, blueprint)
    aws.start(blueprint)
    world.note(f"scenario {scenario!r}, sizes {sizes}, fault rates {aws.faults.rates}")
    try:
        if is_generated:
            script.trouble = random.choice((0.1, 0.3))
            History(aws, program_of(*drawn), story, _CONFIG).tell(edits)
        else:
            script.story = SCENARIOS[scenario].story(aws)
            _tell(script.story)
    except (Violation, NotModelled, Refused, TimeoutError) as broken:
        violation = str(broken)
        if broken.__cause__:
            world.note(*traceback.format_exception(broken.__cause__))
        world.note("VIOLATION", violation)
        if is_generated:
            story.append(f"VIOLATION {violation}")
    finally:
        world.close()
    return Outcome(scenario, seed, violation, aws.faults.injected, aws.checks, aws.sites, story)


def _choose_faults(aws, blueprint):
    """Each schedule has only some kinds, since one kind can keep another from showing."""
    world, faults, random = aws.world, aws.faults, aws.world.random
    world.latency = random.choice((0.01, 0.1))
    world.lag = random.choice((0.02, 0.3, 2))
    faults.rates = {kind: random.choice((0, 0.05, 0.25)) for kind in HARMLESS}
    faults.rates |= {kind: random.choice((0, 0, 0.005, 0.03)) for kind in HARMFUL}
    faults.budget = random.choice((0, 1, 2, 4, 10, 40))
    faults.victim = random.choice(blueprint.functions)
    faults.scheduler_lateness = 60


def _tell(story):
    aws, world, random = story.aws, story.world, story.random

    def check_new_letters():
        checks.each_letter_is_explained(aws, aws.new_letters())

    def rest(seconds=0):
        aws.run(seconds)
        aws.rest(_LONGEST_WINDOW)
        letters = aws.dead_letters()
        world.note("at rest, with", letters or "no dead letters")
        story.letters += letters
        story.has_deadline_passed |= world.now - began > _PAST_THE_DEADLINE - 3600
        checks.each_group_has_one_membership(aws.script)
        checks.no_group_is_forgotten(aws, letters, story.letters)
        check_new_letters()
        story.at_rest(letters)
        # The story may have let time pass, and the next redrive starts the counts again.
        check_new_letters()
        return letters

    began = world.now
    rest()
    if random.random() < 0.3:
        rest(_PAST_THE_DEADLINE)
    # The first redrive may come too soon: the faults go on, and the handlers may still be broken.
    aws.script.is_mended = random.random() < 0.7
    if aws.redrive(lambda letter: random.random() < 0.8):
        rest()
    aws.script.is_mended, aws.faults.budget = True, 0
    for _ in range(_REDRIVES):
        if aws.redrive(checks.is_failure):
            rest()
    aws.redrive(checks.is_unmatched)
    letters = rest()
    require(not any(map(checks.is_failure, letters)), f"no redrive clears {letters}")
    story.in_the_end(letters)
    # The timers that are left must change nothing that has closed.
    story.in_the_end(rest(_PAST_THE_DEADLINE))
