import random
from datetime import timedelta

import pytest

from stanch._model.errors import UsageError
from stanch._model.quantities import (
    as_bytes,
    as_count,
    as_seconds,
    format_duration,
    format_size,
    parse_duration,
    parse_size,
)


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("0", 0),
        ("100 bytes", 100),
        ("512MiB", 512 << 20),
        ("512Mi", 512 << 20),
        ("2G", 2 * 10**9),
        (" 1.5\N{NO-BREAK SPACE}gb ", 15 * 10**8),
        ("10_000B", 10_000),
        (".5kib", 512),
    ],
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "MiB", "-1", "1,5G", "1e3", "nan", "5 parsecs", "9" * 400])
def test_bad_sizes(text):
    with pytest.raises(UsageError, match="not a size"):
        parse_size(text)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("90s", 90), ("5M", 300), ("7d", 604800), ("1h 30min", 5400), ("250ms", 0.25)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "soon", "-5s", "1h30", "5 fortnights", "9" * 400])
def test_bad_durations(text):
    with pytest.raises(UsageError, match="not a time"):
        parse_duration(text)


def test_what_is_written_reads_back_within_its_rounding():
    rng = random.Random(1)
    for _ in range(2000):
        size, seconds = round(10 ** rng.uniform(0, 13)), 10 ** rng.uniform(0, 5)

        assert parse_size(format_size(size)) == pytest.approx(size, rel=0.05)
        assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, rel=0.25)


def test_arguments_take_text_numbers_and_timedeltas():
    assert [as_bytes(each, "limit") for each in ("1 KiB", 1024, 1.024e3)] == [1024] * 3
    assert [as_seconds(each, "ttl") for each in ("2m", 120, timedelta(minutes=2))] == [120] * 3
    assert as_count(0, "turns", least=0) == 0
    assert [read(None, "limit") for read in (as_bytes, as_seconds, as_count)] == [None] * 3


@pytest.mark.parametrize("read", [as_bytes, as_seconds, as_count])
@pytest.mark.parametrize(
    "value", ["soon", -1, float("nan"), float("inf"), True, [1], timedelta(-1)]
)
def test_a_bad_argument_is_named(read, value):
    with pytest.raises((TypeError, ValueError), match=r"^limit must be a"):
        read(value, "limit")
