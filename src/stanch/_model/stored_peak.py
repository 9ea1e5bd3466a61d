"""A peak as a recording keeps it: what the launcher measured, around the probe's record.

Times are seconds since the run began, and sizes are resident memory that no file backs.
"""

import json
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from .errors import RecordingError
from .peak_record import RECORD_BYTES, read_origin, read_record, whole_text
from .recording import read_stored

FORMAT_VERSION = 1
PEAK_FILES = ("*.peak", "*.peak-heap", "*.rise")

NOTABLE_BYTES = 32 << 20
"""A smaller rise or fall matters only near the limit."""
NEAR_LIMIT_SHARE = 0.2
"""The limit is near when less than this share of it is free."""
SETTLE_SECONDS = 2
"""Memory that holds still for this long is calm, and the next rise sets out from there."""

_LARGEST_FILE = 1 << 20
_MOST_FILES = 128
_LARGEST_NUMBER = 2**62


class Subject(StrEnum):
    """Whose memory rose."""

    PROCESS = "process"  # a process that stanch watches
    CHILD = "child"  # any other process that the program started
    TMPFS = "tmpfs"  # the files and the shared memory of the program's cgroup
    CALL = "call"  # the function under a check


class Level(NamedTuple):
    seconds: float
    resident_bytes: int
    live_bytes: int = 0
    """What was allocated, by the probe's estimate."""
    units: int = 0


@dataclass(kw_only=True)
class StoredPeak:
    subject: Subject
    top: Level
    calm: Level
    """The level at which memory last held still before the top."""
    low: Level
    """The lowest level since the start, or since the last peak fell."""
    after: Level | None = None
    """The lowest figures that were seen after the top, and when they were last looked at."""
    pid: int | None = None
    name: str = ""
    """The role of a watched process, or the name of a child."""
    program: str = ""
    working_folder: str = ""
    unit_name: str = "unit"
    is_start_up: bool = False
    """Whether memory had never held still before, and no unit had ended."""
    is_up: bool = True
    free_bytes: int | None = None
    """What was left of the limit at the top."""
    record: str | None = None
    origin: str | None = None
    """The stack that started the child or made the files, in the rows of a record."""
    heap: int | None = None
    """The number of the `.peak-heap` file, a checkpoint of the rise, if one was taken."""
    kill_seconds: float | None = None
    """When a process was killed for memory. All that stood high at one kill have the same time."""
    is_victim: bool = False
    failed_seconds: float | None = None
    """When the program failed, if that was right after the allocation in `record` was refused."""
    needed_bytes: int | None = None

    @property
    def risen_bytes(self) -> int:
        return self.top.resident_bytes - self.calm.resident_bytes

    @property
    def is_sharp(self) -> bool:
        return self.risen_bytes >= max(NOTABLE_BYTES, self.calm.resident_bytes // 8)

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **vars(self)})


def peak_path(folder: Path, number: int) -> Path:
    return folder / f"{number:04}.peak"


def heap_path(folder: Path, number: int) -> Path:
    return folder / f"{number:04}.peak-heap"


def rise_path(folder: Path, pid: int) -> Path:
    return folder / f"{pid}.rise"


class StoredPeaks(NamedTuple):
    peaks: list[StoredPeak]
    rises: list[str]
    """The records that probes saved by themselves, of rises that were under way."""
    problems: list[str]


def read_peaks(folder: Path) -> StoredPeaks:
    """A damaged file is skipped, and listed in `problems`."""
    found = StoredPeaks([], [], [])
    for path in sorted([*folder.glob("*.peak"), *folder.glob("*.rise")])[:_MOST_FILES]:
        try:
            data = read_stored(path, _LARGEST_FILE)
            if path.suffix == ".peak":
                found.peaks.append(_read_peak(data))
            elif text := _latest_record(data):
                found.rises.append(text)
        except FileNotFoundError:  # a recording that is still being made deletes lesser peaks
            pass
        except (OSError, RecordingError) as error:
            found.problems.append(f"Skipped {path.name}: {getattr(error, 'strerror', error)}.")
    return found


def _latest_record(data: bytes) -> str | None:
    """The file has two halves, so that a kill in the middle of a write leaves one whole."""
    texts = filter(None, map(whole_text, (data[:RECORD_BYTES], data[RECORD_BYTES:])))
    return max(texts, key=lambda each: read_record(each).head.serial, default=None)


def _read_peak(data: bytes) -> StoredPeak:
    import msgspec  # imported late, since most recordings have no peak

    def in_range(text: str) -> float:
        if not abs(number := float(text)) < _LARGEST_NUMBER:  # NaN fails this too
            raise ValueError("a number is out of range")
        return int(text) if text.lstrip("-").isdigit() else number

    try:
        stored = json.loads(data, parse_int=in_range, parse_float=in_range, parse_constant=in_range)
        if stored["format_version"] > FORMAT_VERSION:
            raise RecordingError("it has a newer format; upgrade stanch to read it")
        peak = msgspec.convert(stored, StoredPeak)
    except (ValueError, TypeError, KeyError, RecursionError, msgspec.MsgspecError) as error:
        raise RecordingError(f"it is damaged ({error})") from None
    if peak.record:
        read_record(peak.record)
    if peak.origin:
        read_origin(peak.origin)
    return peak
