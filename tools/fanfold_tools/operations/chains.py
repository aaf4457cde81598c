"""Finds a chain, or any other id, from its first characters."""

import re
from collections.abc import Iterable, Iterator

from fanfold_tools.operations.activity import search_lines
from fanfold_tools.operations.errors import OperationError
from fanfold_tools.operations.joins import open_joins
from fanfold_tools.operations.loops import running_loops
from fanfold_tools.operations.stack import Operations

# Only the ids that fanfold and AWS make up may be shortened. A user's "order-1" must never be
# taken for "order-12".
_MADE_UP = re.compile("[0-9a-f]{32}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_BEGINNING = re.compile("[0-9a-f][0-9a-f-]{3,}")
_MOST_NAMED = 5


def completed(given: str, known: Iterable[str]) -> str:
    """The one id that starts with `given`, or else `given`. `known` is read only if need be."""
    if _MADE_UP.fullmatch(given) or not _BEGINNING.fullmatch(given):
        return given
    ids = {each for each in known if each.startswith(given)}
    fitting = sorted(filter(_MADE_UP.fullmatch, ids))
    if given in ids or not fitting:
        return given
    if len(fitting) > 1:
        raise OperationError(
            f"{len(fitting):,} ids start with {given}, such as "
            f"{', '.join(fitting[:_MOST_NAMED])}. Give more of it."
        )
    return fitting[0]


def find_chain(stack: Operations, given: str, since: float) -> str:
    """Complete a chain from those in the logs since that time, and those that are unfinished."""

    def known() -> Iterator[str]:
        yield from (line.chain for line in search_lines(stack, since, given))
        yield from (letter.chain for letter in stack.dead_letters())
        yield from (join.chain for join in open_joins(stack))
        yield from (loop.chain for loop in running_loops(stack))

    return completed(given, known())
