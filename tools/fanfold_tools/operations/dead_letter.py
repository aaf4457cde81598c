"""A dead letter, whatever wrote it, and its way back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

from fanfold.aws.bucket import Bucket
from fanfold.contract import ids
from fanfold.contract.codec import dumps
from fanfold.contract.configs import StepConfig
from fanfold.contract.errors import Refused, error_code
from fanfold.contract.kinds import DROPPED, GAVE_UP, RETURNED, Payload, Result
from fanfold.contract.manifest import Manifest
from fanfold.contract.message import Message
from fanfold.contract.names import RELAY
from fanfold.contract.tasks import (
    Answer,
    Cursor,
    GroupAction,
    ReducerTask,
    Rescan,
    Resend,
    RunAction,
)
from fanfold.contract.wiring import Target
from fanfold.delivery.failure_records import function_in, is_failure_record, message_in
from fanfold.execution.run_watch import RunWatch
from fanfold.keeper.letter_formats import read_letter
from fanfold.keeper.reading import sent_at
from fanfold.lists import saved as lists
from fanfold.renewal import renew
from fanfold.transport.sender import Sender
from fanfold_tools.operations.errors import OperationError

# What S3's notice said of one object, which `ff.Rows` would look for in any other.
_ABOUT_AN_OBJECT = ("version", "etag")


@dataclass
class DeadLetter:
    manifest: Manifest = field(repr=False)
    function: str
    error: str
    letter_id: str
    """SQS's id for it in the dead-letter queue."""
    sent_at: float
    messages: list[Message] = field(repr=False)
    """There are several in a pack of a fan-out's items, or if one S3 event names many objects."""
    home: Target | None = field(repr=False)
    """Where a redrive sends it. None if its function is no longer deployed."""
    objects: Bucket = field(repr=False)
    is_raw: bool = field(default=False, repr=False)
    """The payload is a body that fanfold could not read, which goes back as it came."""
    traceback: str = field(default="", repr=False)
    """Only a memory stack knows it."""

    @classmethod
    def read(
        cls, manifest: Manifest, queue: str, received: Mapping[str, Any], objects: Bucket
    ) -> Self:
        function, error, messages, home, is_raw = read_letter(manifest, queue, received)
        letter_id, sent = received["MessageId"], sent_at(received)
        return cls(manifest, function, error, letter_id, sent, messages, home, objects, is_raw)

    @property
    def component(self) -> str:
        return self.manifest.name

    @property
    def where(self) -> str:
        return f"{self.component}.{self.function}"

    @property
    def chain(self) -> str:
        return self.messages[0].chain

    @property
    def id(self) -> str:
        return self.messages[0].id

    @property
    def parts(self) -> list["DeadLetter"]:
        """The letter as one letter for each of its messages, to show or to save."""
        return [replace(self, messages=[message]) for message in self.messages]

    @property
    def index(self) -> int | None:
        """The item's place in its fan-out or loop."""
        message = self.messages[0]
        if isinstance(message.body, Cursor):
            return message.body.position
        return message.scopes[-1].position if message.scopes else None

    @property
    def origin(self) -> dict[str, Any] | None:
        """The bucket, key and line of an item of `ff.Rows`."""
        message = self.messages[0]
        if isinstance(cursor := message.body, Cursor) and cursor.position < cursor.total:
            saved = lists.find(self.objects, ids.scope(self.id, self.manifest.bucket))
            message = message.with_origin(saved.origin(cursor.position) if saved else None)
        return message.origin

    @property
    def callers_runs(self) -> str:
        """In a flow, the table of the `Runs` that the calling step leads to."""
        address = self.messages[0].return_to
        return address.runs if address else ""

    @property
    def is_result(self) -> bool:
        """Whether the handler has run, and the payload is its result."""
        return isinstance(self.messages[0].body, Result)

    @property
    def is_late(self) -> bool:
        """Whether it came too late for a group or a run, which a redrive cannot change."""
        is_late = (self.function, self._kind) == ("unmatched", "Late")
        return is_late and not self.manifest.takes_late_messages

    @property
    def unknown_steps(self) -> list[str]:
        """The steps that it is yet to visit, and that its pipeline does not have."""
        message, steps = self.messages[0], self.manifest.steps
        unknown = [step for step in message.route or () if steps and step not in steps]
        names = [function.name for function in self.manifest.functions.values()]
        if steps and isinstance(message.body, Resend) and message.body.function not in names:
            return [message.body.function, *unknown]
        return [self.function, *unknown] if steps and self.home is None else unknown

    @cached_property
    def payload(self) -> Any:
        message = self.messages[0]
        return self.objects.fetch(message.payload.name) if message.is_stored else message.payload

    @cached_property
    def early_answer(self) -> dict[str, Any]:
        """It has an "answer" if a callback's job gave one before its `start` failed for good."""
        cause = self.messages[0].cause
        match cause and cause.details:
            case {"answer": answer}:
                return {"answer": answer}
            case {"stored_answer": name}:
                return {"answer": self.objects.fetch(name)}
            case {"answer_error": error}:
                return {"answer_error": error}
        return {}

    def with_payload(self, payload: Any) -> "DeadLetter":
        message, *others = self.messages
        if others or not isinstance(message.body, Payload | Result) or self._has_saved_list():
            raise OperationError(
                f"The dead letter {self.id} of {self.where} is not one message with a payload of "
                "its own, so another payload would have no effect. A loop, a fan-out or a "
                "Parallel reads its items from the list that it saved. Redrive it as it is, or "
                "drop it and send anew."
            )
        stale = _ABOUT_AN_OBJECT if "event" in message.attributes else ()
        attributes = {name: each for name, each in message.attributes.items() if name not in stale}
        corrected = message.with_payload(payload)._replace(attributes=attributes)
        return replace(self, messages=[corrected])

    def send_again(self, sender: Sender) -> None:
        if self.home is None:
            raise Refused(f"{self.where} is no longer deployed")
        if self.home.kind == "bus":
            _put_event_again(sender, self.home, self.payload)
        elif self.is_raw:
            bare = self.messages[0].with_payload(self.payload)._replace(cause=None)
            sender.post(self.home._replace(bucket="", group_by="", dedupe_by=""), bare)
        elif detour := self._past_the_relay():
            queue, message = detour
            runs = RunWatch(sender.cloud, [self.manifest.entry])
            runs.report(self.messages[0].redriven(), self.where, "", None)
            renew(sender.cloud, queue, message)
            sender.post(queue, message)
        else:
            for message in self.messages:
                if self.home.bucket:
                    renew(sender.cloud, self.home, message, saves_lists=self._saves_lists)
                sender.post(self.home, message.redriven())

    def send_by_route(self, sender: Sender, steps: Sequence[str]) -> None:
        """Send it through these steps of its pipeline, in place of the rest of its route."""
        [letter], first = self.messages, self.manifest.homes[steps[0]]
        if self.is_raw or not self._is_in_a_step:
            raise Refused(f"a dead letter of {self.where} has no route to replace")
        message = letter.redriven()
        is_relayed = isinstance(message.body, Resend)
        # It skips the step that it failed in, which would have told its run of the redrive.
        hand_on = None if is_relayed else partial(sender.try_send, [first])
        RunWatch(sender.cloud, [self.manifest.entry]).report(message, self.where, "", hand_on)
        message = message.from_relay().afresh() if is_relayed else message
        renew(sender.cloud, first, message)
        rerouted = message._replace(
            route=tuple(steps[1:]), visit=message.visit + 1, is_direct=False
        )
        sender.post(first, rerouted.with_body(message.signal or Payload(message.payload)))

    def report_dropped(self, sender: Sender) -> None:
        """Tell the `All` or the run that waits for this message that it was dropped."""
        if self.home is None:
            return
        runs = RunWatch(sender.cloud, [self.manifest.entry])
        for message in (letter.redriven() for letter in self.messages):
            is_awaited = message.scopes or message.return_to or runs.is_on
            match message.body:
                case Answer(kind=kind) as answer:
                    # An answer that only reports a dead letter in the flow is passed on unchanged.
                    dropped = answer._replace(kind=DROPPED, text="", stored="", value=None)
                    is_ending = kind in (RETURNED, GAVE_UP)
                    sender.post(self.home, message.with_body(dropped if is_ending else answer))
                case GroupAction() if runs.covers(message) and self._kind == "DeadlineExceeded":
                    # Its group is still open, and its run must fail again if it stays so.
                    sender.post(self.home, message)
                case RunAction(do="admit") | Rescan() if runs.is_on and not self.manifest.join:
                    # This task starts queued runs, which would wait for ever without it.
                    sender.post(self.home, message)
                case body if is_awaited and not isinstance(body, ReducerTask):
                    sender.post(self.home, _as_dropped(message))
            if isinstance(message.body, Resend | ReducerTask):
                # This letter was reported straight to its run, so its end must be too.
                runs.report(message, self.where, "", None)

    def _past_the_relay(self) -> tuple[Target, Message] | None:
        """The queue and the message, if it is for a function that an update has given a buffer."""
        message, functions = self.messages[0].redriven(), self.manifest.functions
        homes = {functions[k].name: h for k, h in self.manifest.homes.items() if k in functions}
        queues = {name: home for name, home in homes.items() if home.kind == "queue"}
        if isinstance(message.body, Resend) and (queue := queues.get(message.body.function)):
            return queue, message.from_relay().afresh()
        is_lambdas = self.function == RELAY and is_failure_record(self.payload)
        if is_lambdas and (queue := queues.get(function_in(self.payload))):
            return queue, message_in(self.payload, StepConfig(subscribed=True))
        return None

    @property
    def _is_in_a_step(self) -> bool:
        is_step = self.function in self.manifest.steps or self.home is None
        return is_step or isinstance(self.messages[0].body, Resend)

    @property
    def _kind(self) -> str:
        cause = self.messages[0].cause
        return cause.failure.kind if cause else ""

    @property
    def _saves_lists(self) -> bool:
        return self.manifest.saves_lists(self.function)

    def _has_saved_list(self) -> bool:
        scope = ids.scope(self.id, self.manifest.bucket)
        return self._saves_lists and lists.find(self.objects, scope) is not None


