"""Asks a component's keeper what work is in the parts that an update would delete."""

import json
from collections.abc import Collection, Iterator, Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

import pulumi

from fanfold.contract.census import CENSUS, IS_LAST, QUIET_SECONDS, REGION, Question, Subject, Work
from fanfold.contract.limits import LAMBDA_MAX_TIMEOUT
from fanfold.contract.names import FLOW_TAG, VISITS
from fanfold.contract.streams import BEHIND, COPIER, KEPT_BATCHES, table_of
from pulumi_fanfold.resources.guard.deployed import Deployed, Part
from pulumi_fanfold.resources.place import Provider

_LONGEST_WATCH = LAMBDA_MAX_TIMEOUT - QUIET_SECONDS
# A copier's invocation takes up to a minute, and Lambda waits up to a minute to try it again.
_COPIER_WATCH = 60 + QUIET_SECONDS
_REDRIVE = "Redrive or drop them with `fanfold dlq`."
_WAIT_OR_CANCEL = "Wait until they have started, or end them with `fanfold cancel`."


class AtRisk(NamedTuple):
    """What one component would lose, and who can count it."""

    component: str
    bucket: str
    keeper: str | None
    """Its ARN."""
    region: str
    """Where the work is. It is empty if that is not known, since there is no keeper."""
    works: Sequence[Work]

    @classmethod
    def of(cls, owner: Deployed, works: Sequence[Work]) -> "AtRisk":
        keeper = owner.keeper["arn"] if owner.keeper else None
        return cls(owner.name, owner.bucket, keeper, keeper.split(":")[3] if keeper else "", works)


def possible_work(owner: Deployed, doomed: Collection[Part], watch_survivors: bool) -> list[Work]:
    """The work that deleting these parts could lose.

    With `watch_survivors`, a function that stays but loses its queue must be idle too. That is of
    no use once the update has begun, because the function may already be reading a new queue.
    """
    deleted = [part for part in owner.parts if part in doomed]
    held = (work for part in deleted for work in _held_by(owner, part))
    return [*dict.fromkeys([*held, *_in_transit(owner, deleted, watch_survivors)])]


def _held_by(owner: Deployed, part: Part) -> Iterator[Work]:
    def work(noun: str, remedy: str, subject: Subject, output: str = "name") -> Work:
        return Work(owner.label(part), noun, remedy, Question(subject, part[output]))

    match part.kind, owner.kind:
        case "Queue", _ if not part["redrivePolicy"]:
            yield work("dead letter", _REDRIVE, "queue", "url")
        case "Queue", _:
            # A timer for a closed group or a settled token is not work, so the table is counted.
            has_table = part.tag("delayed") == "timers" and owner.kind != "Delay"
            subject: Subject = "timer_queue" if has_table else "queue"
            # The queue of a function that has lost its `rate` has no reader.
            read = {each["eventSourceArn"] for each in owner.of_kind("EventSourceMapping")}
            remedy = "Let it work through them." if part["arn"] in read else _REDRIVE
            yield work("queued message", remedy, subject, "url")
            if owner.label(part) == f"{owner.name}.{COPIER}":
                place = f"s3://{owner.bucket}/{KEPT_BATCHES}"
                remedy = f"Redrive its dead letters, or take the files from {place}."
                kept = Question("kept_batches", owner.bucket)
                yield Work(owner.label(part), "uncopied batch file", remedy, kept)
        case "EventSourceMapping", _ if ":dynamodb:" in part["eventSourceArn"]:
            yield from _unread(owner, part)
        case "Table", "Reducer" if part["streamEnabled"]:
            yield work("open group", "Wait for them, or end them with `fanfold join`.", "groups")
        case "Table", "Callback":
            yield work("unanswered token", "Wait, or answer them with `fanfold resume`.", "tokens")
            yield work("early answer", "Wait until they are taken or expire.", "kept_answers")
        case "Table", "Runs":
            yield work("readable run", "Wait until they have ended and `keep` is over.", "runs")
        case "ScheduleGroup", "Runs" if tables := owner.of_kind("Table"):
            # The group goes with the function that starts queued runs.
            table = tables[0]["name"]
            yield Work(owner.name, "queued run", _WAIT_OR_CANCEL, Question("queued_runs", table))
        case "Bucket", _ if owner.keeper:
            yield work("queued run", _WAIT_OR_CANCEL, "queued_messages", "bucket")
        case "ScheduleGroup", "Delay":
            yield work("delayed message", "Wait until they are due.", "timers")
        case "Function", _ if part["tags"].get(FLOW_TAG):
            step = owner.label(part).removeprefix(f"{owner.name}.")
            remedy = "Wait for them. To use another flow now, add it as a step of another name."
            for table in owner.of_kind("Table"):
                if table.tag("holds") == VISITS:
                    visits = Question("visits", f"{table['name']} {step}")
                    yield Work(owner.label(part), "open visit", remedy, visits)
        case "StateMachine", _:
            yield work("running loop", "Wait until they have ended.", "loops", "arn")


