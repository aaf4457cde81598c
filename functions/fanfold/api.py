"""`fanfold.members` and `fanfold.send`, inside a handler or out of one."""

from collections.abc import Iterator
from typing import Any

from fanfold.aws.bucket import Bucket
from fanfold.aws.cloud import Cloud
from fanfold.contract.codec import digest, dump_payload, loads
from fanfold.contract.message import Message, check_id
from fanfold.contract.wiring import Target, read_ref
from fanfold.execution import current as handlers
from fanfold.transport.envelopes import outside
from fanfold.transport.sender import Sender

_outside_lambda = Cloud()


def members(event: Any) -> Iterator[Any]:
    """A reduced event's payloads, read as they are needed."""
    from fanfold.gathered import reduced

    handling = handlers.handling
    return reduced.members(
        event,
        lambda bucket: handling.runtime.objects if handling else Bucket(_outside_lambda, bucket),
    )


def send(ref: str, payload: Any, id: str | None = None) -> str:
    """Start the component whose `.ref` this is, and return the chain.

    From a handler, the message joins the handler's chain, and has the same id on a retry.
    """
    target = Target(**read_ref(ref)["entry"])
    text = dump_payload(payload)
    if handling := handlers.handling:
        sender, current = handling.runtime.sender, handling.current
        content = digest(target.arn, text)
        handling.sent[content] += 1
        own_id = digest(
            current.id, handling.runtime.wiring.function, content, handling.sent[content]
        )
        message = Message(current.chain, own_id, loads(text), hops=handling.hops + 1)
    else:
        sender = Sender(_outside_lambda, "fanfold.send")
        message = outside(loads(text), id or _outside_lambda.token())
    if id is not None:
        message = message._replace(id=check_id("id", id))
    sender.send([target], [message])
    return message.chain
