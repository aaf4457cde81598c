"""Looks into a deployed stack and mends it, on AWS or locally. Nothing here imports Pulumi."""

from fanfold_tools.operations.dead_letter import DeadLetter
from fanfold_tools.operations.errors import OperationError
from fanfold_tools.operations.live_stack import Clients, Lag
from fanfold_tools.operations.stack import Operations

__all__ = ["Clients", "DeadLetter", "Lag", "OperationError", "Operations"]
