"""The exceptions that steer a message, and the text that a dead letter keeps of one."""

from fanfold.contract.limits import ERROR_CHARACTERS


class Drop(Exception):
    """Raise this in a handler to end the item on purpose."""


class Refused(ValueError):
    """A message that no retry can mend."""


class Malformed(Refused):
    """A message whose bookkeeping cannot be read."""


class Failed(Exception):
    """A failure in another process, of which only the description is left."""


def describe(error: BaseException) -> str:
    text = str(error) if isinstance(error, Failed) else f"{type(error).__name__}: {error}"
    return text[:ERROR_CHARACTERS]


def describe_response(response: object) -> str:
    """Describe the error that Lambda reports for an invocation."""
    if not isinstance(response, dict):
        return f"Error: {response}"[:ERROR_CHARACTERS]
    return f"{response.get('errorType', 'Error')}: {response.get('errorMessage')}"[
        :ERROR_CHARACTERS
    ]


def error_code(error: Exception) -> str:
    """The code of an error from AWS; empty for any other."""
    response = getattr(error, "response", None)
    return response.get("Error", {}).get("Code", "") if isinstance(response, dict) else ""
