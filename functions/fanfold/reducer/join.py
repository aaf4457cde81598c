"""A reducer's own function. It reads the table's stream, and a queue of messages and timers."""

from typing import Any

from fanfold.aws.table import read_row
from fanfold.contract.message import Message
from fanfold.execution.runtime import Runtime
from fanfold.reducer import arrivals
from fanfold.reducer.groups import Groups
from fanfold.reducer.indexed import IndexedGroups
from fanfold.reducer.keyed import KeyedGroups
from fanfold.steps.intake import from_fanout
from fanfold.transport.sqs_batch import Batch


def handle(runtime: Runtime, event: Any) -> Any:
    groups = (IndexedGroups if runtime.options["strategy"] == "all" else KeyedGroups)(runtime)
    if event["Records"][0]["eventSource"] == "aws:dynamodb":
        groups.notice([read_row(record["dynamodb"]["NewImage"]) for record in event["Records"]])
        return None
    batch = Batch(runtime, lambda message: _receive(groups, message), [runtime.peers["queue"]])
    return batch.consume(event)


def _receive(groups: Groups, message: Message) -> Message | None:
    """Deal with the message, or return it to be written to the table."""
    runtime = groups.runtime
    message = from_fanout(runtime, message)
    if message.task:
        groups.perform(message.task)
    elif arrivals.group_key(runtime.peers["queue"], message) is not None:
        return message
    elif message.marker:
        # It stands for a whole inner fan-out, and is meant for an outer `All`.
        runtime.sender.send([groups.handler], [message._replace(scopes=message.scopes[:-1])])
    elif runtime.options["strategy"] == "all":
        groups.unmatched(message, "NoGroup: the message is no item of a fan-out")
    else:
        expression = runtime.peers["queue"].group_by
        groups.unmatched(message, f"NoGroup: group_by={expression!r} finds nothing in the payload")
    return None
