"""Spares a program the work of Pulumi's SDK that nothing on this machine would notice.

Each shortcut replaces one of Pulumi's functions while a program runs, and none changes what the
program declares. A Pulumi that lacks the function goes without its shortcut.
"""

import asyncio
import dataclasses
import functools
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import pulumi
from pulumi import _types
from pulumi.runtime import _depends_on, resource, resource_cycle_breaker, rpc, settings
from pulumi.runtime.proto import source_pb2

_Function = Callable[..., Any]
_SCALARS = {str, int, float, bool, type(None)}
_IS_NEEDED = "_is_needed"


class Output(pulumi.Output[Any]):
    """Turns into Pulumi's own Output when it is first used. Errors show this class's name."""

    def __init__(self, make_real: Callable[[], pulumi.Output[Any]]) -> None:
        self._make_real = make_real

    def __getattribute__(self, name: str) -> Any:
        if not name.startswith("__"):
            vars(self).update(vars(vars(self).pop("_make_real")()))
            self.__class__ = pulumi.Output  # type: ignore[assignment]
        return object.__getattribute__(self, name)


class _Property:
    """Keeps what the engine answered for a resource's property, until the program reads it."""

    def __init__(self, transfer: _Function, owner: pulumi.Resource, name: str) -> None:
        self._transfer, self._owner, self._name = transfer, owner, name
        self._resolver: _Function | None = None
        self._answer: tuple[Any, ...] = ()

    def resolve(self, *answer: Any) -> None:
        self._answer = answer
        if self._resolver:
            self._resolver(*answer)

    def make_real(self) -> Any:
        attributes = vars(self._owner)
        before = attributes.copy()
        self._resolver = self._transfer(self._owner, {self._name: None})[self._name]
        real = attributes[self._name]
        attributes.update(before)
        if self._answer:
            self.resolve(*self._answer)
        return real


def _properties_on_demand(transfer: _Function) -> _Function:
    """Pulumi starts a task and four futures for each property, and a program reads few of them."""

    def transfer_properties(owner: pulumi.Resource, props: Any, *rest: Any, **options: Any) -> Any:
        def transfer_some(owner: pulumi.Resource, some: dict[str, None]) -> Any:
            return transfer(owner, some, *rest, **options)

        # Pulumi has rules of its own for these two.
        resolvers = transfer_some(owner, {name: None for name in ("id", "urn") if name in props})
        for name in props:
            if name not in ("id", "urn"):
                unread = _Property(transfer_some, owner, name)
                vars(owner)[name], resolvers[name] = Output(unread.make_real), unread.resolve
        return resolvers

    return transfer_properties


def _without_unset_inputs(serialize: _Function) -> _Function:
    """Pulumi leaves these out too, but only after it has tried each type on them."""

    def serialize_properties(inputs: Any, *rest: Any, **options: Any) -> Any:
        given = {key: inputs[key] for key in inputs if inputs[key] is not None}
        return serialize(given, *rest, **options)

    return serialize_properties


def _urn_of_plain_text(create: _Function) -> _Function:
    """Pulumi works out each resource's URN through ten Outputs, although its parts are known."""

    def create_urn(name: Any, type_: Any, parent: Any = None, *rest: Any, **options: Any) -> Any:
        if isinstance(name, str) and isinstance(type_, str) and isinstance(parent, str):
            return pulumi.Output.from_input(f"{parent[: parent.rfind('::')]}${type_}::{name}")
        return create(name, type_, parent, *rest, **options)

    return create_urn


def _plain_data_at_once(from_input: _Function) -> _Function:
    """Pulumi looks for Outputs inside a value by making an Output of each key and leaf."""

    def unwrapped(value: Any) -> Any:
        return _copied(value) if is_plain(value) else from_input(value)

    def whole(val: Any) -> Any:
        if isinstance(val, pulumi.Output):
            return val.apply(unwrapped, True)
        if isinstance(val, dict | list) and is_plain(val):
            data = _copied(val)
            return from_input(None).apply(lambda _: data)
        return from_input(val)

    return staticmethod(whole)


def _all_in_one_task(gather_all: _Function) -> _Function:
    """Pulumi starts a task for each argument, to look for Outputs inside its value."""

    async def gathered(outputs: tuple[Any, ...], pending: Awaitable[list[Any]]) -> Any:
        known = await pending
        if not all(each.is_known and is_plain(each.value) for each in known):
            return await gather_all(*outputs)._data
        return dataclasses.replace(
            known[0],
            resources=set().union(*(each.resources for each in known)),
            value=[_copied(each.value) for each in known],
            is_secret=any(each.is_secret for each in known),
        )

    def all_(*args: Any, **keywords: Any) -> Any:
        if keywords or not args or not all(isinstance(each, pulumi.Output) for each in args):
            return gather_all(*args, **keywords)
        for each in args:
            each._untrack()
        pending = asyncio.gather(*(each._data for each in args))
        return pulumi.Output._from_data(gathered(args, pending))

    # An older Pulumi keeps an Output's parts in several futures.
    return staticmethod(all_ if hasattr(pulumi.Output, "_untrack") else gather_all)


