"""Checks the removal of a component where no program sees it, as in another language.

Pulumi deletes a component's removal check before its other children, and the provider then invokes
the keeper, which fails if they hold work. `pulumi destroy` skips that, because the check is
`deleted_with` the stack.
"""

import json
from typing import Any

import pulumi
import pulumi_aws as aws

from fanfold.contract.names import KEEPER, child_name
from fanfold.contract.removal import REMOVAL, WAIVE, WAIVER_KEY
from pulumi_fanfold import pulumi_internals
from pulumi_fanfold.resources.context import Context
from pulumi_fanfold.resources.guard.census import ask_keeper, possible_work
from pulumi_fanfold.resources.guard.deployed import Deployed, Part, output_name
from pulumi_fanfold.resources.guard.kept import namesakes
from pulumi_fanfold.resources.place import Provider
from pulumi_fanfold.wiring.grants import Grant, allow
from pulumi_fanfold.wiring.outputs import awaited, when_known

# What `possible_work` reads of each kind of child, besides its tags.
_READ = {
    "Bucket": ["bucket"],
    "BucketObjectv2": ["key", "content"],
    "EventSourceMapping": ["function_name", "event_source_arn"],
    "Function": ["name", "arn", "timeout"],
    "FunctionEventInvokeConfig": ["function_name", "destination_config"],
    "Queue": ["name", "arn", "url", "redrive_policy"],
    "ScheduleGroup": ["name"],
    "StateMachine": ["arn"],
    "Table": ["name", "stream_enabled"],
}
# These are read from the resource, and the others from its inputs: a preview takes an output that
# is not set for unknown.
_GIVEN_BY_AWS = ("name", "arn", "url", "bucket")


def create_removal_check(context: Context) -> None:
    """Call it last, so that the check is deleted first."""
    if not (keeper := context.functions.get(KEEPER)):
        return
    children = context.children
    kind = children.parent.pulumi_resource_type.rpartition(":")[2]

    def input_of_all(_later: object) -> Any:
        facts = [
            (each.pulumi_resource_name, each.pulumi_resource_type, _facts(each, inputs))
            for each, inputs in children.inputs.items()
            if type(each).__name__ in _READ
        ]
        return when_known(_input, context.name, kind, facts)

    opts = children.options(after=children.all)
    opts.deleted_with = pulumi_internals.stack_resource()
    # Changing an option invokes nothing, so this works even if the keeper does not.
    opts.retain_on_delete = context.name in context.program.config.discard or opts.retain_on_delete
    # It is not among `children.all`, since what sends to the component need not wait for it.
    aws.lambda_.Invocation(
        child_name(context.name, "removal-check"),
        function_name=keeper.name,
        input=when_known(input_of_all, [awaited(each) for each in children.later]),
        lifecycle_scope="CRUD",
        opts=opts,
    )


def _facts(child: pulumi.Resource, inputs: dict[str, Any]) -> dict[str, Any]:
    facts = {
        key: getattr(child, key) if key in _GIVEN_BY_AWS else inputs.get(key)
        for key in _READ[type(child).__name__]
    }
    tags = inputs.get("tags", {})
    return {**facts, "tags": {key: tags[key] for key in tags if key.startswith("fanfold:")}}


def _input(name: str, kind: str, facts: list[tuple[str, str, dict[str, Any]]]) -> str:
    parts = [
        Part(f"urn::::{type_}::{child}", type_, {output_name(k): given[k] for k in given})
        for child, type_, given in facts
    ]
    destinations = {
        each["functionName"]: each["destinationConfig"]["on_failure"]["destination"]
        for each in parts
        if each["destinationConfig"]
    }
    whole = Deployed(name, kind, parts, [], destinations)
    return json.dumps({REMOVAL: possible_work(whole, {*parts}, watch_survivors=False)})


def reading_waivers(context: Context) -> Grant:
    """In a move, the old keeper has the new one's policy by the time that it reads its waiver."""

    def statements(bucket: str, partition: str) -> object:
        arns = [f"arn:{partition}:s3:::{each}/{WAIVER_KEY}" for each in formers if each != bucket]
        return allow("s3:GetObject", arns).statements if arns else []

    formers = [each.bucket for each in namesakes(context) if each.bucket]
    return Grant(when_known(statements, context.bucket.bucket, context.place.partition))


async def waive(owner: Deployed, provider: Provider) -> None:
    """Tell the keeper that the program has done the check's work in this update."""
    check = next((each for each in owner.attached if each.kind == "Invocation"), None)
    if check and owner.keeper:
        try:
            await ask_keeper(owner.keeper["arn"], provider, {WAIVE: True})
        except Exception as error:
            pulumi.log.warn(
                f"The keeper of {owner.name} does not answer: {error}\nIf the update fails at "
                f"{check.name}, run `pulumi state delete '{check.urn}'`, and deploy again."
            )
