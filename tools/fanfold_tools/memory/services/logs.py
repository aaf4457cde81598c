"""CloudWatch Logs, with the runtime's own lines. What a handler prints goes to the test."""

import math
import shlex
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from fanfold_tools.memory.blueprint import Blueprint, Caller, Function, Json
from fanfold_tools.memory.errors import NotModelled, only
from fanfold_tools.memory.world import World

_STREAM = "memory"
_terms_of = lru_cache(shlex.split)  # a command that waits asks for the same terms again and again


class Logs:
    def __init__(self, world: World) -> None:
        self.world = world
        self.lines: dict[str, list[tuple[float, str]]] = defaultdict(list)  # by function's name

    def deploy(self, blueprint: Blueprint) -> None:
        """A log group needs no making: it is known by its function's name."""

    def remove(self, blueprint: Blueprint) -> None:
        for each in blueprint.of_kind("cloudwatch:LogGroup"):
            self.lines.pop(each["name"].removeprefix("/aws/lambda/"), None)

    def write(self, function: Function, line: str) -> None:
        self.lines[function.name].append((self.world.now, line))

    def filter_log_events(
        self,
        caller: Caller,
        logGroupName: str,
        startTime: int = 0,
        endTime: float = math.inf,
        filterPattern: str = "",
        logStreamNames: Sequence[str] = (_STREAM,),
        limit: int = 10_000,
        nextToken: str = "0",
    ) -> Json:
        if filterPattern.startswith(("{", "[", "%")):
            raise NotModelled("A filter of logs can hold only terms.")
        name, terms = logGroupName.removeprefix("/aws/lambda/"), _terms_of(filterPattern)
        only(term for term in terms if term.startswith("-"))  # refuses an exclusion
        either = [term[1:] for term in terms if term.startswith("?")]
        every = [term for term in terms if not term.startswith("?")]
        events = [
            {
                "eventId": f"{name}-{number}",
                "logStreamName": _STREAM,
                "timestamp": int(time * 1000),
                "ingestionTime": int(time * 1000),
                "message": f"{line}\n",
            }
            for number, (time, line) in enumerate(self.lines[name])
            if _STREAM in logStreamNames
            and startTime <= int(time * 1000) <= endTime
            and all(term in line for term in every)
            and (every or not either or any(term in line for term in either))
        ]
        end = int(nextToken) + limit
        more = {"nextToken": str(end)} if end < len(events) else {}
        return {"events": events[int(nextToken) : end], **more}
