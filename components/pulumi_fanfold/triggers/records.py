"""Recognises a trigger that is deployed under another name, so that it keeps its resources.

A name follows from how the program spells a trigger, because a resource needs its name before any
ARN is known. But SNS answers a second subscription with the first, so deleting the old one would
leave none. So each trigger is looked up in the stack's state by its source, and gets aliases.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from pulumi import Output

from fanfold.contract import manifest
from fanfold.contract.names import ANSWERS, child_name
from pulumi_fanfold.pulumi_internals import value_or_none
from pulumi_fanfold.resources.context import Context
from pulumi_fanfold.resources.guard.declared import Declared
from pulumi_fanfold.resources.guard.deployed import Deployed, Part
from pulumi_fanfold.triggers.base import Trigger
from pulumi_fanfold.triggers.intake import INTAKE, Entrance, Intake
from pulumi_fanfold.triggers.schedule import WHEN_DUE
from pulumi_fanfold.wiring.mistakes import call_deferred
from pulumi_fanfold.wiring.outputs import awaited, when_known

# A name that was too long has been cut, and has lost its double dashes.
_TRIGGERS_NAME = re.compile(r".*--[a-z]+-[0-9a-f]{8}|((?!--).)*")
_ENDS = ("topic", "endpoint", "eventSourceArn", "functionName")
_EDITED_IN_PLACE = {"events": "EventRule", "bucket": "EventRule", "schedule": "Schedule"}


def attach_triggers(
    context: Context, entrance: Entrance, triggers: Sequence[Trigger], *, are_answers: bool = False
) -> None:
    intake = Intake(context, entrance, are_answers)
    if sourced := [trigger for trigger in triggers if trigger.source is not None]:
        others = {each.pulumi_resource_name for each in context.children.inputs}
        formers = awaited(_former_names(context, sourced, others, are_answers))
        context.children.former_names |= {trigger.key: formers for trigger in sourced}
    with context.children.disposable():
        for trigger in triggers:
            trigger.attach(intake)
            described = manifest.Trigger(trigger.kind, trigger.name, trigger.is_polled, are_answers)
            context.manifest.triggers.append(described)
        intake.finish()


async def _former_names(
    context: Context, triggers: Sequence[Trigger], others: Collection[str], are_answers: bool
) -> dict[str, str]:
    """`others` are the names of the component's children that belong to no trigger."""
    texts = [Output.from_input(when_known(_comparable, each.source)) for each in triggers]
    sources = dict(zip(triggers, [await value_or_none(each) for each in texts], strict=True))
    call_deferred(_check_distinct, context.name, sources)
    declared = Declared.of(context)
    if not (declared and (owner := await declared.deployed())):
        return {}
    # A part's name differs from its successor's if the component has been renamed.
    successors = {part: child.names[0] for part, child in (await declared.successions()).items()}
    deployed = {
        name: part
        for part in [*owner.parts, *owner.attached]
        if _source_of(part) and _TRIGGERS_NAME.fullmatch(part.name)
        if (name := successors.get(part, part.name)) not in others
        # One source may both start a callback and answer it. A stream has one mapping for either.
        if _gives_answers(owner, part) == are_answers or ":dynamodb:" in str(part["eventSourceArn"])
    }
    matches = call_deferred(_match, context.name, sources, deployed)
    return {
        f"{kind}:{child_name(context.name, *name)}": part.name
        for trigger, source in sources.items()
        for kind, name, part in _parts_of(owner, trigger, source, matches.get(trigger))
    }


def _comparable(source: Any) -> str:
    """A source as text that ignores how the provider formats JSON and names the default bus."""
    values = source if isinstance(source, list) else [source]
    parsed = [
        json.loads(each, object_hook=_without_time) if str(each).startswith('{"') else each
        for each in values
    ]
    return json.dumps([each for each in parsed if each not in ("default", None)], sort_keys=True)


def _without_time(fields: dict[str, Any]) -> dict[str, Any]:
    """A schedule of release 0.2.0 does not say when it was due, and is the same schedule."""
    return {name: value for name, value in fields.items() if value != WHEN_DUE}


def _gives_answers(owner: Deployed, part: Part) -> bool:
    """Whether it delivers to one of the queues or functions behind a callback's `answers=`."""
    targets = (each for each in owner.attached if each.kind == "EventTarget")
    ends = {part["endpoint"], part["functionName"], (part["target"] or {}).get("arn")}
    ends |= {each["arn"] for each in targets if each["rule"] == part["name"]}
    return any(
        owner.label(each).startswith(f"{owner.name}.{ANSWERS}")
        for each in owner.parts
        if {each["arn"], each["name"]} & (ends - {None})
    )


