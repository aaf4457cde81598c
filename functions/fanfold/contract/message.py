"""The one message format: a payload, with `_compose` and `_fanfold` beside it."""

import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from fanfold.contract import ids
from fanfold.contract.codec import dumps
from fanfold.contract.errors import Malformed
from fanfold.contract.limits import FORMAT, MAX_ID_CHARACTERS, MAX_ITEMS, NEWEST_FORMAT

# The kinds of marker. A status ends no item: it says whether a dead letter holds up a run.
DROPPED, FAILED, EMPTY, STATUS = "dropped", "failed", "empty", "status"


class Scope(NamedTuple):
    """An item's place in a fan-out."""

    group: str
    position: int
    total: int


class Marker(NamedTuple):
    """Travels in place of a payload, to the `All` that closes scope number `depth`."""

    kind: str
    depth: int
    error: str = ""


class Recovery(NamedTuple):
    """The handler has failed for good, and `on_error` has yet to say what follows."""

    error: str
    attempts: int


class GivenId(NamedTuple):
    """The id that a sender chose, and a fingerprint that a retry of the same sending repeats."""

    id: str
    fingerprint: str


class Message(NamedTuple):
    chain: str
    id: str
    payload: Any = None
    stored: str = ""  # names the payload in the receiver's bucket, until it is fetched
    scopes: tuple[Scope, ...] = ()
    route: tuple[str, ...] | None = None  # the steps to come; None leaves it to the receiver
    alone: bool = False  # a direct call to one step, which sends nothing on
    marker: Marker | None = None
    attributes: Mapping[str, Any] = MappingProxyType({})
    lane: str = ""  # the FIFO group
    hops: int = 0
    attempt: int = 0  # attempts that have failed in this function
    round: int = 0  # times dead-lettered, so that a redrive is not taken for a duplicate
    task: Mapping[str, Any] = MappingProxyType({})  # one of `tasks`, as JSON
    failure: Mapping[str, Any] = MappingProxyType({})  # on a dead letter
    given_id: GivenId | None = None
    visit: int = 0  # steps that it has passed in this pipeline
    since: int = 0  # when it began to wait for this function, which `max_age` counts from
    batch_limit: int = 0  # the most items that it may share a call with, while a batch is halved
    recovery: Recovery | None = None
    token: str = ""  # names it to an outside job, in a `Callback`
    is_result: bool = False  # the handler has run, and only handing on is left to do

    def leave(self, bucket: str, route: str = "") -> "Message":
        """The message as the next component gets it."""
        return Message(
            self.chain,
            ids.leaving(self.id, bucket, route),
            None if self.marker else self.payload,
            scopes=self.scopes,
            marker=self.marker,
            lane=self.lane,
            hops=self.hops + 1,
            given_id=self.given_id,
        )

    def item(self, scope: Scope, payload: Any = None) -> "Message":
        """One item of the list that this message has become."""
        item_id = ids.item(scope.group, scope.position)
        return Message(
            self.chain, item_id, payload, scopes=(*self.scopes, scope), hops=self.hops + 1
        )

    def mark(self, kind: str, error: str = "") -> Marker:
        return Marker(kind, len(self.scopes), error)

    def ended(self, kind: str, error: str = "") -> "Message":
        """The marker that tells a join, or a run, not to wait for this message."""
        return self.afresh()._replace(
            payload=None, stored="", marker=self.mark(kind, error), is_result=False
        )

    def afresh(self) -> "Message":
        """The message with no history of waiting or failing."""
        return self._replace(attempt=0, since=0, batch_limit=0, recovery=None, failure={})

    def redriven(self) -> "Message":
        """A dead letter, ready to be sent again.

        `Runtime.dead_letter` has raised its round already, unless SQS moved it to the DLQ.
        """
        return self.afresh()._replace(hops=0, round=self.round + (not self.failure))


_PLAIN_FIELDS = {
    "stored": str,
    "alone": bool,
    "attributes": dict,
    "lane": str,
    "hops": int,
    "attempt": int,
    "round": int,
    "task": dict,
    "failure": dict,
    "visit": int,
    "since": int,
    "batch_limit": int,
    "token": str,
    "is_result": bool,
}


