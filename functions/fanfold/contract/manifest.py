"""What a deployed component says about itself, so that the tools need no Pulumi.

Each component writes one manifest into its bucket. Its `links` state the topology: which function
passes messages to which, and how many. `fanfold graph`, `cost` and `send --wait` follow those
links and never ask what kind of component they are looking at.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Literal

from fanfold.contract.names import SPLITTER
from fanfold.contract.wiring import Target

MANIFEST_FORMAT = 2
# A reader of format 2 knows no "visit" link.
MANIFEST_FORMAT_WITH_FLOWS = 3

Count = Literal[
    "one", "items", "turns", "group", "next", "matching", "question", "failure", "visit"
]
"""How many messages go along a link.

- "one": one for each message that the source completes.
- "items": one for each item of the list that the source loads.
- "turns": the source starts a loop, which calls the other function until it ends.
- "group": one for each group that the source closes.
- "next": one if the message's route goes on to that step. It then takes none of the other links.
- "matching": one for each event that matches a route's pattern.
- "question": the source calls the other function and waits for its answer, as with a condition.
- "failure": one for each message that the source gives up on, as with `on_error`.
- "visit": one for each message that the source gets. The source is a step, and this is its flow.
"""


@dataclass(frozen=True)
class Function:
    name: str
    """Lambda's name for it."""
    log_group: str
    handler: str = ""
    """Such as "app/orders.reserve". It is empty in a function that runs none of the user's code."""
    holds: int = 0
    """The most seconds for which it keeps a message waiting on purpose, as a delay does."""
    invoked_with: Literal["message", "notification", "event"] = "message"
    """Whether SNS or a rule calls it. The tools need that to read what AWS failed to deliver."""
    transform: Mapping[str, str] = field(default_factory=dict)
    """The fields that it makes of a rule's event, each from a JMESPath."""
    batch_size: int = 1
    """The most items that one invocation gets."""
    schedule_group: str = ""
    """The Scheduler group that has a job for each message that it holds for over 15 minutes."""
    rate: str = ""
    """The most calls that its handler gets, such as "10/s"."""
    early: int | None = None
    """The seconds for which it keeps an answer by key. It is None if it takes no keys."""
    holds_events: bool = False
    """Whether it keeps the events of a function that is paused alone, as a relay does."""


@dataclass(frozen=True)
class Queue:
    name: str
    url: str
    is_read: bool = False
    """Whether a function polls it."""


@dataclass(frozen=True)
class Exit:
    """A place outside the component: another component, or a plain AWS resource."""

    name: str
    target: Target


@dataclass(frozen=True)
class Link:
    source: str
    """The key of a function or of a route. It is empty for a router's bus."""
    to: str | Exit
    """The key of another function or route of this component, or a place outside it."""
    count: Count = "one"


@dataclass(frozen=True)
class Trigger:
    kind: str
    """Such as "schedule", "topic", "queue", "bucket", "events" or "http"."""
    name: str
    is_polled: bool = False
    """Whether a function of the component polls it, which costs money while nothing happens."""
    is_answer: bool = False
    """Whether its payloads answer a callback, and start nothing."""


@dataclass(frozen=True)
class Join:
    """How a component gathers messages into groups."""

    function: str
    table: str
    strategy: str
    """One of "all", "count", "window", "quiet" or "when"."""
    count: int | None = None
    tolerate: int | str = 0
    closes_when_due: bool = False
    """True for a window or a quiet group, and with `on_deadline="partial"`."""


@dataclass(frozen=True)
class Loop:
    machine: str
    """The state machine's ARN."""
    items_per_step: int = 1
    until: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Watch:
    """A CloudWatch metric that the keeper reads, which costs far less than an alarm on it."""

    problem: str
    """What it means that the metric has reached the threshold."""
    namespace: str
    metric: str
    dimensions: Mapping[str, str]
    threshold: int


@dataclass(frozen=True)
class Manifest:
    """One component. A function's key, such as "load" or a step's name, is the same everywhere."""

    name: str
    kind: str
    """The class's name. It is only shown to people."""
    bucket: str
    entry: Target
    """Where to send a message."""
    start: str
    """The key of the function that gets what is sent to `entry`. It is empty if none does."""
    functions: Mapping[str, Function]
    links: Sequence[Link] = ()
    triggers: Sequence[Trigger] = ()
    queues: Mapping[str, Queue] = field(default_factory=dict)
    dead_letter_queues: Mapping[str, Queue] = field(default_factory=dict)
    homes: Mapping[str, Target] = field(default_factory=dict)
    """Where each function's dead letters go when they are redriven."""
    alarms: int = 0
    steps: Sequence[str] = ()
    """The functions from which a caller may pick a route, in the order of the full route."""
    join: Join | None = None
    takes_late_messages: bool = False
    """Whether its join starts a new group with one that comes late, or dismisses it."""
    loop: Loop | None = None
    trigger_buckets: Sequence[str] = ()
    """The names of the buckets in its `ff.Bucket` triggers."""
    suffixes: Mapping[str, str] = field(default_factory=dict)
    """How a key must end, by the ARN of each bucket's rule that cannot test that itself."""
    watches: Sequence[Watch] = ()
    v: int = MANIFEST_FORMAT
    """The format in which it was stored, which tells how old the component's functions are."""

    def links_from(self, source: str) -> list[Link]:
        return [link for link in self.links if link.source == source]

    def saves_lists(self, function: str) -> bool:
        counts = (link.count for link in self.links_from(function))
        return function == SPLITTER or any(count in ("items", "turns") for count in counts)

    def to_json(self) -> str:
        return json.dumps(_plain(self), separators=(",", ":"))


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        return {each.name: _plain(getattr(value, each.name)) for each in fields(value)}
    if isinstance(value, Target):
        return {name: _plain(each) for name, each in value._asdict().items() if each}
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return value
