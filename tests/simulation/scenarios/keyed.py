"""Reducers that group what comes by chain or by key: `Count`, `Window`, `Quiet` and `When`."""

from collections import Counter
from functools import partial
from unittest.mock import patch

import pulumi_fanfold as ff
from fanfold.contract.limits import DAY
from fanfold.contract.names import RELAY
from fanfold.contract.storage import PAGE_ROWS, WAITING_ROWS
from fanfold.reducer.heads import OPEN, group_of
from fanfold.reducer.keyed import KeyedGroups
from fanfold_tools.operations.pause import pause, unpause
from simulation import checks
from simulation.checks import is_failure, is_unmatched, name_of
from simulation.handlers import WORK, join
from simulation.script import playing, require
from simulation.story import START, Sabotage, Scenario, Story, handler


class Keyed(Story):
    """Messages to a `Count`, `Window` or `When`, by chain or by key."""

    def __init__(self, aws, spread=5, most=10):
        super().__init__(aws)
        [self.wiring] = checks.reducers(aws)
        self.options, self.sent_at = self.wiring.options, {}
        entry, by_key = aws.entry(START), self.wiring.peers["queue"].group_by
        keys = ["k", "é/" * 100][: self.random.randint(1, 2)]
        spread *= self.random.choice((0.01, 1, 1))
        for number in range(self.random.randint(1, most)):
            key = None if by_key and self.random.random() < 0.05 else self.random.choice(keys)
            payload = self.script.answer(name=f"m{number}", key=key)
            # Another stack may not write to the table, and goes through the queue.
            target = self.random.choice((entry, entry._replace(table="")))
            seconds = self.random.random() * spread
            self.sent_at[payload["name"]] = self.world.now + seconds
            self.send(seconds, f"c{number}" if by_key else key, payload, target)

    def _open_groups(self):
        table = self.wiring.peers["queue"].table
        rows = self.aws.rows(table)
        for head in checks.heads(self.aws, self.wiring, OPEN):
            own = [row for row in rows if row["pk"].startswith(PAGE_ROWS + group_of(head))]
            yield self.aws.members(self.wiring, sorted(own, key=lambda row: row["sk"]))

    def at_rest(self, letters):
        emitted = {emission.event["id"]: emission for emission in self.script.emissions}
        for emission in emitted.values():
            self._check_members(emission.members, is_closed=True)
            first = min(self.sent_at[member["name"]] for member in emission.members)
            opened_for = emission.at - first + 0.001
            require(opened_for >= self.options.get("window", 0), "a window closed early")
            if self.options["strategy"] == "quiet" and opened_for < self.options["deadline"]:
                last = max(self.sent_at[member["name"]] for member in emission.members)
                quiet_for = emission.at - last + 0.001
                require(quiet_for >= self.options["window"], "a group closed before it was quiet")
        still_open = list(self._open_groups())
        for members in still_open:
            self._check_members(members, is_closed=False)
        groups = [emission.members for emission in emitted.values()] + still_open
        places = Counter(member["name"] for members in groups for member in members)
        places.update({name_of(letter) for letter in letters if is_unmatched(letter)})
        require(max(places.values(), default=1) == 1, f"a message is in two places: {places}")
        if self.options["late"] != "reopen":
            keys = [members[0]["key"] for members in groups]
            require(len(keys) == len(set(keys)), "a key has two groups")
        self._check_nothing_is_lost(letters, places, emitted)

    def _check_nothing_is_lost(self, letters, places, emitted):
        failures = list(filter(is_failure, letters))
        if any(letter.function in ("join", "handler", RELAY) for letter in failures):
            return
        rows = self.aws.rows(self.wiring.peers["queue"].table)
        require(
            not any(row["pk"].startswith(WAITING_ROWS) for row in rows), "a message is not placed"
        )
        delivered = {result["group"] for result in self.aws.results()}
        require(delivered == emitted.keys(), "a reduced event did not reach its target")
        absent = self.sent.keys() - places.keys() - self.script.dropped - {*map(name_of, failures)}
        closed = {emission.members[0]["key"] for emission in emitted.values()}
        late = absent | {name_of(e) for e in letters if e.error.startswith("Late")}
        require(not absent or self.options["late"] == "dismiss", f"{absent} are lost")
        require(not late or self.options["late"] != "reopen", f"{late} should have reopened")
        require({self.sent[name]["key"] for name in late} <= closed, f"{late} are not all late")
        require(self.aws.metrics["LateMessages"] >= len(absent), "a late message was not counted")

    def _check_members(self, members, is_closed):
        names = [member["name"] for member in members]
        require(len({member["key"] for member in members}) == 1, f"{names} differ in key")
        # Whether the last member completed the group; a deadline may also have closed it.
        endings = {is_closed, is_closed and not self.may_be_partial(self.options)}
        if count := self.options.get("count"):
            fits = len(members) <= count and (len(members) == count) in endings
            require(fits, f"Count({count}) holds {names}")
        if self.options["strategy"] == "when":
            serials = tuple(member["serial"] for member in members)
            for place, serial in enumerate(serials):
                verdicts = endings if serial == serials[-1] else {False}
                require(
                    any((serial, serials[:place], v) in self.script.verdicts for v in verdicts),
                    f"no verdict on {names[place]} saw exactly {names[:place]}",
                )

    def in_the_end(self, letters):
        self.at_rest(letters)


