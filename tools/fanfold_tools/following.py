"""Tells when a chain has finished, from what AWS itself can show.

Nothing lists Lambda's queued events. But each log line promises work further on, such as a
fan-out's items or the next step, and a chain is finished when every promise has been kept.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from fanfold.aws.table import Table
from fanfold.contract.codec import digest
from fanfold.contract.message import DROPPED, Message
from fanfold.contract.storage import WAITING_ROWS
from fanfold_tools.discovery import Manifest, component_at, entry_function
from fanfold_tools.history import Activities, Line, read_lines
from fanfold_tools.joins import OpenJoin, open_joins, reducers
from fanfold_tools.letters import DeadLetter
from fanfold_tools.loops import running_loops
from fanfold_tools.operations import Operations
from fanfold_tools.queues import depth

Place = tuple[str, str]  # component and function
_ONE_LINE_PER_MESSAGE = ("step", "worker", "split", "loop_control", "intake")


class Standing(NamedTuple):
    done: int
    known: int
    awaited: list[str]


class Following:
    def __init__(
        self,
        stack: Operations,
        name: str,
        message: Message,
        step: str | None,
        until: float,
        lag: float,
    ) -> None:
        """`lag` is how late a log line may be, and how far this machine's clock may be ahead."""
        self.letters: list[DeadLetter] = []
        self.joins: list[OpenJoin] = []
        self.activities = Activities()
        self._stack = stack
        self._message = message
        self._entry = name, step or entry_function(stack.component(name))
        self._until = until
        self._lag = lag
        self._read_at = time.time()
        self._lines: set[Line] = set()
        self._letter_count = 0

    def look(self) -> Standing:
        # Work moves from the tables to the logs, so reading in this order cannot miss it.
        chain = self._message.chain
        if (count := self._stack.count_dead_letters()) != self._letter_count:
            self._letter_count, self.letters = count, self._stack.dead_letters(chain=chain)
        awaited = list(self._unplaced())
        self.joins = list(open_joins(self._stack, self.letters, chain))
        loops = list(running_loops(self._stack, chain))
        since, self._read_at = self._read_at - self._lag, time.time()
        for line in set(read_lines(self._stack, since, chain)) - self._lines:
            self._lines.add(line)
            self.activities.add(line)

        promised, finished = self._account()
        done = known = 0
        for place, count in promised.items():
            if self._kind(place) in _ONE_LINE_PER_MESSAGE:
                kept = min(count, len(finished[place]))
                if place == self._entry and self._message.id not in finished[place]:
                    kept = min(kept, count - 1)
                if kept < count and not self._was_duplicate(place):
                    awaited.append(".".join(place))
                done, known = done + kept, known + count
            elif self._is_first_item_unseen(place):
                awaited.append(place[0])
        awaited += [join.component for join in self.joins if self._will_close(join)]
        return Standing(
            done + sum(loop.position for loop in loops),
            known + sum(loop.total or loop.position for loop in loops),
            list(dict.fromkeys(awaited)),
        )

    def _account(self) -> tuple[Counter[Place], defaultdict[Place, set[str]]]:
        finished: defaultdict[Place, set[str]] = defaultdict(set)
        seen: defaultdict[Place, set[str]] = defaultdict(set)
        promises: dict[tuple[Place, str], Counter[Place]] = {}
        ended: Counter[Place] = Counter()
        for line in self._lines:
            place = line.component, line.function
            if line.is_marker or not (kind := self._kind(place)):
                continue
            seen[place].add(line.id)
            if line.outcome != "failed":
                finished[place].add(line.id)
            if line.outcome in ("ok", "closed"):
                promises[place, line.id] = promises.get((place, line.id), Counter()) | Counter(
                    self._promised_by(line, kind)
                )
            elif line.outcome == DROPPED and kind == "loop_turn" and self._options(place)["until"]:
                ended[line.component, "finish"] += 1
        for letter in self.letters:
            place = letter.component, letter.function
            finished[place].add(letter.id)
            # A loop that failed will not finish, nor a fan-out publish all of its items.
            if self._kind(place) in ("split", "loop_control", "loop_turn"):
                promises.pop(((letter.component, "load"), letter.id), None)
        promised = Counter([self._entry])
        for each in promises.values():
            promised.update(each)
        return (promised - ended) | Counter({p: len(ids) for p, ids in seen.items()}), finished

    def _promised_by(self, line: Line, kind: str) -> dict[Place, int]:
        name = line.component
        manifest = self._stack.components[name]
        if line.next:
            return {(name, line.next): 1}
        match kind:
            case "split" if "branches" in manifest:
                return {(name, branch): 1 for branch in manifest["branches"]}
            case "split" if line.items == 0:
                return dict.fromkeys(self._closers(manifest), 1)
            case "split":
                return {(name, "worker"): line.items or 0}
            case "loop_control":
                return {(name, "finish"): 1}
            case "join" if line.outcome == "closed":
                return {(name, "handler"): 1}
            case "intake":
                return {(name, entry_function(manifest)): 1}
            case "step" if "routes" in manifest:
                return self._entries(manifest["routes"][line.function]["to"])
            case "step" | "worker" if (line.function, "machine" in manifest) != ("on_error", True):
                return self._entries(manifest["to"])
        return {}

    def _entries(self, targets: Sequence[Manifest]) -> dict[Place, int]:
        ours = (component_at(self._stack.components.values(), each) for each in targets)
        return {(each["name"], entry_function(each)): 1 for each in ours if each}

    def _closers(self, manifest: Manifest, inner_scopes: int = 0) -> Iterator[Place]:
        """The reducers that close a fan-out's scope, to which an empty list goes straight."""
        for name, function in self._entries(manifest["to"]):
            after = self._stack.components[name]
            change = {"split": 1, "join": -1}.get(self._kind((name, function)), 0)
            if inner_scopes + change < 0:
                yield name, function
            else:
                yield from self._closers(after, inner_scopes + change)

    def _function(self, place: Place) -> dict[str, Any]:
        return dict(self._stack.components.get(place[0], {}).get("functions", {}).get(place[1], {}))

    def _kind(self, place: Place) -> str:
        return str(self._function(place).get("entry", ""))

    def _options(self, place: Place) -> dict[str, Any]:
        return dict(self._function(place).get("options", {}))

    def _was_duplicate(self, place: Place) -> bool:
        """A FIFO queue drops a duplicate without a word."""
        entry = self._stack.components[place[0]]["entry"]
        return "dedupe_by" in entry and not depth(self._stack.client("sqs"), entry["url"]).total

    def _is_first_item_unseen(self, place: Place) -> bool:
        """An `All` has been sent something, and has no group to show for it yet."""
        if self._options(place).get("strategy") != "all":
            return False
        closed = place in self.activities and self.activities[place].outcomes["closed"]
        others: Iterable[OpenJoin | DeadLetter] = (*self.joins, *self.letters)
        return not closed and all(each.component != place[0] for each in others)

    def _unplaced(self) -> Iterator[str]:
        """The reducers that have yet to put one of the chain's messages in its group."""
        inbox = WAITING_ROWS + digest(self._message.chain)
        for manifest in reducers(self._stack):
            if any(Table(self._stack.cloud, manifest["table"]).query(inbox, page_size=1)):
                yield manifest["name"]

    def _will_close(self, join: OpenJoin) -> bool:
        on_its_way = join.strategy == "all" and not join.is_stuck
        return join.is_closing or on_its_way or (join.closes_when_due and join.due < self._until)
