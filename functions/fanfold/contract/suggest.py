"""The end of an error message about a name that is not known."""

import difflib
from collections.abc import Iterable


def suggest(given: str, known: Iterable[str]) -> str:
    known = sorted(known)
    nearest = difflib.get_close_matches(given, known, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(known)}."
