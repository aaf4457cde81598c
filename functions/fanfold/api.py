"""The functions that `import fanfold` offers, inside a handler or out of one."""

from collections.abc import Iterator
from typing import Any

from fanfold.aws.cloud import Cloud
from fanfold.contract import ids
from fanfold.contract.codec import as_payload, digest
from fanfold.contract.message import GivenId, Message, check_id
from fanfold.contract.wiring import Target, read_ref
from fanfold.execution import current
from fanfold.transport.envelopes import from_sender
from fanfold.transport.sender import Sender

_outside_lambda = Cloud()


def members(event: Any) -> Iterator[Any]:
    """A reduced event's payloads, which are read as they are needed."""
    from fanfold.gathered import reduced

    sender = _sender()
    return reduced.members(event, sender.cloud, sender.bucket)


def send(ref: str, payload: Any, id: str | None = None) -> str:
    """Start the component whose `.ref` this is, and return the chain.

    From a handler, the message joins the handler's chain, unless the component leads to a `Runs`.
    A retry that sends the same payload, or gives the same `id`, sends the same message.
    """
    target, sender = Target(**read_ref(ref)["entry"]), _sender()
    if current.handling:
        message = _from_handler(current.handling, target, as_payload(payload), id)
    else:
        chosen = sender.cloud.token() if id is None else id
        message = from_sender(payload, chosen, is_chosen=id is not None)
    sender.start(target, message)
    return message.chain


def _sender() -> Sender:
    handling = current.handling
    return handling.runtime.sender if handling else Sender(_outside_lambda, "fanfold.send")


def _from_handler(
    handling: current.Handling, target: Target, payload: Any, chosen: str | None
) -> Message:
    content = digest(target.arn, payload) if chosen is None else digest(target.arn, "id", chosen)
    own_id = ids.sent(handling.id, content, handling.sent[content])
    handling.sent[content] += 1
    message_id = own_id if chosen is None else check_id("id", chosen)
    return Message(
        message_id if target.runs else handling.message.chain,
        message_id,
        payload,
        hops=handling.message.hops + 1,
        given_id=None if chosen is None else GivenId(chosen, own_id),
    )
