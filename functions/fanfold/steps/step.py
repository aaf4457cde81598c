"""A function that takes one message: a pipeline's step, a branch, or a reducer's handler."""

from collections.abc import Sequence
from typing import Any

from fanfold.contract.codec import dump_payload, loads, size
from fanfold.contract.errors import Drop, Refused
from fanfold.contract.limits import MAX_HOPS, SYNC_BYTES
from fanfold.contract.message import DROPPED, Message, is_ours
from fanfold.execution.runtime import Runtime


def handle(runtime: Runtime, event: Any) -> Any:
    message = runtime.receive(event)
    if message is None:
        return None
    with runtime.logging(message) as line:
        if message.marker:
            runtime.send_on([runtime.leave(message, marker=message.marker)])
            return None
        steps = runtime.options.get("steps", [])
        route = _route(message, steps, runtime.wiring.function)
        try:
            result, route = runtime.call(runtime.open(message)._replace(route=tuple(route)))
        except Drop:
            line["outcome"] = DROPPED
            runtime.send_on([runtime.leave(message, marker=message.mark(DROPPED))])
            return None
        if not message.alone:
            route = _checked(route, steps) if steps else []
            _hand_on(runtime, message, result, route)
            if route:
                line["next"] = route[0]
        if is_ours(event) or not steps:
            return None
        # Someone called the step directly, and may be waiting for the answer.
        text = dump_payload(result)
        return loads(text) if message.alone or size(text) < SYNC_BYTES // 2 else None


def _route(message: Message, steps: list[str], this_step: str) -> list[str]:
    if message.alone or not steps:
        return []
    if message.route is None:
        return steps[steps.index(this_step) + 1 :]
    return _checked(message.route, steps)


def _checked(route: Sequence[Any], steps: list[str]) -> list[str]:
    if not isinstance(route, list | tuple):
        raise Refused(f"a route must be a list of step names, not a {type(route).__name__}")
    if len(route) > MAX_HOPS:
        raise Refused(f"the route has {len(route)} steps, and the limit is {MAX_HOPS} hops")
    for step in route:
        if step not in steps:
            raise Refused(f"the route names {step!r:.80}, but the steps are {', '.join(steps)}")
    return list(route)


def _hand_on(runtime: Runtime, message: Message, result: Any, route: list[str]) -> None:
    if not route:
        if not runtime.wiring.to:
            dump_payload(result)  # a fault today, rather than on the day that `to=` is added
        runtime.send_on([runtime.leave(message, result)])
        return
    onward = message._replace(
        payload=result,
        stored="",
        route=tuple(route[1:]),
        hops=message.hops + 1,
        attempt=0,
        failure={},
    )
    runtime.sender.post(runtime.sibling(route[0]), onward)
