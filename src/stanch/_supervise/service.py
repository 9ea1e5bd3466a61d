"""Keep one copy of a service at work: start its replacement, wait until that is ready, then drain.

At any time at most one copy is working and one is starting. The rest of the crew is leaving.
"""

import signal
import time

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

_FIRST_STARTS = 4
_OVERSIZED_STARTS = 3
_BALLOON = 1.5
_SOUND_SECONDS = 30
_SLOW_SECONDS = 20
_QUIET_SECONDS = 2
_QUIET_BYTES = 1 << 20


class Service:
    def __init__(self, crew: Instances) -> None:
        self.status: int | None = None
        """How to exit, once the crew is gone."""
        self.working: Instance | None = None
        self._crew = crew
        self._settings = crew.settings
        self._say = crew.say
        self._starting: Readiness | None = None
        self._in_the_way: Instance | None = None
        self._outdated: Instance | None = None
        self._trigger: Trigger | None = None
        self._has_worked = False
        self._has_failed_replacement = False
        self._shows_accepting = False
        self._was_guessed = False
        self._memory: Allowance | None = None
        self._memory_read = (0.0, 0)
        self._oversized = 0
        self._failures = 0
        self._start_at = 0.0
        self._is_stopping = False

    @property
    def why_unready(self) -> str | None:
        if self._is_stopping:
            return "The service is stopping."
        return None if self.working else "No copy is ready."

    @property
    def _runs_alone(self) -> bool:
        """Without our socket, what is left of the last copy may still hold the program's port."""
        return self._settings.stop_first or self._crew.listener is None

    def stop(self, number: int) -> None:
        self._is_stopping = True
        for copy in self._crew.copies:
            copy.drain()
        if self._starting:
            self._starting.close()
        if self._crew.listener:  # or connections would queue while the last report is made
            self._crew.listener.close()

    def hang_up(self) -> None:
        if self._starting:  # It may have read the old code or settings already.
            self._outdated = self._starting.copy
        elif self.working and not self._trigger and not self._is_stopping:
            self._recycle(self.working, Trigger(Reason.SIGNAL, "stanch got SIGHUP"))

    def step(self) -> None:
        if self._is_stopping:
            if not self._crew.copies:
                status = self.working.child.status if self.working else 0
                self.status = 0 if status in (-signal.SIGTERM, 128 + signal.SIGTERM) else status
            return
        memory = self._allowance()
        if self._starting:
            self._watch_starting(self._starting)
        if self.working and self.working is self._outdated:
            self._outdated = None
            self.hang_up()
        if self.working and self.status is None:
            self._watch_working(self.working, memory)
        if self.status is None and not self._starting and time.monotonic() >= self._start_at:
            self._start_if_needed(memory)
        if is_exhausted(memory):
            self._kill_a_leaver()

    def _allowance(self) -> Allowance | None:
        """Reading it is most of the cost of a quiet turn, so a figure is kept while little moves."""
        now, size = time.monotonic(), self.working.subject.resident_bytes if self.working else 0
        read_at, size_then = self._memory_read
        is_quiet = self._crew.copies == [self.working] and abs(size - size_then) < _QUIET_BYTES
        if not is_quiet or now - read_at > _QUIET_SECONDS:
            self._memory, self._memory_read = allowance(), (now, size)
        return self._memory

    def _watch_working(self, copy: Instance, memory: Allowance | None) -> None:
        vitals = copy.vitals()
        if copy.has_exited:
            self.working = self._trigger = None
            if copy.child.status == 0:
                self._say(f"{copy.name} {copy.ending}, so the service is over.")
                self.status = 0
                return
            if vitals.age_seconds >= _SOUND_SECONDS:
                self._failures = 0
            self._back_off(
                f"{copy.name} {copy.ending}.", Failure.OOM if copy.was_oom_killed else Failure.EXIT
            )
        elif not self._trigger:
            limits = self._settings.limits
            trigger = recycle_trigger(limits, vitals, memory)
            if trigger and (trigger.reason is not Reason.FORECAST or self._may_go_early(copy)):
                self._recycle(copy, trigger)
        elif must_make_room(vitals, memory):
            self._say(f"{copy.name} cannot wait for its replacement: memory is running out.")
            self._clear_away(copy, is_urgent=True)

    def _recycle(self, copy: Instance, trigger: Trigger) -> None:
        self._say(f"{copy.name} is being replaced: {trigger.explanation}.")
        self._trigger, self._has_failed_replacement = trigger, False
        self._shows_accepting = is_accepting(copy, self._crew.listener) or self._shows_accepting
        copy.take_evidence()

    def _may_go_early(self, copy: Instance) -> bool:
        """Where readiness was a guess, the growth may be that of a program still loading."""
        return not self._was_guessed and not self._is_exclusive(copy)

    def _is_exclusive(self, copy: Instance) -> str | None:
        """Why two copies cannot run at once, whatever their size."""
        if self._settings.stop_first:
            return "as --stop-first asks"
        if self._crew.listener is None and is_accepting(copy, None):
            return "since it has bound a port of its own (--listen would avoid the gap)"
        return None

    def _start_if_needed(self, memory: Allowance | None) -> None:
        if copy := self.working:
            if not self._trigger:
                return
            cause = self._is_exclusive(copy)
            if not cause and not fits_beside(copy.vitals(), memory):
                # One that is leaving will make room. If replacements fail, it serves while it can.
                if len(self._crew.copies) > 1 or self._has_failed_replacement:
                    return
                cause = "since two copies would not fit in memory"
            if cause:
                self._say(f"{copy.name} stops first, {cause}.")
                self._clear_away(copy)
                return
        elif self._in_the_way in self._crew.copies or (self._crew.copies and self._runs_alone):
            return
        try:
            copy = self._crew.start("Copy")
        except StanchError as error:
            if not self._has_worked:
                raise
            self._back_off(str(error), Failure.START)
            return
        crew = self._crew
        self._starting = Readiness(
            copy, self._settings, crew.listener, crew.children, must_accept=self._shows_accepting
        )

    def _watch_starting(self, starting: Readiness) -> None:
        copy, limit = starting.copy, self._settings.limits.memory_bytes
        try:
            if copy.has_exited:
                self._died_starting(copy)
            elif starting.is_ready():
                if limit and starting.start_bytes >= limit:
                    raise UsageError(
                        f"{copy.name} takes {format_size(starting.start_bytes)} as it "
                        f"starts, which is over its {format_size(limit)} limit. Raise --max-memory."
                    )
                self._promote(starting)
            elif self.working and limit and copy.subject.resident_bytes > _BALLOON * limit:
                copy.kill()  # or it would take the memory that the old copy is serving with
                raise StanchError(
                    f"{copy.name} took {format_size(copy.subject.resident_bytes)} before it was "
                    f"ready, far over its {format_size(limit)} limit, and was killed."
                )
            elif copy.subject.age > self._settings.ready_seconds:
                check = " and check --ready-cmd" if self._settings.ready_command else ""
                obstacle = f" {starting.obstacle}" if starting.obstacle else ""
                raise StanchError(
                    f"{copy.name} was not ready within {format_duration(copy.subject.age)}."
                    f"{obstacle} Raise --ready-timeout{check}."
                )
            elif copy.subject.age > _SLOW_SECONDS and starting.obstacle and not starting.is_slow:
                starting.is_slow = True
                self._say(f"{copy.name} is not ready yet. {starting.obstacle}")
        except StanchError as error:
            copy.drain()
            if not self._has_worked:
                raise
            self._back_off(str(error), Failure.OOM if copy.was_oom_killed else Failure.START)
        finally:
            if copy.has_exited or copy.is_leaving or copy is self.working:
                starting.close()
                self._starting = None

    def _died_starting(self, copy: Instance) -> None:
        status = copy.child.status
        news = f"{copy.name} {copy.ending} before it was ready."
        if copy.was_oom_killed:
            memory = allowance()
            limit = f" of {format_size(memory.limit_bytes)}" if memory else ""
            raise StanchError(f"{news} It cannot start within the memory limit{limit}. Raise that.")
        is_last = self._failures + 1 >= _FIRST_STARTS or status in (0, *NOT_RUNNABLE)
        if self._has_worked or not is_last:
            self._back_off(news, Failure.START)
            return
        self.status = status
        if status:
            self._say(f"{news} No copy has ever come up, so stanch gives up.{self._hint()}")

    def _hint(self) -> str:
        if self._crew.listener and not self._settings.passes_listener:
            return " The port is stanch's, so pass the command its socket, as in: uvicorn --fd {fd}"
        return " See its own output for the cause."

    def _promote(self, starting: Readiness) -> None:
        copy = starting.copy
        copy.mark_ready(starting.start_bytes)
        self._shows_accepting, self._was_guessed = starting.was_seen_accepting, starting.is_a_guess
        listener, old = self._crew.listener, self.working
        news = (
            f"{copy.name} (pid {copy.child.pid}) is ready after {format_duration(copy.subject.age)}"
        )
        if listener:
            listener.listen(BACKLOG)  # servers set their own, and a short one would drop the queue
            news += "" if self._has_worked else f", on {address_of(listener)}"
        self._say(f"{news}. Draining {old.name.lower()}." if old else f"{news}.")
        if old:
            self._retire(old)
        self.working, self._has_worked = copy, True

    def _clear_away(self, copy: Instance, *, is_urgent: bool = False) -> None:
        """No other is started until it is gone."""
        self._in_the_way = copy
        self._retire(copy, is_urgent=is_urgent)

    def _retire(self, copy: Instance, *, is_urgent: bool = False) -> None:
        copy.trigger, self._trigger, self.working = self._trigger, None, None
        if copy.trigger:
            self._crew.recycles[copy.trigger.reason] += 1
        self._failures = 0
        self._notice_oversize(copy)
        copy.drain(is_urgent=is_urgent)

    def _notice_oversize(self, copy: Instance) -> None:
        """A guess at readiness can come before the program has loaded its data."""
        is_over = copy.trigger is not None and copy.trigger.reason is Reason.MEMORY
        pace = copy.subject.history.bytes_per_second(copy.subject.age)
        is_suspect = is_over and self._was_guessed and looks_like_loading(copy.vitals(), pace)
        self._oversized = self._oversized + 1 if is_suspect else 0
        if self._oversized == _OVERSIZED_STARTS:
            self._say(
                f"{self._oversized} copies in a row have settled at about "
                f"{format_size(copy.subject.resident_bytes)} as they started, which is over the "
                "limit. Raise --max-memory or, if that is a leak, give --ready-cmd."
            )
            self.status = EXIT_LIMIT_TOO_LOW

    def _back_off(self, news: str, failure: Failure) -> None:
        self._failures += 1
        self._has_failed_replacement = self.working is not None
        self._crew.failures[failure] += 1
        delay = delay_after(self._failures)
        self._start_at = time.monotonic() + delay
        comfort = f" {self.working.name} goes on serving." if self.working else ""
        self._say(f"{news}{comfort} Starting another in {format_duration(delay)}.")

    def _kill_a_leaver(self) -> None:
        leaver = next((copy for copy in self._crew.copies if copy.is_leaving), None)
        if leaver and not (leaver.is_killed or leaver.has_exited):
            self._say(f"{leaver.name} is killed before it has drained: memory has run out.")
            leaver.kill()
