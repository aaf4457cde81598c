"""The former name of `blueprint`."""

from fanfold_tools.memory.blueprint import Blueprint as Deployment
from fanfold_tools.memory.blueprint import Function

__all__ = ["Deployment", "Function"]
