"""Keep the peak of a check: the call that needed the most memory, was refused some, or was killed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..._model.peak_record import read_head
from ..._model.recording import Run
from ..._model.stored_peak import Level, StoredPeak, Subject
from ..._recording.peak_files import PeakFiles
from ..._system.cgroup import own_and_limiting_cgroup
from ..._system.memory import high_water, reset_high_water, resident_bytes
from ..capture.control_page import Control

# Resident memory moves by this much for reasons of the allocators' own.
_NOISE_BYTES = 4 << 20


class CallPeaks:
    def __init__(self, run: Run, folder: Path, control: Control) -> None:
        self._run = run
        self._control = control
        self._files = PeakFiles(folder, 0)
        self._number, self._refusal_number = self._files.new_number(), self._files.new_number()
        self._cgroup = own_and_limiting_cgroup()[0]
        self._oom_kills = self._count_kills()
        self._baseline_bytes = self._unseen_bytes = self._serial = 0

    @contextmanager
    def during_calls(self, pid: int) -> Iterator[None]:
        """Measure around a round of calls.

        Without the shim the probe does not see malloc, so a gate also needs the kernel's high-water
        mark. That mark is reset only then, because the program can see it as its ru_maxrss.
        """
        control, before = self._control, resident_bytes(pid) or 0
        is_gated_blind = self._run.max_peak_bytes is not None and not self._run.is_preloaded
        has_mark = is_gated_blind and reset_high_water(pid)
        try:
            yield
        finally:
            if control.record_serial != self._serial or not self._baseline_bytes:
                self._serial, self._baseline_bytes = control.record_serial, before
        if has_mark and (marks := high_water(pid)):
            passing = marks[0] - marks[1] - max(before, resident_bytes(pid) or 0)
            self._unseen_bytes = max(self._unseen_bytes, passing)

    def save(self, *, has_failed: bool = False) -> None:
        """`has_failed` says that the target has raised an exception, or that its process has ended."""
        control, record = self._control, self._control.latest_record()
        call = read_head(record).call if record else None
        last_call = control.units + 1 if control.ready else 0
        was_killed = has_failed and not control.has_exited and self._count_kills() > self._oom_kills
        if was_killed and record and call == last_call:
            peak = self._peak(record, read_head(record).risen_bytes)
            peak.kill_seconds, peak.is_victim = 0, True
            self._files.save(self._number, peak)
        elif control.units:
            is_unseen = self._unseen_bytes > 1.25 * control.need_bytes + _NOISE_BYTES
            needed = self._unseen_bytes if is_unseen else control.need_bytes
            self._files.save(self._number, self._peak(record if call else None, needed))
        refusal = control.refusal_record() if has_failed else None
        if refusal and (head := read_head(refusal)).call == last_call:
            peak = self._peak(refusal, head.risen_bytes)
            peak.failed_seconds = 0
            self._files.save(self._refusal_number, peak)

    def _peak(self, record: str | None, needed_bytes: int) -> StoredPeak:
        calm = Level(0, self._baseline_bytes)
        top = Level(0, self._baseline_bytes + needed_bytes)
        return StoredPeak(
            subject=Subject.CALL,
            top=top,
            calm=calm,
            low=calm,
            is_up=False,
            record=record,
            needed_bytes=needed_bytes,
        )

    def _count_kills(self) -> int:
        return self._cgroup.oom_kills() if self._cgroup else 0
