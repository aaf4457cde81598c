"""Fan-outs, branches and loops over a list, and the `All` that joins them."""

from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import fanfold
import pulumi_fanfold as ff
from fanfold.aws.bucket import Bucket
from fanfold.contract.limits import DAY
from fanfold.contract.storage import MEMBERS
from fanfold.fanout import split
from fanfold.fanout.split import Branching, Spraying
from fanfold.reducer import closing
from fanfold.reducer.heads import CLOSING, OPEN, Heads
from fanfold.reducer.indexed import IndexedGroups
from fanfold_tools.memory.services.dynamodb import DynamoDB
from simulation import checks
from simulation.checks import is_failure, is_rescan, is_unmatched, name_of
from simulation.handlers import GATHER, LOAD, WORK, join, work
from simulation.script import playing, require
from simulation.story import START, Sabotage, Scenario, Story, handler, sink


class Lists(Story):
    """Fan-outs and loops over lists. `levels` name who closes each list, outermost first."""

    def __init__(self, aws, levels=("join",)):
        super().__init__(aws)
        joins = {wiring.component: wiring.options for wiring in checks.reducers(aws)}
        self.levels = [joins.get(level) for level in levels]  # None for a loop
        self.reached = {}
        if None in self.levels:
            self.script.on_start = self._check_turn
        if len(levels) > 1:
            self.script.lengths = (0, 1, 2, 3)
        for number in range(self.random.choice((1, 1, 2))):
            self.send(self.world.delay(), f"c{number}", self.script.answer(name=f"c{number}"))

    def _check_turn(self, item, wiring):
        if wiring.entry != "loop_turn":
            return
        kept = self.aws.members(wiring, self.aws.rows(wiring.options["table"]))
        finished = {member["name"] for member in kept}
        run, _, index = item["name"].rpartition("/")
        reached = self.reached.get(run, -1)
        is_new = int(index) >= reached and item["name"] not in finished
        require(is_new, f"{item['name']} had finished, and ran again")
        require(int(index) <= reached + 1, f"{item['name']} ran before its turn")
        self.reached[run] = int(index)

    def _allowed(self, level, total):
        tolerate = (self.levels[level] or {}).get("tolerate", 0)
        return tolerate if isinstance(tolerate, int) else int(tolerate[:-1]) * total // 100

    def _groups(self):
        groups = {}
        for emission in self.script.emissions:
            first = groups.setdefault(emission.name, emission)
            require(first.event["id"] == emission.event["id"], f"{emission.name} has two ids")
        return groups

    def at_rest(self, letters):
        for emission in self._groups().values():
            self._check_group(emission)
        failures = list(filter(is_failure, letters))
        if any(map(is_rescan, failures)):
            return
        done = {result["name"] for result in self.aws.results()}
        for chain in self.sent.keys() - done:
            held = [letter for letter in failures if letter.chain == chain]
            require(held, f"{chain} has no dead letter, yet its group has not closed")
            require(not self._tolerates(chain, held), f"{chain} waits for tolerated failures")

    def _tolerates(self, chain, letters):
        """Whether these letters are all of items that their own handlers failed, and few enough."""
        names = {name_of(letter) or "" for letter in letters}
        by_handlers = not any(map(self.aws.blame.attempts_lost, letters))
        if len(self.levels) > 1 or not by_handlers or not all("/" in name for name in names):
            return False
        return len(names) <= self._allowed(0, min(self.script.lists[chain].values()))

    def _check_group(self, emission):
        name, data, level = emission.name, emission.event["data"], emission.name.count("/")
        require(emission.input in self.script.answers[name], f"{name} has lost its input")
        lengths = self.script.lists[name]
        versions = {member["version"] for member in emission.members if "version" in member}
        require(len(versions) <= 1, f"{name} mixes the items of two lists")
        expected = [lengths[version] for version in versions] or lengths.values()
        require(data["total"] in expected, f"{name} has a total that no list had")
        items = [f"{name}/{index}" for index in range(data["total"])]
        members = [member["name"] for member in emission.members]
        require(members == [item for item in items if item in members], f"{name} is out of order")
        failed = [items[each["index"]] for each in data["failed"]]
        missing = [items[index] for index in data["missing"]]
        dropped = set(items) - {*members, *failed, *missing}
        require(len(members + failed + missing) + len(dropped) == len(items), f"{name} overlaps")
        require(len(dropped) == data["dropped"], f"{name} miscounts what was dropped")
        require(dropped <= self.script.dropped, f"{name} leaves out {dropped}")
        if names := data.get("branches"):
            by_name = [f"{name}/{'abc'.index(each)}" for each in names]
            require(by_name == members, f"{name} mixes up its branches")
        chain = name.split("/")[0]
        has_letters = any(letter.chain == chain for letter in self.letters)
        require(has_letters or not failed, f"{name} lists a failure that has no dead letter")
        if not (self.levels[level] and self.may_be_partial(self.levels[level])):
            require(not missing, f"{name} closed without {missing}")
            require(len(failed) <= self._allowed(level, len(items)), f"{name} tolerated {failed}")

    def in_the_end(self, letters):
        self.at_rest([])
        groups, unmatched = self._groups(), {name_of(e) for e in letters if is_unmatched(e)}
        dismissed = 0
        for name, emission in groups.items():
            data, level = emission.event["data"], name.count("/")
            for member in emission.members:
                require(member["name"] not in unmatched, f"{member['name']} is a member, and late")
            for index in data["missing"] + [each["index"] for each in data["failed"]]:
                item = f"{name}/{index}"
                if item in self.script.dropped:
                    continue
                if self.levels[level]["late"] == "dismiss":
                    dismissed += 1
                else:
                    require(item in unmatched, f"{item} is in no reduced event and no DLQ")
        require(self.aws.metrics["LateMessages"] >= dismissed, "a late item was not counted")
        for wiring in checks.reducers(self.aws):
            require(not checks.heads(self.aws, wiring, OPEN), "a complete group is still open")


