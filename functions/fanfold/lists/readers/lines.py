"""A file's bytes as lines of text, and the error that names a line."""

import io
import re
from collections.abc import Iterator
from typing import Any

from fanfold.contract.errors import Refused
from fanfold.contract.limits import MAX_PAYLOAD_BYTES, MB

# Decoding turns a byte that it cannot read into a surrogate, so that its line can be named.
_UNDECODED = re.compile("[\udc80-\udcff]")
TOO_LONG = f"the row is longer than the {MAX_PAYLOAD_BYTES // MB} MB that a payload holds."


class UnreadableFile(Refused):
    """A file whose rows cannot be told for certain."""


class BadLine(Exception):
    """What is wrong at a line. The reader of the whole file adds the file's name."""

    def __init__(self, number: int, problem: str) -> None:
        super().__init__(f"line {number:,}: {problem}")


def read_lines(stream: Any, encoding: str | None) -> Iterator[str]:
    """Each line ends in "\\n", however it was saved, and none begins with a byte order mark."""
    encoding = encoding or "utf-8"
    advice = (
        f"this is not {encoding} text. Save the file as UTF-8, or set `encoding`: Excel writes "
        '"cp1252" for CSV in Western Europe and America, and "utf-16" for Unicode Text.'
    )
    text = io.TextIOWrapper(stream, encoding, errors="surrogateescape")
    number = 1
    try:
        while line := text.readline(MAX_PAYLOAD_BYTES + 1):
            if len(line) > MAX_PAYLOAD_BYTES:
                raise BadLine(number, TOO_LONG)
            if "\0" in line:
                raise BadLine(number, f"it holds a NUL byte, so {advice}")
            if not line.isascii() and _UNDECODED.search(line):
                raise BadLine(number, advice)
            # Files that were joined end to end have one mark each.
            yield line.removeprefix("\N{BYTE ORDER MARK}")
            number += 1
    except UnicodeError:
        raise BadLine(number, f"here or soon after, {advice}") from None
