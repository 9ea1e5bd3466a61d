import random

import pytest

from stanch._analysis.verdict.cgroup_growth import judge_platform
from stanch._model.journal import Usage

MIB = 1 << 20


def usage(**parts):
    def at(second):
        sizes = {
            name: parts.get(name, lambda t: 0)(second) + 50 * MIB for name in Usage._fields[1:]
        }
        return Usage(second, **sizes)

    return [at(second) for second in range(60)]


def rising(second):
    return second * MIB


@pytest.mark.parametrize(
    ("parts", "growing", "words"),
    [
        ([], "neither", "Nothing else"),
        (["application"], "application", "only the application grows, by 60.0 MiB a minute"),
        (["tmpfs"], "platform", "/dev/shm"),
        (["application", "other_processes"], "both", "other processes in it by 60.0 MiB"),
        (["page_cache"], "platform", "takes page cache back"),
        (["page_cache", "working_set"], "platform", "kubelet"),
    ],
)
def test_says_which_part_grows(parts, growing, words):
    platform = judge_platform(usage(**dict.fromkeys(parts, rising)), 512 * MIB)

    assert platform.growing == growing
    assert words in platform.summary
    assert ("kubelet" in platform.summary) == ("working_set" in parts)


@pytest.mark.parametrize("seed", range(20))
def test_neighbours_that_come_and_go_are_not_growth(seed):
    dice = random.Random(seed)
    arrival = dice.randrange(60)

    def neighbours(second):
        return dice.randrange(40 * MIB) + 200 * MIB * (second > arrival)

    assert judge_platform(usage(other_processes=neighbours), 512 * MIB).growing == "neither"


def test_too_few_samples_say_nothing():
    assert judge_platform(usage()[:8], None) is judge_platform([], None) is None


def test_growth_that_began_late_in_a_long_run_is_seen_and_forecast():
    def at(hour):
        tmpfs = max(hour - 86, 0) * 40 * MIB
        return Usage(hour * 3600, 200 * MIB, 0, 0, tmpfs, 0, 200 * MIB + tmpfs, 200 * MIB + tmpfs)

    platform = judge_platform([at(hour) for hour in range(102)], 1000 * MIB)

    assert platform.growing == "platform"
    assert platform.summary.endswith(" in 5 h.")


@pytest.mark.parametrize(("calm_seconds", "growing"), [(2, "platform"), (6, "neither")])
def test_a_calm_counts_only_if_it_outlasts_the_kernels_stale_figures(calm_seconds, growing):
    samples = usage(tmpfs=lambda second: 4 * rising(min(second, 15 - calm_seconds)))[:16]

    assert judge_platform(samples, 512 * MIB).growing == growing
