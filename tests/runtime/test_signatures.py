"""These read bytecode and annotations, which differ between versions of Python.

They need only pytest and pydantic, so that they can be run on each version that Lambda offers.
"""

import functools
import sys

import pydantic
import pytest

from fanfold.execution.signatures import payload_reader, returns_a_value, takes_context

NO_VALUE = [
    "pass",
    '"""Only a docstring."""',
    "print(e)",
    "return",
    "return None",
    "raise KeyError",
    "if e: return\nprint(e)",
    "if e: print(1)\nelse: print(2)",
    "e and print(e)",
    "x = 1 if e else None",
    "for x in e:\n  if x: break\nelse: return",
    "while e:\n  if e.pop(): return",
    "try: print(e)\nexcept KeyError as x: return\nfinally: print(e)",
    "try: return\nfinally: print(e)",
    "try: print(e)\nexcept* KeyError: pass",
    "with e, e: print(e)",
    "with e:\n  for x in e: return None",
    "match e:\n  case [x]: return\n  case _: pass",
    "def inner(): return 1\nprint(inner, lambda: 2, [x for x in e], all(x for x in e))",
    "\n".join(f"if e == {n}: print({n}.5)" for n in range(400)),
]
NO_VALUE_IF_ASYNC = ["await e", "async with e: await e", "async for x in e: return"]
A_VALUE = [
    "return e",
    "return 0",
    "return False",
    "return ''",
    "return e.get('x')",
    "if e: return 1",
    "if e: return\nreturn e",
    "return e if e else None",
    "return None if e else e",
    "return e or None",
    "return e and None",
    "x = None\nreturn x",
    "for x in e: return x",
    "try: return e()\nexcept KeyError: return None",
    "try: pass\nfinally: return 1",
    "with e: return e",
    "match e:\n  case [x]: return x",
]


def define(body, head="def f(e):", **names):
    exec(head + "".join(f"\n    {line}" for line in body.splitlines()), names)
    return names["f"]


def passing_on(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments)

    return wrapper


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize("head", ["def f(e):", "async def f(e):"])
def test_a_return_of_any_value_is_found_and_nothing_else_is_taken_for_one(head):
    silent = NO_VALUE + (NO_VALUE_IF_ASYNC if "async" in head else [])
    assert [body for body in silent if returns_a_value(define(body, head))] == []
    assert [body for body in A_VALUE if not returns_a_value(define(body, head))] == []


@pytest.mark.parametrize(("body", "expected"), [("pass", False), ("return e", True)])
def test_the_function_inside_decides_what_is_returned(body, expected):
    method = define(body, "def f(self, e):")
    callable_object = type("Handler", (), {"__call__": method, "handle": method})()
    forms = [passing_on(define(body)), functools.partial(method, 1), callable_object]
    assert {returns_a_value(each) for each in [*forms, callable_object.handle]} == {expected}


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [("e", False), ("e, *, x=1", False), ("e, **x", False), ("e, c=None", True), ("*a", True)],
)
def test_context_goes_to_a_function_that_has_room_for_it(parameters, expected):
    function = define("pass", f"def f({parameters}):")
    assert takes_context(function) == takes_context(passing_on(function)) == expected


def test_a_decorator_that_names_context_gets_it_whatever_it_wraps():
    @functools.wraps(define("pass"))
    def wrapper(event, context, *more): ...

    assert takes_context(wrapper)


class Order(pydantic.BaseModel):
    count: int


@pytest.mark.parametrize("future", ["", "from __future__ import annotations\n"])
@pytest.mark.parametrize("annotation", ["Order", "'Order'"])
def test_a_model_is_found_however_it_is_written(future, annotation):
    function = define("pass", f"{future}def f(e: {annotation}, c: 'Absent'):", Order=Order)
    assert payload_reader(function)({"count": "2"}) == Order(count=2)


@pytest.mark.parametrize(
    "annotation", ["dict", "list", "list[int]", "'Absent'", "dict[str, Order]"]
)
def test_any_other_annotation_leaves_the_payload_alone(annotation):
    function = define("pass", f"def f(e: {annotation}):", Order=Order)
    assert payload_reader(function)(["x"]) == ["x"]


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_an_annotation_that_only_a_type_checker_can_resolve_does_no_harm():
    function = define("pass", "def f(e: Order, c: Absent):", Order=Order)
    assert takes_context(function)
    assert payload_reader(function)({"count": 2}) == Order(count=2)
