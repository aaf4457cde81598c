"""A message: an envelope, its attempts, and a body of exactly one kind.

`formats` turns one into text, and back.
"""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from fanfold.contract import ids
from fanfold.contract.errors import Malformed
from fanfold.contract.failure import Failure
from fanfold.contract.kinds import Marker, Payload, Recovery, Result, Status, Stored
from fanfold.contract.limits import LONGEST_IN_QUEUE, MAX_ID_CHARACTERS, MOST_COMPLETED
from fanfold.contract.provenance import ListInput, Origin
from fanfold.contract.tasks import Resend, Task

Body = Payload | Result | Recovery | Marker | Status | Task
_NOTHING: Mapping[str, Any] = MappingProxyType({})


class Scope(NamedTuple):
    """An item's place in a fan-out."""

    group: str
    position: int
    total: int


class GivenId(NamedTuple):
    """The id that a sender chose, with what tells a repeated message from a reused id."""

    id: str
    sender: str  # a digest that a retry of the same sending repeats
    content: str  # a digest of the payload that was sent

    def is_repeat_of(self, earlier: "GivenId") -> bool:
        return self.sender == earlier.sender or self.content == earlier.content


class ReturnAddress(NamedTuple):
    """Where a flow sends what became of a message. The caller keeps everything else."""

    queue: str  # its ARN
    url: str
    bucket: str
    token: str
    catches: bool  # whether a failure goes back, to the caller's `on_error`
    runs: str  # the ARN of the table of the caller's `Runs`, if it leads to one
    watchers: str  # the components that may read that table, as `ids.component` gives them
    reads_input: bool  # whether the caller may give the result to `fanfold.input_of`
    is_in_a_list: bool  # whether the message is an item, for the caller or for any caller of that


class Attempts(NamedTuple):
    """A message's history in the function that has it."""

    failed: int = 0
    throttled: int = 0
    since: int = 0  # when it began to wait for this function, which `max_age` counts from
    ready: int = 0  # the last moment at which a pause is known to have held it
    not_before: int = 0  # the end of a wait that is too long for one delivery
    not_after: int = 0  # when its queue is about to delete it, if it has to wait in place
    batch_limit: int = 0  # the most items that it may share a call with, while a batch is halved
    place: int = 0  # in the line of a `rate`: when to come for a slot, in milliseconds
    line: str = ""  # a digest of the rate's settings when it got that place
    # These two outlast a dead letter.
    round: int = 0  # counts its dead letters, so that a redrive is not taken for a duplicate
    reached: tuple[str, ...] = ()  # the targets that have its result, while others lack it


class Cause(NamedTuple):
    """Where and why a message became a dead letter."""

    component: str
    function: str
    failure: Failure
    details: Mapping[str, Any] = _NOTHING


