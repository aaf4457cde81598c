import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from fanfold.contract.limits import DAY
from simulation.app.handlers import Script
from simulation.aws import Aws
from simulation.sabotage import SABOTAGE, hunt
from simulation.scenarios import SCENARIOS, deployed
from simulation.schedule import play, replay_command, scenario_of
from simulation.stories import START
from simulation.world import HARMFUL, HARMLESS, World

SEEDS = range(15 * len(SCENARIOS))


@pytest.fixture(scope="module")
def outcomes():
    return [play(seed) for seed in SEEDS]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_no_schedule_breaks_a_promise(outcomes, scenario):
    own = [outcome for outcome in outcomes if scenario_of(outcome.seed) == scenario]
    assert own
    assert not {replay_command(each.seed): each.violation for each in own if each.violation}


def test_every_kind_of_fault_is_injected(outcomes):
    injected = sum((outcome.faults for outcome in outcomes), Counter())
    assert set(injected) == {*HARMFUL, *HARMLESS, "handler fails", "handler drops"}


@pytest.mark.parametrize("safeguard", SABOTAGE)
def test_a_missing_safeguard_is_found(safeguard):
    count, outcome = hunt(safeguard)
    print(f"found by schedule {count}: {outcome.violation}")
    assert not play(outcome.seed).violation


def test_a_failing_seed_replays_exactly_in_another_process():
    _, outcome = hunt("confirming-query")
    command = [sys.executable, "-m", "simulation", "--seed", str(outcome.seed)]
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    first, second = (
        subprocess.run(
            [*command, "--without", "confirming-query"],
            env={**environment, "PYTHONHASHSEED": hash_seed},
            capture_output=True,
            text=True,
        )
        for hash_seed in "12"
    )
    assert first.returncode == 1
    assert first.stdout.endswith(f"VIOLATION {outcome.violation}\n")
    assert first.stdout == second.stdout


def calm(scenario, shards):
    world = World(0)
    world.latency = 0.1
    script = Script(world)
    return Aws(world, deployed(scenario), script, consumers=1, shards=shards, full_batches=True)


def test_a_consumer_that_keeps_losing_the_race_does_not_fail():
    aws = calm("when, busy", shards=8)
    for number in range(300):
        aws.send(aws.entry(START), "chain", aws.script.answer(name=f"m{number}", key="k"))
    aws.world.run()  # any error in a function is a violation
    assert aws.results()
    assert not aws.dead_letters()


def test_a_deadline_put_off_until_the_group_expires_leaves_a_letter_that_says_so():
    aws = calm("count", shards=1)
    aws.send(aws.entry(START), "chain", aws.script.answer(name="only"))
    for _ in range(2):
        aws.world.run(10 * DAY)
        [letter] = aws.dead_letters()
        assert letter.error.startswith("DeadlineExceeded")
        aws.redrive(lambda letter: True)
    aws.world.run()
    [letter] = aws.dead_letters()
    assert "expired" in letter.error
