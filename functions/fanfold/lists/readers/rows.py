"""Reads a file of rows from any stream of bytes, one row at a time."""

import gzip
import zlib
from collections.abc import Iterator
from typing import Any

from fanfold.contract.row_options import ENDINGS, GZIP, RowOptions, format_of
from fanfold.lists.readers.delimited import read_delimited
from fanfold.lists.readers.json_lines import read_json_lines
from fanfold.lists.readers.lines import BadLine, UnreadableFile, read_lines


def read_rows(stream: Any, name: str, options: RowOptions) -> Iterator[Any]:
    """Raises UnreadableFile, possibly after some rows. `name` gives the format, by its ending."""
    kind = options.format or format_of(name)
    if kind is None:
        endings = ", ".join(f".{ending}" for ending in ENDINGS)
        raise UnreadableFile(
            f"{name}: the name does not end in {endings}, with or without {GZIP}. Set `format`."
        )
    if kind.endswith(GZIP) or name.lower().endswith(GZIP):
        stream = gzip.GzipFile(fileobj=stream, mode="rb")
    lines = read_lines(stream, options.encoding)
    try:
        if kind.startswith("jsonl"):
            yield from read_json_lines(lines)
        else:
            usual = "\t" if kind.startswith("tsv") else ","
            yield from read_delimited(lines, usual, options.delimiter, options.columns)
    except BadLine as error:
        raise UnreadableFile(f"{name}, {error}") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UnreadableFile(f"{name} is not a whole gzip file: {error}.") from None
