"""Reads from a handler's definition how it wants to be called."""

import dis
import functools
import inspect
import sys
from collections.abc import Callable
from itertools import pairwise
from typing import Any, get_args, get_origin

from fanfold.contract.codec import dumps

Function = Callable[..., Any]


def takes_context(function: Function) -> bool:
    """A decorator that takes `*args` passes them on, so the function inside it decides."""
    parameters = _parameters(function)
    if sum(each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters) > 1:
        return True
    if not any(each.kind == each.VAR_POSITIONAL for each in parameters):
        return False
    inner = getattr(function, "__wrapped__", None)
    return inner is None or takes_context(inner)


def payload_reader(function: Function) -> Callable[[Any], Any]:
    """What turns a payload into the function's first argument. It may raise ValueError.

    That is pydantic's validation, where an undecorated function names a model or a list of one.
    """
    wanted = _first_annotation(function)
    models = get_args(wanted) if get_origin(wanted) is list else [wanted]
    if not any(hasattr(model, "model_validate_json") for model in models):
        return lambda payload: payload
    # The handler's module has imported it already.
    import pydantic

    validate = pydantic.TypeAdapter(wanted).validate_json
    return lambda payload: validate(dumps(payload))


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


def _parameters(function: Function) -> list[inspect.Parameter]:
    options: dict[str, Any] = {"follow_wrapped": False}
    if sys.version_info >= (3, 14):
        import annotationlib

        # Otherwise a name that is imported only for type checkers would raise NameError.
        options["annotation_format"] = annotationlib.Format.FORWARDREF
    return list(inspect.signature(function, **options).parameters.values())


def _first_annotation(function: Function) -> Any:
    if not inspect.isfunction(function) or hasattr(function, "__wrapped__"):
        return None
    annotation = next((each.annotation for each in _parameters(function)), None)
    try:
        # Under `from __future__ import annotations` it is text, which may hold quotes itself.
        while isinstance(annotation, str):
            annotation = eval(annotation, function.__globals__)
    except Exception:  # such as a name that is imported only for type checkers
        return None
    return annotation
