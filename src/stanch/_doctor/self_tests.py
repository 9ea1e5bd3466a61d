"""Find out whether capture and attach work here by trying them on small programs of our own.

Seccomp, gVisor, Yama and read-only folders can each prevent them, and only a trial shows that.
"""

import select
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .._model.errors import StanchError
from .._model.health import Result, Status
from .._runner.attach.injector import can_inject_without_gdb
from .._runner.check.checker import CheckOptions, check
from .._runner.check.target import parse_target
from .._runner.launch.python_requirements import require_core, require_supported

_UNITS = 24
_TIMEOUT_SECONDS = 30

_LEAKING_MODULE = "kept = []\ndef step():\n    kept.append(bytes(20_000))\n"
_HELPERS = Path(__file__).parents[1] / "_helpers"
_REMOTE_EXEC = "import sys; sys.remote_exec(int(sys.argv[1]), sys.argv[2])"


def try_capture(python: str) -> Result:
    require_core()
    require_supported(python, python)
    with tempfile.TemporaryDirectory(prefix="stanch-doctor-") as folder:
        path = Path(folder, "stanch_trial.py")
        path.write_text(_LEAKING_MODULE)
        options = CheckOptions(python, _UNITS, timeout_seconds=_TIMEOUT_SECONDS)
        outcome = check(parse_target(f"{path}:step"), options, lambda done, total: None)
    if outcome.failure:
        raise outcome.failure
    report = outcome.report
    details: dict[str, object] = {"checkpoints": report.checkpoints}
    if not any(each.holder == "stanch_trial.kept" for each in report.findings):
        summary = " ".join(["A trial did not find the leak that was planted in it.", *report.notes])
        return Result(Status.FAILED, summary, details=details)
    summary = f"A trial took {report.checkpoints} checkpoints and found the leak planted in it."
    status = Status.WARNING if report.notes else Status.OK
    return Result(status, " ".join([summary, *report.notes]), details=details)


def try_attach(python: str) -> Result:
    """Try each way of attaching. If reading fails, only warn, since `stanch run` works without."""
    try:
        require_core()
        require_supported(python, python)
    except StanchError:
        return Result(Status.SKIPPED, "Attaching needs the C core and a supported Python.")
    with _idle_process(python) as target:
        refusal = _error_of(_HELPERS / "ptrace_process.py", target.pid)
        has_remote_exec = can_inject_without_gdb(target.pid)
        unreadable = _error_of("-m", "stanch", "heap", target.pid)
    routes = {
        "control_socket": True,
        "outside": not unreadable,
        "remote_exec": not refusal and has_remote_exec and _remote_exec_works(python),
        "gdb": not refusal and shutil.which("gdb") is not None,
    }
    details: dict[str, object] = {"ptrace": not refusal, "routes": routes}
    probed = "programs under stanch run or stanch.start()"
    if unreadable:
        summary = f"Works only for {probed}, since a trial process could not be read."
        return Result(Status.WARNING, summary, unreadable.removeprefix("stanch: "), details)
    works = f"Works for {probed}, and reads others from outside."
    if routes["remote_exec"] or routes["gdb"]:
        how = "sys.remote_exec" if routes["remote_exec"] else "gdb"
        return Result(Status.OK, f"{works} --inject works through {how}.", details=details)
    if refusal:
        why = f"ptrace is refused ({refusal})"
    elif has_remote_exec:
        why = "sys.remote_exec does not work and gdb is not installed"
    else:
        why = "gdb is not installed"
    return Result(Status.OK, f"{works} --inject does not work, since {why}.", details=details)


@contextmanager
def _idle_process(python: str) -> Iterator["subprocess.Popen[bytes]"]:
    with subprocess.Popen(
        [python, "-P", "-S", _HELPERS / "idle_process.py"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        bufsize=0,
    ) as process:
        try:
            if not _prints_a_line(process):
                raise StanchError(f"{python} did not start.")
            yield process
        finally:
            process.kill()


def _prints_a_line(process: "subprocess.Popen[bytes]") -> bool:
    pipe = process.stdout
    return bool(pipe and select.select([pipe], [], [], _TIMEOUT_SECONDS)[0] and pipe.readline())


def _error_of(*arguments: object) -> str | None:
    """Run our own Python with `arguments`, and return the last line of its stderr if it fails.

    This Python is a sibling of the process that it attaches to. A parent would be no fair trial,
    because Yama lets a parent trace a process that other processes may not.
    """
    answer = subprocess.run(
        [sys.executable, "-P", *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=_TIMEOUT_SECONDS,
        check=False,
    )
    lines = answer.stderr.decode(errors="replace").splitlines() or ["the attempt was killed"]
    return lines[-1] if answer.returncode else None


def _remote_exec_works(python: str) -> bool:
    with _idle_process(python) as target, tempfile.NamedTemporaryFile("w", suffix=".py") as script:
        script.write("print(flush=True)")
        script.flush()
        error = _error_of("-c", _REMOTE_EXEC, target.pid, script.name)
        return not error and _prints_a_line(target)
