"""Takes one safeguard out of the runtime, to show that the simulation can fail."""

from collections.abc import Callable
from contextlib import contextmanager
from typing import NamedTuple
from unittest.mock import patch

from fanfold.aws.bucket import Bucket
from fanfold.contract.storage import MEMBERS
from fanfold.reducer.groups import CLOSING, Groups
from fanfold.reducer.indexed import IndexedGroups
from simulation.schedule import play, scenario_of

_SEARCHED_SEEDS = 20_000


def _without_put_if_absent():
    put = Bucket.put

    def overwrite_pages(self, key, text, **condition):
        put(self, key, text, **({} if key.startswith(MEMBERS) else condition))

    return patch.object(Bucket, "put", overwrite_pages)


def _without_confirming_query():
    def trust_the_hint(self, head, task):
        return self.close(head) if head["hint"] >= head["total"] else head

    return patch.object(IndexedGroups, "catch_up", trust_the_hint)


@contextmanager
def _without_closing_state():
    """The closer knows that it is closing the group, but the table says "open" until the end."""
    catch_up = IndexedGroups.catch_up

    def close(self, head):
        return {**head, "state": CLOSING}

    def go_on(self, head, task):
        return close(self, head) if task["do"] == "finish" else catch_up(self, head, task)

    with patch.object(Groups, "close", close), patch.object(IndexedGroups, "catch_up", go_on):
        yield


class Sabotage(NamedTuple):
    patch: Callable
    scenario: str  # where the safeguard is needed


SABOTAGE = {
    "put-if-absent": Sabotage(_without_put_if_absent, "all, partial"),
    "confirming-query": Sabotage(_without_confirming_query, "all"),
    "closing-state": Sabotage(_without_closing_state, "all, partial"),
}


def without(safeguard):
    return SABOTAGE[safeguard].patch()


def hunt(safeguard):
    """How many schedules it takes to miss the safeguard, and the outcome that does; or None."""
    scenario = SABOTAGE[safeguard].scenario
    seeds = [seed for seed in range(_SEARCHED_SEEDS) if scenario_of(seed) == scenario]
    with without(safeguard):
        for count, seed in enumerate(seeds, 1):
            if (outcome := play(seed)).violation:
                return count, outcome
    return None
