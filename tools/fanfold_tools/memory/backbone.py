"""What the services of one account share: the clock, the faults, the bill and what was seen.

The services build on this, and `Account` builds on them, so that none has to import `Account`.
"""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from datetime import datetime
from traceback import TracebackException
from typing import Any, NamedTuple

from fanfold.contract.limits import DAY
from fanfold.contract.sizes import Sizes
from fanfold_tools.memory.blueprint import Blueprint, Caller, Function, Json
from fanfold_tools.memory.faults import Faults
from fanfold_tools.memory.services.logs import Logs
from fanfold_tools.memory.surroundings import Surroundings
from fanfold_tools.memory.world import World
from fanfold_tools.testing.aws_rules import billed_units


class Pace(NamedTuple):
    """What AWS decides for itself about the reading of queues and streams."""

    most_consumers: int = 1250
    shards: int = 1
    full_batches: bool = True  # if not, a batch is often smaller than it could be
    replay_seconds: float = 0  # before a stream repeats a batch


class Backbone(ABC):
    # The project's simulation varies these two.
    sizes = Sizes()
    pace = Pace()
    # A test that skips a month should still find its dead letters and its results.
    keeps_dead_letters = True
    expiry_lag: float = DAY  # by how long rows and objects outlive their time

    def __init__(self, seed: int, start: datetime) -> None:
        self.world = World(seed, start.timestamp())
        self.faults = Faults(self.world)
        self.surroundings = Surroundings()
        self.world.on_pause = self.surroundings.leave
        # If set, it gives each function's handler, and none of the user's code is imported.
        self.handlers: Callable[[Function], Callable[..., Any]] | None = None
        self.blueprints: list[Blueprint] = []
        self.calls: Counter[str] = Counter()
        self.usage: defaultdict[str, float] = defaultdict(float)  # what is billed beside the calls
        # Payloads by function's ARN. They are pickled, to spare the memory and its collector.
        self.handled: dict[str, list[bytes]] = defaultdict(list)
        self.arrivals: dict[str, list[str]] = {}  # bodies, by ARN of a queue, topic or bus
        self.errors: dict[tuple[str, str], TracebackException] = {}  # by function and message's id
        self.logs = Logs(self.world)

    @abstractmethod
    def call(self, caller: Caller, service: str, operation: str, request: Json) -> Any:
        """Answer a request, as boto3 would."""

    @abstractmethod
    def deliver(self, arn: str, body: str, **message: Any) -> None:
        """What one service does to send to a target. `message` has more of a queue's request."""

    def dead_letter(self, queue: str | None, body: str, notes: Mapping[str, str]) -> None:
        """What a service does with a message that its target has refused."""
        if queue:
            attributes = {k: {"DataType": "String", "StringValue": v} for k, v in notes.items()}
            self.deliver(queue, body, MessageAttributes=attributes)

    def bill(self, operation: str, size: int = 1, queue: str = "") -> None:
        self.calls[operation] += (units := billed_units(size))
        if queue.endswith(".fifo"):
            self.usage["sqs:FifoSurcharge"] += units

    def note_arrival(self, arn: str, body: str) -> None:
        if arn in self.arrivals:
            self.arrivals[arn].append(body)
