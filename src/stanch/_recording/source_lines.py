"""Read the line of source at a site, without comments or long string literals.

A long literal may be a prompt or a key, and reports get passed around. A line alone does not show
whether it is inside a literal, so the file is tokenized from its start. Where that fails, or the
file is not Python, nothing is quoted.
"""

import io
import keyword
import os
import re
import stat
import tokenize
import warnings
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

_MOST_CHARACTERS = 1 << 20
_LONGEST_LINE = 160
_LONGEST_LITERAL = 16
_LONGEST_FIELD = 2000
# Some versions of the tokenizer copy the whole line for each token, which is slow on a huge line.
_MOST_COPIED_CHARACTERS = 1 << 27

_OPENING = re.compile(r"""(\w*)("{3}|'{3}|["'])""")
# The braces of \N{NAME} are not an f-string's field. \\ is matched so that \\N is not taken for \N.
_BRACE = re.compile(r"\\N\{[^{}]*\}|\\\\|[{}]")
_RAW_BRACE = re.compile(r"[{}]")
# The program may be written for a newer Python than ours, which has more soft keywords.
_KEYWORDS = {*keyword.kwlist, *keyword.softkwlist, "type", "lazy"}


class _Token(NamedTuple):
    kind: int
    start: int
    end: int
    string: str


class _Span(NamedTuple):
    start: int
    end: int
    is_comment: bool = False


def read_line(path: str, number: int) -> str | None:
    """Return line `number` of a Python file with its secrets masked, or None if that is unsafe."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    return _quote(path, number, (status.st_ino, status.st_size, status.st_mtime_ns))


@lru_cache(maxsize=256)
def _quote(path: str, number: int, version: object) -> str | None:
    """`version` is only part of the cache's key, so that a file that has changed is read again."""
    try:
        with tokenize.open(path) as file:
            text = file.read(_MOST_CHARACTERS)
            # If the file is longer than the limit, drop the last line, which may be incomplete.
            text = text[: text.rfind("\n") + 1] if file.read(1) else text + "\n"
        with warnings.catch_warnings(action="ignore"):  # The tokenizer warns of bad escapes.
            line = _masked_line(text, number).strip()
    except (OSError, ValueError, LookupError, SyntaxError, RecursionError, tokenize.TokenError):
        return None
    if line in ("", "…"):
        return None
    return line[: _LONGEST_LINE - 1] + "…" if len(line) > _LONGEST_LINE else line


def _masked_line(text: str, number: int) -> str:
    if not 1 <= number <= text.count("\n"):
        return ""
    start = 0
    for _ in range(number - 1):
        start = text.index("\n", start) + 1
    end = text.index("\n", start)
    shown = []
    for span in sorted(each for each in _hidden(text, end) if each.end > start):
        if span.start < end:
            shown += [text[start : span.start], "" if span.is_comment else "…"]
            start = span.end
    return "".join(shown) + text[start:end]


def _hidden(text: str, until: int) -> Iterator[_Span]:
    """Yield the comments, and the text of the long literals, that begin before offset `until`.

    Literals that are side by side, or have only `+` between them, are measured as one.
    """
    pieces: list[_Span] = []
    for token in _tokens(text):
        if token.kind == tokenize.STRING:
            pieces += _text_of(token.string, token.start)
            continue
        if token.kind == tokenize.COMMENT:
            yield _Span(token.start, token.end, is_comment=True)
        elif token.kind != tokenize.NL and token.string != "+":
            length = sum(each.end - each.start for each in pieces if not each.is_comment)
            yield from (each for each in pieces if each.is_comment or length > _LONGEST_LITERAL)
            pieces = []
        if token.end > until and not pieces:
            return
    if pieces:
        raise SyntaxError("The file ends in a literal.")


def _tokens(text: str) -> Iterator[_Token]:
    """Tokenize as Python 3.11 does, where even an f-string or a t-string is one STRING token."""
    end = literal_start = depth = copied = 0
    previous = _Token(tokenize.NEWLINE, 0, 0, "")
    for kind, string, _, _, line in tokenize.generate_tokens(io.StringIO(text).readline):
        if (copied := copied + len(line)) > _MOST_COPIED_CHARACTERS:
            raise SyntaxError("The lines are too long.")
        # The tokenizer's own columns are wrong after non-ASCII text in some versions.
        start = text.index(string, end)
        end = start + len(string)
        name = tokenize.tok_name[kind]
        if name.endswith("STRING_START"):
            literal_start = literal_start if depth else start
            depth += 1
        elif name.endswith("STRING_END"):
            kind, start, depth = tokenize.STRING, literal_start, depth - 1
        if depth:
            continue
        is_after_name = previous.kind == tokenize.NAME and previous.string not in _KEYWORDS
        if kind == tokenize.ERRORTOKEN and string not in ("!", " "):
            raise SyntaxError("This is not a token.")
        # Code compiled from a template bears the template's file name, so the file may be prose.
        # Two names in a row give that away.
        if is_after_name and kind == tokenize.NAME and string not in _KEYWORDS:
            raise SyntaxError("This is prose.")
        # Before Python 3.14, the prefix of a t-string is taken for a name.
        is_prefixed = is_after_name and kind == tokenize.STRING and previous.end == start
        if is_prefixed:
            start = previous.start
        elif previous.kind == tokenize.NAME:
            yield previous
        previous = _Token(kind, start, end, text[start:end])
        if kind != tokenize.NAME:
            yield previous


def _text_of(literal: str, offset: int) -> Iterator[_Span]:
    """Yield the spans between a literal's quotes, except for the code in an f-string's fields."""
    opening = _OPENING.match(literal)
    if opening is None:
        raise SyntaxError("This is not a literal.")
    prefix, body = opening[1].lower(), literal[: -len(opening[2])]
    start = position = opening.end()
    braces = _RAW_BRACE if "r" in prefix else _BRACE
    open_specs = 0
    while ("f" in prefix or "t" in prefix) and (brace := braces.search(body, position)):
        at, position = brace.span()
        if brace[0] not in ("{", "}"):
            continue
        if not open_specs and body.startswith(brace[0], position):
            position += 1
            continue
        if at > start:
            yield _Span(offset + start, offset + at)
        if brace[0] == "{":
            length, inner = _field(body[at : at + _LONGEST_FIELD], offset + at)
            yield from inner
            position = at + length
            open_specs += body[position - 1] == ":"
        elif (open_specs := open_specs - 1) < 0:
            raise SyntaxError("A brace closes no field.")
        start = position
    if open_specs:
        raise SyntaxError("A field is not closed.")
    if len(body) > start:
        yield _Span(offset + start, offset + len(body))


def _field(text: str, offset: int) -> tuple[int, list[_Span]]:
    """Return a field's length up to its `}` or `:`, and the literals and comments inside it."""
    inner: list[_Span] = []
    depth = 0
    for token in _tokens(text):
        if token.kind == tokenize.STRING:
            inner += _text_of(token.string, offset + token.start)
        elif token.kind == tokenize.COMMENT:
            inner.append(_Span(offset + token.start, offset + token.end, is_comment=True))
        elif depth == 1 and token.string in ("}", ":", ":="):
            return token.start + 1, inner
        else:
            depth += (token.string in ("(", "[", "{")) - (token.string in (")", "]", "}"))
    raise SyntaxError("A field is not closed.")
