"""The loop that runs a service or a job."""

import signal
import socket
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

from .._metrics.analysis_client import Analysis
from .._metrics.exporter import Exporter
from .._metrics.settings import Telemetry
from .._model.errors import StanchError
from .._runner.run import reserve_standard_descriptors
from .._system.addresses import listen
from .._system.memory import allowance
from .archive.writer import Archive
from .children import STOP_SIGNALS, Children
from .instances import Instances
from .job import Job
from .policy import DEFAULT_CGROUP_SHARE
from .service import Service
from .settings import Settings

_CALM_SLEEP_SECONDS = 0.2
_ALWAYS_ON_SLEEP_SECONDS = 2
_BUSY_SLEEP_SECONDS = 0.05
_SHORTEST_SLEEP_SECONDS = 0.025


def supervise(settings: Settings, telemetry: Telemetry, say: Callable[..., None]) -> int:
    """Run the service or job to its end, and return an exit code, or minus a signal.

    `say` takes a message and, optionally, detail to print below it. It must not block, because the
    loop that calls it also watches the instances' memory.
    """
    reserve_standard_descriptors()
    settings = _with_default_limit(settings)
    with ExitStack() as stack:
        listener = None
        if settings.listen:
            listener = stack.enter_context(listen(settings.listen, "--listen"))
            # Accepted connections inherit TCP_NODELAY. uvicorn takes an inherited socket for a Unix
            # one and does not set the option, which would delay every reply by 40 ms.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        exporter = Exporter(telemetry, settings.program.name, say)

        def publish(name: str, analysis: Analysis) -> None:
            exporter.note(analysis)
            say(f"{name}'s report:", analysis.text)

        archive = stack.enter_context(closing(Archive(settings.out, settings.keep, say, publish)))
        children = stack.enter_context(closing(Children()))
        exporter.start()
        stack.callback(exporter.close)
        instances = Instances(settings, listener, children, archive, say)
        work = Service(instances) if settings.retries is None else Job(instances, settings.retries)
        return Supervisor(work, instances, archive, exporter).run()


def _with_default_limit(settings: Settings) -> Settings:
    memory = allowance()
    if settings.is_service and not settings.limits.memory_bytes and memory and memory.is_cgroup:
        limit = round(memory.limit_bytes * DEFAULT_CGROUP_SHARE)
        return replace(settings, limits=replace(settings.limits, memory_bytes=limit))
    return settings


@dataclass
class Supervisor:
    _work: Service | Job
    _instances: Instances
    _archive: Archive
    _exporter: Exporter
    _is_stopping: bool = False
    _is_forced: bool = False

    def run(self) -> int:
        try:
            while True:
                self._work.step()
                if self._work.status is not None:
                    return self._work.status
                self._wait_and_tend()
        except StanchError:
            # These errors arise only while no instance is working, so nothing needs a drain.
            for instance in self._instances.alive:
                instance.kill()
            raise
        finally:
            self._work.stop(signal.SIGTERM)
            while self._instances.alive or (self._archive.is_busy and not self._is_forced):
                self._wait_and_tend()
            self._exporter.count(self._instances.recycles, self._instances.failures)

    def _wait_and_tend(self) -> None:
        instances, work = self._instances, self._work
        is_calm = work.why_unready is None and all(
            instance is work.working and instance.is_calm for instance in instances.alive
        )
        is_always_on = instances.settings.recording.is_always_on
        calm_seconds = _ALWAYS_ON_SLEEP_SECONDS if is_always_on else _CALM_SLEEP_SECONDS
        rests = [instance.watcher.rest_seconds for instance in instances.alive]
        rest = min([calm_seconds if is_calm else _BUSY_SLEEP_SECONDS, *rests])
        if number := instances.children.wait(max(rest, _SHORTEST_SLEEP_SECONDS)):
            self._handle_signal(number)
        instances.tend()
        self._exporter.count(instances.recycles, instances.failures)
        stats = work.working.stats if work.working in instances.alive else None
        self._exporter.tend(stats, why_unready=work.why_unready)

    def _handle_signal(self, number: int) -> None:
        if number == signal.SIGHUP:
            self._work.on_sighup()
        elif number not in STOP_SIGNALS:
            if self._work.working:
                self._work.working.child.signal(number)
        elif self._is_stopping and number != signal.SIGTERM:
            # A second stop signal kills at once, except SIGTERM, which timeout(1) sends twice.
            self._is_forced = True
            for instance in self._instances.alive:
                instance.kill()
        else:
            self._is_stopping = True
            self._work.stop(number)
