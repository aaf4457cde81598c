"""CloudWatch Logs: searches that go on past one page, and a live copy for the terminal."""

import json
import time
from collections import deque
from collections.abc import Iterable
from typing import Any

from fanfold_tools.local.gateway.formats import Json
from fanfold_tools.local.gateway.ministack_internals import cloudwatch_logs

PAGE_EVENTS = 10_000
_LIVE_LINES = 1_000_000

_filter_log_events = cloudwatch_logs._filter_log_events
_live: deque[tuple[str, float, str]] | None = None


def install() -> None:
    cloudwatch_logs._filter_log_events = filter_log_events


def offer(function: str, lines: Iterable[str]) -> None:
    if _live is not None:
        _live.extend((function, time.time(), line) for line in lines)


def take() -> list[tuple[str, float, str]]:
    """The lines since the last call. None are kept until someone has asked."""
    global _live
    lines, _live = list(_live or ()), deque(maxlen=_LIVE_LINES)
    return lines


def filter_log_events(request: Json) -> Any:
    """MiniStack stops at a full page, and gives no token for the next."""
    start, skip = json.loads(request.get("nextToken") or f"[{request.get('startTime', 0)}, 0]")
    size = min(request.get("limit", PAGE_EVENTS), PAGE_EVENTS)
    answer = _filter_log_events(request | {"startTime": start, "limit": size + skip})
    if answer[0] != 200:
        return answer
    found = json.loads(answer[2])["events"]
    page: Json = {"events": found[skip:]}
    if page["events"] and len(found) == min(size + skip, PAGE_EVENTS):
        last = found[-1]["timestamp"]
        page["nextToken"] = json.dumps([last, sum(e["timestamp"] == last for e in found)])
    return cloudwatch_logs.json_response(page)
