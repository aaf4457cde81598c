"""A function that takes one message: a step, a branch, a route or a reducer's handler."""

from collections.abc import Callable, Sequence
from typing import Any

from fanfold.contract.configs import StepConfig
from fanfold.contract.errors import Refused
from fanfold.contract.kinds import Payload, Result
from fanfold.contract.limits import MAX_HOPS
from fanfold.contract.message import Message
from fanfold.contract.wiring import Target
from fanfold.delivery.invocation import Invocations
from fanfold.execution.current import edited_route
from fanfold.execution.handler import Call
from fanfold.execution.outcomes import Outcome
from fanfold.execution.runner import Runner
from fanfold.execution.runtime import Runtime
from fanfold.execution.work import Work
from fanfold.transport.services import Failures


def start(runtime: Runtime) -> Callable[[Any], Any]:
    return Invocations(Runner(Step(runtime))).handle


class Step(Work):
    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        config = runtime.config(StepConfig)
        self._steps = list(config.steps)
        self._way_out = "" if config.transform is None else runtime.wiring.function

    def admit(self, message: Message) -> Message:
        if message.signal or message.is_direct or not self._steps:
            return message._replace(route=None)
        if message.route is not None:
            return message._replace(route=self._checked(message.route))
        if self.runtime.wiring.function == self._steps[0] and not isinstance(message.body, Result):
            return message._replace(route=tuple(self._steps[1:]), visit=0)
        # Its sender takes this for the first step, as it once was. So it skips the handler.
        entering = message.with_body(Result(message.payload))
        # The first step is deployed last, so only its route is sure to be known to all the others.
        # In mid-deploy two steps may each take the other for the first, and the second decides.
        return entering._replace(route=tuple(self._steps)) if message.visit else entering

    def call(self, messages: Sequence[Message], call: Call) -> list[Outcome]:
        [message] = messages
        result = call.result_for(message.payload)
        return [self.produce(edited_route(message), lambda: result)]

    def produce(self, message: Message, result: Callable[[], Any]) -> Message:
        self._checked(message.route or ())
        return super().produce(message, result)

    def hand_on(self, finished: Sequence[Message]) -> Failures:
        runtime = self.runtime
        failures: Failures = {}
        targets: Sequence[Target]
        for number, message in enumerate(finished):
            if message.is_direct:
                continue
            if step := self._next_step(message):
                targets, onward = (runtime.sibling(step),), _to_next_step(message)
            else:
                targets, onward = runtime.wiring.to, runtime.leave(message, self._way_out)
            if failed := runtime.sender.try_send(targets, [onward]):
                failures[number] = failed[0]
        return failures

    def log_fields(self, finished: Message) -> dict[str, Any]:
        return {"next": step} if (step := self._next_step(finished)) else {}

    def _next_step(self, finished: Message) -> str | None:
        if finished.signal or finished.is_direct:
            return None
        return next(iter(self._steps if finished.route is None else finished.route), None)

    def _checked(self, route: tuple[str, ...]) -> tuple[str, ...]:
        if len(route) > MAX_HOPS:
            raise Refused(f"the route has {len(route)} steps, and the limit is {MAX_HOPS} hops")
        for step in route:
            if step not in self._steps:
                known = ", ".join(self._steps)
                raise Refused(
                    f"the route names {step!r:.80}, but the steps are {known}. "
                    "`fanfold dlq redrive --steps` gives it another route."
                )
        return route


def _to_next_step(message: Message) -> Message:
    return message.afresh()._replace(
        body=Payload(message.payload),
        route=message.route and message.route[1:],
        hops=message.hops + 1,
        visit=message.visit + 1,
    )
