"""A Pulumi program, deployed into an emulator on this machine."""

from fanfold_tools.mock_engine import ACCOUNT

__all__ = ["ACCOUNT", "DEPLOYER"]

DEPLOYER = "fanfold-deployer"
"""Marks the deployer's requests, which the gateway does not count."""
