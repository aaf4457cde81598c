"""JSON Lines: one value on each line."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from fanfold.lists.readers.lines import BadLine


def read_json_lines(lines: Iterable[str]) -> Iterator[Any]:
    decoder = json.JSONDecoder(
        object_pairs_hook=_object, parse_float=_finite, parse_constant=_finite
    )
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            value = decoder.decode(line)
        except json.JSONDecodeError as error:
            raise BadLine(
                number,
                f"this is not one JSON value ({error.msg}, at character {error.pos + 1:,}). "
                "Each value must have a line to itself. For another kind of file, set `format`.",
            ) from None
        except (ValueError, RecursionError) as error:
            raise BadLine(number, f"{error}.") from None
        yield value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    made = dict(pairs)
    if len(made) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {key!r:.80} twice, so one value would be lost")
    return made


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text:.80} is not a number that a payload can hold")
    return number
