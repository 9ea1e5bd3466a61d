"""Keep a bounded number of peaks in a recording, and the checkpoints of a few of them."""

import os
from contextlib import suppress
from itertools import count
from pathlib import Path

from .._model.errors import StanchError
from .._model.stored_peak import StoredPeak, heap_path, peak_path
from .private_files import copy_private, write_private

PEAKS_KEPT = 24
HEAPS_KEPT = 3


class PeakFiles:
    """Each rise has a number, under which its peak may be saved again and again.

    The checkpoints together take at most `heap_quota_bytes`.
    """

    def __init__(self, folder: Path, heap_quota_bytes: int) -> None:
        self.folder = folder
        self.new_number = count(1).__next__
        self.save_count = 0
        self._peaks: dict[int, tuple[float, bool, int]] = {}
        self._heap_of: dict[int, int | None] = {}
        self._heap_bytes: dict[int, int] = {}
        self._heap_quota_bytes = heap_quota_bytes

    @property
    def heap_bytes(self) -> int:
        return sum(self._heap_bytes.values())

    def save(self, number: int, peak: StoredPeak, *, is_refusal: bool = False) -> None:
        """The latest kills are kept the longest, then refusals, and then the highest peaks."""
        self._peaks[number] = peak.kill_seconds or 0, is_refusal, peak.top.resident_bytes
        self._heap_of[number] = peak.heap
        self.save_count += 1
        with suppress(StanchError):  # If the disk is full, the next capture fails and reports it.
            write_private(peak_path(self.folder, number), peak.to_json())
        if len(self._peaks) > PEAKS_KEPT:
            self.delete(min(self._peaks, key=self._peaks.__getitem__))

    def delete(self, number: int) -> None:
        if self._peaks.pop(number, None):
            del self._heap_of[number]
            with suppress(OSError):
                peak_path(self.folder, number).unlink()

    def save_heap(self, number: int, checkpoint: Path) -> None:
        """Keep a checkpoint for a rise, in place of any earlier one of that rise."""
        with suppress(OSError):
            if (size := checkpoint.stat().st_size) > self._heap_quota_bytes:
                return
            self._delete_heap(number)
            while self._heap_bytes and (
                len(self._heap_bytes) >= HEAPS_KEPT
                or self.heap_bytes + size > self._heap_quota_bytes
            ):
                self._delete_heap(min(self._heap_bytes, key=self._worth_of_heap))
            self._heap_bytes[number] = size
            _link(checkpoint, heap_path(self.folder, number))

    def _worth_of_heap(self, number: int) -> tuple[float, bool, int]:
        ranks = (self._peaks[each] for each, heap in self._heap_of.items() if heap == number)
        return max(ranks, default=(0, False, 0))

    def _delete_heap(self, number: int) -> None:
        if self._heap_bytes.pop(number, None) is not None:
            heap_path(self.folder, number).unlink(missing_ok=True)


def _link(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # not every file system has hard links
        with source.open("rb") as file:
            copy_private(file, target)
