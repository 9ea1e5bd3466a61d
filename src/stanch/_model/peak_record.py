"""What the probe writes down at a step of a rise, as _native/peaks/rows.h makes it.

A record knows what was allocated, and not what was resident. Its times are on CLOCK_MONOTONIC.
docs/formats.md describes the rows.
"""

import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .checkpoint import Place, Stack
from .errors import RecordingError

FORMAT_VERSION = 1
RECORD_BYTES = 64 << 10

_LARGEST_NUMBER = 2**63


class Head(NamedTuple):
    serial: int
    version: int
    pid: int
    at_ns: int
    live_bytes: int
    run_began_ns: int
    calm_ns: int
    calm_live_bytes: int
    calm_resident_bytes: int
    room_bytes: int
    """The resident memory at which the process would fill its limit, or 0 if that is not known."""
    in_flight: int
    call: int
    """Under a check, the number of the call. It is 0 in a live program, and during the import."""
    sees_malloc: int

    @property
    def risen_bytes(self) -> int:
        return self.live_bytes - self.calm_live_bytes

    @property
    def projected_bytes(self) -> int:
        """The resident memory of the process once it has touched all that the rise allocated."""
        return self.calm_resident_bytes + self.risen_bytes

    def seconds(self, nanoseconds: int) -> float:
        return round((nanoseconds - self.run_began_ns) / 1e9, 3)


class Part(NamedTuple):
    """The live memory of one stack."""

    stack: Stack
    size_bytes: int
    risen_bytes: int
    """What was allocated since the rise began."""
    in_flight_bytes: int
    """What was allocated since the oldest unit in flight began."""
    mapped_bytes: int
    """What came from mmap(), with which allocators also reserve memory that they never touch."""
    largest_block_bytes: int
    huge_bytes: int
    """The blocks that were asked for at once, and are each an eighth of the rise or more."""


class Unit(NamedTuple):
    kind: int
    began_ns: int
    handler: Place | None


class Refusal(NamedTuple):
    size_bytes: int
    stack: Stack


@dataclass(frozen=True)
class PeakRecord:
    head: Head
    parts: list[Part] = field(default_factory=list)
    units: list[Unit] = field(default_factory=list)
    strands: list[int] = field(default_factory=list)
    """The bytes of the rise that each thread or task allocated, largest first."""
    threads: list[Stack] = field(default_factory=list)
    """Where the threads were that ran the user's code. Only a record from a capture has them."""
    refusal: Refusal | None = None


def whole_text(buffer: bytes) -> str | None:
    """Return the text in a buffer, or None if it has none or one that was cut off."""
    serial = buffer[:64].partition(b",")[2].partition(b",")[0]
    text, end, _ = buffer.partition(b'\n["end",%s]\n' % serial)
    return (text + end).decode(errors="replace") if end else None


def read_head(text: str) -> Head:
    try:
        tag, *numbers, _ = json.loads(text.partition("\n")[0])
        head = Head(*map(_whole, numbers[: len(Head._fields)]))
    except (ValueError, TypeError, RecursionError) as error:
        raise RecordingError(f"it is damaged ({error})") from None
    if tag != "record" or head.version != FORMAT_VERSION:
        raise RecordingError("it has a newer format; upgrade stanch to read it")
    return head


def read_record(text: str) -> PeakRecord:
    head, rows = read_head(text), _read_rows(text)

    def numbers(tag: str, count: int) -> list[tuple[list[int], Stack]]:
        found = rows.get(tag, [])
        if any(len(each) < count for each, _ in found):
            raise RecordingError("it is damaged (a row is too short)")
        return [(each[:count], stack) for each, stack in found]

    return PeakRecord(
        head,
        [Part(stack, *each) for each, stack in numbers("part", len(Part._fields) - 1)],
        [Unit(kind, began, next(iter(at), None)) for (kind, began), at in numbers("unit", 2)],
        sorted((each[0] for each, _ in numbers("strand", 1)), reverse=True),
        [stack for _, stack in numbers("thread", 0)],
        next((Refusal(each[0], stack) for each, stack in numbers("refused", 1)), None),
    )


def read_origin(text: str) -> Stack:
    """Return the stack that started a child, or made a file in a tmpfs."""
    return next((stack for _, stack in _read_rows(text).get("origin", [])), ())


def _read_rows(text: str) -> dict[str, list[tuple[list[int], Stack]]]:
    """Return the numbers and the stack of each row, by its tag."""
    texts: dict[int, str] = {}
    places: dict[int, Place] = {}
    rows: dict[str, list[tuple[list[int], Stack]]] = {}
    try:
        for tag, *rest in map(json.loads, filter(None, text.split("\n"))):
            if tag == "text":
                texts[rest[0]] = str(rest[1])
            elif tag == "place":
                number, file, function, line, is_user = map(_whole, rest)
                places[number] = Place(texts[file], texts[function], line, bool(is_user))
            elif tag != "end":
                stack = tuple(places[each] for each in rest.pop())
                rows.setdefault(tag, []).append((list(map(_whole, rest)), stack))
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise RecordingError(f"it is damaged ({error!r})") from None
    return rows


def _whole(value: Any) -> int:
    if type(value) is not int or abs(value) >= _LARGEST_NUMBER:
        raise ValueError("a number is out of range")
    return value
