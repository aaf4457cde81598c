"""Writes a pydantic model so that the same model reads it back, or says why that cannot be.

pydantic's own dump names a field that is read only by its alias, which then takes its default.
This module imports no pydantic: it is loaded only once the user's code has returned a model.
"""

import dataclasses
import math
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

_MASK = "**********"
_LISTS = (list, tuple, set, frozenset, deque)
_Path = Sequence[str | int]


def model_as_json(model: Any) -> Any:
    """Raises ValueError if a value would be lost."""
    dumped = model.model_dump(mode="json", by_alias=True)
    # This one keeps a `Json` field as text, but it has no computed fields.
    exact = model.model_dump(mode="json", by_alias=True, round_trip=True)
    return _readable(model, dumped, exact)


def dataclass_as_json(instance: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """`values` are the fields of a pydantic dataclass, by name."""
    written: dict[str, Any] = {}
    for name, value in values.items():
        _put(written, _path_of(instance, name), value)
    return written


def _readable(value: Any, dumped: Any, exact: Any) -> Any:
    """`dumped`, with each model in it mended. The value is walked beside its two dumps."""
    if type(value) in (str, int, bool):
        return exact
    if getattr(type(value), "__pydantic_root_model__", False):
        return _readable(value.root, dumped, exact)
    if isinstance(value, float) and not math.isfinite(value) and exact is None:
        return value  # which JSON refuses, as it does outside a model
    if hasattr(type(value), "get_secret_value") and exact in (_MASK, str(value)):
        _refuse_to_mask(value, exact)
    if type(exact) not in (dict, list) or type(dumped) is not type(exact):
        return exact
    if isinstance(exact, dict) and _fields(value):
        return _readable_fields(value, dumped, exact)
    parts = _parts(value)
    if not len(parts) == len(dumped) == len(exact):  # a serializer of the user's has reshaped it
        return dumped
    if isinstance(exact, list):
        return list(map(_readable, parts, dumped, exact))
    return dict(zip(exact, map(_readable, parts, dumped.values(), exact.values()), strict=True))


def _parts(value: Any) -> list[Any]:
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, Mapping):
        return list(value.values())
    return list(value) if isinstance(value, _LISTS) else []


def _readable_fields(model: Any, dumped: dict[str, Any], exact: dict[str, Any]) -> dict[str, Any]:
    fields, config = _fields(model), _config(model)
    names = {field.serialization_alias or name: name for name, field in fields.items()}
    computed = {
        field.info.alias or name: name
        for name, field in model.__pydantic_decorators__.computed_fields.items()
    }
    for key, name in names.items():
        if key not in dumped:
            _refuse_to_exclude(model, name)
    written: dict[str, Any] = {}
    for key, shown in dumped.items():
        if key in names:
            value = _readable(getattr(model, names[key]), shown, exact.get(key, shown))
            _put(written, _path_of(model, names[key]), value)
        elif key not in computed:
            extras = getattr(model, "__pydantic_extra__", None) or {}
            _put(written, [key], _readable(extras.get(key), shown, exact.get(key, shown)))
        elif config.get("extra") != "forbid":
            written.setdefault(key if config.get("serialize_by_alias") else computed[key], shown)
    return written


def _fields(model: Any) -> Mapping[str, Any]:
    kind = type(model)
    fields: Mapping[str, Any] = getattr(kind, "model_fields", None) or getattr(
        kind, "__pydantic_fields__", {}
    )
    return fields


def _config(model: Any) -> Mapping[str, Any]:
    config: Mapping[str, Any] = getattr(model, "model_config", None) or getattr(
        model, "__pydantic_config__", {}
    )
    return config


def _path_of(model: Any, name: str) -> _Path:
    """Where the model looks for this field. Of several places, the one that pydantic would use."""
    fields, config = _fields(model), _config(model)
    places = _aliases(fields[name]) if config.get("validate_by_alias", True) else []
    reads_names = config.get("populate_by_name") or config.get("validate_by_name")
    # An alias wins over a name, so another field's alias would take this field's value.
    if not places or (reads_names and not any([name] in _aliases(f) for f in fields.values())):
        places = [*places, [name]]
    alias = fields[name].serialization_alias
    usual = [alias if alias and config.get("serialize_by_alias") else name]
    return usual if usual in places else places[0]


def _aliases(field: Any) -> list[_Path]:
    alias = field.validation_alias
    choices = getattr(alias, "choices", [alias]) if alias else []
    return [[each] if isinstance(each, str) else each.path for each in choices]


def _put(container: Any, path: _Path, value: Any) -> None:
    key, *rest = path
    if isinstance(key, int) and isinstance(container, list) and key >= 0:
        container += [None] * (key + 1 - len(container))
        held = container[key]
    elif isinstance(key, str) and isinstance(container, dict):
        held = container.get(key)
    else:
        raise ValueError(f"a model reads a field at an alias path that cannot be written: {path}")
    if rest:
        container[key] = ([] if isinstance(rest[0], int) else {}) if held is None else held
        _put(container[key], rest, value)
    elif held is None or held == value:
        container[key] = value
    else:
        raise ValueError(f"a model has two different values that it would both read from {key!r}")


def _refuse_to_mask(secret: Any, written: Any) -> None:
    if secret.get_secret_value() not in (written, b""):
        raise ValueError(
            f"it contains a {type(secret).__name__}, which would arrive as asterisks. Leave the "
            "secret out, or give its field a serializer that calls get_secret_value()"
        )


def _refuse_to_exclude(model: Any, name: str) -> None:
    """Without a required field, the next model fails by itself. Any other would be its default."""
    field = _fields(model)[name]
    is_excluded = field.exclude or getattr(field, "exclude_if", None)
    if not is_excluded or field.is_required():
        return
    if field.default_factory:
        is_default = name not in getattr(model, "model_fields_set", [name])
    else:
        is_default = getattr(model, name) == field.default
    if not is_default:
        raise ValueError(
            f"{type(model).__name__}.{name} is excluded, so its value would arrive as its default. "
            'To send the model without it, return model.model_dump(mode="json")'
        )
