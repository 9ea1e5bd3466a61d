"""Keep a service running. To replace an instance, start another, wait for it, and drain the first.

At any time, at most one instance is working and one is starting. Any others are on their way out.
"""

import signal
from collections.abc import Callable

from .._model.errors import StanchError, UsageError
from .._model.quantities import format_duration, format_size
from .._system.addresses import BACKLOG, address_of
from .._system.memory import Allowance, allowance
from .children import NOT_RUNNABLE
from .instance import Instance
from .instances import Failure, Instances
from .policy import (
    Reason,
    Trigger,
    delay_after,
    fits_beside,
    is_exhausted,
    looks_like_loading,
    must_make_room,
    recycle_trigger,
)
from .readiness import Readiness, is_accepting

EXIT_LIMIT_TOO_LOW = 2

_MOST_FIRST_STARTS = 4
_MOST_OVERSIZED_STARTS = 3
_STARTING_SIZE_FACTOR = 1.5
_STABLE_SECONDS = 30
_SLOW_SECONDS = 20
_QUIET_SECONDS = 2
_QUIET_BYTES = 1 << 20


class Service:
    def __init__(
        self, instances: Instances, read_memory: Callable[[], Allowance | None] = allowance
    ) -> None:
        self.status: int | None = None
        """None until the service is over, and then the supervisor's exit code, or minus a signal."""
        self.working: Instance | None = None
        self._instances = instances
        self._settings = instances.settings
        self._say = instances.say
        self._clock = instances.clock
        self._listener = instances.listener
        self._read_memory = read_memory
        self._starting: Readiness | None = None
        self._must_exit_first: Instance | None = None
        self._outdated: Instance | None = None
        self._trigger: Trigger | None = None
        self._was_ever_ready = False
        self._has_failed_replacement = False
        self._expects_accepting = False
        self._readiness_was_guessed = False
        self._memory: Allowance | None = None
        self._last_memory_read = (0.0, 0)
        self._oversized_starts = 0
        self._failures = 0
        self._start_at = 0.0
        self._is_stopping = False

    @property
    def why_unready(self) -> str | None:
        if self._is_stopping:
            return "The service is stopping."
        return None if self.working else "No copy is ready."

    def stop(self, number: int) -> None:
        self._is_stopping = True
        for instance in self._instances.alive:
            instance.drain()
        if self._starting:
            self._starting.close()
        if self._listener:  # Otherwise connections would queue while the last report is made.
            self._listener.close()

    def on_sighup(self) -> None:
        # The starting instance may have read the old code or settings, so it is replaced too.
        if self._starting:
            self._outdated = self._starting.instance
        elif self.working and not self._trigger and not self._is_stopping:
            self._recycle(self.working, Trigger(Reason.SIGNAL, "stanch got SIGHUP"))

    def step(self) -> None:
        if self._is_stopping:
            if not self._instances.alive:
                status = self.working.child.status if self.working else 0
                self.status = 0 if status in (-signal.SIGTERM, 128 + signal.SIGTERM) else status
            return
        memory = self._current_memory()
        if self._starting:
            self._watch_starting(self._starting)
        if self.working and self.working is self._outdated:
            self._outdated = None
            self.on_sighup()
        if self.working and self.status is None:
            self._watch_working(self.working, memory)
        if self.status is None and not self._starting and self._clock() >= self._start_at:
            self._start_if_needed(memory)
        if is_exhausted(memory):
            self._kill_a_draining_instance()

    def _current_memory(self) -> Allowance | None:
        """Read the free memory. That is costly, so the figure is reused while little changes."""
        now, size = self._clock(), self.working.stats.resident_bytes if self.working else 0
        read_at, size_then = self._last_memory_read
        is_quiet = self._instances.alive == [self.working] and abs(size - size_then) < _QUIET_BYTES
        if not is_quiet or now - read_at > _QUIET_SECONDS:
            self._memory, self._last_memory_read = self._read_memory(), (now, size)
        return self._memory

    def _watch_working(self, instance: Instance, memory: Allowance | None) -> None:
        vitals = instance.vitals()
        if instance.has_exited:
            self.working = self._trigger = None
            if instance.child.status == 0:
                self._say(f"{instance.name} {instance.how_it_ended}, so the service is over.")
                self.status = 0
                return
            if vitals.age_seconds >= _STABLE_SECONDS:
                self._failures = 0
            failure = Failure.OOM if instance.was_oom_killed else Failure.EXIT
            self._back_off(f"{instance.name} {instance.how_it_ended}.", failure)
        elif not self._trigger:
            trigger = recycle_trigger(self._settings.limits, vitals, memory)
            if trigger and (trigger.reason is not Reason.FORECAST or self._may_go_early(instance)):
                self._recycle(instance, trigger)
        elif must_make_room(vitals, memory):
            self._say(f"{instance.name} cannot wait for its replacement: memory is running out.")
            self._retire_before_replacing(instance, is_urgent=True)

    def _recycle(self, instance: Instance, trigger: Trigger) -> None:
        self._say(f"{instance.name} is being replaced: {trigger.explanation}.")
        self._trigger, self._has_failed_replacement = trigger, False
        self._expects_accepting |= is_accepting(instance, self._listener)
        instance.watcher.request_checkpoints()

    def _may_go_early(self, instance: Instance) -> bool:
        """Whether to act on a forecast. If readiness was guessed, the growth may be start-up."""
        return not self._readiness_was_guessed and not self._why_exclusive(instance)

    def _why_exclusive(self, instance: Instance) -> str | None:
        """Why two instances cannot run at once, whatever their size. None if they can."""
        if self._settings.stop_first:
            return "as --stop-first asks"
        if self._listener is None and is_accepting(instance, None):
            return "since it has bound a port of its own (--listen would avoid the gap)"
        return None

    def _start_if_needed(self, memory: Allowance | None) -> None:
        alive = self._instances.alive
        # Without --listen, what is left of the last instance may still hold the program's port.
        runs_alone = self._settings.stop_first or self._listener is None
        if instance := self.working:
            if not self._trigger:
                return
            cause = self._why_exclusive(instance)
            if not cause and not fits_beside(instance.vitals(), memory):
                # Wait if a draining instance is about to make room. If a replacement has failed
                # already, let the old instance serve for as long as it can.
                if len(alive) > 1 or self._has_failed_replacement:
                    return
                cause = "since two copies would not fit in memory"
            if cause:
                self._say(f"{instance.name} stops first, {cause}.")
                self._retire_before_replacing(instance)
                return
        elif self._must_exit_first in alive or (alive and runs_alone):
            return
        try:
            instance = self._instances.start("Copy")
        except StanchError as error:
            if not self._was_ever_ready:
                raise
            self._back_off(str(error), Failure.START)
            return
        self._starting = Readiness(instance, self._instances, must_accept=self._expects_accepting)

    def _watch_starting(self, starting: Readiness) -> None:
        instance, limit = starting.instance, self._settings.limits.memory_bytes
        size, age = instance.stats.resident_bytes, instance.stats.age_seconds
        try:
            if instance.has_exited:
                self._died_starting(instance)
            elif starting.is_ready():
                if limit and starting.start_bytes >= limit:
                    raise UsageError(
                        f"{instance.name} takes {format_size(starting.start_bytes)} as it "
                        f"starts, which is over its {format_size(limit)} limit. Raise --max-memory."
                    )
                self._promote(starting)
            elif self.working and limit and size > _STARTING_SIZE_FACTOR * limit:
                instance.kill()  # Otherwise it would take the memory that the old instance needs.
                raise StanchError(
                    f"{instance.name} took {format_size(size)} before it was "
                    f"ready, far over its {format_size(limit)} limit, and was killed."
                )
            elif age > self._settings.ready_seconds:
                check = " and check --ready-cmd" if self._settings.ready_command else ""
                obstacle = f" {starting.obstacle}" if starting.obstacle else ""
                raise StanchError(
                    f"{instance.name} was not ready within {format_duration(age)}."
                    f"{obstacle} Raise --ready-timeout{check}."
                )
            elif age > _SLOW_SECONDS and starting.obstacle and not starting.was_reported_slow:
                starting.was_reported_slow = True
                self._say(f"{instance.name} is not ready yet. {starting.obstacle}")
        except StanchError as error:
            instance.drain()
            if not self._was_ever_ready:
                raise
            self._back_off(str(error), Failure.OOM if instance.was_oom_killed else Failure.START)
        finally:
            if instance.has_exited or instance.is_draining or instance is self.working:
                starting.close()
                self._starting = None

    def _died_starting(self, instance: Instance) -> None:
        status = instance.child.status
        message = f"{instance.name} {instance.how_it_ended} before it was ready."
        if instance.was_oom_killed:
            memory = self._read_memory()
            limit = f" of {format_size(memory.limit_bytes)}" if memory else ""
            raise StanchError(
                f"{message} It cannot start within the memory limit{limit}. Raise that."
            )
        is_last = self._failures + 1 >= _MOST_FIRST_STARTS or status in (0, *NOT_RUNNABLE)
        if self._was_ever_ready or not is_last:
            self._back_off(message, Failure.START)
            return
        self.status = status
        if status:
            self._say(f"{message} No copy has ever come up, so stanch gives up.{self._hint()}")

    def _hint(self) -> str:
        if self._listener and not self._settings.passes_listener:
            return " The port is stanch's, so pass the command its socket, as in: uvicorn --fd {fd}"
        return " See its own output for the cause."

    def _promote(self, starting: Readiness) -> None:
        instance = starting.instance
        instance.mark_ready(starting.start_bytes)
        self._expects_accepting = starting.was_seen_accepting
        self._readiness_was_guessed = starting.is_a_guess
        listener, old = self._listener, self.working
        age = format_duration(instance.stats.age_seconds)
        message = f"{instance.name} (pid {instance.child.pid}) is ready after {age}"
        if listener:
            # Servers set a backlog of their own, and a short one would drop queued connections.
            listener.listen(BACKLOG)
            message += "" if self._was_ever_ready else f", on {address_of(listener)}"
        self._say(f"{message}. Draining {old.name.lower()}." if old else f"{message}.")
        if old:
            self._retire(old)
        self.working, self._was_ever_ready = instance, True

    def _retire_before_replacing(self, instance: Instance, *, is_urgent: bool = False) -> None:
        self._must_exit_first = instance
        self._retire(instance, is_urgent=is_urgent)

    def _retire(self, instance: Instance, *, is_urgent: bool = False) -> None:
        instance.trigger, self._trigger, self.working = self._trigger, None, None
        if instance.trigger:
            self._instances.recycles[instance.trigger.reason] += 1
        self._failures = 0
        self._notice_oversize(instance)
        instance.drain(is_urgent=is_urgent)

    def _notice_oversize(self, instance: Instance) -> None:
        """End the service if several instances in a row were over the limit just from loading.

        The usual check of the start-up size misses these, since a guess at readiness can come too
        early.
        """
        is_over = instance.trigger is not None and instance.trigger.reason is Reason.MEMORY
        rate = instance.stats.history.bytes_per_second(instance.stats.age_seconds)
        is_loaded = self._readiness_was_guessed and looks_like_loading(instance.vitals(), rate)
        self._oversized_starts = self._oversized_starts + 1 if is_over and is_loaded else 0
        if self._oversized_starts == _MOST_OVERSIZED_STARTS:
            self._say(
                f"{self._oversized_starts} copies in a row have settled at about "
                f"{format_size(instance.stats.resident_bytes)} as they started, which is over the "
                "limit. Raise --max-memory or, if that is a leak, give --ready-cmd."
            )
            self.status = EXIT_LIMIT_TOO_LOW

    def _back_off(self, message: str, failure: Failure) -> None:
        self._failures += 1
        self._has_failed_replacement = self.working is not None
        self._instances.failures[failure] += 1
        delay = delay_after(self._failures)
        self._start_at = self._clock() + delay
        still_serving = f" {self.working.name} goes on serving." if self.working else ""
        self._say(f"{message}{still_serving} Starting another in {format_duration(delay)}.")

    def _kill_a_draining_instance(self) -> None:
        instance = next((each for each in self._instances.alive if each.is_draining), None)
        if instance and not (instance.is_killed or instance.has_exited):
            self._say(f"{instance.name} is killed before it has drained: memory has run out.")
            instance.kill()
