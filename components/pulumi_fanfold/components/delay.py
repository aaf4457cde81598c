"""`Delay`: holds each message for a time."""

from typing import Unpack

import pulumi
from pulumi import Input

from fanfold.contract.configs import TimersConfig
from fanfold.contract.durations import Duration, seconds_between
from fanfold.contract.limits import DATA_RETENTION, LONGEST_WAIT
from pulumi_fanfold.components.base import Component
from pulumi_fanfold.config.settings import SettingKeywords
from pulumi_fanfold.resources.async_functions import AsyncFunctions
from pulumi_fanfold.resources.context import Context
from pulumi_fanfold.resources.function_spec import FunctionSpec
from pulumi_fanfold.resources.timers import create_timers, timer_queue
from pulumi_fanfold.triggers.base import Triggers
from pulumi_fanfold.triggers.intake import Entrance
from pulumi_fanfold.wiring import flows
from pulumi_fanfold.wiring.downstream import before_wait
from pulumi_fanfold.wiring.flows import Flow
from pulumi_fanfold.wiring.outputs import when_known
from pulumi_fanfold.wiring.patterns import check_key
from pulumi_fanfold.wiring.targets import To


class Delay(Component):
    """Passes each message on after `duration`, and never sooner. Nothing runs meanwhile.

    A message keeps its place in its fan-out, but messages keep no order.

    Example:
        ff.Delay("survey", "3d", to=ff.BufferedWorker("mail", "app/orders.survey"))

    :param duration: From 1 second to a year. Beyond 15 minutes, a message may be a minute late.
    :param at: A JMESPath to the time at which to pass a message on, as ISO 8601 with a zone or as
        epoch seconds. `duration` is then the longest wait, and a later time fails the message.
    """

    def __init__(
        self,
        name: str,
        duration: Duration,
        *,
        at: str | None = None,
        to: To = None,
        triggers: Triggers = (),
        opts: pulumi.ResourceOptions | None = None,
        **settings: Unpack[SettingKeywords],
    ) -> None:
        self._seconds = seconds_between(f"{name}: duration", duration, 1, LONGEST_WAIT)
        if at is not None:
            check_key(f"{name}: at", at)
        self._at = at or ""
        keep = self._seconds + DATA_RETENTION
        super().__init__(
            "Delay", name, to=to, triggers=triggers, opts=opts, settings=settings, keep=keep
        )

    def _as_flow(self, flow: Input[Flow]) -> Input[Flow]:
        return when_known(flows.waiting, self._seconds, flow)

    def _declare(self, context: Context, async_functions: AsyncFunctions) -> Entrance:
        downstream = when_known(before_wait, context.name, self._seconds, context.downstream)
        consumer = timer_queue(context, "timer")
        group, role, grants = create_timers(context, consumer)
        consumer.consume(
            FunctionSpec(
                "timer",
                "delay",
                consumer.settings,
                to=context.to,
                config=TimersConfig(self._seconds, group, role, self._at),
                grants=grants,
                recursive=True,
                item_timeout=0,
                described_as={"holds": self._seconds, "schedule_group": group},
            )
        )
        context.manifest.link_exits("timer")
        return Entrance(consumer.target.leading_to(downstream), "timer")
