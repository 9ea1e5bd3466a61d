"""A recording: the folder of checkpoints from one run, and a note of what was run."""

import errno
import json
import os
import stat
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import TypeVar

from .census import read_census
from .checkpoint import HEAD_BYTES, Checkpoint, read_vitals
from .errors import RecordingError

Parsed = TypeVar("Parsed")

FORMAT_VERSION = 1
DESCRIPTION_FILE = "recording.json"
LONGEST_FIELD = 4096

# An analysis reads at most this many checkpoints of a process, however long the run.
_CHECKPOINTS_READ = 36
_HEADS_READ = 512
LARGEST_CHECKPOINT = 256 << 20
_LARGEST_TEXT = 64 << 20
_PROBLEMS_LISTED = 5


@dataclass(frozen=True)
class Run:
    """What was run, and where. The program's arguments are left out: they may hold secrets."""

    command: str
    program: str
    folder: str
    probe_folder: str
    memory_limit_bytes: int | None = None
    limit_is_cgroup: bool = False
    tolerance_bytes: int | None = None
    is_preloaded: bool = True
    unit_name: str = "unit"
    imports: int = 0
    """Roughly how many modules were imported. The journal supplies this and `unit_name` later."""
    failure: str | None = None
    """The error that cut a `check` short, if one did."""
    was_interrupted: bool = False
    pid: int | None = None
    """The process that `stanch heap` read. That command alone sets this and the next two."""
    warnings: str = ""
    """What a reader of the snapshot must know, with one note on each line."""
    is_partial: bool = False
    max_peak_bytes: int | None = None
    """The most that one call of a check may need."""
    is_always_on: bool = False

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, indent=2) + "\n"


@dataclass(frozen=True)
class Recording:
    run: Run
    checkpoints: list[Checkpoint]
    problems: list[str] = field(default_factory=list)
    runner: str | None = None
    """The program that the command named, such as coverage, if `run.program` is a script that it ran."""


def checkpoint_path(folder: Path, number: int) -> Path:
    return folder / f"{number:08}.checkpoint"


def census_path(checkpoint: Path) -> Path:
    return checkpoint.with_suffix(".census")


def read_stored(path: Path, largest: int = _LARGEST_TEXT, *, first: int | None = None) -> bytes:
    """Read a file of a recording, or its `first` bytes. A pipe or a device raises OSError too."""
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EINVAL, "it is not a plain file")
        if status.st_size > largest:
            raise OSError(errno.EFBIG, f"it has over {largest >> 20} MiB")
        return file.read(min(first or largest, status.st_size))


def read_run(folder: Path) -> Run:
    path = folder / DESCRIPTION_FILE
    try:
        stored = json.loads(read_stored(path))
        if stored["format_version"] > FORMAT_VERSION:
            raise RecordingError(f"{folder} was recorded by a newer stanch. Upgrade to read it.")
        known = {each.name: each.type for each in fields(Run)}
        values = {name: value for name, value in stored.items() if name in known}
        if not all(isinstance(value, known[name]) for name, value in values.items()):  # type: ignore[arg-type]
            raise TypeError("a field has the wrong type")
        if not all(map(_is_in_range, values.values())):
            raise ValueError("a field is out of range")
        return Run(**values)
    except OSError as error:
        raise RecordingError(
            f"{folder} is not a recording: {DESCRIPTION_FILE}: {error.strerror}. "
            "Give the folder that --out wrote."
        ) from None
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise RecordingError(f"{path} is damaged ({error}). Record the run again.") from None


def _is_in_range(value: object) -> bool:
    if isinstance(value, str):
        return len(value) <= LONGEST_FIELD
    return not isinstance(value, int) or 0 <= value < 2**63


def read_recording(folder: Path, run: Run) -> Recording:
    """Read a selection of the checkpoints. A damaged file is skipped and listed in `problems`."""
    problems: list[str] = []

    def read(
        path: Path, parse: Callable[[bytes], Parsed], *limit: int, first: int | None = None
    ) -> Parsed | None:
        try:
            return parse(read_stored(path, *limit, first=first))
        except FileNotFoundError:  # a recording that is still being made deletes old checkpoints
            pass
        except (OSError, RecordingError) as error:
            problems.append(f"Skipped {path.name}: {getattr(error, 'strerror', error)}.")
        return None

    paths = sorted(folder.glob("*.checkpoint"))
    heads = [
        (vitals, path)
        for path in paths[:: -(len(paths) // _HEADS_READ + 1)][::-1]
        if (vitals := read(path, read_vitals, LARGEST_CHECKPOINT, first=HEAD_BYTES))
    ]
    checkpoints = []
    for _, path in thin_out(heads, positions([(each.seconds, each.units) for each, _ in heads])):
        if checkpoint := read(path, Checkpoint, LARGEST_CHECKPOINT):
            checkpoint.census = read(census_path(path), read_census)
            checkpoints.append(checkpoint)
    if len(problems) > _PROBLEMS_LISTED + 1:
        problems[_PROBLEMS_LISTED:] = [f"Skipped {len(problems) - _PROBLEMS_LISTED:,} more files."]
    return Recording(run, checkpoints, problems)


def positions(moments: Sequence[tuple[float, int]]) -> list[float]:
    """Place moments by their seconds and units alike, so that a long wait cannot crowd out the work."""
    all_seconds, all_units = moments[-1] if moments else (0, 0)
    return [seconds / (all_seconds or 1) + units / (all_units or 1) for seconds, units in moments]


def thin_out(items: Sequence[Parsed], places: Sequence[float]) -> list[Parsed]:
    """Drop the items that lie closest together until an analysis can read all, but keep the latest."""
    kept, places = list(items), list(places)
    while len(kept) > _CHECKPOINTS_READ:
        index = most_crowded(places, keep_last=8)
        del kept[index], places[index]
    return kept


def most_crowded(times: list[float], *, keep_last: int) -> int:
    """Return the index of the checkpoint whose removal would leave the smallest gap in time."""
    return min(range(1, len(times) - keep_last), key=lambda i: times[i + 1] - times[i - 1])
