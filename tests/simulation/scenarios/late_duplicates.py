"""A duplicate that is sent while its run is kept closes no second join, however late it is read."""

from collections import defaultdict
from functools import partial
from unittest.mock import patch

import pulumi_fanfold as ff
from fanfold.contract.limits import DAY
from fanfold.execution import run_watch
from fanfold.transport.envelopes import from_sender
from fanfold.transport.run_table import RunTable, is_kept
from simulation.handlers import LOAD, WORK, join
from simulation.script import require
from simulation.story import START, Sabotage, Scenario, Story, sink


class LateDuplicates(Story):
    def __init__(self, aws, sent_within, held_for):
        """Each message is sent again within so many seconds, and is then held up in its queue."""
        super().__init__(aws)
        self.script.lengths = (1, 2)
        self.sent = {name: self.script.answer(name=name) for name in ("c0", "c1")}
        self._send_all()
        self.wait_and_redrive(self.random.random() * sent_within)
        self._switch_reading(False)
        self._send_all()
        self.world.pass_time(self.random.random() * held_for)
        self._switch_reading(True)

    def _send_all(self):
        entry = self.aws.entry(START)
        for name, payload in self.sent.items():
            self.world.note("operator sends", name)
            self.aws.stack.sender.start(entry, from_sender(entry, payload, name, is_chosen=True))

    def _switch_reading(self, is_on):
        client = self.aws.stack.client("lambda")
        name = self.aws.stack.manifest(START).functions["worker"].name
        for each in client.list_event_source_mappings(FunctionName=name)["EventSourceMappings"]:
            client.update_event_source_mapping(UUID=each["UUID"], Enabled=is_on)

    def at_rest(self, letters):
        super().at_rest(letters)
        groups = defaultdict(set)
        for emission in self.script.emissions:
            groups[emission.name].add(emission.event["id"])
        for name, ids in groups.items():
            require(len(ids) == 1, f"the join of {name} closed twice")


def program(keep, fifo):
    gather = join(ff.All(), to=[sink(), ff.Runs("jobs", keep=keep)])
    ff.BufferedWorker(START, WORK, fifo=fifo, to=ff.SprayFanout("list", LOAD, WORK, to=gather))


SCENARIOS = {
    "late duplicates, in a backlog": Scenario(
        partial(program, "1h", False), partial(LateDuplicates, sent_within=3000, held_for=5 * DAY)
    ),
    "late duplicates, of a long keep": Scenario(
        partial(program, "60d", True), partial(LateDuplicates, sent_within=59 * DAY, held_for=DAY)
    ),
}


def _without_dates_of_sending():
    def by_the_clock(self, message, row):
        return is_kept(row, self._cloud.now())

    return patch.object(RunTable, "applies_to", by_the_clock)


def _without_the_runs_date():
    as_part_of = run_watch._as_part_of

    def with_own_date(message, *more):
        return as_part_of(message, *more)._replace(began=message.began)

    return patch.object(run_watch, "_as_part_of", with_own_date)


SABOTAGE = {
    "date-of-sending": Sabotage(
        _without_dates_of_sending, "late duplicates, in a backlog", "closed twice"
    ),
    "date-of-run": Sabotage(
        _without_the_runs_date, "late duplicates, of a long keep", "closed twice"
    ),
}
