"""`Parallel`: one payload, given to several handlers or flows at once."""

from collections.abc import Mapping
from typing import Unpack

import pulumi
from pulumi import Input

from fanfold.contract.configs import SplitConfig, StepConfig
from fanfold.contract.names import SPLITTER
from pulumi_fanfold.components.base import Component
from pulumi_fanfold.components.checks import check_names
from pulumi_fanfold.config.handler import HandlerLike
from pulumi_fanfold.config.settings import SettingKeywords
from pulumi_fanfold.resources.async_functions import AsyncFunctions
from pulumi_fanfold.resources.bucket import split_grant
from pulumi_fanfold.resources.context import Context
from pulumi_fanfold.resources.function_spec import FunctionSpec
from pulumi_fanfold.resources.list_inputs import input_is_read
from pulumi_fanfold.resources.visits import StepLike, Steps
from pulumi_fanfold.triggers.base import Triggers
from pulumi_fanfold.triggers.intake import Entrance
from pulumi_fanfold.wiring import flows
from pulumi_fanfold.wiring.downstream import before_fanout, split_options
from pulumi_fanfold.wiring.flows import Flow
from pulumi_fanfold.wiring.outputs import when_known
from pulumi_fanfold.wiring.targets import To


class Parallel(Component):
    """Gives the same payload to every branch. An `All` gets the results in the order declared.

    By default each branch gets 30 seconds and 2 retries.

    Example:
        decide = ff.Reducer("decide", ff.All(), handler="app/checks.decide")
        ff.Parallel("checks", {"fraud": "app/checks.fraud", "stock": "app/checks.stock"}, to=decide)

    :param branches: Handlers or flows, by name.
    :param to: Where each branch's result goes.
    """

    def __init__(
        self,
        name: str,
        branches: Mapping[str, StepLike],
        *,
        to: To = None,
        triggers: Triggers = (),
        on_error: HandlerLike | None = None,
        opts: pulumi.ResourceOptions | None = None,
        **settings: Unpack[SettingKeywords],
    ) -> None:
        check_names(name, "branches", branches)
        self._branches = Steps(name, branches, max)
        self._names = list(branches)
        super().__init__(
            "Parallel",
            name,
            to=to,
            triggers=triggers,
            opts=opts,
            settings=settings,
            on_error=on_error,
            keep=self._branches.keep,
        )

    def _as_flow(self, flow: Input[Flow]) -> Input[Flow]:
        return when_known(flows.splitting, self._context.name, self._branches.as_flow(flow))

    def _declare(self, context: Context, async_functions: AsyncFunctions) -> Entrance:
        async_functions.dead_letter_queue(SPLITTER)
        self._branches.declare_returns(context)
        for branch in self._names:
            spec = self._branches.spec(context, branch, StepConfig())
            async_functions.add(spec, context.downstream)
            context.manifest.link(SPLITTER, branch)
            context.manifest.link_exits(branch)
        split = FunctionSpec(
            SPLITTER,
            "split",
            context.settings.for_helper(SPLITTER, None),
            to=context.to,
            peers={"self": context.function_target(SPLITTER)},
            config=SplitConfig(
                self._names, **split_options(context.downstream, input_is_read(context))
            ),
            grants=[
                split_grant(context),
                *(context.function_target(branch).grant for branch in self._names),
            ],
            routes_to=self._names,
        )
        target = async_functions.add(
            split, when_known(before_fanout, context.name, self._branches.downstream(context))
        )
        return Entrance(target, SPLITTER)
