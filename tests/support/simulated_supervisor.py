"""Run the real supervisor on a fake clock, with stand-ins for the processes that it starts.

The loop, Service, Job, Instance, readiness, drains and the archive are the real ones. Time passes
only when the supervisor sleeps, so ten minutes of policy take about a second.
"""

import os
import signal
import socket
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import count
from math import inf
from types import SimpleNamespace

from stanch._metrics.exporter import Exporter
from stanch._metrics.instance_stats import InstanceStats
from stanch._metrics.settings import Telemetry
from stanch._model.errors import StanchError
from stanch._runner.launch.programs import Program
from stanch._runner.watch.watcher import RecordingLimits
from stanch._supervise.archive.writer import Archive
from stanch._supervise.instances import Instances
from stanch._supervise.job import Job
from stanch._supervise.policy import RecycleLimits
from stanch._supervise.service import Service
from stanch._supervise.settings import Settings
from stanch._supervise.supervisor import Supervisor
from stanch._system.memory import Allowance

MB = 1_000_000

_BOOT_SECONDS = 1000  # Like time.monotonic, the clock does not start at zero.
_PIDS = count(5_000_000)  # Linux has no PID this high, so /proc shows nothing for them.


@dataclass(frozen=True, kw_only=True)
class Behaviour:
    """What one start of the command does. Times are seconds since that start."""

    accepts_at: float = 1
    """When the probe sees it accept on the supervisor's socket, if there is one."""
    exits_at: float = inf
    status: int = 0
    busy_until: float = 0
    status_on_stop: int | None = -signal.SIGTERM
    """How it exits on a stop signal. With None it ignores the signal."""
    size: Callable[[float], float] = lambda age: 10 * MB
    units_per_second: float = 0
    is_oom_killed: bool = False
    cannot_start: bool = False
    has_probe: bool = False


class FakeProcess:
    """Stands in for a child, for its process tree, and for the control page of its probe."""

    imports = 0

    def __init__(self, run, behaviour):
        self.pid = next(_PIDS)
        self.behaviour = behaviour
        self.started_at, self.ended_at, self.status = run.now, None, None
        self.signals = {}
        """When each signal first reached it."""
        self._run = run

    @property
    def age(self):
        return self._run.now - self.started_at

    @property
    def pids(self):
        return [self.pid] if self.status is None else []

    @property
    def ready(self):
        return self._run.listens and self.age >= self.behaviour.accepts_at

    @property
    def busy(self):
        return self.age < self.behaviour.busy_until

    def resident_bytes(self, cpu_share=None):
        return round(self.behaviour.size(self.age))

    def signal(self, number, group=False):
        if self.status is None:
            self.signals.setdefault(number, self._run.now)

    def refresh(self):
        pass

    def reap(self):
        if self.status is not None:
            return
        if signal.SIGKILL in self.signals:
            self.status = -signal.SIGKILL
        elif self.age >= self.behaviour.exits_at:
            self.status = self.behaviour.status
        elif self.signals.keys() & {signal.SIGTERM, signal.SIGINT}:
            self.status = self.behaviour.status_on_stop
        if self.status is not None:
            self.ended_at = self._run.now


class _FakeWatcher:
    age = 0
    is_capturing = False
    rest_seconds = 1
    always_on_share = None
    capture_count = news_count = 0

    def __init__(self, process, folder):
        self.folder = folder
        self.probe_count = int(process.behaviour.has_probe)
        self.processes = [SimpleNamespace(control=process)]
        self._process = process
        since_kill = 0 if process.behaviour.is_oom_killed else inf
        sampler = SimpleNamespace(seconds_since_oom_kill=lambda age: since_kill)
        self.journal = SimpleNamespace(cgroup_sampler=sampler)

    @property
    def units(self):
        return int(self._process.age * self._process.behaviour.units_per_second)

    def _do_nothing(self, *arguments):
        pass

    tend = request_checkpoints = note_step_to_limit = ended = __exit__ = _do_nothing