class Paused(Keyed):
    """What Lambda keeps for a paused handler waits in one queue with the reducer's messages."""

    def __init__(self, aws):
        super().__init__(aws)
        for name in self.random.choices((START, f"{START}.handler"), k=3):
            self.world.note("operator pauses", name)
            pause(aws.stack, name)
            self.world.pass_time(self.random.random() * self.random.choice((1, 5, 60, 20 * DAY)))
            unpause(aws.stack, name)
            self.world.pass_time(self.random.random())


def is_last(event, stored):
    script = playing()
    script.meet(event["name"])
    verdict = script.world.random.random() < 0.3
    script.verdicts.add((event["serial"], tuple(each["serial"] for each in stored), verdict))
    return verdict


def keyed(strategy, spread=5, most=10, **options):
    return Scenario(
        lambda: join(strategy, START, **options), partial(Keyed, spread=spread, most=most)
    )


_WHEN = ff.When(handler(is_last))

SCENARIOS = {
    "count": keyed(ff.Count(3)),
    "count, by key": keyed(ff.Count(5), group_by="key"),
    "count, partial": keyed(ff.Count(4), group_by="key", deadline=2, on_deadline="partial"),
    "count, dismiss": keyed(ff.Count(2), on_deadline="dismiss", late="dismiss"),
    "count, after a worker": Scenario(
        lambda: ff.BufferedWorker(START, WORK, to=join(ff.Count(3), group_by="key")), Keyed
    ),
    "count, paused": Scenario(
        lambda: join(ff.Count(2), START, group_by="key", deadline="90d"), Paused
    ),
    "window": keyed(ff.Window(2)),
    "window, by key": keyed(ff.Window(1, jitter=1), group_by="key"),
    "window, long": keyed(ff.Window("20m", jitter="1m"), spread=3000, group_by="key"),
    "quiet": keyed(ff.Quiet(5), spread=20),
    "quiet, busy": keyed(ff.Quiet(2), spread=30, most=50, group_by="key", deadline=15),
    "quiet, long": keyed(ff.Quiet("20m"), spread=5000, group_by="key"),
    "when": keyed(_WHEN),
    "when, by key, partial": keyed(_WHEN, group_by="key", deadline=3, on_deadline="partial"),
    "when, busy": keyed(_WHEN, spread=2, most=50, group_by="key"),
}


def _messages_leave_the_time_alone():
    in_time = KeyedGroups._in_time
    return patch.object(
        KeyedGroups, "_in_time", lambda self, head, rows: (in_time(self, head, rows)[0], head)
    )


SABOTAGE = {
    "quiet-is-put-off": Sabotage(_messages_leave_the_time_alone, "quiet", "before it was quiet"),
}
