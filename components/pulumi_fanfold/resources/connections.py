"""Declares what AWS knows by its two ends, such as a subscription, so that it is never replaced.

If a replacement stopped and was rolled back, AWS would refuse the new one as a repeat of the first,
or answer with the first. The state hides that one, and Pulumi deletes it last, which leaves none.
So one with other ends gets another name.
"""

from collections.abc import Mapping
from typing import Any

import pulumi
from pulumi import Input, Output

from fanfold.contract.codec import digest
from fanfold.contract.names import child_name
from pulumi_fanfold.pulumi_internals import value_or_none
from pulumi_fanfold.resources.context import Context
from pulumi_fanfold.resources.guard.deployed import output_name
from pulumi_fanfold.resources.guard.kept import namesakes


def connect(
    context: Context,
    kind: type[pulumi.Resource],
    key: str,
    ends: Mapping[str, Input[str]],
    **inputs: Any,
) -> None:
    """`ends` are the inputs that identify it. In an update, its name waits until they are known."""
    owners, is_disposable = namesakes(context), context.children.are_disposable
    inputs.update(ends)
    deployed = {
        part.name: [part[output_name(end)] for end in ends]
        for owner in owners
        for part in [*owner.parts, *owner.attached]
        if part.kind == kind.__name__
    }

    def add(name: str, aliases: list[pulumi.Alias] | None = None) -> pulumi.Resource:
        with context.children.disposable(is_disposable):
            return context.add(kind, name, aliases=aliases, **inputs)

    async def add_when_known() -> pulumi.Resource:
        values = [await value_or_none(Output.from_input(each)) for each in ends.values()]
        if not all(values):
            return add(key)
        is_taken = any(deployed.get(child_name(o.name, key), values) != values for o in owners)
        name = f"{key.partition('-')[0]}-{digest(*values)[:8]}" if is_taken else key
        return add(name, [pulumi.Alias(name=old) for old in deployed if deployed[old] == values])

    if deployed:
        context.children.add_later(kind, add_when_known())
    else:
        add(key)