def _plain_dependencies(resolve: _Function) -> _Function:
    async def resolve_depends_on(given: Any) -> Any:
        if isinstance(given, list) and all(isinstance(each, pulumi.Resource) for each in given):
            return set(given)
        return await resolve(given)

    return resolve_depends_on


def _no_search_for_a_cycle_that_cannot_be(declare: _Function) -> _Function:
    """A new dependency closes no cycle if nothing depends on the resource that gets it."""

    def declare_dependency(resource: pulumi.Resource, needed: pulumi.Resource) -> Any:
        vars(needed)[_IS_NEEDED] = True
        if _IS_NEEDED in vars(resource):
            return declare(resource, needed)
        vars(resource).setdefault(resource_cycle_breaker._DEPENDENCIES_PROPERTY, set()).add(needed)
        return True

    return declare_dependency


def _registered_dependencies_at_once(expand: _Function) -> _Function:
    """A resource that is registered waits for nothing, so it is in no cycle."""

    async def expand_dependencies(needed: Iterable[Any], from_resource: Any) -> Any:
        found, others = {}, []
        for each in needed:
            urn = vars(each.urn).get("_data") if isinstance(each, pulumi.CustomResource) else None
            if urn and urn.done():
                found[urn.result().value] = each
            else:
                others.append(each)
        return found | await expand(others, from_resource) if others else found

    return expand_dependencies


def _track(output: Any) -> None:
    """Pulumi waits for these at the end. Its own way takes a lock, and there is one thread."""
    pending = settings.SETTINGS.outputs

    def forget_unless_failed(data: "asyncio.Future[Any]") -> None:
        if not (data.cancelled() or data.exception()):
            pending.discard(data)

    pending.add(output._data)
    if output._data.done():
        forget_unless_failed(output._data)
    else:
        output._data.add_done_callback(forget_unless_failed)


def _untrack(output: Any) -> None:
    settings.SETTINGS.outputs.discard(output._data)


def _scalars_are_known(contains_unknowns: _Function) -> _Function:
    return lambda value: not is_plain(value) and contains_unknowns(value)


def _scalars_as_they_are(serialize: _Function) -> _Function:
    async def serialize_property(value: Any, *rest: Any, **options: Any) -> Any:
        if type(value) in _SCALARS and not options.get("return_protobuf_value"):
            return value
        return await serialize(value, *rest, **options)

    return serialize_property


def _copied(value: Any) -> Any:
    if type(value) is dict:
        return {key: _copied(each) for key, each in value.items()}
    return [_copied(each) for each in value] if type(value) is list else value


def is_plain(value: Any) -> bool:
    """Whether it is made of JSON's types alone."""
    if type(value) in _SCALARS:
        return True
    if type(value) is dict:
        return all(type(key) is str and is_plain(each) for key, each in value.items())
    return type(value) is list and all(map(is_plain, value))


_SHORTCUTS: list[tuple[Any, str, Callable[[_Function], _Function]]] = [
    (rpc, "transfer_properties", _properties_on_demand),
    (rpc, "serialize_properties", _without_unset_inputs),
    (resource, "create_urn", _urn_of_plain_text),
    (pulumi.Output, "from_input", _plain_data_at_once),
    (pulumi.Output, "all", _all_in_one_task),
    (_depends_on, "_resolve_depends_on", _plain_dependencies),
    (rpc, "declare_dependency", _no_search_for_a_cycle_that_cannot_be),
    (resource, "_expand_dependencies", _registered_dependencies_at_once),
    (pulumi.Output, "_track", lambda _: _track),
    (pulumi.Output, "_untrack", lambda _: _untrack),
    (rpc, "contains_unknowns", _scalars_are_known),
    (pulumi.output, "contains_unknowns", _scalars_are_known),
    (rpc, "serialize_property", _scalars_as_they_are),
    # Only the CLI reads these.
    (resource, "_get_stack_trace", lambda _: source_pb2.StackTrace),
    (pulumi.log, "debug", lambda _: lambda *_, **__: None),
    # These answer from a class's annotations alone.
    (_types, "input_type_py_to_pulumi_names", functools.cache),
    (_types, "resource_pulumi_to_py_names", functools.cache),
    (_types, "resource_types", functools.cache),
    (_types, "unwrap_optional_type", functools.cache),
    (_types, "unwrap_type", functools.cache),
]
REPLACEMENTS = [
    (module, name, shorten(getattr(module, name)))
    for module, name, shorten in _SHORTCUTS
    if hasattr(module, name)
]


@contextmanager
def taken() -> Iterator[None]:
    with ExitStack() as patches:
        for module, name, replacement in REPLACEMENTS:
            patches.enter_context(mock.patch.object(module, name, replacement))
        yield
