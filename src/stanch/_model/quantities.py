"""Sizes and durations, read as people type them and written as people read them."""

import re

from .errors import UsageError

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
    """Bytes. As in Kubernetes, `Ki` and `KiB` are 1024, and `K` and `KB` are 1000."""
    match = _SIZE.fullmatch(" ".join(text.lower().split()))
    if match is not None:
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix) + 1 if prefix else 0
        size = float(number) * float(1024 if binary else 1000) ** power
        if size < _LARGEST:
            return round(size)
    raise UsageError(f"{text!r} is not a size. Write it like 500, 4KiB, 512Mi or 1.5 GB.")


def parse_duration(text: str) -> float:
    """Seconds. A bare number is seconds, and parts add up, as in `1h30m`."""
    plain = " ".join(text.lower().split())
    parts = _DURATION_PART.findall(plain)
    if len(parts) == 1 and not parts[0][1]:
        parts = [(parts[0][0], "s")]
    if parts and not _DURATION_PART.sub("", plain) and all(name in _SECONDS for _, name in parts):
        seconds = sum(float(number) * _SECONDS[name] for number, name in parts)
        if seconds < _LARGEST:
            return seconds
    raise UsageError(f"{text!r} is not a time. Write it like 90s, 5m or 1h30m.")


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
