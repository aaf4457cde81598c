"""The one error that the command prints without a traceback."""


class OperationError(Exception):
    """Something that the user can put right. The text says how."""
