"""The loop that runs a service or a job."""

import signal
import socket
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace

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

_CALM_SECONDS = 0.2
_CALM_GROWTH = 1 << 20  # bytes a second
_BRISK_SECONDS = 0.05
_SHORTEST_SECONDS = 0.025


def supervise(settings: Settings, telemetry: Telemetry, say: Callable[..., None]) -> int:
    """Returns an exit code, or minus a signal.

    `say` takes a message, and perhaps the lines below it. It must not block, or copies go untended.
    """
    reserve_standard_descriptors()
    settings = _with_default_limit(settings)
    with ExitStack() as stack:
        listener = None
        if settings.listen:
            listener = stack.enter_context(listen(settings.listen, "--listen"))
            # Connections inherit this. uvicorn takes an inherited socket for a Unix one and does
            # not set it, which delays every reply by 40 ms.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        exporter = Exporter(telemetry, settings.program, say)

        def publish(name: str, analysis: Analysis) -> None:
            exporter.note(analysis)
            say(f"{name}'s report:", analysis.text)

        archive = stack.enter_context(closing(Archive(settings.out, settings.keep, say, publish)))
        children = stack.enter_context(closing(Children()))
        exporter.start()
        stack.callback(exporter.close)
        return _Loop(Instances(settings, listener, children, archive, say), archive, exporter).run()


def _with_default_limit(settings: Settings) -> Settings:
    memory = allowance()
    is_service = settings.retries is None
    if is_service and not settings.limits.memory_bytes and memory and memory.is_cgroup:
        limit = round(memory.limit_bytes * DEFAULT_CGROUP_SHARE)
        return replace(settings, limits=replace(settings.limits, memory_bytes=limit))
    return settings


class _Loop:
    def __init__(self, crew: Instances, archive: Archive, exporter: Exporter) -> None:
        retries = crew.settings.retries
        self._work = Service(crew) if retries is None else Job(crew, retries)
        self._crew = crew
        self._archive = archive
        self._exporter = exporter
        self._is_stopping = False
        self._is_impatient = False

    def run(self) -> int:
        try:
            while True:
                self._work.step()
                if self._work.status is not None:
                    return self._work.status
                self._turn()
        except StanchError:
            for copy in self._crew.copies:  # none has ever been ready, so there is nothing to drain
                copy.kill()
            raise
        finally:
            self._work.stop(signal.SIGTERM)
            while self._crew.copies or (self._archive.is_busy and not self._is_impatient):
                self._turn()
            self._exporter.count(self._crew.recycles, self._crew.failures)

    def _turn(self) -> None:
        crew, work = self._crew, self._work
        is_calm = work.why_unready is None and all(
            copy is work.working and copy.subject.history.burst_bytes_per_second() < _CALM_GROWTH
            for copy in crew.copies
        )
        rests = [copy.subject.watcher.rest_seconds for copy in crew.copies]
        rest = min([_CALM_SECONDS if is_calm else _BRISK_SECONDS, *rests])
        if number := crew.children.wait(max(rest, _SHORTEST_SECONDS)):
            self._obey(number)
        crew.tend()
        self._exporter.count(crew.recycles, crew.failures)
        self._exporter.tend(
            work.working.subject if work.working in crew.copies else None,
            why_unready=work.why_unready,
        )

    def _obey(self, number: int) -> None:
        if number == signal.SIGHUP:
            self._work.hang_up()
        elif number not in STOP_SIGNALS:
            if self._work.working:
                self._work.working.child.signal(number)
        elif self._is_stopping and number != signal.SIGTERM:  # timeout(1) sends that twice
            self._is_impatient = True
            for copy in self._crew.copies:
                copy.kill()
        else:
            self._is_stopping = True
            self._work.stop(number)
