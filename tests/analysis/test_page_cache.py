"""Whose file a descriptor of SQLite's is, judged by the samples from the call that opened it."""

from types import SimpleNamespace

import pytest

from stanch._analysis.outside import _may_have_opened

OURS, OTHER, NOBODY = 5, 6, 0


@pytest.mark.parametrize(
    ("samples", "openings", "expected"),
    [
        ([(OURS, 1, 9000)], {1}, True),
        ([(OTHER, 1, 9000), (OURS, 2, 9000)], {1}, False),
        ([(OTHER, 1, 9000)], {1, 2}, True),
        ([(NOBODY, 1, 9000)], {1}, True),
        ([(OURS, 1, 9000)], set(), False),
    ],
)
def test_a_file_is_ours_unless_the_samples_say_otherwise(samples, openings, expected):
    checkpoint = SimpleNamespace(tallies=lambda kind: samples)

    assert _may_have_opened(checkpoint, OURS, openings) is expected
