"""What the launcher sees of the program from outside, just before a checkpoint."""

import json
from dataclasses import dataclass
from typing import NamedTuple

from .errors import RecordingError

FORMAT_VERSION = 1

_LARGEST_BYTES = 64 << 20  # enough for a million descriptors
_LONGEST_TEXT = 4096


class Descriptor(NamedTuple):
    number: int
    kind: str
    """Such as "file", "pipe" or "socket to 127.0.0.1:8000". Never a file's path."""


class Child(NamedTuple):
    name: str
    """The program's name, without its arguments."""
    started_boot_ns: int
    memory_bytes: int
    is_orphan: bool


@dataclass(frozen=True)
class Census:
    descriptors: list[Descriptor]
    descriptor_limit: int | None
    children: list[Child]
    gpu_bytes: int | None
    waited_ns: int = 0
    """How long the main thread has been ready to run with no CPU to run on, where that is known."""

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **vars(self)})


def read_census(data: bytes) -> Census:
    try:
        if len(data) > _LARGEST_BYTES:
            raise ValueError("it is too large")
        stored = json.loads(data)
        if stored["format_version"] > FORMAT_VERSION:
            raise RecordingError("it has a newer format; upgrade stanch to read it")
        limit, gpu = stored["descriptor_limit"], stored["gpu_bytes"]
        return Census(
            [Descriptor(_count(number), _text(kind)) for number, kind in stored["descriptors"]],
            None if limit is None else _count(limit),
            [Child(_text(a), _count(b), _count(c), bool(d)) for a, b, c, d in stored["children"]],
            None if gpu is None else _count(gpu),
            _count(stored.get("waited_ns", 0)),
        )
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise RecordingError(f"its census is damaged ({error})") from None


def _count(value: object) -> int:
    if not isinstance(value, int) or not 0 <= value < 1 << 64:
        raise ValueError("a number is out of range")
    return value


def _text(value: object) -> str:
    if not isinstance(value, str) or len(value) > _LONGEST_TEXT:
        raise ValueError("a name is not a short text")
    return value
