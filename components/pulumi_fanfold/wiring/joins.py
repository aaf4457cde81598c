"""Which `All`s wait downstream of a component, and the wiring that could never close."""

from itertools import zip_longest
from typing import TypedDict


class Join(TypedDict):
    name: str
    stack: str
    tolerant: bool
    deadline: int
    partial: bool


# For each fan-out that a message is inside, innermost first, the `All`s that wait for it.
Joins = list[list[Join]]


def merge_joins(component: str, *paths: Joins) -> Joins:
    seen: set[tuple[str, str]] = set()
    for path in paths:
        reached = {(join["stack"], join["name"]) for level in path for join in level}
        for _, name in sorted(reached & seen):
            raise ValueError(
                f"{component}: two of its targets lead to the All of {name!r}, which would count "
                "one result for each item and lose the other. Use ff.Parallel to run both."
            )
        seen |= reached
    levels = zip_longest(*paths, fillvalue=[])
    return [[join for path in level for join in path] for level in levels]


def is_tolerant(joins: Joins) -> bool:
    return any(join["tolerant"] for level in joins for join in level)


def closed_by(inner: Join, outer: Joins) -> Joins:
    """The joins that wait for what enters the `All` named by `inner`."""
    for join in (join for level in outer for join in level):
        if join["partial"] and join["deadline"] <= inner["deadline"]:
            raise ValueError(
                f"{inner['name']}: its deadline of {inner['deadline']:,} s is not before that of "
                f"{join['name']!r}, which closes as partial after {join['deadline']:,} s and "
                "would not wait for it. Make the outer deadline later."
            )
    return [[inner], *outer]


def outer_joins(joins: Joins) -> Joins:
    """The joins that wait for what enters a fan-out. The innermost waits for its items instead."""
    return joins[1:]


def none_open(component: str, what: str, joins: Joins) -> Joins:
    """Refuse an `All` behind something that splits or merges a fan-out's items."""
    if joins:
        raise ValueError(
            f"{component}: {what} leads to the All of {joins[0][0]['name']!r}, but does not pass "
            "on a fan-out's items one for one, so that All could never close. "
            "Use ff.Parallel or a pipeline between a fan-out and its All."
        )
    return joins
