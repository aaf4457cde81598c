"""A function that is paused alone starts no handler, and loses nothing however long it waits."""

from functools import partial
from unittest.mock import patch

import pulumi_fanfold as ff
from fanfold.aws.bucket import Bucket
from fanfold.contract.codec import loads
from fanfold.contract.formats import decode
from fanfold.contract.limits import DAY
from fanfold.contract.tasks import Release
from fanfold.execution.pauses import held_keys
from fanfold.steps.relay import Relay
from fanfold_tools.operations.pause import pause, unpause
from simulation.handlers import WORK
from simulation.scenarios.pipelines import STEPS, Routes
from simulation.script import require
from simulation.story import START, Sabotage, Scenario, sink

# An invocation that began before the pause may have been held up until its timeout.
_LONGEST_INVOCATION = 900
_TWO_SWEEPS = 13 * 3600


class PausedSteps(Routes):
    """Pauses overlap, and some end while the relay is still taking in their events."""

    def __init__(self, aws):
        super().__init__(aws)
        self.paused = {}  # since when, by step
        self.script.on_start = self._check_start
        for step in self.random.choices(list(STEPS), k=5):
            self._switch(step)
            self._wait(self.random.random() * self.random.choice((1, 3, 60, 50 * DAY)))
        for step in list(self.paused):
            self._switch(step)

    def _wait(self, seconds):
        """Only a pause keeps a dead letter beyond 14 days, so without one it is redriven."""
        (self.world.pass_time if self.paused else self.wait_and_redrive)(seconds)

    def _switch(self, step):
        self.world.note("operator switches", step)
        if self.paused.pop(step, None) is None:
            pause(self.aws.stack, f"{START}.{step}")
            self.paused[step] = self.world.now
        else:
            unpause(self.aws.stack, f"{START}.{step}")

    def _check_start(self, event, wiring):
        since = self.paused.get(wiring.function, self.world.now)
        require(self.world.now < since + _LONGEST_INVOCATION, f"{event['name']} ran when paused")

    def held_by(self, letters):
        """A request to release held events is the dead letter of each that it names."""
        objects = Bucket(self.aws.stack.cloud, self.aws.stack.manifest(START).bucket)
        bodies = (letter.messages[0].body for letter in letters)
        texts = (objects.get(key) for b in bodies if isinstance(b, Release) for key in b.keys)
        events = (loads(text)["requestPayload"] for text in texts if text)
        return super().held_by(letters) | {decode(event, "no id").chain for event in events}

    def in_the_end(self, letters):
        super().in_the_end(letters)
        stack = self.aws.stack
        left = list(held_keys(Bucket(stack.cloud, stack.manifest(START).bucket)))
        require(not left, f"{left} are still held")


class ResetSteps(PausedSteps):
    """Updates reset some of what a pause has switched off, and nobody unpauses those steps."""

    def __init__(self, aws):
        Routes.__init__(self, aws)
        self.paused, self.script.on_start = {}, self._check_start
        stack, random = aws.stack, self.random
        held = random.sample(list(STEPS), random.randint(1, 3))
        for name in [START] if len(held) == 3 else [f"{START}.{step}" for step in held]:
            pause(stack, name)
        self.paused = dict.fromkeys(held, self.world.now)
        for step in held:
            self.world.pass_time(random.random() * random.choice((1, 60, 20 * DAY)))
            self.world.note("an update resets", step)
            del self.paused[step]
            function = stack.manifest(START).functions[step].name
            stack.client("lambda").delete_function_concurrency(FunctionName=function)
        # It takes two sweeps. A fault may end one, and then the next goes on.
        struck = None
        while struck != (struck := aws.faults.harm.total()):
            self.world.pass_time(_TWO_SWEEPS)


def steps():
    ff.ComposablePipeline(START, STEPS | {"c": ff.Handler(WORK, rate="100/s")}, to=sink())


SCENARIOS = {
    "paused steps": Scenario(steps, PausedSteps),
    "paused steps, reset by updates": Scenario(steps, ResetSteps),
}
SABOTAGE = {
    "resuming": Sabotage(
        partial(patch, "fanfold.keeper.paused.resume_what_is_left"),
        "paused steps, reset by updates",
        "is lost",
    ),
    "held-events": Sabotage(
        partial(patch.object, Relay, "_hold", lambda *_: False), "paused steps", "do not explain"
    ),
}
