"""The changes of a user's table, through `ff.Stream`."""

from collections import defaultdict
from itertools import groupby
from unittest.mock import patch

import pulumi_aws

import fanfold
import pulumi_fanfold as ff
from fanfold.contract.limits import DAY
from fanfold_tools.operations.pause import pause, unpause
from simulation.guard import deployed, holds_work
from simulation.script import ONLY_FAILURES, playing, require
from simulation.story import START, Sabotage, Scenario, Story, handler

TABLE = "records"


def changes():
    table = pulumi_aws.dynamodb.Table(
        TABLE,
        name=TABLE,
        hash_key="key",
        attributes=[{"name": "key", "type": "S"}],
        stream_enabled=True,
        stream_view_type="NEW_AND_OLD_IMAGES",
    )
    return ff.Stream(table)


class Edits(Story):
    """Each edit arrives, under one id, also if the component is paused for three days."""

    is_ordered = False

    def __init__(self, aws, edits=None, records=3, is_paused=None):
        super().__init__(aws)
        random = self.random
        # SQS forgets a message after five minutes, and some replays come later than that.
        aws.pace = aws.pace._replace(replay_seconds=random.choice((0, 0, 200, 400)))
        self.edits = defaultdict(list)  # the names of each record's edits, in order
        self.seen = defaultdict(list)  # the same, as the handler finished them
        self.ids = defaultdict(set)  # by name
        times = sorted(random.uniform(0, 20) for _ in range(edits or random.randint(1, 25)))
        for number, time in enumerate(times):
            key = f"record é {random.randrange(records)}"
            self.world.later(time, self._edit, key, f"edit {number}")
        if random.random() < 0.2 if is_paused is None else is_paused:
            self._pause(random.uniform(0, 10))

    def _edit(self, key, name):
        self.sent[name] = None
        self.edits[key].append(name)
        item = {"key": {"S": key}, "name": {"S": name}}
        self.aws.stack.client("dynamodb").put_item(TableName=TABLE, Item=item)

    def _pause(self, seconds):
        self.script.story = self  # handlers run before this constructor returns
        self.world.pass_time(seconds)
        pause(self.aws.stack, START)
        self.world.pass_time(3 * DAY)
        unpause(self.aws.stack, START)

    def at_rest(self, letters):
        require(all(len(each) == 1 for each in self.ids.values()), "an edit had two ids")
        require(len(set().union(*self.ids.values())) == len(self.ids), "two edits share an id")
        held = {name_of(each.payload) for each in letters}
        lost = self.sent.keys() - self.ids.keys() - held
        # The notice of a whole batch is itself a dead letter if its function keeps failing.
        require(not lost or None in held, f"{lost} are lost")
        if self.is_ordered:
            self._check_order()

    def _check_order(self):
        """An edit may come twice in a row. Only a redriven one comes after a later one."""
        redriven = {name_of(each.payload) for each in self.letters}
        has_crashed = any(blow.function.wiring.handler for blow in self.aws.faults.blows)
        for key, names in self.seen.items() if None not in redriven else ():
            got = [name for name, _ in groupby(n for n in names if n not in redriven)]
            wanted = [name for name in self.edits[key] if name in got]
            if has_crashed and got[-1:] == wanted[-1:]:
                got = list(dict.fromkeys(got))  # SQS gives the worker its whole batch again
            require(got == wanted, f"the edits of {key} are out of order: {got}")


class OrderedEdits(Edits):
    is_ordered = True


class EditsUntilRemoved(Edits):
    """The copy is held up, and its mapping is deleted as soon as the guard finds no work."""

    def __init__(self, aws):
        super().__init__(aws, is_paused=False)
        self.script.story = self  # handlers run before this constructor returns
        world, random, functions = self.world, self.random, aws.stack.client("lambda")
        parts = deployed(aws, START).of_kind("EventSourceMapping")
        [part] = [each for each in parts if ":dynamodb:" in each["eventSourceArn"]]
        mapping = aws.lambda_.mappings[part["id"]]
        copier = {"FunctionName": mapping.function.name}

        def switch(is_on):
            functions.update_event_source_mapping(UUID=mapping.uuid, Enabled=is_on)

        def throttle(is_on):
            most = None if is_on else 0
            functions.put_function_concurrency(**copier, ReservedConcurrentExecutions=most)

        let_run = random.choice((switch, throttle, bool))
        world.later(random.uniform(0, 20), let_run, False)
        world.later(random.choice((30, 300, 3000)), let_run, True)
        world.pass_time(20)  # the last edit has been made
        while holds_work(aws, START, [part]):
            is_excused = aws.faults.harm or world.now < world.start + 3 * 3600
            require(is_excused, "a stream that has been copied cannot be removed")
            world.pass_time(random.choice((20, 600)))
        world.note("an update deletes the stream's mapping")
        mapping.enable(False)


def name_of(change):
    return change["new"]["name"] if "new" in change else None


def index(change, context):
    script, name = playing(), name_of(change)
    script.meet(name, ONLY_FAILURES)
    script.story.ids[name].add(fanfold.current().id)
    script.story.seen[change["keys"]["key"]].append(name)


def ordered():
    ff.BufferedWorker(START, handler(index), fifo=True, triggers=changes())


def _in_one_round(changes):
    return [changes] if changes else []


SCENARIOS = {
    "stream, to a FIFO worker": Scenario(ordered, OrderedEdits),
    "stream, to a worker": Scenario(
        lambda: ff.BufferedWorker(START, handler(index), triggers=changes()), Edits
    ),
    "stream, removed": Scenario(ordered, EditsUntilRemoved),
    "stream, to a pipeline": Scenario(
        lambda: ff.ComposablePipeline(START, {"a": handler(index)}, triggers=changes()), Edits
    ),
}

SABOTAGE = {
    "unread-changes": Sabotage(
        lambda: patch("fanfold.keeper.census.watch_stream", return_value=None),
        "stream, removed",
        "are lost",
    ),
    "copied-changes": Sabotage(
        lambda: patch("fanfold.steps.stream.CopiedChanges.add"),
        "stream, to a FIFO worker",
        "out of order",
    ),
    "one-change-a-round": Sabotage(
        lambda: patch("fanfold.steps.stream._rounds", _in_one_round),
        "stream, to a FIFO worker",
        "out of order",
    ),
    "kept-batches": Sabotage(
        lambda: patch("fanfold.steps.stream.Copier.set_aside"), "stream, to a worker", "are lost"
    ),
}