class Message(NamedTuple):
    chain: str
    id: str
    body: Body = Payload()
    scopes: tuple[Scope, ...] = ()
    route: tuple[str, ...] | None = None  # the steps to come; None leaves it to the receiver
    visit: int = 0  # steps that it has passed in this pipeline
    completed: tuple[str, ...] = ()  # the most recent steps that gave it a result
    return_to: ReturnAddress | None = None  # where its outcome goes, if it is in a flow
    hops: int = 0
    attributes: Mapping[str, Any] = _NOTHING
    message_group: str = ""  # in a FIFO queue
    given_id: GivenId | None = None
    generation: int = 0  # tells its run from another that has had the same chain
    began: int = 0  # when its work entered fanfold, which tells a late duplicate from new work
    broadcast: str | None = None  # the topic that gave it to others too, or "" for a bus
    is_direct: bool = False  # a direct call to one step, which sends nothing on
    token: str = ""  # names it to an outside job, in a `Callback`
    reminder: int = 0  # which of that token's reminders it is, if it is one
    attempts: Attempts = Attempts()
    cause: Cause | None = None  # on a dead letter
    origins: tuple[Origin, ...] = ()  # outermost first
    inputs: tuple[ListInput, ...] = ()  # of the lists whose first item it is

    @property
    def payload(self) -> Any:
        """The body's value, if it has one."""
        return getattr(self.body, "value", None)

    @property
    def is_stored(self) -> bool:
        return isinstance(self.payload, Stored)

    @property
    def is_task(self) -> bool:
        return isinstance(self.body, Task)

    @property
    def signal(self) -> Marker | Status | None:
        """The body, if it only tells a join or a run about some work."""
        return self.body if isinstance(self.body, Marker | Status) else None

    @property
    def own_id(self) -> str:
        """A sender may give two different messages one id, and this tells them apart."""
        return ids.reused(self.id, self.given_id.sender) if self.given_id else self.id

    @property
    def has_callers_run(self) -> bool:
        return bool(self.return_to and self.return_to.runs)

    @property
    def origin(self) -> dict[str, Any] | None:
        """The row of a file that it is, or that it was made of."""
        return self.origins[-1].as_dict() if self.origins else None

    @property
    def carries_an_input(self) -> bool:
        return any(each.has_payload for each in self.inputs)

    @property
    def carries_a_wanted_input(self) -> bool:
        return any(each.has_payload and each.is_wanted for each in self.inputs)

    def with_origin(self, origin: Origin | None) -> "Message":
        """The message with the file that its list's rows come from. Call it before `item`."""
        if origin is None:
            return self
        return self._replace(origins=(*self.origins, origin._replace(depth=len(self.scopes) + 1)))

    def with_input(self, fields: Mapping[str, Any], is_wanted: bool = True) -> "Message":
        """The message with a record of what its list was made of. Call it before `item`."""
        if not fields:
            return self
        added = ListInput(len(self.scopes) + 1, fields, is_wanted)
        return self._replace(inputs=(*self.inputs, added))

    def within(self, scopes: tuple[Scope, ...]) -> "Message":
        """The message in these outer scopes, with nothing that belongs to an inner one."""
        return self._replace(
            scopes=scopes,
            origins=tuple(each for each in self.origins if each.depth <= len(scopes)),
            inputs=tuple(each for each in self.inputs if each.depth <= len(scopes)),
        )

    def unscoped(self) -> "Message":
        """The message as a part of no list. It keeps its origin."""
        origins = tuple(each._replace(depth=0) for each in self.origins[-1:])
        return self._replace(scopes=(), origins=origins, inputs=())

    def with_body(self, body: Body) -> "Message":
        return self._replace(body=body)

    def with_payload(self, value: Any) -> "Message":
        return self._replace(body=_with_value(self.body, value))

    def with_attempts(self, **changes: Any) -> "Message":
        return self._replace(attempts=self.attempts._replace(**changes))

    def about(self, body: Body) -> "Message":
        """A new message with this body, which keeps this one's id, chain, scopes and provenance.

        It has none of this one's route, attributes or attempts.
        """
        return Message(
            self.chain,
            self.id,
            body,
            self.scopes,
            hops=self.hops,
            generation=self.generation,
            began=self.began,
            return_to=self.return_to,
            origins=self.origins,
            inputs=self.inputs,
        )

    def waiting_since(self, moment: float) -> "Message":
        """The message with `since` set, if it had none."""
        return self if self.attempts.since else self.with_attempts(since=int(moment))

    def ready_no_sooner_than(self, moment: int) -> "Message":
        """For a message that a pause has held until that moment."""
        return self.with_attempts(ready=moment)

    def has_waited_too_long(self, now: float, *, due: int = 0) -> bool:
        """Whether it has waited for 13 days, counted from its arrival, its last pause or `due`.

        That ends the waits which use no attempt: for a slot of a `rate`, and after `Throttled`.
        """
        return 0 < max(self.attempts.since, self.attempts.ready, due) < now - LONGEST_IN_QUEUE

    def dated(self, now: float) -> "Message":
        """The message with `began` set, if it had none."""
        return self if self.began else self._replace(began=self.attempts.since or int(now))

    def leave(self, bucket: str, route: str = "") -> "Message":
        """The message as the next component gets it."""
        return self.about(self.signal or Payload(self.payload))._replace(
            id=ids.leaving(self.id, bucket, route),
            hops=self.hops + 1,
            message_group=self.message_group,
            given_id=self.given_id,
            attempts=Attempts(reached=self.attempts.reached),
        )

    def item(self, scope: Scope, payload: Any = None) -> "Message":
        """One item of the list that this message has become."""
        return self.about(Payload(payload))._replace(
            id=ids.item(scope.group, scope.position),
            scopes=(*self.scopes, scope),
            hops=self.hops + 1,
            inputs=() if scope.position else self.inputs,
        )

    def rows(self, offset: int, count: int = 1) -> "Message":
        """The message with its origin narrowed to `count` rows of the file, from `offset` on.

        It is unchanged unless its list is made of a file's rows.
        """
        if not self.origins or self.origins[-1].depth <= len(self.scopes):
            return self
        return self._replace(origins=(*self.origins[:-1], self.origins[-1].part(offset, count)))

    def afresh(self) -> "Message":
        """The message with no history of waiting or failing."""
        attempts = Attempts(round=self.attempts.round, reached=self.attempts.reached)
        body = Payload(self.payload) if isinstance(self.body, Recovery) else self.body
        return self._replace(body=body, attempts=attempts, cause=None)

    def finished(self, result: Any) -> "Message":
        return self.afresh().with_body(Result(result))

    def having_completed(self, step: str) -> "Message":
        if self.route is None:
            return self
        return self._replace(completed=(*self.completed, step)[-MOST_COMPLETED:])

    def ended(self, kind: str, error: str = "") -> "Message":
        """The marker that tells a join, or a run, not to wait for this message."""
        return self.afresh().with_body(Marker(kind, len(self.scopes), error))

    def redriven(self) -> "Message":
        """A dead letter, ready to be sent again. fanfold adds 1 to `round` when it writes a dead
        letter.

        AWS does not, so that is done here for a letter that has no `cause`.
        """
        again = self.afresh()._replace(hops=0)
        return again.with_attempts(round=self.attempts.round + (self.cause is None))

    def for_relay(self, function_name: str) -> "Message":
        task = Resend(function_name, _with_value(self.body, None), self.attempts, self.payload)
        return self.with_body(task).with_attempts(failed=0, throttled=0, not_before=0, reached=())

    def from_relay(self) -> "Message":
        """The opposite of `for_relay`. A redrive of the relay's letter counts for this too."""
        assert isinstance(self.body, Resend)
        _, body, attempts, value = self.body
        own = self.attempts
        attempts = attempts._replace(round=own.round, since=own.since, ready=own.ready)
        return self._replace(body=_with_value(body, value), attempts=attempts)


def _with_value(body: Any, value: Any) -> Body:
    changed: Body = body._replace(value=value) if "value" in body._fields else body
    return changed


def check_id(name: str, value: Any) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= MAX_ID_CHARACTERS:
        raise Malformed(f"{name} must be text of 1 to {MAX_ID_CHARACTERS} characters")
    return value
