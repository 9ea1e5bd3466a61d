"""`stanch attach`: diagnose a program that is running already.

If the program has a probe, its launcher's recording is copied. Otherwise its heap is read from outside,
or on request the probe is injected. Of a program that allows neither, only the size is followed.
"""

import math
import os
import shutil
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import filterfalse
from pathlib import Path

import psutil

from ..._analysis.series.trend import FEWEST_POINTS
from ..._model.errors import UsageError
from ..._model.quantities import format_duration
from ..._model.recording import read_run
from ..._model.report import Rate, Report
from ..._recording.analyse_recording import analyse_recording
from ..._recording.folders import Folder, copy_recording
from ..._system.status import ProcessHandle, require_right_to_inspect
from ..launch.python_requirements import SUPPORTED_VERSIONS
from ..outside.pids import require_other_process
from ..outside.source import NotPythonError, UnreadableError
from ..watch.control_socket import ask_launcher, launcher_address_of
from ..watch.watcher import Watcher
from .injector import Injector, can_inject_without_gdb, python_version, sees_our_files
from .outside_view import OutsideView

DEFAULT_SECONDS = 30

_MOST_PROCESSES = 8
_LONGEST_LOADING_SECONDS = 5
# Without --duration, a process that is slow to read is watched until it has this many checkpoints.
_WANTED_CHECKPOINTS = FEWEST_POINTS + 4
_LONGEST_SECONDS = 900
_OUTSIDE_SAMPLES = 40


@dataclass(frozen=True)
class AttachOptions:
    seconds: float | None = None
    inject: bool = False
    out: Path | None = None
    tolerance_bytes: int | None = None


def attach(pid: int, options: AttachOptions, say: Callable[[str], None]) -> Report:
    """Watch a process and its descendants. Ctrl-C ends that early, and still gives a report."""
    process, handle = _find(pid)
    family = [pid]
    with suppress(psutil.Error):
        family += [each.pid for each in process.children(recursive=True) if each.pid != os.getpid()]
    for address in dict.fromkeys(filter(None, map(launcher_address_of, family))):
        # A launcher answers "hurry" with its recording's folder, and 0 seconds changes nothing.
        if folder := ask_launcher(address, "hurry 0"):
            return _through_launcher(address, Path(os.fsdecode(folder)), options, say)
    return _with_own_watcher(process, handle, family, options, say)


