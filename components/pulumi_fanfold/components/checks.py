"""Checks the names that a user gives to steps, branches and routes."""

from collections.abc import Mapping

from fanfold.contract.names import RESERVED


def check_names(component: str, what: str, names: Mapping[str, object]) -> None:
    """For the steps, branches or routes that a user names."""
    if not isinstance(names, Mapping):
        raise TypeError(f"{component}: {what} is a {type(names).__name__}; give a dict, by name.")
    if not names:
        raise ValueError(f"{component}: {what} is empty; give at least one.")
    for name, value in names.items():
        if value is None:
            raise ValueError(f"{component}: {what}[{name!r}] is None.")
        if not isinstance(name, str) or not name or name.startswith(RESERVED):
            raise ValueError(
                f"{component}: {what} has the name {name!r}. "
                f"A name is text that does not start with {RESERVED!r}."
            )
