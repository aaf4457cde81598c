"""Tells the user's handler which message it is handling."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from fanfold.contract.message import Message

Handler = Callable[[Any, Any], Any]


class Current:
    """The message being handled."""

    def __init__(self, message: Message | None = None) -> None:
        message = message or Message("local", "local")
        scope = message.scopes[-1] if message.scopes else None
        self.chain: str = message.chain
        self.id: str = message.id
        self.index: int | None = scope.position if scope else None
        self.total: int | None = scope.total if scope else None
        self.attributes: dict[str, Any] = dict(message.attributes)
        self.route: list[str] = list(message.route or ())


class Handling:
    """What `fanfold.current`, `members` and `send` know while a handler runs."""

    def __init__(self, runtime: Any, message: Message) -> None:
        self.runtime = runtime
        self.hops = message.hops
        self.current = Current(message)
        self.sent: Counter[str] = Counter()

    def __enter__(self) -> Current:
        global handling
        handling = self
        return self.current

    def __exit__(self, *_: object) -> None:
        global handling
        handling = None


# Not a context variable, which the handler's own threads would not see.
handling: Handling | None = None


def current() -> Current:
    return handling.current if handling else Current()
