"""Lets a test see what the handlers did, whichever process they ran in."""

import json
import os
from pathlib import Path


def note(name, value=None):
    """Add a value to the named list, and return the list's length."""
    path = Path(os.environ["NOTES"], name)
    with path.open("a") as file:
        file.write(json.dumps(value) + "\n")
    return len(path.read_text().splitlines())