class Racing(Lists):
    """Slow calls and repeated timers, so that results come while several consumers close."""

    def __init__(self, aws):
        aws.world.latency, aws.world.lag = 0.5, 0.02
        aws.faults.rates["duplicate"] = 0.5
        aws.script.lengths = (11,)
        super().__init__(aws)


class MendedLate(Lists):
    """The only item fails and is tolerated. It is mended weeks after its group has closed."""

    def __init__(self, aws):
        aws.script.lengths = (1,)
        aws.script.fates[f"{START}.worker", "c0/0"] = "broken"
        super().__init__(aws)
        aws.run(10 * DAY)
        self.letters += aws.dead_letters()
        self.has_deadline_passed = True
        checks.each_letter_is_explained(aws, aws.new_letters())
        aws.redrive(is_failure)  # SQS would soon delete them
        aws.run(9 * DAY)


class Outlived(Lists):
    """A copy of each message is held up on its way, until the list has expired."""

    def __init__(self, aws):
        self.began = int(aws.world.now)
        super().__init__(aws)

    def in_the_end(self, letters):
        super().in_the_end(letters)
        self.aws.run(31 * DAY)
        for chain, payload in self.sent.items():
            self.send(0, chain, payload, began=self.began)
        self.aws.run(DAY)
        self.at_rest([])


class Rivals(Lists):
    """Each message comes with two payloads, as it does when the handler before has run twice."""

    def send(self, seconds, chain, payload):
        for each in (payload, self.script.answer(name=chain)):
            super().send(seconds, chain, each)


def branch(event, context):
    script, current, version = playing(), fanfold.current(), event["serial"]
    script.lists[event["name"]][version] = current.total
    return work({"name": f"{event['name']}/{current.index}", "version": version}, context)


def report(event, context):
    script = playing()
    script.world.note(script.sandbox, "hears of", event["error"])


def fan_out(to, name=START, **options):
    return ff.SprayFanout(name, LOAD, WORK, to=to, **options)


def parallel():
    ff.Parallel(START, dict.fromkeys("abc", handler(branch)), to=join(ff.All(1)))


def loop(to, name=START, **options):
    return ff.LoopingStateMachine(name, WORK, LOAD, GATHER, to=to, **options)


def nested(outer, inner):
    return fan_out(fan_out(join(inner, "inner-join", join(outer)), "inner"))


def flat(strategy, buffer=True, **options):
    return Scenario(lambda: fan_out(join(strategy, **options), buffer=buffer), Lists)


_TWO_LEVELS = partial(Lists, levels=("join", "inner-join"))

