"""What handlers have printed, read from their log groups.

A log line does not say which message it was printed for. But a log stream runs one invocation at
a time, and fanfold logs a line after each message, so output belongs to the next such line.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from fanfold.contract.codec import json_or_text
from fanfold.contract.limits import LAMBDA_MAX_TIMEOUT
from fanfold_tools.operations.activity import line_pattern, log_events, split_line
from fanfold_tools.operations.live_stack import LiveStack

_Event = dict[str, Any]
_BY_LAMBDA = re.compile(r"(START|END|REPORT) RequestId: |INIT_(START|REPORT) ")
_METRIC = '{"_aws":'
_OWNER = '{"fanfold":"output"'


class Printed(NamedTuple):
    at: float
    component: str
    function: str
    text: str


def printed_lines(text: str) -> list[str]:
    """The lines of a log event, unless Lambda wrote it or it is a metric."""
    is_output = not (_BY_LAMBDA.match(text) or text.startswith(_METRIC))
    return _split_owner(text)[0].expandtabs(4).splitlines() if is_output else []


class HandlerOutput:
    """The output of one component or all, for one chain or all."""

    def __init__(self, stack: LiveStack, name: str | None, chain: str | None, since: float):
        self._stack = stack
        self._chain = chain
        self._since = since
        self._given: dict[tuple[str, str], float] = {}
        self._groups = {
            function.log_group: (manifest.name, key)
            for manifest in stack.select(name)
            for key, function in manifest.functions.items()
            if function.handler
        }

    def read_new(self) -> list[Printed]:
        """What earlier calls have not given, oldest first."""
        began, found = self._stack.cloud.now(), []
        for group, place in self._groups.items():
            for event in self._events(group):
                at = event["timestamp"] / 1000
                if (group, event["eventId"]) not in self._given:
                    self._given[group, event["eventId"]] = at
                    output, _ = split_line(event["message"], at)
                    found += [Printed(at, *place, text) for text in printed_lines(output)]
        # The next call looks back as far as a line can be late, and remembers no more than that.
        self._since = max(self._since, began - self._stack.lag.logs)
        oldest = self._since - LAMBDA_MAX_TIMEOUT - 1
        self._given = {key: at for key, at in self._given.items() if at >= oldest}
        return sorted(found, key=lambda printed: printed.at)

    def _events(self, group: str) -> Iterator[_Event]:
        stack, chain = self._stack, self._chain
        if chain is None:
            yield from log_events(stack, group, self._since)
            return
        times = defaultdict(list)
        for event in log_events(stack, group, self._since, filterPattern=line_pattern(chain)):
            if (line := split_line(event["message"], 0)[1]) and line.chain == chain:
                times[event["logStreamName"]].append(event["timestamp"])
        for stream, logged in times.items():
            start = min(logged) / 1000 - LAMBDA_MAX_TIMEOUT
            events = log_events(stack, group, start, logStreamNames=[stream], endTime=max(logged))
            yield from _printed_for(chain, events)


def _printed_for(chain: str, stream: Iterable[_Event]) -> Iterator[_Event]:
    output: list[_Event] = []
    for event in stream:
        text, line = split_line(event["message"], 0)
        text, owner = (text, line.chain) if line else _split_owner(text)
        if _BY_LAMBDA.match(text):
            output = []
        elif text.strip():
            output.append(event)
        if owner is not None:
            yield from output if owner == chain else ()
            output = []


def _split_owner(text: str) -> tuple[str, str | None]:
    """In a batch of several chains, a line after each call says whose output came before it."""
    before, start, rest = text.rpartition(_OWNER)
    match json_or_text(start + rest):
        case {"chain": str(chain)} if start:
            return before, chain
    return text, None
