"""Read the line of source at a site."""

import linecache
import os
import re

_LARGEST_FILE = 16 << 20
_LONGEST_LINE = 160
_LONGEST_LITERAL = 16

_LITERAL = re.compile(r"""(\w*)("{3}|'{3}|["'])((?:\\.|(?!\2).)*)(\2|$)|\s*#.*""")
_FIELD = re.compile(r"(\{[^{}]*\})")


def read_line(path: str, number: int) -> str | None:
    if not os.path.isfile(path) or os.path.getsize(path) > _LARGEST_FILE:
        return None
    try:
        line = linecache.getline(path, number).strip()
    except (ValueError, SyntaxError):  # not text
        return None
    line = _LITERAL.sub(_mask, line[: 8 * _LONGEST_LINE])
    return line[: _LONGEST_LINE - 1] + "…" if len(line) > _LONGEST_LINE else line or None


def _mask(match: re.Match[str]) -> str:
    """A long literal may be a prompt or a key, and reports get passed around. Drop comments too."""
    prefix, quote, body, closing = match.groups()
    if quote is None:
        return ""
    parts = _FIELD.split(body) if prefix.lower() in ("f", "rf", "fr") else [body]
    shown = (
        part if i % 2 or len(part) <= _LONGEST_LITERAL else "…" for i, part in enumerate(parts)
    )
    return prefix + quote + "".join(shown) + closing
