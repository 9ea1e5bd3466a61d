"""What the launcher notes beside the checkpoints: its processes, its cgroup and how the run ended."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from .errors import RecordingError
from .recording import read_stored

FORMAT_VERSION = 1
JOURNAL_FILE = "journal.json"

_LARGEST_JOURNAL = 16 << 20
_LARGEST_NUMBER = 2**62


class Usage(NamedTuple):
    """The cgroup's memory at one moment, in bytes, without stanch's own."""

    seconds: float
    application: int
    other_processes: int
    page_cache: int
    tmpfs: int
    kernel: int
    working_set: int
    unreclaimable: int
    """The memory that counts against the limit. Unlike the other fields, it includes stanch's."""


class Floor(NamedTuple):
    """The least resident memory that a process had in the few seconds up to a moment."""

    seconds: float
    units: int
    resident_bytes: int


@dataclass
class ProcessEntry:
    """One watched process. Times are seconds since the run began."""

    folder: str
    """Relative to the recording. Empty for the first process, whose checkpoints lie at the top."""
    pid: int
    role: str
    program: str
    working_folder: str
    began: float
    ended: float | None = None
    units: int = 0
    unit_name: str = "unit"
    was_oom_killed: bool = False
    imports: int = 0
    obstacle: str | None = None
    """Why a checkpoint was last missed. A success clears it, unless a third or more were missed."""
    resident_bytes: int = 0
    """The most that the launcher saw."""
    floors: list[Floor] = field(default_factory=list)
    """Spread over its life after the imports. Only a run that is always on has them."""


@dataclass
class Journal:
    members: list[ProcessEntry] = field(default_factory=list)
    usage: list[Usage] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    units: int = 0
    """The total over every process, including those whose checkpoints were deleted."""
    seconds: float = 0
    ending: str | None = None
    is_closed: bool = False
    fleeting_units: int = 0
    """The units of processes that ended with too few checkpoints for a verdict."""
    fleeting_obstacle: str | None = None
    """The `obstacle` of the last such worker that had one."""
    fleeting_workers: list[ProcessEntry] = field(default_factory=list)
    """The latest of those processes that were workers. Their folders are gone."""
    title: str | None = None
    """The name of the program in reports, if its probes gave a better one than its command."""

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **vars(self)}, default=vars)


def member_folder(number: int) -> str:
    return f"process-{number:04}" if number > 1 else ""


def read_journal(folder: Path) -> Journal | None:
    """Return the folder's journal, or None where it has none, as in a recording of `check`."""
    try:
        stored = json.loads(read_stored(folder / JOURNAL_FILE, _LARGEST_JOURNAL))
        if stored["format_version"] > FORMAT_VERSION:
            raise RecordingError("it has a newer format; upgrade stanch to read it")
        return Journal(
            [_member(each) for each in stored["members"]],
            [Usage(_time(time), *map(_whole, sizes)) for time, *sizes in stored["usage"]],
            [str(note) for note in stored["notes"]],
            _whole(stored["units"]),
            _time(stored["seconds"]),
            _text(stored["ending"]),
            bool(stored["is_closed"]),
            _whole(stored.get("fleeting_units", 0)),
            _text(stored.get("fleeting_obstacle")),
            [_member(each) for each in stored.get("fleeting_workers", [])],
            _text(stored.get("title")),
        )
    except FileNotFoundError:
        return None
    except (OSError, ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise RecordingError(f"it is damaged ({error})") from None


def _member(stored: Any) -> ProcessEntry:
    folder = str(stored["folder"])
    if folder and folder != member_folder(int(folder.removeprefix("process-"))):
        raise ValueError("a process's folder has a strange name")
    return ProcessEntry(
        folder,
        _whole(stored["pid"]),
        str(stored["role"]),
        str(stored["program"]),
        str(stored["working_folder"]),
        _time(stored["began"]),
        None if stored["ended"] is None else _time(stored["ended"]),
        _whole(stored["units"]),
        str(stored["unit_name"]),
        bool(stored["was_oom_killed"]),
        _whole(stored["imports"]),
        _text(stored.get("obstacle")),
        _whole(stored.get("resident_bytes", 0)),
        [Floor(_time(time), *map(_whole, rest)) for time, *rest in stored.get("floors", [])],
    )


def _text(value: Any) -> str | None:
    return None if value is None else str(value)


def _time(value: Any) -> float:
    if not abs(value) < _LARGEST_NUMBER:  # NaN fails this too
        raise ValueError("a number is out of range")
    return float(value)


def _whole(value: Any) -> int:
    return int(_time(value))