def _find(pid: int) -> tuple[psutil.Process, ProcessHandle]:
    try:
        require_other_process(pid)
        process, handle = psutil.Process(pid), ProcessHandle(pid)
        if not handle.is_alive():
            raise psutil.NoSuchProcess(pid)
        require_right_to_inspect(pid)
    except (psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
        raise UsageError(
            f"There is no process {pid}. If it has ended, stanch report reads what --out recorded of it."
        ) from None
    except (psutil.AccessDenied, PermissionError):
        raise UsageError(
            f"Process {pid} is another user's, or is closed to inspection. Run stanch as that user or as root."
        ) from None
    return process, handle


def _through_launcher(
    address: str, theirs: Path, options: AttachOptions, say: Callable[[str], None]
) -> Report:
    """Report from a copy of the launcher's recording, which may be long enough already."""
    run = read_run(theirs)
    if options.tolerance_bytes is not None:
        run = replace(run, tolerance_bytes=options.tolerance_bytes)
    with closing(Folder(run, options.out)) as ours:
        copy_recording(theirs, ours.path)
        if (
            options.seconds is None
            and (report := analyse_recording(ours.path).report).growth is not None
        ):
            return report
        seconds = options.seconds or DEFAULT_SECONDS
        say(f"It has the probe. Watching for {format_duration(seconds)}; Ctrl-C stops sooner.")
        ask_launcher(address, f"hurry {math.ceil(seconds)}")
        deadline = time.monotonic() + seconds
        with suppress(KeyboardInterrupt):
            # Copy every second, because a temporary recording is deleted when its program ends.
            while (left := deadline - time.monotonic()) > 0 and theirs.exists():
                time.sleep(min(left, 1))
                copy_recording(theirs, ours.path)
        return analyse_recording(ours.path).report


def _with_own_watcher(
    process: psutil.Process,
    handle: ProcessHandle,
    family: list[int],
    options: AttachOptions,
    say: Callable[[str], None],
) -> Report:
    family = [family[0], *filterfalse(_is_resource_tracker, family[1:])]
    seconds = options.seconds or DEFAULT_SECONDS
    name = f"process {process.pid}"
    view = OutsideView(process)
    obstacle = None
    with Watcher(
        "attach", name, options.out, options.tolerance_bytes, say, external_pid=process.pid
    ) as watcher:
        with suppress(KeyboardInterrupt):
            if options.inject:
                _inject(watcher, family, min(seconds / 2, _LONGEST_LOADING_SECONDS))
            obstacle = _read_rest_from_outside(watcher, family)
            say(f"Watching {name} for {format_duration(seconds)}; Ctrl-C stops sooner.")
            _watch(watcher, handle, view, seconds)
            if options.seconds is None and handle.is_alive() and _needs_more(watcher):
                say("It is slow to read, so stanch goes on until it has enough for a verdict.")
                while handle.is_alive() and _needs_more(watcher) and watcher.age < _LONGEST_SECONDS:
                    watcher.hurry(seconds)
                    watcher.tend()
                    time.sleep(watcher.rest_seconds)
        if not watcher.probe_count:
            watcher.journal.note("outside", view.summary())
        has_ended = not handle.is_alive()
        if has_ended:
            watcher.journal.note(
                "ending", f"It ended after {format_duration(watcher.age)} of watching."
            )
        watcher.ended()
        report = analyse_recording(watcher.folder, journal=watcher.journal.latest).report
        if watcher.probe_count and has_ended and report.growth is None:
            return replace(
                report, reason="There were too few checkpoints for a verdict by its end."
            )
        if watcher.probe_count:
            return report
    growth = {"resident": "resident", "children": "childrens_resident"}
    return replace(
        report,
        reason=obstacle or "Watching ended before it had begun.",
        seconds=round(watcher.age, 3),
        resident_bytes=view.resident_bytes,
        growth={key: Rate(None, view.per_second(name)) for key, name in growth.items()},
    )


def _watch(watcher: Watcher, handle: ProcessHandle, view: OutsideView, seconds: float) -> None:
    watcher.hurry(seconds)
    end, next_sample_at = watcher.age + seconds, 0.0
    while watcher.age < end and handle.is_alive() and not _has_lost_sight(watcher):
        watcher.tend()
        if not watcher.probe_count and watcher.age >= next_sample_at:
            view.sample(watcher.age)
            next_sample_at = watcher.age + min(seconds / _OUTSIDE_SAMPLES, 5)
        time.sleep(watcher.rest_seconds)


def _has_lost_sight(watcher: Watcher) -> bool:
    """Whether none of the processes can be read any more, as after exec()."""
    processes = watcher.processes
    return bool(processes) and all(e.is_read_from_outside and not e.is_probe_on for e in processes)


def _needs_more(watcher: Watcher) -> bool:
    """Whether the largest process is being read with success, but has too few checkpoints so far."""
    largest = max(watcher.processes, key=lambda each: each.member.resident_bytes, default=None)
    return bool(
        largest
        and largest.is_probe_on
        and not largest.member.obstacle
        and largest.is_read_from_outside
        and len(largest.checkpoint_bytes) < _WANTED_CHECKPOINTS
    )


def _inject(watcher: Watcher, family: list[int], seconds: float) -> None:
    """Load the probe into the Pythons, wait for it for up to `seconds`, and note where that failed."""
    pythons = [pid for pid in family if python_version(pid) in SUPPORTED_VERSIONS][:_MOST_PROCESSES]
    if pythons and not sees_our_files(pythons[0]):
        watcher.journal.note(
            "files",
            f"Process {pythons[0]} could not be probed. It cannot see stanch's files or our /tmp, as in "
            "another container or under PrivateTmp. For the probe, run stanch attach in there, as with "
            f"nsenter --mount --target {pythons[0]}.",
        )
        return
    if pythons and not can_inject_without_gdb(pythons[0]) and not shutil.which("gdb"):
        raise UsageError(
            "--inject needs gdb, unless stanch and the program run on one version of Python, 3.14 or "
            "later. Install gdb, or leave --inject out."
        )
    with closing(Injector(watcher.control_socket.address)) as injector:
        for pid in pythons:
            injector.inject(pid)
            watcher.tend()
        end = watcher.age + seconds
        while watcher.probe_count < len(pythons) and watcher.age < end:
            watcher.tend()
            time.sleep(watcher.rest_seconds)
        for pid, cause in injector.obstacles().items():
            watcher.journal.note(f"probe {pid}", f"Process {pid} could not be probed. {cause}")


def _read_rest_from_outside(watcher: Watcher, family: list[int]) -> str | None:
    """Add the Pythons that have no probe. Returns why not, if that leaves nothing to watch."""
    probed = {each.pid for each in watcher.processes}
    obstacles = []
    for pid in filterfalse(probed.__contains__, family):
        try:
            if len(watcher.processes) < _MOST_PROCESSES:
                watcher.add_without_probe(pid)
            elif python_version(pid):
                watcher.journal.note(
                    "crowd", f"Only its first {_MOST_PROCESSES} Pythons were read."
                )
        except NotPythonError:
            continue
        except UnreadableError as error:
            obstacles.append(str(error))
    if not watcher.probe_count:
        return next(iter(obstacles), "It is not a Python program, so only its size was followed.")
    for obstacle in obstacles:
        watcher.journal.note(obstacle, obstacle)
    return None


def _is_resource_tracker(pid: int) -> bool:
    """Whether this is multiprocessing's helper, which only sleeps until the program ends."""
    with suppress(psutil.Error):
        return any("multiprocessing.resource_tracker" in e for e in psutil.Process(pid).cmdline())
    return False
