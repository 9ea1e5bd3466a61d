"""The leaks that a project has chosen to live with, from `[tool.stanch]` in its pyproject.toml."""

import os
import re
import tomllib
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from .errors import UsageError
from .quantities import parse_duration, parse_size
from .report import RESOURCE_KINDS

_TEXT_KEYS = ("holder", "fingerprint", "reason", "budget")
_KEYS = (*_TEXT_KEYS, *RESOURCE_KINDS)
_UNITS = ("unit", "call", "request", "task", "run", "turn", "job")
_LARGEST_FILE = 4 << 20


@dataclass(frozen=True)
class AcceptedLeak:
    holder: str | None
    fingerprint: str | None
    reason: str
    budget_bytes: float
    is_per_second: bool = False
    """If false, the budget is per unit, or per second in a report that counts no units."""
    counts: dict[str, float] = field(default_factory=dict)


def find_accepted(folder: Path) -> list[AcceptedLeak]:
    """Read the nearest pyproject.toml that has `[tool.stanch]`, up to the repository's root."""
    for each in (folder, *folder.parents):
        path = each / "pyproject.toml"
        if os.path.isfile(path) and (table := _read_table(path, is_explicit=False)) is not None:
            return _parse_table(table, path)
        if os.path.exists(each / ".git"):
            break
    return []


def read_accepted(path: Path) -> list[AcceptedLeak]:
    if (table := _read_table(path, is_explicit=True)) is None:
        raise UsageError(
            f"{path} has no [tool.stanch]. Begin each entry with [[tool.stanch.accept]]."
        )
    return _parse_table(table, path)


def _read_table(path: Path, *, is_explicit: bool) -> object:
    """Return the file's `[tool.stanch]`, or None.

    Invalid TOML is ignored unless the user named the file or it mentions `tool.stanch`, since an
    unrelated pyproject.toml must not stop a service.
    """
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise UsageError(f"Could not read {path}: {error.strerror}.") from None
    if len(data) > _LARGEST_FILE:
        raise UsageError(f"{path} is over 4 MiB, which is more than stanch reads of settings.")
    try:
        document = _parse_toml(data)
    except UsageError as error:
        if is_explicit or b"tool.stanch" in data.replace(b"\0", b"").lower():
            raise UsageError(f"{path} {error}") from None
        return None
    tools = document.get("tool")
    if isinstance(tools, dict) and "stanch" in tools:
        return tools["stanch"]
    for name, table in _tables(document):
        # Another tool may have a similar name, but is unlikely to have the key `accept` too.
        if "accept" in table and _closest(name.rpartition(".")[2], ["stanch"]):
            raise UsageError(f"{path} has [{name}]. Did you mean [tool.stanch]?")
    return None


def _parse_toml(data: bytes) -> dict[str, Any]:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError("is not UTF-8, as TOML must be. Save it as UTF-8.") from None
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"is not valid TOML: {error}. {_syntax_hint(text, str(error))}") from None


def _syntax_hint(text: str, complaint: str) -> str:
    """Suggest a fix for an error in pasted TOML. The line is not quoted: it may hold a secret."""
    place = re.search(r"at line (\d+), column (\d+)", complaint)
    line = text.split("\n")[int(place[1]) - 1].removesuffix("\r") if place else ""
    culprit = line[int(place[2]) - 1 :][:1] if place else ""
    if line.lstrip().startswith("```"):
        return "Remove the lines of backticks."
    if culprit == "\r":
        return "Its lines end in CR alone. Save it with LF or CRLF."
    if not culprit.isascii():
        name = unicodedata.name(culprit, "special character").lower()
        return f"That is a {name} (U+{ord(culprit):04X}). Type plain spaces and straight quotes."
    if re.match(rf"""\s*({"|".join(_TEXT_KEYS)})\s*=\s*[^\s"']""", line):
        return "Put the value in quotes."
    return "Correct that first."


def _tables(document: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the tables of the first two levels, each with its dotted name."""
    for name, table in document.items():
        if isinstance(table, dict):
            yield name, table
            yield from ((f"{name}.{key}", it) for key, it in table.items() if isinstance(it, dict))


def _parse_table(table: object, path: Path) -> list[AcceptedLeak]:
    where = "[tool.stanch]"
    try:
        entries = _with_keys(table, ["accept"]).get("accept", [])
        leaks: list[AcceptedLeak] = []
        for number, entry in enumerate(entries if isinstance(entries, list) else [entries], 1):
            where = f"entry {number} of [[tool.stanch.accept]]"
            leak = _parse_entry(_with_keys(entry, _KEYS))
            if any((leak.holder, leak.fingerprint) == (it.holder, it.fingerprint) for it in leaks):
                raise UsageError(f"{leak.fingerprint or leak.holder} is there twice. Keep one.")
            leaks.append(leak)
    except UsageError as error:
        raise UsageError(f"{path}, {where}: {error}") from None
    return leaks


def _closest(word: str, known: Collection[str]) -> str | None:
    return next(iter(get_close_matches(word.lower(), known, 1)), None)


def _with_keys(table: object, known: Collection[str]) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise UsageError("It must be a table, with a holder or fingerprint, a reason and a budget.")
    for key in table:
        if key in known:
            continue
        if meant := _closest(key, known):
            hint = f"Did you mean {meant!r}?"
        elif key in _KEYS:
            hint = "Put it under [[tool.stanch.accept]]."
        else:
            hint = f"The keys are: {', '.join(known)}."
        raise UsageError(f"There is no key {key!r}. {hint}")
    return table


def _parse_entry(entry: dict[str, Any]) -> AcceptedLeak:
    holder, fingerprint, reason = (_text(entry, key) for key in ("holder", "fingerprint", "reason"))
    if not holder and not fingerprint:
        raise UsageError("It needs a holder or a fingerprint. Copy one from the report.")
    if fingerprint and not re.fullmatch("[0-9a-fA-F]{8}", fingerprint):
        raise UsageError(
            f"{fingerprint!r} is not a fingerprint. Copy its eight digits from the report."
        )
    if not reason:
        raise UsageError(
            'It needs a reason, such as reason = "Fixed in the next release of the SDK".'
        )
    if "budget" not in entry:
        raise UsageError('It needs a budget, such as budget = "12KiB" (per unit) or "5MiB/min".')
    counts = {kind: _count(entry, kind) for kind in RESOURCE_KINDS if kind in entry}
    budget, is_per_second = _parse_budget(str(entry["budget"]))
    return AcceptedLeak(
        holder, fingerprint and fingerprint.lower(), reason, budget, is_per_second, counts
    )


def _text(entry: dict[str, Any], key: str) -> str | None:
    value = entry.get(key, "")
    if not isinstance(value, str):
        raise UsageError(f"{key} must be one text. Put it in quotes.")
    return value.strip() or None


def _count(entry: dict[str, Any], kind: str) -> float:
    with suppress(ValueError):
        if 0 <= (count := float(str(entry[kind]))) < 1e9:
            return count
    raise UsageError(f"{kind} must be a number per unit, such as {kind} = 1.")


def _parse_budget(text: str) -> tuple[float, bool]:
    """Parse a rate as any report prints it. Return its bytes, and whether they are per second."""
    size, _, per = " ".join(text.lower().split()).replace(" per ", "/").partition("/")
    per = per.strip()
    try:
        if per in ("", *_UNITS):
            return parse_size(size), False
        return parse_size(size) / parse_duration(f"1{per}" if per.isalpha() else per), True
    except (UsageError, ZeroDivisionError):
        raise UsageError(
            f'{text!r} is not a budget. Write it like "12KiB" (per unit) or "5MiB/min".'
        ) from None
