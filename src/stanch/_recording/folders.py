"""The folder of a recording that is being made."""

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
from .._runner.capture.control_page import TEXT_BYTES
from .._system.memory import allowance
from .private_files import write_private

PACKAGE = Path(__file__).parent.parent

_CONTENTS = (
    "*.checkpoint",
    "*.census",
    "*.partial",
    "process-[0-9]*",
    JOURNAL_FILE,
    DESCRIPTION_FILE,
)
_LONGEST_PATH = TEXT_BYTES - 32


def describe(command: str, program: str, tolerance: int | None, pid: int | None = None) -> Run:
    """`pid` is a process that we did not start, which may be under another limit."""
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
    """Without `out`, it is temporary and goes when it is closed.

    A recording that `out` holds already is refused, unless `earlier` says how many to keep.
    """

    def __init__(self, run: Run, out: Path | None, earlier: int | None = None) -> None:
        self.run = run
        self._is_temporary = out is None
        self.path = _temporary_folder() if out is None else _empty_folder(out, earlier)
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


def _contents(folder: Path) -> list[Path]:
    """What belongs to the recording. The user may keep other files beside it."""
    return [path for pattern in _CONTENTS for path in folder.glob(pattern)]


def copy_recording(source: Path, target: Path) -> None:
    """Bring `target` up to date with a recording that is being made, as far as that is still there."""
    for pattern in (
        "*.checkpoint",
        "*.census",
        "process-[0-9]*/*.checkpoint",
        "process-[0-9]*/*.census",
    ):
        wanted = {path.relative_to(source) for path in source.glob(pattern)}
        present = {path.relative_to(target) for path in target.glob(pattern)}
        for name in wanted - present:
            _copy(source / name, target / name)
        # A launcher thins one at a time, so many missing at once means that it is clearing up.
        if len(present - wanted) < len(wanted) and (source / DESCRIPTION_FILE).exists():
            for name in present - wanted:
                (target / name).unlink()
    with suppress(RecordingError):
        if journal := read_journal(source):
            write_private(target / JOURNAL_FILE, replace(journal, is_closed=True).to_json())


def _copy(source: Path, target: Path) -> None:
    try:
        target.parent.mkdir(mode=0o700, exist_ok=True)
        with source.open("rb") as theirs, open(target, "wb", opener=_private) as ours:
            shutil.copyfileobj(theirs, ours)
    except FileNotFoundError:
        return
    except OSError as error:
        raise StanchError(
            f"Could not copy {source} to {target.parent}: {error.strerror}."
        ) from None


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _temporary_folder() -> Path:
    try:
        return Path(tempfile.mkdtemp(prefix="stanch-")).absolute()
    except OSError as error:
        raise StanchError(
            f"Could not make a temporary folder: {error.strerror}. Free some space, or use --out."
        ) from None


def _empty_folder(out: Path, earlier: int | None) -> Path:
    if len(os.fsencode(out.absolute())) > _LONGEST_PATH:
        raise UsageError(f"--out has a path of over {_LONGEST_PATH} bytes. Choose a shorter one.")
    try:
        out.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(out.glob("*.checkpoint")) or (out / DESCRIPTION_FILE).exists():
            if earlier is None or is_being_made(out):
                raise UsageError(
                    f"--out {out} holds a recording already. Remove it, or choose another folder."
                )
            _set_aside(out, earlier)
    except OSError as error:
        raise UsageError(f"--out {out}: {error.strerror}. Choose another folder.") from None
    return out.absolute()


def _set_aside(out: Path, earlier: int) -> None:
    """Into earlier-1, earlier-2 and so on, inside the folder, since that may be a mounted volume."""
    names = (path.name.removeprefix("earlier-") for path in out.glob("earlier-*"))
    numbers = sorted(int(name) for name in names if name.isascii() and name.isdigit())
    numbers.append(max(numbers, default=0) + 1)
    home = out / f"earlier-{numbers[-1]}"
    home.mkdir(mode=0o700)
    for path in _contents(out):
        path.rename(home / path.name)
    for number in numbers[: max(len(numbers) - earlier, 0)]:
        if (out / f"earlier-{number}" / DESCRIPTION_FILE).exists():
            shutil.rmtree(out / f"earlier-{number}")
