"""Counts the messages that wait on purpose: for a callback's answer, or for a long delay's end."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from fanfold.aws.table import read_row
from fanfold.contract.codec import loads
from fanfold.contract.manifest import Manifest
from fanfold.contract.message import decode
from fanfold.contract.wiring import Target
from fanfold_tools.operations.live_stack import LiveStack

# Neither a table nor a schedule group can be counted without reading it.
_MOST_READ = 5000


class Held(NamedTuple):
    component: str
    waits_for: str
    messages: int
    may_be_more: bool


def answers_of(manifest: Manifest) -> Target | None:
    """Where a component takes the answers to its tokens, if it gives any out."""
    return next((home for home in manifest.homes.values() if home.tokens), None)


def held_messages(stack: LiveStack, chain: str | None = None) -> Iterator[Held]:
    """A delay's messages are counted only without a `chain`, since its jobs do not name one."""
    for name, manifest in stack.manifests.items():
        sources = {}
        if answers := answers_of(manifest):
            sources["an answer"] = _tokens(stack, answers, chain)
        for function in manifest.functions.values():
            if function.schedule_group and chain is None:
                sources["its time"] = _jobs(stack, function.schedule_group)
        for waits_for, source in sources.items():
            read = list(islice(source, _MOST_READ))
            if any(read) or len(read) == _MOST_READ:
                yield Held(name, waits_for, sum(read), len(read) == _MOST_READ)


def _tokens(stack: LiveStack, answers: Target, chain: str | None) -> Iterator[bool]:
    """For each token, whether it is still waiting."""
    scan = stack.client("dynamodb").get_paginator("scan")
    for page in scan.paginate(TableName=answers.tokens):
        for row in map(read_row, page["Items"]):
            is_waiting = "waiting" in row and "settled" not in row
            yield is_waiting and chain in (None, decode(loads(row["envelope"]), "").chain)


def _jobs(stack: LiveStack, group: str) -> Iterator[bool]:
    listing = stack.client("scheduler").get_paginator("list_schedules")
    return (True for page in listing.paginate(GroupName=group) for _ in page["Schedules"])
