"""Run, test and operate fanfold stacks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fanfold_tools.local.stack import LocalStack, local_stack
    from fanfold_tools.memory.stack import MemoryStack, memory_stack
    from fanfold_tools.testing.handlers import as_current, reduced_event
    from fanfold_tools.testing.stack import Stack

__all__ = [
    "LocalStack",
    "MemoryStack",
    "Stack",
    "as_current",
    "local_stack",
    "memory_stack",
    "reduced_event",
]

_MODULES = {
    "local.stack": ("LocalStack", "local_stack"),
    "memory.stack": ("MemoryStack", "memory_stack"),
    "testing.handlers": ("as_current", "reduced_event"),
    "testing.stack": ("Stack",),
}


def __getattr__(name: str) -> Any:
    # Loaded on demand: operating a stack on AWS needs neither Pulumi nor the emulator.
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
