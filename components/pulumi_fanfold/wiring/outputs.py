"""Works with data that has Outputs somewhere inside.

`Output.from_input` makes an Output of every leaf, which is most of a program's running time.
These wait for the real ones only.
"""

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from pulumi import Input, Output

_T = TypeVar("_T")


def when_known(function: Callable[..., _T], *values: Any) -> Input[_T]:
    """Call it now if the values hold no Output, so that an error points at the user's line."""
    pending: dict[int, Output[Any]] = {}
    snapshot = _replace(values, lambda output: pending.setdefault(id(output), output))
    if not pending:
        return function(*snapshot)

    def call(known: list[Any]) -> _T:
        by_id = dict(zip(pending, known, strict=True))
        return function(*_replace(snapshot, lambda output: by_id[id(output)]))

    if len(pending) == 1:
        return next(iter(pending.values())).apply(lambda known: call([known]))
    return Output.all(*pending.values()).apply(call)


def after_checks(value: Input[_T], *checks: Any) -> Input[_T]:
    """The value, once these have passed: what it is given to is not made before a refusal."""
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
