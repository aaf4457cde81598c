"""A loop that turns one state into the next."""

import fanfold
import pulumi_fanfold as ff
from simulation.script import playing, require
from simulation.story import START, Scenario, Story, handler, sink


class Countdown(Story):
    """A loop with `until`. Each state lists the ones that it came from."""

    def __init__(self, aws):
        super().__init__(aws)
        self.turns = self.random.randint(0, 7)
        self.history = []
        self.script.on_start = self._check_order
        self.send(0, "c0", self.script.answer(name="c0", left=self.turns, history=[]))

    def _check_order(self, state, wiring):
        history = [*state["history"], state["serial"]]
        is_onward = history[: len(self.history)] == self.history
        require(is_onward, f"the turn after {state['name']} had finished, and ran again")
        self.history = history

    def at_rest(self, letters):
        super().at_rest(letters)
        results = self.aws.results()
        for result in results:
            require(result == results[0], "the loop had two outcomes")
            require(result["history"] == self.history, "the outcome is not the last turn's")
            require(len(result["history"]) == self.turns, "the loop took the wrong number of turns")


def count_down(event, context):
    script, left = playing(), event["left"]
    script.on_start(event, script.sandbox.function.wiring)
    script.meet(event["name"], ("flaky", "broken", "hangs"))
    name = f"{fanfold.current().chain}/{len(event['history']) + 1}"
    return script.answer(name=name, left=left - 1, history=[*event["history"], event["serial"]])


SCENARIOS = {
    "loop, until": Scenario(
        lambda: ff.LoopingStateMachine(
            START, handler(count_down), until={"left": 0}, items_per_step=2, to=sink()
        ),
        Countdown,
    ),
}
