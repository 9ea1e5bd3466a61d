"""Write any stored value as strict JSON, piece by piece, for exports and previews.

Values that JSON lacks become objects: {"$bytes": base64}, {"$float": "nan"}, {"$int": "0x..."} for
an integer too long for most parsers, and {"$cycle": n} for a reference to the container n levels
up.
"""

import base64
import json
import math
from collections.abc import Iterator
from datetime import date, time, timedelta
from typing import Any

# Python refuses to print or parse much longer integers
_LONGEST_INTEGER_BITS = 14_000


def preview_of(value: object, chars: int) -> str:
    """Return the first `chars` characters of a string, or of the JSON of any other value."""
    if isinstance(value, str):
        return value[:chars]
    pieces, length = [], 0
    for piece in json_pieces(value, ascii_only=False, longest=chars):
        pieces.append(piece)
        if (length := length + len(piece)) >= chars:
            break
    return "".join(pieces)[:chars]


def json_pieces(value: object, *, ascii_only: bool, longest: int | None = None) -> Iterator[str]:
    """Yield the JSON of `value` in pieces. Strings and bytes are cut to `longest`, if given."""

    def scalar(part: object) -> str:
        cut = part[:longest] if isinstance(part, str | bytes) else part
        return json.dumps(_as_json_scalar(cut), ensure_ascii=ascii_only)

    def parts_of(container: Any) -> Iterator[tuple[str, object]]:
        is_dict = isinstance(container, dict)
        for index, part in enumerate(container):
            comma = ", " if index else ""
            if is_dict:
                key = scalar(part)
                quoted = key if key.startswith('"') else scalar(key)
                yield f"{comma}{quoted}: ", container[part]
            else:
                yield comma, part

    stack: list[tuple[Iterator[tuple[str, object]], str]] = [(iter([("", value)]), "")]
    levels: dict[int, int] = {0: 0}  # the depth of each open container, by id
    while stack:
        for before, part in stack[-1][0]:
            if not isinstance(part, dict | list | tuple):
                yield before + scalar(part)
            elif id(part) in levels:
                yield f'{before}{{"$cycle": {len(stack) - levels[id(part)]}}}'
            else:
                opening, closing = ("{", "}") if isinstance(part, dict) else ("[", "]")
                yield before + opening
                levels[id(part)] = len(stack)
                stack.append((parts_of(part), closing))
                break
        else:
            levels.popitem()
            yield stack.pop()[1]


def _as_json_scalar(value: object) -> object:
    if isinstance(value, float):
        return value if math.isfinite(value) else {"$float": repr(value)}
    if isinstance(value, int):
        return value if value.bit_length() < _LONGEST_INTEGER_BITS else {"$int": hex(value)}
    if isinstance(value, bytes):
        return {"$bytes": base64.b64encode(value).decode()}
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    return value if value is None or isinstance(value, str) else str(value)
