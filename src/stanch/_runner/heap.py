"""`stanch heap`: take one snapshot of a running process or a core file, from outside."""

import os
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path, PurePath

import psutil

from .._analysis.series.path_names import UNKNOWN_SCRIPT
from .._model.checkpoint import Tally
from .._model.errors import UsageError
from .._model.quantities import format_size
from .._model.recording import DESCRIPTION_FILE, LONGEST_FIELD, Run, checkpoint_path, read_recording
from .._model.report import Report
from .._recording.analyse_recording import analyse_recording
from .._recording.folders import Folder, describe
from .._recording.private_files import write_private
from .._system.memory import resident_bytes
from .._system.status import read_status
from .._system.this_process import volunteer_for_oom_kill
from .outside.core_source import CoreSource
from .outside.identity import identify
from .outside.pids import require_other_process
from .outside.process_source import ProcessSource
from .outside.reader import HeapReader
from .outside.source import EndedError, NotPythonError, Source, UnreadableError

Progress = Callable[[int], None]

_DESCENDANTS_TRIED = 32
_DESCENDANTS_LISTED = 4


def read_process(pid: int, out: Path | None, on_progress: Progress) -> Report:
    volunteer_for_oom_kill()
    with closing(_open_process(pid)) as source:
        program = os.path.basename((identify(pid).script or "").rstrip("/")) or f"process {pid}"
        run = replace(describe("heap", program, None, pid), pid=pid, warnings=_larger_workers(pid))
        return _read(source, run, out, on_progress)


def read_core(path: Path, root: Path | None, out: Path | None, on_progress: Progress) -> Report:
    volunteer_for_oom_kill()
    try:
        source = CoreSource(path, root)
    except UnreadableError as error:
        raise UsageError(str(error)) from None
    with closing(source):
        run = replace(
            describe("heap", f"core file {path.name}", None),
            memory_limit_bytes=None,
            limit_is_cgroup=False,
            is_preloaded=False,
            is_partial=bool(source.notes),
            warnings="\n".join(source.notes)[:LONGEST_FIELD],
        )
        return _read(source, run, out, on_progress)


def _read(source: Source, run: Run, out: Path | None, on_progress: Progress) -> Report:
    with closing(Folder(run, out)) as folder:
        try:
            with closing(HeapReader(source)) as reader:
                reader.read(checkpoint_path(folder.path, 1), on_progress)
        except BaseException:
            # Without this, the next attempt with the same --out would be refused.
            for path in (folder.path / DESCRIPTION_FILE, checkpoint_path(folder.path, 1)):
                with suppress(OSError):
                    path.unlink()
            raise
        if run.program.startswith(UNKNOWN_SCRIPT) and (script := _running_script(folder.path, run)):
            write_private(folder.path / DESCRIPTION_FILE, replace(run, program=script).to_json())
        return analyse_recording(folder.path).report


def _running_script(folder: Path, run: Run) -> str | None:
    """Return the name of the file whose top level is the outermost call of a thread, if one is."""
    for checkpoint in read_recording(folder, run).checkpoints:
        for _, number, _ in checkpoint.tallies(Tally.PARKED):
            calls = [each for each in checkpoint.stack(number) if each.file != "<frozen runpy>"]
            if calls and calls[-1].function == "<module>" and not calls[-1].file.startswith("<"):
                file = PurePath(calls[-1].file)
                return (file.parent.name if file.name == "__main__.py" else file.name)[:255]
    return None


def _open_process(pid: int) -> ProcessSource:
    missing = UsageError(f"There is no process {pid}. If it left a core file, give that to --core.")
    try:
        require_other_process(pid)
        if read_status(pid) is None:
            raise missing
        return ProcessSource(pid)
    except (EndedError, FileNotFoundError, ProcessLookupError):
        raise missing from None
    except NotPythonError as error:
        if pythons := _python_descendants(pid):
            raise UsageError(
                f"Process {pid} is not Python, but it started {_list(pythons)}. "
                f"Run stanch heap {pythons[0][1]}."
            ) from None
        raise UsageError(str(error)) from None
    except UnreadableError as error:
        raise UsageError(str(error)) from None


def _larger_workers(pid: int) -> str:
    """Return a warning if most of the program's memory may lie in other processes than this one."""
    workers = _python_descendants(pid)
    if sum(size for size, _ in workers) <= (resident_bytes(pid) or 0):
        return ""
    return (
        f"This is one process only. It started {_list(workers)}, with more memory in all than it "
        f"has itself. Run stanch heap {workers[0][1]}."
    )


def _python_descendants(pid: int) -> list[tuple[int, int]]:
    """Return the resident bytes and the pid of each, largest first."""
    try:
        pids = [each.pid for each in psutil.Process(pid).children(recursive=True)]
    except psutil.Error:
        return []
    sized = [(resident_bytes(each) or 0, each) for each in pids if each != os.getpid()]
    return [
        each for each in sorted(sized, reverse=True)[:_DESCENDANTS_TRIED] if _is_python(each[1])
    ]


def _is_python(pid: int) -> bool:
    status = read_status(pid)
    if status is None or status.is_capture:
        return False
    try:
        ProcessSource(pid).close()
    except (NotPythonError, EndedError):
        return False
    except UnreadableError:  # we may not read it, or it is a Python that stanch cannot read
        return status.name.startswith("python")
    return True


def _list(pythons: list[tuple[int, int]]) -> str:
    shown = [f"{pid} ({format_size(size)})" for size, pid in pythons[:_DESCENDANTS_LISTED]]
    more = " and more" if len(pythons) > _DESCENDANTS_LISTED else ""
    return f"the Python {'processes' if shown[1:] else 'process'} {', '.join(shown)}{more}"
