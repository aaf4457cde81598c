"""A worker that keeps the order within each group."""

from collections import defaultdict

import pulumi_fanfold as ff
from simulation.handlers import WORK
from simulation.script import require
from simulation.story import START, Scenario, Story, sink


class Lanes(Story):
    """Messages to a FIFO worker, which must hand each on before it starts the next in its lane."""

    def __init__(self, aws):
        super().__init__(aws)
        self.before, lanes = {}, defaultdict(list)
        self.script.on_start = self._check_order
        for number in range(self.random.randint(2, 14)):
            name, key = f"m{number}", self.random.choice("ab")
            self.before[name] = set(lanes[key])
            lanes[key].append(name)
            self.send(number / 100, name, self.script.answer(name=name, key=key))

    def _check_order(self, message, wiring):
        settled = {result["name"] for result in self.aws.results()} | self.script.dropped
        if waiting := self.before[message["name"]] - settled:
            waiting -= {letter.chain for letter in self.letters + self.aws.dead_letters()}
            require(not waiting, f"{message['name']} overtook {waiting}")


SCENARIOS = {
    "fifo": Scenario(
        lambda: ff.BufferedWorker(START, WORK, fifo=True, group_by="key", to=sink(fifo_queue=True)),
        Lanes,
    ),
}
