"""CSV and TSV. Where a file could mean two things, this refuses it rather than guess."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from fanfold.contract.limits import MAX_PAYLOAD_BYTES, MB
from fanfold.lists.readers.lines import TOO_LONG, BadLine

_DELIMITERS = ",;\t|"
# So many rows are looked at to find the delimiter and the header.
_FIRST_ROWS = 20
_FIRST_CHARACTERS = MB
_TITLE_ADVICE = "If a title stands above the header, or there is no header, set `columns`."

csv.field_size_limit(max(csv.field_size_limit(), MAX_PAYLOAD_BYTES))


class _Row(NamedTuple):
    line: int  # where it starts
    cells: list[str]


def read_delimited(
    lines: Iterator[str], usual: str, delimiter: str | None, columns: Sequence[str] | None
) -> Iterator[dict[str, str]]:
    """`usual` is the format's own delimiter, which a file of one column is taken to have."""
    start = _first_lines(lines)
    delimiter = delimiter or _find_delimiter(start, usual, columns)
    header = _header(_first_rows(start, delimiter), columns)
    # A header typed as "name, city" says that the space belongs to the delimiter.
    spaced = header and len(header.cells) > 1 and all(c[:1] == " " for c in header.cells[1:])
    rows = _rows(chain(start, lines), delimiter, bool(spaced))

    first = list(islice(rows, _FIRST_ROWS))
    if not first:
        return
    header = _header(first, columns)
    names = columns or _names(first[0])
    if not header:
        _check_is_no_header(first[0], names)
    unnamed = [place for place, name in enumerate(names) if not name]
    for line, cells in chain(first[first.index(header) + 1 :] if header else first, rows):
        if len(cells) != len(names):
            raise BadLine(line, _ragged(len(cells), len(names), delimiter, header, columns))
        # Files that were joined end to end repeat their header.
        if header and cells == header.cells and len(cells) > 1:
            continue
        row = dict(zip(names, cells, strict=True))
        if unnamed:
            _check_empty(line, cells, unnamed, first[0].line)
            del row[""]
        yield row


def _first_lines(lines: Iterator[str]) -> list[str]:
    start, size = [], 0
    for line in lines:
        start.append(line)
        size += len(line)
        if size > _FIRST_CHARACTERS and len(start) > 1:
            break
    return start


def _rows(lines: Iterable[str], delimiter: str, spaced: bool = False) -> Iterator[_Row]:
    """The rows that hold anything."""
    line, size = 1, 0

    def measured() -> Iterator[str]:
        nonlocal size
        for text in lines:
            size += len(text)
            if size > MAX_PAYLOAD_BYTES:
                raise BadLine(line, f"{TOO_LONG} A closing quote may be missing.")
            yield text

    reader = csv.reader(measured(), delimiter=delimiter, skipinitialspace=spaced, strict=True)
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield _Row(line, cells)
            line, size = reader.line_num + 1, 0
    except csv.Error as error:
        raise BadLine(
            line,
            f"a quoted cell is not closed properly ({error}). A quote inside one must be doubled. "
            f"If {delimiter!r} is not what divides the cells, set `delimiter`.",
        ) from None


def _first_rows(start: Sequence[str], delimiter: str) -> list[_Row]:
    """As many as can be read. The delimiter may be wrong, or `start` may end inside a cell."""
    rows: list[_Row] = []
    with suppress(BadLine):
        rows.extend(islice(_rows(start, delimiter), _FIRST_ROWS))
    return rows


def _find_delimiter(start: Sequence[str], usual: str, columns: Sequence[str] | None) -> str:
    if columns and len(columns) == 1:
        return usual
    # For each delimiter, the rows from the header on.
    tables = {}
    for each in dict.fromkeys(usual + _DELIMITERS):
        rows = _first_rows(start, each)
        header = _header(rows, columns)
        tables[each] = rows[rows.index(header) :] if header else rows
    widths = {each: [len(row.cells) for row in rows] for each, rows in tables.items() if rows}
    dividing = [each for each, counts in widths.items() if counts[0] > 1]
    if columns:
        dividing = [each for each in dividing if widths[each][0] == len(columns)] or dividing
    even = [each for each in dividing if len(set(widths[each])) == 1]
    match even or dividing:
        case [only]:
            return only
        case [first, second, *_]:
            raise BadLine(
                tables[first][0].line,
                f"both {first!r} and {second!r} could divide the cells. Set `delimiter`.",
            )
    for each, rows in tables.items():
        if divided := next((row for row in rows if len(row.cells) > 1), None):
            raise BadLine(
                divided.line,
                f"{each!r} divides this row, but not the first one. {_TITLE_ADVICE} "
                "If the file has one column, set `delimiter` to a character that is not in it.",
            )
    return usual


def _header(rows: Sequence[_Row], columns: Sequence[str] | None) -> _Row | None:
    """The first row or, given `columns`, the one that names them."""
    return next((row for row in rows if not columns or _names_them(row.cells, columns)), None)


def _names_them(cells: Sequence[str], columns: Sequence[str]) -> bool:
    """A blank or repeated cell cannot be a name, so `columns` may call its column anything."""
    found = [_plain(cell) for cell in cells]
    same = [cell == _plain(name) for cell, name in zip(found, columns, strict=False)]
    return (
        len(found) == len(columns)
        and any(same)
        and all(
            is_same or not cell or found.count(cell) > 1
            for cell, is_same in zip(found, same, strict=True)
        )
    )


def _plain(name: str) -> str:
    return name.strip().casefold()


def _names(header: _Row) -> list[str]:
    names = [cell.strip() for cell in header.cells]
    seen = set()
    for name in filter(None, names):
        if name in seen:
            raise BadLine(
                header.line,
                f"two columns are named {name!r:.80}. Set `columns` to the header's names, "
                "with another for each repeat.",
            )
        seen.add(name)
    return names


def _check_is_no_header(first: _Row, columns: Sequence[str]) -> None:
    if shared := {*map(_plain, first.cells)} & {*map(_plain, columns)}:
        raise BadLine(
            first.line,
            f"this looks like a header, as it holds {min(shared)!r:.80}, but not like the one in "
            "`columns`. Set `columns` to the file's names, in the file's order.",
        )


def _check_empty(line: int, cells: Sequence[str], unnamed: Sequence[int], header: int) -> None:
    for place in unnamed:
        if cells[place].strip():
            raise BadLine(
                line,
                f"column {place + 1} has a value here, but no name in line {header:,}. Set "
                "`columns` to a name for every column; a title above the header is then skipped.",
            )


def _ragged(
    found: int, wanted: int, delimiter: str, header: _Row | None, columns: Sequence[str] | None
) -> str:
    source = f"the header in line {header.line:,}" if header else "`columns`"
    return (
        f"the row has {found} cell{'s' * (found != 1)}, but {source} has {wanted}. Mend the row: "
        f"a cell that holds {delimiter!r} must be in quotes. If that is not what divides the "
        f"cells, set `delimiter`. {'' if columns else _TITLE_ADVICE}"
    ).strip()
