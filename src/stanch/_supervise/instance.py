"""One start of the command, from its spawn until the last of its processes is gone."""

import signal
from collections.abc import Callable
from dataclasses import dataclass

from .._metrics.instance_stats import InstanceStats
from .._model.quantities import format_duration
from .._runner.watch.watcher import Watcher
from .._system.sockets import tcp_sockets
from .._system.traffic import traffic_of
from .children import Child, describe_status
from .draining import EXIT_SECONDS, Drain
from .policy import InstanceVitals, Trigger, lead_seconds, share_used
from .settings import Settings

_LAST_CAPTURE_SECONDS = 2
_CHECKPOINTS_PER_LIFE = 20
_CALM_BYTES_PER_SECOND = 1 << 20
_CALM_SECONDS_TO_LIMIT = 15
_OOM_SECONDS = 3
_ABANDON_SECONDS = 10


@dataclass(eq=False)
class Instance:
    name: str
    child: Child
    watcher: Watcher
    stats: InstanceStats
    _settings: Settings
    _port: int | None
    _say: Callable[[str], None]
    _clock: Callable[[], float]

    trigger: Trigger | None = None
    """The limit or the SIGHUP for which the supervisor stopped this instance, if it did."""
    ready_at: float | None = None
    peak_bytes: int = 0
    is_killed: bool = False
    _start_bytes: int = 0
    _checkpoint_step: int = 0
    _drain: Drain | None = None
    _stop_signal: int | None = None
    """The signal to send once the instance has drained, or None after it has been sent."""
    _capture_until: float = 0
    _leftovers_until: float | None = None
    _met_oom_killer: bool = False

    @property
    def pids(self) -> list[int]:
        return self.stats.tree.pids

    @property
    def has_exited(self) -> bool:
        return self.child.status is not None

    @property
    def is_gone(self) -> bool:
        """Whether all its processes have ended. We give up on any that SIGKILL cannot end."""
        if self._leftovers_until is None:
            return False
        return not self.pids or self._clock() > self._leftovers_until + _ABANDON_SECONDS

    @property
    def is_draining(self) -> bool:
        return self._drain is not None

    @property
    def probe_reports_ready(self) -> bool:
        """Whether the probe has seen a server begin to accept on the supervisor's socket."""
        return any(process.control.ready for process in self.watcher.processes)

    @property
    def connections(self) -> set[int]:
        """The inodes of its connections on the --listen port, or else on any port it listens on."""
        sockets = tcp_sockets(self.pids)
        ports = {self._port} if self._port else {each.port for each in sockets if each.is_listening}
        return {each.inode for each in sockets if each.port in ports and not each.is_listening}

    @property
    def was_oom_killed(self) -> bool:
        """Whether the instance failed right after an OOM kill, which may have hit only a child."""
        return self._met_oom_killer and bool(self.child.status) and not self.is_killed

    @property
    def how_it_ended(self) -> str:
        """A phrase to follow the name in a message, such as "exited with status 3"."""
        status = self.child.status or 0
        how = describe_status(status)
        if not self.was_oom_killed:
            return how
        if status in (-signal.SIGKILL, 128 + signal.SIGKILL):
            return "was OOM-killed"
        return f"{how} after the OOM killer struck"

    @property
    def is_calm(self) -> bool:
        """Whether its memory may go unmeasured for a while."""
        rate = self.stats.history.burst_bytes_per_second()
        limit = self._settings.limits.memory_bytes
        if self._settings.recording.is_always_on and limit:
            return self.stats.resident_bytes + rate * _CALM_SECONDS_TO_LIMIT < limit
        return self._settings.recording.is_always_on or rate < _CALM_BYTES_PER_SECOND

    def mark_ready(self, start_bytes: int) -> None:
        self.ready_at = self._clock()
        self._start_bytes = start_bytes
        self.stats.history.clear()  # Growth during start-up must not count towards a forecast.

    def vitals(self) -> InstanceVitals:
        stats = self.stats
        ready_at = self.ready_at or stats.started_at
        start_seconds = ready_at - stats.started_at
        # When always on, measurements may lie two seconds apart, and a rate needs four of them.
        least_seconds = 8 if self._settings.recording.is_always_on else 2
        window_seconds = max(lead_seconds(start_seconds) / 2, least_seconds)
        return InstanceVitals(
            resident_bytes=stats.resident_bytes,
            bytes_per_second=stats.history.bytes_per_second(window_seconds),
            burst_bytes_per_second=stats.history.burst_bytes_per_second(),
            leaked_bytes=stats.analysis.leaked_bytes if stats.analysis else 0,
            units=self.watcher.units,
            age_seconds=self._clock() - ready_at,
            start_bytes=self._start_bytes,
            start_seconds=start_seconds,
        )

    def drain(self, number: int = signal.SIGTERM, *, is_urgent: bool = False) -> None:
        """Let the instance finish its work, then send signal `number`, and kill it if it stays.

        A server that the probe has no hooks for takes on more work until it gets the signal. If
        memory is running out (`is_urgent`), such a server therefore gets the signal at once.
        """
        if self._drain:
            return
        now = self._clock()
        self._drain = Drain(
            now,
            self._settings.drain_seconds,
            is_cooperative=self.probe_reports_ready,
            may_wait=self._settings.is_service and not is_urgent,
        )
        self._stop_signal, self._capture_until = number, now + _LAST_CAPTURE_SECONDS
        self.tend()

    def kill(self) -> None:
        self.is_killed = self.is_killed or not self.has_exited
        self.child.signal(signal.SIGKILL, group=True)
        self.stats.tree.signal(signal.SIGKILL)

    def tend(self) -> None:
        """Measure the instance, and advance its drain or clean-up. The loop calls this often."""
        now = self._clock()
        self.stats.measure()
        self.peak_bytes = max(self.peak_bytes, self.stats.resident_bytes)
        self.watcher.tend()
        if self.has_exited:
            self._end_leftovers(now)
        elif self._drain:
            self._advance_drain(self._drain, now)
        elif self.ready_at or not self._settings.is_service:
            self._checkpoint_along_the_way()

    def _checkpoint_along_the_way(self) -> None:
        """Take checkpoints at even steps towards a limit, so even a short life gets a verdict."""
        limits = self._settings.limits
        share = share_used(limits, self.vitals())
        step = int(share * _CHECKPOINTS_PER_LIFE)
        if step > self._checkpoint_step:
            self._checkpoint_step = step
            self.watcher.note_step_to_limit(share)
        if limits.leaked_bytes:
            self.stats.analyse_if_due(is_needed=True)

    def _advance_drain(self, drain: Drain, now: float) -> None:
        for process in self.watcher.processes:
            process.control.draining = 1
        if self._stop_signal is not None:
            if self._is_time_to_signal(drain, now):
                # Signal only the main process, which may need its children to finish its work.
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
        is_busy = any(process.control.busy for process in self.watcher.processes)
        drain.observe(now, traffic_of(self.connections), is_busy=is_busy)
        if now < drain.deadline:
            is_capturing = self.watcher.is_capturing and now < self._capture_until
            return drain.is_done and not is_capturing
        if drain.has_work:
            self._say(
                f"{self.name} has not drained in {format_duration(self._settings.drain_seconds)}, "
                "and is being stopped. Raise --drain-timeout if it needs longer."
            )
        return True

    def _end_leftovers(self, now: float) -> None:
        """Terminate, and later kill, the processes that outlive the main one.

        A shell that started the server dies on a signal without passing that signal on.
        """
        if self._leftovers_until is None:  # This is the first call since the exit.
            cgroup, age = self.watcher.journal.cgroup_sampler, self.watcher.age
            self._met_oom_killer = cgroup.seconds_since_oom_kill(age) < _OOM_SECONDS
            self._leftovers_until = self._drain.kill_at if self._drain else now + EXIT_SECONDS
            self.stats.tree.refresh()
            self.stats.tree.signal(signal.SIGTERM)
        elif now >= self._leftovers_until or self.is_killed:
            self.kill()

    def close(self) -> None:
        self.watcher.ended(self.child.status or 0)
        self.watcher.__exit__()
