"""The runtime's own exceptions, and the text that a dead letter keeps of one."""

from collections.abc import Mapping

from fanfold.contract.limits import ERROR_CHARACTERS


class Refused(ValueError):
    """A message that no retry can mend."""


class Malformed(Refused):
    """A message whose bookkeeping cannot be read."""


class ReusedId(Refused):
    """A message whose sender gave it the id of an earlier, different one."""


class Failed(Exception):
    """A failure that happened elsewhere. Its text is a whole description, such as "Kind: why"."""


class Unfinished(Exception):
    """A long job has saved its progress, and should go on in another invocation."""


def raise_first(failures: Mapping[int, Exception]) -> None:
    for error in failures.values():
        raise error


def describe(error: BaseException) -> str:
    text = str(error) if isinstance(error, Failed) else f"{type(error).__name__}: {error}"
    return text[:ERROR_CHARACTERS]


def describe_response(response: object) -> str:
    """Describe the error that Lambda reports for an invocation."""
    if not isinstance(response, dict):
        return f"Error: {response}"[:ERROR_CHARACTERS]
    text = f"{response.get('errorType', 'Error')}: {response.get('errorMessage')}"
    return text[:ERROR_CHARACTERS]


def error_code(error: BaseException) -> str:
    """The code of an error from AWS; empty for any other."""
    response = getattr(error, "response", None)
    return response.get("Error", {}).get("Code", "") if isinstance(response, dict) else ""