def _source_of(part: Part) -> str | None:
    """What `Trigger.source` was when the part was deployed."""
    match part.kind:
        case "TopicSubscription":
            return _comparable(part["topic"])
        case "EventSourceMapping":
            return _comparable(part["eventSourceArn"])
        case "EventRule":
            return _comparable([part["eventPattern"], part["eventBusName"]])
        case "Schedule":
            zone = part["scheduleExpressionTimezone"]
            return _comparable([part["scheduleExpression"], part["target"]["input"], zone])
    return None


def _parts_of(
    owner: Deployed, trigger: Trigger, source: str | None, main: Part | None
) -> Iterator[tuple[str, Sequence[str], Part]]:
    """The kind and the name of each child that takes over a part. An empty kind matches any.

    Parts are found by what they refer to, since an update may have stopped while renaming them.
    """
    if main:
        yield "", [trigger.key], main
    queues = {each["url"]: each for each in owner.of_kind("Queue") if owner.is_for_a_trigger(each)}
    for part in owner.attached:
        if main and part.kind == "EventTarget" and part["rule"] == main["name"]:
            yield part.kind, [trigger.key], part
        # In front of a FIFO worker, each topic has queues of its own.
        queue = queues.get(part["queueUrl"])
        if queue and source and source[1:-1] in part["policy"]:
            name = f"{INTAKE}-{trigger.key}", "queue" if queue["redrivePolicy"] else "dlq"
            yield from ((each.kind, name, each) for each in (queue, part))


def _check_distinct(component: str, sources: Mapping[Trigger, str | None]) -> None:
    first: dict[str, Trigger] = {}
    for trigger, source in sources.items():
        if trigger.is_exclusive and source and first.setdefault(source, trigger) is not trigger:
            raise ValueError(
                f"{component}: two triggers have the same {trigger.kind} ({first[source].name} "
                f"and {trigger.name}), and AWS connects it only once. Keep one of them. For two "
                'filters on one topic, join them with "$or".'
            )


def _are_twins(one: Part, other: Part) -> bool:
    """Those whose ends differ are no twins: an update stopped between making and deleting."""
    return all(one[end] == other[end] for end in _ENDS)


def _match(
    component: str, sources: Mapping[Trigger, str | None], deployed: Mapping[str, Part]
) -> dict[Trigger, Part]:
    """The subscription, mapping, rule or schedule of each trigger that has been deployed."""
    names = {trigger: child_name(component, trigger.key) for trigger in sources}
    in_use = {names[trigger]: source for trigger, source in sources.items()}
    vacated = {name: part for name, part in sorted(deployed.items()) if name not in in_use}
    matches = {trigger: deployed[name] for trigger, name in names.items() if name in deployed}
    for trigger, source in sources.items():
        same = [name for name, part in deployed.items() if _source_of(part) == source]
        is_taken = any(in_use.get(name, source) != source for name in same)
        if is_taken and (trigger.is_exclusive or names[trigger] not in same):
            raise ValueError(
                f"{component}: its trigger ({trigger.label}) is deployed under a spelling or "
                "name= that another trigger has now. Deploy the triggers as they were last spelt "
                "and named, then change one at a time."
            )
        if trigger not in matches and (free := [name for name in same if name in vacated]):
            matches[trigger] = vacated.pop(free[0])
        spare = [n for n in same if n in vacated and _are_twins(vacated[n], matches[trigger])]
        if trigger.is_exclusive and spare:
            raise ValueError(
                f"{component}: the source of its trigger ({trigger.label}) is also deployed under "
                "another name, and deleting that could disconnect both. Deploy the triggers as "
                "they were last spelt and named. If release 0.2.0 was given this one twice, run "
                f"`pulumi state delete '{vacated[spare[0]].urn}'`."
            )

    # An old rule and its replacement both deliver while both exist, so it is better to edit the old
    # one in place. A wrong pairing would miss events, so pair them only if there is one of each.
    for kind in set(_EDITED_IN_PLACE.values()):
        old = [part for part in vacated.values() if part.kind == kind]
        new = [t for t in sources if t not in matches and _EDITED_IN_PLACE.get(t.kind) == kind]
        if len(old) == len(new) == 1 and new[0].is_edited_in_place:
            matches[new[0]] = old[0]
    return matches
