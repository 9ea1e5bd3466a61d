"""Run the real Watcher on a fake clock, over processes that exist only as objects."""

import os
import socket
import time
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import pytest

from stanch._model.journal import read_journal
from stanch._model.recording import checkpoint_path
from stanch._runner.capture.control_page import open_control
from stanch._runner.watch.watcher import RecordingLimits, Watcher
from stanch._system.cgroup import Cgroup

TICK_SECONDS = 0.05
# Linux gives out no pid this large, so the watcher cannot reach a real process by mistake.
FIRST_PID = 2**22 + 1


class FakeProcess:
    """Plays both the probe, on the control page, and the kernel, as a `ProcessHandle`.

    A test may change any attribute between two calls of `Simulation.run`.
    """

    def __init__(
        self,
        pid,
        control,
        *,
        leak_per_second=0,
        units_per_second=20,
        capture_seconds=0,
        resident=10 << 20,
    ):
        self.pid, self.control = pid, control
        self.leak_per_second, self.units_per_second = leak_per_second, units_per_second
        self.capture_seconds = capture_seconds
        self.resident = resident
        self.outcome = 0
        """The errno with which its captures fail."""
        self.pauses = False
        self.is_running = self.has_probe = True
        self.attempts = []
        """When each capture began."""
        self._units = 0

    def is_alive(self):
        return self.is_running

    def resident_bytes(self):
        return self.resident

    def mapped_files(self):
        return ["/usr/bin/python3", "/memfd:stanch-0a"] if self.has_probe else ["/usr/bin/sleep"]

    @property
    def folder(self):
        return Path(os.fsdecode(self.control.folder))

    @property
    def stored(self):
        """The numbers of its checkpoints that are on the disk."""
        return sorted(int(path.stem) for path in self.folder.glob("*.checkpoint"))

    def attempts_after(self, seconds):
        return sum(each > seconds for each in self.attempts)

    def tick(self, now):
        control = self.control
        self.resident += round(self.leak_per_second * TICK_SECONDS)
        self._units += self.units_per_second * TICK_SECONDS
        control.units, control.waiting_ns = round(self._units), time.monotonic_ns()
        if control.started < control.requested and control.permit_until_ns:
            control.started = control.requested
            self.attempts.append(now)
        if control.finished < control.started and now >= self.attempts[-1] + self.capture_seconds:
            if not self.outcome:
                checkpoint_path(self.folder, control.started).write_bytes(bytes(1000))
            control.outcome, control.reached_bytes = self.outcome, self.resident
            control.capture_cpu_ns = round(self.capture_seconds * 1e9)
            control.was_in_place = self.pauses
            control.pause_ns = control.capture_cpu_ns * self.pauses
            control.finished = control.started


class Simulation:
    def __init__(self, folder, limits):
        self.now = 0.0
        self.warnings = []
        self._processes, self._pids = {}, count(FIRST_PID)
        self.watcher = Watcher(
            "run",
            "agent.py",
            folder / "recording",
            None,
            self.warnings.append,
            limits=limits,
            clock=lambda: self.now,
            open_process=self._processes.__getitem__,
        )
        self._oom_kills, self._events = 0, folder / "memory.events"
        sampler = self.watcher.journal.cgroup_sampler
        sampler._own, sampler._oom_kills = Cgroup(folder, is_v2=True), 0

    def start(self, role="", *, extra_page_bytes=0, **behaviour):
        """Announce a process at the watcher's socket. The first one is the program's main one."""
        control, descriptor = open_control()
        os.ftruncate(descriptor, os.fstat(descriptor).st_size + extra_page_bytes)
        control.message = role.encode()
        process = FakeProcess(next(self._pids), control, **behaviour)
        self._processes[process.pid] = process
        if len(self._processes) == 1:
            self.watcher.started(process.pid)
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
            connection.connect("\0" + self.watcher.control_socket.address)
            # The watcher believes the pid in a message that seems to come from its own process.
            socket.send_fds(connection, [b"probe %d" % process.pid], [descriptor])
        os.close(descriptor)
        self.watcher.tend()
        return process

    def run(self, seconds):
        for _ in range(round(seconds / TICK_SECONDS)):
            self.now += TICK_SECONDS
            for process in self._processes.values():
                if process.is_running and process.has_probe:
                    process.tick(self.now)
            self.watcher.tend()

    def oom_kill(self, process):
        process.is_running = False
        self._oom_kills += 1
        self._events.write_text(f"oom_kill {self._oom_kills}\n")

    def end(self, status=0):
        """End every process, and return the journal from the disk."""
        for process in self._processes.values():
            process.is_running, process.control.finished = False, process.control.started
        self.watcher.ended(status)
        return read_journal(self.watcher.folder)


@pytest.fixture
def simulate(tmp_path):
    """Return a function that makes a `Simulation` from the fields of `Limits`."""
    with ExitStack() as stack:

        def make(**limits):
            simulation = Simulation(tmp_path, RecordingLimits(**limits))
            stack.enter_context(simulation.watcher)
            return simulation

        yield make
