"""What one kind of function does with a message. The `Runner` does everything around it."""

from collections.abc import Callable, Sequence
from typing import Any

from fanfold.contract import ids
from fanfold.contract.codec import as_payload
from fanfold.contract.errors import ReusedId, raise_first
from fanfold.contract.message import FAILED, Message
from fanfold.execution.handler import Call
from fanfold.execution.outcomes import Outcome
from fanfold.execution.runtime import Runtime
from fanfold.transport.services import Failures


class Work:
    """By default it gives a payload to the handler, and the result to `to`."""

    # Whether a result that cannot be handed on is kept, so that the handler need not run again.
    keeps_results = True
    # Whether `produce` writes a list, which may take longer than the handler's `timeout`.
    saves_lists = False
    # Whether its messages are the user's own, which a cancellation drops and an `All` waits for.
    is_cancellable = True
    # The most messages in one call, where the handler takes a list.
    batch = 0

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime

    def admit(self, message: Message) -> Message:
        """The message as the handler should see it. It may be admitted again on a retry."""
        return message

    def needs_handler(self, message: Message) -> bool:
        return bool(self.runtime.wiring.handler)

    def call(self, messages: Sequence[Message], call: Call) -> list[Outcome]:
        """Call the handler. This runs in the handler's process."""
        [message] = messages
        return [self.produce(message, lambda: call.result_for(message.payload))]

    def produce(self, message: Message, result: Callable[[], Any]) -> Message:
        """The finished message, from what the handler, or a `Fallback`, gives."""
        return message.afresh()._replace(payload=as_payload(result()), is_result=True)

    def produce_without_handler(self, message: Message) -> Message:
        return message

    def hand_on(self, finished: Sequence[Message]) -> Failures:
        """Pass on results and markers, and say which could not be."""
        leaving = [self.runtime.leave(message) for message in finished]
        return self.runtime.sender.try_send(self.runtime.wiring.to, leaving)

    def give_up(self, message: Message, error: str, **details: Any) -> None:
        """Keep the message as a dead letter, and then tell any join or run that waits for it."""
        wiring = self.runtime.wiring
        if message.given_id and error.startswith(f"{ReusedId.__name__}:"):
            # With an id of its own, a redrive runs it.
            message = message._replace(id=ids.reused(message.id, message.given_id.fingerprint))
        self.runtime.dead_letter(message, error, **details)
        if self.is_cancellable and not message.marker:
            marked = message.ended(FAILED, f"{wiring.component}.{wiring.function}: {error}")
            raise_first(self.hand_on([marked]))
        self.tell_run(message, error)

    def tell_run(self, message: Message, error: str = "") -> None:
        """Report a dead letter or, with no error, a redrive."""
        wiring, hand_on = self.runtime.wiring, self.hand_on if self.is_cancellable else None
        self.runtime.runs.report(message, f"{wiring.component}.{wiring.function}", error, hand_on)

    def log_fields(self, finished: Message) -> dict[str, Any]:
        return {}


def each_alone(action: Callable[[Message], object], messages: Sequence[Message]) -> Failures:
    """A `hand_on` for work that deals with one message at a time."""
    failures: Failures = {}
    for number, message in enumerate(messages):
        try:
            action(message)
        except Exception as error:
            failures[number] = error
    return failures
