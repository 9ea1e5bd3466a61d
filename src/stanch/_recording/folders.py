"""Create, lock and copy the folder of a recording that is being made."""

import fcntl
import os
import shutil
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from .._model.errors import RecordingError, StanchError, UsageError
from .._model.journal import JOURNAL_FILE, read_journal
from .._model.recording import DESCRIPTION_FILE, Run
from .._model.stored_peak import PEAK_FILES
from .._system.memory import allowance
from .private_files import copy_private, write_private

PACKAGE = Path(__file__).parent.parent

# The control page has 3,072 bytes for a folder's path, and a worker's subfolder takes some of them.
LONGEST_PATH_BYTES = 3040

_CHECKPOINT_FILES = ("*.checkpoint", "*.census")
# What belongs to a recording. The user may keep other files in the same folder.
_CONTENTS = (
    *_CHECKPOINT_FILES,
    *PEAK_FILES,
    "*.partial",
    "process-[0-9]*",
    JOURNAL_FILE,
    DESCRIPTION_FILE,
)


def describe(command: str, program: str, tolerance: int | None, pid: int | None = None) -> Run:
    """Give `pid` for a program that we did not start, since its memory limit may not be ours."""
    memory = allowance(pid=pid)
    return Run(
        command=command,
        program=program,
        folder=os.getcwd(),
        probe_folder=str(PACKAGE),
        memory_limit_bytes=memory.limit_bytes if memory else None,
        limit_is_cgroup=bool(memory and memory.is_cgroup),
        tolerance_bytes=tolerance,
        is_preloaded=pid is None,
    )


class Folder:
    """The folder `out` or, without one, a temporary folder that `close` deletes.

    If `out` holds a recording already, that is an error, unless `earlier_kept` says how many earlier
    recordings to keep. The folder is locked until `close`, which is how `is_being_made` can tell.
    """

    def __init__(self, run: Run, out: Path | None, earlier_kept: int | None = None) -> None:
        self.run = run
        self._is_temporary = out is None
        self.path = _temporary_folder() if out is None else _empty_folder(out, earlier_kept)
        try:
            write_private(self.path / DESCRIPTION_FILE, run.to_json())
            self._lock = os.open(self.path / DESCRIPTION_FILE, os.O_RDONLY)
        except BaseException:
            self._remove_if_temporary()
            raise
        with suppress(OSError):  # not every file system has locks
            fcntl.flock(self._lock, fcntl.LOCK_EX)

    def close(self) -> None:
        os.close(self._lock)
        self._remove_if_temporary()

    def _remove_if_temporary(self) -> None:
        if self._is_temporary:
            shutil.rmtree(self.path, ignore_errors=True)


def is_being_made(folder: Path) -> bool:
    try:
        with (folder / DESCRIPTION_FILE).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def copy_recording(source: Path, target: Path) -> None:
    """Bring `target` up to date with `source`, a recording that may change or vanish meanwhile."""
    for pattern in (*_CHECKPOINT_FILES, *(f"process-[0-9]*/{each}" for each in _CHECKPOINT_FILES)):
        wanted = {path.relative_to(source) for path in source.glob(pattern)}
        present = {path.relative_to(target) for path in target.glob(pattern)}
        for name in wanted - present:
            _copy(source / name, target / name)
        # Repeat the launcher's thinning, which deletes one checkpoint at a time. If many are
        # missing at once, the launcher is deleting the whole recording, and our copies must stay.
        if len(present - wanted) < len(wanted) and (source / DESCRIPTION_FILE).exists():
            for name in present - wanted:
                (target / name).unlink()
    for path in [*source.glob("*.peak"), *source.glob("*.peak-heap")]:
        with suppress(FileNotFoundError):  # These files change, so compare their times.
            ours = target / path.name
            if not ours.exists() or ours.stat().st_mtime <= path.stat().st_ctime:
                _copy(path, ours)
    with suppress(RecordingError):
        if journal := read_journal(source):
            write_private(target / JOURNAL_FILE, replace(journal, is_closed=True).to_json())


def _copy(source: Path, target: Path) -> None:
    try:
        target.parent.mkdir(mode=0o700, exist_ok=True)
        with source.open("rb") as file:
            copy_private(file, target)
    except FileNotFoundError:
        return
    except OSError as error:
        raise StanchError(
            f"Could not copy {source} to {target.parent}: {error.strerror}."
        ) from None


def _temporary_folder() -> Path:
    try:
        return Path(tempfile.mkdtemp(prefix="stanch-")).absolute()
    except OSError as error:
        raise StanchError(
            f"Could not make a temporary folder: {error.strerror}. Free some space, or use --out."
        ) from None


def _empty_folder(out: Path, earlier_kept: int | None) -> Path:
    if len(os.fsencode(out.absolute())) > LONGEST_PATH_BYTES:
        raise UsageError(
            f"--out has a path of over {LONGEST_PATH_BYTES} bytes. Choose a shorter one."
        )
    try:
        out.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(out.glob("*.checkpoint")) or (out / DESCRIPTION_FILE).exists():
            if earlier_kept is None or is_being_made(out):
                raise UsageError(
                    f"--out {out} holds a recording already. Remove it, or choose another folder."
                )
            _set_aside(out, earlier_kept)
    except OSError as error:
        raise UsageError(f"--out {out}: {error.strerror}. Choose another folder.") from None
    return out.absolute()


def _set_aside(out: Path, earlier_kept: int) -> None:
    """Move the recording in `out` to a subfolder earlier-N, and keep the latest `earlier_kept`.

    `out` itself is not renamed, because it may be a mounted volume.
    """
    names = (path.name.removeprefix("earlier-") for path in out.glob("earlier-*"))
    numbers = sorted(int(name) for name in names if name.isascii() and name.isdigit())
    numbers.append(max(numbers, default=0) + 1)
    subfolder = out / f"earlier-{numbers[-1]}"
    subfolder.mkdir(mode=0o700)
    for path in [path for pattern in _CONTENTS for path in out.glob(pattern)]:
        path.rename(subfolder / path.name)
    for number in numbers[: max(len(numbers) - earlier_kept, 0)]:
        if (out / f"earlier-{number}" / DESCRIPTION_FILE).exists():
            shutil.rmtree(out / f"earlier-{number}")
