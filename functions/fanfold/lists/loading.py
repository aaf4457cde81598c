"""Gets a fan-out's or a loop's input from `load`, or from the payload."""

from collections.abc import Callable, Iterator, Sized
from functools import partial
from typing import Any

from fanfold.contract.errors import Refused
from fanfold.contract.message import Message
from fanfold.execution.current import Handling
from fanfold.execution.runtime import Runtime
from fanfold.gathered import reduced
from fanfold.lists import saved as lists

_END = object()


def saved_list(runtime: Runtime, message: Message, group: str) -> lists.SavedList:
    def items() -> Iterator[Any]:
        payload = runtime.open(message).payload
        if runtime.wiring.handler:
            yield from _loaded(runtime, payload)
        elif reduced.is_reduced(payload):
            yield from reduced.members(payload, lambda _: runtime.objects)
        else:
            yield from lists.check_items(payload, "with no `load`, the payload")

    with Handling(runtime, message):
        return lists.save(runtime.objects, group, items)


def first_state(runtime: Runtime, message: Message) -> Any:
    payload = runtime.open(message).payload
    with Handling(runtime, message):
        state = _Timer(runtime).run(partial(runtime.handler, payload, runtime.context))
    if state is None and runtime.wiring.handler:
        raise Refused("`load` must return the first state, but it returned None")
    return state


def _loaded(runtime: Runtime, payload: Any) -> Iterator[Any]:
    timer = _Timer(runtime)
    result = timer.run(partial(runtime.handler, payload, runtime.context))
    items = lists.check_items(result, "what `load` returns")
    if isinstance(items, Sized):
        return iter(items)
    # A generator's code runs while it is read, so that too is the handler's time.
    following = partial(next, iter(items), _END)
    return iter(lambda: timer.run(following), _END)


class _Timer:
    """Counts only the handler's time. The function has longer, to save and publish the list."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._left = float(runtime.wiring.timeout)

    def run(self, call: Callable[[], Any]) -> Any:
        runtime, started = self._runtime, self._runtime.cloud.now()
        try:
            return runtime.host.run(call, self._left) if runtime.wiring.timeout else call()
        except TimeoutError:
            raise TimeoutError(f"`load` timed out after {runtime.wiring.timeout} seconds") from None
        finally:
            self._left -= runtime.cloud.now() - started
