"""A component's removal check passes only if deleting the component would lose nothing."""

import json
from functools import partial
from unittest.mock import patch

import pulumi_fanfold as ff
from fanfold.keeper import census, removal
from simulation.handlers import WORK
from simulation.story import START, Sabotage, Scenario, Story, sink


class Removals(Story):
    """The provider tries to delete the check while messages are at work, and after."""

    def __init__(self, aws):
        super().__init__(aws)
        aws.lambda_.run = partial(self._run_with_logs, aws.lambda_.run)
        for number in range(self.random.randint(1, 4)):
            name = f"m{number}"
            self.sent[name] = payload = aws.script.answer(name=name)
            aws.send(aws.entry(START), name, payload)
            self.world.pass_time(self.random.random() * self.random.choice((0, 100, 3000)))
            if self._check_passes():
                self.world.note("the removal check passes")
                self.at_rest([])

    def _run_with_logs(self, run, function, *arguments):
        """Lambda's own lines, which the check reads, and which other scenarios do without."""
        self.aws.logs.write(function, "START")
        outcome = run(function, *arguments)
        self.aws.logs.write(function, "END")
        return outcome

    def _check_passes(self):
        [check] = self.aws.stack.deployment.of_type("Invocation")
        event = {"tf": {"action": "delete", "prev_input": json.loads(check.inputs["input"])}}
        request = {"FunctionName": check.inputs["functionName"], "Payload": json.dumps(event)}
        return "FunctionError" not in self.aws.stack.client("lambda").invoke(**request)


def worker():
    ff.BufferedWorker(START, WORK, retries=1, to=sink())


def steps():
    ff.ComposablePipeline(START, dict.fromkeys("ab", WORK), retries=1, to=sink())


SCENARIOS = {
    "removed worker": Scenario(worker, Removals),
    "removed pipeline": Scenario(steps, Removals),
}
SABOTAGE = {
    "removal-check": Sabotage(
        partial(patch.object, removal, "_is_waived", lambda _: True), "removed worker", "is lost"
    ),
    "last-minute": Sabotage(
        partial(patch.object, census, "QUIET_SECONDS", 0), "removed worker", "is lost"
    ),
}
