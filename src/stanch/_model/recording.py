"""A recording: the folder of checkpoints from one run, and a note of what was run."""

import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

from .census import read_census
from .checkpoint import HEAD_BYTES, Checkpoint, Vitals, read_vitals
from .errors import RecordingError

FORMAT_VERSION = 1
DESCRIPTION_FILE = "recording.json"

# An analysis reads no more than this, however long the run.
_CHECKPOINTS_READ = 36
_LARGEST_CHECKPOINT = 1 << 30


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

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, indent=2) + "\n"


@dataclass(frozen=True)
class Recording:
    run: Run
    checkpoints: list[Checkpoint]
    problems: list[str] = field(default_factory=list)


def checkpoint_path(folder: Path, number: int) -> Path:
    return folder / f"{number:08}.checkpoint"


def census_path(checkpoint: Path) -> Path:
    return checkpoint.with_suffix(".census")


def read_run(folder: Path) -> Run:
    path = folder / DESCRIPTION_FILE
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            raise RecordingError(f"{folder} was recorded by a newer stanch. Upgrade to read it.")
        known = {each.name: each.type for each in fields(Run)}
        values = {name: value for name, value in stored.items() if name in known}
        if not all(isinstance(value, known[name]) for name, value in values.items()):  # type: ignore[arg-type]
            raise TypeError("a field has the wrong type")
        return Run(**values)
    except OSError as error:
        raise RecordingError(
            f"{folder} is not a recording: {DESCRIPTION_FILE}: {error.strerror}. "
            "Give the folder that --out wrote."
        ) from None
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise RecordingError(f"{path} is damaged ({error}). Record the run again.") from None


def read_recording(folder: Path, run: Run) -> Recording:
    """A damaged checkpoint costs that checkpoint alone."""
    problems: list[str] = []

    def read(path: Path, size: int) -> bytes:
        try:
            with path.open("rb") as file:
                return file.read(min(size, path.stat().st_size))
        except OSError as error:
            raise RecordingError(error.strerror) from None

    heads: list[tuple[Vitals, Path]] = []
    for path in sorted(folder.glob("*.checkpoint")):
        try:
            heads.append((read_vitals(read(path, HEAD_BYTES)), path))
        except RecordingError as error:
            problems.append(f"Skipped {path.name}: {error}.")
    checkpoints = []
    for _, path in _spread(heads):
        try:
            beside = census_path(path)
            census = read_census(read(beside, _LARGEST_CHECKPOINT)) if beside.exists() else None
            checkpoints.append(Checkpoint(read(path, _LARGEST_CHECKPOINT), census))
        except RecordingError as error:
            problems.append(f"Skipped {path.name}: {error}.")
    return Recording(run, checkpoints, problems)


def _spread(heads: list[tuple[Vitals, Path]]) -> list[tuple[Vitals, Path]]:
    """Thin out the checkpoints that lie closest together, but keep the latest ones."""
    heads = list(heads)
    while len(heads) > _CHECKPOINTS_READ:
        del heads[most_crowded([vitals.seconds for vitals, _ in heads], keep_last=8)]
    return heads


def most_crowded(times: list[float], *, keep_last: int) -> int:
    """The index of the checkpoint whose loss would leave the smallest gap."""
    return min(range(1, len(times) - keep_last), key=lambda i: times[i + 1] - times[i - 1])
