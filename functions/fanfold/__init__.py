"""What a handler can use. Handlers work without importing any of it."""

from fanfold.api import members, send
from fanfold.contract.errors import Drop
from fanfold.execution.current import Current, current

__all__ = ["Current", "Drop", "current", "members", "send"]
