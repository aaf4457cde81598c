"""What each kind of scenario sends, and what must have become of it.

`at_rest` is called whenever all work has stopped. `in_the_end` is called once the handlers are
mended, the faults have stopped and the dead letters have been redriven.
"""

from collections import Counter, defaultdict

from fanfold.contract.storage import PAGE_ROWS, WAITING_ROWS
from fanfold.contract.wiring import Target
from fanfold.reducer.groups import OPEN, group_of
from simulation import checks
from simulation.checks import is_failure, is_unmatched, name_of
from simulation.world import require

START = "start"


class Story:
    def __init__(self, aws):
        self.aws, self.script, self.world = aws, aws.script, aws.world
        self.random = aws.world.random
        self.sent = {}
        self.letters = []  # every one so far, redriven or not
        self.has_deadline_passed = False

    def send(self, seconds, chain, payload, target=None, **fields):
        """A sender that is unsure sends again, with the same id."""
        self.sent[payload["name"]] = payload
        target = target or self.aws.entry(START)
        for _ in range(1 + self.world.fault("duplicate")):
            self.world.later(seconds, lambda: self.aws.send(target, chain, payload, **fields))
            seconds += self.world.delay() * self.random.choice((0, 1, 30))

    def at_rest(self, letters):
        done = {result["name"].split("/")[0] for result in self.aws.results()}
        held = {letter.chain for letter in letters}
        for name in self.sent:
            require(name in done | held | self.script.dropped, f"{name} is lost")

    def in_the_end(self, letters):
        self.at_rest([])

    def may_be_partial(self, options):
        is_short = options["deadline"] < 3600
        return options["on_deadline"] == "partial" and (is_short or self.has_deadline_passed)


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
        if any("recover" in letter.messages[0].task for letter in failures):
            return
        done = {result["name"] for result in self.aws.results()}
        for chain in self.sent.keys() - done:
            held = [letter for letter in failures if letter.chain == chain]
            require(held, f"{chain} has no dead letter, yet its group has not closed")
            require(not self._tolerates(chain, held), f"{chain} waits for tolerated failures")

    def _tolerates(self, chain, letters):
        """Whether these letters are all of items that their own handlers failed, and few enough."""
        names = {name_of(letter) or "" for letter in letters}
        by_handlers = all(not self.world.harm[letter.component] for letter in letters)
        if len(self.levels) > 1 or not by_handlers or not all("/" in name for name in names):
            return False
        return len(names) <= self._allowed(0, min(self.script.lists[chain].values()))

    def _check_group(self, emission):
        name, data, level = emission.name, emission.event["data"], emission.name.count("/")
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
        if any(letter.function in ("join", "handler") for letter in failures):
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


class Routes(Story):
    """Messages through a pipeline: by its full route, the caller's, or one that a step edits."""

    def __init__(self, aws):
        super().__init__(aws)
        manifest = aws.deployment.manifests[START]
        self.trails = {}
        for number in range(self.random.randint(1, 5)):
            name, trail, fields = f"m{number}", list(manifest["steps"]), {}
            if self.random.random() < 0.5:
                trail = self.random.choices(trail, k=self.random.randint(1, 5))
                fields = {"target": Target(**manifest["homes"][trail[0]]), "route": (*trail[1:],)}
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
