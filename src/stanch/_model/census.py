"""What the launcher sees of the program from outside, just before a checkpoint."""

import json
from dataclasses import asdict, dataclass
from typing import NamedTuple

from .errors import RecordingError

FORMAT_VERSION = 1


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

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)})


def read_census(data: bytes) -> Census:
    try:
        stored = json.loads(data)
        if stored["format_version"] > FORMAT_VERSION:
            raise RecordingError("it has a newer format; upgrade stanch to read it")
        limit, gpu = stored["descriptor_limit"], stored["gpu_bytes"]
        return Census(
            [Descriptor(int(number), str(kind)) for number, kind in stored["descriptors"]],
            None if limit is None else int(limit),
            [Child(str(a), int(b), int(c), bool(d)) for a, b, c, d in stored["children"]],
            None if gpu is None else int(gpu),
        )
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise RecordingError(f"its census is damaged ({error})") from None
