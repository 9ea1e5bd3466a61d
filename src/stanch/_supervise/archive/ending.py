"""How an instance ended, as stored beside its recording. docs/formats.md lists the fields."""

import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from ..._analysis.verdict.forecast import Ceiling
from ..._model.errors import RecordingError
from ..._model.recording import read_stored
from ..policy import Reason

FORMAT_VERSION = 1
ENDING_FILE = "ending.json"

_LARGEST_FILE_BYTES = 1 << 16
_LARGEST_SIZE = 2**62


@dataclass(frozen=True, kw_only=True)
class Ending:
    status: int | None = None
    oom_killed: bool = False
    trigger: str | None = None
    seconds: float | None = None
    units: int | None = None
    peak_resident_bytes: int | None = None
    max_memory_bytes: int | None = None

    @property
    def reached_a_limit(self) -> bool:
        return self.trigger not in (None, Reason.SIGNAL) or bool(self.oom_killed)

    @property
    def ceiling(self) -> Ceiling | None:
        match self.max_memory_bytes, self.peak_resident_bytes:
            case int(limit), int(used) if 0 < limit < _LARGEST_SIZE and 0 < used < _LARGEST_SIZE:
                return Ceiling(limit, used)
        return None

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, indent=2) + "\n"


def read_ending(folder: Path) -> Ending | None:
    """Return None if the file is missing or damaged, since the analysis can do without it."""
    try:
        stored = json.loads(read_stored(folder / ENDING_FILE, _LARGEST_FILE_BYTES))
        return Ending(
            **{each.name: stored[each.name] for each in fields(Ending) if each.name in stored}
        )
    except (OSError, RecordingError, ValueError, TypeError, RecursionError):
        return None
