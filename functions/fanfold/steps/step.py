"""A function that takes one message: a step, a branch, a route or a reducer's handler."""

from collections.abc import Callable, Sequence
from typing import Any

from fanfold.contract.configs import StepConfig
from fanfold.contract.errors import Refused
from fanfold.contract.limits import MAX_HOPS
from fanfold.contract.message import Message
from fanfold.contract.wiring import Target
from fanfold.delivery.invocation import Invocations
from fanfold.execution.current import current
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
        if message.marker or message.alone or not self._steps:
            return message._replace(route=None)
        if message.route is None:
            rest = self._steps[self._steps.index(self.runtime.wiring.function) + 1 :]
            return message._replace(route=tuple(rest))
        return message._replace(route=self._checked(message.route))

    def call(self, messages: Sequence[Message], call: Call) -> list[Outcome]:
        [message] = messages
        result = self.produce(message, lambda: call.result_for(message.payload))
        if message.route is None:
            return [result]
        return [result._replace(route=self._checked(current().route))]

    def hand_on(self, finished: Sequence[Message]) -> Failures:
        runtime = self.runtime
        failures: Failures = {}
        targets: Sequence[Target]
        for number, message in enumerate(finished):
            if message.alone:
                continue
            if message.route and not message.marker:
                targets, onward = (runtime.sibling(message.route[0]),), _to_next_step(message)
            else:
                targets, onward = runtime.wiring.to, runtime.leave(message, self._way_out)
            if failed := runtime.sender.try_send(targets, [onward]):
                failures[number] = failed[0]
        return failures

    def log_fields(self, finished: Message) -> dict[str, Any]:
        return {"next": finished.route[0]} if finished.route else {}

    def _checked(self, route: object) -> tuple[str, ...]:
        if not isinstance(route, list | tuple):
            raise Refused(f"a route must be a list of step names, not a {type(route).__name__}")
        if len(route) > MAX_HOPS:
            raise Refused(f"the route has {len(route)} steps, and the limit is {MAX_HOPS} hops")
        for step in route:
            if step not in self._steps:
                known = ", ".join(self._steps)
                raise Refused(f"the route names {step!r:.80}, but the steps are {known}")
        return tuple(route)


def _to_next_step(message: Message) -> Message:
    return message.afresh()._replace(
        route=(message.route or ())[1:],
        hops=message.hops + 1,
        visit=message.visit + 1,
        is_result=False,
    )
