"""Recognises a trigger that is deployed under another key, so that it keeps its resources.

A key follows from how the program spells a trigger, because a resource needs its name before any
ARN is known. But SNS answers a second subscription with the first, so deleting the old one would
leave none. Each trigger therefore has a record of its key and its source, which is made before it
delivers and deleted after. The next update reads the records, and gives Pulumi aliases.
"""

from collections.abc import Mapping, Sequence

import pulumi
import pulumi_aws as aws
from pulumi import Output

from fanfold.contract import manifest
from fanfold.contract.codec import digest
from pulumi_fanfold.pulumi_internals import value_or_none
from pulumi_fanfold.resources.children import FormerKey
from pulumi_fanfold.resources.context import Context
from pulumi_fanfold.triggers.base import Trigger
from pulumi_fanfold.triggers.intake import Entrance, Intake
from pulumi_fanfold.wiring.mistakes import call_deferred
from pulumi_fanfold.wiring.outputs import after_checks, awaited, concat, when_known

# Not under /fanfold, where the command takes every parameter for a component.
_PATH = "/fanfold-triggers/"


def attach_triggers(context: Context, entrance: Entrance, triggers: Sequence[Trigger]) -> None:
    intake = Intake(context, entrance)
    with context.children.disposable():
        _record(context, [trigger for trigger in triggers if trigger.source is not None])
        for trigger in triggers:
            trigger.attach(intake)
            described = manifest.Trigger(trigger.kind, trigger.name, trigger.is_polled)
            context.manifest.triggers.append(described)
        intake.finish()


def _record(context: Context, triggers: Sequence[Trigger]) -> None:
    sources = {each: Output.from_input(when_known(digest, each.source)) for each in triggers}
    formers = awaited(_former_keys(context, sources))
    for trigger, source in sources.items():
        record = context.add(
            aws.ssm.Parameter,
            trigger.key,
            name=concat(_PATH, context.bucket.bucket, "/", trigger.key),
            type="String",
            value=after_checks(source, formers),
            tags=context.tags(),
        )
        former = when_known(lambda found, key: found.get(key, key), formers, trigger.key)
        context.children.former_keys.append(FormerKey(trigger.key, former, [record]))


async def _former_keys(context: Context, sources: Mapping[Trigger, Output[str]]) -> dict[str, str]:
    deployed = await _read_records(context) if sources else {}
    known = {trigger: await value_or_none(source) for trigger, source in sources.items()}
    call_deferred(_check_distinct, context.name, known)
    return call_deferred(_match, context.name, known, deployed)


async def _read_records(context: Context) -> dict[str, str]:
    """The source of each deployed trigger, by its key."""
    # In a first preview the bucket has a name but no id, and there is nothing to read.
    bucket = await value_or_none(context.bucket.id) and await value_or_none(context.bucket.bucket)
    if not bucket:
        return {}
    found = await value_or_none(
        aws.ssm.get_parameters_by_path_output(
            path=_PATH + bucket,
            region=await value_or_none(context.place.region),
            opts=pulumi.InvokeOutputOptions(
                parent=context.children.parent, provider=context.place.provider
            ),
        )
    )
    if not (found and found.names):
        return {}
    pairs = zip(found.names, found.values, strict=True)
    return {name.rpartition("/")[2]: source for name, source in pairs}


def _check_distinct(component: str, sources: Mapping[Trigger, str | None]) -> None:
    first: dict[str, Trigger] = {}
    for trigger, source in sources.items():
        if trigger.is_exclusive and source and first.setdefault(source, trigger) is not trigger:
            raise ValueError(
                f"{component}: two triggers have the same {trigger.kind} ({first[source].name} "
                f"and {trigger.name}), and AWS connects it only once. Keep one of them. For two "
                'filters on one topic, join them with "$or".'
            )


def _match(
    component: str, sources: Mapping[Trigger, str | None], deployed: Mapping[str, str]
) -> dict[str, str]:
    """For each key whose trigger is deployed under another, that other key."""
    in_use = {trigger.key: source for trigger, source in sources.items()}
    vacated = {key for key in deployed if key not in in_use}
    formers: dict[str, str] = {}
    for trigger, source in sources.items():
        others = {key for key in deployed if deployed[key] == source and key != trigger.key}
        is_taken = any(in_use.get(key, source) != source for key in others)
        has_moved = deployed.get(trigger.key) != source
        if (is_taken or len(others) > 1) if trigger.is_exclusive else (is_taken and has_moved):
            raise ValueError(
                f"{component}: its trigger ({trigger.label}) is deployed under a spelling or "
                "name= that another trigger has now, or an update stopped while changing it. "
                "Deploy the triggers as they were last spelt and named, then change one at a time."
            )
        if others & vacated:
            formers[trigger.key] = min(others & vacated)
            vacated.remove(formers[trigger.key])

    # An edit in place never delivers twice, as an old rule and a new one do while both exist.
    # But two rules that were paired wrongly would leave a gap, so it must be the only edit.
    new = [each for each in sources if each.key not in {*deployed, *formers}]
    for trigger in new:
        old = [key for key in vacated if key.startswith(f"{trigger.kind}-")]
        is_alone = sum(each.kind == trigger.kind for each in new) == 1
        if is_alone and len(old) == 1 and not trigger.is_exclusive:
            formers[trigger.key] = old[0]
    return formers
