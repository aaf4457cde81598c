"""Passes what triggers deliver to a component that does not read their queue itself."""

from typing import Any

from fanfold.aws.bucket import Bucket
from fanfold.contract.message import Message, decode, is_ours
from fanfold.execution.runtime import Runtime
from fanfold.transport.sqs_batch import Batch


def handle(runtime: Runtime, event: Any) -> Any:
    batch = Batch(runtime, lambda message: from_fanout(runtime, message), runtime.wiring.to)
    return batch.consume(event)


def from_fanout(runtime: Runtime, message: Message) -> Message:
    """Strip the bookkeeping from an item, where the trigger's topic is a fan-out's own."""
    if "topic" not in message.task:
        return message
    bucket = runtime.options.get("fanouts", {}).get(message.task["topic"])
    if not (bucket and is_ours(message.payload)):
        return message._replace(task={})
    item = decode(message.payload, message.id)
    payload = Bucket(runtime.cloud, bucket).fetch(item.stored) if item.stored else item.payload
    return Message(item.chain, item.id, payload, attributes=message.attributes, hops=item.hops + 1)
