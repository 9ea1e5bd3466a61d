"""Run a job until it succeeds or its tries are used up, each in a fresh process."""

import signal
import time

from .._model.quantities import format_duration, format_size
from .instance import Instance
from .instances import Failure, Instances
from .policy import delay_after, limit_reached

EXIT_STOPPED = 124
"""As with timeout(1): for a job that exited 0 only because we stopped it at a limit."""


class Job:
    def __init__(self, crew: Instances, retries: int) -> None:
        self.status: int | None = None
        """How to exit, once it is over."""
        self.working: Instance | None = None
        self._crew = crew
        self._tries = retries + 1
        self._failures = 0
        self._last_status = 0
        self._start_at = 0.0
        self._stop_signal: int | None = None

    @property
    def why_unready(self) -> str | None:
        return None if self.working and not self.working.is_leaving else "No try is running."

    def stop(self, number: int) -> None:
        self._stop_signal = number
        if self.working:
            self.working.drain(number)

    def hang_up(self) -> None:
        if self.working:
            self.working.child.signal(signal.SIGHUP)

    def step(self) -> None:
        copy = self.working
        if copy is None:
            if self._stop_signal:
                self.status = self._last_status or -self._stop_signal
            elif time.monotonic() >= self._start_at:
                self.working = self._crew.start("Try")
        elif copy.is_gone:
            self.working = None
            self._settle(copy)
        elif not (copy.is_leaving or copy.has_exited):
            copy.trigger = limit_reached(self._crew.settings.limits, copy.vitals())
            if copy.trigger:
                self._crew.say(f"{copy.name} is being stopped: {copy.trigger.explanation}.")
                copy.take_evidence()
                copy.drain()

    def _settle(self, copy: Instance) -> None:
        status = self._last_status = copy.child.status or (EXIT_STOPPED if copy.trigger else 0)
        news = (
            f"{copy.name} of {self._tries} {copy.ending} after {format_duration(copy.subject.age)}"
        )
        news += f", at a peak of {format_size(copy.peak_bytes)}." if copy.peak_bytes else "."
        if status:
            self._failures += 1
            cause = Failure.LIMIT if copy.trigger else Failure.EXIT
            self._crew.failures[Failure.OOM if copy.was_oom_killed else cause] += 1
        if status and self._failures < self._tries and not self._stop_signal:
            delay = delay_after(self._failures)
            self._start_at = time.monotonic() + delay
            news += f" Trying again in {format_duration(delay)}."
        else:
            self.status = status
        self._crew.say(news)
