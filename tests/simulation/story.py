"""What a scenario is made of."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pulumi_aws as aws

from fanfold.contract.limits import DAY
from simulation.aws import SINK
from simulation.checks import each_letter_is_explained
from simulation.script import require

START = "start"
_ANSWER_SECONDS = 5 * DAY


class Scenario(NamedTuple):
    program: Callable  # a Pulumi program
    story: Callable  # takes an `Aws`, and gives a `Story`


class Sabotage(NamedTuple):
    """Takes one safeguard out of the runtime, to show that the simulation can fail."""

    patch: Callable  # gives a context manager
    scenario: str  # one that needs the safeguard
    # A regular expression. A patch that has gone stale also fails, but for another reason.
    symptom: str
    first_seed: int = 0  # where to start looking, if few schedules need the safeguard


def handler(function):
    """The path of a function of the simulation's, for a component."""
    file = Path(inspect.getfile(function))
    return f"{file.parent}/{file.stem}.{function.__name__}"


def sink(**inputs):
    """The queue whose messages `Aws.results` gives."""
    return aws.sqs.Queue(SINK, **inputs)


class Story:
    """Sends a scenario's messages as it is made, and checks what becomes of them.

    `at_rest` is called whenever all work has stopped. `in_the_end` is called once the handlers are
    mended, the faults have stopped and the dead letters have been redriven.
    """

    def __init__(self, aws):
        self.aws, self.script, self.world = aws, aws.script, aws.world
        self.random = aws.world.random
        self.sent = {}
        self.letters = []  # every one so far, redriven or not
        self.has_deadline_passed = False

    def send(self, seconds, chain, payload, target=None, **fields):
        """A sender that is unsure sends again, with the same id."""
        self.sent[payload["name"]] = payload
        target = target or self.aws.entry(START)
        for _ in self.aws.faults.copies():
            self.world.later(seconds, lambda: self.aws.send(target, chain, payload, **fields))
            seconds += self.world.delay() * self.random.choice((0, 1, 30))

    def wait_and_redrive(self, seconds):
        """Let time pass, with an operator who answers the dead letters before they expire."""
        while seconds > _ANSWER_SECONDS:
            self.world.pass_time(_ANSWER_SECONDS)
            seconds -= _ANSWER_SECONDS
            each_letter_is_explained(self.aws, self.aws.new_letters())
            self.letters += self.aws.dead_letters()
            self.aws.redrive(lambda letter: True)
        self.world.pass_time(seconds)

    def at_rest(self, letters):
        done = {result["name"].split("/")[0] for result in self.aws.results()}
        held = self.held_by(letters)
        for name in self.sent:
            require(name in done | held | self.script.dropped, f"{name} is lost")

    def held_by(self, letters):
        return {letter.chain for letter in letters}

    def in_the_end(self, letters):
        self.at_rest([])

    def may_be_partial(self, options):
        is_short = options["deadline"] < 3600
        return options["on_deadline"] == "partial" and (is_short or self.has_deadline_passed)
