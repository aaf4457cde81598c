"""Each resource's inputs against the AWS provider's types, which its SDK leaves unchecked."""

import collections.abc
import enum
import functools
import importlib
import inspect
import typing

import pulumi
from pulumi import _types

from deploy_check.reading import made
from fanfold_tools.mock_engine.deployment import kind


def faults(run):
    for resource in made(run):
        service, name = kind(resource).split(":")
        module = importlib.import_module(
            f"pulumi_aws.{'lambda_' if service == 'lambda' else service}"
        )
        yield from _check(resource.name, resource.inputs, getattr(module, f"{name}Args"))


@functools.cache
def _fields(args):
    names = _types.input_type_py_to_pulumi_names(args)
    parameters = list(inspect.signature(args.__init__).parameters.values())[1:]
    required = {names[each.name] for each in parameters if each.default is each.empty}
    return _types.input_type_types(args), required


def _check(where, value, expected):
    origin, parts = typing.get_origin(expected), typing.get_args(expected)
    if expected is typing.Any:
        return
    if origin is typing.Union:
        plain = [
            p
            for p in parts
            if typing.get_origin(p) not in (pulumi.Output, collections.abc.Awaitable)
        ]
        yield from min((list(_check(where, value, each)) for each in plain), key=len)
    elif origin is collections.abc.Sequence and isinstance(value, list):
        for item in value:
            yield from _check(f"{where}[]", item, parts[0])
    elif origin is collections.abc.Mapping and isinstance(value, dict):
        for key, item in value.items():
            yield from _check(f"{where}.{key}", item, parts[1])
    elif origin is None and _types.is_input_type(expected) and isinstance(value, dict):
        types, required = _fields(expected)
        yield from (f"{where} lacks {key}" for key in required - value.keys())
        yield from (f"{where} has no input {key}" for key in value.keys() - types.keys())
        for key in value.keys() & types.keys():
            yield from _check(f"{where}.{key}", value[key], types[key])
    elif origin or not _is_a(value, expected):
        yield f"{where} is {value!r}, not {expected}"


def _is_a(value, expected):
    if not isinstance(expected, type):
        return False
    if issubclass(expected, enum.Enum):
        return value in [each.value for each in expected]
    if expected in (int, float):
        return type(value) in (int, expected)
    return isinstance(value, expected)
