"""One start of the command, from its spawn until the last of its processes is gone."""

import os
import signal
import socket
import time
from collections.abc import Callable
from pathlib import Path

from .._metrics.instance_stats import InstanceStats
from .._model.errors import StanchError
from .._model.quantities import format_duration
from .._runner.watch.watcher import Watcher
from .._system.sockets import tcp_sockets
from .._system.traffic import traffic_of
from .children import Children, describe_status
from .draining import EXIT_SECONDS, Drain
from .policy import Trigger, Vitals, lead_seconds, share_used
from .settings import LISTENER_PLACEHOLDER, Settings

_EVIDENCE_SECONDS = 2
_EVIDENCE_STEPS = 20
_OOM_SECONDS = 3
_ABANDON_SECONDS = 10


class Instance:
    def __init__(
        self,
        name: str,
        folder: Path,
        settings: Settings,
        listener: socket.socket | None,
        children: Children,
        say: Callable[[str], None],
    ) -> None:
        self.name = name
        self.trigger: Trigger | None = None
        """Why we ended it, where a limit was the cause."""
        self.ready_at: float | None = None
        self.peak_bytes = 0
        self._settings = settings
        self._port = listener.getsockname()[1] if listener else None
        self._say = say
        self._start_bytes = 0
        self._evidence_step = 0
        self._drain: Drain | None = None
        self._stop_signal: int | None = None
        """What to send it once it has drained. None again when that has been sent."""
        self._evidence_until = 0.0
        self.is_killed = False
        self._leftovers_until: float | None = None
        self._met_oom_killer = False
        self._watcher = Watcher(
            "run", settings.program.title, folder, None, say, limits=settings.recording
        )
        mark = f"{os.getpid()}.{folder.name}"
        command, passing = list(settings.program.arguments), []
        environment = {**self._watcher.environment(), "STANCH_COPY": mark}
        if listener:
            number = listener.fileno()
            command = [word.replace(LISTENER_PLACEHOLDER, str(number)) for word in command]
            environment["STANCH_LISTEN_FD"] = str(number)
            environment["STANCH_LISTENER"] = str(os.fstat(number).st_ino)
            passing.append(number)
        try:
            self.child = children.start(command, environment, passing)
        except OSError as error:
            self._watcher.__exit__()
            raise StanchError(
                f"Could not start {command[0]}: {error.strerror}. Check that it runs by itself."
            ) from None
        self._watcher.started(self.child.pid)
        self.subject = InstanceStats(
            self._watcher, self.child.pid, f"STANCH_COPY={mark}", settings.limits.memory_bytes
        )

    @property
    def pids(self) -> list[int]:
        return self.subject.tree.pids

    @property
    def has_exited(self) -> bool:
        return self.child.status is not None

    @property
    def is_gone(self) -> bool:
        """A leftover that even SIGKILL does not end, as another user's, is not waited for."""
        if self._leftovers_until is None:
            return False
        return not self.pids or time.monotonic() > self._leftovers_until + _ABANDON_SECONDS

    @property
    def is_leaving(self) -> bool:
        return self._drain is not None

    @property
    def says_it_is_ready(self) -> bool:
        """The probe has seen a server that it knows take to our socket."""
        return any(process.control.ready for process in self._watcher.processes)

    @property
    def connections(self) -> set[int]:
        """The inodes of those that it accepted: from our socket, or else on its own ports."""
        sockets = tcp_sockets(self.pids)
        ports = {self._port} if self._port else {each.port for each in sockets if each.is_listening}
        return {each.inode for each in sockets if each.port in ports and not each.is_listening}

    @property
    def was_oom_killed(self) -> bool:
        """It failed just as the OOM killer struck in our cgroup. The victim may be its child."""
        return self._met_oom_killer and bool(self.child.status) and not self.is_killed

    @property
    def ending(self) -> str:
        """To follow its name."""
        status = self.child.status or 0
        how = describe_status(status)
        if not self.was_oom_killed:
            return how
        if status in (-signal.SIGKILL, 128 + signal.SIGKILL):
            return "was OOM-killed"
        return f"{how} after the OOM killer struck"

    def mark_ready(self, start_bytes: int) -> None:
        self.ready_at = time.monotonic()
        self._start_bytes = start_bytes
        self.subject.history.clear()  # starting up is not growth

    def vitals(self) -> Vitals:
        subject = self.subject
        ready_at = self.ready_at or subject.began
        start_seconds = ready_at - subject.began
        return Vitals(
            resident_bytes=subject.resident_bytes,
            bytes_per_second=subject.history.bytes_per_second(
                max(lead_seconds(start_seconds) / 2, 2)
            ),
            burst_bytes_per_second=subject.history.burst_bytes_per_second(),
            leaked_bytes=subject.analysis.leaked_bytes if subject.analysis else 0,
            units=self._watcher.units,
            age_seconds=time.monotonic() - ready_at,
            start_bytes=self._start_bytes,
            start_seconds=start_seconds,
        )

    def take_evidence(self) -> None:
        self._watcher.request_checkpoints()

    def drain(self, number: int = signal.SIGTERM, *, is_urgent: bool = False) -> None:
        """Let it finish what it has, then send it the signal, and kill it at the deadline.

        A server that the probe does not know takes on more work until it gets the signal. When
        memory is running out, which `is_urgent` says, such a server gets the signal at once.
        """
        if self._drain:
            return
        now, is_service = time.monotonic(), self._settings.retries is None
        self._drain = Drain(
            now,
            self._settings.drain_seconds,
            is_cooperative=self.says_it_is_ready,
            may_wait=is_service and not is_urgent,
        )
        self._stop_signal, self._evidence_until = number, now + _EVIDENCE_SECONDS
        self.tend()

    def kill(self) -> None:
        self.is_killed = self.is_killed or not self.has_exited
        self.child.signal(signal.SIGKILL, group=True)
        self.subject.tree.signal(signal.SIGKILL)

    def tend(self) -> None:
        now = time.monotonic()
        self.subject.measure()
        self.peak_bytes = max(self.peak_bytes, self.subject.resident_bytes)
        self._watcher.tend()
        if self.has_exited:
            self._follow_exit(now)
        elif self._drain:
            self._see_out(self._drain, now)
        elif self.ready_at or self._settings.retries is not None:
            self._gather_evidence()

    def _gather_evidence(self) -> None:
        """However short its life turns out to be, a verdict needs checkpoints all along it."""
        limits = self._settings.limits
        step = int(share_used(limits, self.vitals()) * _EVIDENCE_STEPS)
        if step > self._evidence_step:
            self._evidence_step = step
            self.take_evidence()
        if limits.leaked_bytes:
            self.subject.judge_if_due()

    def _see_out(self, drain: Drain, now: float) -> None:
        for process in self._watcher.processes:
            process.control.draining = 1
        if self._stop_signal is not None:
            if self._is_time_to_signal(drain, now):
                # Not its children: it may need them to finish, as with a tool server.
                self.child.signal(self._stop_signal)
                self._stop_signal = None
                drain.note_signal(now)
        elif now >= drain.kill_at and not self.is_killed:
            self._say(
                f"{self.name} did not end within {format_duration(self._settings.drain_seconds)}, "
                "and was killed. Raise --drain-timeout if it needs longer."
            )
            self.kill()

    def _is_time_to_signal(self, drain: Drain, now: float) -> bool:
        is_busy = any(process.control.busy for process in self._watcher.processes)
        drain.observe(now, traffic_of(self.connections), is_busy=is_busy)
        if now < drain.deadline:
            is_capturing = self._watcher.is_capturing and now < self._evidence_until
            return drain.is_done and not is_capturing
        if drain.has_work:
            self._say(
                f"{self.name} has not drained in {format_duration(self._settings.drain_seconds)}, "
                "and is being stopped. Raise --drain-timeout if it needs longer."
            )
        return True

    def _follow_exit(self, now: float) -> None:
        """Clear its leftovers: a shell that started the server dies on a signal, and passes none on."""
        if self._leftovers_until is None:  # it has only just exited
            surroundings, age = self._watcher.chronicle.surroundings, self._watcher.age
            self._met_oom_killer = surroundings.seconds_since_oom_kill(age) < _OOM_SECONDS
            self._leftovers_until = self._drain.kill_at if self._drain else now + EXIT_SECONDS
            self.subject.tree.refresh()
            self.subject.tree.signal(signal.SIGTERM)
        elif now >= self._leftovers_until or self.is_killed:
            self.kill()

    def close(self) -> None:
        self._watcher.ended(self.child.status or 0)
        self._watcher.__exit__()
