"""Messages that a trigger brings from a topic or a bus."""

from collections.abc import Mapping

from fanfold.aws.bucket import Bucket
from fanfold.contract.message import Message, decode, is_ours
from fanfold.contract.tasks import Broadcast, task_of, with_task
from fanfold.execution.runtime import Runtime


def as_plain(runtime: Runtime, message: Message, fanouts: Mapping[str, str]) -> Message:
    """The message without its `Broadcast` task. An item from a fan-out's topic comes out bare."""
    task = task_of(message)
    if not isinstance(task, Broadcast):
        return message
    message, bucket = with_task(message, None), fanouts.get(task.topic)
    if not (bucket and is_ours(message.payload)):
        return message
    item = decode(message.payload, message.id)
    payload = Bucket(runtime.cloud, bucket).fetch(item.stored) if item.stored else item.payload
    return message._replace(
        chain=item.chain,
        id=item.id,
        payload=payload,
        attributes={**message.attributes, **item.attributes},
        hops=item.hops + 1,
    )
