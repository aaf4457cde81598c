"""Turns a message into the text that a target is sent."""

import math

from fanfold.aws.bucket import Bucket
from fanfold.aws.cloud import Cloud
from fanfold.contract.codec import dump_payload, size
from fanfold.contract.formats import encode
from fanfold.contract.kinds import Stored, is_cloud_event
from fanfold.contract.message import Message
from fanfold.contract.wiring import Target
from fanfold.gathered.references import references_in


def body_for(cloud: Cloud, target: Target, message: Message, limit: int = 0) -> str:
    """A component gets an envelope, whose payload goes through its bucket if it is over `limit`.

    Any other target gets the bare payload.
    """
    if message.is_stored:
        return encode(message, "")
    text = dump_payload(message.payload)
    if not target.bucket:
        return text
    body = encode(message, text)
    # A task or a marker has no payload to move.
    if size(body) <= (limit or cloud.sizes.hop_bytes) or message.payload is None:
        return body
    name = Bucket(cloud, target.bucket, target.region).store(text)
    return encode(message.with_payload(Stored(name, is_cloud_event(message.payload))), "")


def carry_members(
    source: Bucket, target: Target, message: Message, text: str, *, can_resume: bool
) -> None:
    """Copy what the reduced events in `text`, the message's payload, refer to."""
    if target.bucket in ("", source.bucket) or not references_in(text):
        return
    # Few messages need this, so few pay for the import.
    from fanfold.gathered.carrying import Carrier

    most = source.cloud.sizes.pages_at_a_time if can_resume else math.inf
    destination = Bucket(source.cloud, target.bucket, target.region)
    Carrier(source, destination, message.id, most).carry(text)
