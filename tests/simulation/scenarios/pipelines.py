"""Pipelines, with routes that the caller picks or a step edits."""

import pulumi_fanfold as ff
from simulation.handlers import WORK
from simulation.script import require
from simulation.story import START, Scenario, Story, sink


class Routes(Story):
    """Messages through a pipeline: by its full route, the caller's, or one that a step edits."""

    def __init__(self, aws):
        super().__init__(aws)
        manifest = aws.stack.manifest(START)
        self.trails = {}
        for number in range(self.random.randint(1, 5)):
            name, trail, fields = f"m{number}", list(manifest.steps), {}
            if self.random.random() < 0.5:
                trail = self.random.choices(trail, k=self.random.randint(1, 5))
                fields = {"target": manifest.homes[trail[0]], "route": (*trail[1:],)}
            detour = self.random.randint(0, len(trail))
            self.trails[name] = [*trail[:detour], "a", *trail[detour:]] if detour else trail
            self.send(
                self.world.delay(), name, aws.script.answer(name=name, detour=detour), **fields
            )

    def at_rest(self, letters):
        super().at_rest(letters)
        for result in self.aws.results():
            expected = self.trails[result["name"]]
            require(result["trail"] == expected, f"{result['trail']} should be {expected}")


STEPS = dict.fromkeys("abc", WORK)

SCENARIOS = {
    "pipeline": Scenario(lambda: ff.ComposablePipeline(START, STEPS, to=sink()), Routes),
    "pipeline, relayed": Scenario(
        lambda: ff.ComposablePipeline(START, STEPS, retries=4, concurrency=5, to=sink()), Routes
    ),
}
