"""Reads from a handler's definition how it wants to be called."""

import dis
import functools
import inspect
from collections.abc import Callable
from itertools import pairwise
from typing import Any

Function = Callable[..., Any]


def takes_context(function: Function) -> bool:
    """A decorator that takes `*args` passes them on, so the function inside it decides."""
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    if any(each.kind == each.VAR_POSITIONAL for each in parameters):
        inner = getattr(function, "__wrapped__", None)
        return inner is None or takes_context(inner)
    return sum(each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters) > 1


def payload_model(function: Function) -> Any:
    """The pydantic model that an undecorated function names for its first argument, if any."""
    if not inspect.isfunction(function) or hasattr(function, "__wrapped__"):
        return None
    first = next(iter(inspect.signature(function).parameters), "")
    model = function.__annotations__.get(first)
    try:
        # Under `from __future__ import annotations` it is text, which may hold quotes itself.
        while isinstance(model, str):
            model = eval(model, function.__globals__)
    except Exception:  # such as a name that is imported only for type checkers
        return None
    return model if hasattr(model, "model_validate_json") else None


def returns_a_value(function: Function) -> bool:
    """Whether any `return` in the function's body gives something other than a plain None."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return returns_a_value(function.func)
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    if code is None:
        return True
    for before, instruction in pairwise(dis.get_instructions(code)):
        if instruction.opname == "RETURN_CONST" and instruction.argval is not None:
            return True
        is_none = before.opname == "LOAD_CONST" and before.argval is None
        if instruction.opname == "RETURN_VALUE" and (instruction.is_jump_target or not is_none):
            return True
    return False
