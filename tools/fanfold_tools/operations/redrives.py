"""What a redrive does with each dead letter."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from fanfold.contract.codec import digest
from fanfold.contract.manifest import Manifest
from fanfold.transport.sender import Sender
from fanfold_tools.operations.dead_letter import DeadLetter
from fanfold_tools.operations.errors import OperationError


@dataclass(frozen=True)
class Redrive:
    sender: Sender
    steps: Sequence[str] | None = None
    """A route to take the place of what is left of each letter's own."""
    _sent: set[str] = field(default_factory=set, init=False)

    def would_come_back(self, letter: DeadLetter) -> bool:
        return letter.is_late or (self.steps is None and bool(letter.unknown_steps))

    def send(self, letter: DeadLetter) -> None:
        """Send the letter, unless an exact copy of it has just been sent."""
        messages = [message.redriven() for message in letter.messages]
        content = digest(letter.where, repr(letter.home), repr(messages))
        if content in self._sent:
            return
        if self.steps is None:
            letter.send_again(self.sender)
        else:
            check_route(letter.manifest, self.steps)
            letter.send_by_route(self.sender, self.steps)
        self._sent.add(content)


def check_route(manifest: Manifest, steps: Sequence[str]) -> None:
    name, known = manifest.name, ", ".join(manifest.steps)
    if not manifest.steps:
        raise OperationError(f"{name} is a {manifest.kind}; only a pipeline has steps to pick.")
    if isinstance(steps, str) or not steps:
        raise OperationError(f"A route is a list of one or more of {name}'s steps: {known}.")
    for step in steps:
        if step not in manifest.steps:
            raise OperationError(f"{name} has no step {step!r}; its steps are {known}.")
