"""Remembers what an update replaces, in case it stops before it deletes the old one.

The state hides a resource that has been replaced, and the next update deletes it unasked. A
reminder is a resource that only the state has. Pulumi deletes it with the rest, and not before.
"""

import asyncio
import json
from collections.abc import Iterator

import pulumi

from fanfold.contract.census import Question, Work
from fanfold.contract.codec import digest
from fanfold.contract.names import child_name
from pulumi_fanfold import pulumi_internals
from pulumi_fanfold.program import Program
from pulumi_fanfold.resources.context import Context
from pulumi_fanfold.resources.guard.census import AtRisk
from pulumi_fanfold.resources.guard.declared import Declared
from pulumi_fanfold.resources.guard.deployed import REMINDER, State


async def remember(program: Program, at_risk: AtRisk) -> None:
    if not at_risk.works:
        return
    text = json.dumps(at_risk)
    name = child_name(at_risk.component, "replaced", digest(text)[:8])

    def save() -> "asyncio.Future[None]":
        reminder = pulumi.ComponentResource(REMINDER, name)
        return asyncio.ensure_future(pulumi_internals.save_outputs(reminder, replaced=text))

    await program.shared((REMINDER, name), save)


def reminders(context: Context) -> list[AtRisk]:
    """What earlier updates replaced, as they recorded it."""
    declared = Declared.of(context)
    return list(_recorded(declared.state)) if declared else []


def remembered(state: State) -> Iterator[AtRisk]:
    """What earlier updates replaced, and who counts it now.

    A part that the state still shows is left out.
    """
    keys = ("url", "name", "arn", "eventSourceArn")
    shown = {part[key] for part in state.parts.values() for key in keys}
    for old in _recorded(state):
        works = [each for each in old.works if each.question.name.partition(" ")[0] not in shown]
        # A rename keeps the component's bucket, and a move its name. Either replaces its keeper.
        owners = [each for each in state.components if each.bucket == old.bucket]
        owners += [each for each in state.components if each.name == old.component]
        now = AtRisk.of(owners[0], works) if owners else old
        yield now._replace(region=old.region, works=works)


def _recorded(state: State) -> Iterator[AtRisk]:
    for text in state.reminders:
        component, bucket, keeper, region, listed = json.loads(text)
        works = [
            Work(label, noun, _remedy(name), Question(subject, name, seconds))
            for label, noun, _, (subject, name, seconds) in listed
        ]
        yield AtRisk(component, bucket, keeper, region, works)


def _remedy(name: str) -> str:
    return f"They are in {name}, which an earlier update replaced. Empty it with AWS's own tools."