def _as_dropped(message: Message) -> Message:
    if isinstance(message.body, Resend):
        return _as_dropped(message.from_relay()).for_relay(message.body.function)
    # A marker that failed on its way already says what became of its item.
    return message if message.signal else message.ended(DROPPED)


def _put_event_again(sender: Sender, bus: Target, event: Any) -> None:
    if not (isinstance(event, dict) and {"source", "detail-type", "detail"} <= event.keys()):
        raise Refused("for a bus, it must be a whole event, with source, detail-type and detail")
    if event["source"].startswith("aws."):
        raise Refused(
            f"only AWS may put events from {event['source']} on a bus. Give this one a source "
            "that the bus's rules match, with `dlq redrive --id ID --payload FILE`, or drop it"
        )
    events = sender.cloud.client("events", bus.region)
    _check_exists(events, bus)
    entry = {
        "EventBusName": bus.arn,
        "Source": event["source"],
        "DetailType": event["detail-type"],
        "Resources": event.get("resources", []),
        "Detail": dumps(event["detail"]),
    }
    [answer] = events.put_events(Entries=[entry])["Entries"]
    if answer.get("ErrorCode"):
        raise Refused(f"{bus.arn} answered {answer['ErrorCode']}: {answer.get('ErrorMessage')}")


def _check_exists(events: Any, bus: Target) -> None:
    """PutEvents accepts an event for a bus that does not exist, and discards it."""
    try:
        events.describe_event_bus(Name=bus.arn)
    except Exception as error:
        if error_code(error) == "ResourceNotFoundException":
            raise Refused(f"{bus.arn} does not exist") from None
        # Another account's bus may take events without letting us look at it.
        if error_code(error) != "AccessDeniedException":
            raise
