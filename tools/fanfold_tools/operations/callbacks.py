"""The messages that wait in a `Callback` for an answer."""

from collections.abc import Iterator
from typing import NamedTuple

from fanfold.aws.table import read_row
from fanfold.contract.codec import loads
from fanfold.contract.manifest import Manifest
from fanfold.contract.message import decode
from fanfold.contract.wiring import Target
from fanfold_tools.operations.live_stack import LiveStack


class Unanswered(NamedTuple):
    """It leaves out the token, with which anyone who may call `resume` could answer."""

    component: str
    chain: str
    due: float


def answers_of(manifest: Manifest) -> Target | None:
    """Where a component takes the answers to its tokens, if it gives any out."""
    return next((home for home in manifest.homes.values() if home.tokens), None)


def unanswered(stack: LiveStack, chain: str | None = None) -> Iterator[Unanswered]:
    for name, manifest in stack.manifests.items():
        if not (answers := answers_of(manifest)):
            continue
        for page in (
            stack.client("dynamodb").get_paginator("scan").paginate(TableName=answers.tokens)
        ):
            for row in map(read_row, page["Items"]):
                if "waiting" in row and "outcome" not in row:
                    message = decode(loads(row["envelope"]), "")
                    if chain in (None, message.chain):
                        yield Unanswered(name, message.chain, row["due"] / 1000)
