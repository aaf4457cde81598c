"""`ComposablePipeline`: a chain of functions whose route travels with the message."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import pulumi

from pulumi_fanfold import intake
from pulumi_fanfold.asynchronous import AsyncFunctions
from pulumi_fanfold.component import Component
from pulumi_fanfold.config.settings import SettingKeywords
from pulumi_fanfold.grants import allow
from pulumi_fanfold.handler import HandlerLike, as_handler
from pulumi_fanfold.names import check_names
from pulumi_fanfold.triggers import Trigger
from pulumi_fanfold.worker import Job


class ComposablePipeline(Component):
    """One function for each step. A caller may pick any of them, in any order.

    :param steps: Handlers by name, in the order of the full route.
    :param to: Where the result goes when a route ends.
    """

    def __init__(
        self,
        name: str,
        steps: Mapping[str, HandlerLike],
        *,
        to: Any = None,
        triggers: Sequence[Trigger] = (),
        opts: pulumi.ResourceOptions | None = None,
        **settings: Unpack[SettingKeywords],
    ) -> None:
        check_names(name, "steps", steps)
        handlers = {step: as_handler(handler) for step, handler in steps.items()}
        triggers = intake.checked(name, triggers)
        parts = self._begin("ComposablePipeline", name, to, settings, opts)

        route = parts.manifest["steps"] = list(steps)
        any_step = allow("lambda:InvokeFunction", [parts.function_target(s).arn for s in route])
        functions = AsyncFunctions(parts)
        targets = [
            functions.add(
                Job(
                    step,
                    "step",
                    parts.settings_for(step, handler),
                    handler,
                    to=parts.to,
                    peers={"self": parts.function_target(step)},
                    options={"steps": route},
                    grants=[any_step],
                    recursive=True,
                ),
                parts.joins,
            )
            for step, handler in handlers.items()
        ]
        functions.finish()
        intake.connect(parts, triggers, targets[0], entry_dlq=self.dead_letter_queues[route[0]])
        self._finish(targets[0])
