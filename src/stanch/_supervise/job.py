"""Run a job until it succeeds or its tries are used up. Each try is a new instance."""

import signal

from .._model.quantities import format_duration, format_size
from .instance import Instance
from .instances import Failure, Instances
from .policy import delay_after, limit_reached

EXIT_STOPPED = 124
"""The status of a job that exited 0 after we stopped it at a limit. timeout(1) uses 124 too."""


class Job:
    def __init__(self, instances: Instances, retries: int) -> None:
        self.status: int | None = None
        """None until the job is over, and then the supervisor's exit code, or minus a signal."""
        self.working: Instance | None = None
        self._instances = instances
        self._say = instances.say
        self._tries = retries + 1
        self._failures = 0
        self._last_status = 0
        self._start_at = 0.0
        self._stop_signal: int | None = None

    @property
    def why_unready(self) -> str | None:
        return None if self.working and not self.working.is_draining else "No try is running."

    def stop(self, number: int) -> None:
        self._stop_signal = number
        if self.working:
            self.working.drain(number)

    def on_sighup(self) -> None:
        if self.working:
            self.working.child.signal(signal.SIGHUP)

    def step(self) -> None:
        instance = self.working
        if instance is None:
            if self._stop_signal:
                self.status = self._last_status or -self._stop_signal
            elif self._instances.clock() >= self._start_at:
                self.working = self._instances.start("Try")
        elif instance.is_gone:
            self.working = None
            self._retry_or_finish(instance)
        elif not (instance.is_draining or instance.has_exited):
            instance.trigger = limit_reached(self._instances.settings.limits, instance.vitals())
            if instance.trigger:
                self._say(f"{instance.name} is being stopped: {instance.trigger.explanation}.")
                instance.watcher.request_checkpoints()
                instance.drain()

    def _retry_or_finish(self, instance: Instance) -> None:
        status = instance.child.status or (EXIT_STOPPED if instance.trigger else 0)
        self._last_status = status
        age = format_duration(instance.stats.age_seconds)
        peak = f", at a peak of {format_size(instance.peak_bytes)}" if instance.peak_bytes else ""
        message = f"{instance.name} of {self._tries} {instance.how_it_ended} after {age}{peak}."
        if status:
            self._failures += 1
            cause = Failure.LIMIT if instance.trigger else Failure.EXIT
            self._instances.failures[Failure.OOM if instance.was_oom_killed else cause] += 1
        if status and self._failures < self._tries and not self._stop_signal:
            delay = delay_after(self._failures)
            self._start_at = self._instances.clock() + delay
            message += f" Trying again in {format_duration(delay)}."
        else:
            self.status = status
        self._say(message)
