"""`mock_program`, at the import path that the manual gives."""

from fanfold_tools.mock_engine.mocks import mock_program

__all__ = ["mock_program"]
