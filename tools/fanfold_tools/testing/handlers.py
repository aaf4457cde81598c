"""For a unit test, which calls a handler as a plain function."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from fanfold.aws.cloud import Cloud
from fanfold.contract.codec import as_payload
from fanfold.contract.message import Message
from fanfold.contract.suggest import suggest
from fanfold.contract.wiring import Wiring
from fanfold.execution.current import Current, Handling
from fanfold.execution.runtime import Runtime
from fanfold.gathered.reduced import TYPE

_NAME = "test"


class _NoCloud(Cloud):
    def client(self, service: str, region: str = "") -> Any:
        raise RuntimeError(
            "The handler has asked fanfold to call AWS, and a unit test has no stack. Test it in "
            "memory_stack, or replace the call, as in monkeypatch.setattr(fanfold, 'send', …)."
        )


@contextmanager
def as_current(**fields: Any) -> Iterator[Current]:
    """Within the block, `fanfold.current()` has these values, such as `id`, `attempt` or `route`.

    The block is given that object, so a test can see how the handler has changed its `route`.
    """
    runtime = Runtime(Wiring(_NAME, _NAME, _NAME, _NAME), _NoCloud())
    with Handling(runtime, Message(_NAME, _NAME)) as current:
        for name, value in fields.items():
            if name not in vars(current):
                hint = suggest(name, vars(current))
                raise TypeError(f"fanfold.current() has no field {name!r}. {hint}")
            setattr(current, name, value.copy() if isinstance(value, list | dict) else value)
        yield current


def reduced_event(
    members: Iterable[Any],
    *,
    failed: Mapping[int, str] | None = None,
    missing: Sequence[int] = (),
    dropped: int = 0,
    chain: str = _NAME,
) -> dict[str, Any]:
    """The event that a reducer gives its handler. The members pass through JSON, as they would.

    :param failed: The error of each item that failed, by its index.
    :param missing: The indexes of the items that had not come when the deadline passed.
    """
    payloads = [as_payload(member) for member in members]
    failures = [{"index": index, "error": error} for index, error in sorted((failed or {}).items())]
    return {
        "specversion": "1.0",
        "type": TYPE,
        "source": f"/fanfold/{_NAME}",
        "id": _NAME,
        "chainid": chain,
        "datacontenttype": "application/json",
        "data": {
            "count": len(payloads),
            "total": len(payloads) + len(failures) + len(missing) + dropped,
            "dropped": dropped,
            "failed": failures,
            "missing": sorted(missing),
            "members": payloads,
        },
    }