class _FakeChildren:
    def __init__(self, run, signals, ready_cmd):
        self._run = run
        self._signals = sorted(signals.items())
        self._ready_cmd = ready_cmd
        self._helpers = []

    def wait(self, seconds):
        self._run.now += seconds
        assert self._run.now < 3600, f"the supervisor never ended:\n{self._run.log}"
        for process in (*self._run.processes, *self._helpers):
            process.reap()
        if self._signals and self._signals[0][0] <= self._run.now:
            return self._signals.pop(0)[1]
        return None

    def start_helper(self, command, variables, output):
        os.write(output, b"the check's output")
        self._helpers = [FakeProcess(self._run, self._ready_cmd)]
        return self._helpers[0]

    def guard(self, pids):
        pass


@dataclass
class Run:
    """What happened. Times are seconds since the supervisor started."""

    listens: bool
    now: float = 0
    status: int | None = None
    error: StanchError | None = None
    processes: list[FakeProcess] = field(default_factory=list)
    messages: list[tuple[float, str]] = field(default_factory=list)
    recycles: dict[str, int] = field(default_factory=dict)
    failures: dict[str, int] = field(default_factory=dict)
    reports: dict = field(default_factory=dict)
    """The analysis that was published for each instance, by its name."""

    @property
    def log(self):
        return "\n".join(text for _, text in self.messages)

    def time_of(self, words):
        times = [moment for moment, text in self.messages if words in text]
        assert times, f"no {words!r} in:\n{self.log}"
        return times[0]


def simulate(
    folder,
    *behaviours,
    signals=None,
    stop_at=60,
    listens=True,
    cgroup_bytes=None,
    ready_cmd=None,
    **options,
):
    """Supervise a command whose starts follow `behaviours`, the last of which repeats.

    `signals` maps times to the signals that the supervisor gets, and SIGTERM comes at `stop_at`.
    `ready_cmd` is the Behaviour of each run of --ready-cmd. `options` are fields of Settings.
    """
    defaults = {"limits": RecycleLimits(), "stop_first": False, "retries": None, "keep": 20}
    settings = Settings(
        program=Program("app", "app", ("app",)),
        recording=RecordingLimits(),
        listen=None,
        ready_command="check" if ready_cmd else None,
        out=folder,
        **{**defaults, "ready_seconds": 120, "drain_seconds": 30, **options},
    )
    run = Run(listens and settings.is_service)

    class FakeInstances(Instances):
        def _spawn(self, folder):
            behaviour = behaviours[min(self._started, len(behaviours)) - 1]
            if behaviour.cannot_start:
                raise StanchError("Could not start app.")
            process = FakeProcess(run, behaviour)
            run.processes.append(process)
            watcher, limit = _FakeWatcher(process, folder), settings.limits.memory_bytes
            stats = InstanceStats(watcher, process.pid, None, limit, self.clock)
            stats.tree = process
            return process, watcher, stats

    def say(message):
        run.messages.append((run.now, message))

    def read_memory():
        used = sum(each.resident_bytes() for each in run.processes if each.pids)
        return cgroup_bytes and Allowance(cgroup_bytes, cgroup_bytes - used, is_cgroup=True)

    with ExitStack() as stack:
        listener = (
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) if run.listens else None
        )
        children = _FakeChildren(run, {stop_at: signal.SIGTERM, **(signals or {})}, ready_cmd)
        archive = Archive(folder, settings.keep, say, run.reports.__setitem__)
        instances = FakeInstances(
            settings, listener, children, archive, say, lambda: _BOOT_SECONDS + run.now
        )
        retries = settings.retries
        work = Service(instances, read_memory) if retries is None else Job(instances, retries)
        try:
            run.status = Supervisor(
                work, instances, archive, Exporter(Telemetry(), "app", say)
            ).run()
        except StanchError as error:
            run.error = error
    run.recycles, run.failures = dict(+instances.recycles), dict(+instances.failures)
    return run
