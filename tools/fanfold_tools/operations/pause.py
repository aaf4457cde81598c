"""Holds a component's work in its queues, where its keeper looks after it, and lets it go on.

A function that reads a queue is held by switching off its mapping. One that Lambda invokes
asynchronously is given no concurrency: Lambda then passes each event straight to the failure
destination, which is the relay's queue, and the relay sends it again once it is switched back on.

A table's stream and a queue of the user's own are read all along, because they keep their records
for less time than fanfold's queues do.
"""

from typing import Any, Literal

from fanfold.aws.bucket import Bucket
from fanfold.contract.codec import dumps, loads
from fanfold.contract.manifest import Manifest
from fanfold.contract.storage import PAUSED_KEY
from fanfold_tools.operations.errors import OperationError
from fanfold_tools.operations.live_stack import LiveStack

_SWITCHING_SECONDS = 300

State = Literal["working", "partly paused", "paused"]


def pause_state(stack: LiveStack, manifest: Manifest) -> State:
    """As Lambda has it. A deployment can end a pause, or a part of one, and leave its record."""
    if _record(stack, manifest) is None:
        return "working"
    held = [
        *(_concurrency(stack, each) == 0 for each in _invoked_directly(manifest)),
        *(each["State"].startswith("Disabl") for each in _queue_mappings(stack, manifest)),
    ]
    return "working" if not any(held) else "paused" if all(held) else "partly paused"


def _record(stack: LiveStack, manifest: Manifest) -> dict[str, int | None] | None:
    text = Bucket(stack.cloud, manifest.bucket).get(PAUSED_KEY)
    return None if text is None else dict(loads(text))


def pause(stack: LiveStack, name: str) -> None:
    manifest, functions = stack.manifest(name), stack.client("lambda")
    held = _invoked_directly(manifest)
    if not (held or _queue_mappings(stack, manifest)):
        raise OperationError(f"{name} has no function or queue, so it has no work to hold.")
    # The record is read last, since another pause writes it before it takes any concurrency.
    now = {each: _concurrency(stack, each) for each in held}
    earlier = _record(stack, manifest) or {}
    before = {each: earlier.get(each) if now[each] == 0 else now[each] for each in held}
    Bucket(stack.cloud, manifest.bucket).put(PAUSED_KEY, dumps(before))
    _switch_queues(stack, manifest, "Disabled")
    for each in held:
        functions.put_function_concurrency(FunctionName=each, ReservedConcurrentExecutions=0)


def unpause(stack: LiveStack, name: str) -> bool:
    """False if it was not paused."""
    manifest, functions = stack.manifest(name), stack.client("lambda")
    if (before := _record(stack, manifest)) is None:
        return False
    was_held = pause_state(stack, manifest) != "working"
    # A deployment during the pause may have set another concurrency, which then stays.
    for each in [each for each in _invoked_directly(manifest) if _concurrency(stack, each) == 0]:
        if reserved := before.get(each):
            functions.put_function_concurrency(
                FunctionName=each, ReservedConcurrentExecutions=reserved
            )
        else:
            functions.delete_function_concurrency(FunctionName=each)
    _switch_queues(stack, manifest, "Enabled")
    stack.client("s3").delete_object(Bucket=manifest.bucket, Key=PAUSED_KEY)
    return was_held


def _invoked_directly(manifest: Manifest) -> list[str]:
    """The functions whose work waits in Lambda or in a state machine, and not in a queue."""
    keys = [key for key, home in manifest.homes.items() if home.kind == "function"]
    return [manifest.functions[key].name for key in keys if key in manifest.functions]


def _concurrency(stack: LiveStack, function: str) -> int | None:
    answer = stack.client("lambda").get_function_concurrency(FunctionName=function)
    reserved: int | None = answer.get("ReservedConcurrentExecutions")
    return reserved


def _queue_mappings(stack: LiveStack, manifest: Manifest) -> list[dict[str, Any]]:
    listing = stack.client("lambda").get_paginator("list_event_source_mappings")
    _, partition, _, region, account, *_ = manifest.entry.arn.split(":")
    return [
        mapping
        for queue in manifest.queues.values()
        for page in listing.paginate(
            EventSourceArn=f"arn:{partition}:sqs:{region}:{account}:{queue.name}"
        )
        for mapping in page["EventSourceMappings"]
    ]


def _switch_queues(stack: LiveStack, manifest: Manifest, state: str) -> None:
    """Return once every mapping has that state. Lambda refuses to change one that is changing."""
    end = stack.cloud.now() + _SWITCHING_SECONDS
    while others := [each for each in _queue_mappings(stack, manifest) if each["State"] != state]:
        if stack.cloud.now() > end:
            raise OperationError(
                f"Lambda has not switched {manifest.name}'s queues after {_SWITCHING_SECONDS} s: "
                f"one is {others[0]['State']}. Run the command again."
            )
        for each in others:
            if each["State"] in ("Enabled", "Disabled"):
                stack.client("lambda", region=manifest.entry.region).update_event_source_mapping(
                    UUID=each["UUID"], Enabled=state == "Enabled"
                )
        stack.cloud.sleep(1)
