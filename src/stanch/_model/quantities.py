"""Sizes and durations, read as people type them and written as people read them."""

import re
from collections.abc import Callable
from datetime import timedelta
from typing import TypeAlias, overload

from .errors import UsageError

Size: TypeAlias = int | float | str
Duration: TypeAlias = int | float | str | timedelta

_NUMBER = r"(\d+(?:_\d+)*(?:\.\d*)?|\.\d+)"
_SIZE = re.compile(rf"{_NUMBER}\s*(?:([kmgt])(i?))?(?:b|bytes?)?", re.ASCII)
_DURATION_PART = re.compile(rf"{_NUMBER}\s*([a-z]*)\s*", re.ASCII)
_LARGEST = 2**62

_SECONDS = {
    name: seconds
    for names, seconds in [
        ("ms msec millisecond milliseconds", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
        ("w week weeks", 604800),
    ]
    for name in names.split()
}


def parse_size(text: str) -> int:
    """Parse a size into bytes. As in Kubernetes, `Ki` and `KiB` are 1024; `K` and `KB` are 1000."""
    match = _SIZE.fullmatch(" ".join(text.lower().split()))
    if match is not None:
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix) + 1 if prefix else 0
        size = float(number) * float(1024 if binary else 1000) ** power
        if size < _LARGEST:
            return round(size)
    raise UsageError(f"{text!r} is not a size. Write it like 500, 4KiB, 512Mi or 1.5 GB.")


def parse_duration(text: str) -> float:
    """Parse a time into seconds. A bare number is seconds, and parts add up, as in `1h30m`."""
    plain = " ".join(text.lower().split())
    parts = _DURATION_PART.findall(plain)
    if len(parts) == 1 and not parts[0][1]:
        parts = [(parts[0][0], "s")]
    if parts and not _DURATION_PART.sub("", plain) and all(name in _SECONDS for _, name in parts):
        seconds = sum(float(number) * _SECONDS[name] for number, name in parts)
        if seconds < _LARGEST:
            return seconds
    raise UsageError(f"{text!r} is not a time. Write it like 90s, 5m or 1h30m.")


@overload
def as_bytes(value: Size, name: str) -> int: ...
@overload
def as_bytes(value: None, name: str) -> None: ...
def as_bytes(value: Size | None, name: str) -> int | None:
    """The API argument `name` in bytes. None, for no limit, stays None."""
    if value is None:
        return None
    return round(_argument(value, name, parse_size, 'a number of bytes or a size like "512MiB"'))


@overload
def as_seconds(value: Duration, name: str) -> float: ...
@overload
def as_seconds(value: None, name: str) -> None: ...
def as_seconds(value: Duration | None, name: str) -> float | None:
    """The API argument `name` in seconds. None, for no limit, stays None."""
    if value is None:
        return None
    if isinstance(value, timedelta):
        value = value.total_seconds()
    wanted = 'a number of seconds, a timedelta or a time like "15m"'
    return float(_argument(value, name, parse_duration, wanted))


@overload
def as_count(value: int, name: str, *, least: int = 1) -> int: ...
@overload
def as_count(value: None, name: str, *, least: int = 1) -> None: ...
def as_count(value: int | None, name: str, *, least: int = 1) -> int | None:
    """The API argument `name` as a whole number. None, for no limit, stays None."""
    if value is None:
        return None
    complaint = f"{name} must be a whole number of at least {least}, not {value!r:.80}."
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(complaint)
    if not least <= value < _LARGEST:
        raise ValueError(complaint)
    return value


def _argument(value: object, name: str, parse: Callable[[str], float], wanted: str) -> float:
    complaint = f"{name} must be {wanted}, not {value!r:.80}."
    if isinstance(value, str):
        try:
            return parse(value)
        except UsageError:
            raise ValueError(complaint) from None
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(complaint)
    if not 0 <= value < _LARGEST:  # NaN fails this too
        raise ValueError(complaint)
    return value


def format_size(size: float) -> str:
    if abs(size) < 999.5:
        return f"{size:.0f} B"
    for name in ("KiB", "MiB", "GiB", "TiB"):
        size /= 1024
        if abs(size) < 999.5 or name == "TiB":
            break
    return f"{size:.{0 if abs(size) >= 99.95 else 1}f} {name}"


def format_duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{seconds:.1f} s".replace(".0", "")
    if seconds < 119.5:
        return f"{seconds:.0f} s"
    minutes = round(seconds / 60)
    if minutes < 60:
        return f"{minutes} min"
    if minutes < 48 * 60:
        return f"{minutes // 60} h {minutes % 60} min".removesuffix(" 0 min")
    return f"{minutes / 1440:,.0f} days"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
