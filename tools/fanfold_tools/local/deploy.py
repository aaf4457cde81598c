"""The former home of `creation`."""

from fanfold_tools.local.creation import Creation
from fanfold_tools.mock_engine.deployment import DeployError

__all__ = ["Creation", "DeployError"]
