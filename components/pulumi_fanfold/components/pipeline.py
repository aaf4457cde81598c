"""`ComposablePipeline`: a chain of functions whose route travels with the message."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Unpack

import pulumi

from fanfold.contract.configs import StepConfig
from pulumi_fanfold.components.base import Component
from pulumi_fanfold.components.checks import check_names
from pulumi_fanfold.config.handler import HandlerLike, as_handler
from pulumi_fanfold.config.settings import SettingKeywords
from pulumi_fanfold.resources.async_functions import AsyncFunctions
from pulumi_fanfold.resources.context import Context
from pulumi_fanfold.resources.function_spec import FunctionSpec
from pulumi_fanfold.triggers.base import Triggers
from pulumi_fanfold.triggers.intake import Entrance
from pulumi_fanfold.wiring.grants import allow
from pulumi_fanfold.wiring.targets import To


class ComposablePipeline(Component):
    """One function for each step. A caller may pick any of them, in any order.

    By default a message visits every step, and each step gets 30 seconds and 2 retries.

    Example:
        ff.ComposablePipeline(
            "order", steps={"reserve": "app/orders.reserve", "charge": "app/orders.charge"}
        )

    :param steps: Handlers by name, in the order of the full route.
    :param to: Where the result goes when a route ends.
    """

    def __init__(
        self,
        name: str,
        steps: Mapping[str, HandlerLike],
        *,
        to: To = None,
        triggers: Triggers = (),
        on_error: HandlerLike | None = None,
        opts: pulumi.ResourceOptions | None = None,
        **settings: Unpack[SettingKeywords],
    ) -> None:
        check_names(name, "steps", steps)
        self._steps = {step: as_handler(handler) for step, handler in steps.items()}
        super().__init__(
            "ComposablePipeline",
            name,
            to=to,
            triggers=triggers,
            opts=opts,
            settings=settings,
            on_error=on_error,
        )

    def _declare(self, context: Context, async_functions: AsyncFunctions) -> Entrance:
        route = context.manifest.steps = list(self._steps)
        any_step = allow("lambda:InvokeFunction", [context.function_target(s).arn for s in route])
        async_functions.dead_letter_queue(route[0])
        targets = {}
        # The first step gives a message its route, so it comes last: an added step then exists,
        # and the others know of it, before any message is routed there.
        for step in [*route[1:], route[0]]:
            handler = self._steps[step]
            spec = FunctionSpec(
                step,
                "step",
                context.settings.for_handler(step, handler),
                handler,
                to=context.to,
                peers={"self": context.function_target(step)},
                config=StepConfig(steps=route),
                grants=[any_step],
                routes_to=route[1:] if step == route[0] else (),
            )
            targets[step] = async_functions.add(spec, context.downstream)
        for step, following in pairwise(route):
            context.manifest.link(step, following, "next")
        for step in route:
            context.manifest.link_exits(step)
        return Entrance(targets[route[0]], route[0])
