"""Lists that are always packed, and an item that takes its whole function down."""

from unittest.mock import patch

import pulumi_fanfold as ff
from fanfold.reducer.closing import Closer
from fanfold_tools.memory.sandbox import EXITED
from simulation.handlers import LOAD, WORK, join, work
from simulation.scenarios.lists import Lists
from simulation.script import playing
from simulation.story import START, Sabotage, Scenario, handler


class Packed(Lists):
    """Packs, bundles of results and sections of a group all come into play."""

    def __init__(self, aws):
        aws.sizes = aws.sizes._replace(
            least_packs=1,
            page_items=aws.world.random.choice((2, 4, 6)),
            checked_pages=aws.world.random.choice((1, 2)),
            section_pages=aws.world.random.choice((1, 2)),
            pack_publishers=aws.world.random.choice((1, 3)),
            entry_bytes=aws.world.random.choice((100, 1000)),
        )
        aws.script.lengths = (2, 5, 9, 14)
        super().__init__(aws)


def work_or_crash(event, context):
    script = playing()
    if event["name"].endswith("/1") and not script.is_mended:
        script.aws.faults.charge(script.sandbox.function)
        script.sandbox.crash(EXITED)
    return work(event, context)


class Splitting(Packed):
    """Every pack takes too long, so a worker sends most of it back."""

    def __init__(self, aws):
        aws.sizes = aws.sizes._replace(pack_seconds=aws.world.random.choice((0.001, 0.1)))
        super().__init__(aws)


def packed(worker, strategy, **options):
    def program():
        ff.SprayFanout(START, LOAD, worker, batch_size=3, to=join(strategy, **options))

    return Scenario(program, Packed)


def sized_by_themselves():
    ff.SprayFanout(START, LOAD, WORK, to=join(ff.All(2)))


SCENARIOS = {
    "packs": packed(WORK, ff.All(2)),
    "packs, partial": packed(WORK, ff.All(), deadline=2, on_deadline="partial"),
    "packs that split": Scenario(sized_by_themselves, Splitting),
    "packs, poison": packed(handler(work_or_crash), ff.All(1)),
}


def _without_waiting_for_sections():
    whole_tally = Closer._whole_tally

    def any_section_will_do(self, head):
        sections = self._sizes.sections(head["total"])
        empty = {f"tally_{each.start}_{each.stop}": f"[{each.stop}]" for each in sections}
        return whole_tally(self, empty | head if empty.keys() & head.keys() else head)

    return patch.object(Closer, "_whole_tally", any_section_will_do)


def _without_minding_a_part_that_was_not_sent():
    return patch("fanfold.delivery.sqs_batch.unpacked", lambda parts: [])


SABOTAGE = {
    "every-section": Sabotage(_without_waiting_for_sections, "packs", "miscounts"),
    "unsent-part-of-a-pack": Sabotage(
        _without_minding_a_part_that_was_not_sent,
        "packs that split",
        "group has not closed",
        first_seed=313,
    ),
}
