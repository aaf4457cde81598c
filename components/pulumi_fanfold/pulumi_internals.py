"""The only module of this package that uses parts of Pulumi's SDK which are not public."""

from collections.abc import Iterable
from importlib.metadata import version
from operator import attrgetter
from typing import Any

import pulumi

_NEEDED = (
    "Output.future",
    "Output.is_known",
    "Output.resources",
    "runtime.config.CONFIG.get",
    "runtime.config.get_config_env",
    "runtime.config.is_config_secret",
    "runtime.settings.get_monitor",
    "runtime.sync_await._sync_await",
)


def check() -> None:
    """Fail at the start, and clearly, if this Pulumi has renamed something that is used here."""
    for path in _NEEDED:
        try:
            attrgetter(path)(pulumi)
        except AttributeError:
            raise RuntimeError(
                f"fanfold needs pulumi.{path}, which pulumi {version('pulumi')} does not have. "
                "Upgrade pulumi-fanfold, or install an older pulumi."
            ) from None


def config_keys() -> set[str]:
    """Every key in the stack's config. The public API only answers for a key that one names."""
    config = pulumi.runtime.config
    return {*config.CONFIG.get(), *config.get_config_env()}


def is_config_secret(key: str) -> bool:
    return pulumi.runtime.config.is_config_secret(key)


def engine_connection() -> object:
    """Something that differs between two runs in one process, such as two unit tests."""
    return pulumi.runtime.settings.get_monitor()


async def value_if_known(output: pulumi.Output[Any]) -> tuple[bool, Any]:
    """Whether a preview knows the value, and that value."""
    return await output.is_known(), await output.future()


async def is_unset(resource: pulumi.CustomResource, output: pulumi.Output[Any]) -> bool:
    """Whether the resource exists and lacks this output, which a preview takes for unknown."""
    return await resource.id.is_known() and await output.future(with_unknowns=True) is None


async def any_is_skipped(outputs: Iterable[pulumi.Output[Any]]) -> bool:
    """Whether one comes from a resource that this update leaves out, as `--target` does."""
    sources = {source for output in outputs for source in await output.resources()}
    for source in sources:
        has_id = isinstance(source, pulumi.CustomResource) and "id" in vars(source)
        if has_id and not await vars(source)["id"].is_known():
            return True
    return False


def wait_for(output: pulumi.Output[Any]) -> tuple[bool, Any]:
    """`value_if_known`, for a constructor, which cannot await."""
    return pulumi.runtime.sync_await._sync_await(value_if_known(output))