SCENARIOS = {
    "all": flat(ff.All()),
    "all, tolerate 2": flat(ff.All(2)),
    "all, tolerate 50%, unbuffered": flat(ff.All("50%"), buffer=False),
    "all, mended late": Scenario(lambda: fan_out(join(ff.All(1))), MendedLate),
    "all, outlived": Scenario(lambda: fan_out(join(ff.All())), Outlived),
    "all, partial": flat(ff.All(), deadline=2, on_deadline="partial"),
    "all, partial, racing": Scenario(
        lambda: fan_out(join(ff.All(), deadline=1, on_deadline="partial"), batch_size=1), Racing
    ),
    "all, partial, dismiss late": flat(ff.All(1), on_deadline="partial", late="dismiss"),
    "all, dismiss at deadline": flat(ff.All(), deadline="5m", on_deadline="dismiss"),
    "all, through a pipeline": Scenario(
        lambda: ff.SprayFanout(
            START,
            LOAD,
            to=ff.ComposablePipeline("steps", {"a": WORK}, retries=3, to=join(ff.All(2))),
        ),
        Lists,
    ),
    "all, event passed on": Scenario(
        lambda: fan_out(
            ff.Reducer("join", ff.All(), to=ff.BufferedWorker("end", GATHER, to=sink()))
        ),
        Lists,
    ),
    "all, nested": Scenario(lambda: nested(ff.All(), ff.All()), _TWO_LEVELS),
    "all, nested, tolerant": Scenario(lambda: nested(ff.All(2), ff.All(1)), _TWO_LEVELS),
    "parallel": Scenario(parallel, Lists),
    "parallel, two payloads": Scenario(parallel, Rivals),
    "loop": Scenario(
        lambda: loop(sink(), on_error=handler(report)),
        partial(Lists, levels=[START]),
    ),
    "loop, in a fan-out": Scenario(
        lambda: fan_out(loop(join(ff.All(1)), "loop", items_per_step=2, wait=1)),
        partial(Lists, levels=("join", "loop")),
    ),
}


def _without_put_if_absent():
    put = Bucket.put

    def overwrite_pages(self, key, text, **condition):
        put(self, key, text, **({} if key.startswith(MEMBERS) else condition))

    return patch.object(Bucket, "put", overwrite_pages)


def _without_confirming_query():
    def trust_the_hint(self, head, task):
        return self.heads.close(head) if head["hint"] >= head["total"] else head

    return patch.object(IndexedGroups, "catch_up", trust_the_hint)


@contextmanager
def _without_closing_state():
    """The closer knows that it is closing the group, but the table says "open" until the end."""
    catch_up = IndexedGroups.catch_up

    def close(self, head):
        return {**head, "state": CLOSING}

    def go_on(self, head, task):
        return close(self, head) if task.do == "finish" else catch_up(self, head, task)

    with patch.object(Heads, "close", close), patch.object(IndexedGroups, "catch_up", go_on):
        yield


def _without_consistent_reads(operation):
    """DynamoDB answers as it would if the runtime left `ConsistentRead` out."""
    answer = getattr(DynamoDB, operation)

    def lax(request):
        tables = {name: lax(asked) for name, asked in request.get("RequestItems", {}).items()}
        return {"RequestItems": tables} if tables else request | {"ConsistentRead": False}

    return patch.object(
        DynamoDB, operation, lambda self, caller, **request: answer(self, caller, **lax(request))
    )


def _without_input_sent_ahead():
    return patch.object(Spraying, "send_input_ahead", lambda *_: None)


SABOTAGE = {
    "input-ahead": Sabotage(_without_input_sent_ahead, "all, partial", "lost its input"),
    "consistent-query": Sabotage(
        partial(_without_consistent_reads, "query"), "all", "its group has not closed"
    ),
    "consistent-get": Sabotage(
        partial(_without_consistent_reads, "get_item"), "all", "is half closed", first_seed=32
    ),
    "consistent-batch-get": Sabotage(
        partial(_without_consistent_reads, "batch_get_item"),
        "count",
        "is in two places",
        first_seed=27,
    ),
    "closed-join-is-remembered": Sabotage(
        partial(patch.object, closing, "LONGEST_MEMORY", 15 * DAY),
        "all, mended late",
        "in no reduced event",
    ),
    "split-is-remembered": Sabotage(
        partial(patch.object, split, "was_split", lambda *_: False), "all, outlived", "has two ids"
    ),
    "one-payload": Sabotage(
        partial(patch.object, Branching, "_with_first_payload", lambda _, message: message),
        "parallel, two payloads",
        "mixes the items",
    ),
    "put-if-absent": Sabotage(_without_put_if_absent, "all, partial, racing", "two memberships"),
    "confirming-query": Sabotage(_without_confirming_query, "all", "closed without"),
    "closing-state": Sabotage(
        _without_closing_state, "all, partial, racing", "in no reduced event", first_seed=6
    ),
}
