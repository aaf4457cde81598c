"""Works with data that has Outputs somewhere inside.

`Output.from_input` makes an Output of every leaf, which is most of a program's running time.
These wait for the real ones only.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

import pulumi
from pulumi import Input, Output

from pulumi_fanfold import pulumi_internals
from pulumi_fanfold.wiring.mistakes import call_deferred

_T = TypeVar("_T")
# In this attribute an Output keeps the function and the values that it is made from, so that
# `check_size` can estimate it in a preview.
_RECIPE = "_fanfold_recipe"


def when_known(function: Callable[..., _T], *values: Any) -> Input[_T]:
    """Call the function with these values, once every Output inside them has resolved.

    If they hold no Output it is called at once, so that an error points at the user's line.
    Use this in place of `apply`, which also runs on the None that a skipped resource gives.
    """
    pending: dict[int, Output[Any]] = {}
    snapshot = _replace(values, lambda output: pending.setdefault(id(output), output))
    if not pending:
        return function(*snapshot)

    def call(known: list[Any]) -> _T:
        by_id = dict(zip(pending, known, strict=True))
        return call_deferred(function, *_replace(snapshot, lambda output: by_id[id(output)]))

    def call_unless_skipped(known: list[Any]) -> Any:
        empty = [each for each, value in zip(pending.values(), known, strict=True) if value is None]
        if not empty or pulumi.runtime.is_dry_run():
            return call(known)
        is_skipped = awaited(pulumi_internals.any_is_skipped(empty))
        return is_skipped.apply(lambda skipped: pulumi.UNKNOWN if skipped else call(known))

    result: Output[_T]
    if len(pending) == 1:
        result = next(iter(pending.values())).apply(lambda known: call_unless_skipped([known]))
    else:
        result = Output.all(*pending.values()).apply(call_unless_skipped)
    setattr(result, _RECIPE, (function, snapshot))
    return result


def awaited(value: Awaitable[_T]) -> Output[_T]:
    """As a task it ends quietly if the program fails, where a bare coroutine would warn."""
    return Output.from_input(asyncio.ensure_future(value))


def known_or(output: Output[_T], fallback: Output[_T]) -> Output[_T]:
    """The output, unless it is unknown or its resource is skipped."""

    async def has_value() -> bool:
        return await pulumi_internals.value_or_none(output) is not None

    return awaited(has_value()).apply(lambda has: output if has else fallback)


def optional(resource: pulumi.CustomResource, attribute: str) -> Output[Any]:
    """An output that a resource may lack.

    A preview takes a missing output for unknown, so what used it would always seem to change.
    """
    output: Output[Any] = getattr(resource, attribute)
    if not pulumi.runtime.is_dry_run():
        return output
    is_unset = awaited(pulumi_internals.is_unset(resource, output))
    return is_unset.apply(lambda unset: None if unset else output)


def expect(output: Output[Any], *parts: Input[str]) -> None:
    """Say what an output will look like, so that `check_size` can measure it before it is known."""
    setattr(output, _RECIPE, (lambda *known: "".join(known), parts))


def check_size(check: Callable[..., None], *values: Any) -> Input[None]:
    """Like `when_known`, but a preview runs the check even when some values are unknown.

    An unknown value counts as what `expect` said of it, or else as empty text. So the check may
    see less than will be deployed, and never more.
    """
    if not pulumi.runtime.is_dry_run():
        return when_known(check, *values)

    async def run() -> None:
        call_deferred(check, *await _estimate(values, {}))

    return Output.from_input(run())


async def _estimate(values: Any, found: dict[int, Any]) -> Any:
    outputs: list[Output[Any]] = []
    _replace(values, outputs.append)
    for output in outputs:
        if id(output) not in found:
            is_known, value = await pulumi_internals.value_if_known(output)
            found[id(output)] = value if is_known else await _estimate_unknown(output, found)
    return _replace(values, lambda output: found[id(output)])


async def _estimate_unknown(output: Output[Any], found: dict[int, Any]) -> Any:
    if _RECIPE not in vars(output):
        return ""
    function, values = vars(output)[_RECIPE]
    estimates = await _estimate(values, found)
    try:
        return function(*estimates)
    except (ValueError, LookupError, TypeError, AttributeError):
        return ""  # it needs a real value, such as an ARN to take apart


def after_checks(value: Input[_T], *checks: Any) -> Input[_T]:
    """The value, once the checks have passed. If one fails, no resource that uses it is made."""
    return when_known(lambda known, _: known, value, checks)


def json_text(value: Any) -> Input[str]:
    return when_known(lambda known: json.dumps(known, separators=(",", ":")), value)


def concat(*parts: Input[str]) -> Input[str]:
    return when_known(lambda *known: "".join(known), *parts)


def attribute_of(subject: str, given: Any, kinds: tuple[type, ...], attribute: str) -> Output[str]:
    """For an argument that takes either a resource or its name or ARN."""
    if isinstance(given, str | Output):
        return Output.from_input(given)
    if not isinstance(given, kinds):
        raise TypeError(
            f"{subject} takes a {kinds[0].__name__} or its {attribute}, not a "
            f"{type(given).__name__}."
        )
    value: Output[str] = getattr(given, attribute)
    return value


def _replace(value: Any, by: Callable[[Output[Any]], Any]) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Output):
        return by(value)
    if isinstance(value, list | tuple):
        return [_replace(each, by) for each in value]
    if isinstance(value, Mapping):
        return {key: _replace(each, by) for key, each in value.items()}
    return value
