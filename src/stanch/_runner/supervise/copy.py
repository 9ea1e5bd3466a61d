"""One start of the command, from its spawn until the last of its processes is gone."""

import os
import signal
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..._model.errors import StanchError
from ..._model.quantities import format_duration
from ..._system.sockets import tcp_sockets
from ..telemetry.subject import Subject
from ..watcher import Watcher
from .children import Children, describe_status
from .policy import Trigger, Vitals, lead_seconds, share_used
from .settings import LISTENER_PLACEHOLDER, Settings

# How long an idle keep-alive connection is waited for. Most servers and clients give up at 5 s.
_IDLE_SECONDS = 5.5
_EVIDENCE_SECONDS = 2
_EVIDENCE_STEPS = 20
_EXIT_SECONDS = 5
_OOM_SECONDS = 3
_ABANDON_SECONDS = 10


@dataclass
class _Leaving:
    signal: int
    idle_until: float
    evidence_until: float
    signal_at: float
    kill_at: float


class Copy:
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
        self._leaving: _Leaving | None = None
        self._is_signalled = False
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
        self.subject = Subject(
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
        return self._leaving is not None

    @property
    def says_it_is_ready(self) -> bool:
        """The probe has seen a server that it knows take to our socket."""
        return any(process.control.ready for process in self._watcher.processes)

    @property
    def has_connections(self) -> bool:
        """Any that it accepted from our socket."""
        return any(
            each.port == self._port and not each.is_listening for each in tcp_sockets(self.pids)
        )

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

    def drain(self, number: int = signal.SIGTERM) -> None:
        """Let it finish what it has, then send it the signal, and kill it at the deadline."""
        if self._leaving:
            return
        now, seconds = time.monotonic(), self._settings.drain_seconds
        self._leaving = _Leaving(
            number,
            idle_until=now + _IDLE_SECONDS,
            evidence_until=now + _EVIDENCE_SECONDS,
            signal_at=now + seconds - min(_EXIT_SECONDS, seconds / 4),
            kill_at=now + seconds,
        )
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
        elif self._leaving:
            self._see_out(self._leaving, now)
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

    def _see_out(self, leaving: _Leaving, now: float) -> None:
        for process in self._watcher.processes:
            process.control.draining = 1
        if now >= leaving.kill_at and not self.is_killed:
            self._say(
                f"{self.name} did not end within {format_duration(self._settings.drain_seconds)}, "
                "and was killed. Raise --drain-timeout if it needs longer."
            )
            self.kill()
        elif not self._is_signalled and (now >= leaving.signal_at or self._is_done(leaving, now)):
            self._is_signalled = True
            # Not its children: it may need them to finish, as with a tool server.
            self.child.signal(leaving.signal)

    def _is_done(self, leaving: _Leaving, now: float) -> bool:
        if self._watcher.is_capturing and now < leaving.evidence_until:
            return False
        if not self.says_it_is_ready:  # it does not know that it is draining
            return True
        if any(process.control.busy for process in self._watcher.processes):
            # A reply that began before the drain did not say `close`, so another request may follow.
            leaving.idle_until = now + _IDLE_SECONDS
            return False
        # Closing an idle connection races with the client's next request, so let the client do it.
        return now >= leaving.idle_until or not self.has_connections

    def _follow_exit(self, now: float) -> None:
        """Clear its leftovers: a shell that started the server dies on a signal, and passes none on."""
        if self._leftovers_until is None:  # it has only just exited
            surroundings, age = self._watcher.chronicle.surroundings, self._watcher.age
            self._met_oom_killer = surroundings.seconds_since_oom_kill(age) < _OOM_SECONDS
            self._leftovers_until = self._leaving.kill_at if self._leaving else now + _EXIT_SECONDS
            self.subject.tree.refresh()
            self.subject.tree.signal(signal.SIGTERM)
        elif now >= self._leftovers_until or self.is_killed:
            self.kill()

    def close(self) -> None:
        self._watcher.ended(self.child.status or 0)
        self._watcher.__exit__()
