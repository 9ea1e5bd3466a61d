"""Follow one amount of memory from poll to poll, and save the peaks that matter.

The summit is the highest point since memory last fell. It is saved if it is a new height that rose
sharply or fell again, or if it is near the limit. At a kill, the present state is saved in any case.
"""

from dataclasses import replace

from ..._model.stored_peak import NEAR_LIMIT_SHARE, NOTABLE_BYTES, SETTLE_SECONDS, Level, StoredPeak
from ..._recording.peak_files import PeakFiles
from ..._system.memory import Allowance

_MIB = 1 << 20
# A summit that fell this recently may have fallen because of the kill that is noticed now.
_KILL_LAG_SECONDS = 1
_LARGE_SHARE_AT_KILL = 0.1
_SUMMITS_FOLLOWED = 4
_STALL_SECONDS = 30


def wiggle_bytes(resident_bytes: int) -> int:
    """Memory that changes by less than this holds still."""
    return max(resident_bytes // 32, 2 * _MIB)


def is_near_limit(memory: Allowance | None) -> bool:
    return bool(memory and memory.free_bytes < NEAR_LIMIT_SHARE * memory.limit_bytes)


class _Summit:
    def __init__(self, number: int, peak: StoredPeak, *, is_height: bool) -> None:
        self.number, self.peak, self.is_height = number, peak, is_height
        self.saved: StoredPeak | None = None
        self.up_until = peak.top.seconds


class RiseTracker:
    """`identity` says whose memory this is, and its `calm` is the level to start from."""

    def __init__(self, identity: StoredPeak, files: PeakFiles) -> None:
        self.identity = identity
        self.level = self.calm = self.low = self._plateau = identity.calm
        self.height_bytes = 0
        """The top of the highest summit before the present one."""
        self.number = files.new_number()
        """The number of the present rise."""
        self._files = files
        self._memory: Allowance | None = None
        self._is_start_up = identity.is_start_up
        self._summit: _Summit | None = None
        self._earlier: list[_Summit] = []

    def update(
        self,
        level: Level,
        memory: Allowance | None,
        *,
        top_bytes: int = 0,
        record: str | None = None,
        is_importing: bool = False,
    ) -> None:
        """`top_bytes` is a higher point that came and went since the last call, and `record` is of the top."""
        self.level, self._memory = level, memory
        self._climb(max(top_bytes, level.resident_bytes), record)
        for summit in filter(None, [*self._earlier, self._summit]):
            self._follow(summit)
        if self._summit and not self._summit.peak.is_up:
            self._leave_summit()
            self.low = level
        self._move_baselines(is_importing)

    def at_kill(self, now: float, top_bytes: int, record: str | None, *, is_victim: bool) -> None:
        """Save the present state, if it may have had a part in a kill. It is `top_bytes` by now."""
        recent = [each for each in self._earlier if each.up_until >= now - _KILL_LAG_SECONDS]
        top_bytes = max(top_bytes, self.level.resident_bytes)
        peak, number = self.snapshot(top_bytes, record), self.number
        peak.top = peak.top._replace(seconds=round(now, 3))
        if self._summit and self._summit.peak.calm == self.calm:
            peak.record = record or self._summit.peak.record
        elif self._summit and self._summit.peak.is_sharp:
            number = self._files.new_number()
        if recent and not (is_victim or peak.is_sharp) and not recent[-1].peak.is_up:
            peak, number = replace(recent[-1].peak), recent[-1].number
        is_large = self._memory and top_bytes >= _LARGE_SHARE_AT_KILL * self._memory.limit_bytes
        if is_victim or is_large or peak.is_sharp:
            peak.kill_seconds, peak.is_victim = round(now, 3), is_victim
            self._files.save(number, peak)
            self._summit, self._earlier, self.number = None, [], self._files.new_number()
            self.height_bytes = max(self.height_bytes, top_bytes)

    def close(self) -> None:
        """Save the last figures, of memory that no longer stands high."""
        for summit in filter(None, [*self._earlier, self._summit]):
            if summit.saved:
                summit.peak.is_up = False
                self._files.save(summit.number, summit.peak)
        self._summit, self._earlier = None, []

    def memory_at(self, resident_bytes: int) -> Allowance | None:
        """Return the allowance as it would be with this much resident."""
        if self._memory is None:
            return None
        free = self._memory.free_bytes - (resident_bytes - self.level.resident_bytes)
        return replace(self._memory, free_bytes=max(free, 0))

    def snapshot(self, top_bytes: int, record: str | None) -> StoredPeak:
        memory = self.memory_at(top_bytes)
        return replace(
            self.identity,
            top=self.level._replace(resident_bytes=top_bytes),
            calm=self.calm,
            low=self.low,
            is_start_up=self._is_start_up,
            free_bytes=memory.free_bytes if memory else None,
            record=record,
            heap=self.number,
        )

    def _climb(self, top_bytes: int, record: str | None) -> None:
        summit = self._summit
        if summit and top_bytes <= summit.peak.top.resident_bytes:
            return
        if summit and summit.peak.calm == self.calm:
            record = record or summit.peak.record
        elif summit and summit.peak.is_sharp:
            # A sharp rise has come to rest. It stays the summit until another rise sets out from there.
            if top_bytes < summit.peak.top.resident_bytes + self._notable_bytes:
                return
            self._leave_summit()
            summit = None
        peak = self.snapshot(top_bytes, record)
        is_height = top_bytes > self.height_bytes + wiggle_bytes(top_bytes)
        self._summit = _Summit(self.number, peak, is_height=is_height)
        self._summit.saved = summit.saved if summit else None

    @property
    def _notable_bytes(self) -> int:
        return min(self._memory.free_bytes // 2, NOTABLE_BYTES) if self._memory else NOTABLE_BYTES

    def _leave_summit(self) -> None:
        assert self._summit is not None
        self.height_bytes = max(self.height_bytes, self._summit.peak.top.resident_bytes)
        self._earlier = [*self._earlier, self._summit][-_SUMMITS_FOLLOWED:]
        self._summit, self.number = None, self._files.new_number()

    def _follow(self, summit: _Summit) -> None:
        """Note how far memory has come back since the summit, and save that if it matters."""
        peak, level = summit.peak, self.level
        if level.seconds > peak.top.seconds or level.resident_bytes < peak.top.resident_bytes:
            after = peak.after or level
            peak.after = level._replace(
                resident_bytes=min(level.resident_bytes, after.resident_bytes),
                live_bytes=min(level.live_bytes, after.live_bytes),
            )
        top_bytes = peak.top.resident_bytes
        fall = max(peak.risen_bytes // 2 if peak.is_sharp else top_bytes // 5, NOTABLE_BYTES // 2)
        if peak.is_up:
            summit.up_until = level.seconds
            peak.is_up = level.resident_bytes > top_bytes - fall
        free, limit = peak.free_bytes, self._memory and self._memory.limit_bytes
        is_near = free is not None and free < NEAR_LIMIT_SHARE * (limit or 0)
        has_fallen = peak.after and peak.after.resident_bytes <= top_bytes - NOTABLE_BYTES
        is_notable = summit.is_height and (peak.is_sharp or has_fallen or is_near)
        if not (is_notable or (is_near and peak.is_up)):
            self._files.delete(summit.number)
            summit.saved = None
        elif summit.saved is None or _differs(summit.saved, peak):
            summit.saved = replace(peak)
            self._files.save(summit.number, peak)

    def _is_stalled(self) -> bool:
        """Whether this rise has allocated more than there is room for, and waits for the kernel."""
        level, calm, memory = self.level, self.calm, self._memory
        untouched = (
            level.live_bytes - calm.live_bytes - (level.resident_bytes - calm.resident_bytes)
        )
        return bool(
            memory and is_near_limit(memory) and untouched > max(memory.free_bytes, NOTABLE_BYTES)
        )

    def _move_baselines(self, is_importing: bool) -> None:
        level, wiggle = self.level, wiggle_bytes(self.level.resident_bytes)
        # A block that is allocated and not yet touched has begun a rise already.
        allocated = max(wiggle, NOTABLE_BYTES // 2)
        has_moved = abs(level.resident_bytes - self._plateau.resident_bytes) > wiggle
        if has_moved or level.live_bytes > self._plateau.live_bytes + allocated:
            self._plateau = level
        wait = _STALL_SECONDS if self._is_stalled() else SETTLE_SECONDS
        has_settled = level.seconds >= self._plateau.seconds + wait
        is_back = level.live_bytes <= self.calm.live_bytes + allocated
        if has_settled or is_importing:
            self.calm = level
        elif is_back and level.resident_bytes <= self.calm.resident_bytes + wiggle:
            least = min(level.resident_bytes, self.calm.resident_bytes)
            self.calm = level._replace(resident_bytes=least)
        if self.calm.seconds == level.seconds:
            self._is_start_up &= not (has_settled or level.units)
        if is_importing or level.resident_bytes <= self.low.resident_bytes:
            self.low = level
        elif level.resident_bytes <= self.low.resident_bytes + wiggle:
            self.low = self.low._replace(seconds=level.seconds, units=level.units)


def _differs(saved: StoredPeak, peak: StoredPeak) -> bool:
    """Whether the file is out of date by enough to be written again."""
    wiggle = wiggle_bytes(peak.top.resident_bytes)
    levels = [(saved.top, peak.top), (saved.after or saved.top, peak.after or peak.top)]
    return (saved.is_up, saved.record) != (peak.is_up, peak.record) or any(
        abs(then.resident_bytes - now.resident_bytes) > wiggle
        or abs(then.live_bytes - now.live_bytes) > 4 * wiggle
        for then, now in levels
    )