def _unread(owner: Deployed, mapping: Part) -> Iterator[Work]:
    """What a table's stream still has for a function. A `Runs` needs only its table's rows."""
    stream, function = mapping["eventSourceArn"], mapping["functionName"].rpartition(":")[2]
    unread = Question("unread_changes", f"{stream} {function}")
    if function.endswith(f"-{COPIER}"):
        # With a name of its own, it can be discarded while the copier's dead letters are not.
        label = f"{owner.name}.{COPIER}-{table_of(stream).rpartition('/')[2]}"
        yield Work(label, "", "", unread._replace(seconds=_COPIER_WATCH))
    elif owner.kind == "Reducer":
        # A row opens its group only once it is read. The join's log is watched for traffic anyway.
        yield Work(f"{owner.name}.join", "", "", unread)


def _in_transit(owner: Deployed, deleted: Sequence[Part], watch_survivors: bool) -> Iterator[Work]:
    """Work on its way to a function. Lambda's event queue cannot be counted, so logs are read."""
    queues = {each["arn"]: each for each in owner.of_kind("Queue")}
    mappings = owner.of_kind("EventSourceMapping")
    # Changes wait in a stream whose trigger is off, and are then work too.
    has_copier = any(each["functionName"].endswith(f"-{COPIER}") for each in mappings)
    stop = "take away" if has_copier else "turn off"
    for function in owner.of_kind("Function"):
        label, name = owner.label(function), function["name"]
        own = [each for each in mappings if each["functionName"] in (name, function["arn"])]
        loses_queue = any(queues.get(each["eventSourceArn"]) in deleted for each in own)
        relay = queues.get(owner.failure_destinations.get(name)) if function in deleted else None
        if relay:
            held = Question("held_events", f"{owner.bucket} {name}")
            yield Work(label, "held message", "Let it work through them: `fanfold unpause`.", held)
        if relay and relay not in deleted:
            remedy = "Wait for them, and unpause the component if it is paused."
            subject: Subject = "timer_queue" if relay.tag("delayed") == "timers" else "queue"
            yield Work(label, "possible retry message", remedy, Question(subject, relay["url"]))
        if relay or (loses_queue and (watch_survivors or function in deleted)):
            # An invocation that took its event from Lambda's queue shows nowhere while it runs.
            seconds = QUIET_SECONDS if own else max(QUIET_SECONDS, int(function["timeout"]))
            traffic = Question("traffic", f"/aws/lambda/{name}", min(seconds, _LONGEST_WATCH))
            remedy = f"Pause or redirect what sends to it, and {stop} its triggers."
            if label == f"{owner.name}.{COPIER}":
                # A table goes on changing, so only a backlog in the copier's queue counts.
                traffic = traffic._replace(name=f"{traffic.name} {BEHIND} :sqs:")
                remedy = "Let it work through them."
            yield Work(label, "", remedy, traffic)


async def count(
    keeper: str, provider: Provider, region: str, works: Sequence[Work], is_last: bool
) -> list[int]:
    event = {CENSUS: [each.question for each in works], REGION: region, IS_LAST: is_last}
    answer = await ask_keeper(keeper, provider, event)
    return [int(each) for each, _ in zip(answer, works, strict=True)]


async def ask_keeper(keeper: str, provider: Provider, event: object) -> Any:
    """The provider makes the call, so it has the deploy's own credentials."""
    answer = await pulumi.runtime.invoke_async(
        "aws:lambda/getInvocation:getInvocation",
        {"functionName": keeper, "input": json.dumps(event), "region": keeper.split(":")[3]},
        pulumi.InvokeOptions(provider=provider, version=version("pulumi-aws")),
    )
    return json.loads(answer["result"])
