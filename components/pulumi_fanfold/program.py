"""What the components of one run of a Pulumi program share."""

import asyncio
import sys
import threading
import traceback
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import pulumi
from pulumi.runtime import config as pulumi_config
from pulumi.runtime import get_root_resource
from pulumi.runtime.settings import get_monitor

from fanfold.contract.suggest import suggest
from pulumi_fanfold.config.stack import StackConfig
from pulumi_fanfold.config.validation import validated

_T = TypeVar("_T")


class Program:
    # Set where other languages construct components one by one, with no program to see whole.
    is_hosted = False
    # The Automation API runs programs side by side, each in a thread.
    _latest = threading.local()

    def __init__(self) -> None:
        self.config = _read_config()
        self.functions: dict[str, list[str]] = {}  # by component
        self._shared: dict[Hashable, Any] = {}
        ending: Any = _end_of_program()
        self.ended: pulumi.Output[Any] = pulumi.Output.from_input(ending)
        if not self.is_hosted:
            self.ended.apply(lambda _: self._check_overrides())

    @classmethod
    def current(cls) -> "Program":
        run = (get_root_resource(), get_monitor(), asyncio.get_event_loop())
        if cls.is_hosted or getattr(cls._latest, "run", None) != run:
            cls._latest.program, cls._latest.run = cls(), run
        program: Program = cls._latest.program
        return program

    def add_component(self, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise ValueError(f"A component's name must be text, not {name!r}.")
        if name in self.functions:
            raise ValueError(
                f"Two components are named {name!r}. Config and commands find a component by "
                "its name, so rename one."
            )
        self.functions[name] = []

    def shared(self, key: Hashable, make: Callable[[], _T]) -> _T:
        if key not in self._shared:
            self._shared[key] = make()
        value: _T = self._shared[key]
        return value

    def _check_overrides(self) -> None:
        known = [*self.functions]
        known += [f"{name}.{key}" for name, keys in self.functions.items() for key in keys]
        for key in self.config.overrides:
            if key not in known:
                raise ValueError(
                    f"fanfold:overrides names {key!r}, which is no component or function of this "
                    f"program. {suggest(key, known)}"
                )


async def _end_of_program() -> None:
    """Pulumi has no hook for this. A program gives up the event loop only when it ends, while
    it blocks on an invoke, which runs the loop from inside `_sync_await`, or in `pulumi.run`."""
    stack = get_root_resource()
    while any(
        frame.f_code.co_name == "_sync_await" for frame, _ in traceback.walk_stack(sys._getframe())
    ) or (
        getattr(stack, "_async_program_registration_closed", False)
        and not getattr(stack, "_outputs_registered", True)
    ):
        await asyncio.sleep(0.005)


def _read_config() -> StackConfig:
    keys = {*pulumi_config.CONFIG.get(), *pulumi_config.get_config_env()}
    given = {key.removeprefix("fanfold:") for key in keys if key.startswith("fanfold:")}
    config = pulumi.Config("fanfold")
    known = StackConfig.model_fields
    # An unknown key is passed along unread, for the model to name.
    values = {key: config.get_object(key) if key in known else "" for key in given | known.keys()}
    present = {key: value for key, value in values.items() if value is not None}
    return validated(StackConfig, present, "fanfold:")
