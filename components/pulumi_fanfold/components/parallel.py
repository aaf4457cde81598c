"""`Parallel`: one payload, given to several handlers at once."""

from collections.abc import Mapping
from typing import Any, Unpack

import pulumi

from fanfold.contract.configs import SplitConfig
from fanfold.contract.names import RESERVED
from pulumi_fanfold.components.base import Component
from pulumi_fanfold.components.checks import check_names
from pulumi_fanfold.config.handler import HandlerLike, as_handler
from pulumi_fanfold.config.settings import SettingKeywords
from pulumi_fanfold.resources.async_functions import AsyncFunctions
from pulumi_fanfold.resources.context import Context
from pulumi_fanfold.resources.function_spec import FunctionSpec
from pulumi_fanfold.triggers.base import Triggers
from pulumi_fanfold.triggers.intake import Entrance
from pulumi_fanfold.wiring.downstream import before_fanout, has_side_join
from pulumi_fanfold.wiring.outputs import when_known
from pulumi_fanfold.wiring.targets import To

_SPLIT = f"{RESERVED}split"


class Parallel(Component):
    """Gives the same payload to every branch. An `All` gets the results in the order declared.

    By default each branch gets 30 seconds and 2 retries.

    Example:
        decide = ff.Reducer("decide", ff.All(), handler="app/checks.decide")
        ff.Parallel("checks", {"fraud": "app/checks.fraud", "stock": "app/checks.stock"}, to=decide)

    :param branches: Handlers by name.
    :param to: Where each branch's result goes.
    """

    def __init__(
        self,
        name: str,
        branches: Mapping[str, HandlerLike],
        *,
        to: To = None,
        triggers: Triggers = (),
        on_error: HandlerLike | None = None,
        opts: pulumi.ResourceOptions | None = None,
        **settings: Unpack[SettingKeywords],
    ) -> None:
        check_names(name, "branches", branches)
        self._branches = {branch: as_handler(handler) for branch, handler in branches.items()}
        super().__init__(
            "Parallel",
            name,
            to=to,
            triggers=triggers,
            opts=opts,
            settings=settings,
            on_error=on_error,
        )

    def _declare(self, context: Context, async_functions: AsyncFunctions) -> Entrance:
        async_functions.dead_letter_queue(_SPLIT)
        for branch, handler in self._branches.items():
            settings = context.settings.for_handler(branch, handler)
            spec = FunctionSpec(branch, "step", settings, handler, context.to)
            async_functions.add(spec, context.downstream)
            context.manifest.link(_SPLIT, branch)
            context.manifest.link_exits(branch)
        side_join: Any = when_known(has_side_join, context.downstream)
        split = FunctionSpec(
            _SPLIT,
            "split",
            context.settings.for_helper(_SPLIT, None),
            to=context.to,
            peers={"self": context.function_target(_SPLIT)},
            config=SplitConfig(list(self._branches), has_side_join=side_join),
            grants=[context.function_target(branch).grant for branch in self._branches],
            routes_to=list(self._branches),
        )
        target = async_functions.add(
            split, when_known(before_fanout, context.name, context.downstream)
        )
        return Entrance(target, _SPLIT)