def encode(message: Message, payload_text: str) -> str:
    """The message as JSON, around a payload that is JSON already."""
    book: dict[str, Any] = {"v": _format(message), "chain": message.chain, "id": message.id}
    for name in ("scopes", "marker", "given_id", "recovery", *_PLAIN_FIELDS):
        if value := getattr(message, name):
            book[name] = value
    route = "" if message.route is None else f',"_compose":{dumps(message.route)}'
    head = f'{{"_fanfold":{dumps(book)[:-1]}'
    if message.stored or payload_text == "{}":
        return f"{head}}}{route}}}"
    if payload_text[0] == "{" and not any(
        key in payload_text for key in ('"_fanfold"', '"_compose"')
    ):
        return f"{head}}}{route},{payload_text[1:]}"
    return f'{head},"payload":{payload_text}}}{route}}}'


def _format(message: Message) -> int:
    """A reader of the first format would give any of these to the handler as a plain payload."""
    is_newer = message.is_result or message.recovery or "pack" in message.task
    return NEWEST_FORMAT if is_newer else FORMAT


def is_ours(body: Any) -> bool:
    return isinstance(body, dict) and "_fanfold" in body


def decode(body: dict[str, Any], delivery_id: str) -> Message:
    book = body.get("_fanfold", {"v": FORMAT})
    if not isinstance(book, dict) or "v" not in book:
        raise Malformed("_fanfold must be an object with a format version in 'v'")
    if book["v"] not in (FORMAT, NEWEST_FORMAT):
        raise Malformed(
            f"_fanfold has format {book['v']!r}, and this function reads up to "
            f"format {NEWEST_FORMAT}. Deploy it with a newer fanfold, then redrive."
        )
    fields = {name: book[name] for name in _PLAIN_FIELDS if name in book}
    for name, value in fields.items():
        if type(value) is not _PLAIN_FIELDS[name]:
            raise Malformed(f"_fanfold.{name} must be of type {_PLAIN_FIELDS[name].__name__}")
    if "stored" in fields and not re.fullmatch("[0-9a-f]{32}", fields["stored"]):
        raise Malformed("_fanfold.stored names no stored payload")
    message_id = check_id("_fanfold.id", book.get("id", delivery_id))
    if "payload" in book:
        payload = book["payload"]
    else:
        payload = {key: value for key, value in body.items() if key not in ("_fanfold", "_compose")}
    return Message(
        check_id("_fanfold.chain", book.get("chain", message_id)),
        message_id,
        payload,
        scopes=_scopes(book.get("scopes", [])),
        route=_route(body["_compose"]) if "_compose" in body else None,
        marker=_marker(book["marker"]) if "marker" in book else None,
        given_id=_given_id(book["given_id"]) if "given_id" in book else None,
        recovery=_recovery(book["recovery"]) if "recovery" in book else None,
        **fields,
    )


def check_id(name: str, value: Any) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= MAX_ID_CHARACTERS:
        raise Malformed(f"{name} must be text of 1 to {MAX_ID_CHARACTERS} characters")
    return value


def _route(steps: Any) -> tuple[str, ...]:
    if not isinstance(steps, list) or not all(isinstance(step, str) for step in steps):
        raise Malformed('_compose must be a list of step names, such as ["tagger", "persistor"]')
    return tuple(steps)


def _scopes(scopes: Any) -> tuple[Scope, ...]:
    if not isinstance(scopes, list):
        raise Malformed("_fanfold.scopes must be a list")
    for scope in scopes:
        match scope:
            case [str(), int(index), int(total)] if 0 <= index < max(total, 1) <= MAX_ITEMS:
                continue
        raise Malformed("_fanfold.scopes must hold [group, index, total], with index below total")
    return tuple(Scope(*scope) for scope in scopes)


def _marker(marker: Any) -> Marker:
    match marker:
        case [str(kind), int(depth), str(error)] if kind in (DROPPED, FAILED, EMPTY, STATUS):
            return Marker(kind, depth, error)
    raise Malformed("_fanfold.marker must be [kind, depth, error]")


def _given_id(given: Any) -> GivenId:
    match given:
        case [str(message_id), str(fingerprint)]:
            return GivenId(message_id, fingerprint)
    raise Malformed("_fanfold.given_id must be [id, fingerprint]")


def _recovery(recovery: Any) -> Recovery:
    match recovery:
        case [str(error), int(attempts)]:
            return Recovery(error, attempts)
    raise Malformed("_fanfold.recovery must be [error, attempts]")
