"""Which of the injected faults could have caused a dead letter."""

import json

from fanfold.contract.formats import decode, read_suffix
from fanfold.contract.ids import forked, in_run
from fanfold.contract.names import KEEPER, RELAY
from fanfold.contract.tasks import Answer, Bundle
from fanfold.transport.envelopes import unpacked, unwrap


class Blame:
    def __init__(self, aws):
        self._aws = aws
        self._carried = []  # for each blow, the ids of the messages that it struck
        self._forgiven = {}  # how many blows there had been at a message's last redrive
        self._first = {}  # that count for each letter, which the redrive of a twin does not change

    def blows_to(self, letter, ever=False):
        """Those that struck its message in its own function, or in one that works for that."""
        blows = self._aws.faults.blows
        self._carried += [_ids_struck(blow) for blow in blows[len(self._carried) :]]
        own = {message.id for message in letter.messages}
        # The first message of a run with a key gets another id once it has its place.
        own |= {m.chain for m in letter.messages if m.id == in_run(m.chain, m.generation)}
        # An answer's letter has the id of the message that waits for it.
        own |= {m.body.source for m in letter.messages if isinstance(m.body, Answer)}
        forgiven = self._forgiven.get((letter.where, letter.id), 0)
        first = 0 if ever else self._first.setdefault(letter.letter_id, forgiven)
        return [
            blow
            for blow, ids in zip(blows[first:], self._carried[first:], strict=True)
            if (_works_for(blow.function.wiring, letter) and (own & ids or _ROWS in ids))
            or (_relays_for(blow.function.wiring, letter) and own & ids)
            or (letter.function == "watcher" and _GIVING_BACK in ids)
        ]

    def attempts_lost(self, letter, ever=False):
        return sum(blow.attempts for blow in self.blows_to(letter, ever))

    def forgive(self, letter):
        """A redrive gives it all of its attempts again."""
        self._forgiven[letter.where, letter.id] = len(self._aws.faults.blows)


# A stream's records name no message. They may stand for any work of the reducer that reads them.
_ROWS = "the rows of a stream"
# A keeper does this for the watcher of a `Runs`, which waits for it.
_GIVING_BACK = "the messages of a queued run"


def _works_for(wiring, letter):
    helps = wiring.function in ("on_error", RELAY, KEEPER) or wiring.entry.startswith("loop")
    return wiring.component == letter.component and (wiring.function == letter.function or helps)


def _relays_for(wiring, letter):
    """A reducer's join is also the relay of its handler."""
    is_its_join = (wiring.component, wiring.entry) == (letter.component, "join")
    return is_its_join and letter.function == "handler"


def _ids_struck(blow):
    """A message from a topic or a bus gets another id in the component that takes it."""
    delivered = set(_ids_in(blow.event))
    return delivered | {forked(each, blow.function.wiring.bucket) for each in delivered}


def _ids_in(event):
    """The id of each message in an event, however AWS has wrapped it."""
    match event:
        case _ if with_suffix := read_suffix(event):
            yield from _ids_in(with_suffix[0])
        case {"_fanfold": dict()}:
            message = decode(event, "no id")
            yield message.id
            if isinstance(message.body, Bundle):
                yield from _ids_in(message.payload)
            elif isinstance(message.payload, list):
                yield from (item.id for item in unpacked([message]))
        case {"detail-type": _, "id": str(delivery)} | {"TopicArn": _, "MessageId": str(delivery)}:
            yield from (message.id for message in unwrap(event, delivery))
            yield from _ids_in(event.get("Message"))  # a fan-out's item keeps its own id
        case {"give_back": _}:
            yield _GIVING_BACK
        case {"dynamodb": _}:
            yield _ROWS
        case {"messageId": delivery, "body": body} | {
            "requestContext": {"requestId": delivery},
            "requestPayload": body,
        }:
            yield delivery  # a message that brings no id gets this one
            yield from _ids_in(body)
        case dict() | list():
            for value in event.values() if isinstance(event, dict) else event:
                yield from _ids_in(value)
        case str() if event.startswith("{"):
            yield from _ids_in(json.loads(event))
