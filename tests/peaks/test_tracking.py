"""Which rises the launcher keeps, on sizes that the test makes up."""

import random

import pytest

from stanch._model.stored_peak import Level, StoredPeak, Subject, heap_path, read_peaks
from stanch._recording.peak_files import HEAPS_KEPT, PEAKS_KEPT, PeakFiles
from stanch._runner.peaks.rise_tracker import RiseTracker
from stanch._system.memory import Allowance
from support.peaks import MIB, stored

POLL_SECONDS = 0.2


class Followed:
    """Sizes are in MiB."""

    def __init__(self, folder, first=20, limit=4000):
        self.folder, self.limit, self.now = folder, limit, 0
        level = Level(0, first * MIB, first * MIB)
        identity = StoredPeak(subject=Subject.PROCESS, top=level, calm=level, low=level)
        self.tracker = RiseTracker(identity, PeakFiles(folder, 0))

    def poll(self, *sizes, allocated=None, passed=0):
        for size in sizes:
            self.now += POLL_SECONDS
            level = Level(self.now, round(size * MIB), round((allocated or size) * MIB))
            memory = Allowance(self.limit * MIB, round((self.limit - size) * MIB), is_cgroup=True)
            self.tracker.update(level, memory, top_bytes=passed * MIB)
        return self

    @property
    def peaks(self):
        return read_peaks(self.folder).peaks

    @property
    def rises(self):
        return [(e.calm.resident_bytes // MIB, e.top.resident_bytes // MIB) for e in self.peaks]


@pytest.fixture
def followed(tmp_path):
    return Followed(tmp_path).poll(*[20] * 20)


def test_each_new_height_is_kept_and_a_repeat_is_not(followed):
    followed.poll(100, 200, 20, 20, 200, 20, 150, 20, 300, 20)

    assert followed.rises == [(20, 200), (20, 300)]


def test_a_peak_between_two_polls_is_kept(followed):
    [peak] = followed.poll(20, passed=500).peaks

    assert (peak.top[1], peak.after[1], peak.is_up) == (500 * MIB, 20 * MIB, False)


def test_a_rise_sets_out_from_the_last_plateau(followed):
    followed.poll(*[500] * 20, 700, 500)

    assert followed.rises == [(20, 500), (500, 700)]


def test_a_slow_climb_is_kept_only_once_it_has_fallen(followed):
    followed.poll(*(20 + step / 10 for step in range(2000)))
    assert followed.peaks == []

    [peak] = followed.poll(20).peaks

    assert (peak.low[1] // MIB, peak.top[1] // MIB) == (20, 219)


def test_a_block_that_is_not_yet_touched_does_not_move_the_baseline(followed):
    calm = followed.tracker.calm

    followed.poll(20, 20, allocated=1000)

    assert followed.tracker.calm == calm


def test_a_kill_is_kept_even_below_an_earlier_height(followed):
    followed.poll(300, 20, 20, 120)

    followed.tracker.at_kill(followed.now, 150 * MIB, None, is_victim=True)

    assert [(e.top[1] // MIB, e.is_victim) for e in followed.peaks] == [(300, False), (150, True)]


def test_a_repeat_near_the_limit_stays_on_disk_only_while_it_stands(tmp_path):
    followed = Followed(tmp_path, limit=400).poll(20, 360, 20, 20, 355)
    assert [each.is_up for each in followed.peaks] == [False, True]

    assert followed.poll(20).rises == [(20, 360)]


@pytest.mark.parametrize("seed", range(5))
def test_any_history_keeps_its_highest_point_in_few_files(followed, seed):
    rng = random.Random(seed)
    sizes = [rng.choice([20, 20, 20 + step * rng.random()]) for step in range(0, 3000, 5)]

    followed.poll(*sizes, 20)

    assert len(followed.peaks) <= PEAKS_KEPT
    assert max(top for _, top in followed.rises) == pytest.approx(max(sizes), rel=0.04)


def test_a_kill_and_its_checkpoint_outlast_higher_peaks(tmp_path):
    files, checkpoint = PeakFiles(tmp_path, 1000), tmp_path / "checkpoint"
    checkpoint.write_bytes(bytes(100))

    for number in range(1, 60):
        files.save_heap(number, checkpoint)
        files.save(number, stored(100 + number, killed=number == 1, heap=number))

    peaks = read_peaks(tmp_path).peaks
    assert (len(peaks), peaks[0].is_victim) == (PEAKS_KEPT, True)
    assert len(list(tmp_path.glob("*.peak-heap"))) == HEAPS_KEPT
    assert heap_path(tmp_path, 1).exists()


def test_a_checkpoint_beyond_the_quota_is_not_kept(tmp_path):
    (tmp_path / "checkpoint").write_bytes(bytes(1001))

    PeakFiles(tmp_path, 1000).save_heap(1, tmp_path / "checkpoint")

    assert not heap_path(tmp_path, 1).exists()


def test_a_block_that_stalls_at_the_limit_is_still_one_rise(tmp_path):
    followed = Followed(tmp_path, limit=400).poll(*[20] * 20)

    followed.poll(200, *[385] * 20, 390, allocated=1200)

    assert followed.tracker.calm.resident_bytes == 20 * MIB
