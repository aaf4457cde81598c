"""A dead letter, whatever wrote it, and its way back."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from fanfold.aws.bucket import Bucket
from fanfold.contract.codec import dumps
from fanfold.contract.errors import Refused, error_code
from fanfold.contract.message import DROPPED, Message
from fanfold.contract.tasks import Broadcast, Cursor, Freeze, Notice, Rescan, Tend, task_of
from fanfold.contract.wiring import Target
from fanfold.transport.sender import Sender
from fanfold_tools.operations.errors import OperationError


@dataclass
class DeadLetter:
    component: str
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
    is_in_a_run: bool = field(default=False, repr=False)
    traceback: str = field(default="", repr=False)
    """Only a memory stack knows it."""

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
        if isinstance(task := task_of(message), Cursor):
            return task.position
        return message.scopes[-1].position if message.scopes else None

    @cached_property
    def payload(self) -> Any:
        message = self.messages[0]
        return self.objects.fetch(message.stored) if message.stored else message.payload

    @cached_property
    def early_answer(self) -> dict[str, Any]:
        """It has an "answer" if a callback's job gave one before its `start` failed for good."""
        match self.messages[0].failure:
            case {"answer": answer}:
                return {"answer": answer}
            case {"stored_answer": name}:
                return {"answer": self.objects.fetch(name)}
            case {"answer_error": error}:
                return {"answer_error": error}
        return {}

    def with_payload(self, payload: Any) -> "DeadLetter":
        message, *others = self.messages
        if others or message.marker or not isinstance(task_of(message), Broadcast | None):
            raise OperationError(
                f"The dead letter {self.id} of {self.where} is not one message with a payload of "
                "its own, so another payload would have no effect. A loop, for one, reads its "
                "items from its saved list. Redrive it as it is, or drop it and send anew."
            )
        return replace(self, messages=[message._replace(payload=payload, stored="")])

    def send_again(self, sender: Sender) -> None:
        if self.home is None:
            raise Refused(f"{self.where} is no longer deployed")
        if self.home.kind == "bus":
            _put_event_again(sender, self.home, self.payload)
        elif self.is_raw:
            bare = self.messages[0]._replace(payload=self.payload, stored="", failure={})
            sender.post(self.home._replace(bucket="", group_by="", dedupe_by=""), bare)
        else:
            for message in self.messages:
                sender.post(self.home, message.redriven())

    def report_dropped(self, sender: Sender) -> None:
        """Tell the `All` or the run that waits for this message that it was dropped."""
        for message in self.messages:
            # A reducer's own task stands for no message, and its group is still there.
            is_task = isinstance(task_of(message), Tend | Notice | Rescan | Freeze)
            if self.home and (message.scopes or self.is_in_a_run) and not is_task:
                # A marker that failed on its way already says what became of its item.
                again = message.redriven()._replace(task={})
                sender.post(self.home, again if again.marker else again.ended(DROPPED))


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
