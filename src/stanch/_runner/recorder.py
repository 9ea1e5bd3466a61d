"""Own a recording while it is made: its folder, its control page and its captures."""

import errno
import os
import re
import shutil
import signal
import tempfile
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from types import TracebackType

from .._analysis.diagnose import diagnose
from .._model.errors import StanchError, UsageError
from .._model.quantities import format_size
from .._model.recording import (
    DESCRIPTION_FILE,
    Run,
    census_path,
    checkpoint_path,
    read_recording,
)
from .._model.report import Report
from .._system.memory import allowance, resident_bytes
from .._system.processes import adopt_orphans, take_census
from .control import open_control
from .files import write_private
from .sources import read_line

PACKAGE = Path(__file__).parent.parent
BOOT_FOLDER = PACKAGE / "_probe" / "boot"

_WATCHDOG_SECONDS = 20
_WATCHDOG_SECONDS_PER_GIB = 30


class Recorder:
    """Without `out`, the folder is temporary and goes when this closes."""

    def __init__(self, command: str, program: str, out: Path | None, tolerance: int | None) -> None:
        memory = allowance()
        self.run = Run(
            command=command,
            program=program,
            folder=os.getcwd(),
            probe_folder=str(PACKAGE),
            memory_limit_bytes=memory.limit_bytes if memory else None,
            limit_is_cgroup=bool(memory and memory.is_cgroup),
            tolerance_bytes=tolerance,
        )
        self._is_temporary = out is None
        self.folder = _temporary_folder() if out is None else _empty_folder(out)
        if out is not None:
            write_private(self.folder / DESCRIPTION_FILE, self.run.to_json())
        self.control, descriptor = open_control()
        self.descriptors = [descriptor]
        self.helpers: list[int] = []
        adopt_orphans()
        self.notes: list[str] = []

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        at: TracebackType | None,
    ) -> None:
        for descriptor in self.descriptors:
            os.close(descriptor)
        if self._is_temporary:
            shutil.rmtree(self.folder, ignore_errors=True)

    def environment(self, *, boot_on_path: bool) -> dict[str, str]:
        """For the program, which must also inherit `descriptors`. The probe undoes all of this."""
        environment = {
            **os.environ,
            "STANCH_CONTROL": str(self.descriptors[0]),
            "STANCH_RECORDING": str(self.folder),
        }

        def extend(name: str, *parts: str | None) -> None:
            environment[f"STANCH_{name}"] = f"={os.environ[name]}" if name in os.environ else ""
            environment[name] = os.pathsep.join(filter(None, parts))

        if boot_on_path:
            extend("PYTHONPATH", str(BOOT_FOLDER), os.environ.get("PYTHONPATH"))
        if spec := find_spec("stanch._native._shim"):
            shim = spec.origin or ""
            if re.search(r"[\s:$]", shim):  # LD_PRELOAD has no way to quote these
                self.descriptors.append(os.open(shim, os.O_RDONLY))
                environment["STANCH_SHIM"] = str(self.descriptors[-1])
                shim = f"/proc/self/fd/{self.descriptors[-1]}"
            # Last, so that an allocator or a sanitizer of the user's stays in charge.
            extend("LD_PRELOAD", os.environ.get("LD_PRELOAD"), shim)
        return environment

    @property
    def is_capturing(self) -> bool:
        return self.control.finished < self.control.requested

    def request(self, pid: int) -> bool:
        """Ask for a checkpoint, unless taking it could get the program killed."""
        resident = resident_bytes(pid) or 0
        # The walk's tables, the copied page tables, and pages that the host changes meanwhile.
        needed = max(resident // 5, self.control.capture_bytes * 3 // 2) + (4 << 20)
        memory = allowance()
        if memory and memory.free_bytes < needed:
            if not any(note.startswith("Skipped checkpoints") for note in self.notes):
                self.notes.append(
                    f"Skipped checkpoints: one needs about {format_size(needed)}, but only "
                    f"{format_size(memory.free_bytes)} of memory was left. Raise the limit to see more."
                )
            return False
        self.control.watchdog_seconds = _WATCHDOG_SECONDS + (
            resident * _WATCHDOG_SECONDS_PER_GIB >> 30
        )
        if census := take_census(pid, self.helpers):
            with suppress(StanchError):  # the capture meets the same full disk, and reports it
                write_private(
                    census_path(checkpoint_path(self.folder, self.control.requested + 1)),
                    census.to_json(),
                )
        self.control.requested += 1
        return True

    def failure(self) -> str | None:
        """Why the last capture left no checkpoint."""
        outcome = self.control.outcome
        if outcome in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return (
                f"Could not write a checkpoint to {self.folder}: {os.strerror(outcome)}. "
                "Free some space, or put the recording elsewhere with --out."
            )
        if outcome == errno.ETIMEDOUT:
            return f"A capture took over {self.control.watchdog_seconds} s and was ended."
        if outcome < 0:
            return f"A capture was ended by {signal_name(-outcome)}."
        return f"A capture into {self.folder} failed: {os.strerror(outcome)}." if outcome else None

    def discard(self, number: int) -> None:
        path = checkpoint_path(self.folder, number)
        for file in (path, census_path(path)):
            file.unlink(missing_ok=True)

    def report(self) -> Report:
        report = diagnose(read_recording(self.folder, self.run), read_line)
        return replace(report, units=self.control.units or None, notes=report.notes + self.notes)


def signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"


def _temporary_folder() -> Path:
    try:
        return Path(tempfile.mkdtemp(prefix="stanch-")).absolute()
    except OSError as error:
        raise StanchError(
            f"Could not make a temporary folder: {error.strerror}. Free some space, or use --out."
        ) from None


def _empty_folder(out: Path) -> Path:
    try:
        out.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(out.glob("*.checkpoint")) or (out / DESCRIPTION_FILE).exists():
            raise UsageError(
                f"--out {out} holds a recording already. Remove it, or choose another folder."
            )
    except OSError as error:
        raise UsageError(f"--out {out}: {error.strerror}. Choose another folder.") from None
    return out.absolute()
