"""The process in which `stanch check` calls its target."""

import os
import re
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from ..._model.errors import StanchError
from ..._model.quantities import format_duration
from ..._probe.environment import BOOT_SCRIPT
from ..._system.processes import die_with_parent, kill_descendants, reap_orphans
from ..._system.signals import signal_name
from .recorder import Recorder
from .target import Target, TargetError, explain

IF_OUT_OF_MEMORY = " If memory ran out, use fewer --units."

_TAIL_BYTES = 4096
_TAIL_LINES = 12
_POLL_SECONDS = 0.002
_EXIT_GRACE_SECONDS = 3
_IMPORT_TIMEOUT_FACTOR = 5
_FRAME = re.compile(r'File "(.+)", line (\d+) in (\S+)')


class TargetProcess:
    """Runs the target in its own process group, which Ctrl-C does not reach and `close` kills."""

    def __init__(
        self, target: Target, python: str, recorder: Recorder, timeout: float, show_output: bool
    ) -> None:
        self._target = target
        self._control = recorder.control
        self._timeout = timeout
        self._show_output = show_output
        self._tail = b""
        self._process = subprocess.Popen(
            [
                python,
                BOOT_SCRIPT,
                "file" if target.is_file else "module",
                target.location,
                target.function,
            ],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=recorder.environment(),
            pass_fds=[recorder.descriptor],
            start_new_session=True,
            preexec_fn=die_with_parent,
        )
        assert self._process.stdout is not None
        self._output = [self._process.stdout.fileno()]
        self.pid = self._process.pid

    def wait_until_imported(self) -> None:
        deadline = time.monotonic() + self._timeout * _IMPORT_TIMEOUT_FACTOR
        while not self._control.ready:
            self._poll()
            if time.monotonic() > deadline:
                raise self._hung(
                    f"Importing {self._target.location}",
                    self._timeout * _IMPORT_TIMEOUT_FACTOR,
                    'If it starts a server or a loop, put that under `if __name__ == "__main__":`; '
                    "if it is only slow, raise --timeout.",
                )

    def call_until(self, goal: int, progress: Callable[[int], None]) -> None:
        self._control.call_goal = goal
        done, since = self._control.units, time.monotonic()
        while done < goal:
            self._poll()
            if self._control.units != done:
                done, since = self._control.units, time.monotonic()
                progress(done)
            elif time.monotonic() - since > self._timeout:
                advice = "It must return after one request; if it is only slow, raise --timeout."
                raise self._hung(f"Call {done + 1:,} of {self._target}", self._timeout, advice)

    def wait_for_capture(self, is_over: Callable[[], bool]) -> None:
        began = time.monotonic()
        while not is_over():
            self._poll()
            allowed = self._control.watchdog_seconds + self._timeout
            if time.monotonic() > began + allowed:
                raise self._hung("A checkpoint", allowed, "Another thread may be holding the GIL.")

    def close(self, *, gently: bool) -> None:
        """Kill the process and its children. With `gently`, first give it time for its exit handlers."""
        self._control.probe_off = 1
        try:
            deadline = time.monotonic() + _EXIT_GRACE_SECONDS * gently
            while self._is_alive() and time.monotonic() < deadline:
                self._read_output()
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
            with self._process:
                self._process.wait()
            kill_descendants()

    def _is_alive(self) -> bool:
        return self._process.poll() is None

    def _read_output(self) -> bool:
        if not select.select(self._output, [], [], _POLL_SECONDS)[0]:
            return False
        chunk = os.read(self._output[0], 1 << 16)
        if not chunk:
            self._output = []
        elif self._show_output:
            sys.stderr.write(chunk.decode(errors="replace"))
        self._tail = (self._tail + chunk)[-_TAIL_BYTES:]
        return bool(chunk)

    def _poll(self) -> None:
        self._read_output()
        reap_orphans(but=[self.pid])
        is_alive = self._is_alive()
        if error := explain(self._target, self._control.fields, self._control.units + 1):
            raise error
        if not is_alive:
            raise self._died()

    def _died(self) -> StanchError:
        for _ in range(64):
            if not self._read_output():
                break
        status = self._process.returncode
        call = self._control.units + 1
        when = f"in call {call:,}" if self._control.ready else "while it was imported"
        if status == -signal.SIGKILL:
            what = f"was killed by SIGKILL {when}.{IF_OUT_OF_MEMORY}"
        elif status < 0:
            what = f"was killed by {signal_name(-status)} {when}. Run it without stanch to see why."
        else:
            what = f"ended its process with status {status} {when}. It must return instead."
        lines = self._tail.decode(errors="replace").strip().splitlines()[-_TAIL_LINES:]
        return TargetError(f"{self._target} {what}", "" if self._show_output else "\n".join(lines))

    def _hung(self, what: str, seconds: float, advice: str) -> StanchError:
        return TargetError(
            f"{what} did not end within {format_duration(seconds)}{self._where()}. {advice}"
        )

    def _where(self) -> str:
        """Say where the user's code is stuck. The probe prints its stack when it gets SIGRTMAX - 1."""
        if not self._control.attached:
            return ""
        self._tail, self._show_output = b"", False
        self._process.send_signal(signal.SIGRTMAX - 1)
        deadline = time.monotonic() + 0.3
        while time.monotonic() < deadline:
            self._read_output()
        here = os.path.join(os.getcwd(), "")
        for file, line, function in _FRAME.findall(self._tail.decode(errors="replace")):
            if file.startswith(here) and "-packages/" not in file and "/_probe/" not in file:
                return f"; it was at {file.removeprefix(here)}:{line} in {function}"
        return ""
